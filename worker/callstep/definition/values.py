"""Values that are known only when an execution runs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn

import attrs

from callstep.definition.secret_references import SECRET, parse_reference
from callstep.definition.types import ValueType
from callstep.errors import DefinitionError, InvalidInput

Json = dict[str, Any]


class MisusedValue(DefinitionError, TypeError):
    """Python was asked about a value that only an execution knows."""


class Value(ABC):
    """Stands for something in a definition. Python cannot format, compare or branch on it."""

    __slots__ = ()

    @property
    @abstractmethod
    def expr(self) -> Json:
        """The expression as it is written in a definition."""

    def to_string(self) -> "Value":
        """Give this value as text, as `Join` would write it."""
        return Join(on="", values=[self])

    def _refuse(self, use: str, advice: str) -> NoReturn:
        raise MisusedValue(
            f"{self.expr} has no value until the pipeline runs, so Python cannot {use}. {advice}"
        )

    def _as_text(self, *_: object) -> NoReturn:
        self._refuse("put it in a string", 'Use Join(on="", values=["text", value]).')

    def _as_condition(self, *_: object) -> NoReturn:
        self._refuse("branch on it", "Use a ConditionStep, with a condition like ConditionEquals.")

    def _as_number(self, *_: object) -> NoReturn:
        self._refuse("calculate with it", "Pass it to a step as an input.")

    __str__ = __format__ = __add__ = __radd__ = _as_text
    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = _as_condition
    __int__ = __float__ = __neg__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _as_number
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = _as_number

    def __iter__(self) -> NoReturn:
        self._refuse("loop over it", "Use a ForEachStep.")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str | int | float):
            self._as_condition()
        return isinstance(other, Value) and self.expr == other.expr

    def __hash__(self) -> int:
        return hash(repr(self.expr))


def plain(value: Any) -> Any:
    """Replace each `Value`, at any depth, with its expression."""
    if isinstance(value, Value):
        return value.expr
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return value


@attrs.frozen(eq=False)
class Get(Value):
    """A reference. `.member`, `[0]` and `["key"]` reach into it; `[:]` gathers a ForEach."""

    _path: str  # as in "Steps.fit.Outcome"

    @property
    def expr(self) -> Json:
        return {"Get": self._path}

    def __getattr__(self, member: str) -> "Get":
        if member.startswith("_"):
            raise AttributeError(member)
        return Get(f"{self._path}.{member}")

    def __getitem__(self, key: int | str | slice) -> "Get":
        if isinstance(key, Value):
            key._refuse("use it as a key", "Pass both values to a step.")
        if key == slice(None) or (key == "*" and self._path.endswith(".IterationOutputs")):
            return Get(f"{self._path}[*]")
        return Get(f"{self._path}['{key}']" if isinstance(key, str) else f"{self._path}[{key}]")


@attrs.define(eq=False)
class Join(Value):
    """Joins `values` into one text, with `on` between them."""

    on: str = ""  # the separator
    values: Sequence[Any] = attrs.Factory(list)  # constants and values

    @property
    def expr(self) -> Json:
        return {"Std:Join": {"On": plain(self.on), "Values": plain(self.values)}}

    def to_string(self) -> Value:
        return self


@attrs.define(eq=False)
class JsonGet(Value):
    """Reads the value at `json_path` in a JSON file, as its step starts.

    The file is at `s3_uri`, or is the `property_file` of the Processing step `step_name`.
    """

    step_name: str | None = None  # for `property_file`
    property_file: Any = None  # as in the SageMaker SDK; the compiler refuses it
    json_path: str | Value | None = None  # as in "a[0].b"
    s3_uri: Any = None  # the JSON file's URI, or an Artifact output
    step: Any = None  # as in the SageMaker SDK, and not used

    @property
    def expr(self) -> Json:
        if isinstance(self.property_file, Get):
            source = {"PropertyFile": self.property_file.expr}
        elif self.property_file is not None:
            name = getattr(self.property_file, "name", self.property_file)
            step = self.step_name or getattr(self.step, "name", None)
            source = {"PropertyFile": {"Get": f"Steps.{step}.PropertyFiles.{name}"}}
        else:
            source = {"S3Uri": plain(self.s3_uri)}
        return {"Std:JsonGet": {**source, "Path": plain(self.json_path)}}


@attrs.define(eq=False, init=False)
class OneOf(Value):
    """Gives the first of the values whose step ran. This is how branches hand on one result."""

    values: list[Any]  # in order of preference

    def __init__(self, *values: Any) -> None:
        listed = len(values) == 1 and isinstance(values[0], list | tuple)
        self.values = list(values[0] if listed else values)

    @property
    def expr(self) -> Json:
        return {"Callstep:OneOf": plain(self.values)}


@attrs.define(eq=False)
class LastOutput(Value):
    """Gives a step's output from the pipeline's latest other execution in which it succeeded.

    If there is none, it gives `default`. With no default, its reader then fails.
    """

    step: Any  # the step, or its name
    output: str  # the name of one of its outputs
    default: Any = ...  # a constant or a value; None is a default too

    @property
    def expr(self) -> Json:
        step = self.step if isinstance(self.step, Value) else getattr(self.step, "name", self.step)
        default = {} if self.default is ... else {"Default": self.default}
        return {"Callstep:LastOutput": plain({"Step": step, "Output": self.output, **default})}


@attrs.frozen(eq=False)
class Secret(Value):
    """An input that the handler looks up for itself. Only the reference is stored and sent."""

    reference: str  # "env:NAME", "file:PATH" or "aws:SECRET_ID"

    def __attrs_post_init__(self) -> None:
        try:
            parse_reference(self.reference)
        except InvalidInput as error:
            raise DefinitionError(str(error)) from None

    @property
    def expr(self) -> Json:
        return {SECRET: self.reference}

    def _refuse(self, use: str, advice: str) -> NoReturn:
        super()._refuse(use, "Pass it to a handler as an input, and do that there.")


@attrs.frozen(eq=False)
class ExecutionVariable(Value):
    name: str  # as a definition spells it

    @property
    def expr(self) -> Json:
        return {"Get": f"Execution.{self.name}"}

    def to_string(self) -> Value:
        return self


class ExecutionVariables:
    """Facts about the running execution. All are strings."""

    START_DATETIME = ExecutionVariable("StartDateTime")
    CURRENT_DATETIME = ExecutionVariable("CurrentDateTime")
    SCHEDULED_DATETIME = ExecutionVariable("ScheduledDateTime")
    SCHEDULED_DATE = ExecutionVariable("ScheduledDate")
    PIPELINE_NAME = ExecutionVariable("PipelineName")
    PIPELINE_ARN = ExecutionVariable("PipelineArn")
    PIPELINE_EXECUTION_ID = ExecutionVariable("PipelineExecutionId")
    PIPELINE_EXECUTION_ARN = ExecutionVariable("PipelineExecutionArn")
    # Only the steps in `Pipeline(on_failure=…)` can read these two.
    FAILED_STEP = ExecutionVariable("FailedStep")
    FAILURE_REASON = ExecutionVariable("FailureReason")


FAILURE_VARIABLES = ("FailedStep", "FailureReason")
EXECUTION_VARIABLES = tuple(
    value.name
    for value in vars(ExecutionVariables).values()
    if isinstance(value, ExecutionVariable)
)


@attrs.define(eq=False)
class Parameter(Value):
    """A value that is given when an execution starts. One with no default is required."""

    parameter_type: ClassVar[ValueType]  # what a given value is cast to

    name: str  # unique in the pipeline
    default_value: str | int | float | bool | None = None  # None makes it required

    @property
    def expr(self) -> Json:
        return {"Get": f"Parameters.{self.name}"}

    def to_request(self) -> Json:
        request: Json = {"Name": self.name, "Type": self.parameter_type.value}
        if self.default_value is not None:
            request["DefaultValue"] = self.default_value
        return request


@attrs.define(eq=False)
class ParameterString(Parameter):
    """A text parameter. With `enum_values`, a start must give one of those."""

    parameter_type: ClassVar[ValueType] = ValueType.String

    enum_values: Sequence[str] | None = None  # None allows any text

    def to_string(self) -> Value:
        return self

    def to_request(self) -> Json:
        choices = {"EnumValues": plain(self.enum_values)} if self.enum_values else {}
        return super().to_request() | choices


@attrs.define(eq=False)
class ParameterInteger(Parameter):
    """A whole-number parameter. A start may also give it as text, such as "7"."""

    parameter_type: ClassVar[ValueType] = ValueType.Integer


@attrs.define(eq=False)
class ParameterFloat(Parameter):
    """A parameter that is any finite number."""

    parameter_type: ClassVar[ValueType] = ValueType.Float


@attrs.define(eq=False)
class ParameterBoolean(Parameter):
    """A parameter that is true or false."""

    parameter_type: ClassVar[ValueType] = ValueType.Boolean


@attrs.define(eq=False)
class ParameterJson(Parameter):
    """A list or an object, perhaps given as JSON text. `[0]` and `["key"]` reach into it."""

    parameter_type: ClassVar[ValueType] = ValueType.Json

    default_value: Any = None  # a list or a dict; None makes it required

    def __getitem__(self, key: int | str) -> Get:
        return Get(f"Parameters.{self.name}")[key]


PARAMETER_CLASSES: dict[str, type[Parameter]] = {
    cls.parameter_type: cls
    for cls in (ParameterString, ParameterInteger, ParameterFloat, ParameterBoolean, ParameterJson)
}


def load_value(value: Any) -> Any:
    """Replace each expression in a JSON value with its `Value`. This undoes `plain`."""
    if isinstance(value, list):
        return [load_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    match list(value.items()):
        case [("Get", path)]:
            return Get(path)
        case [("Std:Join", join)]:
            return Join(load_value(join.get("On", "")), load_value(join["Values"]))
        case [("Std:JsonGet", {"PropertyFile": {"Get": file}, "Path": path})]:
            return JsonGet(property_file=Get(file), json_path=load_value(path))
        case [("Std:JsonGet", read)]:
            return JsonGet(s3_uri=load_value(read["S3Uri"]), json_path=load_value(read["Path"]))
        case [("Callstep:LastOutput", last)]:
            return LastOutput(last["Step"], last["Output"], load_value(last.get("Default", ...)))
        case [("Callstep:Secret", reference)]:
            return Secret(reference)
        case [("Callstep:OneOf", choices)]:
            return OneOf(load_value(choices))
    return {key: load_value(item) for key, item in value.items()}

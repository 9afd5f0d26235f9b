"""`@handler`, and the steps that a handler answers."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

import attrs

from callstep import logs
from callstep.artifacts.artifact import Artifact
from callstep.definition.call_steps import CallbackStep
from callstep.definition.options import CacheConfig, CallbackOutput
from callstep.definition.paths import SIDE_FILES
from callstep.definition.values import Json, Value
from callstep.engine.casts import BadValue
from callstep.errors import DefinitionError, Fault
from callstep.handlers.code_digest import code_digest
from callstep.handlers.introspection import HandlerBase
from callstep.handlers.signatures import Signature, read_signature
from callstep.handlers.wiring import wiring_faults

Inputs = ParamSpec("Inputs")
Result = TypeVar("Result", covariant=True)
Outputs = TypeVar("Outputs")


class Handler(HandlerBase, Generic[Inputs, Result]):
    """A function that answers steps. Calling it calls the function, as in a unit test.

    `inputs` and `outputs` map names to annotations, for a function whose own signature does not
    tell them. `optional` names the inputs that a step may leave out.
    """

    # Whether it is called even for a request that was told to stop before it began, because an
    # earlier process may have left work running elsewhere.
    resumes = False
    # The suffixes of files that it reads beside an input file, which the cache must count too.
    side_files: Sequence[str] = ()

    def __init__(
        self,
        function: Callable[Inputs, Result],
        *,
        queue: str | None = None,
        name: str | None = None,
        pipeline: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        optional: Collection[str] = (),
        outputs: Mapping[str, Any] | None = None,
        on_stop: Callable[..., object] | None = None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function: Callable[Inputs, Result] = function
        self.name: str = name or getattr(function, "__name__", "")
        self.queue, self.pipeline = queue, pipeline
        self.on_stop = on_stop
        self._declared = inputs, optional, outputs
        if self.name in ("", "<lambda>"):
            raise DefinitionError("This handler's function has no name, so give it one with name=.")
        if not isinstance(queue, str | None):
            raise DefinitionError(
                f"Handler '{self.name}' needs its queue's URL as a string. To choose the queue "
                "when the pipeline starts, pass sqs_queue_url= to .step()."
            )
        if not (on_stop is None or callable(on_stop)):
            raise DefinitionError(f"The on_stop of handler '{self.name}' must be a function.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise DefinitionError(f"Handler '{self.name}' must return its outputs, not yield them.")

    def __call__(self, *args: Inputs.args, **kwargs: Inputs.kwargs) -> Result:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"Handler(name={self.name!r}, queue={self.queue!r}, pipeline={self.pipeline!r})"

    @functools.cached_property
    def _signature(self) -> Signature:
        # Read on first use, since an annotation may name a class further down the module.
        return read_signature(self.name, self.function, *self._declared)

    @functools.cached_property
    def _code(self) -> str | None:
        try:
            return code_digest(self.function)
        except Exception:  # It walks the user's objects. With no digest, nothing is cached.
            logs.unexpected(f"Cannot digest the code of handler '{self.name}'.")
            return None

    @overload
    def step(
        self: "Handler[..., Awaitable[Outputs]]",
        name: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> "HandlerStep[Outputs]": ...

    @overload
    def step(
        self, name: str | None = None, inputs: Mapping[str, Any] | None = None, **options: Any
    ) -> "HandlerStep[Result]": ...

    def step(
        self, name: str | None = None, inputs: Mapping[str, Any] | None = None, **options: Any
    ) -> "HandlerStep[Any]":
        """Make a step that this handler answers. `options` are those of `CallbackStep`."""
        name = self.name if name is None else name
        if not isinstance(name, str):
            raise DefinitionError(
                f"The first argument of {self.name}.step() is the step's name. "
                "Give its inputs as inputs={…}."
            )
        inputs = dict(inputs or {})
        outputs = [
            CallbackOutput(output, kind, nullable=output in self._signature.nullable_outputs)
            for output, kind in self._signature.outputs.items()
        ]
        options = {"sqs_queue_url": self.queue, "outputs": outputs, **options}
        faults = self._signature.mismatches(inputs) + self._bad_constants(inputs)
        for key, annotation in self._signature.annotations.items():
            faults += wiring_faults(inputs.get(key), annotation, f"'{key}'")
        if options["sqs_queue_url"] is None:
            faults.append("has no queue. Give queue= to it, or sqs_queue_url= to the step.")
        faults += [
            f"got {key}=, which is no option of a step."
            + (" Put it in inputs={…}." if key in self._signature.inputs else "")
            for key in options.keys() - inspect.signature(CallbackStep).parameters.keys()
        ]
        if faults:
            raise DefinitionError(
                Fault(f"Step '{name}': handler '{self.name}' {fault}") for fault in faults
            )
        given = {key: _written(value) for key, value in inputs.items()}
        return HandlerStep(name, made_by=self, inputs=given, **{"handler": self.name, **options})

    def _bad_constants(self, inputs: Mapping[str, Any]) -> list[str]:
        faults = []
        for key, read in self._signature.inputs.items():
            if key in inputs and _is_constant(value := _written(inputs[key])):
                try:
                    read(value, Artifact.from_json)
                except BadValue as error:
                    faults.append(f"cannot take its input '{key}', which {error}")
        return faults


@attrs.define(eq=False)
class HandlerStep(CallbackStep, Generic[Result]):
    """A step whose cache also counts its handler's code, and the files that its inputs name."""

    made_by: "AnyHandler" = attrs.field(kw_only=True, repr=False)

    @property
    def out(self) -> Result:
        """The outputs. To a type checker they are the handler's result; to Python, `Value`s."""
        return cast(Result, super().out)

    def to_request(self) -> Json:
        request, cache = super().to_request(), self.cache_config
        if not (isinstance(cache, CacheConfig) and cache.enable_caching):
            return request
        # Not worked out at `.step()`, since the handler may use what its module defines later.
        code = None
        if cache.version is None:
            vars(self.made_by).pop("_code", None)  # In a notebook, a helper may be redefined.
            code = code_of(self.made_by) or "unknown"
        found = signature_of(self.made_by)
        suffixes = self.made_by.side_files
        beside = [[*way, SIDE_FILES, *suffixes] for way in found.file_inputs if suffixes]
        cache = attrs.evolve(cache, code=code, file_inputs=[*found.file_inputs, *beside])
        return request | attrs.evolve(cache, default_files=found.default_files).config


def handler(
    queue: str | None = None,
    *,
    name: str | None = None,
    pipeline: str | None = None,
    outputs: Mapping[str, Any] | None = None,
    on_stop: Callable[..., object] | None = None,
) -> Callable[[Callable[Inputs, Result]], Handler[Inputs, Result]]:
    """Make a function answer the requests on `queue` that name it.

    `name` replaces the function's name, `pipeline` narrows it to one pipeline's requests, and
    `outputs` declares the outputs of a function that returns a plain dict. `on_stop` is called
    when a step that the function deferred is stopped or times out, to cancel the work.
    """
    if callable(queue):
        raise DefinitionError("@handler needs parentheses: write @handler(queue=URL).")
    return lambda function: Handler(
        function, queue=queue, name=name, pipeline=pipeline, outputs=outputs, on_stop=on_stop
    )


AnyHandler = Handler[..., Any]


def signature_of(handler: AnyHandler) -> Signature:
    return handler._signature


def code_of(handler: AnyHandler) -> str | None:
    """Give the digest of the handler's code, as it was when this was first asked."""
    return handler._code


def _written(value: Any) -> Any:
    """Convert an input to a form that a definition can hold."""
    if isinstance(value, Artifact):
        return value.to_json()
    if isinstance(value, list | tuple):
        return [_written(member) for member in value]
    if isinstance(value, dict):
        return {key: _written(member) for key, member in value.items()}
    return value.__fspath__() if hasattr(type(value), "__fspath__") else value


def _is_constant(value: Any) -> bool:
    if isinstance(value, dict):
        is_expression = any(str(key) == "Get" or ":" in str(key) for key in value)
        return not is_expression and all(map(_is_constant, value.values()))
    if isinstance(value, list):
        return all(map(_is_constant, value))
    return not isinstance(value, Value | CallbackOutput)

"""The steps that call out and wait for a reply."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import attrs

from callstep.definition.durations import Duration, write_duration
from callstep.definition.options import (
    CacheConfig,
    CallbackOutput,
    LambdaOutput,
    StepRetryPolicy,
    without_none,
)
from callstep.definition.references import unknown_output
from callstep.definition.steps import DependsOn, LoadSteps, Step, as_list, dependency_requests
from callstep.definition.types import ValueType, allows_none
from callstep.definition.values import Get, Json, Value, load_value, plain
from callstep.errors import DefinitionError

Outputs = Sequence[CallbackOutput] | Mapping[str, Any] | None

_POLICY_FIELDS = {
    "ExceptionType": "exception_types",
    "BackoffRate": "backoff_rate",
    "IntervalSeconds": "interval_seconds",
    "MaxAttempts": "max_attempts",
    "ExpireAfterMin": "expire_after_mins",
}


def _declared(outputs: Outputs) -> list[CallbackOutput]:
    """Expand the short form, `{"rows": int}`."""
    if not isinstance(outputs, Mapping):
        return [
            CallbackOutput(each) if isinstance(each, str) else each for each in as_list(outputs)
        ]
    return [
        CallbackOutput(name, kind)  # type: ignore[arg-type]
        if isinstance(kind, str)
        else CallbackOutput(name, ValueType.of_annotation(kind), nullable=allows_none(kind))
        for name, kind in outputs.items()
    ]


class UnknownOutput(DefinitionError, KeyError):
    """A pipeline reads an output that the step does not declare."""


class UnknownOutputAttribute(DefinitionError, AttributeError):
    """The same, through `.out`."""


@attrs.frozen(eq=False)
class OutputValue(Get):
    """A whole output. Its fields are private, since any other name reaches into the value."""

    _label: str = attrs.field(repr=False)  # names it in a message
    _type: ValueType = attrs.field(repr=False)  # as declared


def _value_of(output: CallbackOutput, step: str) -> Get:
    path = output.expr(step)["Get"]
    if output.output_type not in list(ValueType):  # The compiler reports that.
        return Get(path)
    label = f"output '{output.output_name}' of step '{step}'"
    return OutputValue(path, label, ValueType(output.output_type))


class _OutputValues(dict[str, Get]):
    def __init__(self, step: CallStep) -> None:
        super().__init__((it.output_name, _value_of(it, step.name)) for it in step.outputs)
        self._step = step.name

    def __missing__(self, name: str) -> Get:
        raise UnknownOutput(f"A step {unknown_output(str(name), self._step, self)}")


@attrs.frozen
class _OutputAttributes:
    _values: _OutputValues

    def __getitem__(self, name: str) -> Get:
        return self._values[name]

    def __getattr__(self, name: str) -> Get:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self._values[name]
        except UnknownOutput as error:
            raise UnknownOutputAttribute(error.faults) from None

    def __dir__(self) -> list[str]:
        return list(self._values)


@attrs.define(eq=False)
class CallStep(Step):
    """The base of the steps that send their `inputs` somewhere and wait for their `outputs`.

    `start_timeout` bounds the wait for the first heartbeat, `heartbeat_timeout` each later gap.
    Of `retry_policies`, the first match decides. `cleans_up` makes it the teardown of those steps.
    """

    _output_class: ClassVar[type[CallbackOutput]] = CallbackOutput
    _errors_lack_bases: ClassVar[bool] = False  # so a retry policy must name every subclass

    inputs: dict[str, Any] | None = None  # constants and values, by name
    outputs: list[CallbackOutput] = attrs.field(default=None, converter=_declared)  # what it gives
    cache_config: CacheConfig | None = attrs.field(default=None, kw_only=True)  # for reuse
    timeout: Duration | None = attrs.field(default=None, kw_only=True)  # for a whole attempt
    start_timeout: Duration | None = attrs.field(default=None, kw_only=True)  # to a heartbeat
    heartbeat_timeout: Duration | None = attrs.field(default=None, kw_only=True)  # for each gap
    retry_policies: Sequence[StepRetryPolicy] | None = attrs.field(default=None, kw_only=True)
    cleans_up: Sequence[DependsOn] | None = attrs.field(default=None, kw_only=True, repr=False)
    pool: str | None = attrs.field(default=None, kw_only=True)  # where an attempt needs a place

    @property
    def arguments(self) -> Json:
        return {} if self.inputs is None else self.inputs

    @property
    def properties(self) -> Any:
        return self._properties(Outputs=_OutputValues(self))

    @property
    def out(self) -> Any:
        """The outputs: `step.out.rows` is short for `step.properties.Outputs["rows"]`."""
        return _OutputAttributes(_OutputValues(self))

    @classmethod
    def options_from(cls, request: Json, load_steps: LoadSteps) -> Json:
        cache = request.get("CacheConfig")
        return {
            "inputs": {key: load_value(it) for key, it in (request.get("Arguments") or {}).items()},
            "outputs": [
                cls._output_class(
                    output["OutputName"],
                    ValueType(output.get("OutputType") or "String"),
                    nullable=bool(output.get("Nullable")),
                )
                for output in request.get("OutputParameters") or ()
            ],
            "cache_config": cache
            and CacheConfig(
                cache["Enabled"],
                cache.get("ExpireAfter"),
                cache.get("Version"),
                code=cache.get("Code"),
                file_inputs=cache.get("FileInputs"),
                default_files=cache.get("DefaultFiles"),
            ),
            "cleans_up": request.get("CleansUp"),
            "pool": request.get("Pool"),
            "timeout": request.get("Timeout"),
            "start_timeout": request.get("StartTimeout"),
            "heartbeat_timeout": request.get("HeartbeatTimeout"),
            "retry_policies": [
                StepRetryPolicy(**{_POLICY_FIELDS[key]: value for key, value in policy.items()})
                for policy in request.get("RetryPolicies") or ()
            ],
        }

    @abstractmethod
    def _target(self) -> Json:
        """Give the keys that say whom the step calls."""

    def to_request(self) -> Json:
        timeouts = without_none(
            Timeout=self.timeout,
            StartTimeout=self.start_timeout,
            HeartbeatTimeout=self.heartbeat_timeout,
        )
        policies = [
            each.to_request(name_subclasses=self._errors_lack_bases)
            if isinstance(each, StepRetryPolicy)
            else each
            for each in as_list(self.retry_policies)
        ]
        cache = self.cache_config
        return {
            **super().to_request(),
            **(cache.config if isinstance(cache, CacheConfig) else without_none(CacheConfig=cache)),
            **plain(self._target()),
            "OutputParameters": [_request(output) for output in self.outputs],
            **{key: write_duration(duration) for key, duration in timeouts.items()},
            **without_none(RetryPolicies=policies or None, Pool=self.pool),
            **without_none(CleansUp=dependency_requests(self.cleans_up) or None),
        }


def _request(option: object) -> object:
    return option.to_request() if isinstance(option, CallbackOutput) else option


@attrs.define(eq=False)
class CallbackStep(CallStep):
    """Sends its inputs to an SQS queue. `handler` names who answers, if not the step's name."""

    step_type: ClassVar[str] = "Callback"

    sqs_queue_url: str | Value = attrs.field()  # where its request goes
    inputs: dict[str, Any] | None = None  # constants and values, by name
    outputs: list[CallbackOutput] = attrs.field(default=None, converter=_declared)  # what it gives
    display_name: str | None = None  # for people
    description: str | None = None  # for people
    cache_config: CacheConfig | None = None  # turns the cache on
    depends_on: Sequence[DependsOn] | None = attrs.field(default=None, repr=False)  # what it awaits
    handler: str | None = attrs.field(default=None, kw_only=True)  # who answers

    @classmethod
    def options_from(cls, request: Json, load_steps: LoadSteps) -> Json:
        queue, handler = load_value(request["SqsQueueUrl"]), request.get("Handler")
        return super().options_from(request, load_steps) | {
            "sqs_queue_url": queue,
            "handler": handler,
        }

    def _target(self) -> Json:
        handler = None if self.handler == self.name else self.handler
        return {"SqsQueueUrl": self.sqs_queue_url, **without_none(Handler=handler)}


@attrs.define(init=False)
class Lambda:
    """Names a Lambda function that exists. Callstep calls functions and never deploys them."""

    function_arn: str | Value | None  # or the function's name

    def __init__(
        self,
        function_arn: str | Value | None = None,
        function_name: str | None = None,
        *,
        session: object = None,
        **deployment: object,
    ) -> None:
        if code := [key for key in ("script", "zipped_code_dir") if deployment.get(key)]:
            raise DefinitionError(
                f"Lambda({code[0]}=…) asks to deploy a function, which Callstep does not do. "
                "Deploy it first, and give its function_arn."
            )
        self.function_arn = function_name if function_arn is None else function_arn


@attrs.define(eq=False)
class LambdaStep(CallStep):
    """Invokes a Lambda function with its inputs as the event."""

    step_type: ClassVar[str] = "Lambda"
    _output_class: ClassVar[type[CallbackOutput]] = LambdaOutput

    lambda_func: Lambda = attrs.field()  # the function to invoke
    display_name: str | None = None  # for people
    description: str | None = None  # for people
    inputs: dict[str, Any] | None = None  # constants and values, by name
    outputs: list[CallbackOutput] = attrs.field(default=None, converter=_declared)  # what it gives
    cache_config: CacheConfig | None = None  # turns the cache on
    depends_on: Sequence[DependsOn] | None = attrs.field(default=None, repr=False)  # what it awaits

    @classmethod
    def options_from(cls, request: Json, load_steps: LoadSteps) -> Json:
        function = Lambda(load_value(request["FunctionArn"]))
        return super().options_from(request, load_steps) | {"lambda_func": function}

    def _target(self) -> Json:
        function = self.lambda_func
        return {"FunctionArn": function.function_arn if isinstance(function, Lambda) else function}


def _task_name(task: Any) -> Any:
    return task if isinstance(task, str | Value) else getattr(task, "name", task)


@attrs.define(eq=False)
class CeleryStep(CallStep):
    """Runs a task of your own Celery app, given by name or itself, with its inputs as keywords."""

    step_type: ClassVar[str] = "Callstep:Celery"
    _errors_lack_bases: ClassVar[bool] = True

    task_name: str | Value = attrs.field(converter=_task_name)  # the task to run
    inputs: dict[str, Any] | None = None  # constants and values, by name
    outputs: list[CallbackOutput] = attrs.field(default=None, converter=_declared)  # what it gives
    display_name: str | None = None  # for people
    description: str | None = None  # for people
    cache_config: CacheConfig | None = None  # turns the cache on
    depends_on: Sequence[DependsOn] | None = attrs.field(default=None, repr=False)  # what it awaits
    task_queue: str | None = attrs.field(default=None, kw_only=True)  # its Celery queue

    @classmethod
    def options_from(cls, request: Json, load_steps: LoadSteps) -> Json:
        task, queue = load_value(request["TaskName"]), request.get("TaskQueue")
        return super().options_from(request, load_steps) | {"task_name": task, "task_queue": queue}

    def _target(self) -> Json:
        return without_none(TaskName=self.task_name, TaskQueue=self.task_queue)


@attrs.define(eq=False)
class ApprovalStep(CallStep):
    """Shows its inputs to a person, and waits for their answer on its page or by command."""

    step_type: ClassVar[str] = "Callstep:Approval"

    inputs: dict[str, Any] | None = None  # what the person is shown
    outputs: list[CallbackOutput] = attrs.field(default=None, converter=_declared)  # what it gives
    display_name: str | None = None  # for people
    description: str | None = None  # for people
    depends_on: Sequence[DependsOn] | None = attrs.field(default=None, repr=False)  # what it awaits

    def _target(self) -> Json:
        return {}

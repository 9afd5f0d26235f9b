"""The table of step types. All that depends on a step's type is here, or in `engine/kinds/`."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

import attrs

from callstep import jsontext
from callstep.definition import call_steps, steps
from callstep.definition.durations import LONGEST, parse_duration
from callstep.definition.expressions import Expressions
from callstep.definition.job_arguments import declare_job, read_job
from callstep.definition.job_steps import JobStep
from callstep.definition.job_types import HANDLER_PREFIX, JOB_TYPES, JobType
from callstep.definition.options import without_none
from callstep.definition.plan import PlannedStep, Selector, instance_name
from callstep.definition.references import LOOP_SUMMARY, SELECTED_INDEX
from callstep.definition.secret_references import secret_inputs
from callstep.definition.step_options import read_options
from callstep.definition.terms import AllOf, Constant, Output
from callstep.definition.types import ForEachSelectorPickType, ValueType
from callstep.definition.values import Json
from callstep.documents import Element
from callstep.errors import InvalidInput
from callstep.phrases import quoted
from callstep.times import from_datetime

MAX_ITEMS = 100_000
PERSON_SYMBOL = "M8 2a2.75 2.75 0 1 0 0 5.5a2.75 2.75 0 1 0 0-5.5M2.5 14c.4-5.4 10.6-5.4 11 0"

# Checks a step's JSON, and fills in its plan.
ReadStep = Callable[[PlannedStep, Element, Expressions], None]


@attrs.frozen(kw_only=True)
class StepFacts:
    """What is known of a step in an execution, for its metadata in SageMaker's API."""

    planned: PlannedStep  # the step in its plan
    outputs: Mapping[str, Any]  # typed
    output_parameters: list[Json]  # the same as names and texts
    reason: str | None  # why it ended as it did
    target: str | None  # the queue, function or task that it called
    token: str | None  # of its open attempt, if the caller may see that
    items: int | None  # how many a ForEach has
    arn: str | None = None  # of the job or model that a job step stands for


@attrs.frozen(kw_only=True, eq=False)
class Kind:
    """One type of step."""

    step_class: type[steps.Step]  # what users write
    engine: str  # the module in `engine/kinds/` that starts, times out and stops it
    read: ReadStep  # how its JSON is checked
    symbol: str  # its icon, as SVG strokes on a grid of 16 by 16
    brackets: tuple[str, str] = ("(", ")")  # its shape in Mermaid
    metadata: Callable[[StepFacts], Json] = lambda facts: {}  # its `Metadata` in SageMaker's API
    waiting: str = ""  # why it is Executing; {target}, {queue} and {due} are filled in
    target_key: str | None = None  # the required key that says whom it calls
    optional_keys: tuple[str, ...] = ()  # beside those that every step may have
    properties: Mapping[str, ValueType] = attrs.Factory(dict)  # if it declares no outputs
    branches: Mapping[str, bool] = attrs.Factory(dict)  # arguments that hold steps, by outcome
    body_key: str | None = None  # the argument whose steps run once for each item
    read_first: ReadStep | None = None  # reads what other steps' checks depend on
    calls_out: bool = False  # whether it takes a slot, makes attempts and waits for a reply
    channel: str | None = None  # how its request leaves; None if a person answers
    hears_stops: bool = True  # whether a `Stopping` can be sent after its request
    is_gate: bool = False  # whether a selective execution needs its consent
    halts: bool = False  # whether its failure lets only clean-up start
    job: JobType | None = None  # what it has SageMaker, or a runner in its place, create

    @property
    def type(self) -> str:
        return self.job.name if self.job else self.step_class.step_type

    @property
    def asks_person(self) -> bool:
        return self.calls_out and self.channel is None


def loop_items(items: Any) -> list[Any]:
    """Check the list that a ForEach is given, perhaps as JSON text."""
    if isinstance(items, str):
        items = jsontext.loads(items, f"The text to loop over, {quoted(items)},")
    if not isinstance(items, list):
        raise InvalidInput(f"It needs a list to loop over, and got {quoted(items)}.")
    if len(items) > MAX_ITEMS:
        raise InvalidInput(f"It has {len(items):,} items, over the limit of {MAX_ITEMS:,}.")
    try:
        jsontext.dumps(items)
    except ValueError:
        raise InvalidInput("Its items hold a NaN or an infinity, which JSON cannot.") from None
    return items


def wait_end(arguments: Json, now: int) -> int:
    """Give the moment at which a Wait step with these arguments ends, if it starts `now`."""
    if "Duration" in arguments:
        return now + parse_duration(arguments["Duration"])
    until = arguments["Until"]
    try:
        end = from_datetime(datetime.fromisoformat(until.strip()))
    except (AttributeError, TypeError, ValueError):  # No zone: it cannot be compared with UTC.
        problem = "is not a time with a zone, such as 2027-01-31T06:00:00Z."
        raise InvalidInput(f"{quoted(until)} {problem}") from None
    if end > now + LONGEST:
        raise InvalidInput(f"{quoted(until)} is further off than the limit of 1,000 years.")
    return end


def _read_wait(step: PlannedStep, request: Element, expressions: Expressions) -> None:
    arguments = request["Arguments"]
    if arguments.has_keys([], ["Duration", "Until"]):
        step.arguments = expressions.mapping(arguments)
        if set(arguments.value) not in ({"Duration"}, {"Until"}):
            arguments.fault("needs either a duration or a time to wait until.")
        elif isinstance(step.arguments, Constant):
            arguments.parsed(lambda constant: wait_end(constant, 0))


def _read_call(step: PlannedStep, request: Element, expressions: Expressions) -> None:
    expressions.takes_secrets = step.kind.channel == "sqs"
    step.arguments = expressions.mapping(request["Arguments"])
    expressions.takes_secrets = False
    if isinstance(request["Arguments"].value, dict):
        step.secrets = list(secret_inputs(request["Arguments"].value))
    if key := step.kind.target_key:
        target = request[key]
        if target.value is not None:
            step.target = expressions.text(target)
        if isinstance(target.value, str) and not target.value.strip():
            target.fault(f"has an empty {key}.")
        elif key == "SqsQueueUrl" and str(target.value).startswith("arn:"):
            target.fault("has a queue's ARN where its URL belongs.")
    step.handler = request["Handler"].of(str) or step.name
    if step.handler.startswith(HANDLER_PREFIX) and not expressions.names.stored:
        request["Handler"].fault(f"names a handler that only job steps can use: {step.handler}.")
    step.task_queue = request["TaskQueue"].of(str)
    read_options(request, step, expressions.names.stored)


def _read_condition(step: PlannedStep, request: Element, expressions: Expressions) -> None:
    if request["Arguments"].has_keys(["Conditions"], step.kind.branches):
        step.arguments = AllOf(expressions.tests(request["Arguments"]["Conditions"]))


def _read_fail(step: PlannedStep, request: Element, expressions: Expressions) -> None:
    if (arguments := request["Arguments"]).value is not None:
        arguments.has_keys([], ["ErrorMessage"])
    if arguments["ErrorMessage"].value is not None:
        step.arguments = expressions.value(arguments["ErrorMessage"])


def _read_loop(step: PlannedStep, request: Element, expressions: Expressions) -> None:
    arguments = request["Arguments"]
    optional = ["MaxConcurrency", "Selector", "ToleratedFailures"]
    if not arguments.has_keys(["IterableItems", "ForEachBody"], optional):
        return
    items = arguments["IterableItems"]
    if isinstance(items.value, list) and len(items.value) > MAX_ITEMS:
        items.parsed(loop_items)
    else:
        step.arguments = expressions.value(items)
        if isinstance(step.arguments, Constant):
            items.parsed(loop_items)
        elif (kind := expressions.type_of(step.arguments)) not in (None, "Json", "String"):
            items.fault(
                f"loops over a value of type {kind}. It needs a list, or the JSON text of one."
            )
    if arguments["ForEachBody"].value == []:
        arguments["ForEachBody"].fault("needs at least one step in its body.")
    step.max_concurrency = arguments["MaxConcurrency"].at_least(int, 1)
    step.tolerated_failures = arguments["ToleratedFailures"].at_least(int, 0) or 0


def _read_selector(step: PlannedStep, request: Element, expressions: Expressions) -> None:
    selector = request["Arguments"]["Selector"]
    if selector.value is None or not selector.has_keys(["Pick", "Field"]):
        return
    pick = selector["Pick"].choice("selector", list(ForEachSelectorPickType))
    faults_before, field = len(request.faults), expressions.value(selector["Field"])
    if isinstance(field, Output) and field.step in step.body:
        if (found := expressions.type_of(field)) and not found.is_ordered:
            selector["Field"].fault(f"selects by a {found}, which has no order.")
        step.selector = Selector(pick == ForEachSelectorPickType.MAX_BY, field)
    elif len(request.faults) == faults_before:
        selector["Field"].fault("must select by a body step's output: IterationOutput.<step>.…")


def _callback_metadata(facts: StepFacts) -> Json:
    """Show the step as a callback. The API can answer Callstep's own types only in that shape."""
    queue = facts.target if facts.planned.kind.channel == "sqs" else None
    return {
        "Callback": without_none(
            CallbackToken=facts.token, SqsQueueUrl=queue, OutputParameters=facts.output_parameters
        )
    }


def _loop_metadata(facts: StepFacts) -> Json:
    summary = {name: facts.outputs[name] for name in LOOP_SUMMARY if name in facts.outputs}
    if facts.planned.selector and (index := facts.outputs.get(SELECTED_INDEX)) is not None:
        chosen = instance_name(facts.planned.selector.field.step, index)
        summary["Selector"] = {"StepName": chosen, "Index": index}
    return {"ForEach": summary or without_none(InputItemCount=facts.items)}


_ANSWERED = ("OutputParameters", "Timeout", "RetryPolicies", "CleansUp", "Pool")
_SENT = (*_ANSWERED, "StartTimeout", "HeartbeatTimeout", "CacheConfig")
_CALLBACK = Kind(
    step_class=call_steps.CallbackStep,
    engine="call",
    read=_read_call,
    symbol="M2 5h11l-2.5-2.5M14 11H3l2.5 2.5",
    metadata=_callback_metadata,
    waiting="Waits for a reply to its request on queue {queue}.",
    target_key="SqsQueueUrl",
    optional_keys=(*_SENT, "Handler"),
    calls_out=True,
    channel="sqs",
)


def _job_kind(job: JobType) -> Kind:
    keys = [key for key in _SENT if key != "OutputParameters"]
    return attrs.evolve(
        _CALLBACK,
        step_class=JobStep,
        job=job,
        read=read_job,
        read_first=declare_job,
        symbol=job.symbol,
        metadata=lambda facts: {job.metadata_key: {"Arn": facts.arn}} if facts.arn else {},
        waiting="Waits for a job runner on queue {queue}.",
        target_key=None,
        optional_keys=(*keys, *(["PropertyFiles"] if job.has_property_files else [])),
    )


_ALL = (
    _CALLBACK,
    attrs.evolve(
        _CALLBACK,
        step_class=call_steps.LambdaStep,
        symbol="M4 2.5h2.5l5 11H13M8 6.5l-4.5 7",
        metadata=lambda facts: {
            "Lambda": without_none(Arn=facts.target, OutputParameters=facts.output_parameters)
        },
        waiting="Waits for function {target} to return.",
        target_key="FunctionArn",
        optional_keys=_SENT,
        channel="lambda",
        hears_stops=False,
    ),
    attrs.evolve(
        _CALLBACK,
        step_class=call_steps.CeleryStep,
        symbol="M2.5 4h11M2.5 8h11M2.5 12h7",
        waiting="Waits for task {target}.",
        target_key="TaskName",
        optional_keys=(*_SENT, "TaskQueue"),
        channel="celery",
    ),
    attrs.evolve(
        _CALLBACK,
        step_class=call_steps.ApprovalStep,
        symbol=PERSON_SYMBOL,
        brackets=("([", "])"),
        waiting="Waits for a person to answer.",
        target_key=None,
        optional_keys=_ANSWERED,
        channel=None,
        is_gate=True,
    ),
    Kind(
        step_class=steps.ConditionStep,
        engine="condition",
        read=_read_condition,
        symbol="M8 1.5L14.5 8L8 14.5L1.5 8z",
        brackets=("{{", "}}"),
        metadata=lambda facts: (
            {"Condition": {"Outcome": str(facts.outputs["Outcome"])}} if facts.outputs else {}
        ),
        properties={"Outcome": ValueType.Boolean},
        branches={"IfSteps": True, "ElseSteps": False},
        is_gate=True,
    ),
    Kind(
        step_class=steps.FailStep,
        engine="fail",
        read=_read_fail,
        symbol="M4 4l8 8M12 4l-8 8",
        brackets=(">", "]"),
        metadata=lambda facts: {"Fail": {"ErrorMessage": facts.reason or ""}},
        is_gate=True,
        halts=True,
    ),
    Kind(
        step_class=steps.ForEachStep,
        engine="foreach",
        read=_read_loop,
        read_first=_read_selector,
        symbol="M3 8V7a3 3 0 0 1 3-3h7l-2-2M13 8v1a3 3 0 0 1-3 3H3l2 2",
        metadata=_loop_metadata,
        properties=LOOP_SUMMARY,
        body_key="ForEachBody",
    ),
    Kind(
        step_class=steps.WaitStep,
        engine="wait",
        read=_read_wait,
        symbol="M4 2h8M4 14h8M5 2c0 6 6 6 6 12M11 2c0 6-6 6-6 12",
        waiting="Waits until {due}.",
    ),
    *map(_job_kind, JOB_TYPES.values()),
)
KINDS = {kind.type: kind for kind in _ALL}

"""A checked definition, in the form that the engine runs. Spans of time are milliseconds."""

import re
from functools import cached_property
from typing import TYPE_CHECKING, Any

import attrs

from callstep.definition.paths import FilePattern
from callstep.definition.schedules import Schedule
from callstep.definition.secret_references import SecretInput
from callstep.definition.terms import Constant, Output, Term
from callstep.definition.types import TriggerCondition, ValueType
from callstep.errors import Fault

if TYPE_CHECKING:
    from callstep.definition.kinds import Kind

MAX_ATTEMPTS = 1000

_EMPTY = Constant("")
_INDEX = re.compile("0|[1-9][0-9]{0,8}")


@attrs.frozen
class PlannedParameter:
    name: str  # unique in the pipeline
    type: ValueType  # what a given value is cast to
    default: Any = None  # None if it is required
    choices: tuple[str, ...] = ()  # empty if any value will do


@attrs.frozen
class Dependency:
    step: str  # the step to wait for
    trigger: TriggerCondition = TriggerCondition.COMPLETED  # which of its endings count
    outcome: bool | None = None  # for a step in a branch: what the condition must have given
    only_waits: bool = False  # for reading how it ended: ALWAYS, but not after a stop or Fail step


@attrs.frozen
class CachePolicy:
    expire_after: int | None  # the greatest age of an entry that is still reused
    version: str | int | None  # the user's own name for the code
    code: str | None = None  # the digest of the handler's code, unless `version` replaces it
    file_inputs: tuple[FilePattern, ...] = ()  # where the arguments name files by plain strings
    default_files: tuple[FilePattern, ...] = ()  # each is the place of an input, then its default


@attrs.frozen(kw_only=True)
class RetryPolicy:
    errors: frozenset[str]  # the names of the failures that it covers
    interval: int  # the first pause
    backoff_rate: float  # what each later pause is multiplied by
    max_attempts: int | None  # counting the first
    expire_after: int | None  # from the first attempt's start to the last one's


@attrs.frozen
class Selector:
    highest: bool  # MaxBy, or else MinBy
    field: Output  # the body step's output that is compared


@attrs.define(eq=False, kw_only=True)
class PlannedStep:
    """One step of a plan. The compiler fills it in, and it never changes afterwards."""

    name: str  # unique in the definition
    kind: "Kind"  # its row in the table of step types
    path: str  # where it stands in the document
    display_name: str | None = None  # for people
    description: str | None = None  # for people
    loop: str | None = None  # the ForEach whose body holds this step
    on_failure: bool = False  # whether it runs only when the execution is about to end Failed
    # What it waits for. A body step's dependency on a step outside is given to its ForEach.
    dependencies: list[Dependency] = attrs.Factory(list)
    followers: list[str] = attrs.Factory(list)  # the steps that have it in their `upstream`
    # The distinct steps in `dependencies`. An on-failure step leaves out the main steps, since
    # those have all settled before its turn.
    upstream: tuple[str, ...] = ()
    reads: list[Output] = attrs.Factory(list)  # the outputs that its expressions read
    parameters: set[str] = attrs.Factory(set)  # those that its expressions read
    reads_any_ending: set[str] = attrs.Factory(set)  # steps whose missing outputs it reads as null
    cleans_up: tuple[str, ...] = ()  # the set-up steps that this teardown undoes
    users: frozenset[str] = frozenset()  # the steps that use those, directly or through others
    arguments: Term = _EMPTY  # what is resolved when it starts, such as its inputs
    outputs: dict[str, ValueType] = attrs.Factory(dict)  # what later steps can read
    nullable_outputs: frozenset[str] = frozenset()  # those of them that may be null
    last_outputs: set[str] = attrs.Factory(set)  # those of them that a LastOutput reads

    target: Term = _EMPTY  # the queue, function or task
    handler: str | None = None  # who should answer
    secrets: list[SecretInput] = attrs.Factory(list)  # the inputs that its handler looks up
    task_queue: str | None = None  # the Celery queue of its task
    pool: str | None = None  # in which each of its attempts needs a place
    cache: CachePolicy | None = None  # None unless caching is on
    timeout: int | None = None  # for a whole attempt
    start_timeout: int | None = None  # until an attempt's first heartbeat
    heartbeat_timeout: int | None = None  # between heartbeats
    retry_policies: tuple[RetryPolicy, ...] = ()  # the first that covers a failure decides

    written_arguments: Any = None  # a job step's, as the definition has them
    # A Processing step's files by name, each as the name of an output and a path in that.
    property_files: dict[str, tuple[str, str]] = attrs.Factory(dict)

    body: list[str] = attrs.Factory(list)  # the steps that a ForEach runs for each item
    max_concurrency: int | None = None  # the most children of a ForEach that run at once
    selector: Selector | None = None  # how a ForEach picks its best item
    tolerated_failures: int = 0  # how many of a ForEach's items may fail

    @property
    def declared_outputs(self) -> dict[str, ValueType]:
        """The outputs that a reply should give. A job has only some of its type's properties."""
        return {} if self.kind.job else self.outputs

    @property
    def keeps_last_success(self) -> bool:
        """Say whether a LastOutput, in this version or a later one, can read the step."""
        return self.kind.calls_out and self.loop is None and bool(self.declared_outputs)

    @property
    def triggers(self) -> set[TriggerCondition]:
        """Give the triggers that decide whether it starts after a stop or a Fail step."""
        upstream = set(self.upstream)
        return {it.trigger for it in self.dependencies if it.step in upstream and not it.only_waits}

    @property
    def guards(self) -> set[str]:
        """Give the steps that block this one if they fail or are stopped."""
        blocking = TriggerCondition.COMPLETED, TriggerCondition.COMPLETED_OR_SKIPPED
        return {it.step for it in self.dependencies if it.trigger in blocking}


@attrs.frozen(eq=False)
class Plan:
    parameters: dict[str, PlannedParameter]  # by name
    steps: dict[str, PlannedStep]  # body steps too, each after all that it depends on
    warnings: tuple[Fault, ...] = ()  # of steps that can never run
    max_active: int | None = None  # the most executions of the pipeline that run at once
    schedules: tuple[Schedule, ...] = ()  # those that the definition declares

    @cached_property
    def top_level(self) -> list[PlannedStep]:
        return [step for step in self.steps.values() if step.loop is None]

    @cached_property
    def main_steps(self) -> list[PlannedStep]:
        return [step for step in self.top_level if not step.on_failure]

    @cached_property
    def on_failure(self) -> list[PlannedStep]:
        return [step for step in self.top_level if step.on_failure]

    @cached_property
    def pools(self) -> list[str]:
        return sorted({step.pool for step in self.steps.values() if step.pool})

    @property
    def job_steps(self) -> list[PlannedStep]:
        return [step for step in self.steps.values() if step.kind.job]

    def has(self, step: str) -> bool:
        """Say whether a running step can have this name."""
        if step in self.steps:
            return self.steps[step].loop is None
        body_step, _, index = step.rpartition("-")
        in_a_body = body_step in self.steps and self.steps[body_step].loop is not None
        return in_a_body and _INDEX.fullmatch(index) is not None

    def locate(self, step: str) -> tuple[PlannedStep, int | None]:
        """Find the plan of a running step and, for a ForEach child, its item's index."""
        planned = self.steps.get(step)
        if planned is not None and planned.loop is None:
            return planned, None
        body_step, _, index = step.rpartition("-")
        return self.steps[body_step], int(index)


def instance_name(step: str, index: int | None) -> str:
    """Name a step as it runs: a ForEach child carries its item's index."""
    return step if index is None else f"{step}-{index}"

"""What all steps share, and the steps that the engine carries out itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from types import SimpleNamespace
from typing import Any, ClassVar, TypeAlias

import attrs

from callstep.definition.conditions import Condition, load_condition, written
from callstep.definition.durations import Duration, write_duration
from callstep.definition.options import without_none
from callstep.definition.references import ENDING_PROPERTIES, LOOP_SUMMARY
from callstep.definition.types import TriggerCondition
from callstep.definition.values import Get, Json, Value, load_value, plain

DependsOn: TypeAlias = "str | Step | StepCollection | StepDependency"
LoadSteps: TypeAlias = "Callable[[list[Json] | None], list[Step]]"


@attrs.define(eq=False)
class Step(ABC):
    """The base of every step. `depends_on` takes steps, their names and `StepDependency`."""

    step_type: ClassVar[str]  # the "Type" in a definition

    name: str  # unique in the pipeline
    # Each subclass declares these three again, in the place that the SageMaker SDK gives them.
    display_name: str | None = None  # for people
    description: str | None = None  # for people
    depends_on: Sequence[DependsOn] | None = attrs.field(default=None, repr=False)  # what it awaits

    @property
    @abstractmethod
    def arguments(self) -> Json:
        """What goes under `Arguments`."""

    @classmethod
    @abstractmethod
    def options_from(cls, request: Json, load_steps: LoadSteps) -> Json:
        """Give the keywords that build this class from its JSON, apart from those of all steps."""

    @property
    def properties(self) -> Any:
        """The values that later steps can read."""
        return self._properties()

    def _properties(self, *names: str, **others: Any) -> SimpleNamespace:
        gets = {name: Get(f"Steps.{self.name}.{name}") for name in (*ENDING_PROPERTIES, *names)}
        return SimpleNamespace(**gets, **others)

    @property
    def inner_steps(self) -> Sequence[Step | StepCollection]:
        return ()

    def add_depends_on(self, step_names: Sequence[DependsOn]) -> None:
        """Make this step wait for more steps."""
        self.depends_on = [*as_list(self.depends_on), *as_list(step_names)]

    def to_request(self) -> Json:
        request = {"Name": self.name, "Type": self.step_type, "Arguments": plain(self.arguments)}
        optional = {
            "DependsOn": dependency_requests(self.depends_on),
            "DisplayName": self.display_name,
            "Description": self.description,
        }
        return request | {key: value for key, value in optional.items() if value}


@attrs.define(eq=False)
class StepCollection:
    """Groups steps, so that they are placed and depended on as one."""

    name: str  # of the group
    steps: Sequence[Step | StepCollection] = attrs.Factory(list)  # its members
    depends_on: Sequence[DependsOn] | None = attrs.field(default=None, repr=False)  # of each member

    @property
    def properties(self) -> Any:
        """Give the properties of the last step, or None if the collection is empty."""
        return self.steps[-1].properties if self.steps else None

    def request_dicts(self) -> list[Json]:
        requests = step_requests(self.steps)
        if shared := dependency_requests(self.depends_on):
            for request in requests:
                request["DependsOn"] = [*request.get("DependsOn", ()), *shared]
        return requests


@attrs.define
class StepDependency:
    """Says, in `depends_on`, which endings of the other step let this one run."""

    step: str | Step | StepCollection  # the one to wait for
    trigger: TriggerCondition = TriggerCondition.COMPLETED  # which of its endings count

    @property
    def step_name(self) -> str:
        return self.step if isinstance(self.step, str) else self.step.name

    def to_request(self, step_name: str | None = None) -> str | Json:
        name = step_name or self.step_name
        if self.trigger == TriggerCondition.COMPLETED:
            return name
        return {"Step": name, "Trigger": str(self.trigger)}


@attrs.define(eq=False)
class ConditionStep(Step):
    """Runs `if_steps` when all the conditions hold, and otherwise `else_steps`."""

    step_type: ClassVar[str] = "Condition"

    depends_on: Sequence[DependsOn] | None = attrs.field(default=None, repr=False)  # what it awaits
    display_name: str | None = None  # for people
    description: str | None = None  # for people
    conditions: Sequence[Condition] | None = None  # all must hold
    if_steps: Sequence[Step | StepCollection] | None = None  # run if they do
    else_steps: Sequence[Step | StepCollection] | None = None  # run if they do not

    @property
    def arguments(self) -> Json:
        return {
            "Conditions": [written(condition) for condition in as_list(self.conditions)],
            "IfSteps": step_requests(self.if_steps),
            "ElseSteps": step_requests(self.else_steps),
        }

    @classmethod
    def options_from(cls, request: Json, load_steps: LoadSteps) -> Json:
        arguments = request["Arguments"]
        return {
            "conditions": [load_condition(each) for each in arguments["Conditions"]],
            "if_steps": load_steps(arguments.get("IfSteps")),
            "else_steps": load_steps(arguments.get("ElseSteps")),
        }

    @property
    def properties(self) -> Any:
        return self._properties("Outcome")

    @property
    def inner_steps(self) -> Sequence[Step | StepCollection]:
        return [*as_list(self.if_steps), *as_list(self.else_steps)]


@attrs.define(eq=False)
class FailStep(Step):
    """Fails the execution with a message."""

    step_type: ClassVar[str] = "Fail"

    error_message: str | Value | None = None  # becomes the reason for the failure
    display_name: str | None = None  # for people
    description: str | None = None  # for people
    depends_on: Sequence[DependsOn] | None = attrs.field(default=None, repr=False)  # what it awaits

    @property
    def arguments(self) -> Json:
        return {"ErrorMessage": "" if self.error_message is None else self.error_message}

    @classmethod
    def options_from(cls, request: Json, load_steps: LoadSteps) -> Json:
        return {"error_message": load_value((request.get("Arguments") or {}).get("ErrorMessage"))}


@attrs.define(eq=False)
class WaitStep(Step):
    """Waits for a `duration`, or `until` a moment with a time zone. Either may be a value."""

    step_type: ClassVar[str] = "Callstep:Wait"

    duration: Duration | Value | None = None  # how long to wait
    until: datetime | str | Value | None = None  # when to go on; give this or `duration`
    display_name: str | None = None  # for people
    description: str | None = None  # for people
    depends_on: Sequence[DependsOn] | None = attrs.field(default=None, repr=False)  # what it awaits

    @property
    def arguments(self) -> Json:
        span, end = self.duration, self.until
        return without_none(
            Duration=write_duration(span) if isinstance(span, timedelta) else span,
            Until=end.isoformat() if isinstance(end, datetime) else end,
        )

    @classmethod
    def options_from(cls, request: Json, load_steps: LoadSteps) -> Json:
        return {key.lower(): load_value(value) for key, value in request["Arguments"].items()}


def as_list(given: Any) -> list[Any]:
    """Make a list, also of one item where a list was meant: `depends_on="train"`."""
    if given is None:
        return []
    alone = isinstance(given, str | Value) or not isinstance(given, Iterable)
    return [given] if alone else list(given)


def members(item: Step | StepCollection) -> Iterator[Step]:
    if isinstance(item, StepCollection):
        for member in item.steps:
            yield from members(member)
    else:
        yield item


def step_requests(steps: Sequence[Step | StepCollection] | None) -> list[Any]:
    """Write steps as JSON. Anything else stays as it is, for the compiler to report."""
    requests: list[Any] = []
    for step in as_list(steps):
        if isinstance(step, StepCollection):
            requests += step.request_dicts()
        else:
            requests.append(step.to_request() if isinstance(step, Step) else step)
    return requests


def dependency_requests(depends_on: Sequence[DependsOn] | None) -> list[Any]:
    requests = {}
    for entry in as_list(depends_on):
        dependency = entry if isinstance(entry, StepDependency) else StepDependency(entry)
        if isinstance(dependency.step, Step | StepCollection):
            written_out = [dependency.to_request(step.name) for step in members(dependency.step)]
        else:
            written_out = [dependency.to_request() if isinstance(dependency.step, str) else entry]
        requests.update({repr(request): request for request in written_out})
    return list(requests.values())


class CurrentItem(Get):
    """Stands for the item that a step in a ForEach body runs for."""

    def __init__(self) -> None:
        super().__init__("ForEach.CurrentItem")


class IterationOutput(Get):
    """Stands for a body step of the same item, inside a ForEach body or selector."""

    def __init__(self, body_step: str | Step) -> None:
        super().__init__(f"IterationOutput.{getattr(body_step, 'name', body_step)}")


@attrs.define
class ForEachSelector:
    """Picks the item whose `field` is highest (`"MaxBy"`) or lowest (`"MinBy"`)."""

    pick: str  # "MaxBy" or "MinBy"
    field: Value | float | str  # the output of a body step that is compared

    def to_request(self) -> Json:
        return {"Pick": getattr(self.pick, "value", self.pick), "Field": plain(self.field)}


@attrs.define(eq=False)
class ForEachStep(Step):
    """Runs `for_each_body` for each item, with at most `max_concurrency` children at once.

    It still succeeds if up to `tolerated_failures` items fail, unless all of them do.
    """

    step_type: ClassVar[str] = "ForEach"

    iterable_items: Value | Sequence[Any] | None = None  # a list, or its JSON text
    max_concurrency: int | None = None  # None means no limit
    for_each_body: Sequence[Step | StepCollection] | None = None  # the steps for each item
    selector: ForEachSelector | None = None  # picks the item that `properties.Selected` gives
    display_name: str | None = None  # for people
    description: str | None = None  # for people
    depends_on: Sequence[DependsOn] | None = attrs.field(default=None, repr=False)  # what it awaits
    tolerated_failures: int | None = attrs.field(default=None, kw_only=True)  # counted in items

    @property
    def arguments(self) -> Json:
        selector = self.selector
        return without_none(
            IterableItems=self.iterable_items,
            MaxConcurrency=self.max_concurrency,
            ToleratedFailures=self.tolerated_failures,
            Selector=selector.to_request() if isinstance(selector, ForEachSelector) else selector,
            ForEachBody=step_requests(self.for_each_body),
        )

    @classmethod
    def options_from(cls, request: Json, load_steps: LoadSteps) -> Json:
        arguments, chosen = request["Arguments"], request["Arguments"].get("Selector")
        return {
            "iterable_items": load_value(arguments["IterableItems"]),
            "max_concurrency": arguments.get("MaxConcurrency"),
            "tolerated_failures": arguments.get("ToleratedFailures"),
            "for_each_body": load_steps(arguments["ForEachBody"]),
            "selector": chosen and ForEachSelector(chosen["Pick"], load_value(chosen["Field"])),
        }

    @property
    def properties(self) -> Any:
        return self._properties(*LOOP_SUMMARY, "IterationOutputs", "Selected")

    @property
    def inner_steps(self) -> Sequence[Step | StepCollection]:
        return as_list(self.for_each_body)

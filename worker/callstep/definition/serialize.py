"""Turns the classes into a definition's JSON document, and a checked document back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from callstep.definition.call_steps import (
    CallStep,
)
from callstep.definition.expressions import UNBOUND
from callstep.definition.kinds import KINDS
from callstep.definition.options import CallbackOutput
from callstep.definition.steps import (
    Step,
    StepCollection,
    StepDependency,
    as_list,
    members,
    step_requests,
)
from callstep.definition.types import TriggerCondition
from callstep.definition.values import (
    PARAMETER_CLASSES,
    Json,
    Parameter,
    ParameterString,
)
from callstep.errors import DefinitionError, Fault
from callstep.phrases import listed

LANGUAGE_VERSION = "2020-12-01"

Item = Step | StepCollection


def write_document(
    parameters: Sequence[Parameter],
    steps: Sequence[Item],
    on_failure: Sequence[Item],
    other_keys: Json,
) -> tuple[Json, list[Fault]]:
    """Give the document, and the faults that cannot be seen in it afterwards."""
    try:
        placed = _with_upstream(as_list(steps), as_list(on_failure))
        last = _with_upstream(as_list(on_failure), placed)
        wiring = _Wiring(list(_walk([*placed, *last])))
        document = {
            "Version": LANGUAGE_VERSION,
            "Metadata": {},
            "Parameters": [
                each.to_request() if isinstance(each, Parameter) else each
                for each in as_list(parameters)
            ],
            **other_keys,
            "Steps": wiring.wire(step_requests(placed), "Steps"),
        }
        if last:
            document["OnFailure"] = wiring.wire(step_requests(last), "OnFailure")
        return document, wiring.faults
    except RecursionError:
        raise DefinitionError(
            "A step or an input contains itself, or is nested too deep."
        ) from None


def _walk(items: Sequence[Any]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, Item):
            yield item
            yield from _walk(item.steps if isinstance(item, StepCollection) else item.inner_steps)


def _with_upstream(steps: list[Item], elsewhere: list[Item]) -> list[Item]:
    """Add the step objects that only `depends_on` names, as the SageMaker SDK does."""
    unvisited = list(_walk(steps))
    names = {item.name for item in [*unvisited, *_walk(elsewhere)]}
    for item in unvisited:
        for entry in [*as_list(item.depends_on), *as_list(getattr(item, "cleans_up", None))]:
            upstream = entry.step if isinstance(entry, StepDependency) else entry
            for step in members(upstream) if isinstance(upstream, Item) else ():
                if step.name not in names:
                    steps.append(step)
                    unvisited += (found := list(_walk([step])))
                    names.update(each.name for each in found)
    return steps


class _Wiring:
    """Binds bare outputs to their steps, and a collection's name to its members."""

    def __init__(self, items: list[Item]) -> None:
        self.faults: list[Fault] = []
        step_names = {item.name for item in items if isinstance(item, Step)}
        self._collections = {
            item.name: [step.name for step in members(item)]
            for item in items
            if isinstance(item, StepCollection) and item.name not in step_names
        }
        self._declarers: dict[object, list[str]] = defaultdict(list)
        for item in items:
            for output in item.outputs if isinstance(item, CallStep) else ():
                if isinstance(output, CallbackOutput):
                    self._declarers[id(output)].append(item.name)
                    self._declarers[output.output_name].append(item.name)

    def wire(self, value: Any, path: str) -> Any:
        if isinstance(value, CallbackOutput):
            return self._bind(value, path)
        if isinstance(value, list):
            return [self.wire(item, f"{path}[{index}]") for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        wired = {key: self.wire(item, f"{path}.{key}") for key, item in value.items()}
        for key in ("DependsOn", "CleansUp") if self._collections else ():
            if {"Name", "Type", key} <= wired.keys():
                wired[key] = [each for entry in wired[key] for each in self._expand(entry)]
        return wired

    def _expand(self, entry: Any) -> list[Any]:
        name = entry.get("Step") if isinstance(entry, dict) else entry
        if not isinstance(name, str) or name not in self._collections:
            return [entry]
        names = self._collections[name]
        return [entry | {"Step": each} for each in names] if isinstance(entry, dict) else names

    def _bind(self, output: CallbackOutput, path: str) -> Any:
        steps = self._declarers.get(id(output)) or self._declarers.get(output.output_name, [])
        if len(steps) == 1:
            return output.expr(steps[0])
        self.faults.append(
            Fault(
                f"Output '{output.output_name}' is used as an input, but "
                + (f"several steps declare it: {listed(steps)}" if steps else "no step declares it")
                + f'. Name the step: step.properties.Outputs["{output.output_name}"].',
                path,
            )
        )
        return UNBOUND


def load_parameter(request: Json) -> Parameter:
    """Build a parameter from its JSON, which has passed the compiler."""
    name, default = request["Name"], request.get("DefaultValue")
    if choices := request.get("EnumValues"):
        return ParameterString(name, default, choices)
    return PARAMETER_CLASSES[request["Type"]](name, default)


def load_steps(requests: list[Json] | None) -> list[Step]:
    """Build steps from their JSON, which has passed the compiler."""
    return [_load_step(request) for request in requests or ()]


def _load_step(request: Json) -> Step:
    step_class = KINDS[request["Type"]].step_class
    depends_on = [
        entry
        if isinstance(entry, str)
        else StepDependency(entry["Step"], TriggerCondition(entry.get("Trigger") or "Completed"))
        for entry in request.get("DependsOn") or ()
    ]
    return step_class(
        name=request["Name"],
        display_name=request.get("DisplayName"),
        description=request.get("Description"),
        depends_on=depends_on or None,
        **step_class.options_from(request, load_steps),
    )

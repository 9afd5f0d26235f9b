"""The boxes and arrows of a picture. However large the plan, it folds into few enough to read."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import product
from math import ceil

import attrs

from callstep.definition.plan import Dependency, Plan, PlannedStep
from callstep.definition.types import TriggerCondition
from callstep.phrases import listed

MOST_ACROSS = 12
MOST_DOWN = 60
_BANDS = 20  # of a plan deeper than that
_SMALLEST_FOLD = 3

_TRIGGERS = {
    TriggerCondition.COMPLETED: "",
    TriggerCondition.FAILED: "if failed",
    TriggerCondition.STOPPED: "if stopped",
    TriggerCondition.ANY: "any ending",
    TriggerCondition.COMPLETED_OR_SKIPPED: "or skipped",
    TriggerCondition.ALWAYS: "always",
}


@attrs.frozen(eq=False)
class Box:
    """One step, or several folded together."""

    steps: list[PlannedStep]
    layer: int

    @property
    def folded(self) -> bool:
        return len(self.steps) > 1

    @property
    def many(self) -> bool:
        """Whether it stands for many running steps, as a ForEach does too."""
        return self.folded or bool(self.steps[0].body)

    @property
    def title(self) -> str:
        first = self.steps[0]
        if self.folded:
            return f"{first.name} … {self.steps[-1].name}"
        return first.display_name or first.name

    @property
    def caption(self) -> str:
        if self.folded:
            return f"{len(self.steps):,} steps"
        step = self.steps[0]
        return f"For each: {listed(step.body)}" if step.body else kind_of(step)


@attrs.frozen
class Arrow:
    source: int
    target: int
    label: str


@attrs.frozen
class Outline:
    boxes: list[Box]  # by layer; an arrow always points to a later layer
    arrows: list[Arrow]


def kind_of(step: PlannedStep) -> str:
    return step.kind.type.rpartition(":")[2]


def dependency_label(dependency: Dependency) -> str:
    """What a dependency asks for, unless that is plain success."""
    if dependency.outcome is not None:
        return str(dependency.outcome).lower()
    return "" if dependency.only_waits else _TRIGGERS[dependency.trigger]


def outline(plan: Plan, loop: str | None = None, fold: bool = True) -> Outline:
    """The top level of a plan, or the body of one ForEach."""
    if loop:
        layers = _layers([planned for planned in plan.steps.values() if planned.loop == loop])
    else:
        layers = _layers(plan.main_steps) + _layers(plan.on_failure)
    if not fold:
        boxes = [Box([step], number) for number, layer in enumerate(layers) for step in layer]
    else:
        boxes = _bands(layers) if len(layers) > MOST_DOWN else _rows(layers)
    arrows = _arrows(boxes)
    return Outline(boxes, arrows if loop else _with_failure_arrows(boxes, arrows))


def _layers(steps: list[PlannedStep]) -> list[list[PlannedStep]]:
    depth: dict[str, int] = {}
    for step in steps:
        depth[step.name] = max((depth[name] + 1 for name in step.upstream), default=0)
    layers: list[list[PlannedStep]] = [[] for _ in range(max(depth.values(), default=-1) + 1)]
    for step in steps:
        # A step that needs nothing sits just above its first reader, which keeps its arrow short.
        readers = [] if step.upstream else [depth[name] - 1 for name in step.followers]
        layers[min(readers, default=depth[step.name])].append(step)
    return layers


def _bands(layers: list[list[PlannedStep]]) -> list[Box]:
    size = ceil(len(layers) / _BANDS)
    return [
        Box([step for layer in layers[start : start + size] for step in layer], start // size)
        for start in range(0, len(layers), size)
    ]


def _rows(layers: list[list[PlannedStep]]) -> list[Box]:
    boxes: list[Box] = []
    place: dict[str, int] = {}
    for number, layer in enumerate(layers):
        for steps in _fold(layer, place):
            place.update((step.name, len(boxes)) for step in steps)
            boxes.append(Box(steps, number))
    return boxes


def _fold(layer: list[PlannedStep], place: dict[str, int]) -> list[list[PlannedStep]]:
    """In a layer that is too wide, steps of one type that hang from the same boxes become one."""
    if len(layer) <= MOST_ACROSS:
        return [[step] for step in layer]
    alike: dict[Hashable, list[PlannedStep]] = defaultdict(list)
    for step in layer:
        dependencies = frozenset(
            (place[dependency.step], dependency_label(dependency))
            for dependency in step.dependencies
        )
        alike[step.kind.type, dependencies].append(step)
    groups: list[list[PlannedStep]] = []
    for steps in alike.values():
        groups += [steps] if len(steps) >= _SMALLEST_FOLD else [[step] for step in steps]
    return groups if len(groups) <= MOST_ACROSS else [layer]


def _with_failure_arrows(boxes: list[Box], arrows: list[Arrow]) -> list[Arrow]:
    """Lead from the last main steps to the first on-failure steps."""
    late = {number for number, box in enumerate(boxes) if box.steps[0].on_failure}
    inner = [it for it in arrows if (it.source in late) == (it.target in late)]
    lasts = sorted(set(range(len(boxes))) - late - {it.source for it in inner})[-MOST_ACROSS:]
    firsts = sorted(late - {it.target for it in inner})
    drawn = {(it.source, it.target) for it in arrows}
    pairs = (pair for pair in product(lasts, firsts) if pair not in drawn)
    return [*arrows, *(Arrow(source, target, "on failure") for source, target in pairs)]


def _arrows(boxes: list[Box]) -> list[Arrow]:
    """A plain arrow is left out where a longer way already leads from its start to its end."""
    place = {step.name: number for number, box in enumerate(boxes) for step in box.steps}
    ancestors: list[int] = []  # of each box, as a bit set
    arrows = []
    for target, box in enumerate(boxes):
        labels: dict[int, set[str]] = defaultdict(set)
        for dependency in (dependency for step in box.steps for dependency in step.dependencies):
            if place[dependency.step] != target:
                labels[place[dependency.step]].add(dependency_label(dependency))
        indirect = 0
        for source in labels:
            indirect |= ancestors[source]
        ancestors.append(indirect | sum(1 << source for source in labels))
        for source, words in labels.items():
            label = ", ".join(sorted(words - {""}))
            if label or not indirect >> source & 1:
                arrows.append(Arrow(source, target, label))
    return arrows

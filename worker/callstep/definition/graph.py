"""Checks the graph as a whole: its order, its cycles and the steps that can never run."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from operator import or_

from callstep.definition.plan import Dependency, PlannedStep
from callstep.definition.types import TriggerCondition
from callstep.errors import Fault
from callstep.phrases import shortened

_BAD_ENDINGS = {TriggerCondition.FAILED: "fail", TriggerCondition.STOPPED: "be stopped"}
_MUST_RUN = {*_BAD_ENDINGS, TriggerCondition.COMPLETED, TriggerCondition.ANY}
_MOST_CYCLES = 20


def link(steps: dict[str, PlannedStep], faults: list[Fault]) -> dict[str, PlannedStep]:
    """Fill in `upstream` and `followers`, report cycles, and give the nodes in running order."""
    # A Fail step comes first among followers, so that none of the others starts beside it.
    for step in sorted(steps.values(), key=lambda each: not each.kind.halts):
        dependencies, step.dependencies = step.dependencies, []
        _add_dependencies(steps, step, dependencies)
    ordered = _sort(steps, faults)
    if teardowns := [step for step in ordered.values() if step.cleans_up]:
        _link_teardowns(ordered, teardowns)
        return ordered if faults else _sort(steps, faults)
    return ordered


def reachable(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """Find the steps that are one or more moves away from `starts`."""
    found: set[str] = set()
    unvisited = list(starts)
    while unvisited:
        new = set(neighbours(unvisited.pop())) - found
        found |= new
        unvisited += new
    return found


def _add_dependencies(
    steps: dict[str, PlannedStep], step: PlannedStep, dependencies: list[Dependency]
) -> None:
    known = set(step.upstream)
    step.dependencies = list(dict.fromkeys([*step.dependencies, *dependencies]))
    names = dict.fromkeys(dependency.step for dependency in step.dependencies)
    step.upstream = tuple(name for name in names if steps[name].on_failure == step.on_failure)
    for name in step.upstream:
        if name not in known:
            steps[name].followers.append(step.name)


def _link_teardowns(steps: dict[str, PlannedStep], teardowns: list[PlannedStep]) -> None:
    """Make each teardown wait for every step that follows its set-up and not the teardown."""
    position = {name: number for number, name in enumerate(steps)}
    declared = {name: tuple(step.followers) for name, step in steps.items()}
    # Outermost first: what was set up first is torn down last.
    for teardown in sorted(teardowns, key=lambda it: min(map(position.__getitem__, it.cleans_up))):
        peers = {it.name for it in teardowns if set(it.cleans_up) & set(teardown.cleans_up)}
        later = reachable([teardown.name], lambda name: steps[name].followers)
        later |= peers | reachable(peers, declared.__getitem__)
        users = reachable(teardown.cleans_up, declared.__getitem__) - later
        teardown.users = frozenset(name for name in users if not steps[name].cleans_up)
        last = sorted(name for name in users if users.isdisjoint(declared[name]))
        _add_dependencies(
            steps, teardown, [Dependency(name, TriggerCondition.ALWAYS) for name in last]
        )


def _sort(steps: dict[str, PlannedStep], faults: list[Fault]) -> dict[str, PlannedStep]:
    edges = {name: [*step.upstream, *filter(None, [step.loop])] for name, step in steps.items()}
    for _ in range(_MOST_CYCLES):
        try:
            return _in_order(steps, edges)
        except CycleError as error:
            cycle = error.args[1]
            route = shortened(" -> ".join(cycle), 1000)
            message = f"Step '{cycle[0]}' waits for itself, in the cycle {route}."
            faults.append(Fault(message, steps[cycle[0]].path))
            edges[cycle[1]].remove(cycle[0])
    return steps


def _in_order(steps: dict[str, PlannedStep], edges: dict[str, list[str]]) -> dict[str, PlannedStep]:
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(steps, ()))
    for name, earlier in edges.items():
        sorter.add(name, *earlier)
    order = sorted(sorter.static_order(), key=lambda name: steps[name].on_failure)
    return {name: steps[name] for name in order}


def never_running(steps: dict[str, PlannedStep], warnings: bool) -> list[Fault]:
    """Report each step whose dependencies cannot all be met. `steps` must be in order.

    With `warnings`, also report those that need both branches of a condition to succeed, and those
    beside a Fail step.
    """
    # Facts about a step are bits. Only a condition, or a step with a trigger on it, can have two
    # that contradict each other.
    triggered = {
        n.step for it in steps.values() for n in it.dependencies if n.trigger in _BAD_ENDINGS
    }
    names = [name for name, it in steps.items() if name in triggered or it.kind.branches]
    bit = {name: 1 << place for place, name in enumerate(names)}
    demands: dict[str, dict[object, int]] = {}  # for each step: the steps that each fact is of
    blockers: dict[str, int] = {}  # for each step: those whose failure or stop blocks it
    reasons: dict[str, str] = {}
    halted = _after_fail_steps(steps)
    for name, step in steps.items():
        facts = demands[name] = dict.fromkeys([*_BAD_ENDINGS, "sound", True, False], 0)
        blockers[name] = 0
        for dependency in step.dependencies:
            own = bit.get(dependency.step, 0)
            for fact, bits in (
                demands[dependency.step].items() if dependency.trigger in _MUST_RUN else ()
            ):
                facts[fact] |= bits | (
                    own if fact in (dependency.trigger, dependency.outcome) else 0
                )
        for guard in step.guards:
            blockers[name] |= bit.get(guard, 0) | blockers[guard]
        facts["sound"] |= blockers[name]
        follows_failure = any(it.trigger in _BAD_ENDINGS for it in step.dependencies)
        if reason := (
            _impossible_dependency(step, steps, reasons)
            or _contradiction(facts, names, follows_failure, warnings)
            or _halted_first(step, steps, halted, warnings)
        ):
            reasons[name] = reason
    return [
        Fault(f"Step '{name}' can never run: {reason}.", steps[name].path)
        for name, reason in reasons.items()
    ]


def _runs_always(step: PlannedStep) -> bool:
    return step.on_failure or TriggerCondition.ALWAYS in step.triggers


def _after_fail_steps(steps: dict[str, PlannedStep]) -> dict[str, str]:
    """Map each step to a Fail step that has always run by the time its dependencies are met."""
    fail_steps = defaultdict(list)  # by each of their dependencies, or by None if they have none
    for step in (it for it in steps.values() if it.kind.halts):
        for dependency in step.dependencies or (None,):
            fail_steps[dependency].append(step)
    bit = {dependency: 1 << place for place, dependency in enumerate(fail_steps)}
    met: dict[str, int] = {}  # for each step: which of those dependencies are met when it starts
    found: dict[str, str] = {}
    for name, step in steps.items():
        ran = [it.step for it in step.dependencies if it.trigger in _MUST_RUN]
        bits = [*(bit.get(it, 0) for it in step.dependencies), *(met[it] for it in ran)]
        met[name] = reduce(or_, bits, 0)
        beside = (
            other.name
            for dependency in [*step.dependencies, *([None] if step.dependencies else [])]
            for other in fail_steps.get(dependency, ())
            if other.loop == step.loop and all(met[name] & bit[it] for it in other.dependencies)
        )
        if first := next(chain((found[it] for it in ran if it in found), beside), None):
            found[name] = first
    return found


def _halted_first(
    step: PlannedStep, steps: dict[str, PlannedStep], halted: dict[str, str], warnings: bool
) -> str | None:
    owners = step, steps[step.loop or step.name]
    if step.name not in halted or step.kind.halts or any(map(_runs_always, owners)):
        return None
    problem = f"Fail step '{halted[step.name]}' ends the execution first"
    needed = (steps[it.step] for it in step.dependencies if it.trigger in _MUST_RUN)
    if earlier := next((it for it in needed if it.name in halted and _runs_always(it)), None):
        return f"{problem}. Also make it depend on '{earlier.name}' with the trigger Always"
    return f"{problem}. Have the Fail step depend on it" if warnings else None


def _impossible_dependency(
    step: PlannedStep, steps: dict[str, PlannedStep], never: dict[str, str]
) -> str | None:
    for dependency in (
        dependency for dependency in step.dependencies if dependency.trigger in _MUST_RUN
    ):
        if dependency.step in never:
            return f"it needs step '{dependency.step}', which never runs"
        if steps[dependency.step].kind.halts:
            if dependency.trigger is TriggerCondition.COMPLETED:
                return f"it needs Fail step '{dependency.step}' to succeed"
            if not _runs_always(step):
                return (
                    f"after Fail step '{dependency.step}', only steps with the trigger Always "
                    "start. Put it in the same branch, and have the Fail step depend on it"
                )
    return None


def _contradiction(
    facts: dict[object, int], names: list[str], follows_failure: bool, warnings: bool
) -> str | None:
    if (both := facts[True] & facts[False]) and (follows_failure or warnings):
        return f"it needs both branches of condition '{names[both.bit_length() - 1]}'. " + (
            "To follow a failure or stop in either branch, add a step for each"
            if follows_failure
            else "To rejoin branches, use OneOf, or the trigger CompletedOrSkipped or Always"
        )
    stopped = facts[TriggerCondition.STOPPED]
    for trigger, others in zip(_BAD_ENDINGS, (stopped, 0), strict=True):
        if both := facts[trigger] & (facts["sound"] | others):
            return (
                f"it needs step '{names[both.bit_length() - 1]}' to {_BAD_ENDINGS[trigger]}, and "
                "has another dependency that cannot be met then. All of a step's dependencies must "
                "hold together, so to follow any one of several failures, add a step for each"
            )
    return None

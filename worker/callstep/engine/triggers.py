"""Decides whether a step whose dependencies have all settled may run."""

from callstep.definition.graph import reachable
from callstep.definition.plan import Dependency, PlannedStep, instance_name
from callstep.definition.types import TriggerCondition
from callstep.engine.casts import to_text
from callstep.engine.records import ExecutionStatus, StepRecord, StepStatus
from callstep.engine.transaction import Transaction

Refusal = tuple[StepStatus, str]

_RAN = {StepStatus.SUCCEEDED, StepStatus.FAILED, StepStatus.STOPPED}
_SATISFIED_BY = {
    TriggerCondition.COMPLETED: {StepStatus.SUCCEEDED},
    TriggerCondition.FAILED: {StepStatus.FAILED},
    TriggerCondition.STOPPED: {StepStatus.STOPPED},
    TriggerCondition.ANY: _RAN,
    TriggerCondition.COMPLETED_OR_SKIPPED: {StepStatus.SUCCEEDED, StepStatus.SKIPPED},
    TriggerCondition.ALWAYS: {*_RAN, StepStatus.SKIPPED, StepStatus.BLOCKED},
}
_AFTER_A_STOP = {TriggerCondition.STOPPED, TriggerCondition.ANY, TriggerCondition.ALWAYS}
_ENDINGS = {
    StepStatus.SUCCEEDED: "succeeded",
    StepStatus.FAILED: "failed",
    StepStatus.STOPPED: "was stopped",
    StepStatus.SKIPPED: "was skipped",
    StepStatus.BLOCKED: "was blocked",
}


def unmet_dependencies(tx: Transaction, step: PlannedStep, index: int | None) -> Refusal | None:
    """Give the status and reason of a step that will not run. Blocked outweighs Skipped."""
    if step.on_failure and tx.execution.ending is not ExecutionStatus.FAILED:
        return StepStatus.SKIPPED, "It runs only if the execution ends Failed."
    tx.load(instance_name(name, index) for name in step.upstream)
    selected = tx.execution.selected if index is None and not step.on_failure else None
    if selected is not None and (reason := _blocked_across_gap(tx, step, set(selected))):
        return StepStatus.BLOCKED, reason
    skipped = None
    for dependency in step.dependencies:
        if selected is not None and dependency.step not in selected:
            continue
        other = tx.step(instance_name(dependency.step, index))
        if reason := _unmet(dependency, other):
            if other.status not in (StepStatus.SUCCEEDED, StepStatus.SKIPPED):
                return StepStatus.BLOCKED, reason
            skipped = skipped or (StepStatus.SKIPPED, reason)
    setups = (tx.step(instance_name(name, index)) for name in step.cleans_up)
    if step.cleans_up and not any(setup.status in _RAN for setup in setups):
        return StepStatus.SKIPPED, "Nothing was set up for it to clean up."
    return skipped


def refusal_after_stop(tx: Transaction, step: PlannedStep) -> Refusal | None:
    """Refuse all but clean-up after a Fail step or a stop. A body counts as its ForEach does."""
    execution = tx.execution
    halted_by, stopped = execution.halted_by, execution.status is ExecutionStatus.STOPPING
    if step.on_failure:  # Only what happens in their own time holds these back.
        halted_by, stopped = None, execution.stops > execution.stops_before_ending
    if not (halted_by or stopped):
        return None
    triggers = step.triggers
    if step.loop and tx.step(step.loop).status is not StepStatus.STOPPING:
        triggers |= tx.plan.steps[step.loop].triggers
    if halted_by and TriggerCondition.ALWAYS not in triggers:
        return StepStatus.BLOCKED, f"Fail step '{halted_by}' ended the execution."
    return None if triggers & _AFTER_A_STOP else (StepStatus.BLOCKED, "The execution was stopped.")


def _blocked_across_gap(tx: Transaction, step: PlannedStep, selected: set[str]) -> str | None:
    """Let the failure of a selected step block another, though the steps between are left out."""
    gap = step.guards - selected if step.name in selected else ()
    before = reachable(gap, lambda name: () if name in selected else tx.plan.steps[name].guards)
    for other in map(tx.step, sorted(before & selected)):
        if other.status not in (StepStatus.SUCCEEDED, StepStatus.SKIPPED):
            return f"Step '{other.name}' {_ENDINGS[other.status]}."
    return None


def _unmet(dependency: Dependency, other: StepRecord) -> str | None:
    if other.status not in _SATISFIED_BY[dependency.trigger]:
        ending = f"Step '{other.name}' {_ENDINGS[other.status]}"
        plain = dependency.trigger is TriggerCondition.COMPLETED
        return f"{ending}." if plain else f"{ending}, and the trigger is {dependency.trigger}."
    if (
        dependency.outcome is not None
        and (other.outputs or {}).get("Outcome") is not dependency.outcome
    ):
        return f"Condition '{other.name}' was {to_text(not dependency.outcome)}."
    return None

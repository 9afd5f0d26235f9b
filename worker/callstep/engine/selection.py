"""Runs only some steps of a pipeline. The others are settled before the start."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import attrs

from callstep.definition.graph import reachable
from callstep.definition.plan import Plan, PlannedStep
from callstep.definition.terms import EndingProperty
from callstep.definition.types import TriggerCondition
from callstep.engine.gates import (
    FORCED,
    GIVEN,
    NOT_SELECTED,
    OUTDATED,
    GateCheck,
    SourceExecution,
    is_bypassed,
)
from callstep.engine.records import StepRecord, StepStatus
from callstep.engine.replies import cast_typed_outputs
from callstep.engine.transaction import Transaction
from callstep.errors import Conflict, InvalidInput
from callstep.phrases import did_you_mean, listed

GivenOutputs = Mapping[str, Mapping[str, Any]]  # by step, then by name


@attrs.frozen(kw_only=True)
class Selection:
    """Asks to run only some steps of a pipeline."""

    steps: Sequence[str]  # their names
    source: str | None = None  # the id or ARN of the execution whose outputs they read
    outputs: GivenOutputs = attrs.Factory(dict)  # given by hand, in place of the source's
    outputs_as_text: bool = False  # whether those were typed, so that Json is JSON text
    forced_by: str | None = None  # who lets the steps pass gates that are closed to them


def select(plan: Plan, steps: Sequence[str], by_hand: GivenOutputs) -> list[str]:
    """List the steps to run: those named, with the set-up, teardown and Fail steps they imply."""
    _check_names(plan, set(steps), by_hand)
    setups = {name for planned in plan.top_level for name in planned.cleans_up} - by_hand.keys()
    # What a user did with the earlier set-up was torn down with it, so the steps between run too.
    in_use = [
        (it.users, _users_of(plan, setups.intersection(it.cleans_up)) - by_hand.keys())
        for it in plan.top_level
        if it.cleans_up
    ]

    def implied(step: str) -> Iterator[str]:
        planned = plan.steps[step]
        yield from setups.intersection(() if planned.cleans_up else planned.upstream)
        for users, resting in in_use:
            yield from resting.intersection(planned.upstream if step in users else ())
        for follower in (plan.steps[name] for name in planned.followers):
            if step in follower.cleans_up or follower.kind.halts:
                yield follower.name

    return list(dict.fromkeys([*steps, *sorted(reachable(steps, implied) - by_hand.keys())]))


def _users_of(plan: Plan, setups: set[str]) -> set[str]:
    return reachable(setups, lambda name: plan.steps[name].followers)


def _check_gates(tx: Transaction, check: GateCheck, forced_by: str | None) -> None:
    """Refuse to pass a closed gate, unless someone forces it. Then the history says who."""
    closed = check.closed_gates()
    if forced_by or not closed:
        _check_inputs(tx)
    closed = check.failed_steps() | closed
    reasons = " ".join(f"Gate '{name}' {why}." for name, why in islice(closed.items(), 10))
    if closed and not forced_by:
        raise Conflict(
            f"The selected steps may not run. {reasons} Select the gate too, with the steps "
            "between, so that it decides again; or pass it with --force (force=True)."
        )
    if closed:
        tx.note_execution(FORCED, f"By {forced_by}. {reasons}")
    for name, why in closed.items():
        tx.note(tx.step(name), FORCED, f"By {forced_by}, though it {why}.")


def seed(
    tx: Transaction, asked: Selection, origin: SourceExecution | None, parameters: Mapping[str, Any]
) -> None:
    """Settle the steps that are not selected, with the source's outputs and those given by hand."""
    plan, by_hand, source = tx.plan, asked.outputs, origin.steps if origin else {}
    tx.execution.source_arn = origin.execution.arn if origin else None
    tx.execution.selected = select(plan, asked.steps, by_hand)
    selected = set(tx.execution.selected)
    upstream = reachable(selected, lambda name: plan.steps[name].upstream)
    check = GateCheck(plan, selected, by_hand, parameters, origin)
    for step in plan.main_steps:
        if step.name in selected:
            continue
        earlier = source.get(step.name) if step.name in upstream else None
        outdated = check.outdated(step)
        if earlier and earlier.status is StepStatus.SUCCEEDED:
            record = _copy(tx, earlier)
        else:
            reason = (
                earlier.reason
                if earlier and is_bypassed(earlier) and not outdated
                else NOT_SELECTED
            )
            record = tx.save(
                StepRecord(step.name, StepStatus.SKIPPED, ended_at=tx.now, reason=reason)
            )
        if step.name in by_hand:
            _overlay(tx, record, step, by_hand[step.name], asked.outputs_as_text)
        if outdated and record.status is StepStatus.SUCCEEDED:
            tx.note(record, OUTDATED, f"It {outdated}.")  # A rerun of this execution must know.
    for name, child in source.items():
        loop = plan.locate(name)[0].loop if plan.has(name) else None
        if loop and loop not in selected and tx.step(loop).copied_from:
            _copy(tx, child)
    _check_gates(tx, check, asked.forced_by)


def _check_names(plan: Plan, selected: set[str], by_hand: GivenOutputs) -> None:
    if not selected:
        raise InvalidInput("Select at least one step.")
    for name in sorted({*selected, *by_hand}):
        if name not in plan.steps:
            raise InvalidInput(
                f"The pipeline has no step '{name}'.{did_you_mean(name, plan.steps)}"
            )
        if plan.steps[name].on_failure:
            raise InvalidInput(f"Step '{name}' is in on_failure, and runs only after a failure.")
        if loop := plan.steps[name].loop:
            raise InvalidInput(f"Step '{name}' runs only as part of ForEach '{loop}'. Name that.")
        if name in selected and name in by_hand:
            raise InvalidInput(f"Step '{name}' is selected to run, so its outputs cannot be given.")


def _copy(tx: Transaction, earlier: StepRecord) -> StepRecord:
    record = StepRecord(
        earlier.name,
        earlier.status,
        started_at=tx.now,
        ended_at=tx.now,
        reason=None if earlier.status is StepStatus.SUCCEEDED else earlier.reason,
        target=earlier.target,
        arguments=earlier.arguments,
        outputs=earlier.outputs,
        loop=earlier.loop,
        copied_from=tx.execution.source_arn,
        history=[entry for entry in earlier.history if entry[1] == GIVEN],
    )
    tx.note(record, "copied", f"From execution {str(record.copied_from).rpartition('/')[2]}.")
    return record


def _overlay(
    tx: Transaction, record: StepRecord, step: PlannedStep, given: Mapping[str, Any], as_text: bool
) -> None:
    cast = cast_typed_outputs(step, given, as_text)
    outputs = {name: value for name, value in cast.items() if name in given}
    record.status, record.started_at, record.reason = StepStatus.SUCCEEDED, tx.now, None
    record.outputs = {**(record.outputs or {}), **outputs}
    tx.note(record, GIVEN, f"Given by hand: {listed(outputs)}.")


def _check_inputs(tx: Transaction) -> None:
    """Refuse a selection whose steps read outputs that neither the source nor a person gave."""
    selected = set(tx.execution.selected or ())
    problems: dict[str, None] = {}
    for step in tx.plan.steps.values():
        owner = tx.plan.steps[step.loop or step.name]
        if owner.name not in selected:
            continue
        required = {
            dependency.step
            for dependency in owner.dependencies
            if dependency.trigger is TriggerCondition.COMPLETED
        }
        for output in (it for it in step.reads if not isinstance(it, EndingProperty)):
            if output.step in required and output.step not in selected:
                name = output.name or "InputItemCount"
                if name not in (tx.step(output.step).outputs or {}):
                    problems[f"'{name}' of step '{output.step}'"] = None
    if problems:
        source = "the source execution does not have" if tx.execution.source_arn else "are missing"
        raise InvalidInput(
            f"The selected steps read outputs that {source}: {listed(problems)}. "
            "Select those steps too, or give the outputs by hand."
        )

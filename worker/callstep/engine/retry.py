"""Retries an execution that has ended. It rewrites only the steps that run again."""

from collections.abc import Sequence

from callstep.definition.graph import reachable
from callstep.definition.plan import PlannedStep, instance_name
from callstep.engine.records import (
    ExecutionStatus,
    Loop,
    Slots,
    StepRecord,
    StepStatus,
    Work,
    WorkKind,
)
from callstep.engine.transaction import Transaction
from callstep.errors import Conflict

_FINISHED = (StepStatus.SUCCEEDED, StepStatus.SKIPPED)


def retry(tx: Transaction) -> None:
    """Mark an execution as retried, and queue the resets. A ForEach resets its own children."""
    execution = tx.execution
    if not execution.status.ended or execution.status is ExecutionStatus.SUCCEEDED:
        raise Conflict(
            f"Execution {execution.id} is {execution.status}. "
            "Only one that has ended with a failure or a stop can be retried."
        )
    execution.retries += 1
    execution.status, execution.slots = ExecutionStatus.EXECUTING, Slots()
    execution.ended_at = execution.reason = execution.halted_by = None
    execution.first_failed = execution.first_stopped = None
    execution.ending = execution.failed_step = None
    execution.unhandled, execution.unhandled_count = [], 0
    tx.note_execution("retried")
    resets, first = plan_resets(tx, tx.plan.main_steps, None)
    execution.unsettled = len(resets)
    resets += [Work(WorkKind.RESET_ITEMS, step.name) for step in tx.plan.on_failure]
    tx.work += [*resets, *(Work(WorkKind.CONSIDER, name) for name in first)]


def plan_resets(
    tx: Transaction, steps: Sequence[PlannedStep], index: int | None, valid_from: int = 0
) -> tuple[list[Work], list[str]]:
    """Decide which of the top level's steps, or of one item's, run again, and which of them first.

    Those are the steps that did not finish, and all that depend on one of them.
    """
    names = [instance_name(step.name, index) for step in steps]
    succeeded, unfinished = set(), []
    for step, record in zip(steps, tx.peek(names), strict=True):
        if record.status is StepStatus.SUCCEEDED:
            succeeded.add(step.name)
        if record.status not in _FINISHED or record.retries < valid_from:
            unfinished.append(step.name)
    # Until its teardown succeeds, what was set up is still there. A second would leak the first.
    teardowns = [step for step in steps if step.cleans_up and step.name in succeeded]

    def dependents(name: str) -> list[str]:
        setups = [setup for it in teardowns if name in it.users for setup in it.cleans_up]
        return tx.plan.steps[name].followers + setups

    outdated = reachable(unfinished, dependents)
    again = outdated.union(unfinished)
    selected = set(tx.execution.selected or again) if index is None else again
    resets, first = [], []
    for step, name in zip(steps, names, strict=True):
        if step.name in again:
            kind = WorkKind.RESET_ITEMS if step.name in outdated else WorkKind.RESET
            kept = sum(other not in again for other in step.upstream)
            resets.append(Work(kind if step.name in selected else WorkKind.RECOUNT, name, kept))
            first += [name] * (kept == len(step.upstream))
    return resets, first


def reset(tx: Transaction, work: Work) -> None:
    """Prepare one step to run again, or only to pass on its turn."""
    old = tx.step(work.step)
    if work.kind is WorkKind.RECOUNT or old.status is StepStatus.PENDING:
        tx.save(old).settled_upstream = work.number
        return
    keeps_items = old.loop and work.kind is WorkKind.RESET
    record = StepRecord(
        old.name,
        settled_upstream=work.number,
        attempts=old.attempts,
        archived_attempts=old.archived_attempts,
        archive_pages=old.archive_pages,
        earlier_attempts=old.attempt_count,
        loop=Loop(old.loop.items, valid_from=old.loop.valid_from)
        if old.loop and keeps_items
        else None,
        history=old.history,
    )
    tx.note(record, "reset", "The execution was retried.")

"""Limits that executions share: pools, a pipeline's active executions, and a schedule's.

The engine only records a claim, as a `Place`. The store keeps the line and grants the places, and
then fires the claimant's timer. A place is given back by the commit that drops the claim.
"""

from enum import StrEnum

from msgspec.structs import replace

from callstep.engine.records import ExecutionStatus, Place, StepRecord, StepStatus, WaitReason
from callstep.engine.transaction import Transaction


class LimitKind(StrEnum):
    """What a limit counts. A limit's name is its kind, a slash and the name of its owner."""

    POOL = "pool"  # attempts
    PIPELINE = "pipeline"  # a pipeline's executions
    SCHEDULE = "schedule"  # a schedule's executions, of which one runs at a time

    def of(self, *owner: str) -> str:
        return "/".join([self, *owner])


def owner_of(limit: str) -> tuple[LimitKind, str]:
    kind, _, owner = limit.partition("/")
    return LimitKind(kind), owner


def take_place(tx: Transaction, record: StepRecord, pool: str) -> bool:
    """Say whether a step has a place in its pool. One that has not asked yet joins the line."""
    if record.place is None:
        record.place = Place(LimitKind.POOL.of(pool), tx.now)
        record.waits_for, record.due = WaitReason.POOL, None
        if record.status is StepStatus.PENDING:
            record.status = StepStatus.STARTING
        tx.note(record, "queued", f"For a place in pool '{pool}'.")
    elif tx.state.is_granted(record.place.limit, record.name):
        tx.save(record).place = replace(record.place, held=True)
    return record.place is not None and record.place.held


def queue_execution(tx: Transaction) -> None:
    """Take the execution's place if it is granted, and join the line of its next limit."""
    execution, places = tx.execution, tx.execution.places
    if execution.is_queued:
        if not tx.state.is_granted(places[-1].limit, ""):
            return
        places[-1], tx.change.head = replace(places[-1], held=True), True
        if len(places) == len(execution.limits):
            tx.note_execution("admitted", "Its turn has come.")
    elif execution.limits:
        tx.note_execution("queued", "It starts when it has its turn among other executions.")
    if len(places) < len(execution.limits):
        places.append(Place(execution.limits[len(places)], tx.now))


def stop_queued(tx: Transaction) -> None:
    """End an execution that is queued. It has set nothing up, so no clean-up runs."""
    execution = tx.execution
    execution.status, execution.ended_at = ExecutionStatus.STOPPED, tx.now
    execution.reason = "It was stopped while it was queued."
    execution.backlog_start, execution.places = execution.backlog_end, []
    tx.note_execution("ended", execution.status)

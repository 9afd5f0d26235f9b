"""Stops or resends every step that is under way, a page at a time."""

from contextlib import suppress

from callstep.definition.plan import PlannedStep, instance_name
from callstep.engine import attempts, lookups, triggers
from callstep.engine.kinds import behaviour_of
from callstep.engine.records import ExecutionStatus, StepRecord, StepStatus, Work, WorkKind
from callstep.engine.transaction import Transaction
from callstep.errors import Damaged

_ALONE = -1  # in place of a position: only the step that is named


def sweep(tx: Transaction, work: Work) -> None:
    """Act on one page of the top level or of a ForEach's children, and queue the next page."""
    if work.number == _ALONE:
        return _act(tx, work.kind, tx.step(work.step))
    if not work.step:
        end = work.number + tx.page
        names = [step.name for step in tx.plan.top_level[work.number : end]]
        rest = work._replace(number=end) if end < len(tx.plan.top_level) else None
    elif tx.step(work.step).status.settled:
        return None
    else:
        # From the latest item down, since those are the likeliest to be running.
        body = tx.plan.steps[work.step].body
        first = max(0, work.number - max(1, tx.page // len(body)))
        names = [instance_name(name, at) for at in range(first, work.number) for name in body]
        rest = work._replace(number=first) if first else None
    with suppress(Damaged):
        tx.load(names)
    tx.steps_searched += len(names)
    for name in names:
        try:
            record = tx.step(name)
        except Damaged:  # It must not keep the stop from the others.
            tx.last_work.append(Work(work.kind, name, _ALONE))
        else:
            _act(tx, work.kind, record)
    tx.work += filter(None, [rest])
    return None


def _act(tx: Transaction, kind: WorkKind, record: StepRecord) -> None:
    if record.loop and not record.status.settled:
        tx.work.append(Work(kind, record.name, record.loop.opened))
    stop_if_due(tx, record)
    if kind is WorkKind.RESEND and can_resend(record, step := tx.plan.locate(record.name)[0]):
        attempts.resend(tx, record, step, record.attempts[-1])


def can_resend(record: StepRecord, step: PlannedStep) -> bool:
    is_waiting = record.status is StepStatus.EXECUTING and record.open_attempt is not None
    return is_waiting and not step.kind.asks_person


def _leave_pool_if_refused(tx: Transaction, record: StepRecord) -> None:
    """After a stop or a Fail step, a step does not wait for its turn in a pool to be refused."""
    step, _ = tx.plan.locate(record.name)
    if step.loop:
        stop_if_due(tx, tx.step(step.loop))
    if refusal := triggers.refusal_after_stop(tx, step):
        tx.settle(record, *refusal)
    elif record.stops != tx.execution.stops:  # It runs after the stop, which must not end it.
        tx.save(record).stops = tx.execution.stops


def stop_if_due(tx: Transaction, record: StepRecord) -> None:
    """Stop a step that was under way when its execution was stopped, unless that is done.

    A step that waits for a slot is refused when its turn comes. A teardown goes on, since cutting
    it short would leave running what the stop should end.
    """
    execution = tx.execution
    if record.status is StepStatus.STARTING and record.place:
        _leave_pool_if_refused(tx, record)
    if execution.status is not ExecutionStatus.STOPPING or record.stops == execution.stops:
        return
    step, _ = tx.plan.locate(record.name)
    if step.loop:  # Whether a child may go on depends on its ForEach.
        stop_if_due(tx, tx.step(step.loop))
    if step.cleans_up or not (record.status is StepStatus.EXECUTING or record.lookup):
        return
    tx.save(record).stops = execution.stops
    if record.status is StepStatus.EXECUTING:
        behaviour_of(step.kind).stop(tx, record, step, execution.stop_grace)
    elif refusal := triggers.refusal_after_stop(tx, step):
        lookups.end(tx, record)
        record.outputs = record.cached_from = None
        tx.settle(record, *refusal)

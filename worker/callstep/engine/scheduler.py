"""Follows up every consequence of an event, until the execution waits again or ends."""

from callstep.definition.plan import PlannedStep, instance_name
from callstep.definition.types import TriggerCondition
from callstep.engine import backlog, concurrency, ending, lookups, retry, sweeps, triggers
from callstep.engine.kinds import behaviour_of, foreach
from callstep.engine.records import (
    StepRecord,
    StepStatus,
    WaitReason,
    Work,
    WorkKind,
)
from callstep.engine.resolver import DidNotRun, NeedsObject, Resolver
from callstep.engine.transaction import Transaction
from callstep.errors import InvalidInput

_HANDLES_FAILURE = (TriggerCondition.FAILED, TriggerCondition.ANY)
_MOST_UNHANDLED = 10


def advance(tx: Transaction) -> None:
    """Start and settle steps until none can move, or the commit is full and leaves the rest."""
    execution = tx.execution
    if execution.is_queued:
        backlog.save(tx)
        return
    while not tx.is_full:
        if tx.settled:
            _pass_on(tx, tx.settled.popleft())
        elif tx.ready:
            _consider(tx, tx.step(tx.ready.popleft()))
        elif called := concurrency.take_next_in_line(tx, execution.slots, execution.max_parallel):
            _admit(tx, called, called=True)
        elif tx.work:
            _do(tx, tx.work.popleft())
        elif tx.changed_loops:
            _advance_loop(tx, next(iter(tx.changed_loops.values())))
        elif ending.awaits_on_failure(tx) and not execution.has_backlog:  # It may hold resets.
            ending.begin_on_failure(tx)
        else:
            break
    else:
        _leave_the_rest(tx)
    if tx.last_work:
        backlog.append(tx, tx.last_work)
        tx.last_work = []
    if not (execution.unsettled or execution.status.ended or ending.awaits_on_failure(tx)):
        _conclude(tx)


def begin(tx: Transaction) -> None:
    """Make the first steps ready. Records that are settled already stay, and only pass on."""
    roots = [step.name for step in tx.plan.main_steps if not step.upstream]
    tx.execution.unsettled = len(tx.plan.main_steps)
    tx.assume_untouched(roots)
    tx.ready.extend(roots)


def start_step(tx: Transaction, record: StepRecord) -> None:
    """Start a step that may run, or go on starting one whose S3 read has ended."""
    step, index = tx.plan.locate(record.name)
    behaviour, record.started_at = behaviour_of(step.kind), record.started_at or tx.now
    record.stops = tx.execution.stops
    try:
        behaviour.start(tx, record, step, Resolver(tx, record, step, index))
    except NeedsObject as needed:
        tx.note(record, "reading", f"Reading {needed.uri}.")
        lookups.begin(tx, record, WaitReason.S3, uri=needed.uri, path=needed.path)
    except DidNotRun:
        record.started_at = None
        tx.settle(record, StepStatus.SKIPPED, "None of the steps that it reads from ran.")
    except InvalidInput as error:
        behaviour.fail_to_start(tx, record, str(error))


def _do(tx: Transaction, work: Work) -> None:
    match work.kind:
        case WorkKind.CONSIDER:
            tx.ready.append(work.step)
        case WorkKind.SETTLED:
            tx.settled.append(tx.step(work.step))
        case WorkKind.NOTIFY:
            _notify_followers(tx, work.step, work.number)
        case WorkKind.RESET | WorkKind.RESET_ITEMS | WorkKind.RECOUNT:
            retry.reset(tx, work)
        case WorkKind.STOP | WorkKind.RESEND:
            sweeps.sweep(tx, work)


def _leave_the_rest(tx: Transaction) -> None:
    execution = tx.execution
    for record in tx.changed_loops.values():
        if not record.status.settled:
            tx.save(record).due = tx.now
    tx.changed_loops.clear()
    has_room = execution.slots.first and execution.slots.has_room(execution.max_parallel)
    if has_room or ending.awaits_on_failure(tx):
        tx.work.append(Work(WorkKind.ADMIT))
    backlog.save(tx)


def _pass_on(tx: Transaction, record: StepRecord) -> None:
    """Give back a settled step's slots, count it, and tell its followers."""
    (step, index), execution = tx.plan.locate(record.name), tx.execution
    concurrency.release(tx, record, step)
    if index is not None:
        foreach.count_child(tx, record, step, index)
    elif step.on_failure:
        execution.unsettled -= 1
        if record.status is StepStatus.FAILED:
            tx.note_execution("on-failure-failed", f"Step '{record.name}': {record.reason}")
    else:
        execution.unsettled -= 1
        if record.status is StepStatus.FAILED:
            execution.first_failed = execution.first_failed or record.name
            execution.unhandled_count += 1
            execution.unhandled = [*execution.unhandled, record.name][:_MOST_UNHANDLED]
        elif record.status is StepStatus.STOPPED:
            execution.first_stopped = execution.first_stopped or record.name
    if step.followers:
        _notify_followers(tx, record.name, 0)


def _notify_followers(tx: Transaction, settled: str, first: int) -> None:
    (step, index), end = tx.plan.locate(settled), first + tx.page
    followers = {instance_name(it, index): tx.plan.steps[it] for it in step.followers[first:end]}
    tx.assume_untouched(name for name, each in followers.items() if len(each.upstream) == 1)
    tx.load(followers)
    for name, follower in followers.items():
        waiting = tx.save(tx.step(name))
        waiting.settled_upstream += 1
        if waiting.settled_upstream == len(follower.upstream):
            tx.ready.append(name)
    if end < len(step.followers):
        tx.work.appendleft(Work(WorkKind.NOTIFY, settled, end))


def _consider(tx: Transaction, record: StepRecord) -> None:
    step, index = tx.plan.locate(record.name)
    if record.status.settled:
        tx.steps_searched += 1
        tx.settled.append(record)
    elif refusal := triggers.unmet_dependencies(tx, step, index):
        tx.settle(record, *refusal)
    else:
        _admit(tx, record)


def _admit(tx: Transaction, record: StepRecord, called: bool = False) -> None:
    step, _ = tx.plan.locate(record.name)
    if refusal := triggers.refusal_after_stop(tx, step):
        tx.settle(record, *refusal)
    elif not step.kind.calls_out or concurrency.take_slots(tx, record, step, called):
        start_step(tx, record)
        if record.status is not StepStatus.SKIPPED and not step.on_failure:
            _mark_failures_handled(tx, step)


def _mark_failures_handled(tx: Transaction, step: PlannedStep) -> None:
    execution = tx.execution
    for dependency in step.dependencies if execution.unhandled_count and not step.loop else ():
        if dependency.trigger in _HANDLES_FAILURE:
            failed = tx.step(dependency.step)
            if failed.status is StepStatus.FAILED and not failed.handled:
                tx.save(failed).handled = True
                execution.unhandled_count -= 1
                execution.unhandled = [name for name in execution.unhandled if name != failed.name]


def _advance_loop(tx: Transaction, record: StepRecord) -> None:
    step, loop = tx.plan.steps[record.name], record.loop
    assert loop is not None
    if record.status.settled:
        del tx.changed_loops[record.name]
    elif called := concurrency.take_next_in_line(tx, loop.slots, step.max_concurrency):
        tx.save(record)
        _admit(tx, called, called=True)
    elif not foreach.open_item(tx, record, step, loop):
        del tx.changed_loops[record.name]
        foreach.end_if_done(tx, record, step, loop)


def _conclude(tx: Transaction) -> None:
    execution = tx.execution
    status = ending.final_status(tx)
    execution.status, execution.ended_at = status, tx.now
    execution.places = []
    execution.backlog_start = execution.backlog_end  # Only a search can be left.
    tx.note_execution("ended", status)

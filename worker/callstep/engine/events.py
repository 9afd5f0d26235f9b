"""What can happen to an execution, and `apply`, which decides what follows from it."""

from collections.abc import Mapping
from typing import Any

import attrs

from callstep.engine import (
    attempts,
    backlog,
    cache,
    limits,
    lookups,
    replies,
    retry,
    scheduler,
    selection,
    sweeps,
)
from callstep.engine.casts import bind_parameters
from callstep.engine.gates import SourceExecution
from callstep.engine.kinds import behaviour_of, call
from callstep.engine.records import (
    ExecutionStatus,
    StepRecord,
    StepStatus,
    WaitReason,
    Work,
    WorkKind,
)
from callstep.engine.selection import Selection
from callstep.engine.transaction import Transaction, parameter_key
from callstep.errors import Conflict, NotFound
from callstep.messages import Reply
from callstep.phrases import did_you_mean
from callstep.times import spoken

_REMEMBERED_REQUEST_TOKENS = 20


@attrs.frozen
class Event:
    """The base of all events."""

    execution: str  # the id of the execution that it happens to


@attrs.frozen
class Start(Event):
    parameters: Mapping[str, Any]  # as they were given
    selection: Selection | None = None  # set if only some steps run
    source: SourceExecution | None = None  # the execution that the selection names


@attrs.frozen
class Stop(Event):
    grace: int  # how long handlers have to answer
    request_token: str | None = None  # a call that repeats it changes nothing
    only_if_queued: bool = False  # whether to refuse it for an execution that has begun to run


@attrs.frozen
class Retry(Event):
    max_parallel: int | None  # a new cap, or None to keep it
    request_token: str  # a call that repeats it changes nothing
    job_routes: dict[str, str] | None = None  # the job queues as they are now
    limits: list[str] = attrs.Factory(list)  # in which it needs a place, as they are now


@attrs.frozen
class Update(Event):
    display_name: str | None  # None keeps it
    description: str | None  # None keeps it
    max_parallel: int | None  # None keeps it


@attrs.frozen
class StepEvent(Event):
    """The base of the events that are about one step."""

    step: str  # its name


@attrs.frozen
class Resend(StepEvent):
    """Send the request of a waiting step again, or those of a ForEach. No name means all."""


@attrs.frozen
class Continue(StepEvent):
    """Go on with the work that earlier commits have left. Its step is empty."""


@attrs.frozen
class ReplyReceived(StepEvent):
    reply: Reply  # from a queue, a function, a task or a person
    typed: bool = False  # whether to refuse a wrong output, since a person can correct it


@attrs.frozen
class RequestRefused(StepEvent):
    token: str = attrs.field(repr=False)  # of the attempt
    reason: str  # what the queue, function or broker said
    error: str  # the name that retry policies match
    may_have_arrived: bool = False  # by this call or an earlier one, whose answer was lost


@attrs.frozen
class RequestUnsent(StepEvent):
    token: str = attrs.field(repr=False)  # of an attempt whose request surely never left


@attrs.frozen
class ReplyUnreadable(StepEvent):
    token: str = attrs.field(repr=False)  # which the message holds
    letter: str  # the id of its dead letter


@attrs.frozen
class TimerFired(StepEvent):
    watermark: int  # every reply that was sent before this moment has been read


@attrs.frozen
class LookupEnded(StepEvent):
    lookup: str  # its id
    found: Any = None  # the answer
    problem: str | None = None  # why there is none
    key: str = ""  # under which the step keeps the value of a JsonGet


@attrs.frozen
class OutputsDigested(StepEvent):
    attempt: int  # the number of the one that gave them
    code: str | None = None  # the digest of the code that ran
    digest: str | None = None  # of their artifacts
    problem: str | None = None  # why there is none


STEP_EVENTS = (
    Resend,
    Continue,
    ReplyReceived,
    RequestRefused,
    RequestUnsent,
    ReplyUnreadable,
    TimerFired,
    LookupEnded,
    OutputsDigested,
)


class UnknownStep(NotFound):
    """The name is mistyped, or is from a deleted execution that had the same id."""


def apply(tx: Transaction, event: Event) -> replies.Verdict | None:
    """Change an execution as the event demands. For a reply, give what it was taken for."""
    verdict = None
    if isinstance(event, StepEvent) and event.step:
        if not tx.plan.has(event.step):
            hint = did_you_mean(event.step, tx.plan.steps)
            raise UnknownStep(f"Execution {event.execution} has no step '{event.step}'.{hint}")
        sweeps.stop_if_due(tx, tx.step(event.step))  # The stop came first, and may be on its way.
    match event:
        case ReplyReceived():
            if event.typed:
                step, reply = tx.plan.locate(event.step)[0], event.reply
                replies.cast_typed_outputs(step, reply.outputs, reply.as_text)
            verdict = replies.receive(tx, event.step, event.reply, event.typed)
        case TimerFired():
            _fire_timer(tx, tx.step(event.step), event.watermark)
        case Continue():
            _continue(tx)
        case LookupEnded() if tx.step(event.step).lookup == event.lookup:
            _end_lookup(tx, tx.step(event.step), event)
        case OutputsDigested():
            _cache_outputs(tx, tx.step(event.step), event)
        case RequestUnsent():
            replies.unsent(tx, event.step, event.token)
        case ReplyUnreadable():
            replies.unreadable(tx, event.step, event.token, event.letter)
        case RequestRefused():
            replies.refused(
                tx, event.step, event.token, event.reason, event.error, event.may_have_arrived
            )
        case Start():
            _start(tx, event)
        case Stop(only_if_queued=True) if not tx.execution.is_queued:
            raise Conflict(f"Execution {event.execution} is not queued.")
        case Stop() if _is_new(tx, event.request_token and f"stop:{event.request_token}"):
            _stop(tx, event.grace)
        case Retry() if _is_new(tx, f"retry:{event.request_token}"):
            tx.execution.max_parallel = event.max_parallel or tx.execution.max_parallel
            tx.execution.job_routes = event.job_routes or tx.execution.job_routes
            retry.retry(tx)
            tx.execution.limits = event.limits
            limits.queue_execution(tx)
        case Update():
            _update(tx, event)
        case Resend():
            _resend(tx, event.step)
    scheduler.advance(tx)
    return verdict


def _is_new(tx: Transaction, request_token: str | None) -> bool:
    """Say whether a call is made for the first time, and remember it."""
    seen = tx.execution.request_tokens
    if request_token in seen:
        return False
    seen[:] = [*seen, *filter(None, [request_token])][-_REMEMBERED_REQUEST_TOKENS:]
    return True


def _start(tx: Transaction, event: Start) -> None:
    inherited = event.source.parameters if event.source else {}
    known = {name: value for name, value in inherited.items() if name in tx.plan.parameters}
    parameters = bind_parameters(tx.plan, {**known, **event.parameters})
    for name, value in parameters.items():
        tx.keep(parameter_key(name), value)
    if event.selection:
        selection.seed(tx, event.selection, event.source, parameters)
    tx.note_execution("started")
    scheduler.begin(tx)
    limits.queue_execution(tx)


def _continue(tx: Transaction) -> None:
    if tx.execution.is_queued:
        limits.queue_execution(tx)
    if not tx.execution.is_queued:
        backlog.take_page(tx)


def _stop(tx: Transaction, grace: int) -> None:
    execution = tx.execution
    if execution.status.ended:
        raise Conflict(f"Execution {execution.id} has already ended: {execution.status}.")
    if execution.status is ExecutionStatus.STOPPING:
        return  # A doubled call must not cut the clean-up short.
    if execution.is_queued:
        limits.stop_queued(tx)
        return
    execution.status, execution.stop_grace = ExecutionStatus.STOPPING, grace
    execution.stops += 1
    tx.note_execution("stopping")
    tx.work.append(Work(WorkKind.STOP))
    # It must land while a worker commits all the time, so it does one page at most.
    tx.steps_searched = max(tx.steps_searched, tx.budget.steps - tx.page)


def _update(tx: Transaction, event: Update) -> None:
    for field in ("display_name", "description", "max_parallel"):
        if (value := getattr(event, field)) is not None:
            setattr(tx.execution, field, value)
    tx.note_execution("updated")


def _resend(tx: Transaction, name: str) -> None:
    execution = tx.execution
    if not name:
        if execution.status.ended:
            raise Conflict(f"Execution {execution.id} has already ended: {execution.status}.")
        tx.note_execution("resent", "The requests of all waiting steps are sent again.")
        return tx.work.append(Work(WorkKind.RESEND))
    record, (step, _) = tx.step(name), tx.plan.locate(name)
    if record.loop and record.status is StepStatus.EXECUTING:
        tx.note(record, "resent", "The requests of its waiting steps are sent again.")
        return tx.work.append(Work(WorkKind.RESEND, name, record.loop.opened))
    if step.kind.asks_person:
        raise Conflict(f"Step '{name}' waits for a person. It has no request to send.")
    if not sweeps.can_resend(record, step):
        raise Conflict(f"Step '{name}' is not waiting for a reply; it is {record.status}.")
    dict(record.arguments or {})  # Raises now if the store has lost one of them.
    return attempts.resend(tx, record, step, record.attempts[-1])


def _fire_timer(tx: Transaction, record: StepRecord, watermark: int) -> None:
    waits_for_place = record.waits_for is WaitReason.POOL
    if not waits_for_place and (record.due is None or record.due > tx.now):
        return
    step, _ = tx.plan.locate(record.name)
    if waits_for_place:
        attempts.begin(tx, record, step)
    elif record.lookup:
        span = spoken(lookups.allowed_span(tx, record))
        problem = f"It timed out: the worker could not read its files within {span}."
        _end_lookup(tx, record, LookupEnded("", record.name, record.lookup, problem=problem))
    else:
        behaviour_of(step.kind).on_timer(tx, record, step, watermark)


def _cache_outputs(tx: Transaction, record: StepRecord, event: OutputsDigested) -> None:
    if record.status is not StepStatus.SUCCEEDED or record.attempt_count != event.attempt:
        return  # The execution was retried meanwhile.
    if event.problem:
        tx.note(record, "not-cached", event.problem)
    else:
        cache.add(tx, record, tx.plan.locate(record.name)[0], event.code, event.digest)


def _end_lookup(tx: Transaction, record: StepRecord, event: LookupEnded) -> None:
    reason = record.waits_for
    lookups.end(tx, record)
    if reason is not WaitReason.S3:
        call.after_file_check(tx, record, reason, event.found, event.problem)
    elif event.problem:
        behaviour_of(tx.plan.locate(record.name)[0].kind).fail_to_start(tx, record, event.problem)
    else:
        record.fetched = {**(record.fetched or {}), event.key: event.found}
        scheduler.start_step(tx, record)

"""Decides what a reply means for the attempt that its token names."""

from collections.abc import Mapping
from enum import Enum

import attrs

from callstep.definition.plan import PlannedStep
from callstep.definition.types import StepExceptionTypeEnum
from callstep.engine import attempts, cache, job_logs, last_outputs
from callstep.engine.casts import BadValue, cast
from callstep.engine.records import Attempt, Outcome, StepRecord, StepStatus
from callstep.engine.tasks import ReadOutputs
from callstep.engine.transaction import Transaction
from callstep.errors import InvalidInput
from callstep.messages import ON_STOP_DELIVERY, READ_ARGUMENTS, Reply, ReplyStatus, too_large
from callstep.phrases import did_you_mean, listed, shortened, without_tickets
from callstep.times import MINUTE

UNREADABLE_REPLY = "unreadable-reply"
_MAX_MESSAGE = 1024
_MOST_DEATHS = 3  # of the hosts that had one request
_ENDED_DELIVERIES_KEPT = 5  # so that their last heartbeats are known, if those come late
_TIME_TO_READ = 10 * MINUTE  # that the worker has for stored outputs, whatever the step's timeouts
_ARGUMENTS_UNREAD = (
    "Its arguments are over 1 MiB, so they went through the artifact root, and its reply does not "
    "say that they were read. Answer it with @handler, or pass large data as an artifact."
)


class Verdict(Enum):
    """What a reply was taken for."""

    ACCEPTED = "accepted"
    REPEATED = "repeated"
    CONFLICTING = "conflicting"
    LATE = "late"  # the attempt ended, or is about to, by timeout or stop


def judge(attempt: Attempt, reply: Reply, final_deadline: int, now: int) -> Verdict:
    """Decide whether a reply counts, without changing anything."""
    if attempt.outcome is None:
        # A late reply does not end the attempt: one sent in time may still be in the queue.
        return Verdict.LATE if (reply.sent_at or now) > final_deadline else Verdict.ACCEPTED
    if attempt.accepted is reply.status:
        return Verdict.REPEATED
    by_reply = attempt.accepted is not None and attempt.outcome is not Outcome.STOPPED
    return (
        Verdict.CONFLICTING
        if by_reply and reply.status is not ReplyStatus.HEARTBEAT
        else Verdict.LATE
    )


def receive(tx: Transaction, step: str, reply: Reply, typed: bool = False) -> Verdict:
    """Apply a reply to its step if it counts. `typed` says that a person gave it."""
    record, (planned, _) = tx.step(step), tx.plan.locate(step)
    number, attempt = attempts.find(tx, record, reply.token)
    tx.bytes_used += len(reply.text or "")
    if reply.log or reply.traceback:
        job_logs.add(tx, step, number, attempt, reply)
    verdict = judge(attempt, reply, attempts.final_deadline(planned, attempt), tx.now)
    if reply.status is ReplyStatus.HEARTBEAT:
        if verdict is Verdict.ACCEPTED:
            _note_heartbeat(tx, record, planned, attempt, reply)
        if reply.reference is not None and attempt.reference is None:
            attempt.reference = reply.reference
            tx.save(record)
            if record.status is StepStatus.STOPPING or _is_given_up(attempt):
                attempts.cancel_deferred_work(tx, record, planned, attempt)
        if queue := reply.control_queue_url:
            if _is_unwanted(record, attempt, reply.sent_at or tx.now):
                attempts.stop_by_control_queue(tx, record, planned, attempt, queue)
            elif reply.asks_stops:
                attempts.tell_stops(tx, record, queue)
    elif verdict is Verdict.ACCEPTED:
        is_wanted = reply.status is ReplyStatus.SUCCEEDED and record.status is StepStatus.EXECUTING
        if reply.stored_outputs and is_wanted:
            _read_outputs(tx, record, planned, attempt, reply)
        else:
            _accept(tx, record, planned, attempt, reply, typed)
    return verdict


def _read_outputs(
    tx: Transaction, record: StepRecord, step: PlannedStep, attempt: Attempt, reply: Reply
) -> None:
    """Have a reply's stored outputs read. The whole reply then comes as another event."""
    attempt.read_by = attempt.read_by or tx.now + _TIME_TO_READ
    record.due = attempts.deadline(step, attempt)[0]
    tx.note(record, "stored-outputs", "Its outputs are large, and are read from the artifact root.")
    dated = attrs.evolve(reply, sent_at=reply.sent_at or tx.now, text=None)
    tx.send(
        ReadOutputs(id=tx.new_token(), execution=tx.execution.id, step=record.name, reply=dated)
    )


def refused(
    tx: Transaction, step: str, token: str, reason: str, error: str, may_have_arrived: bool
) -> None:
    """End an attempt whose request the queue, function or broker refused."""
    record, (planned, _) = tx.step(step), tx.plan.locate(step)
    if (attempt := record.open_attempt) is None or attempt.token != token:
        return
    may_have_arrived |= attempt.resends > 0 or attempt.heard_at is not None
    may_be_running = may_have_arrived and planned.kind.hears_stops
    if record.status is not StepStatus.STOPPING:
        if may_be_running:
            attempts.cancel_request(tx, record, planned, attempt)
        attempts.fail(tx, record, planned, reason, error)
    elif not may_be_running:  # Otherwise its handler has the grace period to answer.
        attempts.stop(tx, record, planned, f"It was stopped. {reason}")


def unsent(tx: Transaction, step: str, token: str) -> None:
    """Learn that a request which a stop withdrew never left the worker that held it."""
    record = tx.step(step)
    attempt = record.open_attempt
    is_only_copy = attempt and attempt.token == token and not attempt.resends
    if is_only_copy and record.status is StepStatus.STOPPING:
        attempts.end_unsent(tx, record, tx.plan.locate(step)[0])


def unreadable(tx: Transaction, step: str, token: str, letter: str) -> None:
    """Note that a dead letter has the token for which a step waits. Its reason may quote that."""
    record = tx.step(step)
    sentence = f"A reply could not be read. It is dead letter {shortened(letter, 100)}."
    is_noted = any(text == sentence for _, _, text in record.history)
    if record.open_attempt and record.open_attempt.token == token and not is_noted:
        tx.note(record, UNREADABLE_REPLY, sentence)


def _is_given_up(attempt: Attempt) -> bool:
    """Say whether an attempt has ended by a stop, or in any other way without a reply."""
    is_unanswered = attempt.outcome is not None and attempt.accepted is None
    return is_unanswered or attempt.outcome is Outcome.STOPPED


def _is_unwanted(record: StepRecord, attempt: Attempt, heard_at: int) -> bool:
    """Say whether a heartbeat shows work that should stop, and is not older than its reply."""
    if attempt.ended_at is None:
        return record.status is StepStatus.STOPPING
    return attempt.accepted is None or heard_at > attempt.ended_at


def _note_heartbeat(
    tx: Transaction, record: StepRecord, step: PlannedStep, attempt: Attempt, reply: Reply
) -> None:
    if attempt.deliveries.get(reply.delivery or ""):
        return  # The heartbeat that ended its delivery has overtaken it.
    heard_at = max(attempt.started_at, min(reply.sent_at or tx.now, tx.now))
    is_latest = heard_at >= (attempt.heard_at or 0)
    if reply.delivery:
        _note_delivery(tx, record, attempt, reply.delivery, reply)
    # A process that asks for the count of stops has not begun the job, and says when it does.
    elif attempt.heard_at is None and reply.returned is None and not reply.asks_stops:
        tx.note(record, "taken", "A handler has the request.")
    if reply.returned is not None:
        reason = _masked(reply.returned, attempt)
        if reason != attempt.returned:
            tx.note(record, "returned", f"The request went back to its queue. {reason}")
        if not attempt.promises_heartbeats or (is_latest and not reply.delivery):
            attempt.returned, attempt.control_queue = reason, None
    elif is_latest:
        attempt.heard_at, attempt.returned = heard_at, None
        attempt.progress = attempt.progress if reply.progress is None else reply.progress
        if reply.message:
            attempt.message = _masked(reply.message, attempt)
        attempt.control_queue = reply.control_queue_url or attempt.control_queue
    else:
        attempt.control_queue = attempt.control_queue or reply.control_queue_url
    tx.save(record)
    if record.status is not StepStatus.EXECUTING:
        return
    record.due = attempts.deadline(step, attempt)[0]
    deaths = list(attempt.deliveries.values())[:-1].count(False) - attempt.resends
    if deaths >= _MOST_DEATHS:
        reason = (
            f"The process or host that had its request died {deaths} times. "
            "The job may use more memory than the host has."
        )
        attempts.cancel_request(tx, record, step, attempt)
        attempts.fail(tx, record, step, reason, StepExceptionTypeEnum.CRASHED)


def _note_delivery(
    tx: Transaction, record: StepRecord, attempt: Attempt, delivery: str, reply: Reply
) -> None:
    if delivery not in attempt.deliveries:
        again = " The one before it fell silent." if attempt.promises_heartbeats else ""
        host = _masked(reply.host or "an unnamed host", attempt)
        if delivery.startswith(ON_STOP_DELIVERY):
            tx.note(record, "on-stop", f"Its on_stop function was called, on {host}.")
        else:
            tx.note(record, "taken", f"A handler has the request, on {host}.{again}")
        attempt.returned = None
    attempt.deliveries[delivery] = reply.deferred or reply.returned is not None
    ended = [name for name, has_ended in attempt.deliveries.items() if has_ended]
    for name in ended[:-_ENDED_DELIVERIES_KEPT]:
        del attempt.deliveries[name]
    if reply.deferred:
        tx.note(record, "deferred", "Its handler left the reply to something else.")


def _masked(text: str, attempt: Attempt) -> str:
    """Make a sender's text fit for people who may not answer the step."""
    return shortened(without_tickets(text).replace(attempt.token, "<token>"), _MAX_MESSAGE)


def _accept(
    tx: Transaction,
    record: StepRecord,
    step: PlannedStep,
    attempt: Attempt,
    reply: Reply,
    typed: bool,
) -> None:
    attempt.accepted, attempt.sender = reply.status, reply.sender
    if reply.sender:
        tx.note(record, "answered", f"By {reply.sender}.")
    if reply.status is ReplyStatus.FAILED:
        reason = reply.reason or reply.error or "The handler reported a failure, with no reason."
        attempts.fail(tx, record, step, reason, reply.error, error_classes=reply.error_classes)
    elif record.status is StepStatus.STOPPING:
        attempts.stop(tx, record, step, "The execution was stopped.")
    elif reply.status is ReplyStatus.STOPPED:
        attempts.stop(tx, record, step, reply.reason or "Its handler stopped.")
    elif attempt.is_large and not typed and READ_ARGUMENTS not in (reply.ran_with or {}):
        attempts.fail(tx, record, step, _ARGUMENTS_UNREAD, "Callstep.BAD_INPUT")
    else:
        _succeed(tx, record, step, reply)


def cast_typed_outputs(
    step: PlannedStep, given: Mapping[str, object], as_text: bool
) -> dict[str, object]:
    """Cast outputs that a person typed. Unlike a handler, they can be told of a mistake."""
    outputs, problems = _cast_outputs(step, given, as_text)
    problems += [
        f"It has no output '{name}', only: {listed(step.outputs)}."
        + did_you_mean(name, step.outputs)
        for name in given
        if name not in step.outputs
    ]
    if problems:
        raise InvalidInput(f"The outputs for step '{step.name}' are wrong. {' '.join(problems)}")
    return outputs


def _cast_outputs(
    step: PlannedStep, given: Mapping[str, object], as_text: bool
) -> tuple[dict[str, object], list[str]]:
    """Give the declared outputs that have a value, and a sentence for each that cannot be cast."""
    outputs, problems = {}, []
    for name, declared in step.outputs.items():
        if (value := given.get(name)) is not None:
            try:
                outputs[name] = cast(value, declared, as_text)
            except BadValue as problem:
                problems.append(f"Output '{name}' {problem}.")
        # Where only text can travel, leaving an output out is the one way to say null.
        elif name in step.nullable_outputs and (name in given or as_text):
            outputs[name] = None
    return outputs, problems


def _succeed(tx: Transaction, record: StepRecord, step: PlannedStep, reply: Reply) -> None:
    outputs, problems = _cast_outputs(step, reply.outputs, reply.as_text)
    # Celery has no limit of its own.
    if (size := len(reply.text or "")) > (limit := attempts.largest_message(step)):
        problems = [too_large("Its reply", size, limit)]
    if problems:
        attempts.fail(tx, record, step, " ".join(problems), StepExceptionTypeEnum.BAD_OUTPUT)
        return
    if undeclared := [shortened(name, 64) for name in reply.outputs if name not in step.outputs]:
        tx.note(record, "undeclared-outputs", f"Ignored, as not declared: {listed(undeclared)}.")
    if absent := [name for name in step.declared_outputs if name not in outputs]:
        tx.note(record, "absent-outputs", f"Declared, but not given: {listed(absent)}.")
    record.outputs = outputs
    attempts.close(tx, record, step, Outcome.SUCCEEDED)
    cache.remember(tx, record, step, reply.ran_with or {})
    last_outputs.remember(tx, record, step)
    tx.settle(record, StepStatus.SUCCEEDED)

"""Begins, cancels and ends a step's attempts, and decides whether a failed one is retried."""

import builtins
import zlib
from collections.abc import Collection

import attrs

from callstep.definition.plan import MAX_ATTEMPTS, PlannedStep
from callstep.definition.types import StepExceptionTypeEnum
from callstep.engine import limits
from callstep.engine.records import (
    Attempt,
    ExecutionRecord,
    Outcome,
    StepRecord,
    StepStatus,
    WaitReason,
)
from callstep.engine.tasks import Address, Channel, SendRequest
from callstep.engine.transaction import MAX_REASON, Transaction
from callstep.errors import Damaged
from callstep.messages import (
    MAX_MESSAGE_BYTES,
    MAX_STORED_BYTES,
    Request,
    class_names,
    message_size,
    too_large,
)
from callstep.phrases import shortened
from callstep.times import DAY, HOUR, SECOND, spoken, to_iso

DEFAULT_TIMEOUT = 28 * DAY
# For a job whose process promised a heartbeat each minute. It outlasts most outages and reboots.
_LONGEST_SILENCE = HOUR
_LONGEST_BACKOFF = DAY
_JITTER = 0.2

_PASSING_FAULTS = (StepExceptionTypeEnum.THROTTLING, StepExceptionTypeEnum.SERVICE_FAULT)


def begin(tx: Transaction, record: StepRecord, step: PlannedStep) -> None:
    """Make a new attempt with the arguments in `record`, once it has a place in its pool."""
    if step.pool and not limits.take_place(tx, record, step.pool):
        return None
    attempt = Attempt(tx.new_token(), tx.now)
    request = _request(tx.execution, record, step, attempt, record.attempt_count + 1)
    attribute = request.attribute() if step.kind.channel == Channel.SQS else None
    if (size := message_size(request.body(), attribute)) > (limit := largest_message(step)):
        record.arguments = None
        return tx.settle(record, StepStatus.FAILED, too_large("Its request", size, limit))
    attempt.is_large = size > MAX_MESSAGE_BYTES
    tx.bytes_used += size
    record.attempts.append(attempt)
    if record.first_attempt_at is None and step.retry_policies:
        record.first_attempt_at = tx.now
    record.status, record.waits_for = StepStatus.EXECUTING, None
    record.due = deadline(step, attempt)[0]
    tx.change.tokens[attempt.token] = record.name
    large = " Its arguments are too large for SQS, and need the artifact root." * attempt.is_large
    tx.note(record, "requested", f"Attempt {record.attempt_count}.{large}")
    return _send(tx, record, step, request, _task_id(attempt))


def largest_message(step: PlannedStep) -> int:
    """Give the limit in bytes of a step's request and reply. Only a queue's can be stored."""
    return MAX_STORED_BYTES if step.kind.channel == Channel.SQS else MAX_MESSAGE_BYTES


def resend(tx: Transaction, record: StepRecord, step: PlannedStep, attempt: Attempt) -> None:
    """Send the open attempt's request again, with the same token."""
    _withdraw(tx, record, step, attempt)
    attempt.resends += 1
    attempt.resent_at = tx.now
    tx.note(record, "resent", "The request was sent again, with the same token.")
    _send(tx, record, step, open_request(tx.execution, record, step), _task_id(attempt))


def open_request(execution: ExecutionRecord, record: StepRecord, step: PlannedStep) -> Request:
    """Build the request of the step's latest attempt."""
    return _request(execution, record, step, record.attempts[-1], record.attempt_count)


def find(tx: Transaction, record: StepRecord, token: str) -> tuple[int, Attempt]:
    """Give the number and the attempt that a token of this step belongs to."""
    for number, attempt in enumerate(record.attempts, record.archived_attempts + 1):
        if attempt.token == token:
            return number, attempt
    for number, attempt in enumerate(tx.state.archived_attempts(record), 1):
        if attempt.token == token:
            return number, attempt
    raise Damaged(f"The record of step '{record.name}' lacks the attempt that a reply names.")


def final_deadline(step: PlannedStep, attempt: Attempt) -> int:
    """Give the moment after which a reply to this attempt is late."""
    return attempt.started_at + (step.timeout or DEFAULT_TIMEOUT)


def deadline(step: PlannedStep, attempt: Attempt) -> tuple[int, str, int]:
    """Give the first timeout to fall: when, what will be missing, and the span allowed for it."""
    limits = [(final_deadline(step, attempt), "no reply", step.timeout or DEFAULT_TIMEOUT)]
    if attempt.heard_at is None and (span := step.start_timeout):
        limits.append((attempt.started_at + span, "no handler took the request", span))
    span = step.heartbeat_timeout or (_LONGEST_SILENCE if attempt.promises_heartbeats else None)
    if attempt.heard_at is not None and span and attempt.returned is None:
        limits.append((attempt.heard_at + span, "no further heartbeat", span))
    moment, missing, span = min(limits)
    return max(moment, attempt.read_by or 0), missing, span


def cancel_request(
    tx: Transaction, record: StepRecord, step: PlannedStep, attempt: Attempt
) -> bool:
    """Tell whoever has the request to stop. Return False if nobody can have it."""
    address = request_address(record, step, attempt)
    if address is None:
        return False
    unsent = address.id in tx.change.tasks or tx.state.never_sent(address)
    tx.withdraw(address)
    if unsent and not attempt.resends:
        return False
    if step.kind.hears_stops:
        _send(tx, record, step, _stopping(tx, record, step, attempt), _stopping_id(attempt))
    if attempt.control_queue:
        stop_by_control_queue(tx, record, step, attempt, attempt.control_queue)
    return True


def cancel_deferred_work(
    tx: Transaction, record: StepRecord, step: PlannedStep, attempt: Attempt
) -> None:
    """Send another `Stopping`, since the first left before the attempt had its reference."""
    _send(tx, record, step, _stopping(tx, record, step, attempt), f"{attempt.token}:cancel")


def stop_by_control_queue(
    tx: Transaction, record: StepRecord, step: PlannedStep, attempt: Attempt, queue: str
) -> None:
    """Send a `Stopping` to a queue that only the process with the job reads."""
    tx.send(
        SendRequest(
            id=f"{attempt.token}:stop:{zlib.crc32(ascii(queue).encode()):x}",
            channel=Channel.SQS,
            target=queue,
            execution=tx.execution.id,
            step=record.name,
            request=_stopping(tx, record, step, attempt),
        )
    )


def tell_stops(tx: Transaction, record: StepRecord, queue: str) -> None:
    """Answer a process that asks for the count of stops, with a `Stopping` that names no job."""
    execution, token = tx.execution, tx.new_token()
    request = Request(
        token=token,
        execution_arn=execution.arn,
        arguments={},
        stopping=True,
        stops=execution.created_at + execution.stops,
    )
    tx.send(
        SendRequest(
            id=token,
            channel=Channel.SQS,
            target=queue,
            execution=execution.id,
            step=record.name,
            request=request,
        )
    )


def end_unsent(tx: Transaction, record: StepRecord, step: PlannedStep) -> None:
    """End a stopping step at once, since no handler has its request and none will answer."""
    if address := request_address(record, step, attempt := record.attempts[-1]):
        tx.withdraw(Address(address.lane, _stopping_id(attempt)))
    stop(tx, record, step, "It was stopped, and its request had not arrived.")


def close(
    tx: Transaction,
    record: StepRecord,
    step: PlannedStep,
    outcome: Outcome,
    reason: str | None = None,
) -> None:
    """End the open attempt. Its request, if still in the outbox, is of no use any more."""
    attempt = record.attempts[-1]
    attempt.outcome, attempt.ended_at, record.place = outcome, tx.now, None
    attempt.reason = reason and shortened(reason, MAX_REASON)
    _withdraw(tx, record, step, attempt)


def stop(tx: Transaction, record: StepRecord, step: PlannedStep, reason: str) -> None:
    """End the open attempt, and the step, as Stopped."""
    close(tx, record, step, Outcome.STOPPED, reason)
    tx.settle(record, StepStatus.STOPPED, reason)


def fail(
    tx: Transaction,
    record: StepRecord,
    step: PlannedStep,
    reason: str,
    error: str | None,
    outcome: Outcome = Outcome.FAILED,
    error_classes: Collection[str] | None = None,
) -> None:
    """End the open attempt in failure, and then retry or fail the step."""
    close(tx, record, step, outcome, reason)
    attempt = record.attempts[-1]
    attempt.error = error and shortened(error, 256)
    names = {StepExceptionTypeEnum.ALL, error or "", *(error_classes or _assumed_classes(error))}
    pause = None if record.status is StepStatus.STOPPING else _backoff(tx, record, step, names)
    if pause is None:
        tx.settle(record, StepStatus.FAILED, reason)
    else:
        record.waits_for, record.due = WaitReason.RETRY, tx.now + pause
        sentence = f"Attempt {record.attempt_count} failed; the next is in {spoken(pause)}."
        tx.note(record, "retrying", f"{sentence} {shortened(reason, 200)}")


def request_address(record: StepRecord, step: PlannedStep, attempt: Attempt) -> Address | None:
    """Give the place of an attempt's request in the outbox, or None if it sends none."""
    channel = step.kind.channel
    return Address.of(channel, record.target or "", _task_id(attempt)) if channel else None


def _backoff(tx: Transaction, record: StepRecord, step: PlannedStep, names: set[str]) -> int | None:
    """Give the pause before the next attempt, by the first policy that names the error."""
    made = record.attempt_count - record.earlier_attempts
    policy = next((each for each in step.retry_policies if each.errors & names), None)
    if policy is None or made >= (policy.max_attempts or MAX_ATTEMPTS):
        return None
    pause = float(policy.interval)
    for _ in range(made - 1):
        pause = min(pause * policy.backoff_rate, max(_LONGEST_BACKOFF, policy.interval))
    # The token is random, so it gives jitter without a source of chance in the engine.
    pause *= 1 + _JITTER * zlib.crc32(record.attempts[-1].token.encode()) / 2**32
    age, expiry = tx.now - (record.first_attempt_at or tx.now), policy.expire_after
    return None if expiry is not None and age + pause > expiry else round(pause)


def _assumed_classes(error: str | None) -> list[str]:
    """Name the bases of an exception that is known by its name alone, as a Lambda function's is."""
    if not error or error.startswith(("Callstep.", "Step.")):
        return []
    kind = vars(builtins).get(error)
    return class_names(kind if isinstance(kind, type) else Exception)


def _task_id(attempt: Attempt) -> str:
    return f"{attempt.token}:{attempt.resends}"


def _stopping_id(attempt: Attempt) -> str:
    return f"{attempt.token}:stop"


def _withdraw(tx: Transaction, record: StepRecord, step: PlannedStep, attempt: Attempt) -> None:
    if address := request_address(record, step, attempt):
        tx.withdraw(address)


def _send(
    tx: Transaction, record: StepRecord, step: PlannedStep, request: Request, task_id: str
) -> None:
    if channel := step.kind.channel:
        named = {error for policy in step.retry_policies for error in policy.errors}
        tx.send(
            SendRequest(
                id=task_id,
                channel=Channel(channel),
                target=record.target or "",
                execution=tx.execution.id,
                step=record.name,
                request=request,
                resends=0 if request.stopping else record.attempts[-1].resends,
                task_queue=step.task_queue,
                reported_faults=[
                    fault for fault in _PASSING_FAULTS if fault in named and not request.stopping
                ],
            )
        )


def _request(
    execution: ExecutionRecord,
    record: StepRecord,
    step: PlannedStep,
    attempt: Attempt,
    number: int,
) -> Request:
    return Request(
        token=attempt.token,
        execution_arn=execution.arn,
        arguments={} if record.arguments is None else record.arguments,
        pipeline=execution.pipeline,
        step=record.name,
        handler=step.handler,
        attempt=number,
        outputs=dict(step.declared_outputs),
        deadline=to_iso(final_deadline(step, attempt)) if step.timeout else None,
        start_seconds=_seconds(step.start_timeout),
        heartbeat_seconds=_seconds(step.heartbeat_timeout),
        secrets=step.secrets or None,
        cache={"fileInputs": list(step.cache.file_inputs)} if step.cache else None,
        stops=None if step.cleans_up else execution.created_at + record.stops,
    )


def _stopping(tx: Transaction, record: StepRecord, step: PlannedStep, attempt: Attempt) -> Request:
    number, _ = find(tx, record, attempt.token)
    request = _request(tx.execution, record, step, attempt, number)
    stops = tx.execution.created_at + tx.execution.stops
    return attrs.evolve(request, stopping=True, stops=stops, reference=attempt.reference)


def _seconds(span: int | None) -> float | None:
    return span and (span / SECOND if span % SECOND else span // SECOND)

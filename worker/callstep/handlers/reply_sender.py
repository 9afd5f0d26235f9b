"""Sends replies where their requests ask, in batches, and keeps trying with the outcomes."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import attrs

from callstep import logs
from callstep.aws import sagemaker
from callstep.aws.batches import BatchQueue
from callstep.aws.clients import Refused
from callstep.aws.sqs import BATCH, Outgoing, Queue
from callstep.definition.types import StepExceptionTypeEnum
from callstep.errors import CallstepError, Unreachable
from callstep.handlers.job import failure, log_fields
from callstep.handlers.request_consumer import HeldRequest
from callstep.handlers.timings import Timings
from callstep.messages import Reply, ReplyStatus, Request, pack_replies
from callstep.randomness import random_hex
from callstep.threads import Threads

_SENDERS = 4
_MOST_PACKED = 100  # replies in one call
_LARGEST_PACK = 60 * 1024  # SQS bills each 64 KiB as a call
_GATHER_SECONDS = 0.005  # while a call is under way, a reply waits this much longer for others
_ABOUT_THE_CONTENT = ("InvalidParameterValue", "TooLong", "InvalidMessageContents", "Validation")
_ALREADY_SETTLED = ("ResourceNotFound", "ConflictException", "ValidationException")
_RETRY_PAUSES = (0.1, 0.4, 1.0)


def send_replies(replies: Sequence[tuple[Request, Reply]]) -> list[CallstepError | None]:
    """Send replies for one place and group. Gives None for each that is done with."""
    errors = send_as_they_are(replies)
    for index, ((request, reply), error) in enumerate(zip(replies, errors, strict=True)):
        if reply.outputs and _has_code(error, _ABOUT_THE_CONTENT):
            # The queue's or the API's own limit is lower than ours, and no repeat would fit.
            reason = f"The outputs were refused; pass large data as an artifact. {error}"
            refusal = failure(request, reason, StepExceptionTypeEnum.BAD_OUTPUT)
            errors[index] = send_as_they_are([(request, refusal)])[0]
    return errors


def persist(send: Callable[[], list[CallstepError | None]]) -> CallstepError | None:
    """Send one reply from this thread, with a few more tries in case the fault is a blip."""
    for pause in _RETRY_PAUSES:
        if not isinstance(error := send()[0], Unreachable):
            return error
        time.sleep(pause)
    return send()[0]


def is_moot(error: CallstepError | None) -> bool:
    """Say whether the API answered that no step waits for this token."""
    return _has_code(error, _ALREADY_SETTLED)


def send_as_they_are(replies: Sequence[tuple[Request, Reply]]) -> list[CallstepError | None]:
    request = replies[0][0]
    if not request.reply_queue_url:
        return [_call_api(request, reply) for request, reply in replies]
    queue, messages = Queue(request.reply_queue_url), [_outgoing(reply) for _, reply in replies]
    if not request.reply_group:
        return queue.send(messages)
    packs, errors = list(_packs(messages)), []
    packed = [attrs.evolve(pack[0], body=pack_replies([it.body for it in pack])) for pack in packs]
    for pack, error in zip(packs, queue.send(packed), strict=True):
        # The queue's own limit may be lower than a pack.
        is_too_long = len(pack) > 1 and _has_code(error, _ABOUT_THE_CONTENT)
        errors += queue.send(pack) if is_too_long else [error] * len(pack)
    return errors


def _outgoing(reply: Reply) -> Outgoing:
    # On a FIFO queue no reply may wait behind another, or be taken for an earlier heartbeat.
    return Outgoing(reply.body(), reply.token + reply.status, random_hex(16))


def _packs(messages: list[Outgoing]) -> Iterator[list[Outgoing]]:
    first = size = 0
    for end, message in enumerate(messages):
        if (size := size + len(message.body) + 1) > _LARGEST_PACK and end > first:
            yield messages[first:end]
            first, size = end, len(message.body) + 1
    yield messages[first:]


def _call_api(request: Request, reply: Reply) -> CallstepError | None:
    try:
        if reply.status is not ReplyStatus.HEARTBEAT:
            sagemaker.send_outcome(request, reply)
    except CallstepError as error:
        return error
    return None


def _has_code(error: CallstepError | None, codes: tuple[str, ...]) -> bool:
    return isinstance(error, Refused) and any(code in error.code for code in codes)


@attrs.define(eq=False)
class _QueuedReply:
    held: HeldRequest  # the request that it answers
    reply: Reply  # an outcome or a heartbeat
    refused_at: float | None = None  # when it was first refused

    @property
    def is_last(self) -> bool:
        """Whether its request is settled once it has left."""
        return self.reply is self.held.reply

    @property
    def is_outdated(self) -> bool:
        """Whether it is a heartbeat that says nothing that the outcome behind it does not."""
        has_news = self.is_last or self.reply.asks_stops or self.reply.log or self.reply.returned
        return self.held.reply is not None and not has_news


class ReplySender:
    """Sends replies. It calls `on_sent` when an outcome has left, or `on_refused` on giving up.

    Each reply queue has threads of its own, so that a slow one holds up no other.
    """

    def __init__(
        self,
        threads: Threads,
        on_sent: Callable[[HeldRequest], None],
        on_refused: Callable[[HeldRequest], None],
        timings: Timings,
    ) -> None:
        self._threads, self._timings = threads, timings
        self._on_sent, self._on_refused = on_sent, on_refused
        self._waiting: dict[object, BatchQueue[_QueuedReply]] = {}  # by reply queue and group
        self._unsent: set[_QueuedReply] = set()  # waiting, or in a call
        self._calls: set[object] = set()  # one member for each call under way
        self._retries: deque[tuple[float, _QueuedReply]] = deque()
        self._lock = threading.Lock()

    def enqueue(self, held: HeldRequest, reply: Reply, patience: float = 0.0) -> None:
        self._put(_QueuedReply(held, reply), patience)

    def retry_due(self, now: float) -> None:
        while self._retries and self._retries[0][0] <= now:
            self._put(self._retries.popleft()[1], 0.01)

    @property
    def is_idle(self) -> bool:
        return not self._unsent

    def _put(self, queued: _QueuedReply, patience: float) -> None:
        request = queued.held.job.request
        url, group = key = request.reply_queue_url or None, request.reply_group
        with self._lock:
            if key not in self._waiting:
                self._waiting[key] = BatchQueue((_MOST_PACKED if group else BATCH) if url else 1)
                subject = f"reply queue {url}" if url else "the SageMaker API"
                outage = logs.Outage(subject, "handler.replies")
                for _ in range(_SENDERS):
                    self._threads.run(
                        "reply", partial(self._send_batch, self._waiting[key], outage)
                    )
            self._unsent.add(queued)
        self._waiting[key].put(queued, patience=patience + (_GATHER_SECONDS if self._calls else 0))

    def _send_batch(self, waiting: BatchQueue[_QueuedReply], outage: logs.Outage) -> None:
        if batch := waiting.take(wait=1):
            self._calls.add(batch[0])
            try:
                self._send(batch, outage)
            finally:
                self._calls.discard(batch[0])
                self._unsent.difference_update(batch)

    def _send(self, batch: list[_QueuedReply], outage: logs.Outage) -> None:
        batch = [it for it in batch if not it.is_outdated]
        if not batch:
            return
        try:
            errors = send_replies([(it.held.job.request, it.reply) for it in batch])
        except Exception as fault:  # An outcome that was dropped would hold its request for ever.
            errors = [Refused(repr(fault))] * len(batch)
        if trouble := next((error for error in errors if error and not is_moot(error)), None):
            outage.began(trouble)
        else:
            outage.ended()
        for queued, error in zip(batch, errors, strict=True):
            if queued.reply.status is ReplyStatus.HEARTBEAT:
                if isinstance(error, Unreachable) and (queued.is_last or queued.reply.log):
                    self._retry(queued, error)
                elif queued.is_last:
                    self._on_sent(queued.held)
                elif error:
                    queued.held.job.heartbeat_was_lost()
            elif error is None:
                self._on_sent(queued.held)
            elif is_moot(error):
                _log("handler.reply.moot", "No step waits for this reply.", queued)
                self._on_sent(queued.held)
            else:
                self._retry(queued, error)

    def _retry(self, queued: _QueuedReply, error: CallstepError) -> None:
        now = time.monotonic()
        if isinstance(error, Refused):
            queued.refused_at = queued.refused_at or now
            if now - queued.refused_at >= self._timings.refused_reply:
                message = f"Gave up on a reply, so its request will come again. {error}"
                _log("handler.reply.refused", message, queued)
                self._on_refused(queued.held)
                return
        self._retries.append((now + _RETRY_PAUSES[-1], queued))


def _log(event: str, message: str, queued: _QueuedReply) -> None:
    request = queued.held.job.request
    logs.event(event, message, logging.WARNING, **log_fields(request))

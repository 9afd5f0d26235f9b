"""Commits the messages of the reply queue, and has them deleted only once that is on disk."""

import logging
import queue
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

import attrs
from cachetools import FIFOCache

from callstep import logs
from callstep.aws.clients import Refused
from callstep.aws.consumer import ConsumerOptions, HeldMessage, QueueConsumer
from callstep.aws.sqs import Queue, Received
from callstep.core.committer import LEASE, Committer, MissingExecution
from callstep.engine.events import ReplyReceived, ReplyUnreadable
from callstep.engine.replies import Verdict
from callstep.engine.tasks import OutboxTask
from callstep.errors import InvalidInput, Unreachable
from callstep.messages import Reply, ReplyStatus, unpack_replies
from callstep.runtime import queue_owners
from callstep.runtime.faults import commit_or_set_aside
from callstep.runtime.watermark import ReadProgress
from callstep.store.dead_letters import DeadLetter
from callstep.store.workers import WorkerReport
from callstep.threads import Threads
from callstep.times import HOUR, SECOND

_BATCHES_HELD = 16
_BEHIND = 30  # replies that wait for their commit
_UNKNOWN_TOKEN = "No step has this token. Was its execution deleted?"
_NAMED_TOKEN = re.compile(r"token\W{1,8}([A-Za-z0-9]{10})\b", re.IGNORECASE)


@attrs.frozen
class Taken:
    """What came of committing some replies."""

    held: list[OutboxTask]  # new tasks, leased to this worker
    counts: Counter[str]  # for the metrics
    foreign: set[str]  # the ids of messages that may be another store's, and must stay


@attrs.define(eq=False)
class _Batch:
    messages: list[HeldMessage]  # of one receive
    replies: list[Received]  # in those messages
    oldest: int  # the earliest moment at which one of them was sent
    mark: str = ""  # for the store's `sync`, once the batch is committed


class ReplyConsumer:
    """Its rounds are `receive`, `commit` and `sync`, and those of its `consumer`."""

    def __init__(
        self,
        committer: Committer,
        threads: Threads,
        reply_queue: Queue,
        on_taken: Callable[[Taken], None],
        poll_seconds: int,
        report: Callable[[bool], object],
    ) -> None:
        self.outage = logs.Outage(f"the reply queue {reply_queue.url}", "reply-queue")
        self.progress = ReadProgress()
        options = ConsumerOptions(
            poll_seconds=poll_seconds, receivers=6, visibility_seconds=LEASE // SECOND
        )
        self.consumer = QueueConsumer(reply_queue, options, self.outage, committer.clock)
        self._committer, self._threads, self._on_taken = committer, threads, on_taken
        self._queue, self._report, self._next_tagging = reply_queue, report, 0
        self.cut_off_at: int | None = None  # since when it has made no receive, for an outage
        self._foreign = FIFOCache[str, bool](100_000)  # ids of messages that were left on the queue
        self._waiting = 0  # how many replies are received and not yet committed
        self._lock, self._reconnecting = threading.Lock(), threading.Lock()
        self._uncommitted: set[_Batch] = set()  # until the commit is on disk
        self._room = threading.Semaphore(_BATCHES_HELD)
        self._received = queue.SimpleQueue[_Batch]()
        self._unsynced = queue.SimpleQueue[_Batch]()

    def start(self) -> None:
        self.consumer.start(self._threads, lambda: self.receive(wait=1))
        self._threads.run("commit", lambda: self.commit(wait=1), vital=True)
        self._threads.run("sync", lambda: self.sync(wait=1), vital=True)

    def receive(self, wait: float = 0) -> int | None:
        """Receive one batch. Give how many replies came, or None if none could."""
        # Every receive counts toward a dead-letter queue's limit.
        if self._threads.outage.ongoing or not self._room.acquire(timeout=wait):
            return None
        began, messages = self._committer.clock(), None
        try:
            if not self._announce() or self._threads.stopping.is_set():
                return None
            self._tag_queue(began)
            messages = self.consumer.receive()
        finally:
            if not messages:
                self._room.release()
        now = self._committer.clock()
        with self._lock:
            if messages is None:
                self.progress.lost(now)
                return None
            # Another store's replies come again and again, and must not hold up our timeouts.
            ours = [it.message.sent_at for it in messages if it.message.id not in self._foreign]
            oldest = min(filter(None, ours), default=began) if messages else None
            replies = [reply for held in messages for reply in _unpacked(held.message)]
            self._waiting += len(replies)
            self.progress.polled(began, now, oldest)
            if oldest is not None:
                self._uncommitted.add(batch := _Batch(messages, replies, oldest))
                self._received.put(batch)
        return len(messages)

    def commit(self, wait: float = 0) -> int:
        """Commit all that has been received, and give the number of batches."""
        if not (batches := _take_all(self._received, wait)):
            return 0
        messages = [reply for batch in batches for reply in batch.replies]
        try:
            with self._abandoned_on_error(batches):
                mark = self._committer.store.backend.sync_mark()
                taken = commit_replies(self._committer, messages, self._is_ours_alone)
        finally:
            self._room.release(len(batches))
            with self._lock:
                self._waiting -= len(messages)
        if taken.foreign:
            self._leave(batches, taken.foreign)
        if mark is None:
            self._delete(batches)
        else:
            for batch in batches:
                batch.mark = mark
                self._unsynced.put(batch)
        self._on_taken(taken)
        return len(batches)

    def sync(self, wait: float = 0) -> int:
        """Wait until commits are on the store's disk, which the next steps need not wait for."""
        batches = _take_all(self._unsynced, wait)
        with self._abandoned_on_error(batches):
            for mark in {batch.mark for batch in batches}:
                self._committer.store.backend.sync(mark)
        self._delete(batches)
        return len(batches)

    @property
    def is_idle(self) -> bool:
        """Whether every reply that was received has been committed and deleted."""
        return not self._uncommitted and self.consumer.is_settled

    @property
    def is_behind(self) -> bool:
        """Whether replies come faster than they are committed."""
        return self._waiting >= _BEHIND

    def drained_at(self) -> int:
        """Give the moment before which every reply is committed, or in another worker's hands."""
        with self._lock:
            return min([self.progress.read_to, *(batch.oldest for batch in self._uncommitted)])

    def hear_from(self, others: Callable[[], list[WorkerReport]]) -> None:
        """Read the other workers' reports, if the reading of the queue waits for them."""
        if self.progress.awaits_others:
            reports = others()
            with self._lock:
                self.progress.hear_from(reports)

    def finish(self) -> None:
        """After the stop: delete what is committed, and hand back what is not."""
        with self._lock:
            self.consumer.release(*(it for batch in self._uncommitted for it in batch.messages))
        self.consumer.flush()

    @contextmanager
    def _abandoned_on_error(self, batches: list[_Batch]) -> Iterator[None]:
        """Let the replies come back by themselves, perhaps to a worker that has the store."""
        try:
            yield
        except BaseException:
            self.consumer.forget(*(held for batch in batches for held in batch.messages))
            with self._lock:
                self._uncommitted.difference_update(batches)
                self.progress.lost(self._committer.clock(), min(each.oldest for each in batches))
            raise

    def _announce(self) -> bool:
        """Make sure that the other workers count on this one's taking replies, if it can."""
        if not self.outage.ongoing:
            self._report(False)
            return True
        with self._reconnecting:
            try:
                with suppress(Refused):
                    self._queue.tags()  # Unlike a receive, this hides nothing.
            except Unreachable:
                self.cut_off_at = self.cut_off_at or self._committer.clock()
                return False
            was_cut_off, self.cut_off_at = self.cut_off_at, None
            self._report(was_cut_off is not None)
        return True

    def _tag_queue(self, now: int) -> None:
        if now >= self._next_tagging and not self._committer.store.embedded:
            with suppress(Unreachable):  # The receive that follows reports that.
                queue_owners.tag_queue(self._queue, self._committer.store, now)
                self._next_tagging = now + HOUR

    def _is_ours_alone(self) -> bool:
        committer = self._committer
        return queue_owners.is_ours_alone(self._queue, committer.store, committer.clock())

    def _leave(self, batches: list[_Batch], foreign: set[str]) -> None:
        """Let the messages with these replies return to the queue, for whoever knows them."""
        receipts = {it.receipt for batch in batches for it in batch.replies if it.id in foreign}
        held = (it.message for batch in batches for it in batch.messages)
        ids = {message.id for message in held if message.receipt in receipts}
        with self._lock:
            if not ids <= self._foreign.keys():
                text = "Left replies with unknown tokens on the queue. `callstep doctor` says why."
                logs.event("reply.foreign", text, logging.WARNING)
            self._foreign.update(dict.fromkeys(ids, True))
            for batch in batches:
                self.consumer.forget(*(it for it in batch.messages if it.message.id in ids))
                batch.messages = [it for it in batch.messages if it.message.id not in ids]

    def _delete(self, batches: list[_Batch]) -> None:
        self.consumer.delete(*(held for batch in batches for held in batch.messages))
        with self._lock:
            self._uncommitted.difference_update(batches)


def _unpacked(message: Received) -> list[Received]:
    """Give each reply of a message as if it had come alone, with an id of its own."""
    if (bodies := unpack_replies(message.body)) == [message.body]:
        return [message]
    return [
        Received(f"{message.id}.{number}", message.receipt, body, None, message.sent_at)
        for number, body in enumerate(bodies, 1)
    ]


def _take_all(waiting: queue.SimpleQueue[_Batch], wait: float) -> list[_Batch]:
    """Wait up to `wait` seconds for one batch, and take all that are there."""
    batches = []
    with suppress(queue.Empty):
        batches.append(waiting.get(timeout=wait))
        while True:
            batches.append(waiting.get_nowait())
    return batches


def commit_replies(
    committer: Committer,
    messages: Sequence[Received],
    is_ours_alone: Callable[[], bool] = lambda: True,
    in_time: bool = False,
) -> Taken:
    """Commit each message as a reply, or keep it as a dead letter or with its execution.

    With `in_time`, for messages that do not say when they were sent, none counts as late.
    """
    store, now = committer.store, committer.clock()
    letters, readable = list[DeadLetter](), list[tuple[Received, Reply]]()
    for message in messages:
        try:
            readable.append((message, Reply.parse(message.body, 1 if in_time else message.sent_at)))
        except InvalidInput as error:
            letters.append(
                _linked(committer, DeadLetter(message.id, now, str(error), message.body))
            )
    places = store.executions.locate([reply.token for _, reply in readable])
    unknown, known, events = [], [], []
    for (message, reply), place in zip(readable, places, strict=True):
        if place is None:
            unknown.append(message)
        else:
            known.append(message)
            events.append(ReplyReceived(*place, reply))
    foreign = {message.id for message in unknown} if unknown and not is_ours_alone() else set()
    committed = commit_or_set_aside(committer, events)
    now, counts = committer.clock(), Counter[str]()
    for message, event, result in zip(known, events, committed.results, strict=True):
        if isinstance(result, MissingExecution):
            unknown.append(message)
        elif isinstance(result, Verdict):
            _log_verdict(result, event.reply, event)
            counts[f"replies:{result.value}"] += 1
            counts["reply-lag-ms"] += max(0, now - (message.sent_at or now))
    letters += [
        DeadLetter(it.id, now, _UNKNOWN_TOKEN, it.body) for it in unknown if it.id not in foreign
    ]
    if letters:
        store.require_same()  # A store that has come back empty knows no token at all.
        store.dead_letters.add(letters)
    for letter in letters:
        text = "A reply could not be used. `callstep dead-letters` has it, with the reason."
        logs.event("reply.dead-letter", text, logging.WARNING, id=letter.id)
    return Taken(committed.held, counts, foreign)


def _linked(committer: Committer, letter: DeadLetter) -> DeadLetter:
    """Name in a letter the step whose token it holds, and the letter in that step's history."""
    tokens = [found[1] for found in islice(_NAMED_TOKEN.finditer(letter.body), 5)]
    for token, place in zip(tokens, committer.store.executions.locate(tokens), strict=True):
        if place:
            committer.commit([ReplyUnreadable(*place, token, letter.id)])
            return attrs.evolve(letter, execution=place[0], step=place[1])
    return letter


def _log_verdict(verdict: Verdict, reply: Reply, event: ReplyReceived) -> None:
    if verdict is not Verdict.ACCEPTED and reply.status is not ReplyStatus.HEARTBEAT:
        logs.event(
            f"reply.{verdict.value}",
            f"Ignored a {verdict.value} reply ({reply.status}).",
            logging.WARNING if verdict is Verdict.CONFLICTING else logging.INFO,
            execution=event.execution,
            step=event.step,
        )

"""The worker: its parts, its own rounds, and the threads that repeat them all."""

import logging
import os
import secrets
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import attrs

from callstep import logs
from callstep.core.committer import LEASE, Committer
from callstep.engine.events import Continue, TimerFired
from callstep.errors import InvalidInput
from callstep.runtime.artifact_root import ArtifactRoot
from callstep.runtime.faults import commit_or_set_aside, resume_all
from callstep.runtime.maintenance import remove_expired
from callstep.runtime.notifier import Notifier
from callstep.runtime.outbox_sender import Executors, OutboxSender
from callstep.runtime.receivers import configured_receivers
from callstep.runtime.reply_consumer import ReplyConsumer, Taken
from callstep.runtime.schedule_starter import start_due
from callstep.runtime.transports import Transports
from callstep.runtime.watermark import watermark
from callstep.store import keys
from callstep.store.backend import WAKE, Listener
from callstep.store.executions import StepId
from callstep.store.workers import WorkerReport
from callstep.threads import Threads
from callstep.times import MINUTE, SECOND

if TYPE_CHECKING:
    from callstep.runtime.celery_results import TaskResults

_TICK_SECONDS = 0.25
_LOOK_SECONDS = 0.5  # between looks at the store for what has come due, if nothing wakes the worker
# Many starts in a row each wake the worker; claiming for them together keeps batches full.
_REST_SECONDS = 0.005
_TIMER_BATCH = 100
_CONTINUATION_BATCH = 4  # each may fill a whole commit
_LONGEST_DELAY = SECOND  # of a continuation, for the sake of replies and requests that wait
_RESUME_PAUSE = 2 * SECOND
_RENEWAL_GRACE = 2 * SECOND


class Worker:
    """Its own rounds are `claim_tasks`, `fire_timers`, `report`, `maintain` and `resume`.

    `poll_seconds` is short, so that timeouts learn soon that the reply queue is empty.
    """

    def __init__(
        self,
        committer: Committer,
        transports: Transports,
        executors: Executors,
        poll_seconds: int = 1,
        id: str | None = None,
        runs_schedules: bool = True,
    ) -> None:
        self._runs_schedules = runs_schedules
        self.committer, self._store, self._clock = committer, committer.store, committer.clock
        self.threads = Threads(self._clock, logs.Outage("the store", "store"))
        self.ready = threading.Event()  # set once the store has been reached and all threads run
        self.refusal: Exception | None = None  # set if the store turns out to be unusable
        self._id = id or f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self._executors, self._reply_queue_url = executors, transports.reply_queue_url
        self._started_at = self._continued_at = self._clock()
        self._next_report = self._next_maintenance = self._claim_expired_from = 0
        self._next_resume = 0
        self._maintaining = self._stopped = self._delays_continuations = False
        self._reporting = threading.Lock()
        self._counts = Counter[str]()
        self._lock, self._stopping = threading.Lock(), threading.Lock()
        # What a crash undoes, a worker does again. Only deleting a reply must wait for the disk.
        self._store.backend.defer_sync()

        self.replies: ReplyConsumer | None = None
        self._sources: list[ReplyConsumer | TaskResults] = []
        if url := transports.reply_queue_url:
            queue = transports.queue(url)
            self.replies = ReplyConsumer(
                committer, self.threads, queue, self._take, poll_seconds, self._report_if_overdue
            )
            self._sources.append(self.replies)
        if url := committer.settings.task_broker_url:
            from callstep.runtime import celery_broker, celery_results

            broker = celery_broker.TaskBroker(committer.settings, url)
            transports = attrs.evolve(transports, send_task=broker.send)
            self._sources.append(
                celery_results.TaskResults(committer, self.threads, broker, self._take)
            )
        self._root = ArtifactRoot(committer.settings.artifact_root, lambda: self._store.id)
        transports = attrs.evolve(transports, root=self._root, store_id=lambda: self._store.id)
        self.outbox = OutboxSender(committer, transports, self.threads, executors)
        receivers = [*configured_receivers(committer.settings), *transports.receivers]
        self.notifier = Notifier(committer, receivers, self.threads, executors.quick)

    def claim_tasks(self) -> None:
        """Claim the outbox's tasks that are due."""
        # An outage of the store lets every lease run out. Living workers get time to renew theirs.
        if self.threads.outage.ongoing:
            self._store.require_same()
        calm = not self.threads.outage.ongoing and self._clock() >= self._claim_expired_from
        self.outbox.claim_due(expired_too=calm)

    def fire_timers(self) -> int:
        """Fire one batch of the timers and schedules that are due, and give their number."""
        now, executions, reached = self._clock(), self._store.executions, 0
        indexes = {index for index, first in executions.first_due().items() if first <= now}
        due: list[StepId] = []
        started = keys.SCHEDULES in indexes and self._runs_schedules and start_due(self.committer)
        granted = keys.LIMITS in indexes and self._store.limits.grant(now, now + LEASE)
        if keys.TIMERS in indexes or granted:
            due += executions.claim_due(keys.TIMERS, now, now + LEASE, _TIMER_BATCH)
        if keys.DEADLINES in indexes:
            reached = self._watermark()
            due += executions.claim_due(keys.DEADLINES, reached, now + LEASE, _TIMER_BATCH)
        self._delays_continuations = keys.CONTINUATIONS in indexes and not self._may_continue(now)
        if keys.CONTINUATIONS in indexes and not self._delays_continuations:
            self._continued_at = now
            due += executions.claim_due(keys.CONTINUATIONS, now, now + LEASE, _CONTINUATION_BATCH)
        events = [TimerFired(id, step, reached) if step else Continue(id, "") for id, step in due]
        self.outbox.enqueue(commit_or_set_aside(self.committer, events).held)
        return len(due) + started

    def report(self) -> None:
        """Once a second, tell the store how this worker is."""
        if self._clock() >= self._next_report or self.threads.outage.ongoing or self._stopped:
            with self._reporting:
                self._report()

    def _report(self) -> None:
        now, outages = self._clock(), [source.outage for source in self._sources]
        self._store.require_same()
        report = WorkerReport(
            id=self._id,
            host=socket.gethostname(),
            pid=os.getpid(),
            started_at=self._started_at,
            reported_at=now,
            progress=self.threads.progress.copy(),
            reply_queue_url=self._reply_queue_url,
            drained_at=self._drained_at(),
            cut_off_at=self.replies.cut_off_at if self.replies else None,
            problems=self.outbox.problems() + [each.problem for each in outages if each.ongoing],
            stopped=self._stopped,
        )
        with self._lock:
            counts, self._counts = self._counts, Counter()
        self._store.workers.report(report, counts)
        self._next_report = now + SECOND
        if self.threads.outage.ongoing:
            self._claim_expired_from = self._clock() + _RENEWAL_GRACE
            self.threads.outage.ended()

    def maintain(self) -> None:
        """Remove what has expired, if it is time to and nothing is doing so."""

        def remove_all() -> None:
            while remove_expired(self.committer) and not self.threads.stopping.is_set():
                pass
            self._root.remove_orphans(self._store.executions)

        def run() -> None:
            self.threads.attempt(remove_all)
            span = min(MINUTE, (self.committer.settings.retention or MINUTE) // 2)
            self._next_maintenance, self._maintaining = self._clock() + max(SECOND, span), False

        if self._clock() >= self._next_maintenance and not self._maintaining:
            self._maintaining = True
            self._executors.slow(run)

    def resume(self) -> None:
        """Try the executions that are set aside, if it is time to."""
        if self._clock() >= self._next_resume and not self.threads.outage.ongoing:
            resume_all(self.committer)
            self._next_resume = self._clock() + _RESUME_PAUSE

    def start(self, give_up: Callable[[], object]) -> None:
        """Run on threads. This returns at once; `give_up` is called if the store is unusable."""
        threading.Thread(
            target=self._open, args=[give_up], name="callstep-open", daemon=True
        ).start()

    def stop(self, patience: float = 2.0) -> None:
        """End the threads. Whatever is left unfinished is leased, and goes to another worker."""
        with self._stopping:
            self.threads.stopping.set()
            self.outbox.wake.set()
            if self.replies:
                self.replies.consumer.closing = True
            if self._stopped or not self.ready.is_set():
                return
            self._stopped = True
            deadline = time.monotonic() + patience

            def left() -> float:
                return max(0, deadline - time.monotonic())

            for prefix in ("commit", "sync", "task-results", "schedule", "report", "receive"):
                self.threads.join(prefix, left)
            while (self.outbox.is_sending() or self.notifier.is_sending) and left():
                time.sleep(0.01)
            if self.replies and not self.replies.outage.ongoing:
                self.replies.finish()
            if not self.threads.outage.ongoing:
                self.threads.attempt(self.outbox.finish)
                self.threads.attempt(self.report)
            logs.event("worker.stopped", "The worker has stopped.", worker=self._id)

    def _open(self, give_up: Callable[[], object]) -> None:
        while not self.threads.attempt(self._reach_store):
            if self.threads.stopping.wait(0.5):
                return
        if self.refusal:
            logs.event("worker.refused", str(self.refusal), logging.ERROR)
            give_up()
            return
        self.threads.run("schedule", self._schedule, vital=True)
        self.threads.every(_TICK_SECONDS, "report", self._renew_and_report, vital=True)
        self.threads.every(1, "resume", self.resume)
        self.threads.every(_TICK_SECONDS, "notify", self.notifier.run_round)
        self.threads.run("listen", partial(self._listen, self._store.backend.listen(WAKE)))
        for source in self._sources:
            source.start()
        self.ready.set()
        replies = self._reply_queue_url or "the HTTP API only"
        message = f"Working on {self._store.backend.address}, with replies from {replies}."
        logs.event("worker.ready", message, worker=self._id)

    def _reach_store(self) -> None:
        risks = self._store.backend.risks()
        if grave := [risk.message for risk in risks if risk.grave]:
            self.refusal = InvalidInput(" ".join(["The worker will not start.", *grave]))
            return
        try:
            self._store.check(self._clock)
        except InvalidInput as error:
            self.refusal = error
            return
        if not self._store.embedded:  # Clients then need no job queue in their own settings.
            self._store.resources.set_job_routes(self.committer.settings.job_queues)
        self.notifier.run_round()  # From now on, every process knows whether events are wanted.
        self._store.outcomes.note_earlier_successes(self._store.pipelines.names())
        self.maintain()  # First, since a store that is full refuses the report.
        self.report()
        for risk in risks:
            logs.event("store.risk", risk.message, logging.WARNING)

    def _listen(self, listener: Listener) -> None:
        if listener.wait(1):
            self.outbox.wake.set()

    def _schedule(self) -> None:
        self.outbox.wake.wait(_LOOK_SECONDS)
        self.outbox.wake.clear()
        if not self.threads.stopping.is_set():
            self.claim_tasks()
            if self.fire_timers():
                self.outbox.wake.set()
            time.sleep(_REST_SECONDS)

    def _renew_and_report(self) -> None:
        self.maintain()
        self.outbox.renew_leases()
        self.report()

    def _report_if_overdue(self, at_once: bool) -> None:
        """After a pause, show the other workers that this one lives before it takes replies."""
        if at_once or self._clock() >= self._next_report + SECOND:
            with self._reporting:
                self._report()

    def _take(self, taken: Taken) -> None:
        with self._lock:
            self._counts.update(taken.counts)
        self.outbox.enqueue(taken.held)
        if self._delays_continuations:
            self.outbox.wake.set()

    def _watermark(self) -> int:
        drained_at = self._drained_at()  # First: whoever took a reply before that has reported.
        return watermark(drained_at, self._others())

    def _others(self) -> list[WorkerReport]:
        return [it for it in self._store.workers.all() if it.id != self._id]

    def _may_continue(self, now: int) -> bool:
        """Say whether to make more work, such as a wide ForEach's. What is under way goes first."""
        is_behind = self.outbox.is_behind or bool(self.replies and self.replies.is_behind)
        return not is_behind or now - self._continued_at >= _LONGEST_DELAY

    def _drained_at(self) -> int:
        if self.replies:
            self.replies.hear_from(self._others)
        return min([self._clock(), *(source.drained_at() for source in self._sources)])

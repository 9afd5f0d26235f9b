"""Runs handlers against their queues, in background threads."""

import inspect
import logging
import math
import os
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress

import attrs

from callstep import logs
from callstep.clock import monotonic_clock
from callstep.errors import CallstepError, InvalidInput
from callstep.handlers.capture import captured
from callstep.handlers.child_messages import ChildSetup
from callstep.handlers.children import ChildPool, CodeChanged
from callstep.handlers.control_queue import ControlQueue
from callstep.handlers.handler import AnyHandler, signature_of
from callstep.handlers.job import StopReason, awaits_heartbeats, failure, log_fields
from callstep.handlers.job_log import JobLog, Piece
from callstep.handlers.pool import Pool
from callstep.handlers.reply_sender import ReplySender
from callstep.handlers.request_consumer import HeldRequest, RequestConsumer, warn_once
from callstep.handlers.router import Route, Router
from callstep.handlers.secret_reader import SecretReader
from callstep.handlers.success import with_arguments
from callstep.handlers.timings import Timings
from callstep.messages import ON_STOP_DELIVERY, Reply, ReplyStatus, Request
from callstep.randomness import random_hex
from callstep.settings import Settings
from callstep.threads import Threads
from callstep.times import SECOND, spoken

DEFAULT_CONCURRENCY = 4
_TICK_SECONDS = 0.1
# A line for each of a thousand quick jobs a second would cost more than the jobs.
_LINES_PER_TICK = 4
_ROOM_FOR_A_LOG = 32 * 1024  # a smaller outcome takes the last piece of the log with it


class HandlerService:
    """With `children`, plain functions run in child processes, and otherwise in threads.

    `queues` narrows it to some of the handlers' queues.
    """

    def __init__(
        self,
        handlers: Iterable[AnyHandler],
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        artifact_root: str | None = None,
        control_queue_url: str | None = None,
        timings: Timings | None = None,
        children: ChildSetup | None = None,
        job_logs: bool = True,
        queues: Iterable[str] | None = None,
        secrets: SecretReader | None = None,
    ) -> None:
        if concurrency < 1:
            raise InvalidInput(f"The concurrency must be at least 1, not {concurrency}.")
        self.router = Router(handlers)
        self._secrets = secrets or SecretReader()
        self._timings = timings = timings or Timings()
        self._artifact_root = artifact_root or Settings.load().artifact_root
        self._threads = Threads(monotonic_clock, logs.Outage("AWS", "handler.queue"))
        self._pool = Pool[HeldRequest](concurrency, self._run_job, timings.prefetch)
        self._requests = RequestConsumer(queues or self.router.queues, self._pool, timings)
        self._children = ChildPool(children, self.router.code) if children else None
        self._job_logs, self._host = job_logs, f"{socket.gethostname()} (process {os.getpid()})"
        self._replies = ReplySender(self._threads, self._finish, self._requests.forget, timings)
        self._control = ControlQueue(control_queue_url, self._requests.stop_job, timings)
        self._lines_left = _LINES_PER_TICK
        self._draining = self._hurried = False

    @property
    def running(self) -> int:
        return self._pool.running

    def start(self) -> None:
        if self._children and not all(map(_is_async, self.router.handlers)):
            self._children.start()
            self._threads.every(_TICK_SECONDS, "idle-children", self._children.read_idle)
        self._requests.start(self._threads)
        self._threads.every(_TICK_SECONDS, "watch", self._watch_jobs)

    def stop(self, timeout: float = 0.0) -> None:
        """Take no more requests, and give running jobs `timeout` seconds to finish.

        Jobs that do not are told to stop, and their requests go back to the queue. That and the
        last replies may take a few seconds more.
        """
        if self._draining:
            return
        self._draining, requests = True, self._requests
        requests.close()
        _wait(lambda: self._hurried or not requests.all(), timeout)
        for held in requests.all():
            self._cut_short(held)
        _wait(lambda: not (requests.all() or self.running), self._timings.wind_down)
        end = time.monotonic() + self._timings.wind_down
        if self._children:
            self._children.close()
            _wait(lambda: not self.running, self._timings.wind_down / 6)
        for held in requests.all():
            self._conclude(held, None)
        _wait(lambda: not requests.all() or self._replies.is_idle, self._timings.wind_down / 3)
        requests.release(requests.all())
        self._control.close()
        _wait(self._is_settled, max(end - time.monotonic(), self._timings.wind_down / 3))
        self._threads.stopping.set()

    def hurry(self) -> None:
        """Cut the waits of a stop short. A signal handler may call this."""
        self._hurried = True

    def wait_for_receives(self) -> None:
        """After `stop`, before the process exits: return what the last long polls still bring."""
        longest = self._timings.consumer.poll_seconds + 1
        _wait(lambda: self._hurried or not self._requests.receiving, longest)

    def _is_settled(self) -> bool:
        return self._replies.is_idle and all(each.is_settled for each in self._requests.consumers)

    def _run_job(self, held: HeldRequest) -> None:
        job, route = held.job, self.router.route(held.queue.url, held.job.request)
        job.watch_deadline()
        if not job.stop_reason and self._leave_for_another(held, self._misfit(route, job.request)):
            return
        job.delivery = ON_STOP_DELIVERY * job.request.stopping + random_hex(8)
        job.host = self._host
        if self._job_logs and job.request.reply_queue_url:
            job.log = JobLog(job.request.token)
        # It may have killed its last host, and the worker must count that before it kills this one.
        came_before = held.messages[0].message.receives > 1
        is_wanted = not (job.stop_reason or job.request.stopping)
        if is_wanted and self._was_stopped_in_the_queue(held, came_before):
            job.request_stop(StopReason.STOP)
        job.watch_deadline()
        if first := job.begin(announce=came_before):
            self._replies.enqueue(held, first, patience=0.02)
        elif awaits_heartbeats(job.request) and not job.request.reply_queue_url:
            warn_once(
                "handler.no_heartbeats",
                "A step waits for heartbeats, but they need a reply queue and its request names "
                "none. Give the workers CALLSTEP_REPLY_QUEUE_URL.",
            )
        try:
            reply = self._call(held, route)
        except CodeChanged as error:
            if not job.stop_reason and self._leave_for_another(held, str(error)):
                return
            reply = job.run(str(error), None)
        except BaseException:
            self._requests.forget(held)
            raise
        held.siblings.discard(held)
        if not job.stop_reason:
            # A job that hands its work on is not quick, however soon it returns.
            seconds = (job.seconds_in_child or job.age(time.monotonic())) if reply else math.inf
            self._requests.stop_counts.note_duration(job.request, seconds)
        self._conclude(held, reply)

    def _call(self, held: HeldRequest, route: Route) -> Reply | None:
        job = held.job
        if self._children and not (isinstance(route, str) or job.stop_reason or _is_async(route)):
            return self._children.run(job, held.queue.url, self._timings.kill_after, self._secrets)
        held.in_thread = True
        with captured(job.log) if job.log else nullcontext():
            return job.run(route, self._artifact_root, self._secrets)

    def _misfit(self, route: Route, request: Request) -> str | None:
        """Say why a request needs other code or other secrets than this process has, if it does."""
        if isinstance(route, str):
            return route
        signature = signature_of(route)
        if request.stored_arguments and not signature.takes_any_input:
            with suppress(CallstepError):  # The job then fails, and says why.
                request = with_arguments(request, self._artifact_root)
        unknown = signature.mismatches([*request.arguments, *signature.required])
        return f"Handler '{route.name}' {unknown[0]}" if unknown else self._secrets.refusal(request)

    def _leave_for_another(self, held: HeldRequest, problem: str | None) -> bool:
        """Put back a request that no handler here fits, since a deploy may be bringing one."""
        job, patience = held.job, self._timings.handler_wait
        if not patience or not problem:
            return False
        message = held.messages[0].message
        waited = time.time() - (message.first_received_at or message.sent_at or 0) / SECOND
        if waited >= patience:
            return False
        reason = f"{problem} It waits up to {spoken(round(patience * SECOND))} for another process."
        warn_once("handler.unfit", f"A request goes back to its queue. {reason}")
        job.ended = True
        if job.request.reply_queue_url:
            self._replies.enqueue(held, job.bare_heartbeat(returned=reason))
        # The pauses grow, since each receive counts toward the dead-letter queue.
        self._requests.postpone(held, math.ceil(min(max(waited / 2, 2), 30, patience)))
        return True

    def _conclude(self, held: HeldRequest, reply: Reply | None) -> None:
        """Send the rest of a job's log, and then its reply or why there is none. Only once."""
        if not held.conclusion.acquire(blocking=False):
            return
        job, pieces = held.job, held.job.log.take_rest() if held.job.log else []
        if reply and reply.traceback and not self._job_logs:
            reply = attrs.evolve(reply, traceback=None)
        if reply and pieces and len(reply.body()) < _ROOM_FOR_A_LOG:
            offset, text = pieces.pop()
            reply = attrs.evolve(reply, delivery=job.delivery, log=text, log_offset=offset)
        self._send_log(held, pieces)
        if reply is None and job.deferred:
            reply = job.last_heartbeat()
        elif reply is None and job.request.reply_queue_url:
            reply = job.bare_heartbeat(returned=f"Its handler on {self._host} was shut down.")
        if reply:
            held.reply = reply
            self._replies.enqueue(held, reply, self._linger(held))
        elif job.deferred:
            self._finish(held)
        else:
            self._requests.release([held])

    def _linger(self, held: HeldRequest) -> float:
        """Give how long an outcome may wait for others, so that they share one message."""
        if self._children and (held.siblings or self._children.waiting_jobs):
            return self._timings.child_reply_linger
        return self._timings.reply_linger if held.siblings else 0

    def _send_log(self, held: HeldRequest, pieces: list[Piece]) -> None:
        for offset, text in pieces:
            held.job.was_heard = True
            beat = held.job.bare_heartbeat(log=text, log_offset=offset)
            self._replies.enqueue(held, beat, self._timings.reply_linger)

    def _was_stopped_in_the_queue(self, held: HeldRequest, came_before: bool) -> bool:
        request, sent_at = held.job.request, held.messages[0].message.sent_at

        def ask() -> bool:
            if url := self._control.url(held.queue.region):
                beat = Reply(
                    request.token, ReplyStatus.HEARTBEAT, control_queue_url=url, asks_stops=True
                )
                if came_before:
                    beat = attrs.evolve(beat, delivery=held.job.delivery, host=self._host)
                self._replies.enqueue(held, beat)
            return bool(url)

        can_ask = request.reply_queue_url and sent_at and not self._control.is_refused
        waited = time.time() - (sent_at or 0) / SECOND if can_ask else 0
        return self._requests.stop_counts.is_stopped(request, waited, ask)

    def _cut_short(self, held: HeldRequest) -> None:
        if held.job.ended:
            return
        if all(message.deleted for message in held.messages) and not held.job.stop_reason:
            reason = "The handler was shut down, too late in the job to return its request to SQS."
            self._conclude(held, failure(held.job.request, reason, "Callstep.SHUTDOWN"))
        else:
            _log("handler.cut_short", "Cut short; the request goes back to its queue.", held)
        held.job.request_stop(StopReason.SHUTDOWN)

    def _finish(self, held: HeldRequest) -> None:
        if held.reply and held.reply.returned:
            self._requests.release([held])
            return
        seconds = held.job.age(time.monotonic())
        self._lines_left -= 1
        notable = self._lines_left >= 0 or seconds >= self._timings.short_job
        if logs.log.isEnabledFor(level := logging.INFO if notable else logging.DEBUG):
            outcome = "Deferred" if held.job.deferred or not held.reply else held.reply.status
            _log("handler.ended", f"{outcome} after {seconds:.3f} s.", held, level)
        self._requests.delete(held)

    def _watch_jobs(self) -> None:
        """Give back what waits too long, retry replies, and send the heartbeats that are due."""
        now, self._lines_left = time.monotonic(), _LINES_PER_TICK
        self._requests.release(self._pool.take_overdue(now))
        self._replies.retry_due(now)
        requests = self._requests.all()
        unanswered = [held for held in requests if held.reply is None]
        for held in unanswered:
            self._watch_job(held, now)
        # Work whose replies cannot leave is better left on the queue.
        if len(requests) - len(unanswered) < self._timings.most_unsent or self._draining:
            self._requests.may_receive.set()
        else:
            self._requests.may_receive.clear()

    def _watch_job(self, held: HeldRequest, now: float) -> None:
        job, control_url = held.job, None
        job.watch_deadline()
        if job.age(now) >= self._timings.short_job:
            if not held.announced:
                held.announced = True
                _log("handler.running", "Running.", held)
            if job.request.reply_queue_url and not job.request.stopping:
                control_url = self._control.url(held.queue.region)
        if beat := job.heartbeat_due(now, control_url):
            self._replies.enqueue(held, beat, self._timings.reply_linger)
        if job.log and not job.ended:
            self._send_log(held, job.log.take_due(job.age(now)))
        is_overdue = (
            now - max(job.stop_requested_at, job.started_at or now) > self._timings.kill_after
        )
        if held.in_thread and is_overdue and not (job.ended or self._draining):
            self._abandon(held)

    def _abandon(self, held: HeldRequest) -> None:
        """Answer for a job whose thread ignores a stop, and run other jobs in its place."""
        text = (
            f"The job went on for {self._timings.kill_after:g} s after a stop. A thread cannot be "
            "killed, so it keeps running until this process ends. Another takes its slot."
        )
        _log("handler.slot_lost", text, held, logging.WARNING)
        if held.job.log:
            held.job.log.write(f"\n[{text}]\n")
        self._conclude(held, held.job.end(Reply(held.job.request.token, ReplyStatus.STOPPED)))
        self._pool.abandon(held)


def _is_async(handler: AnyHandler) -> bool:
    return any(
        map(inspect.iscoroutinefunction, (handler.function, type(handler.function).__call__))
    )


def _log(event: str, message: str, held: HeldRequest, level: int = logging.INFO) -> None:
    logs.event(event, message, level, **log_fields(held.job.request))


def _wait(until: Callable[[], bool], seconds: float) -> None:
    end = time.monotonic() + seconds
    while not until() and time.monotonic() < end:
        time.sleep(0.005)

"""Runs jobs in reusable child processes, so that one can crash or be killed alone.

Pebble, loky and billiard have such pools, but none gives a child a process group and an output of
its own, which is most of what this does.
"""

import logging
import os
import signal
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from callstep import logs
from callstep.definition.types import StepExceptionTypeEnum
from callstep.errors import Conflict
from callstep.handlers.child_messages import ChildReady, ChildSetup, JobEnded, JobProgress
from callstep.handlers.child_process import ChildProcess
from callstep.handlers.job import Job, StopReason, failure, log_failure, log_fields, read_secrets
from callstep.handlers.request_consumer import warn_once
from callstep.handlers.secret_reader import SecretReader
from callstep.messages import Reply, ReplyStatus

_TICK_SECONDS = 0.1
# For jobs this quick the parent is the limit, so more children would only cost memory.
_QUICK_SECONDS = 0.005
_STALL_SECONDS = 0.5  # When none has ended for this long, the jobs are not quick any more.
_EXIT_SECONDS = 2.0  # for a child's `atexit` functions


class CodeChanged(Conflict):
    """No new child can load the code that its parent did. The job has not begun."""


class ChildPool:
    """Starts children as they are needed. The caller bounds how many jobs run at once."""

    def __init__(self, setup: ChildSetup, digests: Mapping[str, str] | None = None) -> None:
        self._setup, self._digests = setup, digests or {}  # of the handlers in this process
        self._idle: list[ChildProcess] = []  # the last was used last
        self._busy: set[ChildProcess] = set()
        self._most_starting = max(4, os.cpu_count() or 1)
        self._usual_seconds = self._last_end = 0.0  # of the jobs that left their child idle
        self.waiting_jobs = 0  # for a child to come free
        self._closed = False
        self._changed = threading.Condition()

    def start(self) -> None:
        """Start one child now, so that the first job need not wait for its imports."""
        with self._changed, suppress(OSError):  # The first job then reports it.
            self._idle.append(child := ChildProcess(self._setup))
            child.send_setup()

    def run(
        self, job: Job, queue_url: str, kill_after: float, secrets: SecretReader | None = None
    ) -> Reply | None:
        """Do what `Job.run` does, in a child. Raises `CodeChanged`."""
        # Secrets are read here, since it is this process that must mask the child's output.
        if isinstance(values := read_secrets(job.request, secrets), Reply):
            return job.end(values)
        try:
            child = self._take()
        except OSError as error:
            return job.end(_crash(job, f"No process could be started for it: {error}."))
        if child is None:
            job.request_stop(StopReason.SHUTDOWN)
            return job.end(Reply(job.request.token, ReplyStatus.STOPPED))
        ended, status = None, 0
        if job.log:
            job.log.other_tokens = child.deferred_tokens
        try:
            ended = self._supervise(child, job, queue_url, kill_after, values)
        finally:
            if ended and not job.stop_reason and not self._is_used_up(child, ended):
                self._give_back(child, ended.seconds)
            else:
                status = self._retire(child, job)
        if ended:
            job.reference, job.seconds_in_child = ended.reference, ended.seconds
            is_failure = ended.reply and ended.reply.status is ReplyStatus.FAILED
            if ended.reply and is_failure and job.stop_reason is not StopReason.DEADLINE:
                log_failure(job.request, ended.reply)
            return job.end(ended.reply, ended.deferred)
        if job.stop_reason:
            return job.end(Reply(job.request.token, ReplyStatus.STOPPED))
        return job.end(_crash(job, _why_it_died(status, child.is_ready)))

    def read_idle(self) -> None:
        """Pass on what idle children write, so that no thread of theirs blocks on a full pipe."""
        with self._changed:
            for child in self._idle:
                child.drain()

    def close(self) -> None:
        """Kill the children that have a job, and let the others exit."""
        with self._changed:
            self._closed, idle, self._idle = True, self._idle, []
            for child in self._busy:
                child.kill()
            self._changed.notify_all()
        for child in idle:
            child.ask_to_exit()
        end = time.monotonic() + _EXIT_SECONDS
        for child in idle:
            child.close(max(0, end - time.monotonic()) if child.is_ready else 0)

    def _take(self) -> ChildProcess | None:
        """Give an idle child, or a new one if none comes free soon. None means closed."""
        with self._changed:
            patient_until = time.monotonic() + _TICK_SECONDS
            while not self._closed:
                if self._idle:
                    if not (child := self._idle.pop()).is_alive:
                        child.close()
                        continue
                elif not self._busy or (time.monotonic() >= patient_until and self._may_grow()):
                    child = ChildProcess(self._setup)
                else:
                    self.waiting_jobs += 1
                    self._changed.wait(_TICK_SECONDS)
                    self.waiting_jobs -= 1
                    continue
                self._busy.add(child)
                return child
        return None

    def _may_grow(self) -> bool:
        keeps_up = time.monotonic() - self._last_end < _STALL_SECONDS
        if keeps_up and self._usual_seconds < _QUICK_SECONDS:
            return False
        return sum(not each.is_ready for each in self._busy) < self._most_starting

    def _supervise(
        self,
        child: ChildProcess,
        job: Job,
        queue_url: str,
        kill_after: float,
        secrets: dict[str, str],
    ) -> JobEnded | None:
        """See a job through. None means that its child has died, or is to be killed."""
        is_sent = is_told = False
        with suppress(EOFError, OSError):
            child.send_setup()
            while time.monotonic() < job.stop_requested_at + kill_after:
                if child.is_ready and not is_sent:
                    child.drain()  # That belongs to no job.
                    child.jobs.send((queue_url, job.request, job.stop_reason, secrets))
                    is_sent = True
                if job.stop_reason and not is_told:
                    child.stops.send(job.stop_reason)
                    is_told = True
                if not child.wait_for_message(_TICK_SECONDS, job.log):
                    if not child.is_alive:
                        return None
                elif isinstance(message := child.jobs.recv(), JobEnded):
                    _note(job, message.last_progress)
                    child.jobs_done += 1
                    if message.deferred:
                        child.deferred_tokens[job.request.token] = True
                    child.drain(job.log)
                    return message
                elif isinstance(message, JobProgress):
                    _note(job, message)
                else:
                    self._check_code(message)
                    child.is_ready = True
            child.kill()
            child.drain(job.log)
            text = f"The job was killed, since it went on for {kill_after:g} s after a stop."
            logs.event("handler.killed", text, logging.WARNING, **log_fields(job.request))
            if job.log:
                job.log.write(f"\n[{text}]\n")
        return None

    def _check_code(self, loaded: ChildReady) -> None:
        if loaded.changed_library:
            raise CodeChanged(
                f"{loaded.changed_library} has changed since `callstep handle` started, so a new "
                "child would run other code. Restart it."
            )
        for key, digest in self._digests.items():
            if loaded.digests.get(key, digest) != digest:
                warn_once(
                    "handler.other_values",
                    f"Handler '{key.split('/')[1]}' uses other values in a child than at the "
                    "start. Its module may read the time, or a file that has changed, on import.",
                )

    def _is_used_up(self, child: ChildProcess, ended: JobEnded) -> bool:
        most_jobs, most_memory = self._setup.max_jobs, self._setup.max_memory
        if most_memory and ended.memory > most_memory:
            text = f"Replacing a child that holds {ended.memory // 2**20:,} MiB."
            logs.event("handler.recycled", text)
            return True
        return most_jobs is not None and child.jobs_done >= most_jobs

    def _give_back(self, child: ChildProcess, seconds: float) -> None:
        with self._changed:
            self._usual_seconds = 0.9 * self._usual_seconds + 0.1 * min(seconds, 4 * _QUICK_SECONDS)
            self._last_end = time.monotonic()
            self._busy.discard(child)
            if not self._closed:
                self._idle.append(child)
                self._changed.notify()
                return
        child.close()

    def _retire(self, child: ChildProcess, job: Job) -> int:
        try:
            return child.close(_EXIT_SECONDS, job.log)
        finally:
            with self._changed:
                self._busy.discard(child)
                self._changed.notify()


def _note(job: Job, progress: JobProgress) -> None:
    job.context.progress, job.context.message, job.offered_reference = progress


def _crash(job: Job, reason: str) -> Reply:
    return failure(job.request, reason, StepExceptionTypeEnum.CRASHED)


def _why_it_died(status: int, was_ready: bool) -> str:
    when = "" if was_ready else " while it loaded the handlers"
    if status >= 0:
        return f"Its process exited with status {status}{when}, and gave no reply."
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = f"signal {-status}"
    hint = (
        "The system does that when memory runs out: give the job more, or lower --concurrency."
        if -status == signal.SIGKILL
        else "Native code may have crashed, which it can also do when memory runs out."
    )
    return f"Its process was killed by {name}{when}. {hint}"

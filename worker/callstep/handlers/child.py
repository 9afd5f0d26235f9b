"""The program of a pool's child: it loads the handlers, and runs one job after another.

Its sockets lead only to its parent, so what crosses them is pickled.
"""

import faulthandler
import logging
import os
import resource
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from callstep import logs
from callstep.artifacts import workspace
from callstep.errors import CallstepError
from callstep.handlers.child_messages import ChildReady, ChildSetup, JobEnded, JobProgress
from callstep.handlers.discovery import load_handlers_with_logging
from callstep.handlers.failures import reportable
from callstep.handlers.job import Job, StopReason
from callstep.handlers.router import Router
from callstep.handlers.secret_reader import SecretReader

_PROGRESS_SECONDS = 0.2


class _ChildLoop:
    def __init__(self, jobs: Connection, stops: Connection, setup: ChildSetup) -> None:
        self._jobs, self._stops, self._setup = jobs, stops, setup
        self._job: Job | None = None
        self._stop_reason: StopReason | None = None  # A child is not used again after a stop.
        self._lock = threading.Lock()

    def run(self, router: Router) -> None:
        """Run jobs in the main thread, where they can handle signals, until the parent closes."""
        threading.Thread(target=self._listen, name="callstep-parent", daemon=True).start()
        while True:
            try:
                queue_url, request, stop_reason, values = self._jobs.recv()
            except (EOFError, ConnectionError):
                return
            with self._lock:
                job = self._job = Job(request)
                if stop_reason := stop_reason or self._stop_reason:
                    job.request_stop(stop_reason)
            began = time.monotonic()
            secrets = SecretReader(given=values) if values else None
            reply = job.run(router.route(queue_url, request), self._setup.artifact_root, secrets)
            seconds = time.monotonic() - began
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):  # The job may have closed or replaced it.
                    stream.flush()
            memory = _resident_bytes() if self._setup.max_memory else 0
            with self._lock:
                self._job = None
                self._jobs.send(
                    JobEnded(reply, job.deferred, job.reference, _progress(job), seconds, memory)
                )

    def _listen(self) -> None:
        """Pass a stop on to the job, and the job's progress to the parent."""
        sent: tuple[Job, JobProgress] | None = None
        with suppress(EOFError, OSError):
            while True:
                reason = self._stops.recv() if self._stops.poll(_PROGRESS_SECONDS) else None
                with self._lock:
                    self._stop_reason = self._stop_reason or reason
                    if job := self._job:
                        if reason:
                            job.request_stop(reason)
                        if sent != (sent := (job, _progress(job))):
                            self._jobs.send(sent[1])


def _progress(job: Job) -> JobProgress:
    job.note_reference()
    message = reportable(job.context.message, job.context.token)
    return JobProgress(job.context.progress, message, job.offered_reference)


def _resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    except OSError:  # macOS, which tells only the peak.
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _is_not_a_failure(record: logging.LogRecord) -> bool:
    return getattr(record, "event", None) != "handler.failed"


def main() -> None:
    jobs, stops = (Connection(int(word)) for word in sys.argv[1:3])
    for connection in (jobs, stops):
        os.set_inheritable(connection.fileno(), False)
        os.register_at_fork(after_in_child=connection.close)
    scratch, setup = jobs.recv()
    sys.argv = list(setup.argv)
    workspace.scratch_parent = scratch
    # A service manager may signal every process, and the parent decides how long jobs go on.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    faulthandler.enable()  # A segfault then writes where it happened to the job's log.
    logs.configure(setup.log_format, setup.log_level)
    logs.log.addFilter(_is_not_a_failure)  # The parent logs those.
    with setup.code.in_use():
        try:
            modules = () if setup.code.changed_library() else setup.modules
            router = Router(load_handlers_with_logging(modules))
        except CallstepError as error:
            sys.exit(str(error))
        # Asked again, since an upgrade may have begun during the imports.
        jobs.send(ChildReady(changed := setup.code.changed_library(), router.code))
        if not changed:
            _ChildLoop(jobs, stops, setup).run(router)


if __name__ == "__main__":
    main()

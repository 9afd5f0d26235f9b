"""A worker without threads, on a clock that moves only when it is told to."""

import atexit
import functools
import itertools
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

import attrs

from callstep.clock import wall_clock
from callstep.core.committer import Committer, new_token
from callstep.definition.due_times import parse_time
from callstep.runtime.notifier import LaneLimits
from callstep.runtime.outbox_sender import Executors
from callstep.runtime.receivers import Document, Receiver
from callstep.runtime.transports import Transports
from callstep.runtime.worker import Worker
from callstep.settings import Settings
from callstep.store import open_store
from callstep.store.backend import FAR

IN_MEMORY = "sqlite:///:memory:"
JOB_QUEUE_URL = "https://sqs.us-east-1.amazonaws.com/123456789012/callstep-jobs"


@attrs.define
class VirtualClock:
    now: int

    def __call__(self) -> int:
        return self.now


class InlineWorker:
    """Runs a worker's rounds in turn. `exchange` lets the world act, and says whether it did."""

    def __init__(
        self,
        settings: Settings,
        transports: Transports,
        exchange: Callable[[], bool],
        now: datetime | str | None,
        runs_schedules: bool = True,
    ) -> None:
        store = open_store(settings.store_url or IN_MEMORY, settings.namespace)
        self.clock = VirtualClock(wall_clock() if now is None else parse_time(now, ZoneInfo("UTC")))
        # Requests of one moment leave in the order of their tokens, so these count upward.
        stem, numbers = new_token()[:4], itertools.count()
        self.committer = Committer(store, settings, self.clock, lambda: f"{stem}{next(numbers):06}")
        self._calls: deque[Callable[[], object]] = deque()
        executors = Executors(self._calls.append, self._calls.append, slow_size=64)
        self.events: list[Document] = []  # all that a receiver would have got
        transports = attrs.evolve(transports, receivers=[Receiver("test-kit", self._keep, 100)])
        self.worker = Worker(
            self.committer, transports, executors, poll_seconds=0, runs_schedules=runs_schedules
        )
        self.worker.notifier.limits = LaneLimits(count=FAR)  # One drain can make any number.
        self.worker.notifier.run_round()
        self._exchange = exchange

    def drain(self) -> None:
        """Do all that can be done now. As in a worker, replies are read before timeouts fire."""
        while self._send() or self._exchange() or self._receive() or self.worker.fire_timers():
            pass
        self.worker.notifier.run_round()
        while self._calls:
            self._calls.popleft()()

    def _keep(self, events: Sequence[Document]) -> list[None]:
        self.events += events
        return [None] * len(events)

    def _send(self) -> bool:
        self.worker.claim_tasks()
        busy = bool(self._calls)
        while self._calls:
            self._calls.popleft()()
        self.worker.outbox.renew_leases()
        return busy

    def _receive(self) -> bool:
        if not ((replies := self.worker.replies) and replies.receive()):
            return False
        replies.commit()
        replies.sync()
        replies.consumer.flush()
        return True

    def next_due(self) -> int | None:
        return self.committer.store.executions.next_due()

    def advance(self, span: int) -> None:
        """Let time pass, stopping at each timer and due time on the way."""
        end = self.clock.now + span
        self.drain()
        while self.clock.now < end:
            next_start = self.committer.store.schedules.next_due()
            self.clock.now = min(end, self.next_due() or end, next_start or end)
            self.drain()


def artifact_root_or_scratch(given: str | os.PathLike[str] | None) -> str:
    return _scratch_folder() if given is None else os.fspath(given)


@functools.cache
def _scratch_folder() -> str:
    """It lasts as long as the process, since a test reads artifacts after the run."""
    folder = tempfile.mkdtemp(prefix="callstep-testing-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder

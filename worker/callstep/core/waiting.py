"""Waits for an execution to end. The store wakes the caller, so the end is seen at once."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from callstep import logs
from callstep.core.committer import Committer
from callstep.core.executions import Executions
from callstep.engine.records import ExecutionRecord
from callstep.errors import Unreachable, WaitTimeout
from callstep.times import SECOND, spoken

_LOOK_SECONDS = 0.5  # at the latest, as a signal can be lost and a display shows the time
_WORKER_CHECK_SECONDS = 3

Seen = TypeVar("Seen")


def wait_for_end(
    committer: Committer,
    topic: str,
    read: Callable[[], tuple[ExecutionRecord, Seen]],
    on_no_worker: Callable[[], object],
    seconds: float = math.inf,
) -> Seen:
    """Call `read` at each signal of `topic` until the execution ends, or raise WaitTimeout.

    An outage of the store is waited out.
    """
    outage, state = logs.Outage("the store", "store"), "is still running"
    began = next_check = time.monotonic()
    had_worker = True
    with closing(committer.store.backend.listen(topic)) as listener:
        while True:
            before = time.monotonic()
            try:
                head, seen = read()
                if head.status.ended:
                    return seen
                state, took = f"{head.id} is still {head.status}", time.monotonic() - before
                if before >= next_check:
                    has_worker = Executions(committer).has_worker()
                    if had_worker and not has_worker:
                        on_no_worker()
                    next_check, had_worker = before + _WORKER_CHECK_SECONDS, has_worker
                outage.ended()
                left = max(0, began + seconds - time.monotonic())
                # Watching a huge pipeline must not take the processor from the worker beside it.
                time.sleep(rest := min(5 * took, 5, left))
                listener.wait(min(_LOOK_SECONDS, left - rest))
            except Unreachable as error:
                outage.began(error)
                time.sleep(min(_LOOK_SECONDS, seconds))
            if before - began >= seconds:
                waited = round((time.monotonic() - began) * SECOND)
                raise WaitTimeout(f"Execution {state} after {spoken(waited)}.")

"""Lists executions in the order in which they were started, for the pages and the commands.

The store orders those of one millisecond by id. A backfill starts many in one millisecond, so here
they are ordered by their due times.
"""

from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from typing import Any

from callstep.engine.records import ExecutionRecord
from callstep.store.executions import ExecutionStore
from callstep.times import from_datetime

_AFTER_EVERY_ID = "~"


def due_or_start(execution: ExecutionRecord) -> int:
    """Give the time that an execution stands for."""
    due = execution.scheduled_time
    return from_datetime(datetime.fromisoformat(due)) if due else execution.created_at


def start_order(execution: ExecutionRecord) -> tuple[int, int, str]:
    return execution.created_at, due_or_start(execution), execution.id


def in_start_order(
    store: ExecutionStore,
    *,
    descending: bool = True,
    after: tuple[int, str] | None = None,
    **options: Any,
) -> Iterator[ExecutionRecord]:
    """Yield what `ExecutionStore.scan` finds with these options, by default the newest first."""
    edge = after and (after[0], _AFTER_EVERY_ID if descending else "")
    found = store.scan(descending=descending, after=edge, **options)
    last = after and store.heads([after[1]]).get(after[1])
    # If that execution is gone, its due time is unknown, and is taken to be its start.
    bound = start_order(last) if last else after and (after[0], *after)
    for _, group in groupby(found, lambda it: it.created_at):
        for it in sorted(group, key=start_order, reverse=descending):
            if not bound or (start_order(it) < bound if descending else start_order(it) > bound):
                yield it

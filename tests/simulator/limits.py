"""Checks the limits that executions share, and the schedule, by what has been committed."""

import json
from datetime import datetime

from callstep.store import keys
from callstep.times import MINUTE, SECOND

POOL, SCHEDULE = "gpu", "minutely"
# A backfill that dies while it stores a large execution keeps that id for 30 s.
_PATIENCE = 40 * SECOND


def is_queued(head):
    return any(not place.get("held") for place in head.get("places", ()))


class LimitChecks:
    def __init__(self, world, graph, ledger):
        self._world, self._graph, self._ledger = world, graph, ledger
        self._owed = set()

    def check(self, views):
        """No limit is exceeded, and none has a free place for long while something waits."""
        graph, live = self._graph, [view for view in views.values() if not view.ended]
        in_pool = [it for view in live for it in view.open_attempts() if graph.locate(it)[0].pooled]
        records = [record for view in live for record in view.steps.values()]
        for_pool = [record for record in records if record.get("waits_for") == "pool"]
        self._check("the pool", graph.pool_size, len(in_pool), len(for_pool))

        heads = [view.head for view in live]
        running = [head for head in heads if not is_queued(head)]
        in_turn = [head for head in heads if "schedule" in head and graph.overlap != "allow"]
        behind = [head for head in in_turn if not head["places"][0].get("held")]
        self._check("the schedule", 1, len(in_turn) - len(behind), len(behind))
        size = graph.max_active or len(heads)
        self._check("the pipeline", size, len(running), len(heads) - len(running) - len(behind))

    def _check(self, limit, size, used, waiting):
        world = self._world
        world.require(used <= size, "limits", f"{limit} has {used} of {size} places taken")
        world.counts[f"commits with a line at {limit}"] += used == size and waiting > 0
        if not (waiting and used < size):
            self._ledger.paid("has a free place and a line", limit)
            self._owed.discard(limit)
        elif limit not in self._owed:
            self._ledger.owe("has a free place and a line", limit, world.now, "limits")
            self._owed.add(limit)


class ScheduleChecks:
    """Each due time starts one execution or is listed as missed, and never both or twice."""

    def __init__(self, world, ledger):
        self._world, self._ledger = world, ledger
        self._record = None  # as last committed
        self._started = {}  # ids by due time; None once the execution is deleted

    def began(self, head, by_backfill):
        due = int(datetime.fromisoformat(head["scheduled_time"]).timestamp()) * SECOND
        # Only a person's backfill may repeat a time, after its execution was deleted.
        is_first = due not in self._started or (by_backfill and self._started[due] is None)
        self._require(is_first, f"{head['id']} is a second start for {head['scheduled_time']}")
        is_due = due <= self._world.now and (due - self._record["origin"]) % MINUTE == 0
        self._require(is_due, f"{head['id']} began for {head['scheduled_time']}, which is not due")
        self._started[due] = head["id"]
        self._world.counts["backfilled starts" if by_backfill else "scheduled starts"] += 1

    def deleted(self, id):
        self._started = {due: None if it == id else it for due, it in self._started.items()}

    def committed(self, write):
        for table, _, text in write.put:
            if table.startswith(keys.schedules("")):
                self._moved(self._record, json.loads(text))

    def _moved(self, before, after):
        self._record = after
        self._ledger.paid("is overdue", SCHEDULE)
        if "next_due" in after:
            self._ledger.owe(
                "is overdue",
                SCHEDULE,
                max(after["next_due"], self._world.now),
                "schedules",
                _PATIENCE,
            )
        if not before or after.get("last_due") == before.get("last_due"):
            return
        self._require(after["next_due"] == after["last_due"] + MINUTE, "a due time was left out")
        self._require("failure" not in after, f"a start was refused: {after.get('failure')}")
        for due in range(before["next_due"], after["next_due"], MINUTE):
            spans = [it for it in after.get("missed", ()) if it["first"] <= due <= it["last"]]
            self._require(spans or due in self._started, f"{due} was neither started nor missed")
            for span in spans:
                self._world.counts[f"times missed: {span['reason']}"] += 1

    def _require(self, holds, detail):
        self._world.require(holds, "schedules", detail)

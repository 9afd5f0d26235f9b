"""A receiver of events, which must hear of every status that is committed, and of no other.

It must hear of a start or a retry only if the execution then runs.
"""

import json
from collections import Counter
from functools import partial

from callstep import Unreachable, logs
from callstep.runtime.notifier import LaneLimits, Notifier
from callstep.runtime.receivers import Receiver
from callstep.store import keys
from callstep.store.backend import FAR
from callstep.threads import Threads
from tests.simulator.limits import is_queued

LIMITS = LaneLimits(age=FAR // 2)  # The clock leaps over weeks in which no worker has a turn.


class Listener:
    def __init__(self, world, store):
        self._world, self._is_on = world, world.chance(0.3)
        self._status, self._changes, self._events = {}, Counter(), {}
        if not self._is_on:
            store.notifications.register([], world.now)

    def receivers(self, process):
        return [Receiver("listener", partial(self._take, process), 3)] * self._is_on

    def committed(self, write):
        for table, field in write.drop:
            if field == keys.HEAD:
                self._status.pop(table, None)
        for table, field, text in write.put:
            if field == keys.HEAD:
                self._note(table, json.loads(text))

    def _note(self, table, head):
        before, earlier_retries = self._status.get(table, (None, None))
        status = "Queued" if is_queued(head) else head.get("status", "Executing")
        retries = head.get("retries", 0)
        self._status[table] = status, retries
        if status == "Queued" or (status, retries) == (before, earlier_retries):
            return
        begins = before == "Queued" or retries != earlier_retries
        if begins and "while it was queued" not in (head.get("reason") or ""):
            self._changes[head["id"], "Executing"] += 1
        if status != "Executing":
            self._changes[head["id"], status] += 1

    def check_all_told(self, keeper):
        """Let a worker that meets no faults send the rest, and then forget the receiver."""
        if not self._is_on:
            return
        for receivers in (self.receivers(None), []):
            threads = Threads(keeper.clock, logs.Outage("the store", "store"))
            notifier = Notifier(keeper, receivers, threads, lambda call: call())
            notifier.limits = LaneLimits(age=LIMITS.age, unconfigured=0)
            notifier.run_round()
        told = Counter(
            (event["resources"][1].rpartition("/")[2], status)
            for event in self._events.values()
            if (status := event["detail"].get("currentPipelineExecutionStatus"))
        )
        lost = self._changes - told
        # An execution can begin to stop, and end, in one commit.
        extra = [key for key in told - self._changes if key[1] != "Stopping"]
        self._world.require(not (lost or extra), "events", f"lost: {lost}; made up: {extra}")

    def _take(self, process, events):
        world = self._world
        if process:
            process.between_effects()
            if world.meets("AWS outage", process.name):
                raise Unreachable("The receiver is down.")
        for event in events:
            world.counts["events repeated"] += event["id"] in self._events
            self._events[event["id"]] = event
        if process:
            process.between_effects()
            if world.strikes("send answer lost", process.name):
                raise Unreachable("The connection broke.")
        return [None] * len(events)

"""People who start, stop, retry, resend and delete, at any moment."""

from functools import partial
from itertools import count

import attrs

from callstep.core.executions import Executions, StartOptions
from callstep.core.schedules import Schedules
from callstep.definition.schedules import Schedule
from callstep.errors import Conflict, NotFound
from callstep.times import MINUTE, SECOND
from tests.simulator.limits import SCHEDULE
from tests.simulator.oracle import SCHEDULED_PARAMETER, Intent
from tests.simulator.processes import call_as_client

PIPELINE = "simulated"


class Clients:
    def __init__(self, simulation):
        self._simulation, self._world = simulation, simulation.world
        self._calls = (f"call-{number}" for number in count())

    def plan(self):
        world, random = self._world, self._world.random
        for number in range(random.choice([1, 1, 2]) + bool(self._simulation.graph.max_active)):
            world.after(world.span(0, 6) * number, self._start)
        for verb in random.choices(["stop", "retry", "resend", "delete"], [3, 5, 3, 1], k=4):
            if world.chance(0.6):
                latest = 8 if verb in ("stop", "resend") else 30
                world.after(world.span(0, latest), partial(self._act, verb))

        if overlap := self._simulation.graph.overlap:
            self._plan_schedule(overlap)

    def _plan_schedule(self, overlap):
        """One is due each minute, until someone pauses it. It may date from before the workers."""
        world = self._world
        start = world.now - world.random.choice([0, 50, 55, 110, 175]) * SECOND
        schedule = Schedule(
            name=SCHEDULE,
            expression="rate(1 minute)",
            start=start,
            parameters={"P": SCHEDULED_PARAMETER},
            overlap=overlap,
        )
        span = [schedule.local(start + minutes * MINUTE) for minutes in (-1, 2)]

        def call(verb, act):
            def as_client(committer):
                world.log("client", f"asks to {verb}")
                act(Schedules(committer))

            return partial(call_as_client, self._simulation, Intent(verb), as_client, ())

        def put(schedules):
            Schedules(attrs.evolve(schedules.committer, clock=lambda: start)).put(
                PIPELINE, [schedule]
            )
            world.after(world.span(1, 140), call("pause", lambda it: it.pause(PIPELINE)))
            for _ in range(world.random.choice([0, 0, 1, 2])):
                world.after(world.span(0, 20), call("backfill", backfill))

        def backfill(schedules):
            schedules.backfill(schedules.plan_backfill(PIPELINE, None, *span))

        world.after(0, call("put", put))

    def _start(self):
        random = self._world.random
        intent = Intent("start", next(self._calls), random.choice([1, 1, 2]))
        cap = random.choice([None, None, 1, 2])

        def start(operations, request_token):
            options = StartOptions(max_parallel=cap, request_token=request_token)
            operations.start(PIPELINE, {"P": intent.parameter}, options)

        self._call(intent, start, ())

    def _act(self, verb):
        random, views = self._world.random, self._simulation.oracle.views
        if not views:
            return
        id = random.choice(list(views))
        loops = [name for name, record in views[id].steps.items() if "loop" in record]
        step = random.choice([None, *loops, *(views[id].open_attempts() or views[id].steps)])
        act = {
            "stop": lambda operations, token: operations.stop(id, token),
            "retry": lambda operations, token: operations.retry(id, request_token=token),
            "resend": lambda operations, token: operations.resend(id, step),
            "delete": lambda operations, token: operations.delete(id),
        }[verb]
        self._call(Intent(verb, next(self._calls)), act, (Conflict, NotFound))

    def _call(self, intent, act, refusals):
        """boto3 gives a request token and repeats its call; the Python client does neither."""
        request_token = intent.call if self._world.chance(0.7) else None

        def call(committer):
            self._world.log("client", f"asks to {intent.verb}, with request token {request_token}")
            act(Executions(committer), request_token)
            self._world.counts[f"clients served: {intent.verb}"] += 1

        call_as_client(self._simulation, intent, call, refusals, repeatable=bool(request_token))

"""Celery's chains and chords, on a Redis with the same settings as Callstep's."""

import sys

from celery import chain, chord

from tests.support.processes import RedisServer

from . import celery_app
from .measuring import DEADLINE_SECONDS, timed
from .system import System

# A worker mostly waits for Redis's fsync, which several can share. Four solo workers beat one
# or two, and a prefork pool of two or four.
WORKERS = 4
FLAGS = ["--pool=solo", "--prefetch-multiplier=16"]
_QUIET = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=warning"]


class CeleryCanvas(System):
    name, is_slow = "Celery canvas", True

    def open(self):
        url = self.keep("Redis", RedisServer(self.folder)).url
        self._app = self.exits.enter_context(celery_app.make_app(url))
        for number in range(WORKERS):
            command = [sys.executable, celery_app.__file__, url, f"--hostname=bench-{number}"]
            self.spawn("worker", [*command, *FLAGS, *_QUIET]).await_log("[queues]")

    def run(self, workload):
        # Like Callstep's pipeline, the canvas is built before the clock starts.
        canvases = [self._canvas(workload, start) for start in range(workload.executions)]
        with timed(workload.steps, self.processes) as sample:
            pending = [canvas.apply_async() for canvas in canvases]
            results = [each.get(DEADLINE_SECONDS, follow_parents=False) for each in pending]
        workload.check(self.name, results)
        return sample

    def _canvas(self, workload, start):
        add_one, total = self._app.tasks["add_one"], self._app.tasks["total"]
        if workload.shape == "fan":
            return chord([add_one.s(n) for n in range(workload.size)], total.s(), app=self._app)
        links = [add_one.s(start), *(add_one.s() for _ in range(workload.size - 1))]
        # A link passes its value on in the next message, so only the last result need be stored.
        for link in links[:-1]:
            link.set(ignore_result=True)
        return chain(*links, app=self._app)

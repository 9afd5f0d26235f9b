"""The floor: what Callstep's two queues and its Redis take, with nothing of Callstep."""

from tests.support.processes import RedisServer, free_port

from . import installing
from .fauxqs import Fauxqs
from .system import System


class Floor(System):
    name, form = "Transport alone", "single"

    @staticmethod
    def install():
        return installing.python_with("floor")

    def open(self):
        redis = self.keep("Redis", RedisServer(self.folder))
        self._fauxqs = self.keep("SQS", Fauxqs(self.folder)).await_log("Listening")
        script, port = [self.install(), installing.HERE / "floor_app.py"], free_port()
        queues = [self._fauxqs.port, *map(self._fauxqs.queue, ("requests", "replies"))]
        self.spawn("handler", [*script, "handle", *queues, self.form])
        worker = self.spawn("worker", [*script, "orchestrate", *queues, redis.port, port])
        self._app = self.connect(worker, port)

    def run(self, workload):
        return self._fauxqs.counted(lambda: self.run_on([self._app], workload))


class PackedFloor(Floor):
    name, form = "Transport alone, replies packed", "packed"

"""Callstep on its real path: every step crosses the request queue and the reply queue."""

from callstep import CallbackStep, Client, CurrentItem, ForEachStep, ParameterInteger, Pipeline
from callstep.clock import wall_clock
from callstep.store import open_store
from tests.support.processes import CALLSTEP, RedisServer, eventually

from .fauxqs import Fauxqs
from .installing import HERE
from .measuring import DEADLINE_SECONDS, timed
from .system import System

HANDLER_CONCURRENCY = 64  # The jobs take no time, so the handler can keep whole batches in hand.
LAST = "last"


def pipeline_of(workload, queue):
    def step(name, handler, **inputs):
        return CallbackStep(name, queue, inputs, {"value": int}, handler=handler)

    def value_of(step):
        return step.properties.Outputs["value"]

    start, size = ParameterInteger("Start", default_value=0), workload.size
    if workload.shape == "chain":
        steps, value = [], start
        for name in [*(f"add-{number}" for number in range(size - 1)), LAST]:
            steps.append(step(name, "add_one", value=value))
            value = value_of(steps[-1])
    elif workload.shape == "fan":
        steps = [step(f"add-{number}", "add_one", value=number) for number in range(size)]
        steps.append(step(LAST, "total", values=[value_of(each) for each in steps]))
    else:
        body = step("add", "add_one", value=CurrentItem())
        loop = ForEachStep("each", iterable_items=list(range(size)), for_each_body=[body])
        values = loop.properties.IterationOutputs[:].add.OutputParameters["value"]
        steps = [loop, step(LAST, "total", values=values)]
    return Pipeline(f"{workload.name}-{size}", parameters=[start], steps=steps)


class Callstep(System):
    name, pool = "Callstep", "threads"

    def __init__(self, workers=1, handlers=True):
        self._workers, self._handlers, self._pipelines = workers, handlers, {}

    def open(self):
        self.redis = self.keep("Redis", RedisServer(self.folder))
        self.fauxqs = self.keep("SQS", Fauxqs(self.folder)).await_log("Listening")
        self.requests = self.fauxqs.queue("requests")
        self.env = {
            "AWS_ENDPOINT_URL": self.fauxqs.url,
            "CALLSTEP_STORE_URL": self.redis.url,
            "CALLSTEP_REPLY_QUEUE_URL": self.fauxqs.queue("replies"),
            # The peers log no line for each step either.
            "CALLSTEP_LOG_LEVEL": "warning",
        }
        self.client, self.store = Client(self.redis.url), open_store(self.redis.url)
        if self._handlers:
            self.add_handler(self.requests)
        self.workers = [
            self.spawn("worker", [*CALLSTEP, "worker"], self.env) for _ in range(self._workers)
        ]
        eventually(lambda: self._workers_alive() == self._workers, what="the workers to report")

    def add_handler(self, queue):
        command = [*CALLSTEP, "handle", HERE / "callstep_handlers.py", "-c", HANDLER_CONCURRENCY]
        command += ["--pool", self.pool]
        return self.spawn("handler", command, self.env | {"BENCH_QUEUE_URL": queue})

    def pipeline(self, workload, queue=None):
        if workload not in self._pipelines:
            self._pipelines[workload] = pipeline_of(workload, queue or self.requests)
            self.client.upsert(self._pipelines[workload])
        return self._pipelines[workload].name

    def start(self, workload, queue=None):
        name = self.pipeline(workload, queue)
        return self.client.start_many(name, [{"Start": n} for n in range(workload.executions)])

    def finish(self, executions):
        for execution in executions:
            execution.wait(timeout=DEADLINE_SECONDS)

    def check(self, workload, executions):
        workload.check(self.name, [execution.outputs(LAST)["value"] for execution in executions])

    def run(self, workload):
        self.pipeline(workload)
        return self.fauxqs.counted(lambda: self._run(workload))

    def _run(self, workload):
        with timed(workload.steps, self.processes) as sample:
            executions = self.start(workload)
            self.finish(executions)
        self.check(workload, executions)
        return sample

    def _workers_alive(self):
        return len(self.store.workers.alive(wall_clock()))


class CallstepOnProcesses(Callstep):
    name, pool = "Callstep, process pool", "processes"

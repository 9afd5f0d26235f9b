"""A stage for the engine's tests: the test plays every handler, and moves the clock itself."""

from types import SimpleNamespace

from callstep import CallbackStep, ConditionEquals, ConditionStep, Pipeline, StepDependency
from callstep.core.executions import Executions, StartOptions
from callstep.core.pipelines import PipelineDetails, Pipelines
from callstep.definition.durations import parse_duration
from callstep.engine.selection import Selection
from callstep.errors import NotFound
from callstep.messages import Reply, ReplyStatus, Request
from callstep.runtime.transports import Transports
from callstep.settings import Settings
from callstep.testing.inline_worker import InlineWorker
from callstep.testing.results import result_of

QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/work"


def call(name, inputs=None, outputs=None, **options):
    return CallbackStep(name, QUEUE, inputs, outputs, **options)


def on(trigger, step):
    """For `depends_on`."""
    return [StepDependency(step, trigger)]


def out(step, name):
    return step.properties.Outputs[name]


def branch(name, value, if_steps=(), else_steps=(), **options):
    conditions = [ConditionEquals(value, True)]
    return ConditionStep(
        name, conditions=conditions, if_steps=if_steps, else_steps=else_steps, **options
    )


class Scene:
    """Every method lets the worker finish what follows, unless it is given `drain=False`."""

    def __init__(self, *steps, parameters=(), on_failure=(), **settings):
        self.sent = []  # (target, request), for queues, functions and tasks alike
        self.objects, self.reads = {}, []
        self.artifacts = set()
        self.refusal = None  # what the queue answers, if not yes
        transports = Transports(
            queue=lambda url: SimpleNamespace(send=lambda messages: self._send(url, messages)),
            invoke=self._call,
            send_task=self._call,
            read_json=self._read,
            artifact_exists=self.artifacts.__contains__,
            digest_artifacts=lambda uris: "unchanged",
        )
        self.worker = InlineWorker(Settings(**settings), transports, lambda: False, None)
        self.operations = Executions(self.worker.committer)
        self.upsert(*steps, parameters=parameters, on_failure=on_failure)

    def upsert(self, *steps, parameters=(), on_failure=()):
        definition = Pipeline("play", parameters, steps=steps, on_failure=on_failure).definition()
        Pipelines(self.worker.committer).upsert("play", definition, PipelineDetails())

    def start(self, parameters=None, drain=True, **options):
        self.sent.clear()
        self.id = self.operations.start("play", parameters, StartOptions(**options)).id
        return self._then(drain)

    def select(self, *steps, outputs=None, source=True):
        selection = Selection(
            steps=steps, source=self.id if source else None, outputs=outputs or {}
        )
        return self.start(selection=selection)

    def stop(self, drain=True):
        self.operations.stop(self.id)
        return self._then(drain)

    def retry(self):
        self.sent.clear()
        self.operations.retry(self.id)
        return self._then(True)

    def advance(self, duration):
        self.worker.advance(parse_duration(duration))
        return self

    def token(self, step):
        """That of the step's latest attempt, ended or not."""
        return self.operations.read(self.id, [step])[1][step].attempts[-1].token

    def reply(self, step, status, token=None, drain=True, **fields):
        """Gives the verdict's name."""
        reply = Reply(token or self.token(step), ReplyStatus(status), **fields)
        verdict, _ = self.operations.reply(reply)
        self._then(drain)
        return verdict.value

    def succeed(self, step, /, **outputs):
        assert self.reply(step, "Succeeded", outputs=outputs) == "accepted"
        return self

    def fail(self, step, reason="it broke", error=None):
        assert self.reply(step, "Failed", reason=reason, error=error) == "accepted"
        return self

    def finish(self, **outputs):
        """Give the same success to every step that waits, until none does."""
        while waiting := self.waiting:
            for step in waiting:
                self.succeed(step, **outputs)
        return self

    @property
    def result(self):
        return result_of(self.worker.committer, self.id)

    @property
    def status(self):
        return self.operations.get(self.id).status.value

    @property
    def statuses(self):
        return self.result.statuses

    @property
    def waiting(self):
        records = self.operations.read(self.id, None)[1]
        return sorted(name for name, record in records.items() if record.open_attempt)

    @property
    def requested(self):
        return [request.step for _, request in self.sent if not request.stopping]

    @property
    def told_to_stop(self):
        return [request.step for _, request in self.sent if request.stopping]

    def __getitem__(self, step):
        return self.result[step]

    def _then(self, drain):
        if drain:
            self.worker.drain()
        return self

    def _send(self, url, messages):
        if not self.refusal:
            self.sent += [(url, Request.parse(each.body, each.attribute)) for each in messages]
        return [self.refusal] * len(messages)

    def _call(self, delivery):
        self.sent.append((delivery.target, delivery.request))

    def _read(self, uri):
        self.reads.append(uri)
        if uri not in self.objects:
            raise NotFound(f"There is no object {uri}.")
        return self.objects[uri]

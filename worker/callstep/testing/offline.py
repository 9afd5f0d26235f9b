"""`run_pipeline`: one execution, with everything outside the engine played in memory."""

import heapq
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from datetime import datetime
from itertools import count
from os import PathLike
from typing import Any

import attrs

from callstep.aws.sqs import Outgoing, Queue
from callstep.client.pipeline import Pipeline
from callstep.core.current import using
from callstep.core.executions import Executions, StartOptions
from callstep.core.pipelines import PipelineDetails, Pipelines
from callstep.core.pools import Pools
from callstep.definition.durations import Duration, parse_duration
from callstep.definition.paths import JOB_SOURCE
from callstep.definition.plan import Plan
from callstep.engine.attempts import open_request
from callstep.engine.tasks import SendRequest
from callstep.errors import CallstepError, InvalidInput, NotFound
from callstep.handlers.handler import AnyHandler
from callstep.handlers.job import run_inline
from callstep.handlers.router import Router
from callstep.handlers.secret_reader import SecretReader
from callstep.handlers.success import with_arguments
from callstep.local.stand_ins import find_stand_in
from callstep.messages import READ_ARGUMENTS, Reply, ReplyStatus, Request
from callstep.phrases import did_you_mean, listed
from callstep.runtime.transports import Transports
from callstep.settings import Settings
from callstep.testing.inline_worker import JOB_QUEUE_URL, InlineWorker, artifact_root_or_scratch
from callstep.testing.isolation import isolated_boto3, isolated_environment
from callstep.testing.jobs import scripted_job
from callstep.testing.results import Result, result_of
from callstep.testing.scripts import Script, Silence, Success, act_for, played


def run_pipeline(
    pipeline: Pipeline,
    parameters: Mapping[str, Any] | None = None,
    *,
    handlers: Iterable[AnyHandler] = (),
    replies: Mapping[str, Script] | None = None,
    objects: Mapping[str, Any] | None = None,
    stop_after: Duration | None = None,
    max_parallel: int | None = None,
    pools: Mapping[str, int] | None = None,
    now: datetime | str | None = None,
    artifact_root: str | PathLike[str] | None = None,
    secrets: Mapping[str, str] | None = None,
) -> Result:
    """Run one execution to its end, however it ends, on a virtual clock.

    A step is answered by its entry in `replies`, or else by one of `handlers`; one that has
    neither raises an error. `objects` maps S3 URIs to the values that `JsonGet` finds there.
    The shell's AWS account and store are hidden, as in embedded mode. `secrets` gives the value of
    each `Secret` by its reference, `pools` the size of each pool, and `now` the time of the start.
    """
    root = artifact_root_or_scratch(artifact_root)
    router, scripts = Router(handlers), replies or {}
    world = _World(router, scripts, objects or {}, root, reader := SecretReader(given=secrets), now)
    committer, clock = world.worker.committer, world.worker.clock
    stop_at = None if stop_after is None else clock.now + parse_duration(stop_after)
    with closing(committer.store), isolated_environment(root), ExitStack() as exits:
        exits.enter_context(using(committer))
        exits.callback(reader.close)
        # Without user code to run, the time that importing botocore takes is saved.
        if router.handlers or _has_function(list(scripts.values())):
            exits.enter_context(isolated_boto3())
        for name, size in (pools or {}).items():
            Pools(committer).set(name, size)
        world.start(pipeline, parameters, max_parallel)
        while world.drain():
            moments = world.worker.next_due(), world.next_reply(), stop_at
            if not any(moments):
                raise InvalidInput("The execution would wait for ever, for a pool with no places.")
            clock.now = min(moment for moment in moments if moment is not None)
            if clock.now == stop_at and world.drain():
                Executions(committer).stop(world.execution)
                stop_at = None
        return result_of(committer, world.execution, world.worker.events)


def _digest_without_s3(uris: list[str]) -> dict[str, str]:
    """Digest a cached step's files. The data sources of a job step do not exist here."""
    return Transports().digest_files([uri for uri in uris if not JOB_SOURCE.fullmatch(uri)])


def _has_function(script: Script) -> bool:
    return any(map(_has_function, script)) if isinstance(script, list | tuple) else callable(script)


@attrs.frozen
class _MemoryQueue(Queue):
    take: Callable[[str, Request], None] = attrs.field(kw_only=True)

    def send(self, messages: Sequence[Outgoing]) -> list[CallstepError | None]:
        for message in messages:
            self.take(self.url, Request.parse(message.body, message.attribute))
        return [None] * len(messages)


class _World:
    """The queues, functions, people and objects around one execution."""

    execution: str
    _plan: Plan

    def __init__(
        self,
        router: Router,
        scripts: Mapping[str, Script],
        objects: Mapping[str, Any],
        artifact_root: str,
        secrets: SecretReader,
        now: datetime | str | None,
    ) -> None:
        transports = Transports(
            queue=lambda url: _MemoryQueue(url, take=self._take_message),
            invoke=self._take_call,
            send_task=self._take_call,
            read_json=self._read_object,
            digest_files=_digest_without_s3,
        )
        self.worker = InlineWorker(
            Settings(job_queue_url=JOB_QUEUE_URL, artifact_root=artifact_root),
            transports,
            self._exchange,
            now,
            runs_schedules=False,
        )
        self._router, self._scripts, self._objects = router, scripts, objects
        self._artifact_root, self._secrets = artifact_root, secrets
        self._executions = Executions(self.worker.committer)
        # Requests wait here, as the worker would turn a test's own errors into failed steps.
        self._requests: deque[tuple[Request, AnyHandler | None]] = deque()
        self._replies: list[tuple[int, int, Reply, Iterator[tuple[int, Reply]]]] = []
        self._order = count()
        self._at_work: set[str] = set()
        self._approvals: set[str] = set()
        self._approvals_seen: set[str] = set()

    def start(
        self, pipeline: Pipeline, parameters: Mapping[str, Any] | None, max_parallel: int | None
    ) -> None:
        committer = self.worker.committer
        Pipelines(committer).upsert(pipeline.name, pipeline.definition(), PipelineDetails())
        options = StartOptions(max_parallel=max_parallel)
        head = self._executions.start(pipeline.name, parameters, options)
        self.execution, self._plan = head.id, committer.plan(head)
        steps = self._plan.steps
        self._approvals = {name for name, planned in steps.items() if planned.kind.asks_person}
        callers = [name for name, planned in steps.items() if planned.kind.calls_out]
        for name in self._scripts:
            if name not in callers and (name in steps or not self._plan.has(name)):
                raise InvalidInput(
                    f"replies= names '{name}', and the steps that take a reply are: "
                    f"{listed(callers)}.{did_you_mean(name, callers)}"
                )

    def drain(self) -> bool:
        """Whether the execution still runs afterwards."""
        self.worker.drain()
        return not self._executions.get(self.execution).status.ended

    def next_reply(self) -> int | None:
        return self._replies[0][0] if self._replies else None

    def _take_message(self, url: str, request: Request) -> None:
        self._requests.append((request, self._router.find(url, request)))

    def _take_call(self, task: SendRequest) -> None:
        self._requests.append((task.request, find_stand_in(self._router.handlers, task)))

    def _read_object(self, uri: str) -> Any:
        if uri not in self._objects:
            raise NotFound(f"There is no object {uri}; objects= has: {listed(self._objects)}.")
        return json.loads(json.dumps(self._objects[uri]))

    def _exchange(self) -> bool:
        """Timeouts wait for this, so every reply that is due gets in before them."""
        if not self._requests:
            self._find_approvals()
        busy = bool(self._requests)
        while self._requests:
            self._answer(*self._requests.popleft())
        while self._replies and self._replies[0][0] <= self.worker.clock.now:
            _, _, reply, rest = heapq.heappop(self._replies)
            if reply.token in self._at_work:
                self._send(attrs.evolve(reply, ran_with={READ_ARGUMENTS: "by a script"}))
                self._schedule(rest, reply.token)
                busy = True
        return busy

    def _find_approvals(self) -> None:
        if not self._approvals:
            return
        executions = self.worker.committer.store.executions
        waiting = (step for (_, step), _ in executions.waiting(executions.count_waiting()))
        names = [name for name in waiting if self._plan.locate(name)[0].name in self._approvals]
        head, records = self._executions.read(self.execution, names)
        for name, record in records.items():
            request = open_request(head, record, self._plan.locate(name)[0])
            if request.token not in self._approvals_seen:
                self._approvals_seen.add(request.token)
                self._take_message("", request)

    def _answer(self, request: Request, handler: AnyHandler | None) -> None:
        if request.stopping:
            if request.token in self._at_work:
                self._at_work.remove(request.token)
                self._send(Reply(request.token, ReplyStatus.STOPPED))
            return
        step = request.step or ""
        scripted = step if step in self._scripts else self._plan.locate(step)[0].name
        if scripted in self._scripts:
            request = with_arguments(request, self._artifact_root)
            act = act_for(self._scripts[scripted], request)
            if (planned := self._plan.locate(step)[0]).kind.job and isinstance(act, Success):
                properties, files = scripted_job(planned, request, act.outputs)
                act = attrs.evolve(act, outputs=properties)
                self._objects = {**self._objects, **files}
            if act != Silence():
                self._schedule(played(act, request, self.worker.clock.now), request.token)
        elif handler:
            self._run(handler, request)
        else:
            loaded = listed([each.name for each in self._router.handlers])
            raise InvalidInput(
                f"Nothing answers step '{step}'. Pass handlers= a handler named "
                f"'{request.handler or scripted}' for its queue (given: {loaded}), or script it: "
                f"replies={{'{scripted}': {{…}}}}."
            )

    def _run(self, handler: AnyHandler, request: Request) -> None:
        root = self._artifact_root
        reply = run_inline(
            handler, request, artifact_root=root, heartbeat=self._send, secrets=self._secrets
        )
        if not reply:
            raise InvalidInput(
                f"Handler '{handler.name}' deferred its reply, and nothing here would send it. "
                f"Script step '{request.step}' in replies=, or test it with a Kit."
            )
        self._send(reply)

    def _schedule(self, replies: Iterator[tuple[int, Reply]], token: str) -> None:
        """One reply at a time, since a week of heartbeats may be cut short."""
        if upcoming := next(replies, None):
            self._at_work.add(token)
            heapq.heappush(self._replies, (upcoming[0], next(self._order), upcoming[1], replies))
        else:
            self._at_work.discard(token)

    def _send(self, reply: Reply) -> None:
        self._executions.reply(reply)

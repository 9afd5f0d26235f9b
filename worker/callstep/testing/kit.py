"""`Kit`: the worker and handlers on moto's SQS, driven by the test itself."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from datetime import datetime
from os import PathLike
from typing import Any, Self
from unittest.mock import patch

import attrs

from callstep.aws.clients import Refused, client
from callstep.aws.sources import split_uri
from callstep.aws.sqs import Queue, Received, create_queue
from callstep.client.execution import Execution
from callstep.clock import Clock
from callstep.core.current import using
from callstep.core.executions import Executions
from callstep.definition.durations import Duration, parse_duration
from callstep.engine.attempts import open_request
from callstep.engine.records import StepStatus
from callstep.engine.tasks import SendRequest
from callstep.errors import Conflict, InvalidInput, WaitTimeout
from callstep.handlers.handler import AnyHandler
from callstep.handlers.job import run_inline
from callstep.handlers.reply_sender import is_moot, send_replies
from callstep.handlers.router import Router
from callstep.handlers.secret_reader import SecretReader
from callstep.local.stand_ins import StandIns, find_stand_in
from callstep.messages import Reply, ReplyStatus, Request
from callstep.phrases import listed
from callstep.runtime.transports import Transports
from callstep.settings import Settings
from callstep.testing.inline_worker import JOB_QUEUE_URL, InlineWorker, artifact_root_or_scratch
from callstep.testing.isolation import isolated_boto3, isolated_environment
from callstep.testing.jobs import scripted_job
from callstep.testing.results import Result, result_of
from callstep.times import to_datetime

_REPLY_QUEUE = "callstep-replies"
_UNDER_WAY = (StepStatus.EXECUTING, StepStatus.STOPPING)


class Kit:
    """A context manager, for use inside moto's `mock_aws`; outside one, it starts its own.

    While it is active, `Pipeline`, `Client()` and boto3's `send_pipeline_execution_step_*` act on
    its store. Nothing moves until `drain()` or `advance()` is called. With `reply_queue=False`,
    requests name no reply queue, so handlers answer through boto3 as they would on SageMaker.
    The shell's AWS account and store are hidden, as in embedded mode. `secrets` gives the value of
    each `Secret` by its reference. The virtual clock starts at `now`, or else at the real time.
    """

    reply_queue_url: str | None = None
    job_queue_url = JOB_QUEUE_URL

    def __init__(
        self,
        handlers: Iterable[AnyHandler] = (),
        *,
        reply_queue: bool = True,
        store_url: str | None = None,
        namespace: str = "callstep",
        artifact_root: str | PathLike[str] | None = None,
        secrets: Mapping[str, str] | None = None,
        now: datetime | str | None = None,
    ) -> None:
        self._secrets, self._starts_at = SecretReader(given=secrets), now
        self._router, self._has_reply_queue = Router(handlers), reply_queue
        self._root = artifact_root_or_scratch(artifact_root)
        self._settings = Settings(
            store_url=store_url,
            namespace=namespace,
            artifact_root=self._root,
            job_queue_url=JOB_QUEUE_URL,
        )
        self._exits = ExitStack()
        self._active: InlineWorker | None = None
        self._served: dict[str, Queue] = {}

    def __enter__(self) -> Self:
        from moto import mock_aws

        from callstep.local.moto_sqs import call_in_process, patch_queues

        patch_queues()
        with ExitStack() as exits:
            exits.enter_context(isolated_environment(self._root))
            exits.enter_context(isolated_boto3())
            exits.enter_context(mock_aws())
            # Going through moto's HTTP layer would be most of the time of a long test.
            exits.enter_context(patch("callstep.aws.sqs.call_sqs", call_in_process))
            exits.callback(self._secrets.close)
            self._start(exits)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._active = None
        self._exits.close()

    @property
    def now(self) -> datetime:
        """The time on the virtual clock, in UTC."""
        return to_datetime(self._worker.clock.now)

    def drain(self) -> None:
        """Send requests, run the handlers and take replies, until nothing more can happen now."""
        self._worker.drain()
        self._worker.clock.now += 1  # What the test does next is then listed as later.

    def advance(self, duration: Duration) -> None:
        """Let virtual time pass, draining at each timeout, retry and due time on the way."""
        self._worker.advance(parse_duration(duration))

    def receive(self, queue_url: str) -> list[dict[str, Any]]:
        """Drain, then take every request off a queue and give the bodies."""
        self.drain()
        return [json.loads(message.body) for message in _emptying(Queue(queue_url))]

    def token(self, execution: Execution, step: str) -> str:
        """The token of a step that waits for a reply, such as an approval."""
        return Executions(self._worker.committer).token_of(execution.id, step)

    def finish_job(
        self, execution: Execution, step: str, properties: Mapping[str, Any] | None = None
    ) -> None:
        """Let a waiting job step succeed. Properties that follow from its request are filled in."""
        self.drain()
        committer = self._worker.committer
        executions = Executions(committer)
        executions.token_of(execution.id, step)  # It refuses a step that does not wait.
        head, records = executions.read(execution.id, [step])
        if not (planned := committer.plan(head).locate(step)[0]).kind.job:
            raise InvalidInput(f"Step '{step}' is a {planned.kind.type} step, and no job step.")
        request = open_request(head, records[step], planned)
        outputs, files = scripted_job(planned, request, properties or {})
        for uri, content in files.items():
            bucket, key = split_uri(uri)
            client("s3", "us-east-1").create_bucket(Bucket=bucket)
            client("s3").put_object(Bucket=bucket, Key=key, Body=json.dumps(content))
        executions.reply(Reply(request.token, ReplyStatus.SUCCEEDED, outputs=outputs))

    def result(self, execution: Execution) -> Result:
        """Drain, then give the execution and its steps as they stand."""
        self.drain()
        return result_of(self._worker.committer, execution.id, self._worker.events)

    @property
    def events(self) -> list[dict[str, Any]]:
        """Drain, then give every event so far, oldest first, as a webhook would have got it."""
        self._worker.drain()
        return list(self._worker.events)

    @property
    def _worker(self) -> InlineWorker:
        if self._active is None:
            raise Conflict("A Kit works only inside its block: `with Kit(…) as kit:`.")
        return self._active

    def _start(self, exits: ExitStack) -> None:
        from callstep.testing.sagemaker import routed_callbacks  # It imports botocore.

        root = self._settings.artifact_root_or_local
        self._served = {url: _ensured(Queue(url)) for url in self._router.queues}
        self.reply_queue_url = create_queue(_REPLY_QUEUE).url if self._has_reply_queue else None
        stand_ins = StandIns(self._router.handlers, root)
        transports = Transports(
            reply_queue_url=self.reply_queue_url,
            queue=self._queue,
            invoke=stand_ins.invoke,
            send_task=lambda task: _run_task(stand_ins, task),
        )
        settings = attrs.evolve(self._settings, reply_queue_url=self.reply_queue_url)
        worker = InlineWorker(settings, transports, self._exchange, self._starts_at)
        worker.committer.store.cache.note_loaded(self._router.code, worker.clock())
        worker.committer.before_wait = self._end_or_refuse
        exits.enter_context(closing(worker.committer.store))
        exits.enter_context(using(worker.committer))
        exits.enter_context(routed_callbacks(worker.committer))
        # `send_reply` reads this. `isolated_environment` restores it.
        os.environ["CALLSTEP_REPLY_QUEUE_URL"] = self.reply_queue_url or ""
        self._active = worker

    def _end_or_refuse(self, execution: str) -> None:
        """`wait()` would otherwise wait for ever, as nothing runs in the background."""
        self.drain()
        if not Executions(self._worker.committer).get(execution).status.ended:
            steps = result_of(self._worker.committer, execution).steps
            waiting = [name for name, step in steps.items() if step.status in _UNDER_WAY]
            where = f"at {listed(waiting)}" if waiting else "for the steps of other executions"
            raise WaitTimeout(
                f"Execution {execution} cannot end by itself: it waits {where}. "
                "Answer those steps, or let time pass with kit.advance()."
            )

    def _queue(self, url: str) -> Queue:
        if url == self.reply_queue_url:
            return _RestampedQueue(url, clock=lambda: self._worker.clock.now)
        if url == JOB_QUEUE_URL:
            _ensured(Queue(url))
        if url not in self._served and self._router.on(url):
            self._served[url] = _ensured(Queue(url))
        return Queue(url)

    def _exchange(self) -> bool:
        busy = False
        for queue in list(self._served.values()):
            for message in _emptying(queue):
                self._handle(queue, Request.parse(message.body, message.attribute))
                busy = True
        return busy

    def _handle(self, queue: Queue, request: Request) -> None:
        def send(reply: Reply) -> None:
            if (error := send_replies([(request, reply)])[0]) and not is_moot(error):
                raise error

        root = self._settings.artifact_root_or_local
        route = self._router.route(queue.url, request)
        if (request.cancels_deferred_work or not request.stopping) and (
            reply := run_inline(
                route, request, artifact_root=root, heartbeat=send, secrets=self._secrets
            )
        ):
            send(reply)


@attrs.frozen
class _RestampedQueue(Queue):
    """Gives messages the virtual time, since moto stamps them by the real clock."""

    _clock: Clock = attrs.field(kw_only=True)

    def receive(self, *options: Any, **named: Any) -> list[Received]:
        messages = Queue.receive(self, *options, **named)
        return [attrs.evolve(message, sent_at=self._clock()) for message in messages]


def _run_task(stand_ins: StandIns, task: SendRequest) -> Reply | None:
    if task.request.stopping:
        return None
    if find_stand_in(stand_ins.handlers, task) is None:
        raise Refused(
            f"No handler stands in for task {task.target}. "
            f'Give the Kit one with @handler(name="{task.target}").'
        )
    return stand_ins.invoke(task)


def _ensured(queue: Queue) -> Queue:
    """A handler's queue is made if the test has not made it."""
    sqs = client("sqs", queue.region)
    try:
        sqs.get_queue_url(QueueName=queue.name)
    except sqs.exceptions.QueueDoesNotExist:
        kind = {"FifoQueue": "true"} if queue.name.endswith(".fifo") else {}
        sqs.create_queue(QueueName=queue.name, Attributes=kind)
    return queue


def _emptying(queue: Queue) -> Iterator[Received]:
    while messages := queue.receive():
        queue.delete([message.receipt for message in messages])
        yield from messages

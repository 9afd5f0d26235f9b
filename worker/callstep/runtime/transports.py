"""Performs outbox tasks, and says what became of each. It changes nothing in the store."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import attrs

from callstep import jsontext, logs
from callstep.aws import functions, objects
from callstep.aws.clients import Refused, Throttled, never_arrived
from callstep.aws.sqs import Outgoing, Queue
from callstep.definition.paths import follow, parse_json_path
from callstep.definition.types import StepExceptionTypeEnum
from callstep.engine.events import (
    LookupEnded,
    OutputsDigested,
    ReplyReceived,
    RequestRefused,
    StepEvent,
)
from callstep.engine.resolver import fetched_key
from callstep.engine.tasks import (
    Channel,
    CheckArtifacts,
    DigestInputs,
    DigestOutputs,
    OutboxTask,
    ReadObject,
    ReadOutputs,
    SendRequest,
)
from callstep.errors import CallstepError, InvalidInput, Unreachable
from callstep.messages import MAX_MESSAGE_BYTES, Reply, ReplyStatus
from callstep.phrases import listed
from callstep.runtime.artifact_root import ArtifactRoot
from callstep.runtime.receivers import Receiver


@attrs.define
class Performed:
    """What became of a batch of tasks."""

    events: list[StepEvent] = attrs.Factory(list)  # to be committed first
    done: list[OutboxTask] = attrs.Factory(list)  # these then leave the outbox
    later: list[OutboxTask] = attrs.Factory(list)  # these are tried again
    unsent: list[OutboxTask] = attrs.Factory(list)  # those of them that surely had no effect
    fault: Unreachable | None = None  # why they must be

    def finish(self, task: OutboxTask, event: StepEvent | None = None) -> None:
        self.done.append(task)
        self.events += filter(None, [event])

    def fail(self, task: OutboxTask, error: CallstepError) -> None:
        """Have a task tried again if its fault may pass, and otherwise tell its step."""
        kind = StepExceptionTypeEnum.SERVICE_FAULT
        if isinstance(error, Unreachable):
            if isinstance(error, Throttled):
                kind = StepExceptionTypeEnum.THROTTLING
            reported = task.reported_faults if isinstance(task, SendRequest) else ()
            if kind not in reported:
                self.later.append(task)
                self.unsent += [task] * never_arrived(error)
                self.fault = error
                return
        where = task.execution, task.step
        if isinstance(task, ReadOutputs):
            failed = Reply(
                task.reply.token,
                ReplyStatus.FAILED,
                reason=f"Its stored outputs could not be read. {error}",
                error=StepExceptionTypeEnum.BAD_OUTPUT,
                sent_at=task.reply.sent_at,
            )
            self.finish(task, ReplyReceived(*where, failed))
        elif isinstance(task, DigestOutputs):
            self.finish(task, OutputsDigested(*where, task.attempt, problem=str(error)))
        elif not isinstance(task, SendRequest):
            self.finish(task, LookupEnded(*where, task.id, problem=str(error)))
        elif task.request.stopping:
            # The grace period ends the step all the same, and a control queue may well be gone.
            logs.event("stopping.undeliverable", str(error), execution=where[0], step=where[1])
            self.finish(task)
        else:
            reason = f"Its request could not be delivered. {error}"
            is_lost = isinstance(error, Unreachable) and not never_arrived(error)
            self.finish(task, RequestRefused(*where, task.request.token, reason, kind, is_lost))


def _invoke(task: SendRequest) -> Reply | None:
    return functions.invoke(task.target, task.request)


def _no_task_broker(task: SendRequest) -> Reply | None:
    raise Refused("A CeleryStep needs CALLSTEP_TASK_BROKER_URL to be set on the workers.")


def _artifact_exists(uri: str) -> bool:
    from callstep.artifacts import exists

    return exists(uri)


def _digest_files(uris: list[str]) -> dict[str, str]:
    from callstep.artifacts.fingerprint import digest_files

    return digest_files(uris)


def _digest_artifacts(uris: list[str]) -> str:
    from callstep.artifacts.fingerprint import digest_artifacts

    return digest_artifacts(uris)


@attrs.frozen(kw_only=True)
class Transports:
    """Performs tasks through its fields, which embedded mode and the test kits replace.

    Each may raise `Unreachable`, to be tried again, or another `CallstepError`, to fail the step.
    `invoke` and `send_task` give the reply, or None if it will come another way.
    """

    reply_queue_url: str | None = None  # named in each request; None if replies come by HTTP
    queue: Callable[[str], Queue] = Queue  # opens a queue by its URL
    invoke: Callable[[SendRequest], Reply | None] = _invoke  # calls a Lambda function
    send_task: Callable[[SendRequest], Reply | None] = _no_task_broker  # sends a Celery task
    read_json: Callable[[str], Any] = objects.read_json  # reads from S3 for a JsonGet
    artifact_exists: Callable[[str], bool] = _artifact_exists  # checks a cached artifact
    # Checks a cached step's input files.
    digest_files: Callable[[list[str]], dict[str, str]] = _digest_files
    digest_artifacts: Callable[[list[str]], str] = _digest_artifacts  # and its outputs
    receivers: Sequence[Receiver] = ()  # of notifications, beside those in the settings
    store_id: Callable[[], str | None] = lambda: None  # the worker sets it
    root: ArtifactRoot = attrs.Factory(ArtifactRoot)  # the worker sets it, from its settings

    def perform(self, tasks: Sequence[OutboxTask]) -> Performed:
        """Perform tasks that all come from one lane."""
        performed = Performed()
        if requests := [it for it in tasks if isinstance(it, SendRequest) and it.channel == "sqs"]:
            self._send(requests, performed)
            return performed
        for task in tasks:
            try:
                performed.finish(task, self._perform_one(task))
            except CallstepError as error:
                performed.fail(task, error)
            except Exception as error:  # It would only happen again, and the step would hang.
                logs.unexpected("An outbox task failed.", execution=task.execution, step=task.step)
                performed.fail(task, CallstepError(f"The worker met {error!r}."))
        return performed

    def _send(self, tasks: list[SendRequest], performed: Performed) -> None:
        ready = []
        for task in tasks:
            try:
                ready.append((task, self._message(task)))
            except CallstepError as problem:
                performed.fail(task, problem)
        errors = self.queue(tasks[0].target).send([it for _, it in ready]) if ready else []
        for (task, _), error in zip(ready, errors, strict=True):
            if error:
                performed.fail(task, error)
            else:
                performed.finish(task)

    def _message(self, task: SendRequest) -> Outgoing:
        request = attrs.evolve(
            task.request,
            reply_queue_url=self.reply_queue_url,
            reply_group=self.reply_queue_url and self.store_id(),
            message_folder=self.root.message_folder,
        )
        if request.start_seconds and not self.reply_queue_url:
            _warn_of_no_heartbeats(request.pipeline, request.handler)
        group = f"{request.token}-{request.status}"
        # A FIFO queue would drop a deliberate resend that reused the id.
        deduplication = f"{group}-{task.resends}" if task.resends else group
        message = Outgoing(request.body(), group, deduplication, request.attribute())
        if message.size <= MAX_MESSAGE_BYTES:
            return message
        request = self.root.store_arguments(request, message.size)
        return Outgoing(request.body(), group, deduplication, request.attribute())

    def _perform_one(self, task: OutboxTask) -> StepEvent | None:
        found, key = None, ""
        match task:
            case SendRequest():
                reply = (self.invoke if task.channel is Channel.LAMBDA else self.send_task)(task)
                return ReplyReceived(task.execution, task.step, reply) if reply else None
            case ReadObject():
                found, key = self._read(task.uri, task.path), fetched_key(task.uri, task.path)
            case CheckArtifacts():
                self._check_artifacts(task.uris, task.digest)
            case DigestOutputs():
                digest = self._digest_outputs(task.uris)
                return OutputsDigested(task.execution, task.step, task.attempt, task.code, digest)
            case ReadOutputs():
                reply = self.root.with_outputs(task.execution, task.reply)
                return ReplyReceived(task.execution, task.step, reply)
            case DigestInputs():
                found = self._digest(task.uris)
        return LookupEnded(task.execution, task.step, task.id, found, key=key)

    def _read(self, uri: str, path: str) -> Any:
        read = self.read_json if uri.startswith("s3://") else self.root.read_json
        value = follow(read(uri), parse_json_path(path), uri)
        jsontext.check_depth(value, f"The value at {path} in {uri}")
        try:
            jsontext.dumps(value)
        except ValueError:
            raise InvalidInput(f"The value at {path} in {uri} has a NaN or an infinity.") from None
        return value

    def _check_artifacts(self, uris: list[str], digest: str) -> None:
        for uri in uris:
            with suppress(CallstepError, OSError):  # Running the step again is always safe.
                if self.artifact_exists(uri):
                    continue
            raise InvalidInput(f"The cached artifact {uri} is gone, or out of the worker's reach.")
        if not digest:
            raise InvalidInput("The cache entry does not say what its artifacts held.")
        if self._digest_outputs(uris) != digest:
            raise InvalidInput(f"A cached artifact has changed since the success: {listed(uris)}.")

    def _digest_outputs(self, uris: list[str]) -> str:
        try:
            return self.digest_artifacts(uris)
        except (CallstepError, OSError) as error:
            raise InvalidInput(f"The worker cannot check its artifacts. {error}") from None

    def _digest(self, uris: list[str]) -> dict[str, str]:
        try:
            return self.digest_files(uris)
        except (CallstepError, OSError) as error:
            raise InvalidInput(f"The worker cannot check its input files. {error}") from None


@lru_cache(1000)
def _warn_of_no_heartbeats(pipeline: str | None, handler: str | None) -> None:
    message = (
        "A step has a StartTimeout, but without CALLSTEP_REPLY_QUEUE_URL no heartbeat can arrive. "
        "It will time out unless its reply comes within that time."
    )
    logs.event("step.no-heartbeats", message, logging.WARNING, pipeline=pipeline, handler=handler)

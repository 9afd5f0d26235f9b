"""Runs one request through its handler: its heartbeats, its stop and its reply.

Every way of running a handler uses `Job`. Nothing here knows how the request came.
"""

import inspect
import logging
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from enum import Enum, auto
from typing import Any

import attrs

from callstep import logs
from callstep.artifacts.workspace import Workspace
from callstep.definition.types import StepExceptionTypeEnum
from callstep.engine.casts import BadValue
from callstep.errors import InvalidInput
from callstep.handlers import secret_masks
from callstep.handlers.capture import replaced_streams, uncaptured
from callstep.handlers.context import (
    Context,
    NamedFailure,
    Stopped,
    context_for,
    directory_if_made,
    keep_out_of_reference,
    lend_directory,
    pipeline_of,
    run_coroutine,
    set_heartbeat_hook,
)
from callstep.handlers.failures import LONGEST_TEXT, masked, reason_for, reportable, traceback_of
from callstep.handlers.handler import AnyHandler, code_of, signature_of
from callstep.handlers.job_log import JobLog
from callstep.handlers.on_stop import call_on_stop
from callstep.handlers.outputs import BadOutput, OutputWriter
from callstep.handlers.router import Route
from callstep.handlers.secret_forms import revealing_forms
from callstep.handlers.secret_reader import SecretReader, with_secrets
from callstep.handlers.success import success, with_arguments
from callstep.messages import Reply, ReplyStatus, Request, class_names
from callstep.phrases import shortened
from callstep.randomness import random_hex

UNASKED_STOP = "Its handler stopped."
_PROGRESS_SECONDS = 1.0
HEARTBEAT_SECONDS = 60.0
_SLOWEST_PROGRESS_SECONDS = 10.0
# The worker decides when time is up. Our clock may be a little ahead of its own.
_CLOCK_SLACK_SECONDS = 1.0
_UNSAFE_IN_A_PATH = re.compile(r"[^A-Za-z0-9_-]")


class StopReason(Enum):
    STOP = auto()
    DEADLINE = auto()
    SHUTDOWN = auto()


class Job:
    """What a handler does for one request. Times are those of `time.monotonic()`."""

    def __init__(self, request: Request, can_heartbeat: bool = False) -> None:
        self.request, self.context = request, context_for(request)
        self.started_at: float | None = None
        self.ended = self.deferred = self._can_cancel = False
        self.stop_reason: StopReason | None = None
        self.stop_requested_at = math.inf
        self.reference: str | None = None  # set if it deferred work that its handler can cancel
        self.offered_reference: str | None = None  # the same, while its handler still runs
        self.log: JobLog | None = None  # set if its output is sent to the worker
        self.delivery: str | None = None  # set by a process that keeps up its heartbeats
        self.host: str | None = None  # of that process
        self.seconds_in_child: float | None = None  # without the wait for that child
        self.was_heard = False  # whether a heartbeat has named the delivery
        self._can_heartbeat = can_heartbeat or bool(request.reply_queue_url)
        self._last_beat: Reply | None = Reply(request.token, ReplyStatus.HEARTBEAT)
        self._last_beat_at = 0.0

    def request_stop(self, why: StopReason) -> None:
        self.stop_reason = self.stop_reason or why
        self.context.shutting_down = self.stop_reason is StopReason.SHUTDOWN
        self.stop_requested_at = min(self.stop_requested_at, time.monotonic())
        self.context.stopping.set()

    def begin(self, announce: bool = False) -> Reply | None:
        """Start the clock. Give the first heartbeat, if asked or if the step's timeouts need it."""
        first, is_wanted = None, announce or awaits_heartbeats(self.request)
        if is_wanted and self._can_heartbeat and not self.stop_reason:
            first = self._last_beat = self._heartbeat()
            self.was_heard = True
        self.started_at = self._last_beat_at = time.monotonic()
        return first

    def run(
        self, route: Route, artifact_root: str | None, secrets: SecretReader | None = None
    ) -> Reply | None:
        """Call the handler. Give None if it deferred its reply, or a shutdown cut it short."""
        reply: Reply | None
        if self.stop_reason and (isinstance(route, str) or not route.resumes):
            reply = Reply(self.request.token, ReplyStatus.STOPPED)
        elif isinstance(route, str):
            reply = failure(self.request, route, "Callstep.NO_HANDLER")
        elif isinstance(values := read_secrets(self.request, secrets), Reply):
            reply = values
        else:
            self._can_cancel = route.on_stop is not None
            with replaced_streams() if secret_masks.any_known() else nullcontext():
                reply = _call(route, self.request, self.context, artifact_root, values)
            self.note_reference()
            self.reference = self.offered_reference if reply is None else None
        return self.end(reply, deferred=reply is None)

    def note_reference(self) -> None:
        if self._can_cancel and self.context.deferred:
            self.offered_reference = self.context.reference or ""

    def end(self, reply: Reply | None, deferred: bool = False) -> Reply | None:
        """Note that the handler has ended, here or in a child, and give the reply to send."""
        self.note_reference()
        is_called_off = self.stop_reason in (StopReason.STOP, StopReason.DEADLINE)
        if is_called_off and self.offered_reference is not None:  # However the handler ended.
            self.reference, deferred = self.offered_reference, True
        self.ended, self.deferred = True, deferred
        if self.reference is not None:  # The worker must learn of the work, to have it cancelled.
            return None
        # The worker knows of neither reason, and would take half-done work for a success.
        if self.stop_reason is StopReason.SHUTDOWN:
            return None
        if self.stop_reason is StopReason.DEADLINE:
            reason = f"The attempt timed out: its deadline was {self.request.deadline}."
            if self.request.stopping:
                reason = "Its on_stop function did not end in time."
            return failure(self.request, reason, StepExceptionTypeEnum.TIMEOUT)
        return reply

    def watch_deadline(self) -> None:
        """Stop the job if its step has timed out."""
        deadline = self.context.deadline.timestamp() if self.context.deadline else math.inf
        if not self.ended and time.time() > deadline + _CLOCK_SLACK_SECONDS:
            self.request_stop(StopReason.DEADLINE)

    def age(self, now: float) -> float:
        return 0 if self.started_at is None else now - self.started_at

    def heartbeat_due(self, now: float, control_queue_url: str | None = None) -> Reply | None:
        """Give the heartbeat to send now, if there is news or the last one is getting old."""
        if self.started_at is None or self.ended or not self._can_heartbeat:
            return None
        silence = now - self._last_beat_at
        # Naming the control queue for an attempt that is stopping only asks to be told again.
        beat = self._heartbeat(None if self.stop_reason is StopReason.STOP else control_queue_url)
        longest = min(HEARTBEAT_SECONDS, (self.request.heartbeat_seconds or float("inf")) / 3)
        if silence < longest and not self._is_news(beat, silence, now - self.started_at):
            return None
        self._last_beat, self._last_beat_at, self.was_heard = beat, now, True
        return beat

    def last_heartbeat(self) -> Reply | None:
        """Give what the worker has yet to learn of a job that has ended, if anything."""
        beat = self._heartbeat()
        # Another thread may be making the first heartbeat just now.
        may_be_known = self.was_heard or self.age(time.monotonic()) >= _PROGRESS_SECONDS
        if self.deferred and (self.reference is not None or (may_be_known and self.delivery)):
            beat = attrs.evolve(beat, deferred=True, reference=self.reference)
        else:
            beat = attrs.evolve(beat, delivery=None, host=None)
        return beat if self._can_heartbeat and beat != self._last_beat else None

    def bare_heartbeat(self, **fields: Any) -> Reply:
        """Make a heartbeat that names this delivery, and has only the given fields."""
        named = {"delivery": self.delivery, "host": self.host, **fields}
        return Reply(self.request.token, ReplyStatus.HEARTBEAT, **named)

    def _heartbeat(self, control_queue_url: str | None = None) -> Reply:
        return self.bare_heartbeat(
            progress=self.context.progress,
            message=reportable(self.context.message, self.context.token),
            control_queue_url=control_queue_url,
        )

    def heartbeat_was_lost(self) -> None:
        self._last_beat = None

    def _is_news(self, beat: Reply, silence: float, age: float) -> bool:
        last = self._last_beat
        if beat == last or silence < _PROGRESS_SECONDS:
            return False
        if last is None or beat.control_queue_url != last.control_queue_url:
            return True
        # Nobody watches a week-long job by the second, and each heartbeat is a commit.
        return silence >= min(age / 60, _SLOWEST_PROGRESS_SECONDS)


def run_inline(
    route: Route,
    request: Request,
    *,
    artifact_root: str | None,
    heartbeat: Callable[[Reply], None],
    secrets: SecretReader | None = None,
) -> Reply | None:
    """Run a job in this thread, which also sends its heartbeats. None means that it deferred."""

    def send(beat: Reply | None) -> None:
        if beat:
            heartbeat(beat)

    job = Job(request, can_heartbeat=True)
    set_heartbeat_hook(job.context, lambda: send(job.heartbeat_due(time.monotonic())))
    send(job.begin())
    reply = job.run(route, artifact_root, secrets)
    send(job.last_heartbeat())
    return reply


def read_secrets(request: Request, secrets: SecretReader | None) -> dict[str, str] | Reply:
    """Give the values of a request's secrets, or the failure that says why there are none."""
    try:
        return (secrets or SecretReader()).read(request) if request.secrets else {}
    except NamedFailure as error:
        return failure(request, error.reason, error.error)


class BadInput(InvalidInput):
    """A request's arguments do not fit its handler."""


def _call(
    handler: AnyHandler,
    request: Request,
    context: Context,
    artifact_root: str | None,
    secrets: Mapping[str, str],
) -> Reply | None:
    """Call the handler, and turn however it ends into a reply that can be sent."""
    try:
        with workspace_for(request, artifact_root, handler.name) as workspace:
            request = with_arguments(request, artifact_root)
            lend_directory(context, lambda: workspace.directory)
            if request.cache is not None:  # A ticket carries this, for a reply that comes later.
                request.cache["code"] = code_of(handler)
            revealing = [form for value in secrets.values() for form in revealing_forms(value)]
            keep_out_of_reference(context, revealing)
            given = _arguments(handler, with_secrets(request, secrets), context, workspace)
            if request.stopping:
                result = handler.on_stop and call_on_stop(handler.on_stop, handler, given, context)
            else:
                result = handler.function(**given)
            if inspect.isawaitable(result):
                result = run_coroutine(result, context.stopping)
            if request.stopping:
                return Reply(request.token, ReplyStatus.STOPPED)
            if context.deferred:
                return None
            declared = {**signature_of(handler).outputs, **(request.outputs or {})}
            writer = OutputWriter(
                workspace.publish, declared, directory_if_made(context), revealing
            )
            outputs = writer.outputs(result)
            return success(request, outputs, artifact_root, signature_of(handler).default_files)
    except Stopped:
        reason = None if context.stopping.is_set() else UNASKED_STOP
        return Reply(request.token, ReplyStatus.STOPPED, reason=reason)
    except NamedFailure as error:
        return failure(request, error.reason, error.error)
    except BadInput as error:
        return failure(request, str(error), "Callstep.BAD_INPUT")
    except BadOutput as error:
        return failure(request, str(error), StepExceptionTypeEnum.BAD_OUTPUT)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # Scripts call sys.exit(), and that is the step's failure too.
        return failure(request, reason_for(error), type(error).__name__, error)


def failure(request: Request, reason: str, error: str, cause: BaseException | None = None) -> Reply:
    """Log a failure, and give the reply that reports it."""
    reply = Reply(
        request.token,
        ReplyStatus.FAILED,
        reason=masked(reason, request.token),
        error=str(error),
        error_classes=class_names(type(cause)) if cause else None,
        traceback=traceback_of(cause, request.token) if cause else None,
    )
    log_failure(request, reply)
    return reply


def log_failure(request: Request, reply: Reply) -> None:
    message = f"{reply.reason}\n{shortened(reply.traceback or '', 4 * LONGEST_TEXT)}".strip()
    with uncaptured():  # The reply brings the traceback to the job's log.
        logs.event("handler.failed", message, logging.WARNING, **log_fields(request))


def awaits_heartbeats(request: Request) -> bool:
    return bool(request.start_seconds or request.heartbeat_seconds)


def log_fields(request: Request) -> dict[str, object]:
    fields = {
        "pipeline": pipeline_of(request),
        "execution": request.execution_arn.rpartition("/")[2],
        "step": request.step,
        "attempt": request.attempt,
    }
    return {key: value for key, value in fields.items() if value}


def workspace_for(request: Request, artifact_root: str | None, default_step: str) -> Workspace:
    """Make a job's workspace. Each has its own location, since a request can arrive twice."""
    parts = (
        pipeline_of(request) or "pipeline",
        request.execution_arn.rpartition("/")[2] or "execution",
        request.step or default_step,
        f"{request.attempt or 1}-{random_hex(12)}",
    )
    location = "/".join(_UNSAFE_IN_A_PATH.sub("_", part)[:200] for part in parts)
    return Workspace(artifact_root, location)


def _arguments(
    handler: AnyHandler, arguments: dict[str, Any], context: Context, workspace: Workspace
) -> dict[str, Any]:
    signature = signature_of(handler)
    if faults := signature.mismatches(arguments):
        raise BadInput(" ".join(f"Handler '{handler.name}' {fault}" for fault in faults[:5]))
    for name, read in signature.inputs.items():
        if name not in arguments:
            continue
        try:
            arguments[name] = read(arguments[name], workspace.receive)
        except BadValue as error:
            if arguments[name] is not None or name in signature.required:
                raise BadInput(f"Input '{name}' of handler '{handler.name}' {error}") from None
            del arguments[name]  # An optional input that is null takes its default.
    if signature.context_parameter:
        arguments[signature.context_parameter] = context
    return arguments

"""What a running handler knows about its request, and how it speaks back or is stopped."""

import asyncio
import os
import tempfile
import threading
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import attrs

from callstep.errors import CallstepError, InvalidInput
from callstep.handlers import tickets
from callstep.messages import LONGEST_REFERENCE, Request
from callstep.phrases import quoted

_TIME_TO_CANCEL = timedelta(minutes=5)  # for `on_stop`


class Stopped(CallstepError):
    """Raise this in a handler to say that it gave up its work, as `context.stopping` asked."""


class NamedFailure(CallstepError):
    """Fails the attempt with this reason as it is, and with `error` for retry policies to match."""

    def __init__(self, reason: str, error: str) -> None:
        super().__init__(reason, error)
        self.reason, self.error = reason, error

    def __str__(self) -> str:
        return self.reason


class StopEvent(threading.Event):
    """An event that can also cancel a coroutine, which cannot block on it."""

    on_set: Callable[[], object] | None = None

    def set(self) -> None:
        first = not self.is_set()
        super().set()
        if first and (callback := self.on_set):
            callback()


@attrs.define(kw_only=True, eq=False)
class Context:
    """Given to the parameter of a handler that is annotated `Context`.

    In a unit test, build one with `Context()`. Afterwards `progress` and `message` hold the last
    heartbeat, and `deferred` says whether the handler left the reply to something else.
    """

    # The attempt's; whoever has it can answer the step.
    token: str = attrs.field(default="0000000000", repr=False)
    execution_arn: str = ""  # of the execution
    pipeline: str | None = None  # its name
    step: str | None = None  # its name
    attempt: int = 1  # from 1
    deadline: datetime | None = None  # when the attempt times out
    reference: str | None = None  # as given to `defer`; also set for `on_stop`
    # The scratch folder, or a function that makes it.
    _directory: Path | str | Callable[[], Path] | None = attrs.field(default=None, repr=False)

    # Set at a stop, a timeout or a shutdown.
    stopping: StopEvent = attrs.field(init=False, factory=StopEvent, repr=False)
    # Whether a shutdown set it. The step then still waits, and another process gets the request.
    shutting_down: bool = attrs.field(init=False, default=False, repr=False)
    progress: float | None = attrs.field(init=False, default=None)  # as last reported
    message: str | None = attrs.field(init=False, default=None)  # as last reported
    deferred: bool = attrs.field(init=False, default=False)  # whether `defer` was called

    _request: Request | None = attrs.field(init=False, default=None, repr=False)  # for `defer`
    # Called after each heartbeat.
    _on_heartbeat: Callable[[], None] | None = attrs.field(init=False, default=None, repr=False)
    # The texts that would give its secrets away.
    _revealing: Sequence[str] = attrs.field(init=False, default=(), repr=False)
    # Keeps its own folder alive.
    _scratch: object = attrs.field(init=False, default=None, repr=False)

    @property
    def directory(self) -> Path:
        """An empty scratch folder, made on first use and removed when the handler has answered."""
        if self._directory is None:
            self._scratch = scratch = tempfile.TemporaryDirectory(prefix="callstep-")
            self._directory = scratch.name
        elif callable(self._directory):
            self._directory = self._directory()
        return Path(self._directory)

    def heartbeat(self, progress: float | None = None, message: str | None = None) -> None:
        """Report progress, from 0 to 1, or a remark. Call it as often as you like."""
        if progress is not None:
            self.progress = checked_progress(progress)
        if message is not None:
            self.message = str(message)
        if self._on_heartbeat:
            self._on_heartbeat()

    def defer(self, reference: str | None = None) -> str:
        """Leave the reply to something else, and give the ticket that it passes to `send_reply`.

        The step keeps waiting when the handler returns. If the handler raises, the step fails.
        `reference` names the work for the handler's `on_stop`. If it is known only once the work
        has its ticket, call this again.
        """
        if reference is not None:
            if len(reference := str(reference)) > LONGEST_REFERENCE:
                raise InvalidInput(f"A reference has at most {LONGEST_REFERENCE:,} characters.")
            if any(form in reference for form in self._revealing):
                raise InvalidInput("A reference is stored, so it may not hold a secret.")
            self.reference = reference
        self.deferred = True
        return tickets.write(
            self._request
            or Request(token=self.token, execution_arn=self.execution_arn, arguments={})
        )


def checked_progress(progress: float) -> float | None:
    """Clamp progress to 0 to 1. A rounding error or a 0/0 is no reason to fail a week's work."""
    try:
        number = float(progress)
    except (TypeError, ValueError):
        raise InvalidInput(f"Progress is a number from 0 to 1, not {quoted(progress)}.") from None
    return None if number != number else min(max(number, 0.0), 1.0)


def context_for(request: Request) -> Context:
    context = Context(
        token=request.token,
        execution_arn=request.execution_arn,
        pipeline=pipeline_of(request),
        step=request.step,
        attempt=request.attempt or 1,
        # The step's deadline may be why the work is cancelled.
        deadline=datetime.now(UTC) + _TIME_TO_CANCEL
        if request.stopping
        else _moment(request.deadline),
        reference=request.reference,
    )
    context._request = request
    return context


def set_heartbeat_hook(context: Context, hook: Callable[[], None]) -> None:
    context._on_heartbeat = hook


def lend_directory(context: Context, make: Callable[[], Path]) -> None:
    context._directory = make


def keep_out_of_reference(context: Context, revealing: Sequence[str]) -> None:
    context._revealing = revealing


def directory_if_made(context: Context) -> Path | None:
    return context._directory if isinstance(context._directory, Path) else None


def pipeline_of(request: Request) -> str | None:
    """Name a request's pipeline. SageMaker gives it only in the ARN, in lower case."""
    named = request.execution_arn.partition(":pipeline/")[2].partition("/")[0]
    return request.pipeline or named or None


def _moment(text: str | None) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text) if text else None
    except ValueError:
        return None
    return moment if moment and moment.tzinfo else None


_loops: dict[int, asyncio.AbstractEventLoop] = {}
_lock = threading.Lock()


def run_coroutine(work: Awaitable[Any], stopping: StopEvent) -> Any:
    """Wait for `work` to end. Setting `stopping` cancels it."""
    result, error = asyncio.run_coroutine_threadsafe(_watched(work, stopping), _loop()).result()
    if error:
        raise error
    return result


async def _watched(work: Awaitable[Any], stopping: StopEvent) -> tuple[Any, BaseException | None]:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    stopping.on_set = lambda: loop.call_soon_threadsafe(task.cancel)
    if stopping.is_set():
        task.cancel()
    try:
        return await work, None
    except asyncio.CancelledError as error:
        return None, Stopped() if stopping.is_set() else error
    except BaseException as error:  # A SystemExit that left the task would end the shared loop.
        return None, error
    finally:
        stopping.on_set = None


def _loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if (pid := os.getpid()) not in _loops:
            loop = _loops[pid] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="callstep-async", daemon=True).start()
        return _loops[pid]

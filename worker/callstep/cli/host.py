"""Seeing an execution through to its end, with embedded mode and handlers here if need be."""

import gc
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING, NoReturn

import attrs
import click

from callstep.cli.follow import Show, display, follow
from callstep.cli.signals import handled
from callstep.cli.stores import opened
from callstep.cli.summaries import execution_took, pipeline_and_version, report_json
from callstep.cli.terminal import coloured, print_json, remark, say, warnings_shown
from callstep.core.committer import Committer
from callstep.core.executions import Executions
from callstep.engine.records import ExecutionRecord, ExecutionStatus
from callstep.errors import Conflict
from callstep.phrases import counted
from callstep.settings import Settings
from callstep.views.status import ExecutionView

if TYPE_CHECKING:
    from callstep.handlers.handler import AnyHandler
    from callstep.jobs.launcher import Launcher

_INTERRUPTED = 128 + signal.SIGINT


@attrs.frozen
class Host:
    committer: Committer
    run_handlers: "Callable[[list[AnyHandler]], None]"
    allow_secrets: Callable[[Iterable[str]], None]  # takes patterns
    run_jobs: "Callable[[Launcher | None, bool], None]" = lambda launcher, resume: None


@contextmanager
def hosting(embedded: bool, guarded: bool = False) -> Iterator[Host]:
    """Load users' modules inside the block: a boto3 client made on import must get the mock.

    Then call `run_handlers`, even with none: embedded mode holds Lambda calls until then. If
    it is `guarded`, also call `run_jobs`.
    """
    with ExitStack() as exits:
        exits.enter_context(warnings_shown())
        exits.enter_context(handled(signal.SIGTERM))
        if embedded:
            from callstep.local.stack import running_stack

            stack = exits.enter_context(running_stack(guarded=guarded, runs_schedules=False))
            # Collections, and above all the one at exit, need not walk the libraries' objects.
            gc.freeze()
            yield Host(stack.committer, stack.run_handlers, stack.secrets.allow, stack.run_jobs)
            return
        committer = exits.enter_context(opened(create=True))
        patterns: list[str] = []

        def run_handlers(handlers: "list[AnyHandler]") -> None:
            if not handlers:
                return
            from callstep.handlers.secret_reader import SecretReader
            from callstep.handlers.service import HandlerService

            service = HandlerService(handlers, secrets=SecretReader(patterns))
            committer.store.cache.note_loaded(service.router.code, committer.clock())
            service.start()
            exits.callback(service.wait_for_receives)
            exits.callback(service.stop)

        yield Host(committer, run_handlers, patterns.extend)


def is_embedded() -> bool:
    return not Settings.load().store_url


def run_to_end(
    committer: Committer, begin: Callable[[], ExecutionRecord], as_json: bool, owned: bool
) -> ExecutionView:
    """Follow the execution that `begin` gives, and say how it ended.

    An `owned` execution cannot go on without this process, so Ctrl-C stops it. Any other may be
    a week's work, and is only left.
    """
    out = sys.stdout
    # What handlers print must not end up in the JSON.
    with redirect_stdout(sys.stderr if as_json else out):
        execution = begin()
        say(f"Execution {execution.id} of {pipeline_and_version(execution)}")
        with display() as show:
            ended = _follow(committer, execution.id, show, owned)
        if ended is None:
            _leave(execution.id, owned)
        _say_ending(ended)
    if as_json:
        print_json(report_json(committer, ended))
    return ended


def exit_unless_succeeded(report: ExecutionView) -> None:
    if report.execution.status is not ExecutionStatus.SUCCEEDED:
        sys.exit(1)


def _follow(committer: Committer, id: str, show: Show, owned: bool) -> ExecutionView | None:
    with suppress(KeyboardInterrupt):
        return follow(committer, id, show)
    if owned:
        with suppress(KeyboardInterrupt):
            with suppress(Conflict):  # It has just ended.
                Executions(committer).stop(id)
            remark(f"Stopping execution {id}. Press Ctrl-C again not to wait for its handlers.")
            return follow(committer, id, show)
    return None


def _leave(id: str, owned: bool) -> NoReturn:
    remark(
        f"Left execution {id} before its handlers had stopped."
        if owned
        else f"Execution {id} goes on. `callstep show {id} --follow` watches it, and "
        f"`callstep stop {id}` stops it."
    )
    sys.exit(_INTERRUPTED)


def _say_ending(report: ExecutionView) -> None:
    execution = report.execution
    cached = sum(step.label.word == "Cached" for step in report.steps)
    time = execution_took(execution, report.now)
    from_cache = f", with {counted(cached, 'step')} from the cache" if cached else ""
    click.echo(f"{coloured(execution.status)} after {time}{from_cache}.")
    if execution.status is not ExecutionStatus.SUCCEEDED:
        if execution.reason:
            say(execution.reason)
        say(f"Details: callstep show {execution.id} {execution.first_failed or ''}".rstrip())

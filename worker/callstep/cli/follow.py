"""Shows an execution as it goes: a live table on a terminal, and plain lines elsewhere."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from callstep.cli.summaries import step_row
from callstep.cli.terminal import COLOURS, one_line, remark
from callstep.core.committer import Committer
from callstep.core.executions import Executions
from callstep.core.waiting import wait_for_end
from callstep.engine.records import ExecutionRecord, StepStatus
from callstep.store import keys
from callstep.times import SECOND
from callstep.views.status import ASKING, ExecutionView, StepView, view_execution

if TYPE_CHECKING:
    from rich.console import RenderableType

Show = Callable[[ExecutionView], None]

_NO_WORKER = "No worker is alive, so nothing moves. Start one with `callstep worker`."
_PROGRESS_EVERY = 10 * SECOND
_PROMPTS = frozenset({"builtins.breakpoint", "builtins.input", "pdb.Pdb"})  # audit events
_STATUS_WIDTH = len("Succeeded")


def follow(committer: Committer, id: str, show: Show) -> ExecutionView:
    """Show the execution until it ends. The store may go away and come back meanwhile."""

    def read() -> tuple[ExecutionRecord, ExecutionView]:
        show(latest := view_execution(committer, id, children=False))
        return latest.execution, latest

    return wait_for_end(committer, keys.changed(id), read, lambda: _warn_of_no_worker(committer))


def has_no_worker(committer: Committer) -> bool:
    return not Executions(committer).has_worker()


def warn_if_no_worker(committer: Committer) -> None:
    if has_no_worker(committer):
        _warn_of_no_worker(committer)


def _warn_of_no_worker(committer: Committer) -> None:
    idle = "Embedded mode is not running in this folder, so nothing moves until it is."
    remark(f"Warning: {idle if committer.store.embedded else _NO_WORKER}")


@contextmanager
def display() -> Iterator[Show]:
    if not sys.stdout.isatty():
        yield Lines().show
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(file=sys.stdout, highlight=False)
    live, lines = Live(console=console, auto_refresh=False), Lines(beside_prompt=True)

    def make_way(event: str, _: object) -> None:
        if event in _PROMPTS:
            live.stop()

    def show(report: ExecutionView) -> None:
        if live.is_started:
            live.update(table(report, console.height - 4), refresh=True)
        else:
            lines.show(report)

    # A handler in this process may open a prompt, which the table would draw over.
    sys.addaudithook(make_way)
    with live:
        yield show


class Lines:
    """A line when a step changes, and now and then one for a step that reports progress.

    Beside a prompt, a step gets a line only when it has ended or needs a person's answer.
    """

    def __init__(self, beside_prompt: bool = False) -> None:
        self._beside_prompt = beside_prompt
        self._said: dict[str, tuple[object, object, int]] = {}
        self._out, self._said_queued = sys.stdout, False

    def show(self, report: ExecutionView) -> None:
        if report.queued and not self._said_queued:
            self._said_queued = True
            print(one_line(report.queued), file=self._out, flush=True)
        width = max((len(step.record.name) for step in report.steps), default=0)
        may_ask = any(step.planned.kind.asks_person for step in report.steps)
        status_width = len(ASKING.word) if may_ask else _STATUS_WIDTH
        for step in report.steps:
            if step.record.status is not StepStatus.PENDING and self._is_news(step, report.now):
                name, status, time, text = step_row(step, report.now)
                time = time if step.record.status.settled else ""
                text += _how_to_answer(step, report)
                line = f"{name:{width}}  {status:{status_width}}  {time:>7}  {text}"
                print(one_line(line).rstrip(), file=self._out, flush=True)

    def _is_news(self, step: StepView, now: int) -> bool:
        record, attempt = step.record, step.record.open_attempt
        if self._beside_prompt and not (record.status.settled or step.asks_person):
            return False
        state = record.status, record.waits_for, len(record.attempts)
        progress = (attempt.progress, attempt.message) if attempt else record.loop
        said = self._said.get(record.name)
        if said and said[0] == state and (said[1] == progress or now - said[2] < _PROGRESS_EVERY):
            return False
        self._said[record.name] = state, progress, now
        return True


def table(report: ExecutionView, height: int) -> "RenderableType":
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    if report.queued:
        return Text(one_line(report.queued), "cyan")
    shown = _most_telling(report.steps, max(height, 3))
    grid = Table.grid(padding=(0, 2), expand=True)
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True, min_width=_STATUS_WIDTH)
    grid.add_column(no_wrap=True, min_width=6, justify="right", style="dim")
    grid.add_column(ratio=1, overflow="fold")
    for step in shown:
        name, status, time, text = step_row(step, report.now)
        ask = _how_to_answer(step, report)
        roomy = ask or (report.execution.status.ended and len(shown) == len(report.steps))
        grid.add_row(
            Text(name),
            Text(status, COLOURS.get(status, "dim")),
            time,
            Text(
                one_line(text + ask),
                "" if status in COLOURS else "dim",
                no_wrap=not roomy,
                overflow="fold" if roomy else "ellipsis",
            ),
        )
    if len(shown) == len(report.steps):
        return grid
    counts = Counter(step.record.status.lower() for step in report.steps)
    tally = ", ".join(f"{number:,} {status}" for status, number in counts.items())
    return Group(grid, Text(f"{len(shown)} of {len(report.steps):,} steps shown: {tally}.", "dim"))


def _most_telling(steps: list[StepView], most: int) -> list[StepView]:
    """Failures, then running steps, then the latest to end; in the pipeline's order."""

    def rank(place: int) -> tuple[int, int]:
        record = steps[place].record
        running = not record.status.settled and record.status is not StepStatus.PENDING
        group = 0 if record.status is StepStatus.FAILED else 1 if running else 2
        return group, -(record.ended_at or 0)

    return [steps[place] for place in sorted(sorted(range(len(steps)), key=rank)[:most])]


def _how_to_answer(step: StepView, report: ExecutionView) -> str:
    if not step.asks_person:
        return ""
    outputs = "".join(f" -o {name}=…" for name in step.planned.outputs)
    return f" callstep reply {report.execution.id}/{step.record.name}{outputs}"

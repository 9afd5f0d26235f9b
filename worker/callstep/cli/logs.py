"""`callstep logs`: what a step's job has printed."""

import time

import click

from callstep.cli import arguments
from callstep.cli.stores import find_execution, opened
from callstep.cli.terminal import remark
from callstep.core.committer import Committer
from callstep.engine.records import StepRecord
from callstep.errors import InvalidInput
from callstep.views.job_logs import LogReader, latest_with_log
from callstep.views.status import require_step, view_steps

_POLL_SECONDS = 0.5
_LAST_READS = 3  # The last pieces of a log may be committed after the reply.


@click.command()
@click.argument("id")
@click.argument("step", required=False, metavar="STEP")
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the step has ended.")
@click.option(
    "--attempt",
    type=click.IntRange(1),
    metavar="N",
    help="This attempt, counted from 1; by default the latest.",
)
@arguments.store_options
def logs(id: str, step: str | None, follow: bool, attempt: int | None) -> None:
    """Print what the job of STEP has printed and logged, and the traceback of its failure.

    ID is an execution's id, its ARN, or the word latest.
    """
    id, step = arguments.execution_and_step(id, step)
    if not step:
        raise click.UsageError("Name a step too. `callstep show ID` lists them.")
    with opened() as committer:
        execution = find_execution(committer, id)
        require_step(committer, execution, step)
        [view] = view_steps(committer, execution.id, [step]).steps
        if not view.planned.kind.calls_out:
            raise InvalidInput(f"Step '{step}' runs no job, so it has no log.")
        number = attempt or len(view.record.attempts)
        if follow:
            has_log = _follow(committer, execution.id, view.record, attempt)
        elif number:
            has_log = _print(LogReader(committer, execution.id, view.record, number).read())
        else:
            has_log = False
        if has_log:
            return
        other = latest_with_log(committer, execution.id, view.record)
        if other and other != number:
            remark(f"This attempt of step '{step}' has no log. Try --attempt {other}.")
        else:
            remark(f"Step '{step}' has no log. {'' if follow else view.why}".rstrip())


def _follow(committer: Committer, id: str, record: StepRecord, only: int | None) -> bool:
    """Print the log of one attempt, or of the latest and all that come after it."""
    readers: dict[int, LogReader] = {}
    first, has_log, reads_left = only or max(len(record.attempts), 1), False, _LAST_READS
    while True:
        for number in [only] if only else range(first, len(record.attempts) + 1):
            if number not in readers:
                readers[number] = LogReader(committer, id, record, number)
                if number > first:
                    remark(f"Attempt {number}:")
            has_log |= _print(readers[number].read(wait_at_gaps=reads_left > 0))
        if not reads_left:
            return has_log
        time.sleep(_POLL_SECONDS)
        seen = view_steps(committer, id, [record.name])
        record = seen.steps[0].record
        is_over = record.status.settled or seen.execution.status.ended
        if is_over or (only and record.attempts[only - 1].outcome):
            reads_left -= 1


def _print(text: str) -> bool:
    click.echo(text, nl=False)
    return bool(text)

"""`callstep schedule`."""

import click

from callstep.cli import arguments
from callstep.cli.follow import warn_if_no_worker
from callstep.cli.stores import opened
from callstep.cli.terminal import (
    brief,
    json_option,
    one_line,
    print_json,
    print_table,
    remark,
    say,
)
from callstep.core.executions import execution_id
from callstep.core.schedules import Backfill, Schedules
from callstep.phrases import counted
from callstep.store.schedules import ScheduleRecord
from callstep.views.schedules import schedule_json, when_next, why_missed

_MOST_MISSED = 3  # spans of each schedule, when all pipelines are listed
_MOST_TIMES = 20  # that a backfill shows


@click.group()
def schedule() -> None:
    """List, pause, resume and backfill schedules.

    A schedule is named by its PIPELINE and its own NAME, which a pipeline with one can leave out.
    """


@schedule.command("list")
@click.argument("pipeline", required=False)
@arguments.store_options
@json_option
def list_schedules(pipeline: str | None, as_json: bool) -> None:
    """List all schedules or those of PIPELINE, with the times that they have missed."""
    with opened() as committer:
        records = Schedules(committer).all(pipeline)
        if as_json:
            print_json([schedule_json(record) for record in records])
        elif records:
            _print_schedules(records, whole=bool(pipeline))
        else:
            remark("No schedules.")
        if any(record.next_due for record in records):
            warn_if_no_worker(committer)


def _print_schedules(records: list[ScheduleRecord], whole: bool) -> None:
    rows = [["PIPELINE", "NAME", "STATE", "WHEN", "ZONE", "NEXT", "OVERLAP", "PARAMETERS"]]
    for record in records:
        it = record.schedule
        due = it.local(record.next_due) if record.next_due else ""
        names = record.pipeline, it.name, record.state
        rows.append([*names, it.expression, it.timezone, due, it.overlap, brief(it.parameters, 60)])
    print_table(rows, status_column=2)
    for record in (each for each in records if each.missed or each.failure):
        say(f"\n{record.pipeline} {record.name}:")
        if record.failure:
            say(one_line(f"  Its last start was refused: {record.failure}"))
        shown = record.missed if whole else record.missed[-_MOST_MISSED:]
        for missed in shown:
            say(f"  {why_missed(record, missed)}")
        if len(shown) < len(record.missed):
            say(f"  `callstep schedule list {record.pipeline}` shows earlier ones too.")


@schedule.command()
@click.argument("pipeline")
@click.argument("name", required=False)
@arguments.store_options
def pause(pipeline: str, name: str | None) -> None:
    """Start nothing more until it is resumed, also if the pipeline is submitted again."""
    with opened() as committer:
        record = Schedules(committer).pause(pipeline, name)
    say(f"Schedule '{record.name}' is paused. Executions that it has started go on.")


@schedule.command()
@click.argument("pipeline")
@click.argument("name", required=False)
@arguments.store_options
def resume(pipeline: str, name: str | None) -> None:
    """Go on from now. The times that passed in the pause run only if you backfill them."""
    with opened() as committer:
        say(when_next(Schedules(committer).resume(pipeline, name)))
        warn_if_no_worker(committer)


@schedule.command()
@click.argument("pipeline")
@click.argument("name", required=False)
@arguments.store_options
def delete(pipeline: str, name: str | None) -> None:
    """Delete a schedule that put_triggers() made. Its executions stay."""
    with opened() as committer:
        record = Schedules(committer).get(pipeline, name)
        Schedules(committer).delete(pipeline, [record.name])
    say(f"Deleted schedule '{record.name}'.")


@schedule.command()
@click.argument("pipeline")
@click.argument("name", required=False)
@click.option("--from", "first", required=True, metavar="TIME", help="The first date or time.")
@click.option("--to", "last", required=True, metavar="TIME", help="The last date or time.")
@click.option("--dry-run", is_flag=True, help="Only show what it would start.")
@arguments.yes_option
@arguments.store_options
@json_option
def backfill(
    pipeline: str, name: str | None, first: str, last: str, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Start an execution for each past due time that has none. It is safe to repeat.

    A TIME is 2027-01-31, for that whole day, or 2027-01-31T06:00. Both are in the schedule's zone.
    """
    with opened() as committer:
        schedules, started = Schedules(committer), []
        planned = schedules.plan_backfill(pipeline, name, first, last)
        times = [*map(planned.record.schedule.local, planned.missing)]
        for line in _preview(planned, times):
            (remark if as_json else say)(line)
        if times and not dry_run:
            arguments.confirm(f"Start {counted(len(times), 'execution')}?", yes)
            started = [*map(execution_id, schedules.backfill(planned))]
            warn_if_no_worker(committer)
    if as_json:
        print_json({"times": times, "existing": planned.existing, "started": started})
    elif started:
        say(f"Started {counted(len(started), 'execution')}. See: callstep list {pipeline}")


def _preview(planned: Backfill, times: list[str]) -> list[str]:
    it, half = planned.record.schedule, _MOST_TIMES // 2
    due = counted(len(times) + planned.existing, "time")
    lines = [f"Schedule '{it.name}' was due {due} in that span."]
    if planned.existing:
        lines[0] += f" An execution exists for {planned.existing:,} of those."
    if not times:
        return [*lines, "There is nothing to start."]
    if len(times) > _MOST_TIMES:
        times = [*times[:half], f"… and {len(times) - 2 * half:,} more …", *times[-half:]]
    given = f", with {brief(it.parameters)}" if it.parameters else ""
    return [*lines, f"To run {planned.pace}{given}:", *(f"  {time}" for time in times)]

"""`callstep show`: an execution's steps, or all that is known of one step."""

from collections.abc import Sequence

import click

from callstep.cli import arguments
from callstep.cli.follow import warn_if_no_worker
from callstep.cli.host import exit_unless_succeeded, run_to_end
from callstep.cli.stores import find_execution, opened
from callstep.cli.summaries import (
    execution_took,
    pipeline_and_version,
    report_json,
    status_word,
    step_row,
    steps_json,
    took,
)
from callstep.cli.terminal import (
    as_typed,
    coloured,
    json_option,
    local_time,
    one_line,
    print_json,
    print_table,
    say,
    warnings_shown,
)
from callstep.core.committer import Committer
from callstep.core.executions import Executions
from callstep.engine.records import Attempt, ExecutionRecord, HistoryEntry, StepStatus
from callstep.phrases import shortened
from callstep.views.items import items_of, short_item
from callstep.views.job_logs import latest_with_log
from callstep.views.status import (
    ExecutionView,
    StepView,
    child_names,
    require_step,
    unsaid_error,
    view_execution,
    view_steps,
    why_set_aside,
)

_MOST_CHILDREN = 20
_LONGEST_VALUE = 400
_LONGEST_REASON = 300


@click.command()
@click.argument("id")
@click.argument("step", required=False)
@click.option("--all", "whole", is_flag=True, help="Fold no ForEach, and cut no value short.")
@click.option(
    "--follow", "-f", is_flag=True, help="Watch it to its end; exit 1 unless it succeeds."
)
@arguments.store_options
@json_option
def show(id: str, step: str | None, whole: bool, follow: bool, as_json: bool) -> None:
    """Show execution ID and why each step is as it is, or everything about one STEP.

    ID is an execution's id, its ARN, or the word latest.
    """
    id, step = arguments.execution_and_step(id, step)
    if follow and step:
        raise click.UsageError("--follow watches a whole execution, so leave the step out.")
    with opened() as committer:
        execution = find_execution(committer, id)
        if follow:
            _follow(committer, execution, as_json)
            return
        if step:
            _show_step(committer, execution, step, whole, as_json)
        elif as_json:
            print_json(report_json(committer, _unfolded(committer, execution.id, whole)))
        else:
            _show_execution(committer, _unfolded(committer, execution.id, whole), whole)
        if not execution.status.ended:
            warn_if_no_worker(committer)


def _follow(committer: Committer, execution: ExecutionRecord, as_json: bool) -> None:
    with warnings_shown():
        exit_unless_succeeded(run_to_end(committer, lambda: execution, as_json, owned=False))


def _unfolded(committer: Committer, id: str, whole: bool) -> ExecutionView:
    """With the children of each small ForEach. Those of a large one are not even read."""
    top = view_execution(committer, id, children=whole)
    names = []
    for step in () if whole else top.steps:
        names.append(step.record.name)
        if step.record.loop and not _is_large(step):
            names += child_names(top.plan, step.planned.name, range(step.record.loop.opened))
    return view_steps(committer, id, names) if len(names) > len(top.steps) else top


def _is_large(step: StepView) -> bool:
    loop = step.record.loop
    return loop is not None and loop.items * len(step.planned.body) > _MOST_CHILDREN


def _show_execution(committer: Committer, report: ExecutionView, whole: bool) -> None:
    execution = report.execution
    click.echo(f"Execution {execution.id}  {coloured(status_word(execution))}")
    source = (execution.source_arn or "").rpartition("/")[2]
    _facts(
        ("Pipeline", pipeline_and_version(execution)),
        ("Label", execution.display_name),
        ("Schedule", execution.schedule),
        ("Due", execution.scheduled_time),
        ("Started", local_time(execution.created_at)),
        ("Took" if execution.ended_at else "So far", execution_took(execution, report.now)),
        ("Selected", execution.selected and ", ".join(execution.selected)),
        ("Source", source),
        ("Retries", execution.retries and str(execution.retries)),
        ("Why", why_set_aside(report.set_aside) if report.set_aside else execution.reason),
        ("Waits", report.queued),
    )
    specs, values = report.plan.parameters, Executions(committer).parameters(execution)
    _section("Parameters", [[k, specs[k].type, _value(v, whole)] for k, v in values.items()])
    rows = _rows(committer, execution.id, report.steps, whole, indent="  ")
    _section("Steps", rows, status_column=1)
    folded = [step.record.name for step in report.steps if _is_large(step) and not whole]
    example = (folded or [execution.first_failed or "STEP"])[0]
    say(f"\nMore: callstep show {execution.id} {example}")


def _rows(
    committer: Committer, id: str, steps: list[StepView], whole: bool, indent: str = ""
) -> list[list[str]]:
    items, rows = items_of(committer, id, steps), []
    for step in steps:
        name, status, time, text = step_row(step, step.now)
        text = text if whole else shortened(text, _LONGEST_REASON)
        if name in items:
            text = f"[{short_item(items[name])}]  {text}"
        rows.append([indent + name if step.planned.loop else name, status, time, text])
    return rows


def _show_step(
    committer: Committer, execution: ExecutionRecord, name: str, whole: bool, as_json: bool
) -> None:
    require_step(committer, execution, name)
    found = view_steps(committer, execution.id, [name])
    [step], now = found.steps, found.now
    record, planned = step.record, step.planned
    every = child_names(found.plan, name, range(record.loop.opened)) if record.loop else []
    children = view_steps(committer, execution.id, every).steps if every else []
    shown = children if whole else _most_troubled(children)
    if as_json:
        own, *others = steps_json(committer, execution.id, [step, *shown])
        print_json(own | ({"children": others} if every else {}))
        return
    items = items_of(committer, execution.id, [step])
    click.echo(f"Step {name} of execution {execution.id}  {coloured(step.label.word)}")
    _facts(
        ("Type", planned.kind.type),
        ("Item", name in items and _value(items[name], whole)),
        ("Target", record.target),
        ("About", planned.description),
        *_times(record.started_at, record.ended_at, now),
        ("Why", step.why),
        ("Note", found.set_aside and why_set_aside(found.set_aside)),
    )
    _section("Arguments", [[k, _value(v, whole)] for k, v in (record.arguments or {}).items()])
    outputs = record.outputs or {}
    _section(
        "Outputs",
        [
            [
                key,
                planned.outputs.get(key, ""),
                _value(outputs[key], whole) if key in outputs else "-",
            ]
            for key in {**planned.outputs, **outputs}
        ],
    )
    attempts = [_attempt(number, each, now) for number, each in enumerate(record.attempts, 1)]
    _section("Attempts", attempts, status_column=1)
    if logged := latest_with_log(committer, execution.id, record):
        which = f" --attempt {logged}" if logged < len(record.attempts) else ""
        say(f"  Its log: callstep logs {execution.id} {name}{which}")
    _section("Children", _rows(committer, execution.id, shown, whole), status_column=1)
    if len(shown) < len(children):
        say(f"  and {len(children) - len(shown):,} more, which --all lists")
    _section("History", [_history_entry(each, whole) for each in record.history])


def _most_troubled(children: list[StepView]) -> list[StepView]:
    def calm(step: StepView) -> tuple[bool, ...]:
        status = step.record.status
        return status is not StepStatus.FAILED, status.settled or status is StepStatus.PENDING

    return (
        children if len(children) <= _MOST_CHILDREN else sorted(children, key=calm)[:_MOST_CHILDREN]
    )


def _attempt(number: int, attempt: Attempt, now: int) -> list[str]:
    notes = [
        attempt.sender and f"answered by {attempt.sender}",
        attempt.resends and f"sent {attempt.resends + 1} times",
        attempt.progress is not None and not attempt.accepted and f"{attempt.progress:.0%} done",
        attempt.message,
        unsaid_error(attempt) and f"error {attempt.error}",
        attempt.reason and shortened(attempt.reason, _LONGEST_REASON),
    ]
    times = local_time(attempt.started_at), took(attempt.started_at, attempt.ended_at, now)
    text = "; ".join(note for note in notes if isinstance(note, str) and note)
    return [str(number), attempt.outcome or "Executing", *times, text]


def _history_entry(entry: HistoryEntry, whole: bool) -> list[str]:
    moment, name, sentence = entry
    text = sentence if whole else shortened(sentence, _LONGEST_REASON)
    return [f"{local_time(moment)}.{moment % 1000:03}", name, text]


def _times(started_at: int | None, ended_at: int | None, now: int) -> list[tuple[str, object]]:
    if started_at is None:
        return []
    span = "Took" if ended_at else "So far", took(started_at, ended_at, now)
    return [("Started", local_time(started_at)), span]


def _value(value: object, whole: bool) -> str:
    return as_typed(value) if whole else shortened(as_typed(value), _LONGEST_VALUE)


def _facts(*facts: tuple[str, object]) -> None:
    for label, value in facts:
        for line in str(value).splitlines() if value else ():
            click.echo(f"  {label:8}  {one_line(line)}")
            label = ""


def _section(title: str, rows: Sequence[Sequence[str]], status_column: int = -1) -> None:
    if rows:
        say(f"\n{title}")
        print_table(rows, status_column, indent="  ")

"""`callstep list` and `callstep dead-letters`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import attrs
import click

from callstep.cli import arguments
from callstep.cli.stores import NothingStored, opened
from callstep.cli.summaries import (
    Json,
    execution_json,
    execution_took,
    status_word,
    step_json,
    took,
)
from callstep.cli.terminal import (
    brief,
    json_option,
    local_time,
    one_line,
    print_json,
    print_table,
    remark,
    say,
)
from callstep.core.committer import Committer
from callstep.core.executions import Executions
from callstep.core.pipelines import Pipelines
from callstep.engine.records import ExecutionRecord, ExecutionStatus
from callstep.errors import Damaged, DefinitionError, NotFound
from callstep.phrases import counted, shortened
from callstep.times import to_iso
from callstep.views.dead_letters import dropped_note, without_tokens
from callstep.views.listing import in_start_order
from callstep.views.status import view_steps

Entries = Iterator[tuple[Json, list[str]]]  # each as JSON and as a row
_PAGE = 200


@attrs.frozen
class _Kind:
    plural: str
    heading: list[str]


_EXECUTIONS = _Kind(
    "executions", ["ID", "PIPELINE", "STATUS", "STARTED", "TOOK", "SCHEDULED", "PARAMETERS", ""]
)
_PIPELINES = _Kind("pipelines", ["PIPELINE", "VERSION", "EXECUTIONS", "CHANGED", ""])
_WAITING = _Kind("waiting steps", ["STEP", "PIPELINE", "FOR", ""])


@click.command("list")
@click.argument("pipeline", required=False)
@click.option(
    "--status",
    type=click.Choice([status.value for status in ExecutionStatus], case_sensitive=False),
    help="Only executions with this status.",
)
@click.option("--queued", is_flag=True, help="Only queued executions, the next to run first.")
@click.option("--pipelines", is_flag=True, help="List the stored pipelines instead.")
@click.option("--waiting", is_flag=True, help="List the steps that wait for a reply, oldest first.")
@click.option("-n", "--limit", type=click.IntRange(1, 10**9), default=30, show_default=True)
@arguments.store_options
@json_option
def list_executions(
    pipeline: str | None,
    status: str | None,
    queued: bool,
    pipelines: bool,
    waiting: bool,
    limit: int,
    as_json: bool,
) -> None:
    """List executions, newest first: all of them, or those of PIPELINE."""
    if queued + pipelines + waiting + bool(status) > 1:
        raise click.UsageError("Give only one of --status, --queued, --pipelines and --waiting.")
    kind = _PIPELINES if pipelines else _WAITING if waiting else _EXECUTIONS
    try:
        with opened() as committer:
            if pipeline:
                Pipelines(committer).get(pipeline)
            if pipelines or waiting:
                entries = (_pipelines if pipelines else _waiting)(committer, pipeline)
            elif queued:
                entries = _executions(committer, _queued(committer, pipeline))
            else:
                entries = _executions(committer, _newest(committer, pipeline, status))
            found, nothing = list(islice(entries, limit + 1)), f"No {kind.plural}."
    except NothingStored as error:
        found, nothing = [], str(error)
    if as_json:
        print_json([entry for entry, _ in found[:limit]])
    elif found:
        rows = [kind.heading, *(row for _, row in found[:limit])]
        columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
        print_table([*zip(*columns, strict=True)], status_column=2 if kind is _EXECUTIONS else -1)
    else:
        remark(nothing)
    if len(found) > limit:
        remark(f"There are more than these {limit:,}; raise --limit to see them.")


def _newest(
    committer: Committer, pipeline: str | None, status: str | None
) -> Iterator[ExecutionRecord]:
    wanted = ExecutionStatus(status) if status else None
    return in_start_order(committer.store.executions, pipeline=pipeline, status=wanted)


def _queued(committer: Committer, pipeline: str | None) -> Iterator[ExecutionRecord]:
    ids = committer.store.limits.queued_ids(pipeline)
    for first in range(0, len(ids), _PAGE):
        yield from committer.store.executions.heads(ids[first : first + _PAGE]).values()


def _executions(committer: Committer, executions: Iterable[ExecutionRecord]) -> Entries:
    now = committer.clock()
    for each in executions:
        note = shortened(" ".join(filter(None, [each.display_name, each.reason])), 60)
        times = local_time(each.created_at), execution_took(each, now)
        parameters = {}
        with suppress(Damaged, DefinitionError, NotFound):  # `show` says what is wrong with it.
            parameters = Executions(committer).parameters(each)
        row = [each.id, each.pipeline, status_word(each), *times, _due(each)]
        yield execution_json(each) | {"parameters": parameters}, [*row, brief(parameters, 60), note]


def _due(execution: ExecutionRecord) -> str:
    return execution.scheduled_time or ""


def _pipelines(committer: Committer, name: str | None) -> Entries:
    for each in sorted(committer.store.pipelines.all(), key=lambda each: each.name):
        if name in (None, each.name):
            executions = committer.store.executions.count(each.name)
            entry = {
                "pipeline": each.name,
                "arn": each.arn,
                "version": each.version,
                "aliases": each.aliases,
                "tags": each.tags,
                "description": each.description,
                "executions": executions,
                "changed_at": to_iso(each.modified_at),
            }
            counts, note = (str(each.version), f"{executions:,}"), each.description or ""
            yield entry, [each.name, *counts, local_time(each.modified_at), shortened(note, 60)]


def _waiting(committer: Committer, pipeline: str | None) -> Entries:
    executions = committer.store.executions
    for (id, name), since in executions.scan_waiting(pipeline):
        if found := executions.read(id):
            report, owner = view_steps(committer, id, [name]), found[0].pipeline
            [step] = report.steps
            entry = {"execution": id, "pipeline": owner, "step": step_json(step)}
            yield entry, [f"{id}/{name}", owner, took(since, None, report.now), step.why]


_LONGEST_BODY = 160


@click.group(invoke_without_command=True)
@click.option("--full", is_flag=True, help="Print whole bodies, as --json always does.")
@click.option("--show-tokens", is_flag=True, help="Do not mask tokens, which may be live.")
@click.option("-n", "--limit", type=click.IntRange(1, 10**9), default=30, show_default=True)
@arguments.store_options
@json_option
@click.pass_context
def dead_letters(
    context: click.Context, full: bool, show_tokens: bool, limit: int, as_json: bool
) -> None:
    """List the replies that could not be used, newest first, each with the reason."""
    if context.invoked_subcommand:
        return
    with opened() as committer:
        store = committer.store.dead_letters
        letters, total, dropped = store.newest(limit), store.count(), store.dropped()
        if not show_tokens:
            letters = [without_tokens(committer, letter, full or as_json) for letter in letters]
    if as_json:
        print_json(
            [
                {
                    "id": it.id,
                    "at": to_iso(it.received_at),
                    "reason": it.reason,
                    "body": it.body,
                    "execution": it.execution,
                    "step": it.step,
                }
                for it in letters
            ]
        )
    else:
        for letter in letters:
            say(one_line(f"{local_time(letter.received_at)}  {letter.id}  {letter.reason}"))
            if letter.step:
                say(
                    one_line(
                        f"  It has the token of: callstep show {letter.execution} {letter.step}"
                    )
                )
            say("  " + one_line(letter.body if full else shortened(letter.body, _LONGEST_BODY)))
        if not letters:
            remark("No dead letters.")
    if total > len(letters):
        remark(f"These are {len(letters):,} of {total:,}; raise --limit to see more.")
    if dropped:
        remark(dropped_note(dropped))


@dead_letters.command()
@arguments.yes_option
@arguments.store_options
def clear(yes: bool) -> None:
    """Delete all dead letters. Each is the only copy of its reply."""
    with opened() as committer:
        store = committer.store.dead_letters
        cleared, dropped = 0, store.dropped()
        if newest := store.newest(1):
            arguments.confirm(f"Delete {counted(store.count(), 'dead letter')}?", yes)
            # Not those that arrive while the question is open.
            cleared = store.clear(before=newest[0].received_at)
        store.forget_dropped(dropped)
    say(f"Deleted {counted(cleared, 'dead letter')}.")

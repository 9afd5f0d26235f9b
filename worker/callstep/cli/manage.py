"""`callstep stop`, `resend`, `delete` and `cache`."""

import click

from callstep.cli import arguments
from callstep.cli.arguments import settings_options
from callstep.cli.follow import follow, has_no_worker, warn_if_no_worker
from callstep.cli.stores import find_execution, opened
from callstep.cli.summaries import execution_json
from callstep.cli.terminal import json_option, print_json, say, warnings_shown
from callstep.core.committer import Committer
from callstep.core.executions import Executions, execution_id
from callstep.core.pipelines import Pipelines
from callstep.engine.records import ExecutionStatus
from callstep.errors import Conflict, Damaged, NotFound
from callstep.phrases import counted, did_you_mean
from callstep.times import spoken


@click.command()
@click.argument("id", required=False)
@click.option(
    "--queued",
    "pipeline",
    metavar="PIPELINE",
    help="Stop all queued executions of this pipeline, such as the rest of a backfill.",
)
@click.option("--wait", is_flag=True, help="Return only when it has ended.")
@arguments.yes_option
@arguments.store_options
@settings_options("stop_grace")
@json_option
def stop(id: str | None, pipeline: str | None, wait: bool, yes: bool, as_json: bool) -> None:
    """Stop execution ID. Its running handlers are asked to stop, and clean-up steps still run."""
    if bool(id) == bool(pipeline):
        raise click.UsageError("Give the id of an execution, or else --queued PIPELINE.")
    with warnings_shown(), opened() as committer:
        if pipeline:
            _stop_queued(committer, pipeline, yes, as_json)
        elif id:
            _stop_one(committer, id, wait, as_json)


def _stop_one(committer: Committer, id: str, wait: bool, as_json: bool) -> None:
    executions = Executions(committer)
    id = executions.stop(find_execution(committer, id).id).id
    if committer.store.embedded and has_no_worker(committer):
        from callstep.local.watchdog import confirm_stops

        confirm_stops(committer, id, executions.read(id, None)[1].values())
    if wait:
        follow(committer, id, lambda report: None)
    execution = executions.get(id)
    if as_json:
        print_json(execution_json(execution))
    elif execution.status.ended:
        say(f"Execution {id} is {execution.status}.")
    else:
        grace = spoken(committer.settings.stop_grace)
        say(f"Execution {id} is Stopping. Its handlers have up to {grace} to answer.")
    if not execution.status.ended:
        warn_if_no_worker(committer)


def _stop_queued(committer: Committer, pipeline: str, yes: bool, as_json: bool) -> None:
    executions = Executions(committer)
    if ids := executions.queued(pipeline):
        arguments.confirm(f"Stop {counted(len(ids), 'queued execution')} of '{pipeline}'?", yes)
    stopped = executions.stop_queued(ids)  # Not those that join while the question is open.
    if as_json:
        print_json({"stopped": [execution.id for execution in stopped]})
        return
    say(f"Stopped {counted(len(stopped), 'queued execution')}.")
    if running := committer.store.executions.count(pipeline, ExecutionStatus.EXECUTING):
        say(f"Still executing: {running:,}. See: callstep list {pipeline} --status Executing")


@click.command()
@click.argument("id")
@click.argument("step", required=False)
@arguments.store_options
def resend(id: str, step: str | None) -> None:
    """Send waiting requests again, with the same tokens, as after a purged queue.

    STEP is a step or a ForEach. Without it, every waiting step of the execution is sent again.
    """
    id, step = arguments.execution_and_step(id, step)
    with opened() as committer:
        Executions(committer).resend(find_execution(committer, id).id, step)
        subject = f"step '{step}'" if step else "the execution"
        say(f"The waiting requests of {subject} will be sent again, with the same tokens.")
        warn_if_no_worker(committer)


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--pipeline", metavar="NAME", help="Delete this pipeline, its executions and cache.")
@click.option(
    "--force", is_flag=True, help="Delete IDs that run. No job is stopped, and no teardown runs."
)
@arguments.yes_option
@arguments.store_options
def delete(ids: tuple[str, ...], pipeline: str | None, force: bool, yes: bool) -> None:
    """Delete ended executions, or a whole pipeline. Artifacts stay where they are."""
    if bool(ids) == bool(pipeline):
        raise click.UsageError("Give the ids of executions, or else --pipeline NAME.")
    with opened() as committer:
        if pipeline:
            _delete_pipeline(committer, pipeline, yes)
        else:
            _delete_executions(committer, ids, force)


def _delete_pipeline(committer: Committer, name: str, yes: bool) -> None:
    pipelines = Pipelines(committer)
    executions = counted(committer.store.executions.count(pipelines.get(name).name), "execution")
    arguments.confirm(f"Delete pipeline '{name}' and its {executions}?", yes)
    pipelines.delete(name)
    say(f"Deleted pipeline '{name}' and its {executions}.")


def _delete_executions(committer: Committer, ids: tuple[str, ...], force: bool) -> None:
    found = []
    for given in ids:
        try:
            execution = find_execution(committer, given)
        except Damaged:  # Deleting it is all that can be done.
            found.append(execution_id(given))
            continue
        found.append(id := execution.id)
        if not (force or execution.status.ended or committer.store.set_aside.get(id)):
            raise Conflict(
                f"Execution {id} is {execution.status}, so nothing was deleted. Stop it."
            )
    for id in dict.fromkeys(found):
        Executions(committer).delete(id, force)
        say(f"Deleted execution {id}.")


@click.group()
def cache() -> None:
    """Forget cached outputs."""


@cache.command()
@click.argument("pipeline", required=False)
@click.argument("step", required=False)
@arguments.store_options
@json_option
def clear(pipeline: str | None, step: str | None, as_json: bool) -> None:
    """Forget the cached outputs of one step, of one pipeline, or of all."""
    with opened() as committer:
        pipelines = Pipelines(committer)
        cleared = pipelines.clear_cache(pipeline, step)
        if pipeline and step and not cleared:
            latest = pipelines.version(pipelines.get(pipeline))
            steps = committer.store.pipelines.plan(pipeline, latest.definition).steps
            if step not in steps:
                raise NotFound(f"'{pipeline}' has no step '{step}'.{did_you_mean(step, steps)}")
    if as_json:
        print_json({"cleared": cleared})
    else:
        say(f"Forgot {counted(cleared, 'cached result')}.")

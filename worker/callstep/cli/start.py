"""`callstep start`, `retry` and `rerun`: the commands that set a stored pipeline going."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from callstep.cli import arguments
from callstep.cli.arguments import Command, settings_options
from callstep.cli.files import load_handlers
from callstep.cli.follow import has_no_worker, warn_if_no_worker
from callstep.cli.host import exit_unless_succeeded, hosting, run_to_end
from callstep.cli.jobs import jobs_option
from callstep.cli.stores import find_execution, opened
from callstep.cli.summaries import execution_json
from callstep.cli.terminal import json_option, print_json, say
from callstep.core.committer import Committer
from callstep.core.executions import Executions, StartOptions, login_name
from callstep.core.pipelines import Pipelines
from callstep.engine.records import ExecutionRecord
from callstep.engine.selection import Selection
from callstep.errors import Conflict
from callstep.phrases import quoted

if TYPE_CHECKING:
    from callstep.jobs.launcher import Launcher

Begin = Callable[[Executions], ExecutionRecord]

_force_option = click.option(
    "--force",
    "forced_by",
    is_flag=True,
    callback=lambda context, flag, force: login_name() if force else None,
    help="Pass approvals and conditions that did not let these steps through.",
)


def _launch_options(command: Command) -> Command:
    for option in (
        jobs_option(),
        json_option,
        settings_options(
            "artifact_root",
            "task_broker_url",
            "task_broker_options",
            "task_backend_url",
            "stop_grace",
            "log_level",
        ),
        arguments.store_options,
        arguments.allow_secret_option,
        arguments.handlers_option,
        arguments.wait_option,
        arguments.max_parallel_option,
    ):
        command = option(command)
    return command


@click.command()
@click.argument("name")
@arguments.parameter_option
@arguments.no_cache_option
@click.option("--version", metavar="NUMBER|ALIAS", help="By default, the latest.")
@click.option("--display-name", help="A label for the execution.")
@click.option("--request-token", help="Starting again with the same gives the same execution.")
@click.option("--step", "steps", multiple=True, help="Run only this step. May be repeated.")
@click.option("--from", "source", metavar="ID", help="The execution whose outputs --step reads.")
@_force_option
@_launch_options
def start(
    name: str,
    parameters: dict[str, str],
    no_cache: bool,
    version: str | None,
    display_name: str | None,
    request_token: str | None,
    steps: tuple[str, ...],
    source: str | None,
    forced_by: str | None,
    max_parallel: int | None,
    **launch: Any,
) -> None:
    """Start an execution of the stored pipeline NAME, and print its id."""
    if (source or forced_by) and not steps:
        raise click.UsageError("--from and --force need at least one --step.")

    def prepare(committer: Committer) -> Begin:
        Pipelines(committer).get(name)
        earlier = find_execution(committer, source, name).id if source else None
        options = StartOptions(
            display_name=display_name,
            max_parallel=max_parallel,
            version=int(version) if version and version.isdecimal() and int(version) else version,
            use_cache=not no_cache,
            selection=Selection(steps=steps, source=earlier, forced_by=forced_by)
            if steps
            else None,
            request_token=request_token,
        )
        return partial(Executions.start, name=name, parameters=parameters, options=options)

    _launch(prepare, **launch)


@click.command()
@click.argument("id")
@_launch_options
def retry(id: str, max_parallel: int | None, **launch: Any) -> None:
    """Keep what succeeded in execution ID, and run the rest again with new tokens."""

    def prepare(committer: Committer) -> Begin:
        execution = find_execution(committer, id).id
        return partial(Executions.retry, execution=execution, max_parallel=max_parallel)

    _launch(prepare, **launch)


@click.command()
@click.argument("source")
@click.argument("steps", metavar="STEP...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    "typed",
    metavar="STEP.OUTPUT=VALUE",
    multiple=True,
    callback=arguments.pairs,
    help="An upstream output, given by hand. May be repeated.",
)
@click.option(
    "--outputs",
    "document",
    metavar="JSON|FILE",
    callback=arguments.json_object,
    help='The same as an object: {"STEP": {"OUTPUT": VALUE}}.',
)
@arguments.parameter_option
@_force_option
@_launch_options
def rerun(
    source: str,
    steps: tuple[str, ...],
    typed: dict[str, str],
    document: dict[str, Any],
    forced_by: str | None,
    parameters: dict[str, str],
    max_parallel: int | None,
    **launch: Any,
) -> None:
    """Run only the named steps, in a new execution of the latest version, without the cache.

    They read the outputs and parameters of execution SOURCE, except for those given here. If
    SOURCE is a pipeline's name, every output that they read must be given.
    """
    outputs, as_text = arguments.given_outputs(_by_step(typed), document)
    if not all(isinstance(each, dict) for each in outputs.values()):
        raise click.BadParameter('Write {"STEP": {"OUTPUT": VALUE}}.', param_hint="--outputs")

    def prepare(committer: Committer) -> Begin:
        is_pipeline = committer.store.pipelines.get(source) is not None
        earlier = None if is_pipeline else find_execution(committer, source)
        selection = Selection(
            steps=steps,
            source=earlier.id if earlier else None,
            outputs=outputs,
            outputs_as_text=as_text,
            forced_by=forced_by,
        )
        options = StartOptions(selection=selection, use_cache=False, max_parallel=max_parallel)
        name = earlier.pipeline if earlier else source
        return partial(Executions.start, name=name, parameters=parameters, options=options)

    _launch(prepare, **launch)


def _by_step(typed: dict[str, str]) -> dict[str, dict[str, str]]:
    outputs: dict[str, dict[str, str]] = defaultdict(dict)
    for key, value in typed.items():
        step, _, name = key.partition(".")  # A step's name has no dot, but an output's may.
        if not name:
            raise click.BadParameter(f"{quoted(key)} is not STEP.OUTPUT.", param_hint="--output")
        outputs[step][name] = value
    return outputs


def _launch(
    prepare: Callable[[Committer], Begin],
    wait: bool,
    modules: tuple[str, ...],
    allow_secrets: tuple[str, ...],
    as_json: bool,
    launcher: "Launcher | None",
) -> None:
    """`prepare` looks names up, so that a mistyped one is refused before anything is started."""
    with opened() as committer:
        begin, no_worker = prepare(committer), has_no_worker(committer)
        embedded = committer.store.embedded and (no_worker or bool(modules))
        if launcher and not committer.store.embedded:
            raise click.UsageError(
                "--jobs is for embedded mode. With a store, run `callstep jobs`."
            )
        if not (wait or modules or launcher):
            if embedded:
                raise Conflict(
                    "Nothing would run it: no store is configured, and embedded mode is not "
                    "running in this folder. Add --handlers FILE to run it here, or start "
                    "`callstep dev`."
                )
            execution = begin(Executions(committer))
            if as_json:
                print_json(execution_json(execution))
            else:
                say(execution.id)
            warn_if_no_worker(committer)
            return
    with hosting(embedded, guarded=launcher is not None) as host:
        host.run_jobs(launcher, True)
        host.allow_secrets(allow_secrets)
        host.run_handlers(load_handlers(modules))
        started = partial(begin, Executions(host.committer))
        report = run_to_end(host.committer, started, as_json, owned=embedded)
    exit_unless_succeeded(report)

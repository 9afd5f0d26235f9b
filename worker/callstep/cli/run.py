"""`callstep run` and `callstep demo`."""

import glob
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from callstep.cli import arguments, files
from callstep.cli.arguments import settings_options
from callstep.cli.host import exit_unless_succeeded, hosting, is_embedded, run_to_end
from callstep.cli.jobs import jobs_option
from callstep.cli.stores import store_pipeline
from callstep.cli.terminal import json_option, print_table, remark, say
from callstep.core.executions import Executions, StartOptions
from callstep.core.pipelines import PipelineDetails, Pipelines
from callstep.demo import MODULE as DEMO_MODULE
from callstep.engine.casts import bind_parameters
from callstep.settings import Settings, variable
from callstep.views.status import ExecutionView

if TYPE_CHECKING:
    from callstep.jobs.launcher import Launcher

_DEMO = Path(__file__).parents[1] / "demo" / "digits.py"


@click.command()
@click.argument("file")
@arguments.parameter_option
@arguments.handlers_option
@arguments.no_cache_option
@arguments.name_option
@arguments.store_options
@settings_options(
    "account_id",
    "strict_aws",
    "artifact_root",
    "task_broker_url",
    "task_broker_options",
    "task_backend_url",
    "events_url",
    "stop_grace",
    "log_level",
    "log_format",
)
@json_option
@jobs_option(default="host")
def run(
    file: str,
    parameters: dict[str, str],
    modules: tuple[str, ...],
    no_cache: bool,
    name: str | None,
    as_json: bool,
    launcher: "Launcher",
) -> None:
    """Run one execution of FILE to its end, showing each step.

    FILE is flow.py, flow.py:NAME, a dotted module or a definition in JSON. With no store
    configured, everything runs here on mocked AWS, with its job steps and the handlers that it
    defines or imports, and Ctrl-C stops the execution. With a store, your workers and handlers run
    it, and Ctrl-C leaves it running. It then changes nothing that `callstep start` runs;
    `callstep submit` does that.
    """
    files.locate(file)
    embedded = is_embedded()
    report = _run(
        file,
        parameters,
        embedded=embedded,
        replace=embedded,
        use_cache=not no_cache,
        as_json=as_json,
        name=name,
        modules=modules,
        launcher=launcher,
    )
    exit_unless_succeeded(report)


@click.command()
@arguments.parameter_option
@arguments.no_cache_option
@settings_options("artifact_root", "log_level", "log_format")
@json_option
def demo(parameters: dict[str, str], no_cache: bool, as_json: bool) -> None:
    """Run the packaged example: two digit classifiers, trained side by side behind a gate.

    It always runs in embedded mode, and keeps its state in .callstep/ here. Its parameters are
    Seed, Neighbours and MinAccuracy.
    """
    os.environ.pop(variable("events_url"), None)
    remark("Starting mocked SQS and a Celery worker. Nothing leaves this machine.")
    report = _run(
        DEMO_MODULE,
        parameters,
        embedded=True,
        replace=False,
        use_cache=not no_cache,
        as_json=as_json,
    )
    if not as_json:
        _suggest(report)
    exit_unless_succeeded(report)


def _suggest(report: ExecutionView) -> None:
    id = report.execution.id
    again = [["callstep demo", "run it again: the slow steps come from the cache"]]
    say("\nTry next:" if is_embedded() else "\nTry next, with CALLSTEP_STORE_URL unset:")
    rows = [
        *([] if any(step.record.cached_from for step in report.steps) else again),
        ["callstep demo -p Neighbours=9", "only what the change touches runs again"],
        ["callstep demo -p MinAccuracy=0.999", "see the gate refuse"],
        [f"callstep show {id} neighbours", "a step's arguments, outputs and history"],
        ["callstep dev", "see these executions in a browser, and start another"],
    ]
    print_table(rows, indent="  ")
    say(f"\nThe source, to copy and give to `callstep run`:\n  {_DEMO}")


def _run(
    file: str,
    parameters: dict[str, str],
    *,
    embedded: bool,
    replace: bool,
    use_cache: bool,
    as_json: bool,
    name: str | None = None,
    modules: tuple[str, ...] = (),
    launcher: "Launcher | None" = None,
) -> ExecutionView:
    """Run the file's pipeline as a draft, and return how it ended.

    It is first stored as a version with `replace`, or if its name is new to an embedded store.
    """
    # Whether it has job steps is known only once it has uploaded their scripts.
    with hosting(embedded, guarded=launcher is not None) as host:
        loaded = files.load_pipeline(file, name, aws=Settings.load().strict_aws)
        bind_parameters(loaded.plan, parameters)  # A mistyped one then stores no new version.
        # Only this file was given leave to run here, and not what other commands left unfinished.
        host.run_jobs(launcher if loaded.plan.job_steps else None, False)
        steps = loaded.plan.steps.values()
        host.allow_secrets(glob.escape(str(it[-1])) for step in steps for it in step.secrets)
        host.run_handlers((loaded.handlers if embedded else []) + files.load_handlers(modules))
        if loaded.handlers and not (embedded or modules):
            remark("With a store, the file's handlers run here only if --handlers names it.")
        if replace or (embedded and not host.committer.store.pipelines.get(loaded.name)):
            store_pipeline(host.committer, loaded.name, loaded.definition, PipelineDetails())
        draft = Pipelines(host.committer).draft(loaded.name, loaded.definition)
        options = StartOptions(draft=draft, use_cache=use_cache)
        return run_to_end(
            host.committer,
            lambda: Executions(host.committer).start(loaded.name, parameters, options),
            as_json,
            owned=embedded,
        )

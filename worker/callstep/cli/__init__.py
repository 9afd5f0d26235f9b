"""The `callstep` command. A subcommand's module is imported only when it runs."""

from pkgutil import resolve_name

import click

from callstep.errors import CallstepError
from callstep.phrases import printable

# The summaries stand here so that `callstep --help` imports none of the commands.
_COMMANDS = {
    "demo": ("run:demo", "Run the packaged example against mocked AWS."),
    "run": ("run:run", "Run one execution to its end, showing each step."),
    "validate": ("definitions:validate", "List every fault of a definition."),
    "graph": ("definitions:graph", "Draw a pipeline as SVG or Mermaid."),
    "submit": ("definitions:submit", "Store a pipeline, or a new version of it."),
    "start": ("start:start", "Start an execution of a stored pipeline."),
    "list": ("list:list_executions", "List executions, newest first."),
    "show": ("show:show", "Show an execution's steps, and why each is as it is."),
    "logs": ("logs:logs", "Print what a step's job has printed."),
    "stop": ("manage:stop", "Stop an execution."),
    "retry": ("start:retry", "Run again what did not succeed in an execution."),
    "rerun": ("start:rerun", "Run chosen steps on earlier or hand-given outputs."),
    "reply": ("reply:reply", "Answer a waiting step."),
    "resend": ("manage:resend", "Send a waiting step's request again."),
    "delete": ("manage:delete", "Delete an ended execution, or a pipeline."),
    "schedule": ("schedule:schedule", "List, pause, resume and backfill schedules."),
    "pool": ("pool:pool", "Size and list the pools that limit steps across executions."),
    "cache": ("manage:cache", "Forget cached outputs."),
    "dead-letters": ("list:dead_letters", "List the replies that could not be used."),
    "worker": ("worker:worker", "Run the Celery worker."),
    "handle": ("handle:handle", "Run handlers against their queues."),
    "jobs": ("jobs:jobs", "Run SageMaker's job steps: on AWS, in containers or here."),
    "serve": ("serve:serve", "Serve the SageMaker API, the pages and the metrics."),
    "dev": ("serve:dev", "Run a worker, the server and mocked AWS on one port."),
    "doctor": ("doctor:doctor", "Check the store, the queues and the workers."),
    "artifacts": ("artifacts:artifacts", "List, copy, move and remove artifacts."),
    "dataset": ("dataset:dataset", "Check a GraphBolt dataset."),
    "component": ("component:component", "Run a Kubeflow component alone."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = resolve_name(f"callstep.cli.{_COMMANDS[cmd_name][0]}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except CallstepError as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="callstep")
def main() -> None:
    """Run pipelines whose steps happen somewhere else."""

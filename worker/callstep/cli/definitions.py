"""`callstep validate`, `submit` and `graph`: the commands that take a definition."""

import sys
from pathlib import Path

import attrs
import click

from callstep.cli import arguments
from callstep.cli.arguments import settings_options
from callstep.cli.files import Loaded, load_pipeline, locate
from callstep.cli.sdk import aws_mocked_for_sdk
from callstep.cli.stores import opened, store_pipeline
from callstep.cli.terminal import json_option, print_json, remark, say, warnings_shown
from callstep.core import schedule_changes
from callstep.core.pipelines import PipelineDetails, Pipelines
from callstep.core.schedules import Schedules
from callstep.drawing import draw_mermaid, draw_svg
from callstep.errors import CallstepError, DefinitionError, Fault, InvalidInput
from callstep.phrases import counted
from callstep.settings import Settings
from callstep.views.schedules import when_next


@click.command()
@click.argument("file")
@click.option("--aws", is_flag=True, help="Also list what SageMaker itself would refuse.")
@arguments.name_option
@settings_options("strict_aws")
@json_option
def validate(file: str, aws: bool, name: str | None, as_json: bool) -> None:
    """List every fault of FILE: flow.py, flow.py:NAME or a definition in JSON.

    It needs no store and no AWS. A Python file is imported, so its top-level code runs.
    """
    aws = aws or Settings.load().strict_aws
    try:
        loaded = _load(file, name, aws)
        _check_handlers(loaded)
        schedule_changes.checked(loaded.name, loaded.plan, loaded.plan.schedules)
    except CallstepError as error:
        if not as_json:
            raise
        faults = error.faults if isinstance(error, DefinitionError) else [Fault(str(error))]
        print_json({"valid": False, "faults": [*map(attrs.asdict, faults)], "warnings": []})
        sys.exit(1)
    plan = loaded.plan
    if as_json:
        print_json({"valid": True, "faults": [], "warnings": [*map(attrs.asdict, plan.warnings)]})
        return
    for warning in plan.warnings:
        remark(f"Warning: {warning}")
    size = f"{counted(len(plan.steps), 'step')}, {counted(len(plan.parameters), 'parameter')}"
    on_aws = " Nothing in it is known to be refused by SageMaker." if aws else ""
    say(f"Pipeline '{loaded.name}' is valid: {size}.{on_aws}")


def _load(file: str, name: str | None, aws: bool = False, keep_uploads: bool = False) -> Loaded:
    with aws_mocked_for_sdk(locate(file)[0], keep_uploads):
        return load_pipeline(file, name, aws)


def _check_handlers(loaded: Loaded) -> None:
    if loaded.handlers:
        from callstep.handlers.router import Router

        Router(loaded.handlers)


@click.command()
@click.argument("file")
@arguments.name_option
@click.option("--description", help="What the pipeline is for.")
@click.option("--alias", "aliases", multiple=True, help="Give or move this name to the version.")
@click.option(
    "--tag", "tags", metavar="KEY=VALUE", multiple=True, callback=arguments.pairs, help="A tag."
)
@arguments.max_parallel_option
@arguments.store_options
@settings_options("account_id", "strict_aws")
@json_option
def submit(
    file: str,
    name: str | None,
    description: str | None,
    aliases: tuple[str, ...],
    tags: dict[str, str],
    max_parallel: int | None,
    as_json: bool,
) -> None:
    """Store the pipeline of FILE. A changed definition becomes a new version."""
    if any(alias.isdecimal() for alias in aliases):
        raise click.BadParameter("A number would be taken for a version.", param_hint="--alias")
    loaded = _load(file, name, Settings.load().strict_aws, keep_uploads=True)
    details = PipelineDetails(
        description=description, aliases=aliases, tags=tags, max_parallel=max_parallel
    )
    with warnings_shown(), opened(create=True) as committer:
        version, new = store_pipeline(committer, loaded.name, loaded.definition, details)
        arn, address = Pipelines(committer).get(loaded.name).arn, committer.store.backend.address
        schedules = Schedules(committer).all(loaded.name)
    if as_json:
        print_json({"pipeline": loaded.name, "arn": arn, "version": version, "changed": new})
    elif new:
        say(f"Stored version {version} of '{loaded.name}' in {address}.")
    else:
        say(f"The definition is unchanged: '{loaded.name}' stays at version {version}.")
    for record in () if as_json else schedules:
        say(when_next(record))


_FORMAT_OF_SUFFIX = {".svg": "svg", ".mmd": "mermaid", ".mermaid": "mermaid"}
_MOST_UNFOLDED = 500


@click.command()
@click.argument("file")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default="-",
    help="Write to this file instead of standard output.",
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["svg", "mermaid"], case_sensitive=False),
    help="By default what the output's name says (.svg or .mmd), else SVG.",
)
@click.option("--unfold", is_flag=True, help=f"Give every step a box, up to {_MOST_UNFOLDED}.")
@arguments.name_option
def graph(file: str, name: str | None, output: Path, format_name: str | None, unfold: bool) -> None:
    """Draw the pipeline in FILE as SVG or Mermaid.

    FILE is a Python file or dotted module (flow.py, flows.daily:NAME) or a definition in JSON.
    """
    format_name = format_name or _FORMAT_OF_SUFFIX.get(output.suffix.lower() or ".svg")
    if format_name is None:
        raise click.UsageError(
            f"Cannot tell the format from '{output.suffix}'. Name the output .svg or .mmd, "
            "or give --format."
        )
    draw = draw_svg if format_name == "svg" else draw_mermaid
    plan = _load(file, name).plan
    if unfold and (steps := len(plan.top_level)) > _MOST_UNFOLDED:
        raise InvalidInput(f"--unfold draws up to {_MOST_UNFOLDED} steps; this has {steps:,}.")
    picture = f"{draw(plan, fold=not unfold)}\n".encode()
    try:
        with click.open_file(output, "wb") as stream:
            stream.write(picture)
    except OSError as error:
        raise InvalidInput(f"Cannot write {output}: {error.strerror}.") from None

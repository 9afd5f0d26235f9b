"""The arguments and flags that several commands share, those of the settings included."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import attrs
import click

from callstep import jsontext
from callstep.cli.files import read_text
from callstep.definition.secret_references import parse_pattern
from callstep.errors import InvalidInput
from callstep.phrases import printable, quoted
from callstep.settings import Settings, variable

Command = TypeVar("Command", bound=Callable[..., Any])


def settings_options(*names: str) -> Callable[[Command], Command]:
    """Give a command a flag for each named setting.

    A flag sets its variable, so `Settings.load()` sees it, as do handlers and child processes.
    """

    def decorate(command: Command) -> Command:
        for name in reversed(names):
            field = attrs.fields_dict(Settings)[name]
            command = click.option(
                f"--{name.replace('_', '-')}",
                is_flag=field.type is bool,
                expose_value=False,
                callback=_export,
                help=f"{field.metadata['help']}  [{variable(name)}]",
            )(command)
        return command

    return decorate


def _export(context: click.Context, flag: click.Parameter, value: str | bool | None) -> None:
    if not value:
        return
    name = str(flag.name)
    try:
        attrs.fields_dict(Settings)[name].metadata["parse"](str(value))
    except InvalidInput as error:
        raise click.BadParameter(str(error)) from None
    key, before = variable(name), os.getenv(variable(name))
    os.environ[key] = str(value)
    context.call_on_close(
        lambda: os.environ.pop(key) if before is None else os.environ.update({key: before})
    )


def pairs(context: click.Context, flag: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in given:
        name, equals, value = pair.partition("=")
        if not (equals and (name := name.strip())):
            raise click.BadParameter(f"{quoted(pair)} is not {flag.metavar}.")
        if values.setdefault(name, value) != value:
            raise click.BadParameter(f"{quoted(name)} is given twice, with different values.")
    return values


def json_object(context: click.Context, flag: click.Parameter, given: str | None) -> dict[str, Any]:
    """A JSON object, written in place or in the file that is named."""
    if given is None:
        return {}
    try:
        text = given if given.lstrip().startswith(("{", "[")) else read_text(Path(given))
        value = jsontext.loads(text, "It")
    except InvalidInput as error:
        raise click.BadParameter(printable(str(error))) from None
    if not isinstance(value, dict):
        raise click.BadParameter(f"It must be a JSON object, not {quoted(value)}.")
    return value


def given_outputs(typed: dict[str, Any], document: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """The outputs of -o or of --outputs, and whether they are text that is yet to be read."""
    if typed and document:
        raise click.UsageError("Give the outputs with -o or with --outputs, not both.")
    return typed or document, bool(typed)


def execution_and_step(target: str, step: str | None) -> tuple[str, str | None]:
    """A step is written as ID STEP or as ID/STEP, and an ARN may stand for the id."""
    head, marker, tail = target.strip().rpartition("/execution/")
    id, _, inner = (tail if head.startswith("arn:") else head + marker + tail).partition("/")
    if inner and step:
        raise click.UsageError(f"{quoted(target)} names a step already.")
    return id, step or inner or None


def confirm(question: str, yes: bool) -> None:
    if not yes and not sys.stdin.isatty():
        raise click.UsageError(printable(f"{question} Add --yes if so."))
    if not yes:
        click.confirm(printable(question), abort=True, err=True)


store_options = settings_options("store_url", "namespace")
name_option = click.option("--name", help="The pipeline's name, in place of the one in FILE.")
parameter_option = click.option(
    "-p",
    "--parameter",
    "parameters",
    metavar="NAME=VALUE",
    multiple=True,
    callback=pairs,
    help="A pipeline parameter. May be repeated.",
)
handlers_option = click.option(
    "--handlers",
    "modules",
    metavar="MODULE",
    multiple=True,
    help="Run this module's handlers here until the execution ends. May be repeated.",
)


def _patterns(
    context: click.Context, flag: click.Parameter, given: tuple[str, ...]
) -> tuple[str, ...]:
    try:
        for pattern in given:
            parse_pattern(pattern)
    except InvalidInput as error:
        raise click.BadParameter(str(error)) from None
    return given


allow_secret_option = click.option(
    "--allow-secret",
    "allow_secrets",
    metavar="PATTERN",
    multiple=True,
    callback=_patterns,
    envvar="CALLSTEP_ALLOW_SECRET",
    help="Let the handlers read such secrets, as in 'env:DB_*'. May be repeated.  "
    "[CALLSTEP_ALLOW_SECRET]",
)
no_cache_option = click.option("--no-cache", is_flag=True, help="Run every step, cached or not.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
wait_option = click.option(
    "--wait", is_flag=True, help="Show each step until the end, and exit 1 unless it succeeds."
)
max_parallel_option = click.option(
    "--max-parallel", type=click.IntRange(1), metavar="N", help="The most steps at once."
)

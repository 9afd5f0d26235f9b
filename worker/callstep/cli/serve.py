"""`callstep serve` and `callstep dev`."""

import gc
import os
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING

import click

from callstep import demo, logs
from callstep.api.access import Access, Keys, require_private
from callstep.api.guard import LOOPBACK, is_loopback, listen, url_of
from callstep.cli.arguments import allow_secret_option, settings_options
from callstep.cli.files import load_handlers
from callstep.cli.jobs import jobs_option
from callstep.cli.signals import handled
from callstep.cli.terminal import json_option, print_json
from callstep.core.current import open_configured
from callstep.settings import Settings

if TYPE_CHECKING:
    from callstep.handlers.handler import AnyHandler
    from callstep.jobs.launcher import Launcher

_RELOAD_SECONDS = 0.3

_port_option = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    show_default=True,
    help="The port to listen on; 0 picks a free one.",
)


@click.command()
@click.option(
    "--host",
    default=LOOPBACK,
    show_default=True,
    help="The address to listen on. Any but loopback needs keys.",
)
@_port_option
@click.option(
    "--token-replies",
    is_flag=True,
    envvar="CALLSTEP_TOKEN_REPLIES",
    help="Take a step's token as the credential of its reply, for handlers that sign with AWS "
    "credentials. Put TLS in front.  [CALLSTEP_TOKEN_REPLIES]",
)
@click.option(
    "--allow-host",
    "allowed_hosts",
    metavar="NAME",
    multiple=True,
    envvar="CALLSTEP_ALLOW_HOST",
    help="Without keys, answer to this name as well as localhost. May be repeated.  "
    "[CALLSTEP_ALLOW_HOST]",
)
@click.option(
    "--trusted-proxy",
    metavar="ADDRESS",
    envvar="CALLSTEP_TRUSTED_PROXY",
    help="Believe X-Forwarded-For and X-Forwarded-Proto from this address, or from any with '*'.  "
    "[CALLSTEP_TRUSTED_PROXY]",
)
@click.option(
    "--threads",
    type=click.IntRange(1, 256),
    default=32,
    show_default=True,
    help="How many requests are answered at once.",
)
@settings_options(
    "store_url",
    "namespace",
    "keys_file",
    "account_id",
    "stop_grace",
    "strict_aws",
    "log_format",
    "log_level",
)
def serve(
    host: str,
    port: int,
    token_replies: bool,
    allowed_hosts: tuple[str, ...],
    trusted_proxy: str | None,
    threads: int,
) -> None:
    """Serve the SageMaker API, the pages, /healthz and /metrics.

    Point AWS_ENDPOINT_URL_SAGEMAKER at it. Executions move only while `callstep worker` runs too.
    """
    from callstep.api.http_server import make_server
    from callstep.server import create_app, prepare

    settings, host = Settings.load(), host.strip("[]")
    logs.configure(settings.log_format, settings.log_level)
    access = _access(settings, host, token_replies, allowed_hosts)
    committer = open_configured(settings, check=False)
    app = create_app(committer, access)
    prepare(app, committer)
    with listen(host, port) as listener, _until_signalled():
        server = make_server(app, listener, threads, trusted_proxy)
        whom = f"the keys in {settings.keys_file}" if access.keys else "this machine, with no keys"
        logs.event("server.started", f"Serving {url_of(listener)} to {whom}.")
        # A request makes many short-lived objects, and what was imported is never garbage.
        gc.freeze()
        gc.set_threshold(20_000)
        server.run()
    logs.event("server.exited", "Shut down.")


def _access(
    settings: Settings, host: str, token_replies: bool, allowed_hosts: tuple[str, ...]
) -> Access:
    if settings.keys_file:
        keys = Keys.load(settings.keys_file)
        require_private(settings.keys_file, os.geteuid())
        return Access(keys=keys, token_replies=token_replies)
    if not is_loopback(host):
        raise click.UsageError(
            f"Refusing to listen on '{host}' without keys: whoever reached the port could run "
            "pipelines, which send messages and call functions with the workers' AWS credentials. "
            "Set CALLSTEP_KEYS_FILE, or listen on 127.0.0.1."
        )
    if token_replies:
        raise click.UsageError(
            "--token-replies needs CALLSTEP_KEYS_FILE. Without keys, every call is let in."
        )
    return Access(allowed_hosts=frozenset(allowed_hosts))


@click.command()
@_port_option
@click.option(
    "--handlers",
    "modules",
    metavar="MODULE",
    multiple=True,
    help="Also run the handlers of this dotted name or .py file, and reload them when their files "
    "change. May be repeated.",
)
@json_option
@settings_options(
    "artifact_root",
    "events_url",
    "account_id",
    "stop_grace",
    "strict_aws",
    "log_format",
    "log_level",
)
@jobs_option()
@allow_secret_option
def dev(
    port: int,
    modules: tuple[str, ...],
    as_json: bool,
    launcher: "Launcher | None",
    allow_secrets: tuple[str, ...],
) -> None:
    """Run a worker, the server and mocked AWS on one port, until interrupted.

    It prints the variables that point boto3, the SageMaker SDK and the AWS CLI at it. Pipelines,
    executions and the mock's buckets are kept in .callstep/; its queues end with the process.
    With --jobs it takes only calls that are signed with the random credentials that it prints.
    """
    from callstep.cli.reloader import Reloader
    from callstep.handlers.discovery import load_handlers_with_logging
    from callstep.local.environment import mock_variables
    from callstep.local.port_key import key_variables
    from callstep.local.stack import running_stack

    settings = Settings.load()
    logs.configure(settings.log_format, settings.log_level)
    overriding = sorted(filter(_overrides_the_mock, os.environ))
    with (
        _until_signalled(),
        running_stack(
            port=port, lasting=True, guarded=bool(launcher), allow_secrets=allow_secrets
        ) as stack,
    ):
        reloader = Reloader()

        def load() -> "list[AnyHandler]":
            with redirect_stdout(sys.stderr):  # Standard output is for a shell to read.
                return load_handlers_with_logging(modules)

        def reload() -> None:
            stack.replace_handlers(load())

        stack.run_jobs(launcher)
        # Only now, so that what a module does with boto3 as it is imported reaches the mock.
        stack.run_handlers(load())
        reloader.check(reload)
        variables = mock_variables(stack.endpoint, stack.region) | key_variables(stack.key)
        variables["CALLSTEP_ARTIFACT_ROOT"] = stack.artifact_root
        if as_json:
            print_json({"url": stack.endpoint, "export": variables, "unset": overriding})
        else:
            _print_welcome(stack.endpoint, variables, overriding, has_key=stack.key is not None)
        has_demo = False
        while True:
            # Once `callstep demo` has stored its pipeline, the pages can start it.
            if not has_demo and stack.committer.store.pipelines.get(demo.PIPELINE):
                stack.keep_handlers(load_handlers([demo.MODULE]))
                has_demo = True
            time.sleep(_RELOAD_SECONDS)
            reloader.check(reload)


def _overrides_the_mock(variable: str) -> bool:
    """Whether this variable, left in a shell, would send calls past `callstep dev`."""
    return variable.startswith("AWS_ENDPOINT_URL_") or variable in (
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
        "AWS_PROFILE",
        "AWS_SESSION_TOKEN",
        "CALLSTEP_STORE_URL",
    )


def _print_welcome(
    url: str, variables: dict[str, str], overriding: list[str], has_key: bool
) -> None:
    """All of it is valid shell, so it can be pasted whole."""
    sign_in = "# Sign in to the pages with the AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY below."
    lines = [
        f"# Callstep and mocked AWS are at {url}, and so are the pages. Ctrl-C ends them.",
        *([sign_in] if has_key else []),
        "# In the shell where your own code runs:",
        *(f"unset {shlex.quote(name)}" for name in overriding),
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
    ]
    click.echo("\n".join(lines))


@contextmanager
def _until_signalled() -> Iterator[None]:
    """SIGTERM ends the block as Ctrl-C does, and neither is a failure."""
    with handled(signal.SIGINT, signal.SIGTERM), suppress(KeyboardInterrupt):
        yield

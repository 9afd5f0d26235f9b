"""`callstep handle`."""

import logging
import re
import signal
import sys
import time
from contextlib import suppress

import click

from callstep import logs
from callstep.cli.arguments import Command, allow_secret_option, settings_options
from callstep.cli.signals import handled
from callstep.core.current import current
from callstep.definition.durations import parse_duration
from callstep.errors import CallstepError, Conflict, InvalidInput
from callstep.handlers.child_messages import ChildSetup
from callstep.handlers.code_snapshot import CodeSnapshot
from callstep.handlers.discovery import load_handlers_with_logging, without_links
from callstep.handlers.handler import AnyHandler
from callstep.handlers.router import queue_name
from callstep.handlers.secret_reader import SecretReader
from callstep.handlers.service import DEFAULT_CONCURRENCY, HandlerService
from callstep.handlers.timings import Timings
from callstep.phrases import did_you_mean, listed, quoted
from callstep.settings import Settings
from callstep.times import SECOND, spoken


def _size(context: click.Context, flag: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([KMGT])(I?B)?", text.strip().upper())
    if not found or not float(found[1]):
        raise click.BadParameter(f"{quoted(text)} is not a size such as 500MB or 8GiB.")
    return int(
        float(found[1]) * (1000 if found[3] == "B" else 1024) ** ("KMGT".index(found[2]) + 1)
    )


def _duration(context: click.Context, flag: click.Parameter, text: str) -> int:
    try:
        return parse_duration(text)
    except InvalidInput as error:
        raise click.BadParameter(str(error)) from None


_drain_option = click.option(
    "--drain-timeout",
    metavar="DURATION",
    default="PT20S",
    callback=_duration,
    envvar="CALLSTEP_DRAIN_TIMEOUT",
    show_default=True,
    help="How long running jobs may go on after SIGTERM.  [CALLSTEP_DRAIN_TIMEOUT]",
)
_control_option = click.option(
    "--control-queue",
    metavar="URL",
    envvar="CALLSTEP_CONTROL_QUEUE",
    help="A queue for stops that only this process reads; by default it makes its own.  "
    "[CALLSTEP_CONTROL_QUEUE]",
)


def drain_options(command: Command) -> Command:
    return _drain_option(_control_option(command))


@click.command()
@click.argument("modules", metavar="MODULE...", nargs=-1, required=True)
@click.option(
    "-c",
    "--concurrency",
    type=click.IntRange(1, 10_000),
    default=DEFAULT_CONCURRENCY,
    envvar="CALLSTEP_CONCURRENCY",
    show_default=True,
    help="How many jobs run at once.  [CALLSTEP_CONCURRENCY]",
)
@click.option(
    "--queue",
    "queues",
    metavar="NAME",
    multiple=True,
    help="Serve only this queue, by name or URL. May be repeated.",
)
@drain_options
@click.option(
    "--pool",
    type=click.Choice(["processes", "threads"]),
    default="processes",
    envvar="CALLSTEP_POOL",
    show_default=True,
    help="Where plain functions run. Threads share state, and cannot be killed.  [CALLSTEP_POOL]",
)
@click.option(
    "--kill-after",
    metavar="DURATION",
    default="PT30S",
    callback=_duration,
    envvar="CALLSTEP_KILL_AFTER",
    show_default=True,
    help="How long a job may go on after a stop or a timeout.  [CALLSTEP_KILL_AFTER]",
)
@click.option(
    "--max-jobs-per-child",
    type=click.IntRange(1),
    metavar="N",
    envvar="CALLSTEP_MAX_JOBS_PER_CHILD",
    help="Replace a child after this many jobs.  [CALLSTEP_MAX_JOBS_PER_CHILD]",
)
@click.option(
    "--max-memory-per-child",
    metavar="SIZE",
    callback=_size,
    envvar="CALLSTEP_MAX_MEMORY_PER_CHILD",
    help="Replace a child that holds more after a job, such as 8GiB.  "
    "[CALLSTEP_MAX_MEMORY_PER_CHILD]",
)
@click.option(
    "--handler-wait",
    metavar="DURATION",
    default="PT5M",
    callback=_duration,
    envvar="CALLSTEP_HANDLER_WAIT",
    show_default=True,
    help="How long a request that no handler here fits waits for another process.  "
    "[CALLSTEP_HANDLER_WAIT]",
)
@click.option(
    "--job-logs/--no-job-logs",
    default=True,
    envvar="CALLSTEP_JOB_LOGS",
    show_default=True,
    help="Send what jobs print, and their tracebacks, to the workers.  [CALLSTEP_JOB_LOGS]",
)
@allow_secret_option
@settings_options("artifact_root", "log_format", "log_level")
def handle(
    modules: tuple[str, ...],
    concurrency: int,
    queues: tuple[str, ...],
    drain_timeout: int,
    control_queue: str | None,
    pool: str,
    kill_after: int,
    max_jobs_per_child: int | None,
    max_memory_per_child: int | None,
    handler_wait: int,
    job_logs: bool,
    allow_secrets: tuple[str, ...],
) -> None:
    """Run the handlers of MODULE, a dotted name or a .py file, against their queues.

    It needs only SQS. On SIGTERM or Ctrl-C it lets running jobs finish, and returns the requests
    of those that do not; a second signal ends the wait.
    """
    settings = Settings.load()
    logs.configure(settings.log_format, settings.log_level)
    if pool == "threads" and (max_jobs_per_child or max_memory_per_child):
        raise click.UsageError("--pool threads has no children, so it takes no limit for them.")
    # With Python's 5 ms, threads that wait for the GIL take a tenth of the time of quick jobs.
    # It is set before the import, so that a module can set another.
    sys.setswitchinterval(0.02)
    secrets = SecretReader(allow_secrets)
    children = ChildSetup(
        modules=[without_links(text) for text in modules],
        code=CodeSnapshot(frozenset(text.partition(".")[0] for text in modules)),
        artifact_root=settings.artifact_root,
        log_format=settings.log_format,
        log_level=settings.log_level,
        max_jobs=max_jobs_per_child,
        max_memory=max_memory_per_child,
    )
    click.get_current_context().with_resource(children.code.in_use())
    service = HandlerService(
        _chosen(load_handlers_with_logging(modules), queues),
        concurrency=concurrency,
        artifact_root=settings.artifact_root,
        control_queue_url=control_queue,
        timings=Timings(kill_after=kill_after / SECOND, handler_wait=handler_wait / SECOND),
        children=children if pool == "processes" else None,
        job_logs=job_logs,
        secrets=secrets,
    )
    children.code.finish()
    if not service.router.queues:
        raise InvalidInput("None of these handlers has a queue. Write @handler(queue=URL).")
    _tell_the_cache(service.router.code)
    serve_until_signalled(service, concurrency, drain_timeout)


def serve_until_signalled(service: HandlerService, concurrency: int, drain_timeout: int) -> None:
    signals: list[int] = []

    def on_signal(number: int, frame: object) -> None:
        if signals:
            service.hurry()
        signals.append(number)

    # Only until the drain is over: a thread that a job left behind can keep Python from exiting,
    # and a signal must then end it.
    with handled(signal.SIGTERM, signal.SIGINT, by=on_signal):
        service.start()
        for url in service.router.queues:
            names = listed([handler.name for handler in service.router.on(url)])
            logs.event("handler.started", f"Answering {names} on {url}.", concurrency=concurrency)
        while not signals:
            time.sleep(0.1)
        logs.event(
            "handler.draining",
            f"Shutting down. Jobs have {spoken(drain_timeout)} to finish; "
            "signal again not to wait.",
            running=service.running,
        )
        service.stop(drain_timeout / SECOND)
        service.wait_for_receives()
    logs.event("handler.exited", "Shut down.")


def _tell_the_cache(code: dict[str, str]) -> None:
    """Record the handlers' code in the store, if there is one. They also work without it."""
    try:
        with suppress(Conflict):  # There is none.
            committer = current()
            committer.store.cache.note_loaded(code, committer.clock())
    except CallstepError as error:
        message = f"The cache will not know if these handlers have changed. {error}"
        logs.event("handler.no_store", message, logging.WARNING)


def _chosen(handlers: list[AnyHandler], queues: tuple[str, ...]) -> list[AnyHandler]:
    known = dict.fromkeys(queue_name(handler.queue) for handler in handlers if handler.queue)
    wanted = [queue_name(queue) for queue in queues]
    for name in wanted:
        if name not in known:
            raise click.BadParameter(
                f"No handler is on queue '{name}'. Their queues: {listed(known)}."
                + did_you_mean(name, known),
                param_hint="--queue",
            )
    return [it for it in handlers if not (wanted and it.queue) or queue_name(it.queue) in wanted]

"""`callstep worker`."""

import os
import socket

import click

from callstep.cli.arguments import settings_options
from callstep.runtime.app import POOL_SIZE, worker_app


@click.command()
@click.option(
    "--concurrency",
    type=click.IntRange(2),
    default=POOL_SIZE,
    show_default=True,
    help="Threads for slow work: Lambda calls and S3 reads.",
)
@settings_options(
    "store_url",
    "broker_url",
    "reply_queue_url",
    "namespace",
    "task_broker_url",
    "task_broker_options",
    "task_backend_url",
    "events_url",
    "pages_url",
    "retention",
    "artifact_root",
    "log_format",
    "log_level",
)
def worker(concurrency: int) -> None:
    """Run the Celery worker. Any number may share one Redis."""
    app = worker_app()
    running = app.Worker(
        hostname=f"callstep-{os.getpid()}@{socket.gethostname()}",
        pool_cls=app.conf.worker_pool,
        concurrency=concurrency,
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    running.start()
    raise SystemExit(running.exitcode)

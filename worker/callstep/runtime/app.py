"""The Celery app whose worker runs ours as a bootstep, and that worker as a process."""

import gc
import logging
import os
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from celery import Celery, bootsteps, signals
from celery.concurrency import get_implementation
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning

from callstep import logs
from callstep.core.committer import Committer
from callstep.core.current import open_configured
from callstep.errors import InvalidInput
from callstep.runtime.celery_broker import broker_options, readable
from callstep.runtime.outbox_sender import Executors
from callstep.runtime.transports import Transports
from callstep.runtime.worker import Worker
from callstep.settings import Settings, is_set

POOL_SIZE = 64  # threads, made only as they are needed
_SENDER_THREADS = 256  # the same
MEMORY_BROKER = "memory://localhost/"


def create_app(
    committer: Committer,
    transports: Transports,
    give_up: Callable[[], object],
    on_stop: Callable[[], object] = object,
    runs_schedules: bool = True,
) -> tuple[Any, Worker]:
    """Make the Celery app and the worker in it. `give_up` is called if the store is unusable."""
    pools: list[Any] = []

    def submit_slow(job: Callable[[], object]) -> None:
        # Straight to the pool: a Celery message could be lost or doubled, and a lease cannot.
        pools[0].apply_async(job, callback=lambda result: None)

    quick = ThreadPoolExecutor(_SENDER_THREADS, "callstep-send")
    executors = Executors(quick.submit, submit_slow, POOL_SIZE)
    worker = Worker(committer, transports, executors, runs_schedules=runs_schedules)

    # A worker's bootstep, because a consumer's would restart whenever the broker reconnects.
    class Callstep(bootsteps.StartStopStep):  # type: ignore[misc]
        requires = ("celery.worker.components:Pool",)

        def __init__(self, celery: Any, **options: object) -> None:
            super().__init__(celery, **options)
            if celery.pool_cls is not get_implementation("threads"):
                name = celery.pool_cls.__module__.rpartition(".")[2]
                raise SystemExit(
                    f"Error: Callstep's worker cannot use the '{name}' pool, since its slow work "
                    "runs in threads beside its connections. Leave out -P, or give -P threads."
                )

        def start(self, celery: Any) -> None:
            pools.append(celery.pool)
            executors.slow_size = celery.concurrency
            worker.start(give_up)

        def stop(self, celery: Any) -> None:
            on_stop()
            worker.stop()
            quick.shutdown(wait=False)

        terminate = stop

    settings = committer.settings
    # Only Celery's remote control needs a real broker, which has needs of its own.
    broker = settings.broker_url or MEMORY_BROKER
    app = Celery("callstep", set_as_current=False, fixups=[])
    app.conf.update(
        broker_options(broker, global_keyprefix=f"{settings.namespace}:broker:"),
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,  # or a failover or a full Redis ends the worker
        task_default_queue=settings.namespace,
        task_ignore_result=True,
        worker_pool="threads",
        worker_concurrency=POOL_SIZE,
        worker_enable_remote_control=broker != MEMORY_BROKER,
        worker_hijack_root_logger=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    with readable("broker_url"):
        app.connection_for_read().transport  # noqa: B018
    app.steps["worker"].add(Callstep)
    return app, worker


_EXIT_SECONDS = 3.5


def worker_app() -> Any:
    """Make the app for the configured store, which is first reached when the worker starts."""
    settings = Settings.load()
    committer = open_configured(settings, check=False)
    if not is_set("reply_queue_url"):
        raise InvalidInput(
            "A worker needs a way to get replies. Set CALLSTEP_REPLY_QUEUE_URL to the URL of an "
            "SQS queue, or to none if every handler replies by HTTP to `callstep serve`."
        )

    def configure_logs(**_: object) -> None:
        logs.configure(settings.log_format, settings.log_level)
        # Celery would report each try at a broker that is down. The service says it once.
        for name in ("celery.worker.consumer", "celery.worker.threads", "kombu"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)

    def leave() -> None:
        logging.shutdown()
        os._exit(1)

    def leave_soon(status: int) -> None:
        # Celery would wait for its pool, where a Lambda call may take 30 minutes, or for a broker
        # that is down. All that is under way is leased, so leaving loses nothing.
        deadline = threading.Timer(_EXIT_SECONDS, os._exit, [status])
        deadline.daemon = True
        deadline.start()

    def shut_down(**_: object) -> None:
        leave_soon(0)
        worker.threads.stopping.set()
        threading.Thread(target=worker.stop, daemon=True).start()

    def stopped_by_celery() -> None:
        if not worker.threads.stopping.is_set():
            leave_soon(1)

    # The first is about pickle, which this worker never accepts; the second, about Celery tasks.
    for category in (SecurityWarning, CPendingDeprecationWarning):
        warnings.filterwarnings("ignore", category=category)
    # A commit makes thousands of short-lived objects, and none of them in a cycle.
    gc.set_threshold(20_000)
    signals.setup_logging.connect(configure_logs, weak=False)
    signals.worker_shutting_down.connect(shut_down, weak=False)
    transports = Transports(reply_queue_url=settings.reply_queue_url)
    app, worker = create_app(committer, transports, give_up=leave, on_stop=stopped_by_celery)
    return app

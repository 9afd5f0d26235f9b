"""Starts a folder's embedded stack, or attaches to the `callstep dev` that runs it."""

import logging
import os
import secrets
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from wsgiref.types import WSGIApplication

import attrs

from callstep import logs
from callstep.api.access import Access, Key, Keys
from callstep.aws.clients import default_region
from callstep.core.committer import Committer
from callstep.core.current import EMBEDDED_FOLDER, current, open_embedded, using
from callstep.definition.job_routes import ANY_INSTANCE
from callstep.errors import Conflict, Unreachable
from callstep.handlers.handler import AnyHandler
from callstep.handlers.router import Router, queue_name
from callstep.handlers.secret_reader import SecretReader
from callstep.handlers.service import HandlerService
from callstep.handlers.timings import Timings
from callstep.local.environment import mocked_environment, restricted_boto3
from callstep.local.folder_lock import Lock, LockOwner, take_or_find
from callstep.local.port_key import key_variables, new_key, save_key, saved_key
from callstep.local.stand_ins import HoldingTransports, StandIns
from callstep.local.watchdog import Watchdog, resend_waiting
from callstep.runtime.transports import Transports
from callstep.runtime.worker import Worker
from callstep.settings import Settings

if TYPE_CHECKING:
    from callstep.jobs.launcher import Launcher
    from callstep.local.gateway import Gateway

_REPLY_QUEUE = "callstep-replies"
_JOB_QUEUE = "callstep-jobs"
_START_SECONDS = 60
_KILL_AFTER_SECONDS = 30
_FLUSH_SECONDS = 5


@attrs.frozen
class Stack:
    committer: Committer
    endpoint: str
    region: str
    reply_queue_url: str
    artifact_root: str
    key: Key | None  # what every call to the port must be signed with, if anything
    _folder: Path
    _exits: ExitStack
    _gateway: "Gateway | None" = None  # None if this is attached to `callstep dev`
    _stand_ins: list[AnyHandler] = attrs.Factory(list)
    _own_queues: set[str] = attrs.Factory(set)
    secrets: SecretReader = attrs.Factory(SecretReader)  # for its handlers
    _services: list[HandlerService] = attrs.Factory(list)
    _loaded: threading.Event = attrs.Factory(threading.Event)

    def run_handlers(self, handlers: Iterable[AnyHandler]) -> None:
        """Run them until the stack ends. Handlers that share a queue must be given together."""
        router = Router(handlers)
        self.committer.store.cache.note_loaded(router.code, self.committer.clock())
        self._stand_ins.extend(router.handlers)
        self._serve(router, router.queues)

    def replace_handlers(self, handlers: Iterable[AnyHandler]) -> None:
        """Give all requests from now on to these handlers. Running jobs keep their code."""
        router = Router(handlers)
        self.committer.store.cache.note_loaded(router.code, self.committer.clock())
        self._stand_ins[:] = router.handlers
        for service in self._services:
            service.router = router
        self._serve(router, [it for it in router.queues if queue_name(it) not in self._own_queues])

    def keep_handlers(self, handlers: Iterable[AnyHandler]) -> None:
        """Run handlers that `replace_handlers` leaves alone, unless their queues have others."""
        router = Router(handlers)
        if self._own_queues.isdisjoint(map(queue_name, router.queues)):
            self.committer.store.cache.note_loaded(router.code, self.committer.clock())
            self._start_service(router, router.queues)

    def _serve(self, router: Router, queues: list[str]) -> None:
        self._loaded.set()
        if queues:
            self._services.append(self._start_service(router, queues))

    def _start_service(self, router: Router, queues: list[str]) -> HandlerService:
        self._own_queues.update(map(queue_name, queues))
        service = HandlerService(
            router.handlers,
            artifact_root=self.artifact_root,
            # No deploy will bring another handler.
            timings=Timings(handler_wait=0, kill_after=_KILL_AFTER_SECONDS),
            queues=queues,
            secrets=self.secrets,
        )
        service.start()
        self._exits.callback(service.stop)
        return service

    def run_jobs(self, launcher: "Launcher | None", resume: bool = True) -> None:
        """Run job steps until a `guarded` stack ends; or, with None, stop guarding its port.

        A stack that is attached to `callstep dev` leaves both to that. With `resume`, this also
        runs the jobs that an earlier stack began in the same kind of place.
        """
        if self._gateway is None and launcher and not launcher.is_plain:
            raise Conflict(
                "`callstep dev` runs this folder's jobs in its own way. Give these job options to "
                "it and not here, or end it first."
            )
        if self._gateway is None or self.key is None:
            return
        if launcher is None:
            if saved_key(self._folder) is None:
                self._gateway.drop_key()
            return
        from callstep.jobs.local_job import Machine
        from callstep.jobs.local_runner import LocalRunner

        launcher.check()
        save_key(self._folder, self.key)
        name = f"{_JOB_QUEUE}-{launcher.place if resume else secrets.token_hex(4)}"
        url, resources = self._queue_url(name), self.committer.store.resources
        runner = LocalRunner(Machine(launcher=launcher, resources=resources))
        service = HandlerService(runner.handlers(url), artifact_root=self.artifact_root)
        self._own_queues.add(name)
        service.start()
        self._exits.callback(service.stop)
        resources.set_job_routes({ANY_INSTANCE: url})

    def _queue_url(self, name: str) -> str:
        """Give a URL that stays the same when the port changes."""
        return (
            f"https://sqs.{self.region}.amazonaws.com/{self.committer.settings.account_id}/{name}"
        )


@contextmanager
def running_stack(
    handlers: Iterable[AnyHandler] | None = None,
    folder: str | PathLike[str] = EMBEDDED_FOLDER,
    port: int = 0,
    lasting: bool = False,
    guarded: bool = False,
    allow_secrets: Iterable[str] = (),
    runs_schedules: bool = True,
) -> Iterator[Stack]:
    """With `lasting`, others may attach to this stack, and it attaches to none.

    Without `handlers`, Lambda calls are held until `Stack.run_handlers` is called. A `guarded`
    stack takes only calls signed with a random key, and so can run jobs.
    """
    checked = None if handlers is None else Router(handlers).handlers
    folder = Path(folder).absolute()
    with ExitStack() as exits:
        found = exits.enter_context(take_or_find(folder))
        if isinstance(found, Lock):
            key = saved_key(folder) or (new_key() if guarded else None)
            stack = _start(exits, found, folder, port, lasting, key, runs_schedules)
        elif found.lasting and not lasting:
            stack = _enter(exits, folder, found.endpoint, found.region, saved_key(folder))
        else:
            raise found.refusal(folder)
        stack.secrets.allow(allow_secrets)
        exits.callback(stack.secrets.close)
        if checked is not None:
            stack.run_handlers(checked)
        yield stack


def _event_settings(pages_url: str | None) -> dict[str, Any]:
    """Read the shell's receivers, unless it names a store: they then belong to that one."""
    shell = Settings.load()
    if not shell.store_url:
        own = {"events_url": shell.events_url, "events_secret": shell.events_secret}
        return own | {"pages_url": shell.pages_url or pages_url}
    if shell.events_url:
        message = "Embedded mode ignores CALLSTEP_EVENTS_URL while CALLSTEP_STORE_URL is set."
        logs.event("events.ignored", message, logging.WARNING)
    return {}


def _enter(
    exits: ExitStack, folder: Path, endpoint: str, region: str, key: Key | None, **more: Any
) -> Stack:
    exits.enter_context(mocked_environment(endpoint, region, **key_variables(key)))
    advice = "Make the client inside the handler or `with embedded()`, with no endpoint_url."
    exits.enter_context(restricted_boto3(endpoint, advice))
    settings = Settings.load()
    root = settings.artifact_root or str(folder / "artifacts")
    committer = open_embedded(folder, attrs.evolve(settings, artifact_root=root, **more))
    exits.callback(committer.store.close)
    exits.enter_context(using(committer))
    replies = f"{endpoint}/{settings.account_id}/{_REPLY_QUEUE}"
    if not settings.artifact_root:  # `send_reply`, components and child processes read it.
        os.environ["CALLSTEP_ARTIFACT_ROOT"] = root
        exits.callback(os.environ.pop, "CALLSTEP_ARTIFACT_ROOT", None)
    return Stack(committer, endpoint, region, replies, root, key, folder, exits)


def _start(
    exits: ExitStack,
    lock: Lock,
    folder: Path,
    port: int,
    lasting: bool,
    key: Key | None,
    runs_schedules: bool,
) -> Stack:
    from callstep.local.gateway import Gateway
    from callstep.local.http_server import serving
    from callstep.local.moto_sqs import patch_queues
    from callstep.local.pacer import Pacer

    def is_read(queue: str) -> bool:
        return queue in gateway.queues_read or queue in stack._own_queues

    region = default_region()
    patch_queues()
    gateway = Gateway(region, folder / "s3", partial(_own_app, is_read), key)
    exits.callback(gateway.close)
    gateway.clear()
    endpoint = exits.enter_context(serving(gateway, port))
    events = _event_settings(endpoint if lasting else None)
    stack = _enter(exits, folder, endpoint, region, key, **events)
    stack = attrs.evolve(stack, gateway=gateway)
    stack.committer.store.resources.set_job_routes({})
    resend_waiting(stack.committer)
    stand_ins = StandIns(stack._stand_ins, stack.artifact_root)
    pacer = Pacer(region)
    exits.callback(pacer.ended.set)
    transports = HoldingTransports(
        reply_queue_url=stack.reply_queue_url,
        queue=pacer.queue,
        invoke=stand_ins.invoke,
        loaded=stack._loaded,
    )
    worker = exits.enter_context(_celery_worker(stack.committer, transports, runs_schedules))

    watch = Watchdog(stack.committer, is_read, pacer.take_back)
    worker.threads.every(0.5, "watch", watch.look)
    command = " ".join([Path(sys.argv[0]).name, *sys.argv[1:2]])
    lock.announce(LockOwner(os.getpid(), command, stack.endpoint, region, lasting))
    return stack


def _own_app(is_read: Callable[[str], bool], key: Key | None) -> WSGIApplication:
    from callstep.server import create_app

    return create_app(current(), Access(keys=Keys([key]) if key else None), is_read)


@contextmanager
def _celery_worker(
    committer: Committer, transports: Transports, runs_schedules: bool
) -> Iterator[Worker]:
    from callstep.runtime.app import create_app

    app, worker = create_app(
        committer, transports, give_up=lambda: worker.ready.set(), runs_schedules=runs_schedules
    )
    celery = app.WorkController(
        hostname="embedded@localhost",
        pool_cls=app.conf.worker_pool,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    threading.Thread(target=celery.start, name="callstep-celery", daemon=True).start()
    try:
        if not worker.ready.wait(_START_SECONDS):
            raise Unreachable(f"The embedded worker did not start in {_START_SECONDS} s.")
        yield worker
    finally:
        worker.notifier.flush(_FLUSH_SECONDS)
        # The mock goes with this process, so there is nothing to hand back to it.
        worker.stop(patience=0.1)
        threading.Thread(target=celery.stop, daemon=True).start()

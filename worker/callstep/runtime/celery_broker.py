"""Sends and revokes the tasks of the user's own Celery app, which needs no change for it.

A task is sent with two linked callbacks, for success and for failure, addressed to a queue on the
same broker that only Callstep's workers read.
"""

import hashlib
import json
import math
import ssl
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode

from amqp.exceptions import ChannelError, MessageNacked
from celery import Celery
from celery.exceptions import ImproperlyConfigured
from kombu.entity import Queue
from kombu.exceptions import KombuError
from kombu.messaging import Producer

from callstep.aws.clients import Refused
from callstep.engine.tasks import SendRequest
from callstep.errors import InvalidInput, Unreachable
from callstep.messages import Reply, ReplyStatus
from callstep.phrases import did_you_mean
from callstep.runtime.celery_control import RemoteControl
from callstep.settings import Settings, variable

SUCCEEDED, FAILED = "callstep.succeeded", "callstep.failed"
_DEFAULT_QUEUE = "celery"
# The app declares its queues, with arguments and separators that only it knows.
_STRAIGHT_TO_THE_QUEUE: dict[str, Any] = {"declare": [], "exchange_type": "direct", "priority": 0}
_CONFIRM_SECONDS = 10
_NO_ROUTE, _REFUSALS = 312, (403, 406)  # AMQP's codes
_PAGE, _DEEPEST_SEARCH = 500, 50_000  # messages
_TRUSTED_SECONDS, _DOUBTED_SECONDS = 15, 3


def broker_options(url: str, **transport: Any) -> dict[str, Any]:
    url, tls = _amqp_tls(url) if url.startswith("amqps://") else (url, redis_tls(url))
    return {
        # Unlike broker_url, these are not overridden by a CELERY_BROKER_URL in the environment.
        "broker_read_url": url,
        "broker_write_url": url,
        "broker_transport_options": {"socket_timeout": 5, "socket_connect_timeout": 2, **transport},
        "accept_content": ["json"],
        "broker_use_ssl": tls,
    }


def _amqp_tls(url: str) -> tuple[str, dict[str, Any] | None]:
    """Take a URL's `ssl_` options out, under py-amqp's names. kombu alone verifies nothing."""
    address, _, query = url.partition("?")
    options = dict(parse_qsl(query))
    given = {key[4:]: options.pop(key) for key in list(options) if key.startswith("ssl_")}
    check = ssl.VerifyMode[
        f"CERT_{given.pop('cert_reqs', 'required').upper().removeprefix('CERT_')}"
    ]
    if given.keys() - {"ca_certs", "certfile", "keyfile"}:
        raise ValueError("an unknown option")
    # kombu fills in a host name of None. It can be checked only along with the certificate.
    name = {} if check is ssl.CERT_NONE else {"server_hostname": None}
    rest = f"?{urlencode(options)}" if options else ""
    return address + rest, {**given, **name, "cert_reqs": check}


def redis_tls(url: str) -> dict[str, Any] | None:
    """Ask for the server's certificate to be checked, unless a rediss:// URL says otherwise."""
    is_unset = url.startswith("rediss://") and "ssl_cert_reqs" not in url
    return {"ssl_cert_reqs": ssl.CERT_REQUIRED} if is_unset else None


@contextmanager
def readable(setting: str) -> Iterator[None]:
    """Replace Celery's error about a URL, which may quote a part of its password."""
    try:
        yield
    except (ValueError, LookupError, ImportError, TypeError, ImproperlyConfigured):
        raise InvalidInput(
            f"{variable(setting)} is not a URL that Celery can use. Check its scheme and options, "
            "and percent-encode any '/', '#', '?' or '@' in its password."
        ) from None


def task_id(token: str) -> str:
    """Derive a task's id from its token. Unlike the token, it is safe in the user's logs."""
    return str(uuid.UUID(bytes=hashlib.sha256(token.encode()).digest()[:16]))


def redis_lists(channel: Any, queue: str) -> tuple[Any, list[str]]:
    """Return a plain client for a Redis broker, and the keys of a queue's lists by priority."""
    from redis import Redis  # It is slow to import, and embedded mode does without it.

    names = [f"{queue}{channel.sep}{step}" if step else queue for step in channel.priority_steps]
    return Redis(connection_pool=channel.pool), [channel.global_keyprefix + name for name in names]


class TaskBroker:
    """The app's broker. Only the tasks that are sent and Callstep's own queues change on it."""

    def __init__(self, settings: Settings, url: str) -> None:
        self.results_queue = f"{settings.namespace}.results"
        self.app = Celery("callstep-tasks", set_as_current=False, fixups=[])
        transport = {
            "read_timeout": _CONFIRM_SECONDS,
            "write_timeout": _CONFIRM_SECONDS,
            **json.loads(settings.task_broker_options),
            "confirm_publish": True,
            # Or kombu redelivers the app's running tasks by this client's visibility timeout.
            "ack_emulation": False,
        }
        with readable("task_broker_url"):
            self.app.conf.update(broker_options(url, **transport), task_publish_retry=False)
            connection = self.app.connection_for_write()
            self.address = connection.as_uri()  # without the password
            self.is_redis = connection.transport.driver_type == "redis"
        self._broker_errors = (
            KombuError,
            MessageNacked,
            OSError,
            *connection.connection_errors,
            *connection.channel_errors,
        )
        self._control = RemoteControl(self.results_queue)
        self._idle: deque[Any] = deque()  # connections
        self._known: dict[str, tuple[float, set[str] | None]] = {}
        self._lock = threading.Lock()

    def send(self, task: SendRequest) -> Reply | None:
        """Send a step's task or its stop. Return a reply if the task is known to be stopped."""
        request, queue = task.request, task.task_queue or _DEFAULT_QUEUE
        with self.reaching(), self._channel() as channel:
            if request.stopping:
                stopped = self._stop(channel, task_id(request.token), queue)
                return Reply(request.token, ReplyStatus.STOPPED) if stopped else None
            self._check_known(channel, task.target, queue)
            self._publish(channel, task, queue)
        return None

    def connect(self) -> Any:
        """Open a connection, and see that the result queue exists."""
        connection = self.app.connection_for_write()
        try:
            queue = Queue(self.results_queue, channel=connection.default_channel)
            if not self.is_redis:
                # One that an operator made may have arguments, which a declaration must repeat.
                try:
                    queue.queue_declare(passive=True)
                except connection.channel_errors:
                    queue.queue_declare()
        except BaseException:
            self.disconnect(connection)
            raise
        return connection

    def disconnect(self, connection: Any) -> None:
        with suppress(*self._broker_errors):
            connection.release()

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turn the broker's errors into `Unreachable`."""
        try:
            yield
        except self._broker_errors as error:
            cause = str(error) or type(error.__cause__ or error).__name__
            raise Unreachable(f"Cannot reach the task broker at {self.address}: {cause}") from error

    @contextmanager
    def _channel(self) -> Iterator[Any]:
        """Lend a channel to this thread. Its connection is kept, unless something went wrong."""
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self.connect()
        try:
            yield connection.default_channel
        except BaseException:
            self.disconnect(connection)
            raise
        self._idle.append(connection)

    def _publish(self, channel: Any, task: SendRequest, queue: str) -> None:
        request = task.request
        about = {"token": request.token, "task": task.target, "outputs": request.outputs}
        back = {"queue": self.results_queue, "serializer": "json", "ignore_result": True}
        back |= _STRAIGHT_TO_THE_QUEUE
        try:
            self.app.send_task(
                task.target,
                kwargs=request.arguments,
                task_id=task_id(request.token),
                queue=queue,
                ignore_result=False,
                link=self.app.signature(SUCCEEDED, kwargs=about, **back),
                link_error=self.app.signature(FAILED, kwargs=about, **back),
                producer=Producer(channel, auto_declare=False),
                mandatory=True,
                confirm_timeout=_CONFIRM_SECONDS,
                **_STRAIGHT_TO_THE_QUEUE,
            )
        except ChannelError as error:
            if error.reply_code == _NO_ROUTE:
                raise Refused(
                    f"The task broker has no queue '{queue}'. A Celery worker makes its queue when "
                    "it first starts. Is task_queue= right?"
                ) from error
            if error.reply_code in _REFUSALS:
                raise Refused(f"The task broker refused the task: {error}") from error
            raise

    def _stop(self, channel: Any, id: str, queue: str) -> bool:
        """Revoke a task, and return whether it is certain not to run. No answer proves nothing."""
        self._control.tell(channel, "revoke", task_id=id)
        removed = self.is_redis and _remove_queued(channel, id, queue)
        # Even then a worker may hold a copy, if the request was sent twice.
        answers = self._control.ask(channel, "query_task", ids=[id])
        states = {worker: tasks[id][0] for worker, tasks in answers.items() if id in tasks}
        if not set(states.values()) <= {"reserved", "scheduled"}:
            return False
        # Only the prefork pool looks for a revoke again when it starts a reserved task.
        if holders := [worker for worker, state in states.items() if state == "reserved"]:
            stats = self._control.ask(channel, "stats", holders)
            return all("prefork" in str(stats.get(each, {}).get("pool")) for each in holders)
        return removed or bool(states)

    def _check_known(self, channel: Any, task: str, queue: str) -> None:
        """Refuse a task that no worker has, since Celery would drop it and tell nobody."""
        with self._lock:
            asked_at, known = self._known.get(queue, (-math.inf, None))
            trusted = _TRUSTED_SECONDS if known is None or task in known else _DOUBTED_SECONDS
            if time.monotonic() - asked_at > trusted:
                known = self._tasks_on(channel, queue)
                self._known[queue] = time.monotonic(), known
        if known is not None and task not in known:
            raise Refused(
                f"No Celery worker on queue '{queue}' has the task '{task}'."
                + (did_you_mean(task, known) or " Is task_queue= right?")
            )

    def _tasks_on(self, channel: Any, queue: str) -> set[str] | None:
        """List a queue's tasks, or give None unless it has workers and all of them answer."""
        readers = [
            worker
            for worker, queues in self._control.ask(channel, "active_queues").items()
            if any(each["name"] == queue for each in queues)
        ]
        answers = self._control.ask(channel, "registered", readers) if readers else None
        if not answers or len(answers) < len(readers):
            return None
        return {name.partition(" ")[0] for names in answers.values() for name in names}


def _remove_queued(channel: Any, id: str, queue: str) -> bool:
    """Take a task off its Redis queue, and return whether it was there."""
    (client, keys), removed = redis_lists(channel, queue), 0
    for key in keys:
        # New messages come in at the start, and push ours toward the pages that are still unread.
        for start in range(0, _DEEPEST_SEARCH, _PAGE):
            page = client.lrange(key, start, start + _PAGE - 1)
            removed += sum(client.lrem(key, 1, raw) for raw in page if _has_id(raw, id))
            if len(page) < _PAGE:
                break
    return removed > 0


def _has_id(raw: bytes, id: str) -> bool:
    # The task's own subtasks mention its id too.
    return id.encode() in raw and json.loads(raw)["headers"].get("id") == id

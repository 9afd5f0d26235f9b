"""The one port of embedded mode: SageMaker, schedules and pages are ours, and the rest moto's."""

import json
import re
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask
from moto.core.exceptions import ServiceException
from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import (
    DomainDispatcherApplication,
    create_backend_app,
)
from moto.sqs.models import sqs_backends
from werkzeug.wrappers import Request, Response

from callstep.api.access import Key
from callstep.api.guard import guarded
from callstep.api.signatures import SERVICES
from callstep.aws.sqs import Queue
from callstep.local import moto_sqs
from callstep.local.http_server import peek
from callstep.local.port_key import is_signed_with

if TYPE_CHECKING:
    from callstep.local.buckets import Buckets

_SCOPE = re.compile(r"(Credential=[^/]*/\d+/)[^/]*/([^/]+)/")
_SIGNED_QUERY = re.compile(r"(?:^|&)(?:X-Amz-Credential|AWSAccessKeyId)=")
_NEEDS_KEY = (
    "Jobs can run behind this port, so it takes only calls signed with its own credentials, which "
    "`callstep dev` prints. A presigned URL will not do."
)


class Gateway:
    def __init__(
        self,
        region: str,
        s3_folder: Path,
        make_own_app: Callable[[Key | None], WSGIApplication],
        key: Key | None = None,
    ) -> None:
        self._key = key  # if set, every call must be signed with it
        self._region, self._s3_folder, self._make_own_app = region, s3_folder, make_own_app
        self._buckets: Buckets | None = None
        self._exits = ExitStack()
        self._own_app: WSGIApplication | None = None
        self._moto: Any = DomainDispatcherApplication(create_backend_app)
        self._guarded = guarded(self._route)
        self._lock = threading.Lock()
        self._provided: set[str] = set()
        self.queues_read: set[str] = set()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return self._guarded(environ, start_response)

    def clear(self) -> None:
        """moto keeps its queues for the life of the process, and a new stack must find none."""
        sqs_backends[DEFAULT_ACCOUNT_ID][self._region].queues.clear()

    def drop_key(self) -> None:
        """Take unsigned calls from now on."""
        with self._lock:
            self._key = self._own_app = None

    def close(self) -> None:
        with self._lock:
            self._exits.close()

    def _route(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if key := self._key:
            signed = _SCOPE.search(environ.get("HTTP_AUTHORIZATION", ""))
            is_presigned = _SIGNED_QUERY.search(environ.get("QUERY_STRING", ""))
            if (signed[2] in SERVICES) if signed else not is_presigned:
                return self._own()(environ, start_response)  # It checks the key itself.
            if not is_signed_with(key, Request(environ), peek(environ)):
                return _refusal(environ)(environ, start_response)
        if _SIGNED_QUERY.search(environ.get("QUERY_STRING", "")):
            return self._mock_and_save(environ, start_response, "s3")
        if "HTTP_AUTHORIZATION" not in environ and (meant := self._unsigned_service(environ)):
            # moto tells services apart by this header, and hides objects from callers without it.
            scope = f"embedded/20000101/{self._region}/{meant}/aws4_request"
            environ["HTTP_AUTHORIZATION"] = f"AWS4-HMAC-SHA256 Credential={scope}, Signature=0"
        signed = _SCOPE.search(environ.get("HTTP_AUTHORIZATION", ""))
        worker = signed[2] if signed else None
        if worker == "sqs":
            return self._sqs(environ, start_response)
        if worker in (None, *SERVICES) or (worker == "iam" and _checks_a_role(environ)):
            return self._own()(environ, start_response)
        return self._mock_and_save(environ, start_response, worker)

    def _mock_and_save(
        self, environ: WSGIEnvironment, start_response: StartResponse, worker: str | None
    ) -> Iterable[bytes]:
        """Save what a call changed in S3 before answering it. Other services can write there."""
        buckets = self._load_buckets()
        if environ["REQUEST_METHOD"] in ("GET", "HEAD"):
            return self._mock(environ, start_response)
        peek(environ)  # A slow upload must not hold the lock.
        with buckets.lock if worker == "s3" else nullcontext():
            body = self._mock(environ, start_response)
            buckets.save()
        return body

    def _load_buckets(self) -> "Buckets":
        """Load them on first use, so that they do not delay the start."""
        from callstep.local.buckets import saved_buckets

        with self._lock:
            if self._buckets is None:
                self._buckets = self._exits.enter_context(saved_buckets(self._s3_folder))
            return self._buckets

    def _mock(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def start_sandboxed(status: str, headers: list[tuple[str, str]], *rest: Any) -> Any:
            # An HTML object in a bucket shares its origin with the API, and must not act for it.
            return start_response(status, [*headers, ("Content-Security-Policy", "sandbox")], *rest)

        body: Iterable[bytes] = self._moto(environ, start_sandboxed)
        return body

    def _own(self) -> WSGIApplication:
        with self._lock:
            self._own_app = self._own_app or self._make_own_app(self._key)
            return self._own_app

    def _unsigned_service(self, environ: WSGIEnvironment) -> str | None:
        if environ.get("HTTP_X_AMZ_TARGET", "").startswith("AmazonSQS."):
            return "sqs"
        from moto.s3.models import s3_backends

        self._load_buckets()
        path = environ.get("PATH_INFO", "")
        if path.lstrip("/").partition("/")[0] not in s3_backends.bucket_accounts:
            return None
        own = self._own()
        is_a_page = isinstance(own, Flask) and own.url_map.bind("").allowed_methods(path)
        return None if is_a_page else "s3"

    def _sqs(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Any queue URL is served: all regions and accounts are one."""
        authorization = environ["HTTP_AUTHORIZATION"]
        environ["HTTP_AUTHORIZATION"] = _SCOPE.sub(rf"\g<1>{self._region}/sqs/", authorization)
        environ["HTTP_X_MOTO_ACCOUNT_ID"] = DEFAULT_ACCOUNT_ID
        action, call = environ.get("HTTP_X_AMZ_TARGET", "").rpartition(".")[2], None
        with suppress(ValueError):
            call = moto_sqs.parse(peek(environ))
        if isinstance(call, dict):
            self._provide_queue(action, call)
            if action in moto_sqs.FREQUENT_OPERATIONS:
                response = moto_sqs.answer(action, call, self._region, environ)
                return response(environ, start_response)
        return self._mock(environ, start_response)

    def _provide_queue(self, action: str, call: dict[str, Any]) -> None:
        """Make a queue on first use."""
        backend = sqs_backends[DEFAULT_ACCOUNT_ID][self._region]
        # moto answers a call that is not well formed.
        with suppress(ValueError, KeyError, TypeError, AttributeError, ServiceException):
            name = call.get("QueueName") or Queue(call["QueueUrl"]).name
            if action == "ReceiveMessage":
                self.queues_read.add(name)
            with self._lock:
                if action == "CreateQueue" and name in self._provided:
                    # The user's own set-up must not fail because a request came first.
                    self._provided.remove(name)
                    backend.set_queue_attributes(name, call.get("Attributes", {}))
                elif action != "CreateQueue" and name not in backend.queues:
                    fifo: dict[str, Any] = {"FifoQueue": "true"} if name.endswith(".fifo") else {}
                    backend.create_queue(name, **fifo)
                    self._provided.add(name)


def _refusal(environ: WSGIEnvironment) -> Response:
    """Deny a call, in the format that its service's clients read."""
    if "HTTP_X_AMZ_TARGET" in environ:
        return Response(json.dumps({"__type": "AccessDenied", "message": _NEEDS_KEY}), 403)
    return Response(f"<Error><Code>AccessDenied</Code><Message>{_NEEDS_KEY}</Message></Error>", 403)


def _checks_a_role(environ: WSGIEnvironment) -> bool:
    """The role in a user's code is one of their real account. Our app says that it may not look."""
    call = dict(parse_qsl(peek(environ).decode("latin-1")))
    if call.get("Action") != "GetRole":
        return call.get("Action") == "SimulatePrincipalPolicy"
    from moto.iam.models import iam_backends

    roles = iam_backends[DEFAULT_ACCOUNT_ID]["global"].get_roles()
    return all(role.name != call.get("RoleName") for role in roles)

"""boto3 clients, made on first use and shared by threads."""

import os
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from callstep.errors import CallstepError, Unreachable

REGION = re.compile(r"[a-z]{2,4}(?:-[a-z]+)+-\d+")

# SQS and EventBridge are called from loops that retry by themselves, and a Lambda function must not
# be run twice behind the engine's back. The read timeouts outlast our longest poll, 5 s, and the
# longest synchronous call, 30 minutes after the function has started.
_CONFIGS: dict[str, dict[str, Any]] = {
    "sqs": {
        "retries": {"total_max_attempts": 1},
        "read_timeout": 8,
    },
    "events": {
        "retries": {"total_max_attempts": 1},
        "read_timeout": 8,
    },
    "lambda": {
        "retries": {"total_max_attempts": 1},
        "read_timeout": 33 * 60,
        # A NAT gateway drops a connection that is idle for 350 s.
        "tcp_keepalive": True,
        "tcp_keepalive_idle": 60,
        "tcp_keepalive_interval": 30,
        "tcp_keepalive_count": 4,
    },
}
# Faults of the caller's credentials or clock end when an operator or a refresh fixes them.
_CREDENTIALS = re.compile(
    r"Expired|InvalidClientTokenId|UnrecognizedClient|InvalidAccessKeyId|InvalidSecurity$|Signature"
)
_THROTTLED = re.compile(r"Throttl|TooManyRequests|RequestLimit|SlowDown")
_BUSY = re.compile(r"OverLimit|RequestTime")
_REFRESHING = ("AssumeRole", "GetRoleCredentials", "CreateToken")
# Lambda answers 502 for a function that is set up wrongly.
_MISCONFIGURED = re.compile(r"(Invalid|KMS|EC2AccessDenied).*Exception")

_clients: dict[tuple[object, ...], Any] = {}
_sessions: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_lock = threading.Lock()


class Refused(CallstepError):
    """AWS understood the call and said no. Repeating it will not help."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Throttled(Unreachable):
    """AWS asked for fewer calls."""


def client(service: str, region: str | None = None) -> Any:
    """The client for boto3's own endpoint and credentials, in `region` or the default one."""
    endpoints = _endpoints(service)
    key = (service, region, endpoints, os.getpid())
    with _lock:
        if key not in _clients:
            made = _make(service, region)
            # Making one is slow. If embedded mode ended meanwhile, it is for the real account.
            if _endpoints(service) != endpoints:
                raise Unreachable(f"The endpoint of {service} changed during the call.")
            _clients[key] = made
        return _clients[key]


def session_of(made: Any) -> Any:
    """Give the botocore session behind one of these clients, for its credentials and settings."""
    return _sessions[made]


def forget_clients() -> None:
    """Call this when credentials change or a mock starts or ends."""
    with _lock:
        _clients.clear()


def default_region() -> str:
    if named := os.getenv("AWS_DEFAULT_REGION") or os.getenv("AWS_REGION"):
        return named
    from botocore.session import Session

    with aws_errors("the AWS configuration"):
        return Session().get_config_variable("region") or "us-east-1"


def error_for(code: str, status: int, text: str) -> Refused | Unreachable:
    """Make the error for one of AWS's codes and its HTTP status."""
    if status == 429 or _THROTTLED.search(code):
        return Throttled(text)
    broken = status >= 500 and not _MISCONFIGURED.match(code)
    if broken or status == 408 or _BUSY.search(code) or _CREDENTIALS.search(code):
        return Unreachable(text)
    return Refused(text, code)


@contextmanager
def aws_errors(subject: str) -> Iterator[None]:
    """Sort boto3's errors about `subject` into `Unreachable`, which may pass, and `Refused`."""
    from botocore.exceptions import (
        BotoCoreError,
        ClientError,
        NoCredentialsError,
        ParamValidationError,
    )
    from botocore.parsers import ResponseParserError

    try:
        yield
    except ClientError as error:
        details = error.response.get("Error", {})
        code = details.get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
        text = f"AWS answered {code} for {subject}: {details.get('Message', '')}"
        if _CREDENTIALS.search(code):
            forget_clients()  # A client keeps the credentials that it first found.
        if error.operation_name.startswith(_REFRESHING):
            raise Unreachable(text) from error
        raise error_for(code, status, text) from error
    except RuntimeError as error:
        # botocore has no class for credentials that a refresh left expired.
        if "credentials are still expired" not in str(error):
            raise
        forget_clients()
        raise Unreachable(f"Cannot reach {subject}: {error}") from error
    except ParamValidationError as error:
        raise Refused(f"Cannot use {subject}: {error}") from error
    except (BotoCoreError, ResponseParserError) as error:
        if isinstance(error, NoCredentialsError):
            forget_clients()
        raise Unreachable(f"Cannot reach {subject}: {error}") from error


def _endpoints(service: str) -> tuple[str | None, str | None]:
    return os.getenv("AWS_ENDPOINT_URL"), os.getenv(f"AWS_ENDPOINT_URL_{service.upper()}")


def _make(service: str, region: str | None) -> Any:
    import boto3
    from botocore.config import Config
    from botocore.session import get_session

    config = Config(connect_timeout=3, max_pool_connections=64, **_CONFIGS.get(service, {}))
    session: Any = boto3.session.Session(botocore_session=(core := get_session()))
    try:
        made = session.client(service, region_name=region or default_region(), config=config)
        _ = urlsplit(made.meta.endpoint_url).port  # botocore checks only the host.
    except ValueError as error:  # An endpoint or a region that is not well formed.
        raise Unreachable(f"Cannot use the AWS configuration: {error}") from error
    _sessions[made] = core
    return made


def never_arrived(error: BaseException | None) -> bool:
    """Say whether a call that failed has surely had no effect."""
    from botocore.exceptions import ClientError, ConnectTimeoutError, NoCredentialsError

    before_sending = (
        ConnectionRefusedError,
        socket.gaierror,
        ConnectTimeoutError,
        NoCredentialsError,
    )
    if isinstance(error, ClientError):
        return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)) < 500
    return error is not None and (
        isinstance(error, before_sending) or never_arrived(error.__cause__)
    )

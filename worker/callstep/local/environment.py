"""Keeps this process and its children away from the shell's AWS account and Callstep store."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from callstep.aws.clients import forget_clients
from callstep.errors import Conflict

_OF_A_REAL_INSTALLATION = (
    "CALLSTEP_STORE_URL",
    "CALLSTEP_BROKER_URL",
    "CALLSTEP_REPLY_QUEUE_URL",
    "CALLSTEP_KEYS_FILE",
    "CALLSTEP_JOB_QUEUE_URL",
    "CALLSTEP_JOB_ROUTES",
    "CALLSTEP_EVENTS_URL",
    "CALLSTEP_EVENTS_SECRET",
    "CALLSTEP_PAGES_URL",
)


def mock_variables(endpoint: str, region: str) -> dict[str, str]:
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "embedded",
        "AWS_SECRET_ACCESS_KEY": "embedded",
        "AWS_DEFAULT_REGION": region,
        "AWS_EC2_METADATA_DISABLED": "true",
        "SAGEMAKER_ADMIN_CONFIG_OVERRIDE": str(Path(__file__).with_name("sagemaker.yaml")),
    }


@contextmanager
def mocked_environment(endpoint: str, region: str, **variables: str) -> Iterator[None]:
    """Hide the shell's AWS and store variables, and set the mock's and the given ones."""
    ours = mock_variables(endpoint, region) | {
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": ",".join(
            filter(None, ["127.0.0.1", os.getenv("no_proxy") or os.getenv("NO_PROXY")])
        ),
        **variables,
    }

    def take_out() -> dict[str, str]:
        names = (*_OF_A_REAL_INSTALLATION, *ours)
        hidden = [name for name in os.environ if name.startswith("AWS_") or name in names]
        return {name: os.environ.pop(name) for name in hidden}

    before = take_out()
    os.environ.update(ours)
    session = _replace_default_session(None)
    try:
        yield
    finally:
        take_out()
        os.environ.update(before)
        _replace_default_session(session)


@contextmanager
def restricted_boto3(endpoint: str | None, advice: str) -> Iterator[None]:
    """Refuse every boto3 request that is not for `endpoint`; with None, refuse them all.

    The variables mean nothing to a client that was made earlier, as a module's own often is.
    """
    from botocore.httpsession import URLLib3Session

    send, port = URLLib3Session.send, endpoint and urlsplit(endpoint).port

    def send_to_the_mock(session: URLLib3Session, request: Any) -> Any:
        url = urlsplit(request.url)
        if not port or url.port != port or url.hostname not in ("127.0.0.1", "localhost"):
            raise Conflict(f"Here boto3 may reach only its mock, not {url.hostname}. {advice}")
        return send(session, request)

    URLLib3Session.send = send_to_the_mock  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        URLLib3Session.send = send  # type: ignore[method-assign]


def _replace_default_session(session: object) -> object:
    """Drop the clients and the session that have read the old credentials. Return the session."""
    forget_clients()
    if (boto3 := sys.modules.get("boto3")) is None:
        return None
    before = boto3.DEFAULT_SESSION
    vars(boto3)["DEFAULT_SESSION"] = session
    return before

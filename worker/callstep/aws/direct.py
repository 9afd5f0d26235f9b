"""SQS calls that use a boto3 client's endpoint and credentials, but not its machinery.

That machinery would be a third to a half of the CPU of a step (docs/performance.md), and SQS needs
none of it: every call is one JSON object posted to one URL, over a kept-alive connection.
"""

import functools
import hashlib
import hmac
import http.client
import json
import os
import re
import select
import ssl
import time
from collections import deque
from contextlib import suppress
from http.client import HTTPException
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import attrs

from callstep.aws.clients import session_of

_CONTENT_TYPE = "application/x-amz-json-1.0"
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def call_sqs(client: Any, operation: str, parameters: dict[str, Any]) -> Any:
    """Make one call. It gives the answer and raises the errors as `client` would."""
    from botocore import xform_name
    from botocore.awsrequest import AWSPreparedRequest
    from botocore.exceptions import ClientError, EndpointConnectionError, NoCredentialsError
    from botocore.parsers import ResponseParserError

    if (connections := _connections(client)) is None:
        return getattr(client, xform_name(operation))(**parameters)
    if (credentials := session_of(client).get_credentials()) is None:
        raise NoCredentialsError
    url, body = client.meta.endpoint_url, json.dumps(parameters).encode()
    keys, region = credentials.get_frozen_credentials(), client.meta.region_name
    headers = signed_headers(url, operation, body, keys, region, time.time())
    url = urljoin(url, _host_and_path(url)[1])
    request: Any = AWSPreparedRequest("POST", url, headers, body, False)  # type: ignore[arg-type]
    # moto's mock, and any hook of the user's, answers here.
    event = f"before-send.sqs.{operation}"
    _, response = client.meta.events.emit_until_response(event, request=request)
    try:
        response = response or connections.post(request.body, request.headers)
    except (OSError, HTTPException) as error:
        raise EndpointConnectionError(endpoint_url=f"{url} ({error})") from error
    try:
        answer = json.loads(response.content or "{}")
    except ValueError:
        answer = None
    if response.status_code < 300 and isinstance(answer, dict):
        return answer
    unlike_sqs = f"{url} answered HTTP {response.status_code}, and not as SQS does."
    if response.status_code < 300:
        raise ResponseParserError(unlike_sqs)
    if isinstance(answer, dict) and "__type" in answer:
        legacy_code = response.headers.get("x-amzn-query-error", "").partition(";")[0]
        code = legacy_code or answer["__type"].rpartition("#")[2]
        message = answer.get("message") or answer.get("Message", "")
    else:
        # A proxy or a wrong endpoint gives only a status. AWS's front end may give a code in XML.
        named = re.search(rb"<Code>([\w.]+)</Code>", response.content)
        code, message = named[1].decode() if named else str(response.status_code), unlike_sqs
    failure: Any = {
        "Error": {"Code": code, "Message": message},
        "ResponseMetadata": {"HTTPStatusCode": response.status_code},
    }
    raise ClientError(failure, operation)


@functools.lru_cache(32)
def _connections(client: Any) -> "Connections | None":
    """Give the client's connections, or None behind a proxy."""
    url = urlsplit(client.meta.endpoint_url)
    is_proxied = url.scheme in getproxies() and not proxy_bypass(url.netloc)
    return None if is_proxied else Connections(client)


def signed_headers(
    url: str, operation: str, body: bytes, keys: Any, region: str, now: float
) -> dict[str, str]:
    """Signature Version 4, for this one shape of request."""
    host, path = _host_and_path(url)
    moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    headers = {  # in the order of their names, as the signature needs them
        "Content-Type": _CONTENT_TYPE,
        "Host": host,
        "X-Amz-Date": moment,
        **({"X-Amz-Security-Token": keys.token} if keys.token else {}),
        "X-Amz-Target": f"AmazonSQS.{operation}",
        "x-amzn-query-mode": "true",
    }
    names = ";".join(headers).lower()
    lines = "".join([f"{name.lower()}:{value}\n" for name, value in headers.items()])
    canonical = f"POST\n{path}\n\n{lines}\n{names}\n{hashlib.sha256(body).hexdigest()}"
    scope = f"{moment[:8]}/{region}/sqs/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
    signature = hmac.new(signing_key(keys.secret_key, scope), text.encode(), "sha256").hexdigest()
    headers["Authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys.access_key}/{scope}, "
        f"SignedHeaders={names}, Signature={signature}"
    )
    headers["Content-Length"] = str(len(body))
    return headers


@functools.lru_cache(16)
def _host_and_path(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.netloc.removesuffix(_DEFAULT_PORTS.get(parts.scheme, "")), parts.path or "/"


@functools.lru_cache(16)
def signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


@attrs.frozen
class Response:
    status_code: int
    headers: Any
    content: bytes


class Connections:
    """Kept-alive connections to a client's endpoint, with its timeouts. Safe for threads."""

    def __init__(self, client: Any) -> None:
        from botocore.httpsession import get_cert_path

        self._url, self._config = urlsplit(client.meta.endpoint_url), client.meta.config
        self._idle: deque[http.client.HTTPConnection] = deque()
        self._tls = None
        if self._url.scheme == "https":
            bundle = session_of(client).get_config_variable("ca_bundle")
            authorities = bundle or os.getenv("REQUESTS_CA_BUNDLE") or get_cert_path(True)
            self._tls = ssl.create_default_context(cafile=authorities)

    def post(self, body: bytes, headers: dict[str, str]) -> Response:
        """Raises OSError or HTTPException."""
        connection = self._take()
        try:
            connection.request("POST", self._url.path or "/", body, headers)
            answer = connection.getresponse()
            response = Response(answer.status, answer.headers, answer.read())
        except BaseException:
            connection.close()
            # Whatever broke this one, such as a NAT that forgot it, has likely broken the others.
            with suppress(IndexError):
                while True:
                    self._idle.pop().close()
            raise
        if connection.sock:
            self._idle.append(connection)
        return response

    def _take(self) -> http.client.HTTPConnection:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self._connect()
            # An idle connection has something to read only when the server has closed it.
            (watch := select.poll()).register(connection.sock, select.POLLIN)
            if not watch.poll(0):
                return connection
            connection.close()

    def _connect(self) -> http.client.HTTPConnection:
        place, timeout = self._url.netloc, self._config.connect_timeout
        connection = (
            http.client.HTTPSConnection(place, timeout=timeout, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(place, timeout=timeout)
        )
        connection.connect()
        connection.sock.settimeout(self._config.read_timeout)
        return connection

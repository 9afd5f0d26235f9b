"""SQS calls that use a boto3 client's endpoint and credentials, but not its machinery.

That machinery would be a third to a half of the CPU of a step (docs/performance.md), and SQS needs
none of it: every call is one JSON object posted to one URL, over a kept-alive connection.
"""

import functools
import hashlib
import hmac
import json
import re
import time
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

from callstep.aws.clients import session_of
from callstep.aws.connections import Connections

_CONTENT_TYPE = "application/x-amz-json-1.0"
_dumps = json.JSONEncoder(separators=(",", ":")).encode
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def call_sqs(client: Any, operation: str, parameters: dict[str, Any]) -> Any:
    """Make one call. It gives the answer and raises the errors as `client` would."""
    import botocore.awsrequest  # Not at the top, as it is slow to load.

    if (connections := _connections(client)) is None:
        return getattr(client, botocore.xform_name(operation))(**parameters)
    if (credentials := session_of(client).get_credentials()) is None:
        raise botocore.exceptions.NoCredentialsError
    url, body = _with_path(client.meta.endpoint_url), _dumps(parameters).encode()
    keys, region = credentials.get_frozen_credentials(), client.meta.region_name
    headers: Any = signed_headers(url, operation, body, keys, region, time.time())
    request: Any = botocore.awsrequest.AWSPreparedRequest("POST", url, headers, body, False)
    # moto's mock, and any hook of the user's, answers here.
    event = f"before-send.sqs.{operation}"
    _, response = client.meta.events.emit_until_response(event, request=request)
    try:
        response = response or connections.post(request.body, request.headers)
    except OSError as error:
        problem = f"{url} ({error})"
        raise botocore.exceptions.EndpointConnectionError(endpoint_url=problem) from error
    try:
        answer = json.loads(response.content or "{}")
    except ValueError:
        answer = None
    if response.status_code < 300 and isinstance(answer, dict):
        return answer
    from botocore.exceptions import ClientError
    from botocore.parsers import ResponseParserError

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
def _connections(client: Any) -> Connections | None:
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
def _with_path(url: str) -> str:
    return urljoin(url, _host_and_path(url)[1])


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

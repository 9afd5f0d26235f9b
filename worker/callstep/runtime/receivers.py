"""The webhooks, queues and buses of CALLSTEP_EVENTS_URL.

A webhook's URL often holds a secret, even in its host. No message here quotes any part of one.
"""

import base64
import hashlib
import json
import os
import re
import ssl
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from http.client import HTTPException
from typing import Any
from urllib.error import URLError
from urllib.parse import SplitResult, unquote, urlsplit

import attrs
from standardwebhooks import Webhook

from callstep.aws.clients import Refused
from callstep.aws.event_bus import put_events
from callstep.aws.sqs import BATCH, Outgoing, Queue
from callstep.errors import CallstepError, InvalidInput, Unreachable
from callstep.settings import Settings
from callstep.times import SECOND

Document = dict[str, Any]  # a notification as a receiver gets it
Errors = Sequence[CallstepError | None]

_WEBHOOK_SECONDS = 10
_SHORTEST_SECRET = 24  # bytes, as Standard Webhooks asks
_BETWEEN_ADDRESSES = re.compile(r"\s*,?\s+|,(?=https?://|arn:)", re.IGNORECASE)
_BUS = re.compile(r"arn:aws[a-z-]*:events:[a-z0-9-]+:\d{12}:event-bus/[\w./-]+")
_QUEUE_PATH = re.compile(r"/\d{12}/[\w-]+(\.fifo)?/?")
# These can be the answer to one event, from a receiver that takes the others.
_ABOUT_THE_EVENT = (400, 409, 413, 422, 500)


@attrs.frozen
class Receiver:
    """`send` gives an error or None for each document, or raises one for them all.

    `Refused` may be about that document alone. Any other error says that the receiver is down.
    """

    name: str  # safe to store, log and show
    send: Callable[[Sequence[Document]], Errors] = attrs.field(repr=False)
    batch: int = BATCH  # the most documents in one call


class SlowDown(Unreachable):
    """A webhook asked for a pause."""

    def __init__(self, message: str, pause: int) -> None:
        super().__init__(message)
        self.pause = pause


def configured_receivers(settings: Settings, timeout: float = _WEBHOOK_SECONDS) -> list[Receiver]:
    addresses = filter(None, _BETWEEN_ADDRESSES.split((settings.events_url or "").strip(", ")))
    return [
        _receiver(address, position, settings.events_secret, timeout)
        for position, address in enumerate(dict.fromkeys(addresses), 1)
    ]


def _receiver(address: str, position: int, secret: str | None, timeout: float) -> Receiver:
    # A slow digest, so that the name does not help to guess a short password in the address.
    digest = hashlib.pbkdf2_hmac("sha256", ascii(address).encode(), b"callstep", 50_000).hex()[:8]
    if _BUS.fullmatch(address):
        return Receiver(f"bus-{digest}", partial(put_events, address))
    if not (url := _http_url(address)):
        raise InvalidInput(
            f"CALLSTEP_EVENTS_URL: address {position} is not a webhook's http(s) URL, an SQS "
            "queue's URL or an EventBridge bus's ARN. Put spaces or commas between addresses, and "
            "percent-encode what is not ASCII."
        )
    if _is_queue(url):
        return Receiver(f"queue-{digest}", partial(_send_to_queue, Queue(address)))
    return Receiver(f"webhook-{digest}", partial(_post, url, _signers(secret), timeout), batch=1)


def _http_url(address: str) -> SplitResult | None:
    with suppress(ValueError):
        url = urlsplit(address)
        is_plain = address.isascii() and address.isprintable()
        if is_plain and url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    return None


def _is_queue(url: SplitResult) -> bool:
    """A queue's URL ends in an account and a name. Its host is SQS's, unless SQS is a mock."""
    is_sqs = {"sqs", "queue"}.intersection((url.hostname or "").split("."))
    is_mocked = os.getenv("AWS_ENDPOINT_URL") or os.getenv("AWS_ENDPOINT_URL_SQS")
    has_extras = url.query or url.username
    return bool(_QUEUE_PATH.fullmatch(url.path) and not has_extras and (is_sqs or is_mocked))


def _signers(secrets: str | None) -> list[Webhook]:
    advice = (
        "Set CALLSTEP_EVENTS_SECRET to the output of `openssl rand -base64 32`, or to none if no "
        "receiver checks signatures, as with a chat tool."
    )
    if not secrets:
        raise InvalidInput(f"CALLSTEP_EVENTS_URL has a webhook, and webhooks are signed. {advice}")
    signers = []
    for secret in [] if secrets.lower() == "none" else secrets.replace(",", " ").split():
        key, text = b"", secret.removeprefix("whsec_")
        with suppress(ValueError):
            key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        if len(key) < _SHORTEST_SECRET:
            problem = f"A webhook's secret must be {_SHORTEST_SECRET} bytes or more, in base64."
            raise InvalidInput(f"{problem} {advice}")
        signers.append(Webhook(key))
    return signers


def _send_to_queue(queue: Queue, documents: Sequence[Document]) -> Errors:
    # A FIFO queue keeps each pipeline's events in order.
    groups = [hashlib.sha256(it["resources"][0].encode()).hexdigest() for it in documents]
    pairs = zip(documents, groups, strict=True)
    return queue.send([Outgoing(json.dumps(it), group, it["id"]) for it, group in pairs])


def _post(
    url: SplitResult, signers: list[Webhook], timeout: float, documents: Sequence[Document]
) -> Errors:
    [document] = documents
    body, id, now = json.dumps(document), document["id"], datetime.now(UTC)
    headers = {
        "content-type": "application/json",
        "user-agent": "callstep",
        "webhook-id": id,
        "webhook-timestamp": str(int(now.timestamp())),
    }
    if signers:
        headers["webhook-signature"] = " ".join(each.sign(id, now, body) for each in signers)
    credentials, _, host = url.netloc.rpartition("@")
    if credentials:
        pair = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
        headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    # With only these handlers it follows no redirect. Unlike urllib3, it never logs a URL.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    opener.add_handler(urllib.request.UnknownHandler())
    try:
        request = urllib.request.Request(url._replace(netloc=host).geturl(), body.encode(), headers)
        with opener.open(request, timeout=timeout) as answer:
            return [_error_for(answer.status, answer.headers.get("retry-after", ""))]
    except (OSError, HTTPException, ValueError) as error:
        return [Unreachable(_why_unreachable(error, timeout))]


def _error_for(status: int, retry_after: str) -> CallstepError | None:
    """The answer's body is not quoted, as it may repeat the URL."""
    problem = f"It answered HTTP {status}."
    if 200 <= status < 300:
        return None
    if 300 <= status < 400:
        return Unreachable(f"{problem} Redirects are not followed: give the final URL.")
    if re.fullmatch(r"[0-9]{1,9}", retry_after):
        return SlowDown(problem, int(retry_after) * SECOND)
    return Refused(problem) if status in _ABOUT_THE_EVENT else Unreachable(problem)


def _why_unreachable(error: Exception, timeout: float) -> str:
    cause = error.reason if isinstance(error, URLError) else error
    if isinstance(cause, TimeoutError):
        return f"It did not answer within {timeout:g} s."
    if isinstance(cause, ssl.SSLError):  # Its text names the host.
        return f"Its TLS connection failed: {cause.reason}."
    if isinstance(cause, OSError) and cause.strerror:
        return f"It could not be reached: {cause.strerror}."
    return f"It gave no proper answer: {type(cause).__name__}."

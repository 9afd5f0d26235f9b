"""A ticket is a request without its arguments, as one word that any shell or URL can carry."""

import base64
import json
import re

import attrs

from callstep.errors import InvalidInput
from callstep.messages import Request
from callstep.phrases import without_tickets

_PREFIX = "callstep"
_VERSION = "1"
_WORD = re.compile(r"[A-Za-z0-9_-]+")
_SHORTEST_PIECE = 5  # Less than this of a token leaves too much to guess.


def write(request: Request) -> str:
    return f"{_PREFIX}.{_VERSION}.{_encoded(_content(request))}"


def read(ticket: str) -> Request:
    try:
        prefix, version, packed = ticket.split(".")
        if prefix == _PREFIX and version != _VERSION:
            raise InvalidInput("The ticket has a newer format; upgrade Callstep to read it.")
        body, attribute = json.loads(base64.urlsafe_b64decode(packed + "=="))
        return Request.parse(body, attribute)
    except (ValueError, TypeError, AttributeError):
        raise InvalidInput(
            "This is neither a whole ticket from context.defer() nor a token of 10 characters."
        ) from None


def masked(text: str, token: str) -> str:
    """Mask a token and all tickets in text that others will read, also where it was cut short."""
    text = without_tickets(text).replace(token, "<token>")
    for length in range(_SHORTEST_PIECE, len(token)):
        text = text.replace(f"{token[:length]}…", "<token>…")
    # A ticket whose start was cut off is recognised by the characters that encode the token.
    content = _content(Request(token=token, execution_arn="", arguments={}))
    start = content.index(token)
    secret = _encoded(content)[start * 4 // 3 : (start + len(token)) * 4 // 3]
    pieces = [secret[n : n + _SHORTEST_PIECE] for n in range(len(secret) - _SHORTEST_PIECE + 1)]
    if not any(piece in text for piece in pieces):
        return text
    return _WORD.sub(
        lambda word: "<ticket>" if any(p in word[0] for p in pieces) else word[0], text
    )


def _content(request: Request) -> str:
    bare = attrs.evolve(request, arguments={}, secrets=None)
    return json.dumps([bare.body(), bare.attribute()])


def _encoded(content: str) -> str:
    return base64.urlsafe_b64encode(content.encode()).decode().rstrip("=")

"""The texts in which a secret's value can turn up: its parts, each in the common escapes."""

import base64
import html
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus, unquote

_SENSITIVE_KEY = re.compile(r"pass|pwd|secret|token|key|credential", re.IGNORECASE)
_PASSWORD = re.compile(r"://[^/@:\s]*:([^/\s]+)@|\b(?:password|pwd)=([^\s;&]+)", re.IGNORECASE)
# As in a .env, INI or YAML file, a connection string or a URL's query.
_SETTING = re.compile(
    rf"(?:{_SENSITIVE_KEY.pattern}|\bsig)[\w-]{{0,40}}[ \t]*(?:=|: )[ \t]*(?=(.{{1,1024}}))",
    re.IGNORECASE,
)
_FIRST_VALUE = re.compile(r"""  "([^"]*)" | '([^']*)' | \{([^}]*)\} | ([^\s;&]*)  """, re.VERBOSE)
_WEB_ADDRESS = re.compile(r"https?://(?:([^/@\s]*)@)?[^/?\s]*([^\s\"'#]*)", re.IGNORECASE)
# Shorter parts are too common in other text.
_SHORTEST_LINE, _SHORTEST_MEMBER, _SHORTEST_URL_WORD, _SHORTEST_UNIQUE_LINE = 4, 8, 16, 32


def revealing_forms(value: str) -> set[str]:
    """Give the texts that surely give the secret away, and so may be in no output."""
    members = [text for key, text in _members(value) if _SENSITIVE_KEY.search(key)]
    passwords = [
        password
        for text in _texts(value)
        for found in _PASSWORD.finditer(text)
        for password in (found[1] or found[2], unquote(found[1] or found[2]))
    ]
    lines = [line for line in _lines(value) if len(line) >= _SHORTEST_UNIQUE_LINE]
    settings = [text for text in _settings(value) if len(text) >= _SHORTEST_MEMBER]
    return {
        form
        for part in (value, value.strip(), *members, *passwords, *settings, *lines)
        for form in _forms(part)
    }


def masked_forms(value: str) -> set[str]:
    """Give those, and also the parts that may be harmless, such as a host's name in JSON."""
    members = [text for _, text in _members(value) if len(text) >= _SHORTEST_MEMBER]
    lines = [
        line for text in (value, *members) for line in _lines(text) if len(line) >= _SHORTEST_LINE
    ]
    settings = [text for text in _settings(value) if len(text) >= _SHORTEST_LINE]
    parts = {*members, *lines, *settings, *_url_parts(value)}
    return revealing_forms(value).union(*map(_forms, parts))


def _texts(value: str) -> list[str]:
    return [value, *(text for _, text in _members(value))]


def _settings(value: str) -> Iterator[str]:
    """Give what follows a name such as `API_KEY=`: the first value, and the rest of the line."""
    for rest in (rest for text in _texts(value) for rest in _SETTING.findall(text)):
        first = "".join(_FIRST_VALUE.findall(rest)[0])
        yield from (rest.strip(), first, unquote(first))


def _url_parts(value: str) -> Iterator[str]:
    """Give the parts of a web address that HTTP clients' errors repeat without the host."""
    for user, target in (found for text in _texts(value) for found in _WEB_ADDRESS.findall(text)):
        yield from (it for it in (target, target.partition("?")[0]) if len(it) >= _SHORTEST_MEMBER)
        words = [user, *re.split(r"[/?&=]", target)]
        yield from (word for word in words if len(word) >= _SHORTEST_URL_WORD)


def _lines(value: str) -> list[str]:
    return [line.strip() for line in value.splitlines()]


def _members(value: str) -> Iterator[tuple[str, str]]:
    """Give each text in a value that is JSON, with the nearest key above it."""
    waiting: list[tuple[str, Any]] = []
    with suppress(ValueError, RecursionError):
        waiting.append(("", json.loads(value)))
    while waiting:
        key, member = waiting.pop()
        if isinstance(member, dict):
            waiting += member.items()
        elif isinstance(member, list):
            waiting += ((key, item) for item in member)
        elif isinstance(member, str):
            yield key, member


def _forms(text: str) -> set[str]:
    if not text.strip():
        return set()
    data = text.encode(errors="backslashreplace")
    # Twice, as for a repr inside a line of JSON.
    escaped = {twice for once in _escaped(text) for twice in _escaped(once)}
    return escaped | {
        quote(data),
        quote(data, safe=""),
        quote_plus(data),
        html.escape(text),
        text.replace("'", "'\"'\"'"),  # as shlex.quote writes it
        *_in_base64(data),
    }


def _in_base64(data: bytes) -> Iterator[str]:
    """Give the data alone, and as it looks inside longer data, such as a Basic login."""
    yield base64.b64encode(data).decode()
    for before in range(3) if len(data) >= _SHORTEST_MEMBER else ():
        # A character holds six bits. Those at the two ends also depend on the bytes beside them.
        start, end = math.ceil(before * 8 / 6), (before + len(data)) * 8 // 6
        yield base64.b64encode(bytes(before) + data).decode()[start:end]


def _escaped(text: str) -> set[str]:
    # Whether repr escapes a quote depends on the rest of the string that the text is in.
    in_python = (
        written
        for write in (repr, ascii, lambda it: repr(it.encode(errors="backslashreplace"))[1:])
        for written in (write(text)[1:-1], write(f'{text}"')[1:-2])
    )
    in_json = (json.dumps(text, ensure_ascii=only)[1:-1] for only in (True, False))
    return {text, *in_python, *in_json}

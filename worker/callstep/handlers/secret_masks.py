"""Masks the secrets that this process has read, in all text that leaves a job.

They stay masked after their job, since a later one may print a client that still holds one.
"""

import logging
import operator
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile

from cachetools import LRUCache

from callstep.handlers.secret_forms import masked_forms

MASK = "<secret>"
MOST_VALUES = 1024
_PIECE = 5  # So much of a secret is masked where it was cut short.
_ELLIPSES = ("…", "...")

_Span = tuple[int, int]

_known = LRUCache[str, set[str]](MOST_VALUES)  # the forms of each value
_forms: tuple[str, ...] = ()  # all of those; it is replaced whole, so reading needs no lock
_lock = threading.Lock()


def remember(value: str) -> None:
    global _forms
    with _lock:
        if _known.get(value) is None:
            _known[value] = masked_forms(value)
            _forms = tuple(set().union(*_known.values()))
    # A logging handler that was made earlier holds the real stream, as Lambda's own does.
    for logger in (logging.root, *list(logging.root.manager.loggerDict.values())):
        for handler in getattr(logger, "handlers", ()):
            handler.addFilter(_mask_record)


def forget(values: Iterable[str]) -> None:
    """Stop masking values, so that one test's secret does not change another test's text."""
    global _forms
    with _lock:
        for value in values:
            _known.pop(value, None)
        _forms = tuple(set().union(*_known.values()))


def any_known() -> bool:
    return bool(_forms)


def masked(text: str) -> str:
    return _replaced(text, _spans(text)) if _forms else text


class MaskedStream:
    """Masks text that comes in pieces, by holding back an end that may begin a secret."""

    def __init__(self) -> None:
        self._held = ""

    def add(self, text: str) -> str:
        """Give the text that is now safe to pass on."""
        if not (_forms or self._held):
            return text
        text = self._held + text
        end, spans = _unfinished_from(text), _spans(text)
        for start, stop in sorted(spans, reverse=True):
            end = start if start < end < stop else end
        self._held = text[end:]
        return _replaced(text[:end], [span for span in spans if span[1] <= end])

    def rest(self) -> str:
        """Give what is held back, at the stream's end."""
        text, self._held = self._held, ""
        start = _unfinished_from(text)
        cut_short = [(start, len(text))] if len(text) - start >= _PIECE else []
        return _replaced(text, _spans(text) + cut_short)


def _spans(text: str) -> list[_Span]:
    """Find each secret, and each piece of one that an error's message has cut with dots."""
    forms = _forms
    spans = [(at, at + len(form)) for form in forms for at in _places(text, form)]
    for form in forms if any(dots in text for dots in _ELLIPSES) else ():
        for at in _places(text, form[:_PIECE]):
            end = at + sum(takewhile(bool, map(operator.eq, form, text[at : at + len(form)])))
            if text.startswith(_ELLIPSES, end) or text.startswith("...", end - 1):
                spans.append((at, end))
        for dots in _ELLIPSES if form[-_PIECE:] in text else ():
            for end in (at + _PIECE for at in _places(text, form[-_PIECE:])):
                at = text.rfind(dots, max(0, end - len(form) - len(dots)), end - _PIECE)
                if at >= 0 and form.endswith(text[at + len(dots) : end]):
                    spans.append((at + len(dots), end))
    # Text is masked more than once on its way, and a secret may be the word "secret".
    return spans and spans + [(at, at + len(MASK)) for at in _places(text, MASK)]


def _places(text: str, part: str) -> Iterator[int]:
    at = -1
    while (at := text.find(part, at + 1)) >= 0:
        yield at


def _unfinished_from(text: str) -> int:
    """Find the longest end of the text that is the beginning of a secret."""
    found = len(text)
    for form in _forms:
        at = max(0, len(text) - len(form) + 1) - 1
        while (at := text.find(form[0], at + 1, found)) >= 0:
            if form.startswith(text[at : at + _PIECE]) and form.startswith(text[at:]):
                found = at
    return found


def _replaced(text: str, spans: list[_Span]) -> str:
    parts, done = list[str](), 0
    for start, end in sorted(spans):
        if start >= done:
            parts += text[done:start], MASK
        done = max(done, end)
    return "".join([*parts, text[done:]])


def _mask_record(record: logging.LogRecord) -> bool:
    with suppress(Exception):  # The handler reports a record that cannot be formatted.
        text = record.getMessage() if _forms else ""
        if _forms and record.exc_info:
            text += f"\n{logging.Formatter().formatException(record.exc_info)}"
        if (safe := masked(text)) != text:
            record.msg, record.args, record.exc_info, record.exc_text = safe, (), None, None
    return True

"""Collects what a job writes, and decides which of it is sent and when."""

import string
import threading
from collections import defaultdict
from collections.abc import Container

from callstep.handlers import tickets
from callstep.handlers.secret_masks import MaskedStream
from callstep.messages import TOKEN

_HEAD = _TAIL = 64 * 1024  # characters
_PIECE = 16 * 1024  # characters in one message; 192 KiB of JSON at worst
_FREELY_SENT = 4 * 1024 * 1024  # characters; after that, the pauses grow with the job's age
_IN_A_SECRET = string.ascii_letters + string.digits + "._-"
_LONGEST_WORD, _KEPT_OF_A_WORD = 16 * 1024, 4 * 1024

Piece = tuple[int, str]  # how many characters came before it, and its text


class JobLog:
    """Holds the head and the tail of what is not yet sent. Safe for threads."""

    def __init__(self, token: str) -> None:
        self._token, self._lock = token, threading.Lock()
        self.other_tokens: Container[str] = ()  # which are masked too
        self._words: dict[str, str] = {}  # by stream: its last word, which may be half a token
        self._masks = defaultdict[str, MaskedStream](MaskedStream)  # by stream
        self._head = self._tail = ""
        self._length = self._sent = 0  # in characters
        self._taken_at = 0.0  # the job's age at that time

    def write(self, text: str, stream: str = "") -> None:
        with self._lock:
            text = self._words.pop(stream, "") + self._masks[stream].add(text)
            end = len(text.rstrip(_IN_A_SECRET))
            if len(text) - end > _LONGEST_WORD:
                text = tickets.masked(text, self._token)
                end = max(0, len(text) - _KEPT_OF_A_WORD)
            self._words[stream] = text[end:]
            self._add(text[:end])

    def take_due(self, age: float) -> list[Piece]:
        """Give the pieces to send now, for a job that has run `age` seconds."""
        pause = min(max(age / 60, 1), 10) if self._sent < _FREELY_SENT else max(age / 10, 60)
        with self._lock:
            if age - self._taken_at < pause or not (self._head or self._tail):
                return []
            self._taken_at = age
            return self._take()

    def take_rest(self) -> list[Piece]:
        with self._lock:
            while self._words:
                stream, word = self._words.popitem()
                self._add(word + self._masks[stream].rest())
            return self._take()

    def _add(self, text: str) -> None:
        if text:
            if self.other_tokens:
                text = TOKEN.sub(
                    lambda it: "<token>" if it[0] in self.other_tokens else it[0], text
                )
            text, room = tickets.masked(text, self._token), max(0, _HEAD - self._length)
            self._head += text[:room]
            self._tail = (self._tail + text[room:])[-_TAIL:]
            self._length += len(text)

    def _take(self) -> list[Piece]:
        unsent = (
            (min(self._length, _HEAD) - len(self._head), self._head),
            (self._length - len(self._tail), self._tail),
        )
        self._sent += len(self._head) + len(self._tail)
        self._head = self._tail = ""
        return [
            (offset + start, text[start : start + _PIECE])
            for offset, text in unsent
            for start in range(0, len(text), _PIECE)
        ]

"""Copies to a job's log what its thread or task writes to `sys.stdout` and `sys.stderr`.

It also masks secrets in what reaches the real streams.
"""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TextIO

from callstep.handlers.job_log import JobLog
from callstep.handlers.secret_masks import MaskedStream

_log = ContextVar[JobLog | None]("job_log", default=None)
_users: set[object] = set()  # one member for each block that needs the streams replaced
_lock = threading.Lock()


class _Tee:
    def __init__(self, stream: TextIO, name: str) -> None:
        self.wrapped, self._name = stream, name
        self._mask, self._masking = MaskedStream(), threading.RLock()

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # Libraries find out in this way whether it takes bytes.
            return self.wrapped.write(text)
        log = _log.get()
        with self._masking:
            safe = self._mask.add(text)
        with uncaptured():  # The stream may write on to another of these.
            self.wrapped.write(safe)
        if log:
            log.write(text, self._name)
        return len(text)

    def write_rest(self) -> None:
        with self._masking:
            rest = self._mask.rest()
        if rest:
            with suppress(OSError, ValueError):  # The job may have closed it.
                self.wrapped.write(rest)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)


# `print` holds no reference to the stream that it writes to, so one that is freed while another
# thread prints would crash Python. Each is therefore kept, and used again.
_tees: dict[tuple[int, str], _Tee] = {}


@contextmanager
def replaced_streams() -> Iterator[None]:
    """Replace the streams inside the block, and for as long as any other such block runs."""
    with _lock:
        _users.add(user := object())
        for name in ("stdout", "stderr"):
            if (stream := getattr(sys, name)) is not None and not isinstance(stream, _Tee):
                if (key := (id(stream), name)) not in _tees:
                    _tees[key] = _Tee(stream, name)
                setattr(sys, name, _tees[key])
    try:
        yield
    finally:
        with _lock:
            _users.discard(user)
            for name in () if _users else ("stdout", "stderr"):
                if isinstance(stream := getattr(sys, name), _Tee):
                    stream.write_rest()
                    setattr(sys, name, stream.wrapped)


@contextmanager
def captured(log: JobLog) -> Iterator[None]:
    """Copy to the log what this thread or task writes inside the block."""
    with replaced_streams():
        previous = _log.set(log)
        try:
            yield
        finally:
            _log.reset(previous)


def add_to_log(text: str) -> None:
    """Write to the log of the job in this thread, and nowhere else."""
    if log := _log.get():
        log.write(text)


@contextmanager
def uncaptured() -> Iterator[None]:
    previous = _log.set(None)
    try:
        yield
    finally:
        _log.reset(previous)

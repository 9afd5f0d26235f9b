"""Writes for people and programs: lines that users' text cannot break, colours, times and JSON."""

import json
import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click

from callstep import logs
from callstep.definition.types import is_artifact
from callstep.phrases import printable, shortened
from callstep.settings import Settings, variable
from callstep.times import to_datetime

_MOST_ALIKE = 3
COLOURS = {
    "Succeeded": "green",
    "Cached": "green",
    "Copied": "green",
    "ok": "green",
    "warning": "yellow",
    "failed": "red",
    "Failed": "red",
    "TimedOut": "red",
    "Executing": "cyan",
    "Starting": "cyan",
    "Queued": "cyan",
    "Active": "green",
    "Paused": "yellow",
    "Failing": "red",
    **dict.fromkeys(("Stopping", "Stopped", "Blocked", "CompletedWithFailures"), "yellow"),
}


def say(text: str = "") -> None:
    click.echo(printable(text))


def remark(text: str) -> None:
    """Not click.echo, which would write around a live display instead of above it."""
    print(printable(text), file=sys.stderr, flush=True)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def coloured(status: str, width: int = 0) -> str:
    padded = status.ljust(width)
    return padded if os.getenv("NO_COLOR") else click.style(padded, fg=COLOURS.get(status))


def local_time(moment: int) -> str:
    return f"{to_datetime(moment).astimezone():%Y-%m-%d %H:%M:%S}"


def as_typed(value: Any) -> str:
    """JSON, so that the text "5" and the number 5 can be told apart."""
    return json.dumps(value, ensure_ascii=False)


def brief(values: Mapping[str, Any], most: int = 200) -> str:
    def short(value: Any) -> str:
        if is_artifact(value):
            return f"<{value['type'].removeprefix('system.')}>"
        return repr(float(f"{value:.6g}")) if isinstance(value, float) else as_typed(value)

    return shortened(" ".join(f"{k}={shortened(short(v), 60)}" for k, v in values.items()), most)


def print_table(rows: Sequence[Sequence[str]], status_column: int = -1, indent: str = "") -> None:
    """Plain columns, never cut or wrapped, so that grep and copying work."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [
            coloured(cell, width) if place == status_column else cell.ljust(width)
            for place, (cell, width) in enumerate(zip(row, [*widths[:-1], 0], strict=True))
        ]
        click.echo((indent + "  ".join(padded)).rstrip())


class _Remarks(logging.Handler):
    def __init__(self, formatter: logging.Formatter) -> None:
        super().__init__()
        self.setFormatter(formatter)

    def emit(self, record: logging.LogRecord) -> None:
        remark(self.format(record))


class _Unrepeated(logging.Filter):
    """The children of a ForEach can fail ten thousand times in the same way."""

    def __init__(self) -> None:
        super().__init__()
        self._seen = Counter[tuple[object, str]]()

    def filter(self, record: logging.LogRecord) -> bool:
        step = str(getattr(record, "fields", {}).get("step") or "")
        if not (child := re.fullmatch(r"(.+)-[0-9]+", step)):
            return True
        self._seen[kind := (getattr(record, "event", None), child[1])] += 1
        if self._seen[kind] == _MOST_ALIKE + 1:
            remark(f"More like these from '{child[1]}' are left out; `callstep show` has them all.")
        return self._seen[kind] <= _MOST_ALIKE


class _Brief(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        step = getattr(record, "fields", {}).get("step")
        where = f"{step}: " if step and f"'{step}'" not in record.message else ""
        return f"{record.levelname.capitalize()}: {where}{record.message}"


@contextmanager
def warnings_shown() -> Iterator[None]:
    """Callstep's warnings go to standard error; its whole log only if a level is asked for."""
    settings, log = Settings.load(), logs.log
    verbose = bool(os.getenv(variable("log_level")))
    text = logs.TextFormatter() if verbose else _Brief()
    handler = _Remarks(logs.JsonFormatter() if settings.log_format == "json" else text)
    if not verbose:
        handler.addFilter(_Unrepeated())
    level, propagate = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(settings.log_level.upper() if verbose else logging.WARNING)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=datetime.isoformat))

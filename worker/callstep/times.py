"""Moments are whole milliseconds since the epoch, and spans are milliseconds too."""

from datetime import UTC, datetime, timedelta

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def to_datetime(moment: int) -> datetime:
    return _EPOCH + moment * _MILLISECOND


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def to_iso(moment: int) -> str:
    return to_datetime(moment).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def to_iso_seconds(moment: int) -> str:
    return to_datetime(moment).isoformat(timespec="seconds").replace("+00:00", "Z")


def spoken(span: int) -> str:
    """A span as a person would say it: "340 ms", "2.5 s", "3 h 20 min"."""
    for unit, name, part, part_name in (
        (DAY, "d", HOUR, "h"),
        (HOUR, "h", MINUTE, "min"),
        (MINUTE, "min", SECOND, "s"),
    ):
        if span >= unit:
            rest = span % unit // part
            return f"{span // unit} {name}" + (f" {rest} {part_name}" if rest else "")
    return f"{round(span / SECOND, 1):g} s" if span >= SECOND else f"{span} ms"

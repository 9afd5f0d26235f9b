"""Works out when a schedule is due, from its `cron(…)`, `rate(…)` or `at(…)` expression."""

import calendar
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from callstep.errors import InvalidInput
from callstep.phrases import quoted
from callstep.times import DAY, HOUR, MINUTE, from_datetime, to_datetime

# Yields the due times after a moment, in order. The second moment is where a rate counts from.
DueTimes = Callable[[int, int], Iterator[int]]

_EXPRESSION = re.compile(r"(cron|rate|at)\((.{1,500})\)", re.DOTALL)
_RATE = re.compile(r"\s*([0-9]{1,5})\s*(minute|hour|day)s?\s*", re.IGNORECASE)
_TERM = re.compile(r"(?:\*|(\w{1,4})(?:-(\w{1,4}))?)(?:/([1-9][0-9]{0,3}))?", re.ASCII)
_SHORT_FORMS = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_YEARS = range(1970, 2200)
_UNIX_FIELDS = (
    ("minute", range(60), ()),
    ("hour", range(24), ()),
    ("day-of-month", range(1, 32), ()),
    ("month", range(1, 13), _MONTHS),
    ("day-of-week", range(7), _DAYS),
)


def parse_expression(expression: str, zone: ZoneInfo) -> DueTimes:
    if not (found := _EXPRESSION.fullmatch(expression.strip())):
        raise InvalidInput(f"{quoted(expression)} is none of cron(…), rate(…) and at(…).")
    return {"cron": _cron, "rate": _rate, "at": _at}[found[1]](found[2], zone)


def parse_time(text: object, zone: ZoneInfo) -> int:
    """Read a date or a time in ISO 8601. One with no offset is in `zone`."""
    try:
        moment = datetime.fromisoformat(str(text).strip())
    except ValueError:
        moment = datetime.min
    if moment.year not in _YEARS:
        example = "such as 2027-01-31 or 2027-01-31T06:00"
        raise InvalidInput(f"{quoted(text)} is not a date or time from 1970 to 2199, {example}.")
    return from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=zone))


def _at(text: str, zone: ZoneInfo) -> DueTimes:
    moment = parse_time(text, zone)
    return lambda after, origin: iter([moment] if moment > after else [])


def _rate(text: str, zone: ZoneInfo) -> DueTimes:
    if not (found := _RATE.fullmatch(text)) or not (number := int(found[1])):
        raise InvalidInput(
            f"The rate {quoted(text)} must be a whole number of minutes, hours or days, above 0."
        )
    unit = {"minute": MINUTE, "hour": HOUR, "day": DAY}[found[2].lower()]

    def due_times(after: int, origin: int) -> Iterator[int]:
        local = to_datetime(origin).astimezone(zone)
        for turn in count((after - origin) // (number * unit) - 1):
            # Days keep their time on the clock, so that a day of 25 hours has one start too.
            days = timedelta(days=turn * number) if unit == DAY else None
            due = origin + turn * number * unit if days is None else from_datetime(local + days)
            if due > after:
                yield due

    return due_times


def _cron(text: str, zone: ZoneInfo) -> DueTimes:
    fields = _SHORT_FORMS.get(text.strip().upper(), text).upper().split()
    try:
        if len(fields) not in (5, 6):
            raise InvalidInput(f"It has {len(fields)} fields; Unix has 5, and EventBridge 6.")
        fields, years, nearest_to = _as_unix(fields) if len(fields) == 6 else (fields, _YEARS, 0)
        unix = " ".join(
            ",".join(_spelled_out(term, *rules) for term in field.split(","))
            for field, rules in zip(fields, _UNIX_FIELDS, strict=True)
        )
        CronSim(unix, to_datetime(0))
    except CronSimError as error:
        field = str(error).removeprefix("Bad ")
        raise InvalidInput(f"The cron expression {quoted(text)} has a bad {field} field.") from None
    except InvalidInput as error:
        raise InvalidInput(f"The cron expression {quoted(text)} is wrong. {error}") from None

    def due_times(after: int, origin: int) -> Iterator[int]:
        for year in years:
            first = from_datetime(datetime(year, 1, 1, tzinfo=zone))
            start = to_datetime(max(after, first - 1)).astimezone(zone)
            for local in CronSim(unix, start) if start.year <= year else ():
                if local.year > year:
                    break
                # As the clocks change, two times on the clock can be one moment.
                is_later = (due := from_datetime(local)) > after
                if is_later and (not nearest_to or _is_nearest_weekday(local, nearest_to)):
                    yield (after := due)

    return due_times


def _as_unix(fields: list[str]) -> tuple[list[str], Sequence[int], int]:
    """Turn EventBridge's fields into Unix's five, the years, and the day of a `W` or else 0."""
    minute, hour, day, month, weekday, year = fields
    if (day == "?") == (weekday == "?"):
        raise InvalidInput(
            "Six fields are EventBridge's minute, hour, day-of-month, month, day-of-week and year, "
            "with ? as either the day-of-month or the day-of-week."
        )
    nearest = re.fullmatch("([1-9]|[12][0-9]|3[01])W", day)
    if nth := re.fullmatch(r"(\w{1,3})(L|#[1-5])", weekday):
        weekday = f"{_numbers(nth[1], 'day-of-week', range(1, 8), _DAYS)[0] - 1}{nth[2]}"
    elif weekday not in ("?", "*"):  # EventBridge counts from Sunday as 1, and Unix from 0.
        days = _numbers("7" if weekday == "L" else weekday, "day-of-week", range(1, 8), _DAYS)
        weekday = ",".join(str(number - 1) for number in days)
    unix = [minute, hour, "*" if nearest or day == "?" else day, month, weekday.replace("?", "*")]
    return unix, _numbers(year, "year", _YEARS), int(nearest[1]) if nearest else 0


def _spelled_out(term: str, what: str, allowed: range, names: Sequence[str]) -> str:
    """List the numbers of a range, since CronSim takes none that wraps, as 22-2 or MON-SUN do."""
    if not ((parts := _TERM.fullmatch(term)) and parts[2]):
        return term
    if names == _DAYS:  # Unix's Sunday is both 0 and 7.
        if parts[2].lstrip("0") == "7":
            return term
        term = re.sub("^0*7-", "0-", term)
    return ",".join(map(str, _numbers(term, what, allowed, names)))


def _numbers(field: str, what: str, allowed: range, names: Sequence[str] = ()) -> list[int]:
    values, found = list(allowed), set[int]()
    try:
        for term in field.split(","):
            if not (parts := _TERM.fullmatch(term)):
                raise ValueError
            first, last = (
                it and (names.index(it) if it in names else values.index(int(it)))
                for it in parts.groups()[:2]
            )
            if last is None:
                last = len(values) - 1 if first is None or parts[3] else first
            start, end = int(first or 0), int(last) + 1
            span = values[start:end] if start < end else values[start:] + values[:end]
            found.update(span[:: int(parts[3] or 1)])
    except ValueError:
        raise CronSimError(what) from None
    return sorted(found)


def _is_nearest_weekday(day: date, wanted: int) -> bool:
    """Say whether `day` is the one from Monday to Friday that is nearest to day `wanted`."""
    length = calendar.monthrange(day.year, day.month)[1]
    weekdays = [n for n in range(1, length + 1) if calendar.weekday(day.year, day.month, n) < 5]
    return wanted <= length and day.day == min(weekdays, key=lambda n: abs(n - wanted))

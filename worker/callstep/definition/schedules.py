"""Schedules: the class that users write, its JSON, and its checked form."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime
from enum import StrEnum
from typing import Any, Self
from zoneinfo import ZoneInfo, available_timezones

import attrs

from callstep.definition.due_times import parse_expression, parse_time
from callstep.definition.options import without_none
from callstep.definition.values import Json
from callstep.documents import Element
from callstep.errors import DefinitionError, Fault, InvalidInput
from callstep.phrases import did_you_mean, quoted
from callstep.times import to_datetime

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,256}")


class Overlap(StrEnum):
    """What a due time does while the schedule's previous execution has not ended."""

    SKIP = "skip"
    QUEUE = "queue"
    ALLOW = "allow"


@attrs.define
class PipelineSchedule:
    """Starts a pipeline at the times that one of `at`, `rate` and `cron` gives.

    The fields up to `cron` match the SageMaker SDK. The others are Callstep extensions.
    """

    name: str | None = None  # unique in its pipeline; by default, the pipeline's own
    enabled: bool = True  # False stores it paused
    start_date: datetime | date | str | None = None  # nothing is due before it
    at: datetime | str | None = None  # one time only
    rate: tuple[int, str] | str | None = None  # such as (6, "hours")
    cron: str | None = None  # Unix's five fields, or EventBridge's six
    timezone: str = attrs.field(default="UTC", kw_only=True)  # such as "Europe/Berlin"
    parameters: Mapping[str, Any] | None = attrs.field(default=None, kw_only=True)
    overlap: str = attrs.field(default=Overlap.SKIP, kw_only=True)  # skip, queue or allow

    @classmethod
    def from_request(cls, request: Json) -> Self:
        """Build a schedule from its JSON, which has passed the compiler."""
        kind, _, text = request["Expression"].strip()[:-1].partition("(")
        return cls(
            name=request.get("Name"),
            enabled=request.get("Enabled") is not False,
            start_date=request.get("StartDate"),
            timezone=request.get("Timezone") or "UTC",
            parameters=request.get("Parameters"),
            overlap=request.get("Overlap") or Overlap.SKIP,
            **{kind: text},
        )

    def to_request(self) -> Json:
        return without_none(
            Name=self.name,
            Expression=self._expression(),
            Timezone=str(self.timezone),
            StartDate=_iso(self.start_date),
            Enabled=self.enabled,
            Parameters=self._parameters() or None,
            Overlap=str(self.overlap),
        )

    @property
    def _subject(self) -> str:
        return f"Schedule '{self.name}'" if self.name else "A schedule"

    def _parameters(self) -> Any:
        try:
            given = {name: _iso(it) for name, it in dict(self.parameters or {}).items()}
            return json.loads(json.dumps(given))
        except (TypeError, ValueError) as error:
            raise DefinitionError(
                f"{self._subject} needs parameters= as a dict of constants: {error}. "
                "For the due time, give a step ExecutionVariables.SCHEDULED_DATE."
            ) from None

    def _expression(self) -> str:
        at, rate = self.at, self.rate
        if isinstance(at, datetime) and at.tzinfo and str(self.timezone) == "UTC":
            at = at.astimezone(UTC).replace(tzinfo=None)  # As the SageMaker SDK writes it.
        if isinstance(rate, tuple | list):
            rate = " ".join(map(str, rate))
        given = without_none(at=_iso(at), rate=rate, cron=self.cron)
        if len(given) != 1:
            raise DefinitionError(f"{self._subject} needs exactly one of at=, rate= and cron=.")
        [(kind, text)] = given.items()
        return str(text) if str(text).startswith(f"{kind}(") else f"{kind}({text})"


def _iso(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    return value.isoformat() if isinstance(value, date) else value


@attrs.frozen(kw_only=True)
class Schedule:
    """A checked schedule. These fields are stored."""

    name: str  # empty in a plan, where it stands for the pipeline's
    expression: str  # cron(…), rate(…) or at(…)
    timezone: str = "UTC"  # of the expression, and of the times that executions are given
    start: int | None = None  # nothing is due before it
    enabled: bool = True  # as it was written; a pause by hand does not change it
    parameters: dict[str, Any] = attrs.Factory(dict)  # of each execution
    overlap: Overlap = attrs.field(default=Overlap.SKIP, converter=Overlap)

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    def due_times(self, after: int, origin: int) -> Iterator[int]:
        """Yield the due times after a moment. A rate counts from `origin`."""
        return parse_expression(self.expression, self.zone)(after, origin)

    def local(self, moment: int) -> str:
        """Write a moment in ISO 8601, in the schedule's zone."""
        return to_datetime(moment).astimezone(self.zone).isoformat(timespec="seconds")


def check_schedules(requests: list[Json]) -> tuple[Schedule, ...]:
    """Check schedules that are not part of a definition, or raise with every fault."""
    faults: list[Fault] = []
    schedules = read_schedules(Element(requests, "Schedules", faults))
    if faults:
        raise DefinitionError(faults)
    return schedules


def read_schedules(element: Element) -> tuple[Schedule, ...]:
    return tuple(filter(None, map(_read_schedule, element.items())))


def _read_schedule(element: Element) -> Schedule | None:
    name = element["Name"].of(str)
    element = element.about(f"Schedule {quoted(name)}" if name else "A schedule")
    optional = ["Name", "Timezone", "StartDate", "Enabled", "Parameters", "Overlap"]
    if not element.has_keys(["Expression"], optional):
        return None
    if name is not None and not _NAME.fullmatch(name):
        element["Name"].fault("needs a name of letters, digits, '.', '-' and '_', up to 256.")
    zone = element["Timezone"].parsed(_zone) or ZoneInfo("UTC")
    element["Expression"].parsed(lambda text: parse_expression(str(text), zone))
    return Schedule(
        name=name or "",
        expression=str(element["Expression"].value).strip(),
        timezone=zone.key,
        start=element["StartDate"].parsed(lambda text: parse_time(text, zone)),
        enabled=element["Enabled"].of(bool) is not False,
        parameters=element["Parameters"].of(dict) or {},
        overlap=element["Overlap"].choice("overlap", list(Overlap)) or Overlap.SKIP,
    )


def _zone(name: object) -> ZoneInfo:
    try:
        return ZoneInfo(str(name))
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(str(name), available_timezones())
        problem = f"{quoted(name)} is not a time zone, such as Europe/Berlin or UTC.{hint}"
        raise InvalidInput(problem) from None

"""Stored schedules, and their indexes: by next due time, by state and by name."""

import secrets
from collections.abc import Sequence
from enum import StrEnum
from functools import partial

import attrs

from callstep.definition.schedules import Schedule
from callstep.store import keys
from callstep.store.backend import ALL, Backend, Write
from callstep.store.codec import build, decode, encode, reading


class MissReason(StrEnum):
    """Why a due time started no execution."""

    DOWNTIME = "downtime"  # no worker ran, and a later time was due when one came back
    OVERLAP = "overlap"  # the previous execution had not ended
    FAILURE = "failure"  # the start was refused

    @property
    def cause(self) -> str:
        """The reason in words that follow "because"."""
        return {
            "downtime": "no worker was running",
            "overlap": "its previous execution had not ended",
            "failure": "its start was refused",
        }[self]


class ScheduleState(StrEnum):
    """A state's place in this list is stored, as its rank in an index."""

    FAILING = "Failing"  # its latest start was refused
    ACTIVE = "Active"
    PAUSED = "Paused"
    ENDED = "Ended"  # it has no time left


_STATES = list(ScheduleState)


@attrs.frozen
class ScheduleEntry:
    """What the index of all schedules says of one."""

    pipeline: str
    name: str
    state: ScheduleState


@attrs.frozen
class Missed:
    """Due times in a row that started nothing, for one reason."""

    first: int  # the earliest
    last: int  # the latest
    count: int  # how many
    reason: MissReason = attrs.field(converter=MissReason)


@attrs.frozen(kw_only=True)
class ScheduleRecord:
    pipeline: str  # the name of the pipeline that it starts
    schedule: Schedule  # as it was written
    created_at: int  # when it was first stored
    modified_at: int  # when `schedule` last changed
    origin: int  # where a rate counts from
    declared: bool = False  # whether the pipeline's definition has it
    role_arn: str | None = None  # kept for AWS's API, and not used
    description: str | None = None  # as AWS's API gave it
    request_token: str | None = None  # of the latest call of that API which put it
    paused: bool = False  # as it was written, or by hand since
    next_due: int | None = None  # None while it is paused, and when no time is left
    last_due: int | None = None  # the latest time that was started or missed
    last_execution: str | None = None  # the id of the latest that it started by itself
    failure: str | None = None  # why its latest start was refused, until one succeeds
    missed: list[Missed] = attrs.Factory(list)  # the latest, oldest first
    revision: str = ""  # changes with each write
    text: str | None = attrs.field(default=None, eq=False, repr=False)  # as it was read

    @property
    def name(self) -> str:
        return self.schedule.name

    @property
    def state(self) -> ScheduleState:
        if self.paused:
            return ScheduleState.PAUSED
        if self.failure:
            return ScheduleState.FAILING
        return ScheduleState.ENDED if self.next_due is None else ScheduleState.ACTIVE


def unindex(write: Write, pipeline: str, name: str) -> Write:
    """Have a write take a schedule out of every index."""
    write.unrank += [(it, f"{pipeline}/{name}") for it in (keys.SCHEDULES, keys.SCHEDULE_STATES)]
    write.unrank.append((keys.schedule_owners(name), pipeline))
    return write


def change(write: Write, before: ScheduleRecord | None, after: ScheduleRecord | None) -> Write:
    """Have a write add, replace or remove a schedule, unless someone has changed it meanwhile."""
    record = before or after
    assert record is not None
    row, member = (keys.schedules(record.pipeline), record.name), f"{record.pipeline}/{record.name}"
    write.expect.append((*row, before.text if before else None))
    unindex(write, record.pipeline, record.name)
    if after is None:
        write.drop.append(row)
        return write
    write.put.append((*row, encode(attrs.evolve(after, revision=secrets.token_hex(6), text=None))))
    write.marker = write.marker or write.put[-1]
    write.rank.append((keys.SCHEDULE_STATES, member, _STATES.index(after.state)))
    write.rank.append((keys.schedule_owners(after.name), after.pipeline, 0))
    if after.next_due is not None:
        write.rank.append((keys.SCHEDULES, member, after.next_due))
    return write


@attrs.frozen
class ScheduleStore:
    _backend: Backend

    def get(self, pipeline: str, name: str) -> ScheduleRecord | None:
        [[text]] = self._backend.read([(keys.schedules(pipeline), [name])])
        return _decode(name, text) if text else None

    def of(self, pipeline: str) -> list[ScheduleRecord]:
        texts = self._backend.read_table(keys.schedules(pipeline))
        return [_decode(name, text) for name, text in sorted(texts.items())]

    def named(self, name: str) -> list[ScheduleRecord]:
        """Give the schedules of this name, whichever pipelines they start."""
        owners = self._backend.ranked(keys.schedule_owners(name), limit=ALL)
        return self._read([(pipeline, name) for pipeline, _ in owners])

    def entries(self, state: ScheduleState | None = None) -> list[ScheduleEntry]:
        """List all schedules, or those in one state, without reading any."""
        low, high = (_STATES.index(state),) * 2 if state else (0, len(_STATES) - 1)
        ranked = self._backend.ranked(keys.SCHEDULE_STATES, low, high, limit=ALL)
        return [ScheduleEntry(*it.partition("/")[::2], _STATES[rank]) for it, rank in ranked]

    def count(self, state: ScheduleState) -> int:
        return self._backend.count(keys.SCHEDULE_STATES, _STATES.index(state), _STATES.index(state))

    def read(self, entries: Sequence[ScheduleEntry]) -> list[ScheduleRecord]:
        """Read those of the schedules that still exist."""
        return self._read([(entry.pipeline, entry.name) for entry in entries])

    def _read(self, wanted: Sequence[tuple[str, str]]) -> list[ScheduleRecord]:
        reads, records = [(keys.schedules(pipeline), [name]) for pipeline, name in wanted], []
        texts = self._backend.read(reads) if reads else []
        for (pipeline, name), [text] in zip(wanted, texts, strict=True):
            if text:
                records.append(_decode(name, text))
            else:  # It may have been put just as its pipeline was deleted.
                self.forget(pipeline, name)
        return records

    def claim_due(self, now: int, until: int, limit: int) -> Sequence[tuple[str, str]]:
        """Lease the schedules that are due, and give the pipeline and the name of each."""
        members = self._backend.claim(keys.SCHEDULES, now, until, limit)
        return [member.partition("/")[::2] for member in members]

    def forget(self, pipeline: str, name: str) -> None:
        """Take out of the indexes a schedule that has gone with its pipeline."""
        write = Write(expect=[(keys.schedules(pipeline), name, None)])
        self._backend.write([unindex(write, pipeline, name)])

    def next_due(self) -> int | None:
        return self._backend.lowest([keys.SCHEDULES])[0]


def _decode(name: str, text: str) -> ScheduleRecord:
    with reading(f"The record of schedule '{name}'"):
        return build(
            ScheduleRecord,
            decode(text) | {"text": text},
            strict=True,
            schedule=partial(build, Schedule, strict=True),
            missed=lambda missed: [build(Missed, each, strict=True) for each in missed],
        )

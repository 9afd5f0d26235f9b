"""Puts, pauses and deletes schedules, and starts their executions for times that have passed."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date, timedelta
from itertools import islice, takewhile
from typing import Any

import attrs

from callstep.core import schedule_changes
from callstep.core.committer import Committer
from callstep.core.executions import MOST_STARTS, Executions, StartOptions, id_from
from callstep.core.pipelines import Pipelines
from callstep.definition.due_times import parse_time
from callstep.definition.schedules import Overlap, Schedule
from callstep.errors import Conflict, InvalidInput, NotFound
from callstep.phrases import did_you_mean, listed
from callstep.store import keys, schedules
from callstep.store.backend import Write
from callstep.store.pipelines import unchanged
from callstep.store.schedules import ScheduleRecord

_BACKFILL_BATCH = 500


def scheduled_id(record: ScheduleRecord, due: int) -> str:
    """Give the one id that an execution for this due time can have."""
    return id_from(record.pipeline, record.name, due)


@attrs.frozen
class Backfill:
    """The due times of a schedule in a span that has passed."""

    record: ScheduleRecord  # the schedule
    first: int  # the start of the span
    last: int  # its end
    missing: list[int]  # the times that have no execution, in order
    existing: int  # how many have one

    @property
    def pace(self) -> str:
        """How its executions run, in words that follow "run"."""
        is_allowed = self.record.schedule.overlap is Overlap.ALLOW
        return "side by side" if is_allowed else "one after another"


@attrs.frozen
class Schedules:
    """The operations on schedules. Each is named by its pipeline and its own name."""

    committer: Committer

    def all(self, pipeline: str | None = None) -> list[ScheduleRecord]:
        store = self.committer.store
        names = [Pipelines(self.committer).get(pipeline).name] if pipeline else None
        return [it for name in names or store.pipelines.names() for it in store.schedules.of(name)]

    def get(self, pipeline: str, name: str | None = None) -> ScheduleRecord:
        """Find a schedule. That of a pipeline with only one needs no name."""
        if name and (record := self.committer.store.schedules.get(pipeline, name)):
            return record
        if len(records := self.all(pipeline)) == 1 and not name:
            return records[0]
        names = [record.name for record in records]
        if name or not names:
            which = f" '{name}'; it has: {listed(names)}" if name else ""
            hint = did_you_mean(name or "", names)
            raise NotFound(f"Pipeline '{pipeline}' has no schedule{which}.{hint}")
        raise InvalidInput(f"Name one of the schedules of pipeline '{pipeline}': {listed(names)}.")

    def put(
        self, pipeline: str, given: Sequence[Schedule], role_arn: str | None = None
    ) -> list[ScheduleRecord]:
        """Add or replace schedules, all of them or none."""
        store = self.committer.store
        while True:
            (write, checked), records = self._checked(pipeline, given), []
            for schedule in checked:
                before = store.schedules.get(pipeline, schedule.name)
                after = self._replaced(before, pipeline, schedule)
                records.append(attrs.evolve(after, role_arn=role_arn or after.role_arn))
                schedules.change(write, before, records[-1])
            if store.backend.write([write])[0]:
                return records

    def create(self, pipeline: str, schedule: Schedule, **kept: Any) -> ScheduleRecord:
        """Add a schedule as AWS does, under a name that no pipeline has.

        `kept` has the fields of the record that are only for AWS's API.
        """
        store, token = self.committer.store, kept.get("request_token")
        while True:
            write, _ = self._checked(pipeline, [schedule])
            for it in (taken := store.schedules.named(schedule.name)):
                is_same = (it.pipeline, it.schedule) == (pipeline, schedule)
                if is_same and token and it.request_token == token:
                    return it
            if taken:
                raise _name_taken(taken[0])
            after = attrs.evolve(self._replaced(None, pipeline, schedule), **kept)
            write.expect_empty.append(keys.schedule_owners(schedule.name))
            if store.backend.write([schedules.change(write, None, after)])[0]:
                return after

    def update(self, pipeline: str, schedule: Schedule, **kept: Any) -> ScheduleRecord:
        """Replace a schedule as AWS does: `enabled` also ends a pause. Its overlap stays."""
        store = self.committer.store
        while True:
            write, _ = self._checked(pipeline, [schedule])
            if (before := store.schedules.get(pipeline, schedule.name)) is None:
                if taken := store.schedules.named(schedule.name):
                    raise _name_taken(taken[0])
                raise NotFound(f"Schedule '{schedule.name}' does not exist.")
            in_effect = attrs.evolve(before.schedule, enabled=not before.paused)
            wanted = attrs.evolve(schedule, overlap=in_effect.overlap)
            after = self._replaced(attrs.evolve(before, schedule=in_effect), pipeline, wanted)
            after = attrs.evolve(after, **kept)
            if store.backend.write([schedules.change(write, before, after)])[0]:
                return after

    def delete(self, pipeline: str, names: Iterable[str]) -> None:
        """Delete those of the schedules that exist. Their executions stay."""
        store, wanted = self.committer.store, set(names)
        while found := [record for record in self.all(pipeline) if record.name in wanted]:
            write = Write()
            for record in found:
                _refuse_declared(record)
                schedules.change(write, record, None)
            store.backend.write([write])

    def pause(self, pipeline: str, name: str | None = None) -> ScheduleRecord:
        return self._amend(pipeline, name, lambda it: attrs.evolve(it, paused=True, next_due=None))

    def resume(self, pipeline: str, name: str | None = None) -> ScheduleRecord:
        """Let a schedule go on from now. The times that passed in its pause do not run."""

        def resumed(record: ScheduleRecord) -> ScheduleRecord:
            due = schedule_changes.next_due(record, self.committer.clock())
            return attrs.evolve(record, paused=False, next_due=due) if record.paused else record

        return self._amend(pipeline, name, resumed)

    def plan_backfill(
        self, pipeline: str, name: str | None, first: object, last: object
    ) -> Backfill:
        """List the due times from `first` to `last`, and up to now. A date is its whole day."""
        record, now = self.get(pipeline, name), self.committer.clock()
        schedule = record.schedule
        since, until = parse_time(first, schedule.zone), _end_of(last, schedule)
        if since > min(until, now):
            later_than = "its end" if since > until else "now"
            raise InvalidInput(
                f"The backfill begins at {schedule.local(since)}, after {later_than}."
            )
        until = min(until, now)
        times = takewhile(lambda due: due <= until, schedule.due_times(since - 1, record.origin))
        ids = {scheduled_id(record, due): due for due in islice(times, MOST_STARTS + 1)}
        if len(ids) > MOST_STARTS:
            raise InvalidInput(
                f"The backfill has more than {MOST_STARTS:,} due times, which is the limit. "
                f"Those reach to {schedule.local(list(ids.values())[-2])}."
            )
        existing = set(self.committer.store.executions.existing(list(ids)))
        missing = [due for id, due in ids.items() if id not in existing]
        return Backfill(record, since, until, missing, len(existing))

    def backfill(self, planned: Backfill) -> list[str]:
        """Start the missing executions in order of time, and give the ARNs of those it made."""
        record, executions, started = planned.record, Executions(self.committer), []
        for first in range(0, len(planned.missing), _BACKFILL_BATCH):
            starts = {
                scheduled_id(record, due): (
                    record.schedule.parameters,
                    StartOptions(schedule=record.schedule, due=due),
                )
                for due in planned.missing[first : first + _BACKFILL_BATCH]
            }
            while starts:
                started += [each.arn for each in executions.try_starts(record.pipeline, starts)]
                for id in self.committer.store.executions.existing(list(starts)):
                    del starts[id]
        self._amend(record.pipeline, record.name, lambda it: _without_missed(it, planned))
        return started

    def _checked(self, pipeline: str, given: Sequence[Schedule]) -> tuple[Write, list[Schedule]]:
        """Check schedules against a pipeline, and begin a write that expects it to stay so."""
        pipelines = Pipelines(self.committer)
        owner = pipelines.get(pipeline)
        plan = self.committer.store.pipelines.plan(pipeline, pipelines.version(owner).definition)
        checked = schedule_changes.checked(pipeline, plan, given)
        return Write(expect=[unchanged(pipeline, owner)]), checked

    def _replaced(
        self, before: ScheduleRecord | None, pipeline: str, schedule: Schedule
    ) -> ScheduleRecord:
        _refuse_declared(before)
        after = schedule_changes.stored(before, pipeline, schedule, now := self.committer.clock())
        if after != before and after.next_due is None and not after.paused:
            raise InvalidInput(
                f"Schedule '{schedule.name}' would never be due: "
                f"{schedule.expression} has no time after {schedule.local(now)}."
            )
        return after

    def _amend(
        self, pipeline: str, name: str | None, change: Callable[[ScheduleRecord], ScheduleRecord]
    ) -> ScheduleRecord:
        while True:
            after = change(before := self.get(pipeline, name))
            write = schedules.change(Write(), before, after)
            if after == before or self.committer.store.backend.write([write])[0]:
                return after


def _refuse_declared(record: ScheduleRecord | None) -> None:
    if record and record.declared:
        raise Conflict(
            f"Schedule '{record.name}' is part of the definition of pipeline '{record.pipeline}'. "
            "Change its schedules= and store the pipeline again, or pause the schedule."
        )


def _name_taken(record: ScheduleRecord) -> Conflict:
    return Conflict(
        f"Pipeline '{record.pipeline}' already has a schedule '{record.name}'. In this API, all "
        "pipelines share one set of names. Choose another name, or delete that schedule first."
    )


def _end_of(given: object, schedule: Schedule) -> int:
    moment = parse_time(given, schedule.zone)
    try:
        day = date.fromisoformat(str(given).strip())
    except ValueError:
        return moment
    return parse_time(day + timedelta(days=1), schedule.zone) - 1


def _without_missed(record: ScheduleRecord, filled: Backfill) -> ScheduleRecord:
    """Take the times that now have an execution off the list of missed ones."""
    left = []
    for missed in record.missed:
        if missed.last < filled.first or filled.last < missed.first:
            left.append(missed)
            continue
        for first, last in ((missed.first, filled.first - 1), (filled.last + 1, missed.last)):
            due_times = record.schedule.due_times(first - 1, record.origin)
            if times := list(takewhile(last.__ge__, due_times)):
                left.append(attrs.evolve(missed, first=times[0], last=times[-1], count=len(times)))
    return attrs.evolve(record, missed=left)

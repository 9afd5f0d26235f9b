"""Starts the executions of schedules that are due.

Any worker may do so. One write moves a schedule on and creates its execution, and expects the
schedule to be as it was read. So each due time starts exactly one execution, with no leader.
"""

import logging
from itertools import takewhile

import attrs

from callstep import logs
from callstep.core.committer import LEASE, Committer
from callstep.core.executions import MOST_STARTS, Executions, StartOptions
from callstep.core.notifications import schedule_failed, schedule_missed
from callstep.core.schedule_changes import next_due
from callstep.core.schedules import scheduled_id
from callstep.definition.schedules import Overlap
from callstep.errors import CallstepError, Damaged, Unreachable
from callstep.phrases import shortened
from callstep.store import schedules
from callstep.store.backend import Write
from callstep.store.schedules import Missed, MissReason, ScheduleRecord
from callstep.views.schedules import why_missed

_BATCH = 20
_MOST_MISSED = 50  # spans of times in a schedule's record


def start_due(committer: Committer) -> int:
    """Act on one batch of the schedules that are due, and give their number."""
    now = committer.clock()
    due = committer.store.schedules.claim_due(now, now + LEASE, _BATCH)
    for pipeline, name in due:
        try:
            while not _try(committer, pipeline, name):
                pass
        except Unreachable:
            raise
        except Exception as error:  # It stays leased, so a newer worker can take it.
            logs.unexpected("A schedule could not be run.", error, pipeline=pipeline, schedule=name)
    return len(due)


def _try(committer: Committer, pipeline: str, name: str) -> bool:
    """Read a schedule and move it on. Return False if someone else changed it first."""
    store, now = committer.store, committer.clock()
    if (record := store.schedules.get(pipeline, name)) is None:
        store.schedules.forget(pipeline, name)
        return True
    if record.next_due is None or record.next_due > now:
        return store.backend.write([schedules.change(Write(), record, record)])[0]
    later = record.schedule.due_times(record.next_due, record.origin)
    *passed, due = [record.next_due, *takewhile(now.__ge__, later)]
    ids = {scheduled_id(record, moment): moment for moment in [*passed[-MOST_STARTS:], due]}
    backfilled = {ids[id] for id in store.executions.existing(list(ids))}
    turn = _Turn(record, attrs.evolve(record, last_due=due, next_due=next_due(record, due)))
    turn.miss([moment for moment in passed if moment not in backfilled], MissReason.DOWNTIME)
    is_wanted, may_overlap = due not in backfilled, record.schedule.overlap is not Overlap.SKIP
    if is_wanted and not may_overlap and _is_running(committer, record):
        turn.miss([due], MissReason.OVERLAP)
    elif is_wanted:
        try:
            return turn.logged(_start(committer, turn, due))
        except Unreachable:
            raise
        except CallstepError as error:
            turn.fail(due, shortened(str(error), 1024))
    return turn.logged(store.backend.write([turn.write(committer)])[0])


def _is_running(committer: Committer, record: ScheduleRecord) -> bool:
    try:
        found = record.last_execution and committer.store.executions.read(record.last_execution)
    except Damaged:
        return True
    return bool(found and not found[0].status.ended)


def _start(committer: Committer, turn: "_Turn", due: int) -> bool:
    record = turn.before
    id, options = scheduled_id(record, due), StartOptions(schedule=record.schedule, due=due)
    started = attrs.evolve(turn, after=attrs.evolve(turn.after, last_execution=id, failure=None))
    starts = {id: (record.schedule.parameters, options)}
    return bool(Executions(committer).try_starts(record.pipeline, starts, started.write(committer)))


@attrs.define
class _Turn:
    """What one look at a due schedule changes."""

    before: ScheduleRecord  # as it was read
    after: ScheduleRecord  # as it will be written
    missed: list[Missed] = attrs.Factory(list)  # what is new in its list

    def miss(self, times: list[int], reason: MissReason) -> None:
        if not times:
            return
        self.missed.append(new := Missed(times[0], times[-1], len(times), reason))
        kept = list(self.after.missed)
        follows_on = new.first == self.before.next_due and kept and kept[-1].reason is reason
        if follows_on and kept[-1].last == self.before.last_due:
            earlier = kept.pop()
            new = attrs.evolve(new, first=earlier.first, count=earlier.count + new.count)
        self.after = attrs.evolve(self.after, missed=[*kept, new][-_MOST_MISSED:])

    def fail(self, due: int, reason: str) -> None:
        self.after = attrs.evolve(self.after, failure=reason)
        self.miss([due], MissReason.FAILURE)

    def write(self, committer: Committer) -> Write:
        """Give the write that moves the schedule on, and tells of what it has missed."""
        record, store, now = self.after, committer.store, committer.clock()
        write = schedules.change(Write(), self.before, record)
        if self.missed and (pipeline := store.pipelines.get(record.pipeline)):
            for missed in self.missed:
                told = (
                    schedule_failed(
                        pipeline, record.name, due=missed.last, reason=record.failure or "", now=now
                    )
                    if missed.reason is MissReason.FAILURE
                    else schedule_missed(pipeline, record.name, missed, now)
                )
                store.notifications.add(write, told)
        return write

    def logged(self, made: bool) -> bool:
        record = self.after
        for missed in self.missed if made else ():
            where = {"pipeline": record.pipeline, "schedule": record.name}
            logs.event("schedule.missed", why_missed(record, missed), logging.WARNING, **where)
        return made

"""Decides what storing a schedule changes, be it from a definition or put by itself."""

from collections import Counter
from collections.abc import Iterable

import attrs

from callstep.definition.plan import Plan
from callstep.definition.schedules import Schedule
from callstep.engine.casts import bind_parameters
from callstep.errors import DefinitionError, Fault, InvalidInput
from callstep.store import schedules
from callstep.store.backend import Write
from callstep.store.schedules import ScheduleRecord, ScheduleStore
from callstep.times import MINUTE

# A start date or a single time that is this recent is still due. The SageMaker SDK sends its own
# "now" as the start date.
_GRACE = 5 * MINUTE


def checked(pipeline: str, plan: Plan, given: Iterable[Schedule]) -> list[Schedule]:
    """Give each schedule its name, or raise if one could not start the pipeline."""
    named = [attrs.evolve(each, name=each.name or pipeline) for each in given]
    faults = [
        Fault(f"Two schedules have the name '{name}'. Each needs a name of its own.")
        for name, count in Counter(each.name for each in named).items()
        if count > 1
    ]
    for schedule in named:
        try:
            bind_parameters(plan, schedule.parameters)
        except InvalidInput as error:
            subject = f"Schedule '{schedule.name}' cannot start the pipeline."
            faults += [Fault(f"{subject} {problem}") for problem in str(error).splitlines()]
    if faults:
        raise DefinitionError(faults)
    return named


def next_due(record: ScheduleRecord, after: int) -> int | None:
    """Give the first due time after a moment. No time is ever due twice."""
    after = max(after, (record.schedule.start or 0) - 1, record.last_due or 0)
    return next(record.schedule.due_times(after, record.origin), None)


def stored(
    before: ScheduleRecord | None, pipeline: str, schedule: Schedule, now: int
) -> ScheduleRecord:
    """Give the record of a schedule that is put. What it does not change goes on as it was."""
    origin = schedule.start or now - now % 1000
    if before is None:
        record = ScheduleRecord(
            pipeline=pipeline, schedule=schedule, created_at=now, modified_at=now, origin=origin
        )
    elif before.schedule == schedule:
        return before
    else:
        record = attrs.evolve(before, schedule=schedule, modified_at=now)
    if before is None or before.schedule.enabled != schedule.enabled:
        record = attrs.evolve(record, paused=not schedule.enabled)
    if before is None or _timing(before.schedule) != _timing(schedule):
        record = attrs.evolve(record, origin=origin)
    elif not (record.paused or before.paused):
        return record
    return attrs.evolve(record, next_due=None if record.paused else _first_due(record, now))


def _first_due(record: ScheduleRecord, now: int) -> int | None:
    """Give the first due time from now on, unless the very first has only just passed."""
    expression, recent = record.schedule.expression, next_due(record, now - _GRACE)
    is_first = expression.startswith("at(") or (
        expression.startswith("rate(") and recent == record.origin
    )
    if is_first and recent and (next_due(record, recent) or now + 1) > now:
        return recent
    return next_due(record, now - 1)


def keep_in_step(store: ScheduleStore, pipeline: str, plan: Plan, now: int) -> Write:
    """Give the write that makes a pipeline's declared schedules those of its new version."""
    write, existing = Write(), {record.name: record for record in store.of(pipeline)}
    for schedule in checked(pipeline, plan, plan.schedules):
        before = existing.pop(schedule.name, None)
        after = attrs.evolve(stored(before, pipeline, schedule, now), declared=True)
        if after != before:
            schedules.change(write, before, after)
    for record in existing.values():
        if record.declared:
            schedules.change(write, record, None)
    return write


def _timing(schedule: Schedule) -> object:
    return schedule.expression, schedule.timezone, schedule.start

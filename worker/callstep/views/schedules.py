"""Says what a schedule is doing, in our words and in the SageMaker SDK's."""

from collections.abc import Sequence

import attrs

from callstep.core.committer import Committer
from callstep.core.pipelines import Pipelines
from callstep.definition.values import Json
from callstep.engine.records import ExecutionRecord
from callstep.phrases import counted
from callstep.store.schedules import Missed, ScheduleRecord, ScheduleState
from callstep.times import to_datetime
from callstep.views.status import Label

_SYMBOLS = {
    ScheduleState.FAILING: "failed",
    ScheduleState.ACTIVE: "starting",
    ScheduleState.PAUSED: "stopping",
    ScheduleState.ENDED: "skipped",
}


@attrs.frozen
class ScheduleView:
    record: ScheduleRecord
    last: ExecutionRecord | None  # the latest that it started by itself, while that is stored

    @property
    def label(self) -> Label:
        return state_label(self.record.state)


def state_label(state: ScheduleState) -> Label:
    return Label(_SYMBOLS[state], state.value)


def view_schedules(committer: Committer, records: Sequence[ScheduleRecord]) -> list[ScheduleView]:
    ids = {record.last_execution for record in records if record.last_execution}
    heads = committer.store.executions.heads(ids) if ids else {}
    return [ScheduleView(record, heads.get(record.last_execution or "")) for record in records]


def when_next(record: ScheduleRecord) -> str:
    if record.next_due is None:
        return f"Schedule '{record.name}' {'is paused' if record.paused else 'has no time left'}."
    return f"Schedule '{record.name}' is next due at {record.schedule.local(record.next_due)}."


def why_missed(record: ScheduleRecord, missed: Missed) -> str:
    first, last = map(record.schedule.local, (missed.first, missed.last))
    times = first if first == last else f"{counted(missed.count, 'time')} from {first} to {last}"
    return f"Missed {times}, because {missed.reason.cause}."


def schedule_json(record: ScheduleRecord) -> Json:
    schedule = record.schedule
    return {
        "pipeline": record.pipeline,
        "name": schedule.name,
        "expression": schedule.expression,
        "timezone": schedule.timezone,
        "parameters": schedule.parameters,
        "overlap": schedule.overlap.value,
        "state": record.state.value,
        "next_due": record.next_due and schedule.local(record.next_due),
        "last_execution": record.last_execution,
        "failure": record.failure,
        "missed": [
            {
                "first": schedule.local(each.first),
                "last": schedule.local(each.last),
                "count": each.count,
                "reason": each.reason.value,
            }
            for each in record.missed
        ],
    }


def schedule_arn(committer: Committer, record: ScheduleRecord) -> str:
    _, partition, _, region, account, _ = Pipelines(committer).get(record.pipeline).arn.split(":")
    return f"arn:{partition}:scheduler:{region}:{account}:schedule/default/{record.name}"


def describe_trigger(committer: Committer, record: ScheduleRecord) -> Json:
    own, start = schedule_json(record), to_datetime(record.schedule.start or record.created_at)
    return {
        "Schedule_Arn": schedule_arn(committer, record),
        "Schedule_Expression": record.schedule.expression,
        "Schedule_State": "DISABLED" if record.paused else "ENABLED",
        "Schedule_Start_Date": start.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "Schedule_Role": record.role_arn,
        "Schedule_Timezone": own["timezone"],
        "Schedule_Next_Due": own["next_due"],
        "Schedule_Missed": own["missed"],
        "Schedule_Failure": own["failure"],
    }

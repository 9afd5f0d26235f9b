from datetime import UTC, date, datetime
from typing import NamedTuple

import pytest

from callstep import (
    ApprovalStep,
    Client,
    Conflict,
    DefinitionError,
    ExecutionVariables,
    InvalidInput,
    LastOutput,
    NotFound,
    ParameterInteger,
    ParameterJson,
    Pipeline,
    PipelineSchedule,
    WaitStep,
)
from callstep.core.current import current
from callstep.handlers import handler
from callstep.runtime.schedule_starter import start_due
from callstep.testing import Kit, run_pipeline
from callstep.times import DAY
from tests.support.scenes import QUEUE


class Seen(NamedTuple):
    day: str
    moment: str


@handler(queue=QUEUE)
def look(day: date, moment: datetime) -> Seen:
    return Seen(day.isoformat(), moment.astimezone(UTC).isoformat())


LOOK = look.step(
    inputs={
        "day": ExecutionVariables.SCHEDULED_DATE,
        "moment": ExecutionVariables.SCHEDULED_DATETIME,
    }
)


@pytest.fixture
def kit(store_settings):
    url, namespace = store_settings.store_url, store_settings.namespace
    with Kit([look], store_url=url, namespace=namespace, now="2027-01-01T12:00") as kit:
        yield kit


def stored(takes="1min", parameters=(), **schedule):
    schedules = [PipelineSchedule("nightly", **{"cron": "0 2 * * *"} | schedule)]
    steps = [WaitStep("work", takes)]
    pipeline = Pipeline("p", parameters=parameters, steps=steps, schedules=schedules)
    pipeline.upsert()
    return pipeline


def days(status=None):
    return sorted(each.scheduled_time.day for each in Client().executions("p", status=status))


def missed(pipeline):
    listed = pipeline.describe_trigger("nightly")["Schedule_Missed"]
    return [(int(it["first"][8:10]), it["count"], it["reason"]) for it in listed]


def stand_still(span):
    current().clock.now += span


def test_steps_get_the_due_time_in_the_schedules_zone_and_a_rerun_keeps_it(kit):
    schedule = PipelineSchedule(cron="30 0 * * *", timezone="Asia/Tokyo")
    Pipeline("p", steps=[LOOK], schedules=[schedule]).upsert()
    kit.advance("20h")
    [execution] = Client().executions("p")
    again = execution.rerun("look")
    kit.drain()
    seen = {"day": "2027-01-02", "moment": "2027-01-01T15:30:00+00:00"}
    assert execution.outputs("look") == again.outputs("look") == seen


def test_a_start_by_hand_stands_for_its_own_time_and_run_pipeline_fires_no_schedule():
    steps = [LOOK, WaitStep("rest", "3d")]
    pipeline = Pipeline("p", steps=steps, schedules=[PipelineSchedule(rate=(1, "hour"))])
    result = run_pipeline(pipeline, handlers=[look], now="2027-05-06T07:08")
    assert result["look"].outputs == {"day": "2027-05-06", "moment": "2027-05-06T07:08:00+00:00"}


def test_after_downtime_the_latest_time_runs_and_a_backfill_clears_the_missed_ones(kit):
    pipeline = stored()
    stand_still(5 * DAY)
    kit.advance("1h")
    assert (days(), missed(pipeline)) == ([6], [(2, 4, "downtime")])
    [told] = (it["detail"] for it in kit.events if it["detail-type"] == "Callstep Schedule Missed")
    assert (told["missedCount"], told["firstMissedTime"]) == (4, "2027-01-02T02:00:00Z")
    assert len(Client().backfill("p", "2027-01-03", "2027-01-03")) == 1
    assert missed(pipeline) == [(2, 1, "downtime"), (4, 2, "downtime")]
    assert len(Client().backfill("p", date(2027, 1, 2), "2027-12-31")) == 3
    assert Client().backfill("p", "2027-01-02", "2027-12-31") == []
    assert (days(), missed(pipeline)) == ([2, 3, 4, 5, 6], [])


def test_a_time_that_was_backfilled_during_downtime_is_not_started_again_or_missed(kit):
    pipeline = stored()
    stand_still(3 * DAY)
    Client().backfill("p", "2027-01-02", "2027-01-09")
    kit.advance("1d")
    assert (days(), missed(pipeline)) == ([2, 3, 4, 5], [])


@pytest.mark.parametrize(
    ("overlap", "started", "ended", "skipped"),
    [
        ("skip", [2, 5], [2], [(3, 2, "overlap"), (6, 1, "overlap")]),
        ("queue", [2, 3, 4, 5, 6], [2], []),
        ("allow", [2, 3, 4, 5, 6], [2, 3], []),
    ],
)
def test_overlap_decides_about_a_time_at_which_the_last_execution_runs(
    kit, overlap, started, ended, skipped
):
    pipeline = stored("60h", overlap=overlap)
    kit.advance("5d")
    assert (days(), days("Succeeded"), missed(pipeline)) == (started, ended, skipped)


def test_a_backfill_runs_in_order_one_at_a_time_and_does_not_cost_tonights_execution(kit):
    pipeline = stored("9h")
    Client().backfill("p", "2026-12-20", "2026-12-22")
    ended = []
    for _ in range(4):
        kit.advance("9h")
        ended += sorted(set(days("Succeeded")) - set(ended))
        assert sum(not it.queued for it in Client().executions("p", status="Executing")) <= 1
    assert (ended, missed(pipeline)) == ([20, 21, 22, 2], [])


def test_a_backfill_of_more_than_ten_thousand_or_backwards_is_refused(kit):
    stored(cron="* * * * *")
    with pytest.raises(InvalidInput, match="more than 10,000 due times"):
        Client().backfill("p", "1970-01-01", "2027-01-01")
    with pytest.raises(InvalidInput, match="after its end"):
        Client().backfill("p", "2026-12-02", "2026-12-01")
    assert days() == []


def test_a_pause_outlasts_an_upsert_and_its_times_do_not_run_afterwards(kit):
    stored()
    Client().pause_schedule("p")
    pipeline = stored(cron="0 3 * * *")
    kit.advance("2d")
    assert pipeline.describe_trigger("nightly")["Schedule_State"] == "DISABLED"
    Client().resume_schedule("p", "nightly")
    kit.advance("1d")
    assert (days(), missed(pipeline)) == ([4], [])


def test_an_upsert_keeps_an_overdue_time_and_removes_only_the_schedules_that_it_declared(kit):
    pipeline = stored()
    pipeline.put_triggers([PipelineSchedule("once", at=datetime(2027, 1, 9))])
    stand_still(DAY)
    stored(takes="2min", overlap="queue")
    kit.drain()
    pipeline.schedules = []
    pipeline.upsert()
    kit.advance("30d")
    assert days() == [2, 9]


def test_a_rate_starts_at_once_and_storing_it_again_starts_nothing(kit):
    for takes in ("1min", "2min"):
        stored(takes, cron=None, rate=(2, "days"))
        kit.advance("3min")
    kit.advance("3d")
    assert days() == [1, 3]


def test_triggers_are_put_described_and_deleted_as_in_the_sdk(kit):
    pipeline = Pipeline("p", steps=[ApprovalStep("a")])
    pipeline.upsert()
    schedule = PipelineSchedule(cron="0 2 * * ? *", start_date=datetime(2027, 1, 5))
    [arn] = pipeline.put_triggers([schedule], role_arn="role")
    assert arn == "arn:aws:scheduler:us-east-1:123456789012:schedule/default/p"
    expected = {
        "Schedule_Expression": "cron(0 2 * * ? *)",
        "Schedule_Start_Date": "2027-01-05T00:00:00Z",
        "Schedule_Next_Due": "2027-01-05T02:00:00+00:00",
        "Schedule_Role": "role",
    }
    assert pipeline.describe_trigger("p").items() >= expected.items()
    pipeline.delete_triggers(["p", "never-made"])
    kit.advance("10d")
    assert days() == []
    with pytest.raises(NotFound, match="has no schedule 'p'"):
        pipeline.describe_trigger("p")


def test_what_could_never_start_or_belongs_to_the_definition_is_refused(kit):
    pipeline = stored(parameters=[ParameterInteger("Rows", 5)])
    for given, said in [({"Rws": 1}, "Did you mean 'Rows'"), ({"Rows": "x"}, "type Integer")]:
        with pytest.raises(DefinitionError, match=f"Schedule 'b' cannot start.*{said}"):
            pipeline.put_triggers([PipelineSchedule("b", cron="@daily", parameters=given)])
    with pytest.raises(DefinitionError, match=r"'Rows' .* has no default"):
        stored(parameters=[ParameterInteger("Rows")])
    with pytest.raises(InvalidInput, match="would never be due"):
        pipeline.put_triggers([PipelineSchedule("b", at="2026-01-01")])
    with pytest.raises(Conflict, match="part of the definition"):
        pipeline.delete_triggers(["nightly"])


def test_a_schedule_whose_pipeline_has_changed_records_its_failure_until_that_is_fixed(kit):
    steps, rows = [WaitStep("work", "1s")], ParameterInteger("Rows", 5)
    (pipeline := Pipeline("p", parameters=[rows], steps=steps)).upsert()
    pipeline.put_triggers([PipelineSchedule("nightly", cron="@daily", parameters={"Rows": 7})])
    Pipeline("p", steps=steps).upsert()
    kit.advance("2d")
    assert "no parameter 'Rows'" in pipeline.describe_trigger("nightly")["Schedule_Failure"]
    assert [it["detail-type"] for it in kit.events] == ["Callstep Schedule Failed To Start"] * 2
    pipeline.upsert()
    kit.advance("1d")
    assert (days(), missed(pipeline)) == ([4], [(2, 2, "failure")])
    assert pipeline.describe_trigger("nightly")["Schedule_Failure"] is None


def test_a_deleted_pipeline_takes_its_schedules_with_it(kit):
    stored().delete()
    assert current().store.schedules.next_due() is None
    assert current().store.schedules.of("p") == []


def test_a_rerun_of_a_start_by_hand_keeps_its_day(kit):
    Pipeline("p", steps=[LOOK]).upsert()
    first = execution = Client().start("p")
    for _ in range(2):
        kit.advance("2d")
        execution = execution.rerun("look")
        assert kit.result(execution)["look"].outputs == first.outputs("look")
    assert execution.scheduled_time is None


def test_an_embedded_worker_starts_what_is_due_as_its_machine_wakes(kit, monkeypatch):
    pipeline = stored()
    monkeypatch.setattr(current().store, "embedded", True)
    stand_still(DAY)
    assert not current().store.workers.alive(current().clock())
    start_due(current())
    assert (days(), missed(pipeline)) == ([2], [])


def test_under_skip_only_one_time_queues_behind_a_long_backfill(kit):
    pipeline = stored(takes="15h")
    Client().backfill("p", "2026-12-20", "2026-12-22")
    kit.advance("4d")
    assert (days(), missed(pipeline)) == ([2, 4, 5, 20, 21, 22], [(3, 1, "overlap")])


@pytest.mark.parametrize(
    "parameters", [{"J": ExecutionVariables.SCHEDULED_DATE}, {"J": [date(2027, 1, 1)]}, [1]]
)
def test_parameters_that_are_no_constants_are_refused(parameters):
    schedule = PipelineSchedule("nightly", cron="@daily", parameters=parameters)
    pipeline = Pipeline("p", [ParameterJson("J")], steps=[LOOK], schedules=[schedule])
    with pytest.raises(DefinitionError, match="'nightly' needs parameters= as a dict of constants"):
        pipeline.definition()


def test_last_output_follows_the_order_in_which_queued_executions_run(kit):
    count = ApprovalStep("count", {"n": LastOutput("count", "n", 0)}, {"n": int})
    schedules = [PipelineSchedule(cron="@daily")]
    Pipeline("p", steps=[count], schedules=schedules, max_active_executions=1).upsert()
    first, *others = Client().backfill("p", "2026-12-20", "2026-12-22")
    kit.drain()
    by_hand = Client().start("p")  # It is created last, and runs second.
    for n, execution in enumerate([first, by_hand, *others]):
        assert kit.result(execution)["count"].arguments == {"n": n}
        Client().succeed(kit.token(execution, "count"), {"n": n + 1})

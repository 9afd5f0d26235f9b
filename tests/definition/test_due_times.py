from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from itertools import islice, takewhile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callstep import DefinitionError, Pipeline, PipelineSchedule
from callstep.definition.compiler import check_definition
from callstep.definition.due_times import parse_time
from callstep.definition.schedules import check_schedules
from callstep.times import DAY
from tests.support.scenes import call


def times(after, count, **fields):
    [schedule] = check_schedules([PipelineSchedule(**fields).to_request()])
    moment = parse_time(after, schedule.zone)
    due = schedule.due_times(moment, schedule.start or moment)
    return [schedule.local(each) for each in islice(due, count)]


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("30 2 * * *", ["01-01T02:30", "01-02T02:30"]),
        ("@daily", ["01-02T00:00", "01-03T00:00"]),
        (" 0  9 * * mon-fri ", ["01-01T09:00", "01-04T09:00"]),
        ("0 9 * * 1", ["01-04T09:00", "01-11T09:00"]),  # Unix's 1 is Monday,
        ("0 9 ? * 1 *", ["01-03T09:00", "01-10T09:00"]),  # and EventBridge's is Sunday.
        ("cron(0 9 ? * 2/2 *)", ["01-01T09:00", "01-04T09:00", "01-06T09:00", "01-08T09:00"]),
        ("0 9 ? * SAT-MON *", ["01-02T09:00", "01-03T09:00", "01-04T09:00", "01-09T09:00"]),
        ("0 9 ? * L *", ["01-02T09:00", "01-09T09:00"]),
        ("15 10 ? * 6L 2027-2028", ["01-29T10:15", "02-26T10:15"]),
        ("0 9 ? * 3#2 *", ["01-12T09:00", "02-09T09:00"]),
        ("0 0 L * ? *", ["01-31T00:00", "02-28T00:00"]),
        ("0 0 3W * ? *", ["01-04T00:00", "02-03T00:00", "03-03T00:00", "04-02T00:00"]),
        ("0 0 1W MAY ? *", ["05-03T00:00"]),  # A Saturday, and the Friday is in April.
        ("0/30 23-0 * * ? *", ["01-01T00:30", "01-01T23:00", "01-01T23:30", "01-02T00:00"]),
    ],
)
def test_cron_is_read_as_unix_or_eventbridge_reads_it(cron, expected):
    assert times("2027-01-01", len(expected), cron=cron) == [
        f"2027-{it}:00+00:00" for it in expected
    ]


@pytest.mark.parametrize(
    ("cron", "same"),
    [
        ("0 9 * * MON-SUN", "0 9 * * *"),
        ("0 9 * * 0-7", "0 9 * * *"),
        ("0 9 * * sat-sun", "0 9 * * 6,0"),
        ("0 9 * * 7-7", "0 9 * * 0"),
        ("0 9 * * 7-2", "0 9 * * 0,1,2"),
        ("0 9 * * MON-SUN/2", "0 9 * * 1,3,5,7"),
        ("0 9 * * WED,FRI-TUE/2", "0 9 * * 3,5,0,2"),
        ("0 9 15 * 1#1,6-0", "0 9 15 * 1#1,6,0"),
        ("58-1 23-1 * * *", "58,59,0,1 23,0,1 * * *"),
        ("0 9 30-2 NOV-FEB *", "0 9 30,31,1,2 11,12,1,2 *"),
        ("0 9 30-2 NOV-FEB ? *", "0 9 30,31,1,2 11,12,1,2 *"),
        ("0 9 ? * MON-SUN *", "0 9 * * *"),
    ],
)
def test_a_range_may_end_in_sunday_or_wrap_around(cron, same):
    assert times("2027-01-01", 20, cron=cron) == times("2027-01-01", 20, cron=same)


def test_a_year_field_ends_the_schedule():
    found = times("2027-06-01", 9, cron="0 0 1 JAN ? 2026,2028,2030")
    assert found == ["2028-01-01T00:00:00+00:00", "2030-01-01T00:00:00+00:00"]


def test_a_time_that_the_clocks_skip_or_repeat_is_due_once():
    nightly = {"cron": "30 2 * * *", "timezone": "Europe/Berlin"}
    assert times("2027-03-27T12:00", 2, **nightly) == [
        "2027-03-28T03:00:00+02:00",
        "2027-03-29T02:30:00+02:00",
    ]
    autumn = ["2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"]
    assert times("2027-10-30T12:00", 2, **nightly) == autumn
    assert times("2027-10-31T02:10:00+01:00", 1, **nightly) == autumn[1:]


def test_an_hourly_schedule_is_due_in_both_of_two_hours_with_one_name():
    found = times("2027-10-31T01:30", 3, cron="0 * * * *", timezone="Europe/Berlin")
    assert [it[11:] for it in found] == ["02:00:00+02:00", "02:00:00+01:00", "03:00:00+01:00"]


@settings(max_examples=25)
@given(
    zone=st.sampled_from(
        ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Beirut"]
    ),
    hour=st.sampled_from([0, 1, 2, 3, 23]),
    minute=st.sampled_from([0, 15, 59]),
    form=st.sampled_from(["{} {} * * *", "{} {} * * ? *", "rate"]),
)
def test_a_daily_schedule_is_due_once_on_each_day_of_a_year(zone, hour, minute, form):
    when = {"rate": (1, "day")} if form == "rate" else {"cron": form.format(minute, hour)}
    start = datetime(2026, 12, 31, hour, minute)
    [it] = check_schedules([PipelineSchedule(timezone=zone, start_date=start, **when).to_request()])
    first = parse_time("2027-01-01", it.zone)
    due = takewhile((first + 365 * DAY).__gt__, it.due_times(first - 1, it.start))
    days = Counter(it.local(moment)[:10] for moment in due)
    assert (len(days), set(days.values())) == (365, {1})


def test_a_rate_counts_from_its_start_date_in_both_directions():
    found = times("2027-01-01", 2, rate=(7, "Hours"), start_date="2027-01-02T00:30")
    assert found == ["2027-01-01T03:30:00+00:00", "2027-01-01T10:30:00+00:00"]


def test_a_time_with_no_zone_is_in_the_schedules_and_one_with_a_zone_keeps_its_moment():
    tokyo = timezone(timedelta(hours=9))
    assert times("2027-01-01", 2, at=datetime(2027, 5, 1, 9), timezone="Asia/Tokyo") == [
        "2027-05-01T09:00:00+09:00"
    ]
    written = PipelineSchedule(at=datetime(2027, 5, 1, 9, tzinfo=tokyo)).to_request()
    assert written["Expression"] == "at(2027-05-01T00:00:00)"


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"cron": "61 2 * * *"}, "bad minute field"),
        ({"cron": "0 24 * * ? *"}, "bad hour field"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month field"),
        ({"cron": "0 0 1 SMARCH-MAY ? *"}, "bad month field"),
        ({"cron": "0 0 ? * 0 *"}, "bad day-of-week field"),
        ({"cron": "0 0 * * 8-1"}, "bad day-of-week field"),
        ({"cron": "0 24-2 * * *"}, "bad hour field"),
        ({"cron": "0 0 2 * ? ?"}, "bad year field"),
        ({"cron": "0 0 2 * * *"}, "with ? as either"),
        ({"cron": "0 2 * *"}, "It has 4 fields"),
        ({"rate": (0, "hours")}, "above 0"),
        ({"rate": (2, "weeks")}, "minutes, hours or days"),
        ({"at": "tomorrow"}, "is not a date or time"),
        ({"cron": "@daily", "timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'?"),
        ({"cron": "@daily", "timezone": "../../etc/passwd"}, "is not a time zone"),
        ({"cron": "@daily", "overlap": "wait"}, "none of skip, queue, allow"),
        ({"cron": "@daily", "rate": (1, "day")}, "exactly one of"),
        ({}, "exactly one of"),
    ],
)
def test_a_bad_schedule_is_refused_by_name(fields, said):
    pipeline = Pipeline("p", steps=[call("a")], schedules=[PipelineSchedule("nightly", **fields)])
    with pytest.raises(DefinitionError, match="nightly") as refusal:
        pipeline.definition()
    assert said in str(refusal.value)


def test_schedules_limits_and_pools_survive_json_and_are_flagged_for_sagemaker():
    start = datetime(2027, 1, 1, tzinfo=UTC)
    schedules = [
        PipelineSchedule("a", False, start, cron="@daily", timezone="Asia/Tokyo", overlap="queue"),
        PipelineSchedule(rate=(2, "hours")),
    ]
    steps = [call("a", pool="gpu")]
    text = Pipeline("p", steps=steps, schedules=schedules, max_active_executions=2).definition()
    assert Pipeline.from_definition("p", text).definition() == text
    with pytest.raises(DefinitionError) as refusal:
        check_definition("p", text, aws=True)
    paths = {fault.path for fault in refusal.value.faults}
    assert paths == {"Schedules", "MaxActiveExecutions", "Steps[0].Pool"}

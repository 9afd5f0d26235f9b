from callstep import ApprovalStep, ParameterInteger, Pipeline, PipelineSchedule
from callstep.core.committer import Committer
from callstep.runtime.schedule_starter import start_due
from callstep.times import DAY
from tests.cli.support import callstep, data, write

JANUARY = "--from", "2026-01-01", "--to", "2026-01-03"


def submit(*names, **fields):
    fields = {"cron": "0 2 * * *", "timezone": "Asia/Tokyo", "parameters": {"Rows": 7}, **fields}
    schedules = [PipelineSchedule(name, **fields) for name in names]
    rows = ParameterInteger("Rows", 5)
    pipeline = Pipeline("p", [rows], steps=[ApprovalStep("a")], schedules=schedules)
    return callstep("submit", write("p.json", pipeline.definition()))


def test_submit_says_when_a_schedule_is_due_and_pause_and_resume_change_that(installed):
    assert "Schedule 'nightly' is next due at " in submit("nightly").stdout
    callstep("schedule", "pause", "p")
    assert [(it["state"], it["next_due"]) for it in data("schedule", "list")] == [("Paused", None)]
    assert "T02:00:00+09:00." in callstep("schedule", "resume", "p", "nightly").stdout
    submit("nightly", "other")
    assert "Name one of" in callstep("schedule", "pause", "p", code=1).stderr
    assert "Did you mean 'other'" in callstep("schedule", "pause", "p", "othr", code=1).stderr


def test_a_backfill_shows_its_times_asks_first_and_is_safe_to_repeat(installed):
    submit("nightly")
    shown = callstep("schedule", "backfill", "p", *JANUARY, "--dry-run").stdout
    assert "one after another, with Rows=7:\n  2026-01-01T02:00:00+09:00\n" in shown
    assert "Add --yes" in callstep("schedule", "backfill", "p", *JANUARY, code=2).stderr
    assert data("list") == []
    assert len(data("schedule", "backfill", "p", *JANUARY, "--yes")["started"]) == 3
    assert "nothing to start" in callstep("schedule", "backfill", "p", *JANUARY).stdout
    heading, newest, *_ = callstep("list").stdout.splitlines()
    assert heading.split()[-2:] == ["SCHEDULED", "PARAMETERS"]
    assert newest.split()[2] == "Queued"
    assert newest.split()[-2:] == ["2026-01-03T02:00:00+09:00", "Rows=7"]
    assert "runs one execution at a time" in callstep("show", newest.split()[0]).stdout


def test_the_list_of_schedules_says_what_was_missed_and_why(installed):
    submit("nightly")
    later = installed.clock() + 4 * DAY
    start_due(Committer(installed.store, installed.settings, lambda: later))
    listed = callstep("schedule", "list").stdout
    assert "Missed 3 times from " in listed
    assert "because no worker was running." in listed


def test_validate_finds_a_schedule_with_a_wrong_parameter(here):
    schedule = PipelineSchedule("nightly", cron="@daily", parameters={"Rows": 7})
    text = Pipeline("p", steps=[ApprovalStep("a")], schedules=[schedule]).definition()
    assert "no parameter 'Rows'" in callstep("validate", write("p.json", text), code=1).stderr

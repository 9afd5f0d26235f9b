from callstep import ApprovalStep, Pipeline, PipelineSchedule
from callstep.runtime.transports import Transports
from tests.cli.support import answer, callstep, data, report_worker, started
from tests.support.rounds import send_outbox


def test_pools_are_set_listed_with_their_holders_and_deleted(installed):
    callstep("pool", "set", "gpu", 1)
    pipeline = Pipeline("p", steps=[ApprovalStep("train", pool="gpu")])
    first, second = started(installed, pipeline), started(installed, pipeline)
    send_outbox(installed, Transports(), fire_timers=True)
    assert callstep("pool", "list").stdout.split()[6:11] == ["gpu", "1", "1", "1", f"{first}/train"]
    assert data("pool", "list")[0]["next"] == [f"{second}/train"]
    assert f"Held by: {first}/train." in callstep("show", second).stdout
    assert "is in use" in callstep("pool", "delete", "gpu", code=1).stderr
    callstep("stop", first), callstep("stop", second)
    callstep("pool", "delete", "gpu")
    assert data("pool", "list") == []


def test_a_bad_name_for_a_pool_is_refused(installed):
    assert "up to 64 letters" in callstep("pool", "set", "a/b", 1, code=1).stderr


def test_a_deleted_pool_that_a_step_needs_is_shown_with_the_command_that_creates_it(installed):
    report_worker(installed)
    callstep("pool", "set", "gpu", 0)
    steps = [ApprovalStep("ask"), ApprovalStep("train", pool="gpu", depends_on=["ask"])]
    id = started(installed, Pipeline("p", steps=steps))
    callstep("pool", "delete", "gpu")
    answer(installed, id, "ask")
    send_outbox(installed, Transports(), fire_timers=True)
    fix = "Create it with `callstep pool set gpu SIZE`."
    assert f"which no longer exists. {fix}" in callstep("show", id).stdout
    assert f"1 step in line. {fix}" in callstep("pool", "list").stderr
    assert [(it["exists"], it["waiting"]) for it in data("pool", "list")] == [(False, 1)]
    assert fix in callstep("doctor", "--no-queues", code=1).stdout

    callstep("pool", "set", "gpu", 0)
    assert "which has none" in callstep("show", id).stdout
    assert fix not in callstep("doctor", "--no-queues").stdout


def test_the_rest_of_a_backfill_is_listed_in_order_and_stopped_after_a_question(installed):
    schedules = [PipelineSchedule("nightly", cron="@daily")]
    by_hand = started(installed, Pipeline("p", steps=[ApprovalStep("a")], schedules=schedules))
    span = ["--from", "2020-01-01", "--to", "2020-01-04", "--yes"]
    running, *queued = data("schedule", "backfill", "p", *span)["started"]
    for _ in range(2):  # The schedule's place, and then the pipeline's.
        send_outbox(installed, Transports(), fire_timers=True)
    assert [it["id"] for it in data("list", "--queued")] == queued
    assert "Stop 3 queued executions of 'p'?" in callstep("stop", "--queued", "p", code=2).stderr
    assert data("stop", "--queued", "p", "--yes") == {"stopped": queued}
    assert {it["id"] for it in data("list", "--status", "Executing")} == {by_hand, running}
    assert "Stopped 0 queued executions" in callstep("stop", "--queued", "p").stdout
    assert "does not exist" in callstep("stop", "--queued", "q", code=1).stderr
    for words in ([], [running, "--queued", "p"]):
        assert "or else --queued" in callstep("stop", *words, code=2).stderr

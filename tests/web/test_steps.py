"""A step's own page: its log, its job, and a ForEach's children."""

import json

from callstep import (
    ForEachStep,
    Pipeline,
)
from callstep.store import keys
from callstep.store.backend import Write
from tests.web.scenes import call, chain, jobs, loop


def test_a_steps_page_shows_its_log_as_text(stage, guest):
    id = stage.start(chain(1))
    stage.reply(id, "s0", "Heartbeat", delivery="1", log="<b>epoch 1</b>\x1b[2J\n")
    page = guest.open(f"/executions/{id}/steps/s0")
    assert "<pre>&lt;b&gt;epoch 1&lt;/b&gt;\\x1b[2J\n</pre>" in page.html
    plain = guest.open(*page.links("log.txt")).response
    assert (plain.mimetype, plain.text) == ("text/plain", "<b>epoch 1</b>\\x1b[2J\n")
    assert guest.open(f"/executions/{id}/steps/s0?attempt=2").status == 404


def test_a_steps_page_opens_though_its_log_is_damaged(stage, guest):
    id = stage.start(chain(1))
    stage.reply(id, "s0", "Heartbeat", delivery="1", log="epoch 1")
    backend, table = stage.committer.store.backend, keys.values(id)
    logs = [field for field in backend.read_table(table) if field.startswith("log:")]
    backend.write([Write(put=[(table, field, "{") for field in logs])])
    page = guest.open(f"/executions/{id}/steps/s0")
    assert (page.status, "is damaged" in page.html) == (200, True)


def test_a_failed_steps_log_comes_first_and_its_error_is_named_once(stage, guest):
    id = stage.start(Pipeline("p", steps=[call("a", {"size": 3})]))
    stage.reply(id, "a", "Failed", error="KeyError", reason="KeyError: 'x'", traceback="In fit")
    text = guest.open(f"/executions/{id}/steps/a").text
    assert text.index("In fit") < text.index("Arguments")
    assert "Attempt 1 KeyError: 'x'" in text


def test_a_job_shows_what_it_read_and_wrote_with_its_metrics_and_trials(stage, guest):
    id = stage.ran_jobs()
    text = guest.open(f"/executions/{id}/steps/train").text
    assert f"Training job Name pipelines-{id}-train-" in text
    assert "Instance type ml.m5.large" in text
    assert "Reads s3://data/train Wrote s3://data/models/7/model.tar.gz Metrics auc 0.91" in text
    text = guest.open(f"/executions/{id}/steps/tune").text
    assert 'trial-002 {"depth": "6"} Completed 0.93 trial-001 {} Failed no value' in text


def test_a_job_can_be_failed_by_hand_and_survives_an_odd_description(stage, guest):
    stage.ran_jobs()
    id = stage.start(jobs())
    page = guest.open(f"/executions/{id}/steps/train")
    assert "Mark as succeeded" not in page.text
    assert "Failed" in guest.send(page.form("/answer"), {"decision": "reject"}).text
    assert stage.step(id, "train").status == "Failed"
    stage.reply(id, "tune", outputs={"BestTrainingJob": [1], "TrainingJobSummaries": [2, {}]})
    assert guest.open(f"/executions/{id}/steps/tune").status == 200


def test_a_child_shows_its_item_and_each_row_a_short_form(stage, guest):
    long = f"s3://lake/{'deep/' * 1000}part-7.csv"
    each = ForEachStep("each", [*range(100), None, long], for_each_body=[call("work")])
    id = stage.start(Pipeline("p", steps=[each]))
    rows = guest.open(f"/executions/{id}/steps/each?from=100").text
    assert ("· null ·" in rows, "part-7.csv ·" in rows, long in rows) == (True, True, False)
    child = guest.open(f"/executions/{id}/steps/work-101")
    assert "Item 101 s3://lake/deep/" in child.text
    assert json.loads(guest.open(*child.links("item.json")).html) == long


def test_during_a_stop_each_chip_leads_to_as_many_children_as_it_counts(stage, guest):
    id = stage.start(loop(6, at_once=2))
    stage.reply(id, "work-0"), stage.wait(0), stage.operations.stop(id)
    page = guest.open(f"/executions/{id}/steps/each")
    assert "All 6 Succeeded 1 Stopping 2 Not started 3" in page.text
    assert [len(guest.open(it).links("/work-")) for it in page.links("status=")] == [1, 2, 3]
    assert (page.text.count("Never started"), "Pending" in page.text) == (3, False)


def test_a_child_that_never_started_links_to_its_foreach_by_display_name(stage, guest):
    each = ForEachStep("each", [0, 1], 1, [call("work")], display_name="Each shard")
    stage.operations.stop(id := stage.start(Pipeline("p", steps=[each])))
    text = guest.open(f"/executions/{id}/steps/work-1").text
    assert "Step 'Each shard' was stopped before this item's turn." in text

import pytest

from callstep import (
    ConditionEquals,
    ConditionStep,
    CurrentItem,
    DefinitionError,
    ExecutionVariables,
    FailStep,
    ForEachStep,
    InvalidInput,
    JobStep,
    JsonGet,
    Pipeline,
    WaitStep,
)
from callstep.core.pipelines import PipelineDetails, Pipelines
from callstep.definition.compiler import check_definition
from callstep.drawing.mermaid import draw_mermaid
from callstep.engine.transaction import Budget
from tests.support.scenes import Scene, call, on

TRAIN = call("train", outputs={"score": float})
DEPLOY = call("deploy", {"score": TRAIN.out.score})
WHY = {"step": ExecutionVariables.FAILED_STEP, "why": ExecutionVariables.FAILURE_REASON}
ALERT = call("alert", WHY, {"ticket": str})
LOG = call("log", {"ticket": ALERT.out.ticket})
REASON = "Step 'train' failed: it broke"


def ending(step):
    return [step.properties.Status, step.properties.FailureReason]


@pytest.fixture(params=[1, 500], ids=["in many commits", "in one"])
def scene(request):
    scene = Scene(TRAIN, DEPLOY, call("other"), on_failure=[ALERT, LOG])
    scene.worker.committer.budget = Budget(steps=request.param)
    return scene.start()


def test_they_run_once_after_all_other_steps_and_the_execution_still_fails(scene):
    assert scene.fail("train").waiting == ["other"]
    assert scene["alert"].reason == "Runs if the execution fails."
    assert scene.fail("other", "so did this").status == "Executing"
    assert scene["alert"].arguments == {"step": "train", "why": REASON}
    scene.finish(ticket="T-1")
    assert (scene.status, scene.result.reason) == ("Failed", REASON)
    assert scene.requested[2:] == ["alert", "log"]


def test_they_are_skipped_after_a_success(scene):
    assert scene.finish(score=1).status == "Succeeded"
    assert scene["alert"].status == scene["log"].status == "Skipped"


def test_they_are_skipped_after_a_stop(scene):
    assert scene.stop().advance("1h").status == "Stopped"
    assert scene["alert"].status == "Skipped"


def test_they_are_skipped_if_the_failure_was_handled():
    scene = Scene(TRAIN, call("fallback", depends_on=on("Failed", TRAIN)), on_failure=[ALERT])
    assert scene.start().fail("train").finish().status == "CompletedWithFailures"
    assert scene["alert"].status == "Skipped"


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (FailStep("bad", "No good."), "No good."),
        (call("bad", timeout="1min"), "timed out"),
        (call("bad", {"x": JsonGet(s3_uri="s3://b/gone", json_path="x")}), "no object"),
        (ForEachStep("bad", [1], 1, [call("each", {"x": CurrentItem().y})]), "'each-0' failed"),
    ],
)
def test_any_cause_sets_them_off(step, words):
    scene = Scene(step, on_failure=[ALERT]).start().advance("1h")
    assert scene["alert"].arguments["step"] == "bad"
    assert words in scene["alert"].arguments["why"]
    assert scene.finish().status == "Failed"


def test_their_own_failure_leaves_the_reason_as_it_was(scene):
    scene.succeed("other").fail("train").fail("alert", "no chat")
    assert (scene.status, scene.result.reason, scene["log"].status) == ("Failed", REASON, "Blocked")
    history = scene.operations.get(scene.id).history
    assert "Step 'alert': no chat" in [sentence for _, _, sentence in history]


def test_a_stop_while_they_run_stops_them_and_the_execution_still_fails(scene):
    assert scene.succeed("other").fail("train").stop().told_to_stop == ["alert"]
    scene.advance("1h")
    assert (scene.status, scene.result.reason) == ("Failed", REASON)
    assert (scene["alert"].status, scene["log"].status) == ("Stopped", "Blocked")


def test_an_earlier_stop_does_not_hold_them_back(scene):
    scene.fail("train").stop().advance("1h")
    assert scene.waiting == ["alert"]
    assert scene.finish(ticket="T-1").status == "Failed"
    assert (scene["log"].status, scene.told_to_stop) == ("Succeeded", ["other"])


def test_they_run_again_only_if_a_retry_fails_again(scene):
    scene.succeed("other").fail("train").finish(ticket="T-1").retry()
    assert (scene.requested, scene.result.reason) == (["train"], None)
    scene.succeed("train", score=1).fail("deploy")
    assert scene["alert"].arguments["step"] == "deploy"
    scene.finish(ticket="T-2").retry().finish()
    assert (scene.status, scene.requested) == ("Succeeded", ["deploy"])
    assert scene["alert"].status == "Skipped"


def test_a_loop_among_them_runs_all_its_items_again_after_a_retry():
    tell = ForEachStep("tell", ["a", "b"], None, [call("page", WHY)])
    scene = Scene(TRAIN, on_failure=[tell]).start().fail("train").finish()
    assert scene.retry().fail("train", "again").waiting == ["page-0", "page-1"]
    assert scene["page-1"].arguments["why"].endswith("again")


def test_an_execution_keeps_its_turn_until_they_have_ended():
    scene = Scene(TRAIN)
    text = Pipeline("play", steps=[TRAIN], on_failure=[ALERT], max_active_executions=1).definition()
    Pipelines(scene.worker.committer).upsert("play", text, PipelineDetails())
    first, second = scene.start().id, scene.start().id
    scene.id = first
    scene.fail("train").advance("1min")
    assert scene.operations.get(second).is_queued
    scene.finish().advance("1min").id = second
    assert scene.waiting == ["train"]


def test_they_follow_a_rerun_that_fails_and_cannot_be_selected(scene):
    scene.finish(score=1).select("deploy").fail("deploy")
    assert scene["alert"].arguments["step"] == "deploy"
    assert scene.finish(ticket="T-1").retry().fail("deploy").waiting == ["alert"]
    with pytest.raises(InvalidInput, match="'alert' is in on_failure"):
        scene.select("alert")


def test_they_read_any_step_with_null_for_what_it_did_not_give():
    first = call("first", outputs={"n": int})
    loop = ForEachStep("each", [1], 1, [call("child")], depends_on=[TRAIN])
    inputs = {"n": first.out.n, "score": TRAIN.out.score, "loop": ending(loop)}
    report = call("report", inputs | {"train": ending(TRAIN), "first": ending(first)})
    unscored = ConditionStep("unscored", conditions=[ConditionEquals(TRAIN.out.score, None)])
    scene = Scene(first, TRAIN, loop, on_failure=[report, unscored]).start()
    assert scene.succeed("first", n=1).fail("train")["report"].arguments == {
        "n": 1,
        "score": None,
        "train": ["Failed", "it broke"],
        "first": ["Succeeded", ""],
        "loop": ["Blocked", ""],
    }
    assert scene["unscored"].outputs == {"Outcome": True}


def test_a_trigger_on_a_main_step_narrows_when_one_runs():
    halt = FailStep("halt", depends_on=[TRAIN])
    steps = [call(f"after-{it.name}", depends_on=on("Failed", it)) for it in (TRAIN, halt)]
    assert Scene(TRAIN, halt, on_failure=steps).start().fail("train").waiting == ["after-train"]
    scene = Scene(TRAIN, halt, on_failure=steps).start()
    assert scene.succeed("train", score=1).waiting == ["after-halt"]


def test_reading_how_a_step_ended_waits_for_it_and_does_not_handle_its_failure():
    wait = WaitStep("wait", "1s", depends_on=[TRAIN])
    scene = Scene(TRAIN, wait, call("report", {"x": [*ending(TRAIN), *ending(wait)]})).start()
    assert scene.waiting == ["train"]
    assert scene.fail("train")["report"].arguments == {"x": ["Failed", "it broke", "Blocked", ""]}
    assert scene.finish().status == "Failed"


def test_reading_how_a_step_ended_does_not_start_the_reader_after_a_stop():
    scene = Scene(TRAIN, call("report", {"x": ending(TRAIN)})).start().stop().advance("1h")
    assert scene["report"].status == "Blocked"


def test_the_endings_of_children_can_be_gathered():
    loop = ForEachStep("each", [1, 2], None, [call("fit")], tolerated_failures=1)
    children = loop.properties.IterationOutputs[:].fit
    scene = Scene(loop, call("report", {"x": [children.Status, children.FailureReason]})).start()
    scene.fail("fit-0").succeed("fit-1")
    assert scene["report"].arguments == {"x": [["Failed", "Succeeded"], ["it broke", ""]]}


def test_an_output_may_be_named_status():
    probe = call("probe", outputs={"Status": str})
    scene = Scene(probe, call("use", {"x": [probe.out.Status, probe.properties.Status]})).start()
    assert scene.succeed("probe", Status="up")["use"].arguments == {"x": ["up", "Succeeded"]}


def test_a_job_step_has_an_ending_too():
    job = JobStep("job", "Model", {"PrimaryContainer": {"Image": "i"}, "ExecutionRoleArn": "r"})
    scene = Scene(
        job, on_failure=[call("alert", {"x": ending(job)})], job_queue_url="https://q/1/j"
    )
    assert scene.start().fail("job")["alert"].arguments == {"x": ["Failed", "it broke"]}


@pytest.mark.parametrize(
    ("steps", "on_failure", "words"),
    [
        ([ALERT], [], "Execution.FailedStep, which exists only in on_failure"),
        ([LOG], [ALERT], "needs step 'alert', which is in on_failure"),
        ([call("x", depends_on=[ALERT])], [ALERT], "needs step 'alert', which is in on_failure"),
        ([TRAIN], [FailStep("halt")], "is a Fail step in on_failure"),
        ([TRAIN], [call("down", cleans_up=[TRAIN])], "cannot clean up 'train'"),
        ([TRAIN], [TRAIN], "has the name of another step"),
        ([], [ALERT], "needs at least one step"),
    ],
)
def test_what_cannot_work_is_refused_in_the_definition(steps, on_failure, words):
    with pytest.raises(DefinitionError, match=words):
        Pipeline("p", steps=steps, on_failure=on_failure).definition()


def test_they_survive_json_and_are_extensions():
    text = Pipeline("p", steps=[TRAIN], on_failure=[ALERT, LOG]).definition()
    assert Pipeline.from_definition("p", text).definition() == text
    with pytest.raises(DefinitionError, match="uses OnFailure"):
        check_definition("p", text, aws=True)
    text = Pipeline("p", steps=[TRAIN, call("use", {"x": ending(TRAIN)})]).definition()
    with pytest.raises(DefinitionError, match="uses the Status of step 'train'"):
        check_definition("p", text, aws=True)


def test_they_are_drawn_below_the_last_steps():
    plan = Pipeline("p", steps=[TRAIN, DEPLOY], on_failure=[ALERT, LOG]).definition().plan
    assert draw_mermaid(plan).split("\n    ")[1:] == [
        *(f's{n}("{name}")' for n, name in enumerate(["train", "deploy", "alert", "log"])),
        "s0 --> s1",
        "s2 --> s3",
        's1 -->|"on failure"| s2',
    ]

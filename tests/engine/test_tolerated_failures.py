import pytest

from callstep import (
    CurrentItem,
    DefinitionError,
    FailStep,
    ForEachSelector,
    ForEachStep,
    IterationOutput,
    Pipeline,
)
from callstep.definition.compiler import check_definition
from callstep.engine.transaction import Budget
from tests.support.scenes import Scene, call, on

FIT = call("fit", {"item": CurrentItem()}, {"score": float})
BEST = ForEachSelector("MaxBy", IterationOutput(FIT).OutputParameters["score"])


def sweep(tolerated, *more_body, items="abc"):
    body = [FIT, *more_body]
    return ForEachStep("sweep", list(items), None, body, BEST, tolerated_failures=tolerated)


def use(loop):
    found = loop.properties
    inputs = {"item": found.Selected.Item, "index": found.Selected.Index}
    return call("use", inputs | {"all": found.IterationOutputs[:].fit.OutputParameters["score"]})


def one_of_three_failed(loop):
    scene = Scene(loop, use(loop)).start().fail("fit-0")
    return scene.succeed("fit-1", score=5).succeed("fit-2", score=3)


def test_the_selector_chooses_among_the_rest_and_the_execution_succeeds():
    scene = one_of_three_failed(sweep(1))
    assert scene["use"].arguments == {"item": "b", "index": 1, "all": [None, 5, 3]}
    assert scene["sweep"].reason == (
        "1 of 3 items failed, and it tolerates 1. Step 'fit-0' failed: it broke"
    )
    assert scene.finish().status == "Succeeded"


def test_one_failure_too_many_fails_it_and_a_retry_repeats_every_failed_item():
    scene = Scene(loop := sweep(1), use(loop)).start().fail("fit-0").fail("fit-2")
    assert scene.succeed("fit-1", score=5).status == "Failed"
    assert "2 of 3 items failed, and it tolerates 1" in scene.result.reason
    assert scene.retry().requested == ["fit-0", "fit-2"]
    scene.fail("fit-0").succeed("fit-2", score=9)
    assert scene["use"].arguments == {"item": "c", "index": 2, "all": [None, 5, 9]}


def test_it_fails_if_every_item_does_whatever_it_tolerates():
    scene = Scene(sweep(5, items="ab")).start().fail("fit-0").fail("fit-1")
    assert scene.status == "Failed"
    assert scene["sweep"].reason.startswith("Every item failed.")


def test_an_empty_list_still_succeeds():
    assert Scene(sweep(1, items="")).start().status == "Succeeded"


def test_a_retry_and_a_rerun_leave_tolerated_failures_as_they_are():
    scene = one_of_three_failed(sweep(1)).fail("use")
    arguments = scene["use"].arguments
    assert scene.retry().requested == ["use"]
    assert (scene["use"].arguments, scene["fit-0"].status) == (arguments, "Failed")
    assert scene.finish().select("use")["use"].arguments == arguments
    assert scene["fit-0"].reason == "it broke"


@pytest.mark.parametrize("budget", [1, 500])
def test_an_item_counts_once_and_cannot_win_if_any_of_its_children_failed(budget):
    checks = [call(name, depends_on=[FIT]) for name in ("check", "test")]
    loop = sweep(1, *checks, call("save", depends_on=checks))
    scene = Scene(loop, use(loop))
    scene.worker.committer.budget = Budget(steps=budget)
    scene.start()
    for index, score in enumerate([9, 5, 3]):
        scene.succeed(f"fit-{index}", score=score)
    scene.fail("check-0").fail("test-0").finish()
    assert (scene.status, scene["save-0"].status) == ("Succeeded", "Blocked")
    assert scene["use"].arguments == {"item": "b", "index": 1, "all": [9, 5, 3]}


def test_a_fail_step_in_the_body_is_not_tolerated():
    scene = Scene(sweep(2, FailStep("halt", depends_on=on("Failed", FIT)))).start()
    scene.succeed("fit-1", score=1).succeed("fit-2", score=2).fail("fit-0")
    assert (scene.status, scene["sweep"].status) == ("Failed", "Failed")


def test_a_stop_is_not_taken_for_a_tolerated_failure():
    scene = Scene(sweep(2)).start().succeed("fit-0", score=1).succeed("fit-1", score=1)
    scene.stop().fail("fit-2")
    assert (scene.status, scene["sweep"].status) == ("Stopped", "Stopped")


def test_reading_a_failed_child_by_its_index_fails_the_reader():
    loop = sweep(1, items="ab")
    first = loop.properties.IterationOutputs[0].fit.OutputParameters["score"]
    scene = Scene(loop, call("use", {"x": first})).start().fail("fit-0").succeed("fit-1", score=1)
    assert "of step 'fit-0', which that step did not give" in scene["use"].reason


@pytest.mark.parametrize("item", [{"depth": [4]}, '{"depth": [4]}'])
def test_a_path_leads_into_the_selected_item(item):
    loop = sweep(None, items=[item])
    scene = Scene(loop, call("use", {"x": loop.properties.Selected.Item["depth"][0]})).start()
    assert scene.succeed("fit-0", score=1)["use"].arguments == {"x": 4}


def test_reading_the_selected_item_of_an_empty_list_fails_the_reader():
    scene = Scene(loop := sweep(None, items=""), use(loop)).start()
    assert "selected, and that is nothing" in scene["use"].reason


def test_it_survives_json_and_is_an_extension():
    text = Pipeline("p", steps=[loop := sweep(2), use(loop)]).definition()
    assert Pipeline.from_definition("p", text).definition() == text
    with pytest.raises(
        DefinitionError, match=r"(?s)ToleratedFailures.*Selected.Item.*Selected.Index"
    ):
        check_definition("p", text, aws=True)


@pytest.mark.parametrize("tolerated", [-1, 0.5, True, "2"])
def test_the_number_must_be_whole_and_not_negative(tolerated):
    with pytest.raises(DefinitionError, match="ToleratedFailures"):
        Pipeline("p", steps=[sweep(tolerated)]).definition()

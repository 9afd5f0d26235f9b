import pytest

from callstep import (
    CallbackStep,
    ConditionEquals,
    ConditionGreaterThan,
    ConditionGreaterThanOrEqualTo,
    ConditionIn,
    ConditionLessThan,
    ConditionNot,
    ConditionOr,
    ConditionStep,
    ExecutionVariables,
    Join,
    JsonGet,
    ParameterString,
)
from callstep.times import to_iso
from tests.support.scenes import Scene, call, out

SOURCE = call("source", outputs={"v": "Json"})
V = out(SOURCE, "v")


def reader_of(expression, value):
    return Scene(SOURCE, call("use", {"x": expression})).start().succeed("source", v=value)["use"]


def test_paths_reach_into_json_and_integers_stay_exact():
    value = {"a b": [{}, {"n": 10**40 + 1}]}
    assert reader_of([V["a b"][1].n, V["a b"][-2]], value).arguments == {"x": [10**40 + 1, {}]}


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        (V.pags, "Did you mean 'pages'"),
        (V.pages[2], "at .pages: it is a list of 1"),
        (V.pages[0].n, "it is 7"),
    ],
    ids=["member", "index", "scalar"],
)
def test_a_path_that_leads_nowhere_fails_the_reader_and_says_what_is_there(expression, words):
    assert words in reader_of(expression, {"pages": [7]}).reason


def test_replies_and_parameters_are_data_and_never_expressions():
    given, lookalike = ParameterString("Given"), {"Get": "Parameters.Given"}
    scene = Scene(SOURCE, call("use", {"x": V, "y": given}), parameters=[given])
    scene.start({"Given": '{"Get": "Execution.PipelineName"}'}).succeed("source", v=lookalike)
    assert scene["use"].arguments == {"x": lookalike, "y": '{"Get": "Execution.PipelineName"}'}


def test_join_spells_values_as_json_does():
    joined = Join("|", [V[0], V[1], V[2], Join("-", ["é", V[3]])])
    assert reader_of(joined, [True, 1e-07, 2.0, [1]]).arguments == {"x": "true|1e-07|2.0|é-[1]"}


def test_the_current_time_is_that_of_the_step_and_the_start_that_of_the_execution():
    times = [ExecutionVariables.START_DATETIME, ExecutionVariables.CURRENT_DATETIME]
    scene = Scene(call("a"), call("b", {"times": times}, depends_on=["a"])).start()
    began = scene.worker.clock.now
    scene.advance("PT1S").succeed("a")
    assert scene["b"].arguments == {"times": [to_iso(began), to_iso(began + 1000)]}


def test_the_queue_may_come_from_an_output_but_must_be_a_string():
    scene = Scene(SOURCE, CallbackStep("use", V.queue))
    assert (
        scene.start().succeed("source", v={"queue": "https://q/1/gpu"}).sent[-1][0]
        == "https://q/1/gpu"
    )
    assert "where a string belongs" in scene.start().succeed("source", v={"queue": 7})["use"].reason


def decided(conditions, value):
    gate = ConditionStep("gate", conditions=conditions)
    return Scene(SOURCE, gate).start().succeed("source", v=value)["gate"]


@pytest.mark.parametrize(
    ("conditions", "value", "outcome"),
    [
        ([ConditionEquals(V, 1)], 1.0, True),
        ([ConditionGreaterThan(V, float(2**53))], 2**53 + 1, True),
        ([ConditionLessThan(V, "b")], "a", True),
        ([ConditionGreaterThan(V, 1), ConditionLessThan(V, 3)], 3, False),
        ([ConditionOr([ConditionEquals(V, 1), ConditionEquals(V, 2)])], 2, True),
        ([ConditionNot(ConditionIn(V, ["a", "b"]))], "b", False),
        ([ConditionIn(V, [])], 1, False),
    ],
)
def test_a_condition_succeeds_with_either_outcome(conditions, value, outcome):
    gate = decided(conditions, value)
    assert (gate.status, gate.outputs) == ("Succeeded", {"Outcome": outcome})


@pytest.mark.parametrize("value", ["1", True, [1]])
def test_unlike_types_that_only_the_execution_learns_fail_the_condition(value):
    assert "compares unlike types" in decided([ConditionEquals(V, 1)], value).reason


@pytest.mark.parametrize(
    ("condition", "value", "words"),
    [
        (ConditionGreaterThanOrEqualTo(V, 0.95), 0.9749303621169917, "v 0.975 ≥ 0.95."),
        (ConditionGreaterThanOrEqualTo(V, 0.95), 0.9499871234, "v 0.94999 is not ≥ 0.95."),
        (ConditionGreaterThan(V, 0.9505), 0.8, "v 0.8 is not > 0.9505."),
        (ConditionLessThan(100, V), 12345.678912, "100 < v 12345.679."),
        (ConditionEquals(V, 0.3), 0.1 + 0.2, "v 0.30000000000000004 ≠ 0.3."),
        (ConditionEquals(V, "東京"), "東京", 'v = "東京".'),
        (ConditionEquals(V, "a"), "a\u200b\u202e\x7f", 'v "a\\u200b\\u202e\\u007f" ≠ "a".'),
    ],
)
def test_a_condition_words_its_comparison_as_a_person_would(condition, value, words):
    assert decided([condition], value).reason == words


def test_json_get_reads_when_the_step_is_about_to_start():
    inputs = {
        "fixed": JsonGet(s3_uri="s3://b/k", json_path="$.rows[0]['a.b']"),
        "chosen": JsonGet(s3_uri="s3://b/k", json_path=V),
    }
    scene = Scene(SOURCE, call("use", inputs)).start()
    assert scene.reads == []
    scene.objects["s3://b/k"] = {"rows": [{"a.b": 1}], "none": None}
    assert scene.succeed("source", v="none")["use"].arguments == {"fixed": 1, "chosen": None}


@pytest.mark.parametrize(
    ("objects", "words"),
    [({}, "no object s3://b/k"), ({"y": 1}, "no .x in s3://b/k"), ({"x": float("nan")}, "NaN")],
)
def test_a_json_get_that_finds_nothing_usable_fails_its_step(objects, words):
    scene = Scene(call("use", {"x": JsonGet(s3_uri="s3://b/k", json_path="x")}))
    scene.objects = {"s3://b/k": objects} if objects else {}
    assert words in scene.start()["use"].reason

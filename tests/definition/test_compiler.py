"""What is refused when a pipeline is created, and in which words."""

import json

import pytest

from callstep import (
    ApprovalStep,
    CacheConfig,
    CallbackOutput,
    CallbackStep,
    ConditionEquals,
    ConditionGreaterThan,
    ConditionIn,
    ConditionStep,
    CurrentItem,
    DefinitionError,
    FailStep,
    ForEachSelector,
    ForEachStep,
    IterationOutput,
    JsonGet,
    OneOf,
    ParameterFloat,
    ParameterInteger,
    ParameterString,
    Pipeline,
    StepRetryPolicy,
)
from callstep.definition.compiler import check_definition, compile_document
from callstep.definition.values import Get
from callstep.times import DAY
from tests.support.scenes import QUEUE, branch, call, on

TRAIN = call("train", outputs={"accuracy": float, "model": str})
FIT = call("fit", outputs={"ok": bool})
EACH = ForEachStep("each", [1], 1, [FIT])


def faults(*steps, parameters=(), name="p"):
    with pytest.raises(DefinitionError) as refusal:
        Pipeline(name, parameters, steps=steps).definition()
    return [str(fault) for fault in refusal.value.faults]


def faults_in(document):
    with pytest.raises(DefinitionError) as refusal:
        check_definition("p", document if isinstance(document, str) else json.dumps(document))
    return [str(fault) for fault in refusal.value.faults]


def document(*steps):
    return {"Version": "2020-12-01", "Steps": list(steps)}


def refusals(*steps):
    with pytest.raises(DefinitionError) as caught:
        Pipeline("p", steps=steps).definition()
    return [fault.message for fault in caught.value.faults]


def reads(path):
    return call("use", {"x": Get(path)})


def gate(*conditions):
    return ConditionStep("gate", conditions=conditions)


def retrying(*errors, **policy):
    return call("a", retry_policies=[StepRetryPolicy(errors, **policy)])


def test_a_fault_says_where_what_and_how_to_mend_it():
    assert faults(TRAIN, reads("Steps.train.OutputParameters['acuracy']")) == [
        "Step 'use' reads output 'acuracy' of step 'train', which declares: accuracy, model. "
        "Did you mean 'accuracy'?  (Steps[1].Arguments.x)"
    ]


MISTAKES = {
    "Did you mean 'train'": [TRAIN, call("a", depends_on=["trian"])],
    "Add it to the pipeline's steps": [reads("Steps.ghost.Outcome")],
    "Add it to the pipeline's parameters": [call("a", {"x": ParameterString("Region")})],
    "Did you mean 'PipelineName'": [reads("Execution.PipelinName")],
    "Did you mean 'Steps'": [reads("Step.a.Outcome")],
    "Declare it as Json": [TRAIN, reads("Steps.train.OutputParameters['model'].uri")],
    "Fail step 'halt', which offers: Status, FailureReason": [
        FailStep("halt"),
        reads("Steps.halt.Outcome"),
    ],
    "in the cycle a -> b -> a": [call("a", depends_on=["b"]), call("b", depends_on=["a"])],
    "in the cycle a -> a": [call("a", depends_on=["a"])],
    "the name of another step": [call("a"), branch("gate", True, [call("a")])],
    "up to 64": [call("n" * 65)],
    "needs at least one step": [],
    "where a step with a Name belongs": ["train"],
    "unlike types, Float with String": [TRAIN, gate(ConditionEquals(TRAIN.outputs[0], "high"))],
    "unlike types, Integer with Boolean": [gate(ConditionIn(1, [2, True]))],
    "only numbers and strings have an order": [gate(ConditionGreaterThan(True, False))],
    "needs at least one condition": [gate()],
    "where a condition belongs": [gate(True)],
    "a set, which is not a JSON value": [call("a", {"x": {1}})],
    "the number nan": [call("a", {"x": [float("nan")]})],
    "the keys of JSON are strings": [call("a", {"x": {1: 2}})],
    "a queue's ARN where its URL belongs": [CallbackStep("a", "arn:aws:sqs:us-east-1:1:q")],
    "type Integer where a String belongs": [CallbackStep("a", 7)],
    "declares output 'x' twice": [call("a", outputs=["x", "x"])],
    "Did you mean 'Integer'": [call("a", outputs={"x": "integer"})],
    "no step declares it": [call("a", {"x": CallbackOutput("rows")})],
    "several steps declare it: a, b": [
        call("a", outputs=["n"]),
        call("b", outputs=["n"]),
        call("c", {"x": CallbackOutput("n")}),
    ],
    "is not an ISO 8601 duration": [call("a", cache_config=CacheConfig(True, "2 days"))],
    "a timeout of zero": [call("a", timeout="PT0S")],
    "unknown key 'HeartbeatTimeout'": [ApprovalStep("a", heartbeat_timeout="PT1M")],
    "Did you mean 'Callstep.TIMEOUT'": [retrying("Callstep.Timeout")],
    "a retry policy for no errors": [retrying()],
    "from 1 to 1,000": [retrying("E", max_attempts=1001)],
    "both MaxAttempts and ExpireAfterMin": [retrying("E", max_attempts=2, expire_after_mins=1)],
    "Did you mean 'Always'": [call("a"), call("b", depends_on=on("always", "a"))],
    "where an s3:// URI belongs": [call("a", {"x": JsonGet(s3_uri="b/k", json_path="x")})],
    "is not a path": [call("a", {"x": JsonGet(s3_uri="s3://b/k", json_path="x[")})],
    "'report' of step 'a', which": [call("a"), call("b", {"x": JsonGet("a", "report", "x")})],
    "a OneOf with no values": [call("a", {"x": OneOf()})],
    "exists only inside a ForEach": [call("a", {"x": CurrentItem()})],
    "runs once for each item of ForEach 'each'": [EACH, call("a", depends_on=["fit"])],
    "gives to a child of 'fit'": [EACH, call("fit-0")],
    "They do not nest": [ForEachStep("outer", [1], 1, [EACH])],
    "it has no Selector": [EACH, reads("Steps.each.Selected.OutputParameters['ok']")],
    "selects by a Boolean": [
        ForEachStep(
            "e",
            [1],
            1,
            [FIT],
            ForEachSelector("MaxBy", IterationOutput(FIT).OutputParameters["ok"]),
        )
    ],
    "is not valid JSON": [ForEachStep("e", "a,b", 1, [FIT])],
    "needs a list to loop over": [ForEachStep("e", {"a": 1}, 1, [FIT])],
    "loops over a value of type Float": [TRAIN, ForEachStep("e", TRAIN.outputs[0], 1, [FIT])],
    "100,001 items, over the limit of 100,000": [ForEachStep("e", range(100_001), 1, [FIT])],
    "0 where a number from 1": [ForEachStep("e", [1], 0, [FIT])],
}


@pytest.mark.parametrize("words", MISTAKES)
def test_one_mistake_is_one_fault(words):
    [fault] = faults(*MISTAKES[words])
    assert words in fault


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ([ParameterInteger("N", 1.5)], "of type Integer, but its default is 1.5"),
        ([ParameterInteger("N", True)], "its default is true"),
        ([ParameterFloat("N", float("inf"))], "its default is Infinity"),
        ([ParameterString("N", "c", ["a", "b"])], "none of a, b"),
        ([ParameterString("N"), ParameterString("N")], "declared twice"),
        ([ParameterString("a.b")], "needs a name of letters"),
    ],
)
def test_a_wrong_parameter_is_refused(parameters, words):
    [fault] = faults(call("a"), parameters=parameters)
    assert words in fault


def test_every_fault_is_reported_at_once():
    steps = [call("a b"), call("c", depends_on=["c", "ghost"], timeout="soon")]
    assert len(faults(*steps, parameters=[ParameterInteger("N", "1")], name="my_flow")) == 6


def test_an_unknown_key_is_refused_with_the_nearest_known_one():
    [fault] = faults_in(document(call("a").to_request() | {"TimeOut": "PT1S"}))
    assert fault.endswith("Did you mean 'Timeout'?  (Steps[0].TimeOut)")


def test_a_step_that_we_do_not_run_is_one_fault_however_many_read_it():
    training = {"Name": "fit", "Type": "EMR", "Arguments": {}}
    [fault] = faults_in(document(training, reads("Steps.fit.ModelArtifacts.Uri").to_request()))
    assert 'the type "EMR", which Callstep does not run' in fault


@pytest.mark.parametrize("twin", [branch("x", True, [call("a")]), ForEachStep("x", [1], 1, [FIT])])
def test_a_step_may_share_its_name_with_a_faulty_one(twin):
    assert len(faults_in(document({"Name": "x", "Type": "EMR"}, twin.to_request()))) == 2


def test_a_file_with_a_byte_order_mark_and_crlf_is_read():
    text = json.dumps(document(call("a").to_request()), indent=1).replace("\n", "\r\n")
    assert list(check_definition("p", "\ufeff" + text).steps) == ["a"]


def test_a_fail_step_may_have_no_message():
    plan = check_definition(
        "p", json.dumps(document({"Name": "x", "Type": "Fail", "Arguments": {}}))
    )
    assert plan.steps["x"].arguments.value == ""


def test_each_limit_is_named_with_the_value():
    fails = ({"Name": f"s{n}", "Type": "Fail"} for n in range(10_001))
    assert "10,001 steps or more, over the limit of 10,000" in faults_in(document(*fails))[0]
    assert "16,777,217 bytes, over the limit of 16,777,216" in faults_in(" " * (2**24 + 1))[0]
    for depth in (70, 100_000):
        assert "limit of 64 levels" in faults_in("[" * depth + "]" * depth)[0]


def test_checking_ends_after_500_faults_and_suggests_names_for_only_the_first():
    steps = [{"Name": f"s{n}", "Type": "Fail", "DependsOn": [f"z{n}"]} for n in range(100, 5000)]
    found = faults_in(document(*steps))
    assert (len(found), found[-1]) == (501, "Checking ended at 500 faults.")
    assert 0 < sum("Did you mean" in fault for fault in found) < 10


def test_an_input_that_contains_itself_is_refused():
    inputs = {}
    inputs["self"] = inputs
    assert "contains itself" in faults(CallbackStep("a", QUEUE, inputs))[0]


def test_steps_that_can_never_run_are_refused():
    found = refusals(
        branch("gate", True, [call("yes")], [FailStep("halt")]),
        call("after-halt", depends_on=["halt"]),
        call("torn", depends_on=["yes", *on("Failed", "yes")]),
        call("next", depends_on=["torn"]),
    )
    assert {fault.split("'")[1] for fault in found} == {"next", "after-halt", "torn"}


def test_a_step_that_needs_both_branches_is_warned_of_since_sagemaker_takes_it():
    steps = [
        branch("gate", True, [call("yes")], [call("no")]),
        call("both", depends_on=["yes", "no"]),
        call("next", depends_on=["both"]),
        call(
            "rejoin", depends_on=[*on("CompletedOrSkipped", "yes"), *on("CompletedOrSkipped", "no")]
        ),
    ]
    plan = check_definition("p", Pipeline("p", steps=steps).definition())
    by_step = {warning.message.split("'")[1]: warning.message for warning in plan.warnings}
    assert by_step.keys() == {"both", "next"}
    assert "both branches of condition 'gate'" in by_step["both"]


@pytest.mark.parametrize(
    "depends_on",
    [
        [*on("Failed", "a"), *on("Failed", "b")],
        [*on("Failed", "a"), *on("Failed", "c")],
        [*on("Stopped", "a"), "c"],
        [*on("Failed", "a"), *on("Any", "b")],
        [*on("Failed", "a"), *on("CompletedOrSkipped", "c")],
        [*on("Failed", "a"), *on("Stopped", "a")],
        ["c", "rescue"],
        on("Failed", "halt"),
    ],
)
def test_a_notifier_whose_triggers_exclude_each_other_is_refused(depends_on):
    [fault] = refusals(*chain_with(call("notify", depends_on=depends_on)))
    assert fault.startswith("Step 'notify' can never run")


@pytest.mark.parametrize(
    "depends_on",
    [
        ["a", *on("Failed", "b")],
        [*on("Failed", "a"), *on("Always", "c")],
        [*on("Failed", "a"), *on("Failed", "rescue")],
        [*on("Any", "a"), *on("Any", "b")],
        [*on("Failed", "halt"), *on("Always", "c")],
    ],
)
def test_triggers_that_can_hold_together_are_taken(depends_on):
    pipeline = Pipeline("p", steps=chain_with(call("notify", depends_on=depends_on)))
    assert "notify" in check_definition("p", pipeline.definition()).steps


def warned_of(*steps):
    plan = check_definition("p", Pipeline("p", steps=steps).definition())
    return [warning.message for warning in plan.warnings]


def test_a_notifier_of_failures_in_both_branches_is_refused():
    notify = call("notify", depends_on=[*on("Failed", "yes"), *on("Failed", "no")])
    [fault] = refusals(branch("gate", True, [call("yes")], [call("no")]), notify)
    assert "in either branch, add a step for each" in fault


@pytest.mark.parametrize("reads_score", [False, True])
def test_a_step_beside_a_fail_step_is_warned_of_until_the_fail_step_waits_for_it(reads_score):
    test, notify = call("test", outputs={"score": str}), call("notify")
    halt = FailStep("halt", test.properties.Outputs["score"] if reads_score else "weak")
    gate = branch("gate", True, [call("deploy")], [notify, halt], depends_on=[test])
    assert warned_of(test, gate) == [
        "Step 'notify' can never run: Fail step 'halt' ends the execution first. "
        "Have the Fail step depend on it."
    ]
    halt.add_depends_on([notify])
    assert warned_of(test, gate) == []


def test_a_step_after_the_clean_up_of_a_fail_step_is_refused_if_that_is_sure_to_run():
    halt, tidy = FailStep("halt"), call("tidy", depends_on=on("Always", "halt"))
    last = call("last", depends_on=[tidy])
    for steps in ([halt, tidy], [branch("gate", True, [], [halt, tidy])]):
        [fault] = refusals(*steps, last)
        assert "Also make it depend on 'tidy' with the trigger Always" in fault
    assert warned_of(branch("gate", True, [], [halt]), tidy, last) == []
    last.add_depends_on(on("Always", tidy))
    assert warned_of(halt, tidy, last) == []


def chain_with(step):
    chain = call("a"), call("b", depends_on="a"), call("c", depends_on="b")
    return *chain, call("rescue", depends_on=on("Failed", "a")), FailStep("halt"), step


@pytest.mark.parametrize("option", ["timeout", "start_timeout", "heartbeat_timeout"])
def test_a_timeout_with_a_bare_m_is_refused(option):
    [fault] = refusals(call("a", **{option: "5m"}))
    assert "ambiguous" in fault


def test_expire_after_keeps_the_meaning_that_aws_gives_it():
    step = call("a", cache_config=CacheConfig(True, "30m"), timeout=300)
    node = check_definition("p", Pipeline("p", steps=[step]).definition()).steps["a"]
    assert (node.cache.expire_after, node.timeout) == (900 * DAY, 300_000)


def test_a_stored_definition_keeps_its_months_and_its_step_that_never_runs():
    steps = call("a", timeout="30m"), call("b", depends_on=["a", *on("Failed", "a")])
    document = {"Version": "2020-12-01", "Steps": [step.to_request() for step in steps]}
    plan = compile_document(document, stored=True)
    assert (list(plan.steps), plan.steps["a"].timeout) == (["a", "b"], 900 * DAY)


def test_a_cached_set_up_or_teardown_is_refused():
    up = call("up", cache_config=CacheConfig(True))
    [fault] = refusals(up, call("down", cleans_up=[up]))
    assert "Turn off the cache of 'up'" in fault

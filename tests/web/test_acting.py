import re
import shlex

import pytest

from callstep import (
    ApprovalStep,
    ParameterInteger,
    ParameterJson,
    ParameterString,
    Pipeline,
    StepRetryPolicy,
)
from callstep.times import MINUTE
from tests.cli.support import callstep
from tests.web.scenes import call, chain, training

APPROVE, REJECT = {"decision": "approve"}, {"decision": "reject"}
TYPED = {"value-0": "25", "value-1": "true", "value-2": "Go.", "name": "Dana"}
ANSWER = TYPED | APPROVE


def started(stage):
    return list(stage.committer.store.executions.scan())


def start_form(stage, guest, pipeline):
    stage.store(pipeline)
    return guest.open(f"/pipelines/{pipeline.name}/start").form("/start")


def answer_form(guest, id, step="sign-off"):
    return guest.open(f"/executions/{id}/steps/{step}").form("/answer")


def test_the_start_form_gives_typed_parameters(stage, guest):
    typed = {"value-2": " 50 ", "value-4": "true", "display_name": "trial"}
    page = guest.send(start_form(stage, guest, training()), typed)
    [head] = started(stage)
    assert (head.id in page.path, head.display_name, head.use_cache) == (True, "trial", True)
    assert stage.operations.parameters(head) == {
        "Source": "s3://lake/clicks/latest",
        "Region": "eu",
        "Rounds": 50,
        "LeastScore": 0.8,
        "FullRefresh": True,
    }


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"value-2": "4.5"}, "Rounds must be of type Integer"),
        ({"value-3": ""}, "LeastScore needs a value."),
        ({"value-1": "mars"}, "must be one of eu, us"),
    ],
)
def test_a_mistyped_parameter_shows_the_form_again_with_the_input(stage, guest, typed, message):
    page = guest.send(start_form(stage, guest, training()), typed | {"value-0": "s3://mine"})
    assert (page.status, message in page.text, started(stage)) == (400, True, [])
    assert page.form("/start")[1]["value-0"] == "s3://mine"


def test_the_start_form_offers_and_takes_a_json_parameter_as_text(stage, guest):
    parameters = [ParameterJson("Config", {"lr": 0.1}), ParameterJson("Depths")]
    form = start_form(stage, guest, Pipeline("p", parameters, steps=[call("a")]))
    guest.send(form, {"value-1": "[2,"}), guest.send(form, {"value-1": "2"})
    assert started(stage) == []
    guest.send(form, {"value-1": "[2,\r\n 6]"})
    [head] = started(stage)
    assert stage.operations.parameters(head) == {"Config": {"lr": 0.1}, "Depths": [2, 6]}


def test_a_form_sent_twice_starts_once_unless_its_values_changed(stage, guest):
    form = start_form(stage, guest, training())
    guest.send(form), guest.send(form)
    assert len(started(stage)) == 1
    guest.send(form, {"value-2": "7"})
    assert len(started(stage)) == 2


def test_the_form_starts_the_version_that_it_showed(stage, guest):
    form = start_form(stage, guest, chain(1))
    stage.store(chain(2))
    guest.send(form)
    assert started(stage)[0].version == 1


@pytest.mark.parametrize("value", ["", "\x01", "\nfirst\r\nsecond", " padded "])
def test_an_offered_value_that_is_left_alone_arrives_unchanged(stage, guest, value):
    parameters = [ParameterString("Text", "usual"), ParameterInteger("Count")]
    pipeline = Pipeline("p", parameters=parameters, steps=[call("a")])
    earlier = guest.open(f"/executions/{stage.start(pipeline, {'Text': value, 'Count': 3})}")
    stage.wait(1)
    guest.send(guest.open(earlier.links("like=")[0]).form("/start"))
    new, _ = started(stage)
    assert stage.operations.parameters(new) == {"Text": value, "Count": 3}


def test_an_execution_is_stopped_and_retried_once_however_often_the_form_is_sent(stage, guest):
    id = stage.start(Pipeline("ask", steps=[ApprovalStep("ok")]))
    stop = guest.open(f"/executions/{id}").form("/stop")
    retry = guest.send(stop).form("/retry")
    assert stage.operations.get(id).status == "Stopped"
    assert [guest.send(form).status for form in (retry, retry, stop)] == [200, 200, 200]
    head = stage.operations.get(id)
    assert (head.status, head.retries) == ("Executing", 1)


def test_stopping_what_has_ended_meanwhile_says_so(stage, guest):
    id = stage.start(chain(1))
    stop = guest.open(f"/executions/{id}").form("/stop")
    stage.reply(id, "s0")
    page = guest.send(stop)
    assert (page.status, "has already ended" in page.text) == (409, True)


def test_an_approval_takes_typed_outputs_and_records_who_answered(stage, guest):
    id = stage.trained()
    page = guest.send(answer_form(guest, id), ANSWER)
    assert stage.step(id, "sign-off").outputs == {"traffic": 25, "announce": True, "note": "Go."}
    assert "Answered by Dana (not signed in)." in page.text


def test_a_rejection_needs_no_outputs(stage, guest):
    id = stage.trained()
    guest.send(answer_form(guest, id), REJECT | {"reason": "Not on a Friday."})
    record = stage.step(id, "sign-off")
    assert (record.status, record.reason) == ("Failed", "Not on a Friday.")


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({}, "Press the button"),
        ({"reason": "Biased."}, "Press the button"),
        ({"decision": "Reject"}, "Press the button"),
        ({"fail": "yes"}, "Press the button"),
        (APPROVE | {"reason": "Biased."}, "Clear the reason"),
    ],
)
def test_an_unclear_decision_is_refused_and_keeps_the_input(stage, guest, shared, typed, message):
    id = stage.trained()
    page = guest.open(f"/executions/{id}/steps/sign-off")
    page = guest.open(page.links("ticket=")[0]) if shared else page
    page = guest.send(page.form("/answer"), TYPED | typed)
    assert (page.status, message in page.text) == (400, True)
    assert page.form("/answer")[1].items() >= (TYPED | {"reason": typed.get("reason", "")}).items()
    assert stage.step(id, "sign-off").open_attempt


def test_a_mistyped_output_shows_the_form_again_and_the_step_still_waits(stage, guest):
    id = stage.trained()
    page = guest.send(answer_form(guest, id), ANSWER | {"value-0": "half"})
    assert (page.status, "traffic must be of type Integer" in page.text) == (400, True)
    assert page.form("/answer")[1].items() >= (TYPED | {"value-0": "half"}).items()
    guest.send(page.form("/answer"), APPROVE | {"value-0": "50"})
    assert stage.step(id, "sign-off").outputs["traffic"] == 50


def test_a_callback_can_be_answered_with_json_in_its_handlers_place(stage, guest):
    id = stage.start(training())
    guest.send(
        answer_form(guest, id, "extract"), APPROVE | {"value-0": "[1,\r\n 2]", "value-1": "9"}
    )
    assert stage.step(id, "extract").outputs == {"shards": [1, 2], "rows": 9}


def test_an_answer_does_not_land_on_a_later_attempt(stage, guest):
    again = [StepRetryPolicy(["Callstep.TIMEOUT"], max_attempts=2)]
    id = stage.start(
        Pipeline("p", steps=[ApprovalStep("ok", timeout="PT1M", retry_policies=again)])
    )
    form = answer_form(guest, id, "ok")
    stage.wait(2 * MINUTE), stage.wait(MINUTE // 2)
    page = guest.send(form, APPROVE)
    assert (page.status, "Your answer was not used" in page.text) == (409, True)
    assert [each.outcome for each in stage.step(id, "ok").attempts] == ["TimedOut", None]


@pytest.mark.parametrize("second", [{"value-0": "99"}, REJECT])
def test_the_second_person_to_answer_is_told(stage, guest, second):
    id = stage.trained()
    form = answer_form(guest, id)
    guest.send(form, ANSWER)
    page = guest.send(form, ANSWER | second | {"name": "Eli"})
    assert (page.status, "Answered by Dana" in page.text) == (409, True)
    assert stage.step(id, "sign-off").outputs["traffic"] == 25


@pytest.mark.parametrize(("size", "status"), [(1_100_000, 400), (5_000_000, 413)])
def test_an_answer_that_is_too_large_is_refused(stage, guest, size, status):
    id = stage.trained()
    assert guest.send(answer_form(guest, id), ANSWER | {"value-2": "x" * size}).status == status
    assert stage.step(id, "sign-off").open_attempt


def test_a_button_on_a_page_from_before_a_retry_says_that_it_did_nothing(stage, guest):
    id = stage.scored(None)
    retry = guest.open(f"/executions/{id}").form("/retry")
    assert "changed nothing" not in guest.send(retry).text
    stage.reply(id, "fit", "Failed")
    page = guest.send(retry)
    assert ("Your button changed nothing" in page.text, stage.operations.get(id).retries) == (
        True,
        1,
    )
    guest.send(page.form("/retry"))
    assert stage.operations.get(id).retries == 2


def test_a_typo_does_not_move_the_form_to_a_new_attempt_unannounced(stage, guest):
    again = [StepRetryPolicy(["Callstep.TIMEOUT"], max_attempts=2)]
    ask = ApprovalStep("ok", {}, {"n": int}, timeout="PT1M", retry_policies=again)
    form = answer_form(guest, stage.start(Pipeline("p", steps=[ask])), "ok")
    stage.wait(2 * MINUTE), stage.wait(MINUTE // 2)
    page = guest.send(form, APPROVE | {"value-0": "ten"})
    assert (page.status, "attempt 1 had ended, and attempt 2 has begun" in page.text) == (409, True)


def test_the_command_beside_a_form_works_as_copied(stage, guest, configured):
    id = stage.trained()
    command = re.search(
        r"callstep (reply [^<]+)<", guest.open(f"/executions/{id}/steps/sign-off").html
    )
    callstep(*shlex.split(command[1]), typed="10\ntrue\n\ny\n")
    assert stage.step(id, "sign-off").outputs == {"traffic": 10, "announce": True, "note": ""}

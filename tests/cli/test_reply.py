import getpass

import pytest

from callstep.core.executions import Executions
from tests.cli.support import answer, callstep, data, record, sales, started

GOOD = ["-o", "share=0.5", "-o", 'extra={"a": [1]}']


@pytest.fixture
def id(installed):
    """An execution that waits for its review."""
    id = started(installed, sales())
    answer(installed, id, "count", outputs={"rows": 7})
    return id


def test_an_approval_takes_typed_outputs_and_records_who_answered(installed, id):
    callstep("reply", f"{id}/review", *GOOD, "--by", "release team")
    review = record(installed, id, "review")
    assert review.outputs == {"share": 0.5, "extra": {"a": [1]}}
    assert review.attempts[0].sender.startswith(f"release team ({getpass.getuser()}@")
    assert record(installed, id, "publish").arguments == {"rows": 7, "share": 0.5}
    assert "Answered by release team" in callstep("show", id).stdout


@pytest.mark.parametrize("spelling", ["{id} review", "{arn}/review", "latest/review", "{token}"])
def test_the_step_can_be_named_in_several_ways(installed, id, spelling):
    operations = Executions(installed)
    names = {"id": id, "arn": operations.get(id).arn, "token": operations.token_of(id, "review")}
    words = spelling.format(**names).split()
    answered = data("reply", *words, "--outputs", '{"share": 1, "extra": "text"}')
    assert answered["step"]["outputs"] == {"share": 1.0, "extra": "text"}


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["-o", "share=half", "-o", "extra=1"], 1, "must be of type Float"),
        (["-o", "shar=0.5", "-o", "extra=1"], 1, "Did you mean 'share'?"),
        (["-o", "share=0.5"], 1, "also declares: extra (Json)"),
        (["-o", "share=half", "--partial"], 1, "must be of type Float"),
        (["--outputs", "{oops"], 2, "not valid JSON"),
        (["--outputs", "none.json"], 2, "Cannot read none.json"),
        ([*GOOD, "--fail", "No."], 2, "not both"),
        (["--error", "Busy"], 2, "needs --fail"),
        ([*GOOD, "--error", ""], 2, "needs --fail"),
        ([*GOOD, "--by", "--fail=No."], 2, "--by needs a name"),
        ([*GOOD, "--by", "--fail"], 2, "--by needs a name"),
        ([*GOOD, "--fail"], 2, "requires an argument"),
        ([*GOOD, "--fail", ""], 2, "not both"),
        ([*GOOD, "Not on a Friday"], 2, "names a step already"),
    ],
)
def test_a_mistake_is_refused_and_the_step_goes_on_waiting(installed, id, words, code, message):
    assert message in callstep("reply", f"{id}/review", *words, code=code).stderr
    assert record(installed, id, "review").open_attempt


def test_partial_leaves_outputs_out(installed, id):
    callstep("reply", f"{id}/review", "-o", "share=1", "--partial")
    assert record(installed, id, "review").outputs == {"share": 1.0}


def test_a_refusal_fails_the_step_with_its_reason(installed, id):
    callstep("reply", f"{id}/review", "--fail", "Too few rows.")
    assert "Too few rows." in Executions(installed).get(id).reason


def test_a_refusal_with_an_empty_reason_is_still_a_refusal(installed, id):
    callstep("reply", f"{id}/review", "--partial", "--fail", "")
    assert record(installed, id, "review").status == "Failed"


def test_a_second_answer_changes_nothing(installed, id):
    token = Executions(installed).token_of(id, "review")
    callstep("reply", token, *GOOD)
    repeat = callstep("reply", token, "-o", "share=1", "--partial")
    assert "nothing has changed" in repeat.stdout
    assert "another outcome" in callstep("reply", token, "--fail", "No.", code=1).stderr
    assert "not waiting" in callstep("reply", f"{id}/review", *GOOD, code=1).stderr
    assert record(installed, id, "review").outputs["share"] == 0.5


def test_an_answer_after_a_stop_is_too_late(installed, id):
    token = Executions(installed).token_of(id, "review")
    Executions(installed).stop(id)
    assert "Too late" in callstep("reply", token, *GOOD, code=1).stderr


def test_an_unknown_token_or_a_bare_id_is_refused(id):
    assert "No step has this token" in callstep("reply", "0123456789", code=1).stderr
    assert "ID/STEP" in callstep("reply", id, code=2).stderr


def test_ask_prompts_for_each_missing_output_until_it_fits(installed, id):
    callstep("reply", f"{id}/review", "--ask", *GOOD, typed="n\n", code=1)
    assert record(installed, id, "review").open_attempt
    said = callstep("reply", f"{id}/review", "--ask", "-o", "extra=[1]", typed="half\n0.5\ny\n")
    assert "must be of type Float" in said.stderr
    assert record(installed, id, "review").outputs == {"share": 0.5, "extra": [1]}

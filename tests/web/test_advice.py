"""The pages say what is wrong, and what to do about it."""

import json

import pytest

from callstep import CeleryStep, Pipeline
from callstep.aws.sqs import Received
from callstep.runtime.reply_consumer import commit_replies
from callstep.server import create_app
from callstep.views.unread_queues import PATIENCE
from tests.web.scenes import chain, jobs, loop
from tests.web.visiting import Guest, with_keys


def texts(stage, guest, id, step):
    stage.worker()
    return [
        guest.open(path).text for path in (f"/executions/{id}", f"/executions/{id}/steps/{step}")
    ]


@pytest.mark.parametrize(
    ("pipeline", "step", "waits"), [(chain(1), "s0", "s0"), (loop(30), "each", "work-0")]
)
def test_a_request_that_nobody_takes_is_pointed_out_until_a_handler_has_it(
    stage, guest, pipeline, step, waits
):
    id, advice = stage.start(pipeline), "If none reads queue 'gpu-jobs', start one: callstep handle"
    assert [advice in text for text in texts(stage, guest, id, step)] == [False, False]
    stage.wait(PATIENCE)
    assert [advice in text for text in texts(stage, guest, id, step)] == [True, True]
    stage.reply(id, waits, "Heartbeat")
    assert [advice in text for text in texts(stage, guest, id, step)] == [False, False]


def test_children_that_wait_behind_others_are_not_pointed_out(stage, guest):
    id = stage.start(loop(30))
    stage.wait(PATIENCE), stage.reply(id, "work-0")
    assert "No handler" not in " ".join(texts(stage, guest, id, "each"))


def test_a_server_that_knows_the_queues_readers_says_so_at_once(stage):
    read, id = set(), stage.start(chain(1))
    guest = Guest(create_app(stage.committer, is_read=read.__contains__))
    assert all("No handler reads queue 'gpu-jobs'" in it for it in texts(stage, guest, id, "s0"))
    read.add("gpu-jobs")
    assert "No handler" not in " ".join(texts(stage, guest, id, "s0"))


def test_a_job_that_nobody_takes_names_the_runners_command(stage, guest):
    stage.ran_jobs()
    id = stage.start(jobs())
    stage.wait(PATIENCE)
    assert all("callstep jobs --on" in text for text in texts(stage, guest, id, "train"))


def test_a_task_that_does_not_answer_names_celerys_command(stage, guest):
    id = stage.start(Pipeline("p", steps=[CeleryStep("add", "app.add", task_queue="gpu")]))
    stage.wait(PATIENCE)
    assert all("celery -A APP worker -Q gpu" in text for text in texts(stage, guest, id, "add"))


def test_without_a_worker_that_is_the_only_advice(stage, guest):
    id = stage.start(chain(1))
    stage.wait(PATIENCE)
    for path in (f"/executions/{id}", f"/executions/{id}/steps/s0"):
        text = guest.open(path).text
        assert ("Start one with callstep worker" in text, "No handler" in text) == (True, False)


def send_garbled(stage, token):
    body = json.dumps({"token": token, "status": "Done"})
    commit_replies(stage.committer, [Received("m1", "receipt", body, None, stage.now)])


def test_a_dead_letter_says_whose_it_was_and_an_admin_can_act_on_it(stage, guest):
    id = stage.start(chain(1))
    send_garbled(stage, stage.operations.token_of(id, "s0"))
    stage.wait(PATIENCE)
    assert "No handler" not in " ".join(texts(stage, guest, id, "s0"))
    page = guest.open("/dead-letters")
    assert f"For step s0 Executing of chain, execution {id} The step still waits." in page.text
    reader = Guest(create_app(stage.committer, with_keys()))
    seen = reader.sign_in("viewer", at="/dead-letters")
    assert ("still waits" in seen.text, "/resend" in seen.html) == (True, False)
    stage.wait(1), guest.send(page.form("/resend"))
    assert stage.step(id, "s0").open_attempt.resends == 1
    assert "has been sent again since" in guest.open("/dead-letters").text
    guest.send(guest.open(*page.links("answer=")).form("/answer"), {"decision": "approve"})
    page = guest.open("/dead-letters")
    assert ("The step no longer waits." in page.text, page.forms) == (True, [])
    stage.operations.delete(id)
    assert "has been deleted" in guest.open("/dead-letters").text


def test_a_dead_letter_of_no_step_says_what_to_do(stage, guest):
    send_garbled(stage, "abcdefghij")
    assert "It names no step that this store knows" in guest.open("/dead-letters").text


def test_the_waiting_page_shows_a_command_as_code(stage, guest):
    send_garbled(stage, stage.operations.token_of(stage.start(chain(1)), "s0"))
    assert "<code>callstep dead-letters</code> says why" in guest.open("/waiting").html


@pytest.mark.parametrize("embedded", [False, True])
def test_the_sign_in_page_says_which_key_callstep_dev_takes(stage, monkeypatch, embedded):
    monkeypatch.setattr(stage.committer.store, "embedded", embedded)
    page = Guest(create_app(stage.committer, with_keys())).open("/sign-in")
    assert ("AWS_ACCESS_KEY_ID" in page.text) == embedded

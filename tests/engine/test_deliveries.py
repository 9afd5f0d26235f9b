import pytest

from callstep import StepRetryPolicy
from callstep.aws.clients import Refused
from callstep.engine.events import RequestRefused
from callstep.errors import Unreachable
from tests.support.scenes import Scene, call

ON_OUTAGE = [StepRetryPolicy(["Step.SERVICE_FAULT"], interval_seconds=60)]


def beat(scene, delivery=None, **fields):
    scene.reply("a", "Heartbeat", delivery=delivery, host=f"host-{delivery}", **fields)


def record(scene):
    return scene.operations.read(scene.id, ["a"])[1]["a"]


def stoppings(scene):
    return [request.reference for _, request in scene.sent if request.stopping]


def test_a_request_whose_host_has_died_three_times_fails():
    scene = Scene(call("a")).start()
    for delivery in "1123":
        beat(scene, delivery)
    assert scene.status == "Executing"
    beat(scene, "4")
    assert (scene.status, record(scene).attempts[0].error) == ("Failed", "Callstep.CRASHED")
    taken = [text for _, name, text in record(scene).history if name == "taken"]
    assert [f"host-{number}" in text for number, text in enumerate(taken, 1)] == [True] * 4


def test_a_job_that_was_handed_back_neither_times_out_nor_counts_as_a_death():
    scene = Scene(call("a", heartbeat_timeout="PT1M")).start()
    for delivery in "12345":
        beat(scene, delivery)
        beat(scene, delivery, returned="Shut down.")
        beat(scene, delivery)  # It was sent earlier, and comes late.
        assert scene.advance("PT2H").status == "Executing"
    beat(scene, "6")
    assert scene.advance("PT2M").status == "Failed"


def test_silence_ends_a_job_that_promised_heartbeats_but_not_one_that_deferred():
    scene = Scene(call("a"))
    beat(scene.start(), "1")
    assert (scene.advance("PT59M").status, scene.advance("PT2M").status) == ("Executing", "Failed")
    beat(scene.start(), "1")
    beat(scene, "1", deferred=True)
    beat(scene)
    assert scene.advance("P2D").status == "Executing"


def test_a_request_that_nobody_fits_is_not_taken():
    scene = Scene(call("a", start_timeout="PT1M")).start()
    beat(scene, returned="No handler answers 'a'.")
    assert "no handler took the request" in record(scene.advance("PT2M")).reason


def test_a_stopping_has_the_reference_whichever_came_first():
    scene = Scene(call("a", timeout="PT1M"))
    beat(scene.start(), "1", deferred=True, reference="job-7")
    assert stoppings(scene.stop()) == ["job-7"]
    scene.start().advance("PT2M")
    for _ in range(2):
        beat(scene, "1", deferred=True, reference="job-8")
    assert stoppings(scene) == [None, "job-8"]


def refuse(scene):
    event = RequestRefused(scene.id, "a", scene.token("a"), "No access.", "Step.SERVICE_FAULT")
    scene.worker.committer.commit_one(event)
    scene.worker.drain()


def fail_one_call(scene, error, first=lambda url, messages: None):
    send = scene._send

    def fail(url, messages):
        scene._send = send
        first(url, messages)
        return [error]

    scene._send = fail


def lose_the_answer(scene, meanwhile=lambda: None):
    """Start a step whose request arrives, though the call that sends it fails."""
    send = scene._send
    fail_one_call(scene, Unreachable("Timed out."), lambda *call: (send(*call), meanwhile()))
    scene.start()


def test_a_job_is_told_to_stop_when_its_attempt_fails_for_a_call_that_lost_its_answer():
    lose_the_answer(scene := Scene(call("a", retry_policies=ON_OUTAGE)))
    assert (record(scene).waits_for, scene.told_to_stop) == ("retry", ["a"])


def test_work_that_such_a_job_defers_is_cancelled():
    lose_the_answer(scene := Scene(call("a", retry_policies=ON_OUTAGE)))
    beat(scene, "1", deferred=True, reference="job-7")
    assert stoppings(scene) == [None, "job-7"]


def test_a_lost_answer_is_remembered_when_the_next_call_is_refused():
    lose_the_answer(scene := Scene(call("a")))
    fail_one_call(scene, Refused("No access."))
    assert (scene.advance("PT1M").status, scene.told_to_stop) == ("Failed", ["a"])


@pytest.mark.parametrize("is_stopped", [False, True])
def test_no_job_is_assumed_if_no_call_can_have_arrived(is_stopped):
    scene, error = Scene(call("a", retry_policies=ON_OUTAGE)), Unreachable("It is down.")
    error.__cause__ = ConnectionRefusedError()
    fail_one_call(scene, error, lambda *_: is_stopped and scene.stop(drain=False))
    assert scene.start().status == ("Stopped" if is_stopped else "Executing")
    assert is_stopped or scene.sent == []


def test_a_stop_waits_for_a_job_whose_call_lost_its_answer():
    scene = Scene(call("a", retry_policies=ON_OUTAGE))
    lose_the_answer(scene, meanwhile=lambda: scene.stop(drain=False))
    assert (scene.status, scene.told_to_stop) == ("Stopping", ["a"])
    assert scene.advance("PT1H").status == "Stopped"


@pytest.mark.parametrize("is_stopping", [False, True])
@pytest.mark.parametrize(
    "earlier", [lambda it: beat(it, "1"), lambda it: it.operations.resend(it.id, "a")]
)
def test_a_refusal_does_not_forget_a_job_that_an_earlier_call_delivered(earlier, is_stopping):
    earlier(scene := Scene(call("a")).start())
    refuse(scene.stop(drain=False) if is_stopping else scene)
    assert (scene.status, scene.told_to_stop) == ("Stopping" if is_stopping else "Failed", ["a"])


def test_a_stop_does_not_wait_for_a_request_that_was_only_ever_refused():
    refuse(scene := Scene(call("a")).start().stop(drain=False))
    assert (scene.status, record(scene).reason) == ("Stopped", "It was stopped. No access.")

import json
from contextlib import closing
from types import SimpleNamespace

import pytest

from callstep import CallbackStep, Unreachable
from callstep.engine import replies
from callstep.messages import pack_replies
from callstep.runtime import queue_owners
from callstep.store import open_store
from tests.support.rounds import consume

TOKEN = "0123456789"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("", "not valid JSON"),
        ("[1]", "must be a JSON object"),
        ('{"status": "Failed"}', "needs a 'token'"),
        (f'{{"token": "{TOKEN}", "status": "Done"}}', "must be one of Succeeded"),
        (
            f'{{"token": "{TOKEN}", "status": "Succeeded", "outputs": []}}',
            "'outputs' has the wrong",
        ),
        (f'{{"token": "{TOKEN}", "status": "Succeeded"}}', "No step has this token"),
        ("[" * 100 + "]" * 100, "nested deeper than the limit of 64"),
        ("[" * 100_000, "nested deeper than the limit of 64"),
        ('{"n": 1' + "0" * 5000 + "}", "4300 digits"),
    ],
    ids=lambda value: value[:24],
)
def test_unusable_reply_is_kept_whole_and_costs_its_batch_nothing(harness, store, body, reason):
    execution, deleted = harness.start(), []
    batch = [harness.message(body, "bad"), harness.success(execution, n=3)]
    for _ in range(2):
        consume(harness.committer, batch, deleted.extend)
    [letter] = store.dead_letters.newest(10)
    assert (letter.body, reason in letter.reason) == (body, True)
    assert harness.step(execution).outputs == {"n": 3}
    assert deleted == batch * 2


def test_reply_in_an_sns_envelope_is_opened(harness):
    execution = harness.start()
    envelope = {"Type": "Notification", "Message": harness.success(execution, n=3).body}
    consume(harness.committer, [harness.message(envelope)], list)
    assert harness.step(execution).outputs == {"n": 3}


def test_text_that_utf8_cannot_hold_is_stored_all_the_same(harness):
    execution = harness.start()
    failure = json.loads(harness.success(execution).body) | {
        "status": "Failed",
        "reason": "\ud800\0",
    }
    consume(harness.committer, [harness.message(failure)], list)
    assert harness.step(execution).reason == "\ud800\0"


def test_nothing_is_deleted_while_the_store_is_down(harness, store, monkeypatch):
    execution, deleted = harness.start(), []

    def down(writes):
        raise Unreachable("down")

    monkeypatch.setattr(store.backend, "write", down)
    with pytest.raises(Unreachable):
        consume(harness.committer, [harness.success(execution, n=3)], deleted.extend)
    assert deleted == []


def test_reply_that_trips_the_engine_is_kept_with_its_execution_and_spares_the_rest(
    harness, store, monkeypatch
):
    execution, receive = harness.start(), replies.receive

    def tripping(tx, step, reply, typed=False):
        verdict = receive(tx, step, reply, typed)
        assert reply.outputs != {"n": 13}
        return verdict

    monkeypatch.setattr(replies, "receive", tripping)
    consume(harness.committer, [harness.success(execution, id=str(n), n=n) for n in (13, 3)], list)
    [kept] = store.set_aside.events(execution)
    assert [event.reply.outputs for event in kept.values()] == [{"n": 13}]
    assert store.set_aside.get(execution).reason == "A worker met AssertionError; see its log."
    assert store.dead_letters.count() == 0
    assert harness.step(execution).outputs == {"n": 3}


def test_batch_is_one_commit_and_reads_only_the_steps_that_it_touches(harness, store, monkeypatch):
    steps = [CallbackStep(f"s{n}", "q", depends_on=[f"s{n - 1}"] if n else []) for n in range(50)]
    batch = [harness.success(harness.start(*steps), "s0", id=str(n)) for n in range(10)]
    calls = []
    for name in ("read", "read_table", "write"):
        method = getattr(store.backend, name)
        spy = lambda given, name=name, method=method: calls.append((name, given)) or method(given)  # noqa: E731
        monkeypatch.setattr(store.backend, name, spy)
    [send] = consume(harness.committer, batch, list)
    del calls[:2]  # The new worker's first report.
    assert [name for name, _ in calls] == ["read", "read", "write"]
    assert {tuple(fields) for _, fields in calls[1][1][1:]} == {("head", "revision", "step:s0")}
    assert [task.step for task in send.args[1]] == ["s1"] * 10


def test_output_that_is_no_valid_queue_name_does_not_poison_its_batch(harness):
    first = CallbackStep("first", "q", {}, {"queue": str})
    execution = harness.start(first, CallbackStep("second", first.properties.Outputs["queue"]))
    consume(harness.committer, [harness.success(execution, "first", queue="\ud800")], list)
    assert harness.step(execution, "second").target == "\ud800"


def test_each_line_of_a_packed_message_counts_as_a_reply_of_its_own(harness, store):
    first, second, deleted = harness.start(), harness.start(), []
    lines = [harness.success(first, n=1).body, "not JSON", harness.success(second, n=2).body]
    packed = harness.message(pack_replies(lines) + "\n")
    for _ in range(2):
        consume(harness.committer, [packed], deleted.extend)
    assert [harness.step(id).outputs for id in (first, second)] == [{"n": 1}, {"n": 2}]
    assert [(it.id, it.body) for it in store.dead_letters.newest(10)] == [("m.2", "not JSON")]
    assert deleted == [packed] * 2


def test_a_packed_message_with_a_reply_that_may_be_another_stores_stays_on_the_queue(
    harness, store
):
    execution, deleted = harness.start(), []
    lines = [harness.success(execution, n=1).body, f'{{"token":"{TOKEN}","status":"Failed"}}']
    queue = SimpleNamespace(tags=dict, tag=(tags := {}).__setitem__)
    with closing(open_store("sqlite:///:memory:")) as other:
        queue_owners.tag_queue(queue, other, harness.now)
    consume(harness.committer, [harness.message(pack_replies(lines))], deleted.extend, tags)
    assert (harness.step(execution).outputs, deleted, store.dead_letters.count()) == (
        {"n": 1},
        [],
        0,
    )

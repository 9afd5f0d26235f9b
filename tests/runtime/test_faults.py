"""One execution's trouble, or one sender's, costs no other, and loses no reply."""

import json

import pytest

from callstep import CallbackStep, ForEachStep, ParameterString, Pipeline
from callstep.core.pipelines import PipelineDetails, Pipelines
from callstep.engine.events import ReplyReceived, RequestRefused, RequestUnsent, Resend
from callstep.errors import Damaged, Unreachable
from callstep.messages import Reply, ReplyStatus
from callstep.runtime.faults import commit_or_set_aside, resume_all
from callstep.runtime.reply_consumer import commit_replies
from callstep.runtime.transports import Transports
from callstep.store import keys
from callstep.store.backend import Write
from callstep.store.dead_letters import DeadLetter, DeadLetterStore
from callstep.store.pipelines import PipelineStore
from callstep.times import DAY, HOUR
from callstep.views.status import view_execution
from tests.support.rounds import consume, worker_with
from tests.support.scenes import Scene, call

TEXT = ParameterString("Text", "a")


def start_two_steps(harness):
    steps = [
        CallbackStep("only", "q", {}, {"n": int}, timeout="1h"),
        CallbackStep("next", "q", {"text": TEXT}, depends_on=["only"]),
    ]
    definition = Pipeline("p", [TEXT], steps=steps).definition()
    Pipelines(harness.committer).upsert("p", definition, PipelineDetails())
    return harness.operations.start("p").id


def spoil(store, table, field, change):
    """Gives the repair."""
    [[text]] = store.backend.read([(table, [field])])
    put = [(table, field, new)] if (new := change(text)) else []
    store.backend.write([Write(drop=[(table, field)], put=put)])
    return lambda: store.backend.write([Write(put=[(table, field, text)])])


def with_a_new_field(text):
    return json.dumps(json.loads(text) | {"priority": 1})


@pytest.mark.parametrize(
    ("table", "field", "change", "reason"),
    [
        (keys.execution, "head", with_a_new_field, "unknown field 'priority'"),
        (keys.execution, "head", lambda text: text[:20], "is damaged"),
        (keys.execution, "step:only", with_a_new_field, "step 'only' is damaged, or needs a newer"),
        (keys.execution, "step:only", lambda text: None, "lacks the attempt"),
        (keys.values, "parameter:Text", lambda text: None, "'parameter:Text' is missing"),
    ],
)
def test_an_execution_is_set_aside_with_its_reply_and_goes_on_once_it_can(
    harness, store, table, field, change, reason
):
    bad, good = start_two_steps(harness), start_two_steps(harness)
    batch, deleted = [harness.success(it, id=it, n=1) for it in (bad, good)], []
    repair = spoil(store, table(bad), field, change)
    consume(harness.committer, batch, deleted.extend)
    resume_all(harness.committer)
    assert (deleted, store.dead_letters.count()) == (batch, 0)
    assert harness.step(good).outputs == {"n": 1}
    assert reason in store.set_aside.get(bad).reason

    repair()
    harness.now += 2 * HOUR
    worker_with(harness.committer, Transports())[0].fire_timers()
    resume_all(harness.committer)
    assert harness.step(bad).outputs == {"n": 1}
    assert harness.step(bad, "next").arguments == {"text": "a"}
    assert store.set_aside.all() == store.backend.read_table(keys.parked(bad)) == {}


def test_a_worker_that_lacks_a_type_of_step_leaves_the_reply_to_a_newer_one(harness, store):
    id = start_two_steps(harness)
    message, newer = harness.success(id, n=1), store.pipelines
    field = harness.operations.get(id).definition
    spoil(store, keys.definitions("p"), field, lambda text: text.replace("Callback", "Teleport", 1))
    store.pipelines = PipelineStore(store.backend)
    consume(harness.committer, [message], list)
    assert "needs a newer release" in store.set_aside.get(id).reason
    store.pipelines = newer
    resume_all(harness.committer)
    assert (harness.step(id).outputs, store.set_aside.all()) == ({"n": 1}, {})


def test_a_write_that_fails_costs_only_its_own_execution(harness, store, monkeypatch):
    bad, good = start_two_steps(harness), start_two_steps(harness)
    batch, write = [harness.success(it, id=it, n=1) for it in (bad, good)], store.backend.write

    def choking(writes):
        if any(each.marker and bad in each.marker[0] for each in writes):
            raise MemoryError
        return write(writes)

    monkeypatch.setattr(store.backend, "write", choking)
    consume(harness.committer, batch, list)
    assert (harness.step(good).outputs, list(store.set_aside.all())) == ({"n": 1}, [bad])


def test_a_request_whose_value_is_missing_is_sent_once_it_is_back():
    scene = Scene(call("a", {"x": "v" * 5000})).start(drain=False)
    store = scene.worker.committer.store
    [digest] = store.backend.read_table(keys.values(scene.id))
    repair = spoil(store, keys.values(scene.id), digest, lambda text: None)
    store.executions._cache._texts.clear()
    scene.worker.drain()
    view = view_execution(scene.worker.committer, scene.id)
    assert (scene.sent, "is missing" in view.set_aside.reason) == ([], True)
    repair()
    resume_all(scene.worker.committer)
    scene.worker.drain()
    assert [request.arguments for _, request in scene.sent] == [{"x": "v" * 5000}]


@pytest.mark.parametrize("damaged", [0, 150, 299])
def test_a_damaged_step_does_not_keep_a_stop_from_the_others(damaged):
    scene = Scene(ForEachStep("each", list(range(400)), 300, [call("c")])).start()
    committer, name = scene.worker.committer, f"c-{damaged}"
    repair = spoil(committer.store, keys.execution(scene.id), f"step:{name}", lambda text: "{")
    assert len(scene.stop().told_to_stop) == 299
    view = view_execution(committer, scene.id)
    assert (view.set_aside is not None, view.steps[damaged + 1].label.word) == (True, "Unreadable")
    repair()
    resume_all(committer)
    assert (scene.advance("1h").status, len(scene.requested)) == ("Stopped", 300)
    assert name in scene.told_to_stop


def test_what_is_set_aside_refuses_a_client_and_can_be_deleted(harness, store):
    id = start_two_steps(harness)
    message = harness.success(id, n=1)
    spoil(store, keys.execution(id), "step:only", with_a_new_field)
    with pytest.raises(Damaged, match="needs a newer release"):
        harness.operations.reply(Reply.parse(message.body))
    consume(harness.committer, [message], list)
    harness.operations.delete(id)
    tables = keys.SET_ASIDE, keys.parked(id), keys.execution(id), keys.TOKENS
    assert [store.backend.read_table(table) for table in tables] == [{}] * 4
    assert store.executions.count() == store.executions.count_waiting() == 0


@pytest.mark.parametrize("new_step", ["a", "renamed"])
def test_late_events_of_a_deleted_execution_do_not_harm_one_that_has_taken_its_id(new_step):
    scene = Scene(call("a")).start(request_token="nightly")
    id, token, committer = scene.id, scene.token("a"), scene.worker.committer
    scene.operations.delete(id, force=True)
    scene.upsert(call(new_step))
    assert scene.start(request_token="nightly").id == id
    late = [
        ReplyReceived(id, "a", Reply(token, ReplyStatus.FAILED)),
        RequestRefused(id, "a", token, "No access.", "Step.SERVICE_FAULT"),
        RequestUnsent(id, "a", token),
        Resend(id, "a"),
    ]
    commit_or_set_aside(committer, late)
    assert committer.store.set_aside.all() == {}
    assert scene.succeed(new_step).status == "Succeeded"


def test_a_store_that_comes_back_empty_takes_no_reply_and_calls_no_token_unknown(harness, store):
    message = harness.success(harness.start())
    store.backend.write([Write(erase=[keys.META, keys.TOKENS])])
    with pytest.raises(Unreachable, match="is empty, or is not the one"):
        commit_replies(harness.committer, [message])
    with pytest.raises(Unreachable, match="is empty, or is not the one"):
        harness.operations.reply(Reply.parse(message.body))
    assert store.dead_letters.count() == 0


@pytest.mark.parametrize(("age", "is_left"), [(HOUR, True), (15 * DAY, False)])
def test_an_unknown_token_stays_on_a_queue_that_another_store_uses(harness, store, age, is_left):
    ours = harness.success(harness.start(), id="ours")
    theirs, deleted = harness.message({"token": "0123456789", "status": "Failed"}), []
    tags = {"callstep:store:other": str(harness.now - age), f"callstep:store:{store.id}": "0"}
    consume(harness.committer, [ours, theirs], deleted.extend, tags)
    assert deleted == ([ours] if is_left else [ours, theirs])
    assert store.dead_letters.count() == (not is_left)


def test_an_unreadable_reply_with_a_live_token_is_linked_to_its_step(harness, store):
    token = harness.step(id := harness.start()).attempts[0].token
    message = harness.message(f"{{'token': '{token}', 'status': 'Succeeded'}}", id="m7")
    consume(harness.committer, [message, message], list)
    [letter] = store.dead_letters.newest(9)
    assert (letter.execution, letter.step) == (id, "only")
    assert [name for _, name, _ in harness.step(id).history] == ["requested", "unreadable-reply"]
    assert "dead letter m7" in view_execution(harness.committer, id).steps[0].why


def test_a_result_over_the_limit_fails_its_step(harness):
    id = harness.start()
    commit_replies(harness.committer, [harness.success(id, n=1, rows="x" * 2**24)], in_time=True)
    assert "over the limit" in harness.step(id).reason


def test_dead_letters_keep_to_their_budget_and_count_what_was_dropped(store):
    letters = DeadLetterStore(store.backend, 10_000)
    for n in [*range(30), 29]:
        letters.add([DeadLetter(f"m{n}", n, "Junk.", "x" * 1000)])
    assert [each.id for each in letters.newest(99)] == [f"m{n}" for n in range(29, 20, -1)]
    assert (letters.dropped(), letters.clear(), letters.dropped()) == (21, 9, 21)
    assert store.workers.counters()["dead-letter-bytes"] == 0

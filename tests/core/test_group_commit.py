from concurrent.futures import ThreadPoolExecutor

import pytest

from callstep import CallbackStep, Conflict, InvalidInput, NotFound, Pipeline
from callstep.core.executions import Executions
from callstep.core.group_commit import GroupCommit
from callstep.core.pipelines import PipelineDetails, Pipelines
from callstep.engine.replies import Verdict
from callstep.errors import Unreachable
from callstep.messages import Reply, ReplyStatus
from tests.support.processes import eventually

QUEUE = "https://sqs.us-east-1.amazonaws.invalid/123456789012/work"


def queued_behind(line, calls):
    """Make the calls, in order, while another commit is under way. Give their futures."""
    futures = []

    def line_them_up(items):
        for call in calls:
            futures.append(pool.submit(call))
            eventually(lambda: len(line) == 1 + len(futures))
        return items

    with ThreadPoolExecutor(len(calls)) as pool:
        line.run("first", line_them_up)
    return futures


@pytest.fixture
def executions(committer):
    pipeline = Pipeline("p", steps=[CallbackStep("step", QUEUE, {}, {"value": int})])
    Pipelines(committer).upsert("p", pipeline.definition(), PipelineDetails())
    return Executions(committer)


def replier(executions, token, value):
    """A value of None fails the step."""
    reply = Reply(token, ReplyStatus.SUCCEEDED, outputs={"value": value})
    reply = Reply(token, ReplyStatus.FAILED) if value is None else reply
    return lambda: executions.reply(reply, refuse_bad_outputs=True)


def test_replies_that_arrive_together_share_a_write_and_keep_their_own_answers(
    executions, committer, monkeypatch
):
    ids = [executions.start("p").id for _ in range(3)]
    one, two, three = (executions.token_of(id, "step") for id in ids)
    said = [(one, 1), ("unknown123", 0), (one, 1), (one, None), (two, "x"), ("?", 0), (three, 3)]
    writes, write = [], committer.store.backend.write
    monkeypatch.setattr(committer.store.backend, "write", lambda it: writes.append(it) or write(it))

    futures = queued_behind(committer.replies, [replier(executions, *each) for each in said])

    answers = [type(it.exception()) if it.exception() else it.result()[0] for it in futures]
    accepted, repeated = Verdict.ACCEPTED, Verdict.REPEATED
    assert answers == [accepted, NotFound, repeated, Conflict, InvalidInput, NotFound, accepted]
    assert [futures[n].result()[1].id for n in (0, -1)] == [ids[0], ids[2]]
    assert [len(batch) for batch in writes if batch] == [2]
    outputs = [executions.step(id, "step").outputs for id in ids]
    assert outputs == [{"value": 1}, None, {"value": 3}]


def test_no_reply_of_a_group_is_acknowledged_when_its_write_fails(
    executions, committer, monkeypatch
):
    tokens = [executions.token_of(executions.start("p").id, "step") for _ in range(3)]
    calls = [replier(executions, token, 1) for token in tokens]

    def down(_):
        raise Unreachable("It is down.")

    with monkeypatch.context() as patch:
        patch.setattr(committer.store.backend, "write", down)
        futures = queued_behind(committer.replies, calls)
    assert [type(it.exception()) for it in futures] == [Unreachable] * 3
    assert [call()[0] for call in calls] == [Verdict.ACCEPTED] * 3


def test_when_the_committing_thread_is_interrupted_the_next_one_commits():
    line, groups = GroupCommit(), []

    def commit(items):
        groups.append(items)
        if len(groups) == 1:
            raise KeyboardInterrupt
        return [item.upper() for item in items]

    futures = queued_behind(line, [lambda item=item: line.run(item, commit) for item in "abc"])
    assert isinstance(futures[0].exception(), KeyboardInterrupt)
    assert [it.result() for it in futures[1:]] == ["B", "C"]
    assert (groups, len(line)) == ([["a", "b", "c"], ["b", "c"]], 0)

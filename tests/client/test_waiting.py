from contextlib import closing

from callstep import ApprovalStep, Pipeline
from callstep.core.executions import Executions
from callstep.store import keys, open_store
from tests.cli.support import answer, started


def test_each_commit_signals_a_follower_and_only_the_end_signals_a_waiter(committer):
    steps = [first := ApprovalStep("a"), ApprovalStep("b", depends_on=[first])]
    id, backend = started(committer, Pipeline("p", steps=steps)), committer.store.backend
    changed, ended = backend.listen(keys.changed(id)), backend.listen(keys.ended(id))
    assert changed.wait(30)
    assert ended.wait(30)
    answer(committer, id, "a")
    assert (changed.wait(30), ended.wait(0.05)) == (True, False)
    Executions(committer).stop(id)
    assert (changed.wait(30), ended.wait(30)) == (True, True)


def test_many_waiters_leave_connections_for_reading_and_give_theirs_back(shared_redis):
    url = shared_redis.store_url + ("&" if "?" in shared_redis.store_url else "?")
    with closing(open_store(f"{url}max_connections=8", "waiters")) as store:
        for _ in range(2):
            listeners = [store.backend.listen("topic") for _ in range(10)]
            assert listeners[0].wait(30)
            for listener in listeners:
                listener.wait(0)
            assert store.backend.read_table("none") == {}
            for listener in listeners:
                listener.close()

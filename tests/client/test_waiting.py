from callstep import ApprovalStep, Pipeline
from callstep.core.executions import Executions
from callstep.store import keys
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

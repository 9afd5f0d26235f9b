from callstep import ApprovalStep, Pipeline
from callstep.runtime.transports import Transports
from tests.cli.support import callstep, data, started
from tests.support.rounds import send_outbox


def test_pools_are_set_listed_with_their_holders_and_deleted(installed):
    callstep("pool", "set", "gpu", 1)
    pipeline = Pipeline("p", steps=[ApprovalStep("train", pool="gpu")])
    first, second = started(installed, pipeline), started(installed, pipeline)
    send_outbox(installed, Transports(), fire_timers=True)
    assert callstep("pool", "list").stdout.split()[6:11] == ["gpu", "1", "1", "1", f"{first}/train"]
    assert data("pool", "list")[0]["next"] == [f"{second}/train"]
    assert f"Held by: {first}/train." in callstep("show", second).stdout
    assert "is in use" in callstep("pool", "delete", "gpu", code=1).stderr
    callstep("stop", first), callstep("stop", second)
    callstep("pool", "delete", "gpu")
    assert data("pool", "list") == []


def test_a_bad_name_for_a_pool_is_refused(installed):
    assert "up to 64 letters" in callstep("pool", "set", "a/b", 1, code=1).stderr

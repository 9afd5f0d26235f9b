import itertools

from callstep import ApprovalStep, Pipeline
from callstep.core.executions import Executions
from callstep.store.executions import ExecutionStore
from tests.cli.support import answer, callstep, data, fan, sales, started


def test_executions_are_listed_newest_first_and_can_be_narrowed(installed):
    installed.clock = itertools.count(installed.clock() - 1000).__next__
    first, second = started(installed, sales()), started(installed, sales())
    other = started(installed, fan(1))
    Executions(installed).stop(first)

    def ids(*words):
        return [each["id"] for each in data("list", *words)]

    assert ids() == [other, second, first]
    assert ids("sales") == [second, first]
    assert ids("--status", "stopped") == [first]
    cut = callstep("list", "-n", "1")
    assert [line.split()[:3] for line in cut.stdout.splitlines()[1:]] == [
        [other, "fan", "Executing"]
    ]
    assert "raise --limit" in cut.stderr
    assert "Did you mean 'sales'?" in callstep("list", "sale", code=1).stderr


def test_waiting_steps_are_listed_as_reply_takes_them(installed):
    id = started(installed, sales())
    started(installed, fan(1))
    answer(installed, id, "count", outputs={"rows": 7})
    [_, row] = callstep("list", "sales", "--waiting").stdout.splitlines()
    assert row.startswith(f"{id}/review")
    assert row.endswith("Waits for a person to answer.")


def test_a_pipelines_waiting_steps_are_found_without_reading_those_of_others(
    installed, monkeypatch
):
    first, second = started(installed, sales()), started(installed, sales())
    answer(installed, first, "count", outputs={"rows": 7})

    def waiting():
        return [(it["execution"], it["step"]["name"]) for it in data("list", "sales", "--waiting")]

    expected = waiting()
    assert sorted(expected) == sorted([(first, "review"), (second, "count")])
    started(installed, Pipeline("wide", steps=[ApprovalStep(f"a{n}") for n in range(250)]))
    monkeypatch.delattr(ExecutionStore, "waiting")
    assert waiting() == expected


def test_pipelines_are_listed_with_their_versions(installed):
    started(installed, fan(1))
    started(installed, fan(2))
    [entry] = data("list", "--pipelines")
    assert (entry["pipeline"], entry["version"], entry["executions"]) == ("fan", 2, 2)

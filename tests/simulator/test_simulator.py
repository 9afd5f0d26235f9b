import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.simulator import sabotage
from tests.simulator.__main__ import main
from tests.simulator.simulation import simulate
from tests.simulator.world import FAULTS

SEEDS = range(300)


def test_no_seed_breaks_a_promise_though_every_kind_of_fault_strikes():
    counts = Counter()
    for result in map(simulate, SEEDS):
        if result.rule:
            pytest.fail(result.story, pytrace=False)
        counts += result.counts
    wanted = [
        *FAULTS,
        "writes refused as outdated",
        "cache hits",
        "events repeated",
        "attempts TimedOut",
        "executions set aside",
        "commits that left work",
        "loops that tolerated a failure",
        "on-failure steps that ran",
        *(f"commits with a line at the {limit}" for limit in ("pool", "pipeline", "schedule")),
        "scheduled starts",
        "backfilled starts",
        "times missed: downtime",
        "times missed: overlap",
    ]
    assert [kind for kind in wanted if counts[kind] < 10] == []


@pytest.mark.parametrize(
    ("break_the_code", "rule"),
    [
        (sabotage.remove_the_version_check, "promise 2"),
        (sabotage.remove_the_stale_token_check, "promise 2"),
        (sabotage.delete_before_the_commit, "promise 3"),
        (sabotage.take_a_failed_send_for_done, "promise 1"),
        (sabotage.start_steps_whatever_they_need, "promise 4"),
        (sabotage.let_a_resend_revive_an_execution, "promise 5"),
        (sabotage.lease_for_a_minute, "promise 6"),
        (sabotage.fire_timeouts_without_a_drain, "timeouts"),
        (sabotage.ignore_caps, "caps"),
        (sabotage.leave_tokens_behind, "no key is left"),
        (sabotage.lose_the_replies_of_what_is_set_aside, "promise 3"),
        (sabotage.stop_only_the_first_page, "stopping"),
        (sabotage.end_without_the_on_failure_steps, "on failure"),
        (sabotage.tolerate_one_failure_more, "tolerated failures"),
        (sabotage.take_a_failed_delivery_for_done, "events"),
        (sabotage.grant_without_counting_the_holders, "limits"),
        (sabotage.keep_a_place_after_the_attempt, "limits"),
        (sabotage.start_a_due_time_under_any_id, "schedules"),
    ],
)
def test_broken_code_is_caught(break_the_code, rule, monkeypatch):
    with monkeypatch.context() as patches:
        break_the_code(patches.setattr)
        caught = next((each for each in map(simulate, range(1000)) if each.rule == rule), None)
    assert caught, f"No seed broke {rule}."
    assert simulate(caught.seed).rule is None


def test_a_failure_prints_its_seed_and_trace_and_exits_1(monkeypatch):
    sabotage.delete_before_the_commit(monkeypatch.setattr)
    seed = next(each.seed for each in map(simulate, SEEDS) if each.rule)

    result = CliRunner().invoke(main, ["--seed", str(seed)])

    assert result.exit_code == 1
    assert " deletes m" in result.output
    assert f"Seed {seed} broke promise 3" in result.output


def test_a_seed_replays_exactly_whatever_the_hash_seed():
    program = (
        "from tests.simulator.simulation import simulate\n"
        "for seed in range(25): print(simulate(seed, tell=True).story)"
    )
    other_process = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    stories = [simulate(seed, tell=True).story for seed in range(25)]
    assert other_process.stdout.splitlines() == "\n".join(stories).splitlines()

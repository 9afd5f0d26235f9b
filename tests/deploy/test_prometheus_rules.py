"""Prometheus's own tool evaluates the shipped rules on what /metrics really says."""

import subprocess
from collections import defaultdict

import pytest
import yaml

from callstep import Pipeline, PipelineSchedule, Unreachable
from callstep.core.committer import Committer
from callstep.core.pools import Pools
from callstep.runtime.notifier import LaneLimits
from callstep.runtime.receivers import Receiver
from callstep.runtime.transports import Transports
from callstep.server import create_app
from callstep.settings import Settings
from callstep.store import keys, open_store
from callstep.store.backend import Write
from callstep.store.codec import encode
from callstep.store.dead_letters import DeadLetter
from callstep.store.set_aside import SetAside
from callstep.times import DAY, HOUR, MINUTE
from tests.deploy.support import DEPLOY, program, run
from tests.support.rounds import worker_with
from tests.web.scenes import Stage, call, loop

RULES = DEPLOY / "prometheus-rules.yaml"
NIGHTLY = Pipeline("nightly", steps=[call("train")])


class Prometheus:
    """Scrapes two servers once a minute, as the stage's clock moves."""

    def __init__(self, folder):
        self.stage = Stage(Committer(open_store("sqlite:///:memory:"), Settings()))
        self.store, self._folder = self.stage.committer.store, folder
        self._client = create_app(self.stage.committer).test_client()
        self._series, self._minutes, self._checks = defaultdict(dict), 0, []

    def expect(self, *alerts, minutes=3, worker=True, up=1, **report):
        """Let minutes pass, after which exactly these alerts must be firing."""
        for _ in range(minutes):
            self.stage.now += MINUTE
            if worker:
                self.stage.worker(**report)
            lines = self.scrape().splitlines() if up else []
            for line in [f"up {up}", *(it for it in lines if not it.startswith("#"))]:
                series, _, value = line.rpartition(" ")
                self._series[series][self._minutes] = value
            self._minutes += 1
        self._checks.append(
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": f"{self._minutes - 1}m",
                "exp_samples": [{"labels": f'{{alertname="{it}"}}', "value": 1} for it in alerts],
            }
        )

    def scrape(self):
        return self._client.get("/metrics").text

    def evaluate(self):
        inputs = []
        for series, values in self._series.items():
            name, _, labels = series.removesuffix("}").partition("{")
            row = " ".join(values.get(minute, "stale") for minute in range(self._minutes))
            for server in "ab":
                named = f'{name}{{job="callstep",instance="{server}",{labels}}}'
                inputs.append({"series": named, "values": row})
        test = {"interval": "1m", "input_series": inputs, "promql_expr_test": self._checks}
        path = self._folder / "test.yaml"
        path.write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))
        assert "SUCCESS" in run(program("promtool"), "test", "rules", path)


@pytest.fixture
def prometheus(tmp_path):
    return Prometheus(tmp_path)


def test_nightly_alerts_after_26_hours_without_a_success_even_if_it_never_had_one(prometheus):
    stage, alert = prometheus.stage, "CallstepPipelineHasNotSucceeded"
    stage.store(NIGHTLY)
    stage.store(Pipeline("by-hand", steps=[call("train")]))
    for _ in ("never succeeded", "succeeded once"):
        stage.now += 26 * HOUR - 5 * MINUTE
        stage.reply(stage.start(NIGHTLY), "train", "Failed")
        prometheus.expect(minutes=5)
        prometheus.expect(alert, minutes=1)
        stage.reply(stage.start(NIGHTLY), "train")
    prometheus.expect(minutes=1)
    prometheus.evaluate()


def test_a_schedule_alerts_from_a_refused_start_until_one_succeeds(prometheus):
    stage, hourly = prometheus.stage, PipelineSchedule(rate=(1, "hour"))
    stage.store(Pipeline("report", steps=[call("train", pool="gpu")], schedules=[hourly]))
    prometheus.expect()
    stage.wait(0)
    prometheus.expect("CallstepScheduleIsFailing")
    Pools(stage.committer).set("gpu", 1)
    stage.wait(HOUR)
    prometheus.expect()
    prometheus.evaluate()


def test_each_fault_of_the_installation_fires_its_own_alert_and_no_other(prometheus):
    stage, store = prometheus.stage, prometheus.store
    prometheus.expect()
    prometheus.expect("CallstepIsDown", up=0)
    prometheus.expect("CallstepHasNoWorker", worker=False)
    prometheus.expect("CallstepRepliesAreNotRead", reply_queue_url="replies", drained_at=1)

    store.dead_letters.add([DeadLetter("id", stage.now, "It is no JSON.", "?")])
    prometheus.expect("CallstepHasNewDeadLetters")
    prometheus.expect(minutes=15)

    mark = encode(SetAside(since=stage.now, reason="Damaged."))
    store.backend.write([Write(put=[(keys.SET_ASIDE, "id", mark)])])
    prometheus.expect("CallstepExecutionIsSetAside")
    store.backend.write([Write(erase=[keys.SET_ASIDE])])

    stage.store(loop(101))
    stage.operations.start("loop")
    prometheus.expect(minutes=20)
    prometheus.expect("CallstepOutboxNeverEmpties", minutes=1)
    stage.wait(3 * DAY)
    prometheus.expect("CallstepStepHasWaitedThreeDays")
    prometheus.evaluate()


def test_a_receiver_alerts_when_events_wait_and_when_they_are_dropped(prometheus):
    def send(events):
        raise Unreachable("It answered HTTP 503.")

    stage = prometheus.stage
    worker, _ = worker_with(stage.committer, Transports(receivers=[Receiver("webhook-1", send)]))
    worker.notifier.limits = LaneLimits(count=1)
    execution = stage.start(NIGHTLY)
    worker.notifier.run_round()
    prometheus.expect(minutes=10)
    prometheus.expect("CallstepEventReceiverIsFailing", minutes=1)
    stage.reply(execution, "train")
    worker.notifier.run_round()
    prometheus.expect("CallstepEventsWereDropped")
    prometheus.evaluate()

    linted = subprocess.run(
        [program("promtool"), "check", "metrics"],
        input=prometheus.scrape(),
        capture_output=True,
        text=True,
    )
    assert (linted.returncode, linted.stderr) == (0, "")

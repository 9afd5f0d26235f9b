import re
from pathlib import Path

import attrs
import pytest
from prometheus_client.parser import text_string_to_metric_families

from callstep import Pipeline, PipelineSchedule, Unreachable
from callstep.aws.sqs import Received
from callstep.core.pipelines import Pipelines
from callstep.core.pools import Pools
from callstep.engine.selection import Selection
from callstep.messages import Reply, ReplyStatus
from callstep.runtime.maintenance import remove_expired
from callstep.runtime.notifier import LaneLimits
from callstep.runtime.receivers import Receiver
from callstep.runtime.reply_consumer import commit_replies
from callstep.runtime.transports import Transports
from callstep.server import create_app
from callstep.store import keys
from callstep.store.backend import Write
from callstep.store.workers import WorkerReport
from callstep.times import MINUTE, SECOND
from tests.support.rounds import worker_with
from tests.web.scenes import QUEUE, call, chain, fan
from tests.web.visiting import SECRET, Guest, with_keys

UNREAD = "callstep_reply_queue_unread_seconds"


def scraped(guest):
    return {
        " ".join([sample.name, *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(guest.open("/metrics").html)
        for sample in family.samples
    }


def test_an_empty_store_has_every_series_at_zero_and_the_manual_lists_them(stage, guest):
    assert set(scraped(guest).values()) == {0}
    stage.reply(stage.start(chain(1)), "s0")
    stage.committer.store.notifications.register(["webhook-1"], stage.now)
    Pools(stage.committer).set("gpu", 1)
    hourly = [PipelineSchedule(rate=(1, "hour"))]
    stage.store(Pipeline("failing", steps=[call("a", pool="absent")], schedules=hourly))
    stage.wait(0)
    figures = scraped(guest)
    manual = (Path(__file__).parents[2] / "docs/monitoring.md").read_text(encoding="utf-8")
    assert set(re.findall(r"callstep_\w+", manual)) == {name.split()[0] for name in figures}


def test_executions_steps_and_the_outbox_are_counted(stage, guest):
    stage.reply(stage.start(chain(2)), "s0", "Failed")
    id = stage.start(fan(3))
    stage.reply(id, "split")
    stage.now += MINUTE
    expected = {
        "callstep_executions Failed": 1,
        "callstep_executions Executing": 1,
        "callstep_steps_ended_total Succeeded": 1,
        "callstep_steps_ended_total Failed": 1,
        "callstep_steps_ended_total Blocked": 1,
        "callstep_steps_waiting": 3,
        "callstep_oldest_waiting_step_seconds": 60,
        "callstep_outbox_depth": 3,
    }
    figures = {name: it for name, it in scraped(guest).items() if it and "_pipeline_" not in name}
    assert figures == expected


def of_pipelines(guest):
    figures = scraped(guest).items()
    prefix = "callstep_pipeline_"
    return {name.removeprefix(prefix): it for name, it in figures if it and name.startswith(prefix)}


def test_a_pipelines_figures_survive_retention_and_go_with_the_pipeline(stage, guest):
    stage.start(fan(1))
    first, second = stage.start(chain(1)), stage.start(chain(1))
    stage.wait(MINUTE)
    stage.reply(first, "s0")
    succeeded_at = stage.now
    stage.wait(MINUTE)
    stage.reply(second, "s0", "Failed")
    stage.operations.update(second, description="A later commit does not count it again.")
    stage.committer.settings = attrs.evolve(stage.committer.settings, retention=MINUTE)
    stage.wait(8 * MINUTE)
    remove_expired(stage.committer)
    assert stage.committer.store.executions.count("chain") == 0
    of_fan = {"executions_active fan": 1, "without_success_seconds fan": 600}
    assert of_pipelines(guest) == of_fan | {
        "executions_ended_total chain Succeeded": 1,
        "executions_ended_total chain Failed": 1,
        "last_duration_seconds chain": 120,
        "last_success_timestamp_seconds chain": succeeded_at / SECOND,
        "without_success_seconds chain": 540,
    }
    Pipelines(stage.committer).delete("chain")
    stage.store(chain(1))
    assert of_pipelines(guest) == of_fan


def test_a_draft_or_a_few_chosen_steps_are_no_success_of_the_pipeline(stage, guest):
    stage.store(chain(2))
    draft = Pipelines(stage.committer).draft("chain", chain(1).definition())
    stage.reply(stage.start(chain(1), draft=draft), "s0")
    stage.reply(stage.start(chain(2), selection=Selection(steps=["s0"])), "s0")
    stage.committer.store.outcomes.note_earlier_successes(["chain"])
    assert of_pipelines(guest) == {"executions_ended_total chain Succeeded": 1}


def test_a_success_from_before_an_upgrade_is_found(stage, guest):
    stage.reply(stage.start(chain(1)), "s0")
    stage.committer.store.backend.write([Write(erase=[keys.outcomes("chain")])])
    stage.committer.store.outcomes.note_earlier_successes(["chain"])
    assert of_pipelines(guest) == {"last_success_timestamp_seconds chain": stage.now / SECOND}


def test_a_failing_receiver_shows_in_the_metrics_and_on_the_first_page(stage, guest):
    def send(events):
        raise Unreachable("It answered HTTP 503.")

    transports = Transports(receivers=[Receiver("webhook-1", send)])
    worker, calls = worker_with(stage.committer, transports)
    worker.notifier.limits = LaneLimits(count=1)
    stage.reply(stage.start(chain(1)), "s0")
    worker.notifier.run_round()
    calls.pop()()
    stage.now += MINUTE
    assert {name: it for name, it in scraped(guest).items() if "webhook-1" in name} == {
        "callstep_events_delivered_total webhook-1": 0,
        "callstep_events_dropped_total webhook-1": 1,
        "callstep_events_waiting webhook-1": 1,
        "callstep_oldest_waiting_event_seconds webhook-1": 60,
    }
    notice = "has been failing for 1 min, with 1 event waiting. It answered HTTP 503."
    assert notice in guest.open("/").html


def test_the_replies_of_several_workers_add_up(stage, guest):
    token = stage.operations.token_of(stage.start(chain(1)), "s0")
    body = Reply(token, ReplyStatus.SUCCEEDED).body()
    for worker, lag, text in [("a", 1500, body), ("b", 500, body), ("c", 0, "not JSON")]:
        message = Received(
            id=worker, receipt="", body=text, attribute=None, sent_at=stage.now - lag
        )
        report = WorkerReport(id=worker, host="h", pid=1, started_at=0, reported_at=stage.now)
        stage.committer.store.workers.report(
            report, commit_replies(stage.committer, [message]).counts
        )
    expected = {
        "callstep_replies_total accepted": 1,
        "callstep_replies_total repeated": 1,
        "callstep_reply_lag_seconds_count": 2,
        "callstep_reply_lag_seconds_sum": 2,
        "callstep_dead_letters": 1,
        "callstep_workers working": 3,
    }
    assert scraped(guest).items() >= expected.items()


def test_lag_grows_when_the_last_reader_has_died(stage, guest):
    stage.worker("old", reply_queue_url=QUEUE, drained_at=stage.now - MINUTE)
    stage.worker("new", reply_queue_url=QUEUE, drained_at=stage.now - SECOND)
    assert scraped(guest)[UNREAD] == 1
    stage.wait(MINUTE)
    stage.worker("without-a-queue", drained_at=stage.now)
    assert scraped(guest)[UNREAD] == 61


def test_lag_grows_when_a_reply_queue_has_never_been_read(stage, guest):
    stage.start(chain(1)), stage.wait(MINUTE)
    assert scraped(guest)[UNREAD] == 0
    stage.committer.settings = attrs.evolve(stage.committer.settings, reply_queue_url=QUEUE)
    assert scraped(guest)[UNREAD] == 60


def test_a_worker_that_reports_but_makes_no_progress_is_stalled(stage, guest):
    stage.worker(progress={"commit": stage.now - MINUTE})
    figures = scraped(guest)
    assert (figures["callstep_workers working"], figures["callstep_workers stalled"]) == (0, 1)


@pytest.mark.parametrize(
    ("auth", "status"),
    [
        (None, 401),
        (("viewer", "wrong"), 401),
        (("dana", f"{SECRET}-dana"), 401),
        (("viewer", f"{SECRET}-viewer"), 200),
    ],
)
def test_with_keys_a_scraper_gives_a_key_that_reads(committer, auth, status):
    client = create_app(committer, with_keys()).test_client()
    assert client.get("/metrics", auth=auth).status_code == status


def test_healthz_needs_no_key_and_no_worker(committer):
    page = Guest(create_app(committer, with_keys())).open("/healthz")
    assert (page.status, page.response.json) == (200, {"status": "ok", "workers": 0})

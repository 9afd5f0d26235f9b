import json
import socket

import boto3
import pytest

from callstep import CallbackStep, Pipeline
from callstep.core.committer import Committer
from callstep.core.current import EMBEDDED_FOLDER, open_embedded
from callstep.settings import Settings
from callstep.store import open_store
from tests.cli.support import callstep, data, report_worker, sales, started
from tests.support.processes import CALLSTEP, Process, RedisServer, eventually


@pytest.fixture
def healthy(here, own_redis, monkeypatch):
    monkeypatch.setenv("CALLSTEP_STORE_URL", own_redis.url)
    store = open_store(own_redis.url)
    yield Committer(store, Settings())
    store.close()


def failures(*flags):
    checks = data("doctor", *flags, code=1)["checks"]
    return " ".join(check["message"] for check in checks if check["result"] == "failed")


def test_a_real_worker_passes_both_checks_until_it_is_stopped(here, healthy, moto_server):
    replies = boto3.client("sqs").create_queue(QueueName="replies")["QueueUrl"]
    assert "None is alive" in failures()
    with Process([*CALLSTEP, "worker", "--reply-queue-url", replies], here / "log") as worker:
        worker.await_log("Working on")
        checks = data("doctor")["checks"]
        assert [(it["result"], it["subject"]) for it in checks] == [
            ("ok", "store"),
            ("ok", "worker"),
            ("ok", "queue"),
        ]
        assert "making progress" in callstep("doctor", "--worker").stdout
        worker.popen.terminate()
        eventually(lambda: not healthy.store.workers.alive(healthy.clock()))
    assert "No worker on" in failures("--worker")


def test_a_missing_queue_fails_unless_queues_are_left_out(healthy, moto_server):
    report_worker(healthy)
    missing = f"{moto_server}/123456789012/missing"
    started(healthy, Pipeline("p", steps=[CallbackStep("s", missing, {}, {})]))
    assert missing in failures()
    callstep("doctor", "--no-queues")
    boto3.client("sqs").create_queue(QueueName="missing")
    callstep("doctor")
    assert "is the reply queue and also a step's" in failures("--reply-queue-url", missing)


def test_a_redis_that_can_lose_executions_fails(here, redis_program):
    with RedisServer(here, durable=False, options=["--maxmemory-policy", "allkeys-lru"]) as redis:
        found = failures("--store-url", redis.url)
    assert "maxmemory-policy allkeys-lru" in found
    assert "appendonly no" in found


def test_a_redis_that_can_lose_executions_only_warns_if_the_url_accepts_that(here, shared_redis):
    checks = data("doctor", "--store-url", shared_redis.store_url, code=1)["checks"]
    [result] = [it["result"] for it in checks if "appendonly no" in it["message"]]
    assert result == "warning"


def test_a_store_that_is_down_fails_with_its_address(healthy, own_redis):
    own_redis.kill()
    assert f"127.0.0.1:{own_redis.port}" in failures()
    assert f"127.0.0.1:{own_redis.port}" in failures("--worker")


def test_what_a_worker_reports_fails_the_full_check_but_not_its_health(healthy):
    report_worker(healthy, host=socket.gethostname(), problems=["Waiting for queue jobs."])
    assert "w1: Waiting for queue jobs." in failures()
    callstep("doctor", "--worker")


def test_a_worker_that_is_alive_but_stalled_is_unhealthy_whatever_other_hosts_do(installed):
    report_worker(installed, id="far")
    assert "No worker on" in failures("--worker")
    stalled = {"commit": installed.clock() - 120_000}
    report_worker(installed, host=socket.gethostname(), progress=stalled)
    assert "no progress for 2 min" in failures("--worker")


def test_an_embedded_stores_queues_are_not_looked_for_on_aws(here):
    committer = open_embedded(EMBEDDED_FOLDER, Settings())
    report_worker(committer)
    started(committer, sales())
    committer.store.close()
    assert "queue" not in {check["subject"] for check in data("doctor")["checks"]}


def test_an_execution_that_is_set_aside_fails_and_show_says_why(installed):
    report_worker(installed)
    id = started(installed, sales())
    installed.store.set_aside.add(id, "A value is missing.", [], installed.clock())
    assert "A value is missing." in callstep("doctor", "--no-queues", code=1).output
    assert "Set aside since" in callstep("show", id).output
    assert data("show", id)["set_aside"] == "A value is missing."
    assert "Deleted" in callstep("delete", id).output


def test_a_delayed_reply_queue_fails_and_a_low_receive_count_warns(healthy, moto_server):
    report_worker(healthy)
    sqs = boto3.client("sqs")
    sqs.create_queue(QueueName="dead")

    def queue(name, receives, delay):
        dead = "arn:aws:sqs:us-east-1:123456789012:dead"
        policy = json.dumps({"deadLetterTargetArn": dead, "maxReceiveCount": receives})
        attributes = {"RedrivePolicy": policy, "DelaySeconds": str(delay)}
        return sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]

    steps = [CallbackStep("a", queue("few", 3, 0)), CallbackStep("b", queue("fine", 50, 9))]
    started(healthy, Pipeline("p", steps=steps))
    checks = data("doctor", "--reply-queue-url", queue("replies", 50, 9), code=1)["checks"]
    flagged = [
        (it["result"], it["message"].partition(",")[0].rpartition("/")[2])
        for it in checks
        if it["subject"] == "queue" and it["result"] != "ok"
    ]
    assert flagged == [
        ("warning", "replies has a maxReceiveCount of 50"),
        ("failed", "replies delays replies by 9 s"),
        ("warning", "few has a maxReceiveCount of 3"),
    ]


def test_events_that_no_worker_will_send_fail_it_and_lost_ones_are_a_warning(healthy, monkeypatch):
    def of_events(code):
        checks = data("doctor", "--no-queues", code=code)["checks"]
        return [f"{it['result']}: {it['message']}" for it in checks if it["subject"] == "events"]

    report_worker(healthy)
    monkeypatch.setenv("CALLSTEP_EVENTS_URL", "https://hooks.example.com/a")
    [unused] = of_events(code=0)
    assert unused.startswith("warning: CALLSTEP_EVENTS_URL is set here, but no worker has it.")

    notifications, now = healthy.store.notifications, healthy.clock()
    notifications.register(["webhook-1"], now - 600_000)
    started(healthy, sales())
    started(healthy, sales())
    notifications.distribute()
    notifications.trim("webhook-1", most=1, before=0, now=now)
    waiting, lost = of_events(code=1)
    assert waiting.startswith("failed: webhook-1 has 1 event waiting, and no running worker has it")
    assert lost.startswith("warning: webhook-1 (address 1 of CALLSTEP_EVENTS_URL) has lost 1 event")

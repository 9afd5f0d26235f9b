import json

import attrs
import boto3
import pytest

from callstep import (
    CacheConfig,
    CallbackStep,
    Conflict,
    CurrentItem,
    ForEachStep,
    JsonGet,
    Lambda,
    LambdaStep,
    StepRetryPolicy,
)
from callstep.aws.clients import Throttled, forget_clients
from callstep.core.committer import LEASE
from callstep.core.pipelines import Pipelines
from callstep.runtime import maintenance
from callstep.runtime.transports import Transports
from callstep.store.sqlite import SqliteBackend
from callstep.times import DAY
from tests.support.rounds import consume, send_outbox


@pytest.fixture
def sqs(mocked_aws):
    forget_clients()
    yield boto3.client("sqs")
    forget_clients()


def take(sqs, queue):
    return sqs.receive_message(
        QueueUrl=queue,
        MaxNumberOfMessages=10,
        MessageAttributeNames=["All"],
        MessageSystemAttributeNames=["All"],
    ).get("Messages", [])


def keys_in(store, namespace):
    if isinstance(store.backend, SqliteBackend):
        query = "SELECT key FROM callstep_fields UNION SELECT key FROM callstep_ranks"
        return {key for (key,) in store.backend._rows(query)}
    return {key.partition(":")[2] for key in store.backend._redis.keys(f"{namespace}:*")}


def test_request_has_sagemakers_four_keys_and_our_attribute(harness, sqs):
    queue = sqs.create_queue(QueueName="work")["QueueUrl"]
    execution = harness.start(queue=queue, timeout="PT1H", heartbeat_timeout="PT1M")
    send_outbox(harness.committer, Transports(reply_queue_url="https://replies"))
    [message] = take(sqs, queue)
    assert json.loads(message["Body"]) == {
        "token": harness.step(execution).attempts[0].token,
        "pipelineExecutionArn": "arn:aws:sagemaker:us-east-1:123456789012:pipeline/p"
        f"/execution/{execution}",
        "arguments": {},
        "status": "Executing",
    }
    assert json.loads(message["MessageAttributes"]["callstep"]["StringValue"]) == {
        "v": 1,
        "pipeline": "p",
        "step": "only",
        "handler": "only",
        "attempt": 1,
        "outputs": {"n": "Integer"},
        "replyQueueUrl": "https://replies",
        "replyGroup": harness.committer.store.id,
        "deadline": "2027-01-15T09:00:00.000Z",
        "heartbeatSeconds": 60,
        "stops": harness.now,
    }


def test_fifo_queue_drops_a_repeated_send_and_takes_a_deliberate_resend(harness, store, sqs):
    queue = sqs.create_queue(QueueName="w.fifo", Attributes={"FifoQueue": "true"})["QueueUrl"]
    execution = harness.start(queue=queue)
    held = store.outbox.claim(f"sqs:{queue}", harness.now, harness.now + LEASE, 10)
    Transports().perform(held)  # and the worker dies before it strikes the entry off
    harness.now += LEASE
    assert send_outbox(harness.committer, Transports()) == 1
    harness.operations.resend(execution, "only")
    send_outbox(harness.committer, Transports())
    token = harness.step(execution).attempts[0].token
    sent = [message["Attributes"] for message in take(sqs, queue)]
    assert [each["MessageDeduplicationId"] for each in sent] == [
        f"{token}-Executing",
        f"{token}-Executing-1",
    ]
    assert {each["MessageGroupId"] for each in sent} == {f"{token}-Executing"}


def test_request_over_the_queues_own_maximum_fails_alone(harness, sqs):
    queue = sqs.create_queue(QueueName="w", Attributes={"MaximumMessageSize": "1024"})["QueueUrl"]
    execution = harness.start(
        CallbackStep("big", queue, {"x": "x" * 2000}), CallbackStep("small", queue)
    )
    send_outbox(harness.committer, Transports())
    assert harness.step(execution, "big").status == "Failed"
    assert queue in harness.step(execution, "big").reason
    assert len(take(sqs, queue)) == 1


@pytest.mark.parametrize(
    ("content", "outcome"),
    [
        (b'\xef\xbb\xbf{"a": [9007199254740993]}\r\n', "9007199254740993"),
        (b'{"a": []}', "There is no [0]"),
        (b'{"a": [NaN]}', "NaN"),
        (b"a,b", "not valid JSON"),
        (None, "NoSuchKey"),
    ],
)
def test_json_get_reads_the_value_or_says_why_not(harness, sqs, content, outcome):
    (s3 := boto3.client("s3")).create_bucket(Bucket="lake")
    if content:
        s3.put_object(Bucket="lake", Key="k.json", Body=content)
    value = JsonGet(s3_uri="s3://lake/k.json", json_path="a[0]")
    execution = harness.start(CallbackStep("only", "q", {"v": value}))
    send_outbox(harness.committer, Transports())
    step = harness.step(execution)
    if outcome.isdigit():
        assert step.arguments == {"v": int(outcome)}
    else:
        assert (step.status, outcome in step.reason, "s3://lake/k.json" in step.reason) == (
            "Failed",
            True,
            True,
        )


@pytest.mark.parametrize(("policies", "attempts"), [([], 1), (["Step.THROTTLING"], 2)])
def test_throttled_function_is_retried_by_the_outbox_unless_a_policy_names_throttling(
    harness, policies, attempts
):
    calls = []

    def throttled(delivery):
        calls.append(delivery.request.token)
        raise Throttled("Too many.")

    retry = [StepRetryPolicy(policies)] if policies else []
    execution = harness.start(LambdaStep("only", Lambda("f"), retry_policies=retry))
    for _ in range(2):
        send_outbox(harness.committer, Transports(invoke=throttled), fire_timers=True)
        harness.now += LEASE
    assert (len(calls), len(set(calls)), len(harness.step(execution).attempts)) == (
        2,
        attempts,
        attempts,
    )


def test_cache_entries_go_a_day_after_they_expire_and_others_stay(harness, store, store_settings):
    steps = [
        CallbackStep(name, "q", cache_config=CacheConfig(True, expiry))
        for name, expiry in [("brief", "PT1H"), ("lasting", None)]
    ]
    execution = harness.start(*steps)
    consume(harness.committer, [harness.success(execution, step.name) for step in steps], list)

    def cached_after(span):
        harness.now += span
        maintenance.remove_expired(harness.committer)
        return {key.partition(":")[0] for key in store.backend.read_table("cache:p")}

    assert cached_after(DAY) == {"brief", "lasting"}
    assert cached_after(DAY) == {"lasting"}
    assert "cache-expiry" not in keys_in(store, store_settings.namespace)


def test_retention_spares_what_runs_or_is_young_and_deletion_leaves_no_key(
    harness, store, store_settings
):
    harness.committer.settings = attrs.evolve(store_settings, retention=DAY)
    store.notifications.register([], harness.now)  # As a worker with no receivers does.
    body = CallbackStep("each", "q", {"item": CurrentItem()}, cache_config=CacheConfig(True, "P9D"))
    old, young, running = (harness.start(ForEachStep("loop", [1], 1, [body])) for _ in range(3))
    consume(harness.committer, [harness.success(old, "each-0"), harness.message("?", "bad")], list)
    harness.now += DAY
    consume(harness.committer, [harness.success(young, "each-0")], list)
    harness.now += 1

    maintenance.remove_expired(harness.committer)
    assert {each.id for each in store.executions.scan()} == {young, running}
    assert store.dead_letters.count() == 0
    with pytest.raises(Conflict, match="running"):
        Pipelines(harness.committer).delete("p")

    harness.operations.stop(running)
    Pipelines(harness.committer).delete("p", request_token="t")
    harness.now += DAY
    maintenance.remove_expired(harness.committer)
    assert keys_in(store, store_settings.namespace) == {"meta", "counters", "receivers"}

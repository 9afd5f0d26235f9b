"""Webhooks, queues and buses, against a real HTTP server and moto."""

import base64
import json
import socket

import boto3
import pytest
from standardwebhooks import Webhook

from callstep import FailStep, InvalidInput, Pipeline, Unreachable
from callstep.aws.clients import Refused
from callstep.runtime.receivers import SlowDown, configured_receivers
from callstep.settings import Settings
from callstep.testing import run_pipeline
from tests.support.webhook import PATH, SECRET, webhook

QUEUE = "https://sqs.eu-west-1.amazonaws.com/123456789012/alerts"
BUS = "arn:aws:events:eu-west-1:123456789012:event-bus/default"


@pytest.fixture(scope="module")
def events():
    return run_pipeline(Pipeline("p", steps=[FailStep("no", "Zu groß.")])).events


def receivers(url, secret=SECRET, **options):
    return configured_receivers(Settings(events_url=url, events_secret=secret), **options)


def post(url, events, **options):
    [receiver] = receivers(url, **options)
    [error] = receiver.send(events[-1:])
    return error


def test_addresses_are_told_apart_and_named_without_their_secrets():
    hook = "https://hooks.example.com/123456789012/T0PSECRET?to=a,b"
    found = receivers(f"{hook},{QUEUE} , {BUS}\n{hook},")
    assert [each.name.partition("-")[0] for each in found] == ["webhook", "queue", "bus"]
    assert found[0].name == receivers(hook)[0].name != receivers(f"{hook}c")[0].name
    settings = Settings(events_url=hook, events_secret=SECRET)
    assert not any(word in repr([found, settings]) for word in ("T0PSECRET", "example", SECRET))


@pytest.mark.parametrize(
    "address",
    ["hooks.example.com/T0P", "file:///T0P", "https:///T0P", "https://h:T0P/", "https://h/T0Pé"],
)
def test_a_bad_address_is_refused_by_its_position(address):
    with pytest.raises(InvalidInput, match="CALLSTEP_EVENTS_URL: address 2 is not") as refusal:
        receivers(f"{BUS} {address}")
    assert "T0P" not in str(refusal.value)


@pytest.mark.parametrize("secret", [None, "c2hvcnQ=", "T0P! " * 20])
def test_only_a_webhook_needs_a_secret(secret):
    assert len(receivers(f"{QUEUE} {BUS}", secret)) == 2
    with pytest.raises(InvalidInput, match="Set CALLSTEP_EVENTS_SECRET"):
        receivers("https://hooks.example.com/a", secret)


def test_a_webhook_verifies_with_either_secret_of_a_rotation(events):
    newer = base64.b64encode(b"n" * 32).decode()
    with webhook() as hook:
        assert post(hook.url, events, secret=f"{SECRET} {newer}") is None
    [call] = hook.calls
    for secret in (SECRET, newer):
        assert Webhook(secret).verify(call.body, dict(call.headers)) == events[-1]
    assert call.headers["webhook-id"] == events[-1]["id"]


def test_a_user_in_the_url_becomes_basic_authentication(events):
    with webhook() as hook:
        assert post(hook.url.replace("//", "//me:p%40ss@") + "?k=1", events, secret="none") is None
    [call] = hook.calls
    assert base64.b64decode(call.headers["authorization"].removeprefix("Basic ")) == b"me:p@ss"
    assert (call.path, call.headers["webhook-signature"]) == (f"{PATH}?k=1", None)


@pytest.mark.parametrize("status", [301, 302, 307])
def test_a_redirect_is_not_followed(events, status):
    with webhook() as elsewhere, webhook(status, location=elsewhere.url) as hook:
        error = post(hook.url, events)
    assert str(error).startswith(f"It answered HTTP {status}. Redirects are not followed")
    assert elsewhere.calls == []


@pytest.mark.parametrize(
    ("status", "headers", "kind"),
    [(400, {}, Refused), (404, {}, Unreachable), (429, {"retry_after": "7"}, SlowDown)],
)
def test_an_answer_says_whether_the_event_or_the_receiver_is_at_fault(
    events, status, headers, kind
):
    with webhook(status, **headers) as hook:
        error = post(hook.url, events)
    assert (type(error), str(error)) == (kind, f"It answered HTTP {status}.")
    assert getattr(error, "pause", 7000) == 7000


def test_a_webhook_that_is_out_of_reach_is_described_without_its_url(events):
    with webhook() as hook, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refused = post(f"http://127.0.0.1:{closed.getsockname()[1]}{PATH}", events)
        hook.answering.clear()
        silent = post(hook.url, events, timeout=0.1)
    assert str(refused) == "It could not be reached: Connection refused."
    assert str(silent) == "It did not answer within 0.1 s."


def received(sqs, url):
    messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages", [])
    return [json.loads(message["Body"]) for message in messages]


def test_a_fifo_queue_gets_each_event_once_and_in_order(events, mocked_aws):
    sqs = boto3.client("sqs", "eu-west-1")
    url = sqs.create_queue(QueueName="a.fifo", Attributes={"FifoQueue": "true"})["QueueUrl"]
    [queue] = receivers(url)
    assert queue.send(events) == queue.send(events) == [None] * 3
    assert received(sqs, url) == events


def test_a_rule_written_for_sagemakers_events_matches_on_a_bus(events, mocked_aws):
    sqs, bridge = boto3.client("sqs", "eu-west-1"), boto3.client("events", "eu-west-1")
    url = sqs.create_queue(QueueName="failures")["QueueUrl"]
    pattern = {
        "source": ["aws.sagemaker", "callstep"],
        "detail-type": ["SageMaker Model Building Pipeline Execution Status Change"],
        "detail": {"currentPipelineExecutionStatus": ["Failed"]},
    }
    bridge.put_rule(Name="failed", EventPattern=json.dumps(pattern))
    target = {"Id": "q", "Arn": "arn:aws:sqs:eu-west-1:123456789012:failures"}
    bridge.put_targets(Rule="failed", Targets=[target])
    assert receivers(BUS)[0].send(events) == [None] * 3
    [matched] = received(sqs, url)
    assert (matched["detail"], matched["resources"]) == (
        events[-1]["detail"],
        events[-1]["resources"],
    )

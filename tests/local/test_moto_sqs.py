"""A user's own boto3 calls to the mock's queues."""

import hashlib
import http.client
import json
import secrets
from contextlib import closing
from urllib.parse import urlsplit

import boto3
import pytest
from botocore.exceptions import ClientError

from callstep.local.stack import running_stack
from tests.support.processes import eventually


@pytest.fixture(scope="module")
def sqs(tmp_path_factory):
    with running_stack([], tmp_path_factory.mktemp("embedded")):
        yield boto3.session.Session().client("sqs")


@pytest.fixture
def queue(sqs):
    return sqs.create_queue(QueueName=secrets.token_hex(4))["QueueUrl"]


def receive(sqs, queue, **options):
    answer = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10, **options)
    return answer.get("Messages", [])


def counts(sqs, queue):
    found = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["All"])["Attributes"]
    kinds = ("", "NotVisible", "Delayed")
    return [int(found[f"ApproximateNumberOfMessages{kind}"]) for kind in kinds]


def test_a_message_keeps_its_text_and_its_attributes_when_a_receive_leaves_some_out(sqs, queue):
    attributes = {
        "bytes": {"DataType": "Binary", "BinaryValue": b"\x00\xff"},
        "BinaryValue": {"DataType": "String", "StringValue": "é"},
    }
    sent = sqs.send_message(QueueUrl=queue, MessageBody="é 😀", MessageAttributes=attributes)
    [some] = receive(sqs, queue, MessageAttributeNames=["bytes"], VisibilityTimeout=0)
    [whole] = receive(sqs, queue, MessageAttributeNames=["All"], AttributeNames=["All"])
    assert some["MessageAttributes"] == {"bytes": attributes["bytes"]}
    assert (whole["Body"], whole["MessageAttributes"]) == ("é 😀", attributes)
    assert whole["MD5OfBody"] == hashlib.md5("é 😀".encode()).hexdigest()
    assert whole["MD5OfMessageAttributes"] == sent["MD5OfMessageAttributes"]
    assert whole["Attributes"]["ApproximateReceiveCount"] == "2"


def test_messages_are_delayed_hidden_released_and_deleted(sqs, queue):
    entries = [{"Id": name, "MessageBody": name} for name in ("one", "two", "later")]
    entries[-1]["DelaySeconds"] = 600
    sqs.send_message_batch(QueueUrl=queue, Entries=entries)
    one, two = (message["ReceiptHandle"] for message in receive(sqs, queue))
    assert counts(sqs, queue) == [0, 2, 1]
    sqs.change_message_visibility(QueueUrl=queue, ReceiptHandle=one, VisibilityTimeout=0)
    receipts = [{"Id": "two", "ReceiptHandle": two}, {"Id": "bad", "ReceiptHandle": "none"}]
    answer = sqs.delete_message_batch(QueueUrl=queue, Entries=receipts)
    sqs.delete_message(QueueUrl=queue, ReceiptHandle=two)
    assert answer["Successful"] == [{"Id": "two"}]
    assert [(it["Id"], it["SenderFault"]) for it in answer["Failed"]] == [("bad", True)]
    assert counts(sqs, queue) == [1, 0, 1]
    assert [message["Body"] for message in receive(sqs, queue)] == ["one"]


def test_a_message_past_its_retention_is_not_delivered(sqs, queue):
    sqs.set_queue_attributes(QueueUrl=queue, Attributes={"MessageRetentionPeriod": "1"})
    sqs.send_message(QueueUrl=queue, MessageBody="old")
    eventually(lambda: not receive(sqs, queue, VisibilityTimeout=0), 10)


def test_a_fifo_queue_drops_a_repeated_body_only_if_it_is_set_to(sqs):
    queue = sqs.create_queue(QueueName="a.fifo", Attributes={"FifoQueue": "true"})["QueueUrl"]
    message = {"QueueUrl": queue, "MessageBody": "same", "MessageGroupId": "group"}
    with pytest.raises(ClientError, match="ContentBasedDeduplication"):
        sqs.send_message(**message)
    sqs.set_queue_attributes(QueueUrl=queue, Attributes={"ContentBasedDeduplication": "true"})
    sqs.send_message(**message)
    sqs.send_message(**message)
    assert len(receive(sqs, queue)) == 1


def test_errors_are_the_clients_own_exceptions(sqs, queue):
    with pytest.raises(sqs.exceptions.ReceiptHandleIsInvalid):
        sqs.delete_message(QueueUrl=queue, ReceiptHandle="none")
    with pytest.raises(sqs.exceptions.EmptyBatchRequest):
        sqs.send_message_batch(QueueUrl=queue, Entries=[])


def test_another_mocked_service_can_send_to_a_queue(sqs, queue):
    s3 = boto3.session.Session().client("s3", "us-east-1")
    arn = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["QueueArn"])["Attributes"]
    rules = {"QueueConfigurations": [arn | {"Events": ["s3:ObjectCreated:*"]}]}
    s3.create_bucket(Bucket="uploads")
    s3.put_bucket_notification_configuration(Bucket="uploads", NotificationConfiguration=rules)
    s3.put_object(Bucket="uploads", Key="new.csv", Body=b"")
    assert any("new.csv" in message["Body"] for message in receive(sqs, queue))


def test_a_connection_serves_the_next_call_after_a_refused_one(sqs, queue):
    body = json.dumps({"QueueUrl": queue, "MessageBody": "text"})
    with closing(http.client.HTTPConnection(urlsplit(queue).netloc)) as connection:
        for extra, status in (({"Origin": "http://other.example"}, 403), ({}, 200)):
            connection.request("POST", "/", body, {"X-Amz-Target": "AmazonSQS.SendMessage"} | extra)
            answer = connection.getresponse()
            answer.read()
            assert (answer.status, answer.will_close) == (status, False)
    assert counts(sqs, queue) == [1, 0, 0]

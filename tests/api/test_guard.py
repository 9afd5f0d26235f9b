"""The one port of embedded mode."""

import json
import secrets
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import boto3
import pytest
from botocore import UNSIGNED
from botocore.config import Config

from callstep.local.gateway import Gateway
from callstep.local.http_server import serving
from callstep.server import create_app
from tests.api.support import create, refused, sagemaker


@pytest.fixture
def url(lone_committer, monkeypatch, tmp_path):
    front = Gateway("us-east-1", tmp_path / "s3", lambda key: create_app(lone_committer))
    with serving(front, 0) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        yield url
    front.clear()
    front.close()


@pytest.fixture
def bucket(url):
    name, s3 = f"bucket-{secrets.token_hex(4)}", boto3.resource("s3")
    s3.create_bucket(Bucket=name).put_object(Key="a/page.html", Body=b"<p>hello")
    yield name
    s3.Bucket(name).objects.delete()
    s3.Bucket(name).delete()


def test_sagemaker_is_ours_whether_signed_or_not(url, lone_committer):
    create(sagemaker(url), "signed")
    create(sagemaker(url, signature_version=UNSIGNED), "unsigned")
    assert [each.name for each in lone_committer.store.pipelines.all()] == ["signed", "unsigned"]


def test_objects_can_be_read_unsigned_and_cannot_run_scripts(url, bucket):
    presigned = boto3.client("s3").generate_presigned_url(
        "get_object", {"Bucket": bucket, "Key": "a/page.html"}
    )
    for address in (f"{url}/{bucket}/a/page.html", presigned):
        with urlopen(address) as response:
            assert response.read() == b"<p>hello"
            assert response.headers["Content-Security-Policy"] == "sandbox"
    anonymous = boto3.client("s3", config=Config(signature_version=UNSIGNED))
    assert anonymous.list_objects_v2(Bucket=bucket)["KeyCount"] == 1


def test_bucket_does_not_hide_a_page_of_its_name(url):
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="metrics")
    try:
        with urlopen(f"{url}/metrics") as response:
            assert b"callstep_" in response.read()
    finally:
        s3.delete_bucket(Bucket="metrics")


@pytest.mark.parametrize(
    "header", [{"Host": "rebound.example"}, {"Origin": "http://other.example"}]
)
@pytest.mark.parametrize("query", ["", "?AWSAccessKeyId=any&Signature=any"])
def test_other_sites_pages_cannot_reach_the_mock(url, bucket, header, query):
    with pytest.raises(HTTPError) as caught:
        urlopen(Request(f"{url}/{bucket}/a/page.html{query}", headers=header))
    assert json.load(caught.value)["__type"] == "AccessDeniedException"


@pytest.mark.parametrize("name", ["work", "work.fifo"])
def test_queue_is_made_on_first_use_and_is_one_in_every_region(url, name):
    fifo = {"MessageGroupId": "g", "MessageDeduplicationId": "d"} if "fifo" in name else {}
    boto3.client("sqs", region_name="eu-west-3").send_message(
        QueueUrl=f"https://sqs.eu-west-3.amazonaws.invalid/111122223333/{name}",
        MessageBody="hello",
        **fifo,
    )
    sqs = boto3.client("sqs", region_name="ap-south-1")
    received = sqs.receive_message(QueueUrl=sqs.get_queue_url(QueueName=name)["QueueUrl"])
    assert received["Messages"][0]["Body"] == "hello"


@pytest.mark.parametrize("name", ["work", "work.fifo"])
def test_queue_that_was_made_on_first_use_can_still_be_created(url, name):
    sqs = boto3.client("sqs")
    sqs.get_queue_url(QueueName=name)
    attributes = {"VisibilityTimeout": "900"} | ({"FifoQueue": "true"} if "fifo" in name else {})
    queue = sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]
    found = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["VisibilityTimeout"])
    assert found["Attributes"] == {"VisibilityTimeout": "900"}


def test_role_of_a_real_account_is_denied_and_a_mocked_one_is_found(url):
    assert boto3.client("sts").get_caller_identity()["Account"] == "123456789012"
    iam = boto3.client("iam")
    with refused("AccessDenied"):
        iam.get_role(RoleName="of-the-real-account")
    iam.create_role(RoleName="mocked", AssumeRolePolicyDocument="{}")
    assert iam.get_role(RoleName="mocked")["Role"]["RoleName"] == "mocked"
    iam.delete_role(RoleName="mocked")

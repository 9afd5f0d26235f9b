"""A served store, and boto3 clients that hold every response against botocore's model."""

import json
import re
import time
from contextlib import contextmanager

import attrs
import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from flask.testing import FlaskClient
from werkzeug.test import TestResponse

from callstep.server import create_app

ROLE = "arn:aws:iam::123456789012:role/unused"
QUEUE = "https://sqs.us-east-1.amazonaws.invalid/123456789012/work"
_WIRE_TYPES = {"string": str, "integer": int, "long": int, "timestamp": float, "list": list}


@attrs.define
class Clock:
    """Stands still, so that a test decides what is simultaneous."""

    now: int = attrs.Factory(lambda: int(time.time()) * 1000)

    def __call__(self):
        return self.now


def violations(shape, value, path=""):
    if shape.type_name == "structure":
        yield from (f"{path}.{name} is absent" for name in shape.required_members - value.keys())
        for name, member in value.items():
            yield from violations(shape.members[name], member, f"{path}.{name}")
        return
    limits = shape.metadata
    size = len(value) if isinstance(value, str | list) else value
    if type(value) is not _WIRE_TYPES[shape.type_name]:
        yield f"{path} is no {shape.type_name}"
    elif not limits.get("min", size) <= size <= limits.get("max", size):
        yield f"{path} has the size {size}"
    elif value not in limits.get("enum", [value]):
        yield f"{path} is {value}"
    elif "pattern" in limits and r"\p" not in limits["pattern"]:
        if not re.fullmatch(limits["pattern"], value, re.DOTALL):
            yield f"{path} does not match"
    elif isinstance(value, list):
        for item in value:
            yield from violations(shape.member, item, path)


def _hold_against_model(http_response, model, **_):
    if http_response.status_code == 200:
        assert list(violations(model.output_shape, json.loads(http_response.content))) == []


def sagemaker(url, key=("testing", "testing"), check_responses=True, service="sagemaker", **config):
    client = boto3.client(
        service,
        endpoint_url=url,
        aws_access_key_id=key[0],
        aws_secret_access_key=key[1],
        config=Config(**{"retries": {"total_max_attempts": 1}, **config}),
    )
    if check_responses:
        client.meta.events.register("after-call.*.*", _hold_against_model)
    return client


class _AmzResponse(TestResponse):
    is_json = True  # Flask does not know application/x-amz-json-1.1.


def raw_client(committer, access=None):
    """Flask's test client, for what boto3 would never send."""
    return FlaskClient(create_app(committer, access), _AmzResponse)


@contextmanager
def refused(code, *words):
    with pytest.raises(ClientError) as caught:
        yield
    error = caught.value.response["Error"]
    assert error["Code"] == code, error
    assert all(word in error["Message"] for word in words), error


def callback(name, outputs=None, arguments=None, **keys):
    declared = [{"OutputName": n, "OutputType": kind} for n, kind in (outputs or {}).items()]
    return {
        "Name": name,
        "Type": "Callback",
        "SqsQueueUrl": QUEUE,
        "Arguments": arguments or {},
        "OutputParameters": declared,
        **keys,
    }


def for_each(items, cap=None):
    body = [callback("work", arguments={"item": {"Get": "ForEach.CurrentItem"}})]
    arguments = {"IterableItems": items, "ForEachBody": body}
    return {
        "Name": "each",
        "Type": "ForEach",
        "Arguments": arguments | ({"MaxConcurrency": cap} if cap else {}),
    }


def definition(*steps, parameters=()):
    steps = steps or [callback("count", {"rows": "Integer"})]
    return json.dumps({"Version": "2020-12-01", "Parameters": parameters, "Steps": steps})


def create(api, name="sales", text=None, **options):
    return api.create_pipeline(
        PipelineName=name, PipelineDefinition=text or definition(), RoleArn=ROLE, **options
    )["PipelineArn"]


def start(api, name="sales", **options):
    return api.start_pipeline_execution(PipelineName=name, **options)["PipelineExecutionArn"]


def steps(api, arn):
    listed = api.list_pipeline_execution_steps(PipelineExecutionArn=arn)
    return {step["StepName"]: step for step in listed["PipelineExecutionSteps"]}


def token(api, arn, step="count"):
    return steps(api, arn)[step]["Metadata"]["Callback"]["CallbackToken"]


def status(api, arn):
    return api.describe_pipeline_execution(PipelineExecutionArn=arn)["PipelineExecutionStatus"]


def succeed(api, token, **outputs):
    pairs = [{"Name": name, "Value": value} for name, value in outputs.items()]
    return api.send_pipeline_execution_step_success(CallbackToken=token, OutputParameters=pairs)


def pages(call, **request):
    """Each page of a listing. The test may change things between two."""
    while True:
        page = call(**request)
        yield next(value for value in page.values() if isinstance(value, list))
        if "NextToken" not in page:
            return
        request["NextToken"] = page["NextToken"]


def column(name, call, **request):
    return [row[name] for page in pages(call, **request) for row in page]

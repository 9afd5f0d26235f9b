"""What goes on the wire, also what boto3 would never send."""

import http.client
import json

import pytest
from botocore.exceptions import ClientError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from callstep.api import shapes
from callstep.api.access import Access
from callstep.core.committer import Committer
from callstep.core.pipelines import Pipelines
from callstep.errors import InvalidInput
from callstep.local.http_server import serving
from callstep.server import create_app
from callstep.settings import Settings
from callstep.store import open_store
from tests.api.support import ROLE, create, definition, raw_client, refused, sagemaker, start

NEW = {"PipelineName": "sales", "RoleArn": ROLE, "ClientRequestToken": "t" * 32}


@pytest.fixture
def post(lone_committer):
    client = raw_client(lone_committer, Access(allowed_hosts=frozenset({"Callstep"})))

    def post(operation, body="", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        data = body if isinstance(body, str | bytes) else json.dumps(body)
        return client.post(
            "/", data=data, headers={"X-Amz-Target": f"SageMaker.{operation}"} | headers
        )

    return post


def test_every_pipeline_operation_of_the_model_is_served(post):
    model = sagemaker("http://127.0.0.1:9").meta.service_model
    for name in [name for name in model.operation_names if "Pipeline" in name]:
        assert post(name).json.get("__type") in (None, "ValidationException"), name


def test_other_operations_get_a_clear_error(lone_committer):
    with (
        serving(create_app(lone_committer), 0) as url,
        refused("UnknownOperationException", "Callstep", "ListTrainingJobs"),
    ):
        sagemaker(url).list_training_jobs()


@pytest.mark.parametrize(
    ("operation", "body", "cause"),
    [
        ("ListPipelines", "{", "not valid JSON"),
        ("ListPipelines", b"\xff\xff\xff", "not valid JSON"),
        ("ListPipelines", "[]", "must be an object"),
        pytest.param("ListPipelines", "[" * 1_000_000, "nested deeper", id="deep"),
        pytest.param("ListPipelines", '{"x":' * 70 + "1" + "}" * 70, "nested deeper", id="70"),
        ("ListPipelines", {"MaxResults": 101}, "MaxResults is 101, over SageMaker's limit of 100"),
        ("ListPipelines", {"MaxResults": 0}, "minimum of 1"),
        ("ListPipelines", {"MaxResults": True}, "whole number"),
        ("ListPipelines", {"SortBy": "Size"}, "one of Name, CreationTime"),
        ("ListPipelines", '{"CreatedAfter": NaN}', "CreatedAfter"),
        ("ListPipelines", {"CreatedAfter": "2027-01-05"}, "seconds since 1970"),
        ("DescribePipeline", {}, "needs PipelineName"),
        ("DescribePipeline", {"PipelineName": "a", "PipelineVersionId": 2**63}, "limit"),
        ("CreatePipeline", NEW | {"PipelineName": "a_b"}, "pattern"),
        ("CreatePipeline", NEW | {"PipelineName": "sales\n"}, "pattern"),
        ("CreatePipeline", NEW | {"PipelineName": "a" * 257}, "257 characters"),
        ("CreatePipeline", NEW | {"Tags": [{"Key": "k"}]}, "needs Tags[0].Value"),
        ("CreatePipeline", NEW | {"RoleArn": ROLE.replace("1", "\u0661")}, "pattern"),
        ("SendPipelineExecutionStepSuccess", {"CallbackToken": "short"}, "minimum of 10"),
    ],
)
def test_malformed_request_is_refused_with_its_cause(post, operation, body, cause):
    response = post(operation, body)
    assert (response.status_code, response.json["__type"]) == (400, "ValidationException")
    assert cause in response.json["Message"]


def test_no_pattern_of_the_model_backtracks_without_end(post):
    """An exponential match would meet the test's timeout."""
    spaces = NEW | {"PipelineDefinition": " \n\r\t" * 250_000 + "\u2028"}
    assert "not valid JSON" in post("CreatePipeline", spaces).json["Message"]
    dashes = "arn:aws:sagemaker::aws:pipeline/" + "a-" * 1000 + "!"
    assert "pattern" in post("DescribePipeline", {"PipelineName": dashes}).json["Message"]


def test_large_body_is_taken_only_for_its_definition(post):
    large = json.loads(definition()) | {"Metadata": {"note": '"' * 2**21}}
    assert (
        post("CreatePipeline", NEW | {"PipelineDefinition": json.dumps(large)}).status_code == 200
    )
    assert "Apart from its definition" in post("CreatePipeline", "[]," * 2**21).json["Message"]


def values_like(shape, known):
    """Values near what the shape asks for, so that they get past its check as often as not."""
    if shape.type == "structure":
        members = {name: values_like(it, known) for name, it in shape.members.items()}
        required = {name: members.pop(name) for name in shape.required}
        return st.fixed_dictionaries(required, optional=members)
    if shape.item:
        return st.lists(values_like(shape.item, known), min_size=int(shape.least > 0), max_size=2)
    if shape.type != "string":
        return st.sampled_from([1, 2, 50, 2**31 - 1])
    fitting = []
    for text in [*shape.choices, *known, "", "\ud800", "a\x00", "t" * 32, "0123456789", ROLE]:
        wrapped = shapes.Shape("structure", 0, 0, None, (), {"it": shape}, (), None)
        try:
            fitting.append(shapes.checked(wrapped, {"it": text}, strict=True)["it"])
        except InvalidInput:
            continue
    return st.sampled_from(fitting or ["x"])


@settings(max_examples=400, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_no_request_is_an_internal_failure(post, data):
    arn = post("CreatePipeline", NEW | {"PipelineDefinition": definition()}).json["PipelineArn"]
    started = post("StartPipelineExecution", NEW).json["PipelineExecutionArn"]
    name = data.draw(st.sampled_from(sorted(shapes.operations())))
    known = ["sales", "count", arn, started, definition()]
    request = data.draw(values_like(shapes.operations()[name].input, known))
    request.pop("PipelineDefinitionS3Location", None)
    assert post(name, request).status_code in (200, 400)


def test_oversized_body_is_refused_before_it_is_sent(lone_committer):
    with serving(create_app(lone_committer), 0) as url:
        connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
        headers = {"X-Amz-Target": "SageMaker.ListPipelines", "Content-Length": str(5 * 2**20)}
        connection.request("POST", "/", headers=headers)
        response = connection.getresponse()
        assert response.status == 413
        assert "5,242,880 bytes" in json.load(response)["Message"]
        del headers["Content-Length"]
        connection.request("POST", "/", iter([b" " * 2**20] * 5), headers)
        assert connection.getresponse().status == 413


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:8080"},
        {"Host": "127.0.0.1.example"},
        {"Host": "[::1"},
        {"Origin": "https://other.example"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "script"},
    ],
)
def test_without_keys_other_sites_pages_are_refused(post, headers):
    response = post("ListPipelines", **headers)
    assert (response.status_code, response.json["__type"]) == (403, "AccessDeniedException")


@pytest.mark.parametrize("host", ["localhost:80", "127.0.0.1:8080", "[::1]:1", "callstep:8080"])
def test_without_keys_our_own_pages_are_let_in(post, host):
    assert post("ListPipelines", Host=host, Origin=f"http://{host}").status_code == 200


def test_unexpected_error_is_logged_and_not_shown(post, monkeypatch, caplog):
    monkeypatch.setattr(Pipelines, "get", lambda *_: {}["private detail"])
    response = post("DescribePipeline", {"PipelineName": "sales"})
    assert (response.status_code, response.json["__type"]) == (500, "InternalFailure")
    assert "private detail" in caplog.text
    assert "private detail" not in response.text


def test_store_that_is_down_is_a_503_that_boto3_retries(own_redis):
    store = open_store(own_redis.url)
    with serving(create_app(Committer(store, Settings())), 0) as url:
        create(sagemaker(url))
        own_redis.kill()
        with pytest.raises(ClientError) as caught:
            start(sagemaker(url))
        assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] == 503

        def revive(attempts, **_):
            if attempts == 1:
                own_redis.start()

        patient = sagemaker(url, retries={"mode": "standard", "total_max_attempts": 5})
        patient.meta.events.register_first("needs-retry.sagemaker", revive)
        started = patient.start_pipeline_execution(PipelineName="sales")
        assert started["ResponseMetadata"]["RetryAttempts"] >= 1
    store.close()

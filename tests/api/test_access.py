import json
import logging
import time

import boto3
import pytest
from botocore import UNSIGNED
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from callstep.api import shapes
from callstep.api.access import Access, GuessLimiter, Key, Keys, Role, require_private
from callstep.errors import InvalidInput
from callstep.local.http_server import serving
from callstep.server import create_app
from callstep.times import MINUTE
from tests.api.support import (
    create,
    raw_client,
    refused,
    sagemaker,
    start,
    status,
    steps,
    succeed,
    token,
)

SECRET = "0123456789abcdef0123"
KEYS = Keys(Key(role.value, SECRET + role, role) for role in Role)
AWS_CREDENTIALS = ("ASIAOFSOMEROLE", "which the server cannot know")


def key(role):
    return role, SECRET + role


def signed(operation, role="admin", body="{}", url="http://callstep.example/", service="sagemaker"):
    """A request as botocore signs it, in the arguments of Flask's test client."""
    headers = {"X-Amz-Target": f"SageMaker.{operation}"} if operation else {}
    request = AWSRequest("POST", url, headers | {"X-Note": " two   words "}, body)
    SigV4Auth(Credentials(*key(role)), service, "eu-west-3").add_auth(request)
    return {"path": url, "data": body, "headers": dict(request.headers)}


@pytest.fixture
def client(lone_committer):
    return raw_client(lone_committer, Access(keys=KEYS))


@pytest.mark.parametrize("role", Role)
def test_each_role_may_call_its_own_operations_only(client, role):
    everything = set(shapes.operations())
    let_in = {name for name in everything if client.post(**signed(name, role)).status_code != 403}
    own = {"reply": ("Send",), "read": ("Describe", "List"), "admin": ("",)}[role]
    assert let_in == {name for name in everything if name.startswith(own)}


def test_reader_sees_no_token_and_replier_is_named_in_the_history(serve, store, caplog):
    caplog.set_level(logging.DEBUG, "callstep")
    url = serve(Access(keys=KEYS))
    admin, reader, replier = (sagemaker(url, key(role)) for role in ("admin", "read", "reply"))
    create(admin)
    arn = start(admin)
    live = token(admin, arn)
    assert steps(reader, arn)["count"]["StepStatus"] == "Executing"
    assert live not in str(steps(reader, arn))
    with refused("AccessDeniedException", "role 'read'"):
        succeed(reader, live)
    succeed(replier, live, rows="1")
    assert store.executions.read(arn[-12:], ["count"])[1]["count"].attempts[0].sender == "reply"
    assert "Key 'admin' called StartPipelineExecution" in caplog.text
    logged = str([vars(record) for record in caplog.records if record.name == "callstep"])
    assert live not in logged
    assert SECRET not in logged


def test_strangers_are_told_what_is_wrong(lone_committer):
    with serving(create_app(lone_committer, Access(keys=KEYS)), 0) as url:
        with refused("MissingAuthenticationTokenException"):
            sagemaker(url, signature_version=UNSIGNED).list_pipelines()
        with refused("InvalidSignatureException", "secret"):
            sagemaker(url, ("admin", SECRET)).list_pipelines()
        with refused("UnrecognizedClientException", "--token-replies"):
            succeed(sagemaker(url, AWS_CREDENTIALS), "0123456789")
        with refused("AccessDenied"):
            boto3.client("iam", endpoint_url=url).get_role(RoleName="any")


def test_signature_covers_the_body_the_operation_the_host_and_the_query(client):
    request = signed("ListPipelines", url="http://callstep.example/?b=2&a=1&a-b=")
    assert client.post(**request).status_code == 200
    retargeted = request["headers"] | {"X-Amz-Target": "SageMaker.DeletePipeline"}
    for change in (
        {"data": json.dumps({"MaxResults": 1})},
        {"headers": retargeted},
        {"path": request["path"].replace("callstep", "other")},
        {"path": "http://callstep.example/"},
        {"headers": request["headers"] | {"X-Amz-Date": "20271399T000000Z"}},
        signed("ListPipelines", service="s3"),
    ):
        assert client.post(**request | change).json["__type"] == "InvalidSignatureException"


def test_operation_must_be_among_what_is_signed(client):
    request = signed(None)
    request["headers"]["X-Amz-Target"] = "SageMaker.ListPipelines"
    assert client.post(**request).json["__type"] == "IncompleteSignatureException"


@pytest.mark.parametrize(("minutes", "code"), [(-7, 403), (-3, 200), (3, 200), (7, 403)])
def test_clocks_may_differ_by_five_minutes(client, lone_committer, minutes, code):
    lone_committer.clock = lambda: int(time.time() * 1000) + minutes * MINUTE
    assert client.post(**signed("ListPipelines")).status_code == code


def test_token_is_the_credential_of_a_reply_and_of_nothing_else(serve):
    url = serve(Access(keys=KEYS, token_replies=True))
    admin, outsider = sagemaker(url, key("admin")), sagemaker(url, AWS_CREDENTIALS)
    create(admin)
    first, second = start(admin), start(admin)
    succeed(outsider, token(admin, first))
    unsigned = sagemaker(url, signature_version=UNSIGNED)
    unsigned.send_pipeline_execution_step_failure(CallbackToken=token(admin, second))
    assert [status(admin, arn) for arn in (first, second)] == ["Succeeded", "Failed"]
    with refused("UnrecognizedClientException"):
        status(outsider, first)
    with refused("InvalidSignatureException"):
        succeed(sagemaker(url, ("admin", SECRET)), "0123456789")


def test_guessing_tokens_is_throttled_for_that_address_only(lone_committer):
    client = raw_client(lone_committer, Access(keys=KEYS, token_replies=True))
    body = json.dumps({"CallbackToken": "0123456789"})
    reply = "SendPipelineExecutionStepSuccess"

    def guess(address):
        headers = {"X-Amz-Target": f"SageMaker.{reply}"}
        return client.post("/", data=body, headers=headers, environ_base={"REMOTE_ADDR": address})

    codes = [guess("127.0.0.1").json["__type"] for _ in range(60)]
    assert codes[:20] == ["ResourceNotFound"] * 20
    assert codes.count("ThrottlingException") > 20
    assert guess("127.0.0.2").status_code == 400
    assert client.post(**signed(reply, "reply", body)).status_code == 400


def test_limiter_forgives_with_time_and_takes_an_ipv6_network_as_one_client():
    now = 0.0
    limiter = GuessLimiter(burst=2, seconds_each=10, clock=lambda: now)
    limiter.wrong("2001:db8::1")
    assert limiter.wait("2001:db8::1") == 0
    limiter.wrong("2001:db8::2")
    assert [limiter.wait(it) for it in ("2001:db8::3", "2001:db8:1::1")] == [10, 0]
    now = 10
    assert limiter.wait("2001:db8::3") == 0


def test_keys_file_loads_as_editors_save_it(tmp_path):
    text = f'[keys.ci]\r\nsecret = "{SECRET}"\r\nrole = "Admin"\r\n'
    (tmp_path / "keys.toml").write_bytes(text.encode("utf-8-sig"))
    keys = Keys.load(tmp_path / "keys.toml")
    assert keys.sign_in("ci", SECRET).role is Role.ADMIN
    assert SECRET not in repr(keys.get("ci"))
    wrong = [("ci", SECRET + "x"), ("ci", "\ud800"), ("nobody", ""), ("nobody", SECRET)]
    assert [keys.sign_in(*each) for each in wrong] == [None] * 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "Cannot read"),
        ("", r"\[keys.KEY_ID\]"),
        (f"[keys.ci]\nsecret = {SECRET}", "not valid TOML"),
        (f'[key.ci]\nsecret = "{SECRET}"\nrole = "read"', r"\[keys.KEY_ID\]"),
        (f'[keys.ci]\nsecret = "{SECRET}"', "'role'"),
        (f'[keys.a.b]\nsecret = "{SECRET}"\nrole = "read"', "needs quotes"),
        (f'[keys."a/b"]\nsecret = "{SECRET}"\nrole = "read"', "must be named"),
        (f'[keys.ci]\nsecret = "{SECRET}"\nrole = "{SECRET}"', "reply, read, admin"),
        ('[keys.ci]\nsecret = ""\nrole = "read"', "needs a secret"),
    ],
)
def test_faulty_keys_file_is_explained_without_its_secret(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "keys.toml").write_text(text)
    with pytest.raises(InvalidInput, match=cause) as caught:
        Keys.load(tmp_path / "keys.toml")
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("is_owner", "accepted"), [(True, [0o400, 0o600]), (False, [0o400, 0o600, 0o440, 0o640])]
)
def test_keys_file_must_be_closed_to_other_users(tmp_path, is_owner, accepted):
    (path := tmp_path / "keys.toml").touch()
    user = path.stat().st_uid + (not is_owner)
    for mode in (0o400, 0o600, 0o440, 0o640, 0o620, 0o604, 0o602, 0o444, 0o666):
        path.chmod(mode)
        if mode in accepted:
            require_private(path, user)
        else:
            with pytest.raises(InvalidInput, match="run: chmod" if is_owner else "run: chown"):
                require_private(path, user)

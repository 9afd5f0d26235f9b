"""A secret's value reaches its handler, and nothing that is stored, sent or shown."""

import base64
import io
import json
import logging
import shlex
from urllib.parse import quote, quote_plus

import boto3
import pydantic
import pytest

from callstep import (
    ApprovalStep,
    CacheConfig,
    CallbackStep,
    CeleryStep,
    ConditionEquals,
    ConditionStep,
    FailStep,
    ForEachStep,
    JobStep,
    Join,
    Lambda,
    LambdaStep,
    OneOf,
    ParameterString,
    Pipeline,
    Secret,
    embedded,
)
from callstep.artifacts import Artifact
from callstep.definition.compiler import check_definition
from callstep.definition.values import load_value
from callstep.errors import DefinitionError, InvalidInput
from callstep.handlers import Context, Handler, for_lambda, secret_masks
from callstep.handlers.child_messages import ChildSetup
from callstep.handlers.code_snapshot import CodeSnapshot
from callstep.handlers.context import NamedFailure
from callstep.handlers.job_log import JobLog
from callstep.handlers.secret_reader import SecretReader
from callstep.messages import Request
from callstep.testing import Kit, run_pipeline
from tests.handlers.playing import eventually, lambda_event, request

QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/work"
VALUE = "Zq7 x/'w\"é\\9+Kv4"
DB = Secret("env:DB")
ASKED = {"arguments": {"password": DB.expr}, "secrets": [["password", "env:DB"]]}


@pytest.fixture(autouse=True)
def nothing_is_masked_afterwards():
    yield
    secret_masks.forget(list(secret_masks._known))


def run_with(function, value=VALUE, **inputs):
    work = Handler(function, name="work", queue=QUEUE)
    pipeline = Pipeline("p", steps=[work.step(inputs=inputs or {"password": DB})])
    return run_pipeline(pipeline, handlers=[work], secrets={"env:DB": value})["work"]


def read(reference, *patterns):
    return SecretReader(patterns).read(request("f", secrets=[["it", reference]]))[reference]


def test_the_handler_gets_the_value_and_the_step_keeps_the_reference():
    got = []
    inputs = {"password": DB, "more": {"all": [1, DB]}}
    step = run_with(lambda password, more: got.append((password, more)), **inputs)
    assert got == [(VALUE, {"all": [1, VALUE]})]
    assert step.arguments["password"] == {"Callstep:Secret": "env:DB"}
    assert load_value(step.arguments) == inputs


def test_data_that_looks_like_a_secret_stays_data():
    got = []
    give = Handler(lambda: {"it": DB.expr}, name="give", queue=QUEUE, outputs={"it": dict})

    def take(output: dict, parameter: dict, real: str):
        got.append((output, parameter, real))

    text, first, taker = ParameterString("Text"), give.step(), Handler(take, queue=QUEUE)
    second = taker.step(inputs={"output": first.out.it, "parameter": text, "real": DB})
    pipeline = Pipeline("p", parameters=[text], steps=[first, second])
    given = {"Text": json.dumps(DB.expr)}
    run_pipeline(pipeline, given, handlers=[give, taker], secrets={"env:DB": VALUE})
    assert got == [(DB.expr, DB.expr, VALUE)]


@pytest.mark.parametrize(
    "step",
    [
        CallbackStep("a", QUEUE, {"url": Join(values=["postgres://me:", DB])}),
        CallbackStep("a", QUEUE, {"it": OneOf([DB], "x")}),
        CallbackStep("a", DB),
        ConditionStep("a", conditions=[ConditionEquals(DB, "x")]),
        FailStep("a", error_message=DB),
        ForEachStep("a", iterable_items=[DB], for_each_body=[CallbackStep("b", QUEUE)]),
        LambdaStep("a", Lambda("f"), inputs={"it": DB}),
        CeleryStep("a", "task", {"it": DB}),
        ApprovalStep("a", {"it": DB}),
        JobStep("a", "Processing", {"Environment": {"IT": DB}}),
    ],
)
def test_a_secret_that_no_handler_would_read_is_a_definition_error(step):
    with pytest.raises(DefinitionError, match="uses a Secret where it cannot be read"):
        check_definition("p", Pipeline("p", steps=[step]).definition())


@pytest.mark.parametrize("reference", ["hunter2", "env:", "file:/a/../hunter2", 7])
def test_a_faulty_reference_is_refused_and_not_repeated(reference):
    step = CallbackStep("a", QUEUE, {"it": {"Callstep:Secret": reference}})
    for define in (lambda: Secret(reference), Pipeline("p", steps=[step]).definition):
        with pytest.raises(DefinitionError, match="Secret") as raised:
            check_definition("p", define())
        assert "hunter2" not in str(raised.value)


def test_sagemaker_would_refuse_a_secret():
    definition = Pipeline("p", steps=[CallbackStep("a", QUEUE, {"it": DB})]).definition()
    with pytest.raises(DefinitionError, match="a Secret, which is Callstep's own"):
        check_definition("p", definition, aws=True)


def test_a_request_with_secrets_has_a_format_that_older_handlers_refuse():
    asked = request("f", **ASKED)
    assert json.loads(asked.attribute())["v"] == 3
    assert Request.parse(asked.body(), asked.attribute()) == asked
    with pytest.raises(InvalidInput, match="needs keys and a reference"):
        Request.parse(asked.body(), '{"secrets": [3]}')


def test_only_what_a_pattern_allows_is_read(monkeypatch):
    monkeypatch.setenv("DB_MAIN", "one")
    assert read("env:DB_MAIN", "env:DB_*") == "one"
    for patterns in [(), ("env:db_*",), ("env:DB",), ("aws:*", "file:*")]:
        with pytest.raises(NamedFailure, match=r"may not read secret .*--allow-secret"):
            read("env:DB_MAIN", *patterns)
    with pytest.raises(NamedFailure, match="is not set"):
        read("env:DB_OTHER", "env:DB_*")
    with pytest.raises(InvalidInput, match="not a pattern of secrets"):
        SecretReader(["*"])


def test_a_file_pattern_holds_against_dots_and_links(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (data := tmp_path / "open" / "..data").mkdir(parents=True)
    (data / "db").write_text("inside\n")
    (tmp_path / "opener").write_text("outside")
    (tmp_path / "open" / "db").symlink_to("..data/db")  # As Kubernetes mounts a secret.
    (tmp_path / "open" / "out").symlink_to(tmp_path / "opener")
    (tmp_path / "open" / "up").symlink_to(tmp_path)
    pattern = f"file:{tmp_path}/open/*"
    assert read("file:open/db", pattern) == read("file:open/db", "file:open/d*") == "inside"
    for name in ("open/../opener", "open/out", "open/up/opener", "opener"):
        with pytest.raises(NamedFailure, match="may not"):
            read(f"file:{tmp_path}/{name}", pattern)
    assert read("file:open/out", "file:open/out") == "outside"


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no such regular file"), (b"\xff", "not UTF-8"), (b"x" * 70_000, "over 65,536 bytes")],
    ids=["missing", "binary", "large"],
)
def test_a_file_that_holds_no_secret_is_explained(tmp_path, content, message):
    if content:
        (tmp_path / "it").write_bytes(content)
    with pytest.raises(NamedFailure, match=message):
        read(f"file:{tmp_path}/it", f"file:{tmp_path}/*")


def test_secrets_manager_is_read_by_name_or_in_the_region_of_an_arn(player):
    def create(region, value):
        manager = boto3.session.Session().client("secretsmanager", region)
        return manager.create_secret(Name="prod/db", SecretString=value)["ARN"]

    create("us-east-1", "near")
    assert read("aws:prod/db", "aws:prod/*") == "near"
    assert read(f"aws:{create('eu-west-1', 'far')}", "aws:arn:*") == "far"
    with pytest.raises(NamedFailure, match="ResourceNotFoundException"):
        read("aws:prod/other", "aws:prod/*")


@pytest.mark.parametrize(
    "write",
    [
        *(str, repr, ascii, json.dumps, quote, quote_plus, shlex.quote),
        lambda it: repr(it.encode()),
        lambda it: json.dumps(repr({"password": it})),
        lambda it: base64.b64encode(it.encode()).decode(),
        lambda it: f"{it[:7]}...{it[-7:]}",
    ],
)
def test_a_reason_and_the_hosts_output_have_no_form_of_the_value(write, capsys, caplog):
    def work(password):
        print(write(password))
        raise ValueError(f"refused {write(password)}")

    step = run_with(work)
    for text in (step.reason, capsys.readouterr().out, caplog.text):
        assert "<secret>" in text
        assert not any(piece in text for piece in ("Zq7", "Kv4", "WnE3"))


@pytest.mark.parametrize(
    ("value", "part"),
    [
        ("-----BEGIN-----\r\nMIIEvQ\r\n-----END-----", "MIIEvQ"),
        ('{"user": "me", "password": "p4s"}', "p4s"),
        ("postgres://me:p%40ss@db/sales", "p@ss"),
        ("secret", "secret"),
        ("https://hooks.invalid/services/T0/B0/Zq7", "/services/T0/B0/Zq7"),
        ("https://api.invalid/v1?day=3&code=Zq7", "/v1?day=3&code=Zq7"),
        ('{"url": "https://api.invalid/bot/Zq7Zq7Zq7Zq7Zq7Zq7/send"}', "Zq7Zq7Zq7Zq7Zq7Zq7"),
        ("https://Zq7Zq7Zq7Zq7Zq7Zq7@git.invalid/repo", "Zq7Zq7Zq7Zq7Zq7Zq7"),
        ("https://blob.invalid/a?sig=Zq7%2BKv4&sp=r", "Zq7+Kv4"),
        ("USER=me\nDB_PASSWORD=Zq7&Kv4\nPORT=1", "Zq7&Kv4"),
        ("[default]\naws_secret_access_key = Zq7/Kv4", "Zq7/Kv4"),
        ('user: me\ntoken: "Zq7 Kv4"', "Zq7 Kv4"),
        ("AccountName=me;AccountKey=Zq7Kv4==;Suffix=net", "Zq7Kv4=="),
        ("host=db password='Zq7 Kv4' port=1", "Zq7 Kv4"),
    ],
)
def test_the_parts_of_a_value_are_masked_too(value, part):
    def work(password):
        raise ValueError(f"it was {part}")

    assert run_with(work, value).reason.endswith("it was <secret>")


def test_the_harmless_parts_of_a_value_stay_readable():
    secret_masks.remember("REGION=eu-west-1\nURL=https://hooks.invalid/services/Zq7")
    assert secret_masks.masked(text := "services of hooks.invalid in eu-west-1") == text


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_password_is_masked_in_a_basic_login(user):
    secret_masks.remember(VALUE)
    header = base64.b64encode(f"{user}:{VALUE}".encode()).decode()
    before, after = secret_masks.masked(header).split("<secret>")
    assert len(before) <= 6
    assert len(after.rstrip("=")) <= 1


@pytest.mark.parametrize(
    ("kind", "expected"),
    [(pydantic.SecretStr, "1234"), (pydantic.SecretBytes, b"1234"), (pydantic.Secret[int], 1234)],
)
def test_an_input_converts_to_pydantics_secret_types(kind, expected):
    got = []

    class Login(pydantic.BaseModel):
        password: kind

    def work(password: kind, login: Login):
        got.extend(it.get_secret_value() for it in (password, login.password))

    run_with(work, "1234", password=DB, login={"password": DB})
    assert got == [expected, expected]


def test_a_secret_field_of_a_model_is_refused_and_not_passed_on_as_stars():
    class Login(pydantic.BaseModel):
        password: pydantic.SecretStr

    step = run_with(lambda password: {"login": Login(password="made up")})
    assert "Output 'login'['password'] is a SecretStr" in step.reason


def test_a_value_that_does_not_convert_is_not_shown():
    class Login(pydantic.BaseModel):
        port: int

    def by_annotation(password: int): ...

    def by_pydantic(password):
        Login(port=password)

    for work in (by_annotation, by_pydantic, lambda password: password):
        step = run_with(work, "Zq7" + "".join(map(str, range(100))) + "Kv4")
        assert step.status == "Failed"
        assert not any(piece in step.reason for piece in ("Zq7", "Kv4", "10111213"))


@pytest.mark.parametrize("size", [1, 2, 5, 1000])
def test_a_value_is_masked_however_the_log_is_cut(size):
    secret_masks.remember(value := f"{VALUE}\nsecond line")
    log, text = JobLog("aaaaaaaaaa"), f"Zq a {value}{value} b {VALUE} Zq7 no\n{VALUE[:9]}"
    pieces = []
    for age, start in enumerate(range(0, len(text), size), 1):
        log.write(text[start : start + size], "stdout")
        log.write("", "stderr")
        pieces += log.take_due(age * 100)
    whole = "".join(piece for _, piece in pieces + log.take_rest())
    assert whole == "Zq a <secret><secret> b <secret> Zq7 no\n<secret>"


@pytest.mark.parametrize(
    "output",
    [
        lambda it: it,
        lambda it: [{"url": f"https://me:{quote(it, safe='')}@db"}],
        lambda it: {it: 1},
        lambda it: Artifact("", metadata={"login": it}),
    ],
)
def test_an_output_that_holds_the_value_fails_the_step(output):
    step = run_with(lambda password: {"it": output(password)})
    assert (step.status, "holds a secret" in step.reason) == ("Failed", True)
    assert "Zq7" not in step.reason


def test_a_harmless_member_of_a_json_secret_may_be_an_output():
    def work(password: dict):
        return {"host": password["host"]}

    value = '{"host": "db.example.invalid", "password": "Zq7"}'
    assert run_with(work, value).status == "Succeeded"


def test_the_reference_of_deferred_work_may_not_hold_the_value():
    def work(password, context: Context):
        context.defer(reference=f"job {password}")

    assert "may not hold a secret" in run_with(work).reason


def test_the_cache_counts_the_reference_and_not_the_value(tmp_path):
    work = Handler(lambda password: None, name="work", queue=QUEUE)

    def is_cached(reference, value):
        step = work.step(inputs={"password": Secret(reference)}, cache_config=CacheConfig(True))
        with Kit([work], store_url=f"sqlite:///{tmp_path}/db", secrets={reference: value}) as kit:
            (pipeline := Pipeline("p", steps=[step])).upsert()
            result = kit.result(pipeline.start())["work"]
        assert result.status == "Succeeded"
        return result.cached

    runs = [("env:A", "Zq7old"), ("env:A", "Zq7new"), ("env:B", "Zq7new")]
    assert [is_cached(*each) for each in runs] == [False, True, False]
    assert not any(b"Zq7old" in file.read_bytes() for file in tmp_path.glob("db*"))
    assert secret_masks.masked("Zq7old") == "Zq7old"


def test_a_request_for_a_secret_that_is_not_allowed_waits_and_then_fails(player, serve):
    work = Handler(lambda password: None, name="work", queue=player.url)
    serve(work, timings={"handler_wait": 1})
    asked = player.ask("work", **ASKED)
    assert "may not read secret" in eventually(lambda: player.replies(asked))[0].returned
    assert player.outcome(asked).error == "Callstep.NO_SECRET"


LEAKY = """
import logging, subprocess, sys

kept = []

def work(context, password=None):
    kept.append(password)
    context.heartbeat(message=kept[0])
    script = "import os, sys, time\\nfor c in sys.argv[1]: os.write(1, c.encode()); time.sleep(.02)"
    subprocess.run([sys.executable, "-c", script, kept[0]])
    logging.warning("%r", kept[0])
    subprocess.run(["false", kept[0]], check=True)

from callstep.handlers import Handler
it = Handler(work)
"""


def test_a_childs_subprocess_is_masked_in_the_log_and_on_the_host(
    player, serve, tmp_path, monkeypatch, capsys, caplog
):
    monkeypatch.setenv("DB", VALUE)
    (tmp_path / "leaky.py").write_text(LEAKY)
    setup = ChildSetup(modules=["leaky.py"], code=CodeSnapshot(), directory=tmp_path)
    work = Handler(lambda password=None: None, name="work", queue=player.url)
    serve(work, children=setup, secrets=SecretReader(["env:DB"]))
    for fields in (ASKED, {}):  # The second job has no secret, and prints that of the first.
        assert "'false', '<secret>'" in player.outcome(player.ask("work", **fields)).traceback
    sent, host = "".join(it.body() for it in player.replies()), capsys.readouterr()
    assert "".join(it.log or "" for it in player.replies()).count("<secret>") == 4
    assert (host.out.count("<secret>"), host.err.count("<secret>")) == (2, 2)
    for text in (sent, host.out, host.err, caplog.text):
        assert not any(piece in text for piece in ("Zq7 ", "+Kv4"))


def test_a_lambda_function_masks_the_records_of_its_own_logging_handler(player, monkeypatch):
    def work(password):
        try:
            raise ValueError(password)
        except ValueError:
            log.exception("with %s", password)
        return {"length": len(password)}

    monkeypatch.setenv("DB", VALUE)
    log = logging.getLogger("made-by-lambda")
    monkeypatch.setattr(log, "handlers", [logging.StreamHandler(stream := io.StringIO())])
    asked = request("work", reply_queue_url=player.reply_url, **ASKED)
    for_lambda([Handler(work)], allow_secrets=["env:DB"])(lambda_event(asked), None)
    assert player.outcome(asked).outputs == {"length": len(VALUE)}
    assert (stream.getvalue().count("<secret>"), "Zq7" in stream.getvalue()) == (2, False)


def test_embedded_mode_reads_what_it_is_allowed_to(tmp_path, monkeypatch):
    monkeypatch.setenv("DB", VALUE)
    got = []
    work = Handler(lambda password: got.append(password), name="work", queue=QUEUE)
    pipeline = Pipeline("p", steps=[work.step(inputs={"password": DB})])
    with embedded([work], folder=tmp_path, allow_secrets=["env:D*"]):
        pipeline.upsert()
        pipeline.start().wait()
    assert got == [VALUE]

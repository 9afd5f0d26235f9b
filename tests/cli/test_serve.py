import json
import re
import resource
import runpy
import signal
import socket
import subprocess
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import boto3
import pytest

from callstep import demo
from callstep.demo import digits
from tests.api.support import (
    QUEUE,
    create,
    refused,
    sagemaker,
    start,
    status,
    steps,
    succeed,
)
from tests.support.processes import CALLSTEP, Process, eventually

SECRET = "0123456789abcdef0123"
HANDLERS = f'''
import logging

import boto3

from callstep.handlers import handler

s3 = boto3.client("s3")
s3.list_buckets()


@handler(queue="{QUEUE}")
def count() -> dict:
    s3.create_bucket(Bucket="made-by-the-handler")
    logging.getLogger(__name__).info("counted the rows")
    return {{"rows": 1204}}
'''


@pytest.fixture
def sqlite(tmp_path):
    return ["--store-url", f"sqlite:///{tmp_path}/store.db"]


@pytest.fixture
def keys(tmp_path):
    (tmp_path / "keys.toml").write_text(f'[keys.ci]\nsecret = "{SECRET}"\nrole = "admin"\n')
    (tmp_path / "keys.toml").chmod(0o600)
    return ["--keys-file", tmp_path / "keys.toml"]


def callstep(tmp_path, *words, log="callstep.log", **variables):
    return Process([*CALLSTEP, *words], tmp_path / log, variables)


def url_in(process, announcement):
    return re.search(rf"{announcement}(http://[\d.:]+)", process.await_log(announcement).log())[1]


def ended(tmp_path, *words):
    command = [*CALLSTEP, *map(str, words)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in result.stderr
    return result.returncode, result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_serve_listens_on_loopback_until_it_is_signalled(tmp_path, sqlite, number):
    with callstep(tmp_path, "serve", "--port", 0, *sqlite) as server:
        url = url_in(server, "Serving ")
        assert url.startswith("http://127.0.0.1:")
        create(sagemaker(url))
        server.popen.send_signal(number)
        assert server.popen.wait(60) == 0
        assert "Traceback" not in server.log()


def test_serve_says_why_it_does_not_start(tmp_path, sqlite):
    code, said = ended(tmp_path, "serve", "--host", "0.0.0.0", *sqlite)
    assert (code, "without keys" in said, "CALLSTEP_KEYS_FILE" in said) == (2, True, True)
    code, said = ended(tmp_path, "serve", "--token-replies", *sqlite)
    assert (code, "needs CALLSTEP_KEYS_FILE" in said) == (2, True)
    code, said = ended(tmp_path, "serve")
    assert (code, "callstep dev" in said) == (1, True)
    code, said = ended(tmp_path, "serve", "--keys-file", "absent.toml", *sqlite)
    assert (code, "absent.toml" in said) == (1, True)


def test_serve_refuses_an_open_keys_file_with_a_command_that_fixes_it(tmp_path, sqlite, keys):
    path = keys[1].rename(tmp_path / "my keys.toml")
    path.chmod(0o644)
    words = ["serve", "--port", 0, "--keys-file", path, *sqlite]
    code, said = ended(tmp_path, *words)
    assert (code, "mode 644" in said, SECRET in said) == (1, True, False)
    subprocess.run(said.partition("run: ")[2], shell=True, check=True)
    with callstep(tmp_path, *words) as server:
        server.await_log("Serving ")


@pytest.mark.parametrize("command", ["serve", "dev"])
def test_taken_port_is_one_clear_message(tmp_path, sqlite, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        code, said = ended(tmp_path, command, "--port", port, *sqlite * (command == "serve"))
    assert code == 1
    assert said == f"Error: Cannot listen on 127.0.0.1:{port}: Address already in use.\n"


def test_serve_with_keys_counts_wrong_tokens_by_the_address_that_its_proxy_gives(
    tmp_path, sqlite, keys
):
    options = [*sqlite, *keys, "--token-replies", "--trusted-proxy", "127.0.0.1"]
    with callstep(tmp_path, "serve", "--port", 0, *options) as server:
        url = url_in(server, "Serving ")
        create(sagemaker(url, ("ci", SECRET)))
        with refused("UnrecognizedClientException"):
            sagemaker(url).list_pipelines()

        def guess(client):
            target = "SageMaker.SendPipelineExecutionStepFailure"
            headers = {"X-Amz-Target": target, "X-Forwarded-For": client}
            with pytest.raises(HTTPError) as caught:
                urlopen(Request(url, b'{"CallbackToken": "0123456789"}', headers))
            return caught.value.code

        eventually(lambda: guess("127.0.0.7") == 429)
        assert guess("127.0.0.8") == 400
        assert SECRET not in server.log()


def test_serve_starts_before_its_store(tmp_path, own_redis):
    own_redis.kill()
    with callstep(tmp_path, "serve", "--port", 0, "--store-url", own_redis.url) as server:
        api = sagemaker(url := url_in(server, "Serving "))
        with refused("ServiceUnavailable"):
            create(api)
        with refused("ServiceUnavailable", "not ready"):
            sagemaker(url, service="scheduler").list_schedules()
        for path, is_a_page in (("/", True), ("/healthz", False)):
            with pytest.raises(HTTPError, match="503") as caught:
                urlopen(url + path)
            assert (caught.value.headers.get_content_type() == "text/html") == is_a_page
        own_redis.start()
        assert create(api).endswith("/sales")


def test_dev_runs_handlers_on_the_mock_and_prints_what_a_shell_needs(tmp_path):
    (tmp_path / "mine.py").write_text(HANDLERS)
    words = ["dev", "--port", 0, "--handlers", "mine.py"]
    with callstep(tmp_path, *words, AWS_ENDPOINT_URL_S3="http://127.0.0.1:9") as dev:
        url = url_in(dev, "export AWS_ENDPOINT_URL=")
        assert "\nunset AWS_ENDPOINT_URL_S3\n" in dev.log()
        assert "Sign in" not in dev.log()
        api = sagemaker(url)
        create(api)
        arn = start(api)
        eventually(lambda: status(api, arn) != "Executing")
        assert steps(api, arn)["count"]["StepStatus"] == "Succeeded", dev.log()
        boto3.client("s3", endpoint_url=url).head_bucket(Bucket="made-by-the-handler")
        command = [*CALLSTEP, "logs", "latest", "count"]
        assert b"counted the rows" in subprocess.check_output(command, cwd=tmp_path)
        with urlopen(url) as page:
            assert b"sales" in page.read()
        code, said = ended(tmp_path, "dev", "--port", 0)
        assert (code, f"Process {dev.popen.pid}" in said) == (1, True)
        dev.popen.terminate()
        assert dev.popen.wait(60) == 0
        assert "Traceback" not in dev.log()


def test_dev_with_a_key_says_how_to_sign_in(tmp_path):
    with callstep(tmp_path, "dev", "--port", 0, "--jobs", "host") as dev:
        url_in(dev, "export AWS_ENDPOINT_URL=")
        assert "# Sign in to the pages with the AWS_ACCESS_KEY_ID" in dev.log()


def test_dev_keeps_its_executions_and_sends_their_requests_again_after_a_restart(tmp_path):
    def request_at(url):
        sqs = boto3.client("sqs", endpoint_url=url)
        [message] = eventually(lambda: sqs.receive_message(QueueUrl=QUEUE).get("Messages"))
        return json.loads(message["Body"])

    with callstep(tmp_path, "dev", "--port", 0) as dev:
        url = url_in(dev, "export AWS_ENDPOINT_URL=")
        create(sagemaker(url))
        arn, first = start(sagemaker(url)), request_at(url)
    with callstep(tmp_path, "dev", "--port", 0, "--json", log="again.log") as dev:
        url = url_in(dev, '"url": "')
        assert request_at(url) == first
        succeed(sagemaker(url), first["token"], rows="1")
        assert status(sagemaker(url), arn) == "Succeeded"


def test_idle_connections_do_not_lock_out_the_health_check(tmp_path, sqlite):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))
    with callstep(tmp_path, "serve", "--port", 0, *sqlite) as server, ExitStack() as idle:
        url = url_in(server, "Serving ")
        for _ in range(1100):
            idle.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port), 30))
        with urlopen(f"{url}/healthz", timeout=30) as answer:
            assert answer.status == 200


def test_dev_runs_the_stored_demo_and_says_that_it_has_no_other_handlers(tmp_path):
    with callstep(tmp_path, "dev", "--port", 0) as dev:
        api = sagemaker(url := url_in(dev, "export AWS_ENDPOINT_URL="))
        create(api)
        with urlopen(f"{url}/executions/{start(api).rpartition('/')[2]}") as page:
            assert re.search(
                r"No handler reads queue.*callstep dev --handlers", page.read().decode()
            )
        assert ended(tmp_path, "submit", demo.MODULE)[0] == 0
        arn = api.start_pipeline_execution(PipelineName=demo.PIPELINE)["PipelineExecutionArn"]
        eventually(lambda: status(api, arn) != "Executing")
        assert status(api, arn) == "Succeeded", dev.log()
    assert runpy.run_path(digits.__file__, run_name="digits")["QUEUE"] != digits.QUEUE

"""Fixtures for mocked AWS."""

import logging
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from moto import mock_aws
from moto.server import ThreadedMotoServer

from callstep.local.moto_sqs import patch_queues


@pytest.fixture
def mocked_aws(monkeypatch):
    """moto inside this process, as under `@mock_aws`, which only knows AWS's own addresses."""
    with mock_aws():
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        yield


@pytest.fixture
def moto_server(monkeypatch):
    """moto on a loopback port, for this process and its children. Gives the endpoint."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    patch_queues()
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    # moto's state belongs to the process, so an earlier test may have left queues behind.
    urllib.request.urlopen(f"{endpoint}/moto-api/reset", data=b"").close()
    yield endpoint
    urllib.request.urlopen(f"{endpoint}/moto-api/reset", data=b"").close()
    server.stop()


@pytest.fixture
def real_account(monkeypatch, tmp_path):
    """The shell's AWS, played by a server on loopback. Gives the calls that reach it."""
    calls = []

    class Recorder(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(self.path)
            self.send_error(400)

        do_GET = do_PUT = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        config = tmp_path / "config"
        config.write_text(f"[profile real]\nendpoint_url = {url}\n")
        for name, value in {
            "AWS_ENDPOINT_URL": url,
            "AWS_ENDPOINT_URL_SQS": url,
            "AWS_CONFIG_FILE": str(config),
            "AWS_PROFILE": "real",
            "AWS_ACCESS_KEY_ID": "real",
            "AWS_SESSION_TOKEN": "real",
            "CALLSTEP_STORE_URL": f"sqlite:///{tmp_path}/real.db",
            "CALLSTEP_REPLY_QUEUE_URL": f"{url}/1/replies",
        }.items():
            monkeypatch.setenv(name, value)
        yield calls
        server.shutdown()

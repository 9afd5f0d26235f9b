"""SQS calls over real sockets: TLS, reuse, closed connections and proxies."""

import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from werkzeug.serving import make_ssl_devcert

from callstep import Unreachable
from callstep.aws.clients import forget_clients
from callstep.aws.sqs import Queue


@contextmanager
def empty_sqs(
    certificate=None, answer=b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}", close=False
):
    """Gives the port, and each call that came with its connection."""
    calls = []

    class Answer(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            calls.append((self.path, self.connection))
            self.wfile.write(answer)
            self.close_connection = close

    with ThreadingHTTPServer(("127.0.0.1", 0), Answer) as server:
        if certificate:
            (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*certificate)
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port, calls
        server.shutdown()
    forget_clients()


def test_connection_is_reused_until_the_server_closes_it(monkeypatch):
    with empty_sqs() as (port, calls):
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        assert Queue("q").receive() == Queue("q").receive() == []
        calls[0][1].shutdown(2)
        assert Queue("q").receive() == []
    first, second, third = (connection for _, connection in calls)
    assert (first is second, second is third) == (True, False)


@pytest.mark.parametrize(
    ("host", "trusted", "accepted"),
    [("localhost", True, True), ("localhost", False, False), ("127.0.0.1", True, False)],
)
def test_certificate_must_be_trusted_and_name_the_host(
    monkeypatch, tmp_path, host, trusted, accepted
):
    certificate = make_ssl_devcert(str(tmp_path / "sqs"), host="localhost")
    if trusted:
        monkeypatch.setenv("AWS_CA_BUNDLE", certificate[0])
    with empty_sqs(certificate) as (port, calls):
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://{host}:{port}")
        if accepted:
            assert Queue("q").receive() == Queue("q").receive() == []
        else:
            with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
                Queue("q").receive()
    assert len(calls) == (2 if accepted else 0)


def test_proxy_of_the_environment_is_used(monkeypatch):
    with empty_sqs() as (port, calls):
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:11")
        assert Queue("q").receive() == []
    assert calls[0][0] == "http://127.0.0.1:11/"


TAGS = b'{"Tags":{"a":"b"}}'


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n12\r\n" + TAGS + b"\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\n" + TAGS,
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 18\r\n\r\n" + TAGS,
    ],
    ids=["chunked", "until closed", "after a 100"],
)
def test_an_answer_is_read_however_its_end_is_marked(monkeypatch, answer):
    with empty_sqs(answer=answer, close=True) as (port, _):
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        assert Queue("q").tags() == {"a": "b"}


@pytest.mark.parametrize(
    "answer",
    [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 18\r\n\r\n", b"HTTP/1.1 200", b"-ERR unknown\r\n"],
)
def test_an_answer_that_is_cut_short_or_not_http_is_an_outage_and_no_success(monkeypatch, answer):
    with empty_sqs(answer=answer, close=True) as (port, _):
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        with pytest.raises(Unreachable):
            Queue("q").tags()


@pytest.mark.parametrize("port", ["abc", "99999"])
def test_an_endpoint_with_an_impossible_port_is_an_outage_that_names_it(monkeypatch, port):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    with pytest.raises(Unreachable, match=r"AWS configuration: Port"):
        Queue("q").tags()

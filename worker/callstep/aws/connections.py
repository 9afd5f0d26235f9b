"""Kept-alive HTTP connections for SQS calls.

`http.client` would be a third of a handler's CPU, most of it in reading headers. Here httptools
reads the answers.
"""

import os
import select
import socket
import ssl
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httptools

from callstep.aws.clients import session_of


class Response:
    """One answer, which httptools fills in through the `on_` methods."""

    def __init__(self) -> None:
        self.status_code, self.headers, self.content = 0, dict[str, str](), bytearray()
        self.keeps_alive = self._is_whole = False
        self._parser: Any = httptools.HttpResponseParser(self)

    def read_from(self, connection: socket.socket) -> None:
        """Read the whole answer, or raise OSError."""
        try:
            while not self._is_whole and (data := connection.recv(65536)):
                self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise ConnectionError(f"The answer is not HTTP: {error}") from None
        finally:
            self._parser = (
                None  # It refers to this answer, which would then wait for the collector.
            )
        has_length = "content-length" in self.headers or "transfer-encoding" in self.headers
        if not self._is_whole and (has_length or self.status_code < 200):
            raise ConnectionResetError("The connection was closed before the whole answer came.")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self.status_code = self._parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        self.content += data

    def on_message_complete(self) -> None:
        self._is_whole = self.status_code >= 200  # Others come ahead of the real answer.
        self.keeps_alive = self._is_whole and self._parser.should_keep_alive()


class Connections:
    """Connections to a boto3 client's endpoint, with its timeouts. Safe for threads."""

    def __init__(self, client: Any) -> None:
        from botocore.httpsession import get_cert_path

        self._url, self._config = urlsplit(client.meta.endpoint_url), client.meta.config
        self._idle: deque[socket.socket] = deque()
        self._tls = None
        if self._url.scheme == "https":
            bundle = session_of(client).get_config_variable("ca_bundle")
            authorities = bundle or os.getenv("REQUESTS_CA_BUNDLE") or get_cert_path(True)
            self._tls = ssl.create_default_context(cafile=authorities)

    def post(self, body: bytes, headers: Mapping[str, str]) -> Response:
        """Raises OSError."""
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        if lines.count("\n") + lines.count("\r") != 2 * len(headers):
            raise ConnectionError("The credentials or the region have a line break in them.")
        head = f"POST {self._url.path or '/'} HTTP/1.1\r\nAccept-Encoding: identity\r\n{lines}\r\n"
        connection, response = self._take(), Response()
        try:
            connection.sendall(head.encode() + body)
            response.read_from(connection)
        except BaseException:
            connection.close()
            # Whatever broke this one, such as a NAT that forgot it, has likely broken the others.
            with suppress(IndexError):
                while True:
                    self._idle.pop().close()
            raise
        if response.keeps_alive:
            self._idle.append(connection)
        else:
            connection.close()
        return response

    def _take(self) -> socket.socket:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self._connect()
            # An idle connection has something to read only when the server has closed it.
            (watch := select.poll()).register(connection, select.POLLIN)
            if not watch.poll(0):
                return connection
            connection.close()

    def _connect(self) -> socket.socket:
        host, port = self._url.hostname, self._url.port or (443 if self._tls else 80)
        connection = socket.create_connection((host, port), self._config.connect_timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_hostname=host)
        connection.settimeout(self._config.read_timeout)
        return connection

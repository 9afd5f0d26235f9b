"""The HTTP server of embedded mode. Long polls need a thread for every connection."""

import io
import logging
import socket
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from wsgiref.types import WSGIApplication, WSGIEnvironment

from moto.moto_server.werkzeug_app import MotoRequestHandler
from werkzeug.exceptions import InternalServerError
from werkzeug.serving import make_server
from werkzeug.test import run_wsgi_app
from werkzeug.wsgi import get_input_stream

from callstep import logs
from callstep.api.guard import LOOPBACK, listen, url_of


@contextmanager
def serving(app: WSGIApplication, port: int) -> Iterator[str]:
    """Serve on loopback, and give the endpoint."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    kept = _KeptConnections()
    handler = type("Handler", (_KeepAliveHandler,), {"kept": kept})
    with listen(LOOPBACK, port) as listener:
        server = make_server(
            LOOPBACK, port, app, True, request_handler=handler, fd=listener.fileno()
        )
        url = url_of(listener)
    server.block_on_close = False  # type: ignore[attr-defined]
    threading.Thread(
        target=server.serve_forever, args=[0.05], name="callstep-front", daemon=True
    ).start()
    try:
        yield url
    finally:
        server.shutdown()
        kept.end()


def peek(environ: WSGIEnvironment) -> bytes:
    """Read a request's body, and leave it to be read again."""
    body = get_input_stream(environ).read()
    environ["wsgi.input"] = io.BytesIO(body)
    return body


class _KeptConnections:
    """Connections that wait for another call. They must end with the server."""

    def __init__(self) -> None:
        self._connections = weakref.WeakSet[socket.socket]()
        self._ended, self._lock = False, threading.Lock()

    def add(self, connection: socket.socket) -> bool:
        """Return False if the server has ended."""
        with self._lock:
            self._connections.add(connection)
            return not self._ended

    def end(self) -> None:
        with self._lock:
            self._ended = True
            for connection in self._connections:
                with suppress(OSError):  # It may be closed already.
                    connection.shutdown(socket.SHUT_RD)


class _KeepAliveHandler(MotoRequestHandler):
    """Keeps SQS's connections open. Werkzeug would take a new one, and a thread, for each call."""

    kept: _KeptConnections

    def run_wsgi(self) -> None:
        if not self.headers.get("X-Amz-Target", "").startswith("AmazonSQS."):
            return super().run_wsgi()
        self.wfile.write(self._whole_response())
        self.close_connection |= not self.kept.add(self.connection)
        return None

    def _whole_response(self) -> bytes:
        environ = self.make_environ()
        try:
            peek(environ)  # What the application left unread would pass for the next request.
            parts, status, headers = run_wsgi_app(self.server.app, environ, buffered=True)
        except Exception:
            logs.unexpected("The mock of SQS failed to answer a call.")
            self.close_connection = True
            parts, status, headers = run_wsgi_app(InternalServerError(), environ, buffered=True)
            headers["Connection"] = "close"
        body = b"".join(parts)
        headers["Content-Length"] = str(len(body))
        return f"HTTP/1.1 {status}\r\n{headers}".encode("latin-1") + body

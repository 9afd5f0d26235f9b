import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

from callstep.api.guard import LOOPBACK, listen
from callstep.api.http_server import make_server

# Over waitress's own limit on what it buffers, so that its main thread must send the rest.
SIZES = [10, 300_000, 20_000_000]


def app(environ, start_response):
    size = int(environ["PATH_INFO"][1:])
    start_response("200 OK", [("Content-Length", str(2 * size))])
    return [b"a" * size, b"b" * size]


def test_answers_of_any_size_arrive_whole_on_connections_that_are_used_at_once():
    def is_whole(port):
        with closing(HTTPConnection(LOOPBACK, port, timeout=60)) as connection:
            for size in SIZES:
                connection.request("GET", f"/{size}")
                yield connection.getresponse().read() == b"a" * size + b"b" * size

    with listen(LOOPBACK, 0) as listener, ThreadPoolExecutor(3) as pool:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
        server, port = make_server(app, listener, 3, None), listener.getsockname()[1]
        (thread := threading.Thread(target=server.run, daemon=True)).start()
        answers = list(pool.map(lambda _: list(is_whole(port)), range(3)))
        server.task_dispatcher.shutdown()
        server.trigger.pull_trigger(server.close)
        thread.join(60)
    assert answers == [[True] * len(SIZES)] * 3

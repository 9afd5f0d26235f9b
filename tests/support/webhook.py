"""A webhook on loopback, which records what it is sent."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

SECRET = "whsec_" + "c2VjcmV0" * 4
PATH = "/hooks/T0PSECRET"


@contextmanager
def webhook(status=200, **headers):
    """While `answering` is cleared, calls hang."""
    hook = SimpleNamespace(status=status, calls=[], events=[], answering=threading.Event())
    hook.answering.set()

    class Recorder(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            hook.calls.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
            hook.answering.wait()
            if hook.status == 200:
                hook.events.append(json.loads(body))
            with suppress(OSError):  # The caller may have given up.
                self.send_response(hook.status)
                for name, value in headers.items():
                    self.send_header(name.replace("_", "-"), value)
                self.end_headers()
                self.wfile.write(self.path.encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        hook.url = f"http://127.0.0.1:{server.server_port}{PATH}"
        try:
            yield hook
        finally:
            hook.answering.set()
            server.shutdown()


def statuses(events):
    return [event["detail"].get("currentPipelineExecutionStatus") for event in events]

"""moto behind a recorder, which names each call as IAM would: an action on a resource."""

import io
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from urllib.parse import unquote

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from callstep.local.moto_sqs import patch_queues

HERE = "us-east-1:123456789012"
# By method, and by the query's first word that is no mere argument.
S3_ACTIONS = {
    ("GET", "list-type"): "s3:ListBucket",
    ("GET", None): "s3:GetObject",
    ("HEAD", None): "s3:GetObject",
    ("PUT", None): "s3:PutObject",
    ("POST", "uploads"): "s3:PutObject",
    ("PUT", "uploadId"): "s3:PutObject",
    ("POST", "uploadId"): "s3:PutObject",
    ("DELETE", "uploadId"): "s3:AbortMultipartUpload",
    ("POST", "delete"): "s3:DeleteObject",
}
S3_ARGUMENTS = {"prefix", "encoding-type", "continuation-token", "partNumber"}


class Audit:
    def __init__(self):
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._calls = defaultdict(set)

    def calls(self, key_id):
        return self._calls[key_id].copy()

    def __call__(self, environ, start_response):
        request = Request(environ)
        environ["wsgi.input"] = io.BytesIO(request.get_data())
        signature = request.headers.get("Authorization", "")
        signed = re.search(r"Credential=(\w+)/\w+/[\w-]+/(\w+)/", signature)
        answer = self._moto
        if signed and signed[1] != "testing":
            self._calls[signed[1]].update(NAMERS[signed[2]](request))
            if signed[2] == "lambda":  # moto would run the function in a container.
                answer = Response("{}")
            elif "partNumber" in request.args:  # So that an upload has to be aborted.
                answer = Response("<Error><Code>InvalidPart</Code></Error>", 400)
        return answer(environ, start_response)


@contextmanager
def serving(audit):
    patch_queues()
    server = make_server("127.0.0.1", 0, audit, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


def _sqs(request):
    # A batch needs the right to its single operation.
    operation = request.headers["X-Amz-Target"].partition(".")[2].removesuffix("Batch")
    body = json.loads(request.get_data())
    name = body.get("QueueName") or body.get("QueueUrl", "").rpartition("/")[2]
    yield f"sqs:{operation}", f"arn:aws:sqs:{HERE}:{name}" if name else "*"


def _s3(request):
    word = next((name for name in request.args if name not in S3_ARGUMENTS), None)
    action = S3_ACTIONS.get((request.method, word), f"s3:{request.method}?{word}")
    resource = f"arn:aws:s3:::{request.path.strip('/')}"
    if word == "delete":
        for key in re.findall(r"<Key>(.*?)</Key>", request.get_data(as_text=True)):
            yield action, f"{resource}/{key}"
    else:
        yield action, resource
    if source := request.headers.get("X-Amz-Copy-Source"):
        yield "s3:GetObject", f"arn:aws:s3:::{unquote(source).lstrip('/')}"


def _lambda(request):
    function, operation = request.path.split("/")[3:]
    yield "lambda:InvokeFunction" if operation == "invocations" else operation, function


def _events(request):
    operation = request.headers["X-Amz-Target"].partition(".")[2]
    for entry in json.loads(request.get_data())["Entries"]:
        yield f"events:{operation}", entry["EventBusName"]


NAMERS = {"events": _events, "sqs": _sqs, "s3": _s3, "lambda": _lambda}

"""moto's SQS, made safe for threads and quick enough for a wide pipeline.

Its queues and its rules stay moto's, so other mocked services can still send to them.
"""

import base64
import copy
import functools
import json
import os
import secrets
import time
from collections.abc import Iterator, Mapping
from typing import Any
from wsgiref.types import WSGIEnvironment

from botocore.exceptions import ClientError
from moto.core.exceptions import ServiceException
from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.core.responses import ActionResult
from moto.moto_server.werkzeug_app import BackendRequest
from moto.sqs import models
from moto.sqs.exceptions import ReceiptHandleIsInvalid
from moto.sqs.responses import SQSResponse
from werkzeug.wrappers import Response

from callstep.aws.direct import call_sqs

# The operations that `answer` takes. Routing one through moto's web application, and converting
# it by botocore's model, costs many times more than carrying it out.
FREQUENT_OPERATIONS = {
    "SendMessage": SQSResponse.send_message,
    "SendMessageBatch": SQSResponse.send_message_batch,
    "ReceiveMessage": SQSResponse.receive_message,
    "DeleteMessage": SQSResponse.delete_message,
    "DeleteMessageBatch": SQSResponse.delete_message_batch,
    "ChangeMessageVisibility": SQSResponse.change_message_visibility,
    "ChangeMessageVisibilityBatch": SQSResponse.change_message_visibility_batch,
    "GetQueueAttributes": SQSResponse.get_queue_attributes,
    "TagQueue": SQSResponse.tag_queue,
}
# A batch is locked as a whole, so that a long poll gets all of it and not its first message.
_LOCKED = (
    "send_message",
    "send_message_batch",
    "receive_message",
    "delete_message",
    "change_message_visibility",
)


def parse(body: bytes) -> Any:
    """Read the parameters of a call in SQS's JSON protocol."""
    return json.loads(body, object_hook=_with_bytes)


def answer(operation: str, parameters: Any, region: str, environ: WSGIEnvironment) -> Response:
    """Have moto carry out one of the frequent operations."""
    call = _call(parameters, region, DEFAULT_ACCOUNT_ID, environ["PATH_INFO"])
    try:
        result = FREQUENT_OPERATIONS[operation](call).result
    except ServiceException as error:
        call.setup_class(BackendRequest(environ))
        status, headers, body = call.serialized(ActionResult(error))
        return Response(body, status, headers)
    return Response(_to_json(result), content_type="application/x-amz-json-1.0")


def call_in_process(client: Any, operation: str, parameters: dict[str, Any]) -> Any:
    """Do what `call_sqs` does under moto's `mock_aws`, without making an HTTP request of it."""
    if operation not in FREQUENT_OPERATIONS:
        return call_sqs(client, operation, parameters)
    account = os.getenv("MOTO_ACCOUNT_ID", DEFAULT_ACCOUNT_ID)
    call = _call(parameters, client.meta.region_name, account, "/")
    try:
        return json.loads(_to_json(FREQUENT_OPERATIONS[operation](call).result))
    except ServiceException as error:
        failure: Any = {"Error": {"Code": error.code, "Message": error.message}}
        raise ClientError(failure, operation) from None


def _call(parameters: Any, region: str, account: str, path: str) -> Any:
    call: Any = SQSResponse()
    call.params, call.region, call.current_account = parameters, region, account
    call.path, call.uri_match = path, {}
    return call


def _to_json(result: Any) -> str:
    return json.dumps(result or {}, default=lambda binary: base64.b64encode(binary).decode())


def _with_bytes(members: dict[str, Any]) -> dict[str, Any]:
    if isinstance(text := members.get("BinaryValue"), str):
        members["BinaryValue"] = base64.b64decode(text)
    return members


@functools.cache
def patch_queues() -> None:
    """Add locks, and replace the parts that are slow by ones that give the same results."""
    backend, queue = models.SQSBackend, models.Queue
    for name in _LOCKED:
        setattr(backend, name, _locked(getattr(backend, name)))
    for owner, name, replacement in [
        (models, "unix_time", lambda: time.time()),
        (models, "unix_time_millis", lambda: 1000 * time.time()),
        (models, "generate_receipt_handle", lambda: secrets.token_hex(64)),
        (models.Message, "__deepcopy__", lambda message, _: copy.copy(message)),
        (backend, "is_message_valid_based_on_retention_period", _is_retained),
        (queue, "attributes", property(_LazyAttributes)),
        (queue, "messages", property(_visible_messages)),
        (queue, "delete_message", _delete_message),
    ]:
        setattr(owner, name, replacement)


def _locked(method: Any) -> Any:
    @functools.wraps(method)
    def call(backend: models.SQSBackend, queue_name: str, *arguments: Any, **keywords: Any) -> Any:
        # moto's long poll waits on this condition, and so releases it meanwhile.
        with backend.get_queue(queue_name)._messages_lock:
            return method(backend, queue_name, *arguments, **keywords)

    return call


class _LazyAttributes(Mapping[str, Any]):
    """moto reads one attribute for each message, and working out all counts the queue thrice."""

    _work_out_all: Any = staticmethod(vars(models.Queue)["attributes"].fget)

    def __init__(self, queue: Any) -> None:
        self._queue = queue

    @functools.cached_property
    def _all(self) -> dict[str, Any]:
        return dict(self._work_out_all(self._queue))

    def __getitem__(self, name: str) -> Any:
        if name != "ContentBasedDeduplication":
            return self._all[name]
        if not self._queue.fifo_queue:
            raise KeyError(name)
        return str(self._queue.content_based_deduplication).lower()

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)


def _is_retained(backend: Any, queue_name: str, message: Any) -> bool:
    retention = backend.get_queue(queue_name).message_retention_period
    return bool(time.time() < message.sent_timestamp / 1000 + retention)


def _visible_messages(queue: models.Queue) -> list[models.Message]:
    now = 1000 * time.time()
    return [it for it in queue._messages if it.visible_at < now and it.delayed_until <= now]


def _delete_message(queue: Any, receipt: str) -> None:
    if receipt in queue.deleted_messages:
        return
    message = next((it for it in queue._messages if it.had_receipt_handle(receipt)), None)
    if message is None:
        raise ReceiptHandleIsInvalid
    queue.pending_messages.discard(message)
    queue.deleted_messages.update(message.all_receipt_handles)
    queue._messages = [it for it in queue._messages if it is not message]

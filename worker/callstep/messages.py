"""The two messages of the protocol: a step's request, and the reply to it."""

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, Self

import attrs

from callstep import jsontext
from callstep.errors import InvalidInput
from callstep.phrases import listed, quoted

MAX_MESSAGE_BYTES = 1024 * 1024
MAX_STORED_BYTES = 16 * 1024 * 1024  # for a message whose values go through the artifact root
ATTRIBUTE_NAME = "callstep"
# SageMaker's API has no member for `Reply.ran_with`, so there it travels as this output.
RAN_WITH_OUTPUT = "callstep:ranWith"
STORED_OUTPUT = "callstep:storedOutputs"  # the same, for `Reply.stored_outputs`
# In `Reply.ran_with`, this key says that the handler read the request's stored arguments.
READ_ARGUMENTS = "storedArguments"
TOKEN = re.compile(r"[A-Za-z0-9]{10}")
NEEDS_ROOT = (
    "Up to 16 MiB passes by queue if workers and handlers have the same CALLSTEP_ARTIFACT_ROOT."
)

# A request has format 2 only with stored arguments and 3 only with secrets, so that a handler that
# cannot read those refuses it.
_ATTRIBUTE_VERSION = 3
# This stands where an object belongs, so that no reader takes it for empty arguments or outputs.
_STORED = "Too large for SQS, and stored below CALLSTEP_ARTIFACT_ROOT."
_ATTRIBUTE_KEYS: dict[str, tuple[str, type | tuple[type, ...]]] = {
    "pipeline": ("pipeline", str),
    "step": ("step", str),
    "handler": ("handler", str),
    "attempt": ("attempt", int),
    "outputs": ("outputs", dict),
    "reply_queue_url": ("replyQueueUrl", str),
    "reply_group": ("replyGroup", str),
    "deadline": ("deadline", str),
    "start_seconds": ("startSeconds", (int, float)),
    "heartbeat_seconds": ("heartbeatSeconds", (int, float)),
    "cache": ("cache", dict),
    "stops": ("stops", int),
    "reference": ("reference", str),
    "message_folder": ("messageFolder", str),
    "stored_arguments": ("storedArguments", str),
    "secrets": ("secrets", list),
}
_PACKED = '{"packed":true}\n'  # begins a message that has one reply on each further line
LONGEST_REFERENCE = 1024
ON_STOP_DELIVERY = "on_stop-"  # begins the `delivery` of a job that cancels deferred work


def message_size(body: str, attribute: str | None) -> int:
    """Count an ASCII message's bytes as SQS does, with its attribute's name, type and value."""
    return len(body) + (len(f"{ATTRIBUTE_NAME}String{attribute}") if attribute else 0)


def too_large(what: str, size: int, limit: int = MAX_MESSAGE_BYTES) -> str:
    return f"{what} is {size:,} bytes, over the limit of {limit:,}. Pass large data as an artifact."


@attrs.frozen(kw_only=True)
class Request:
    """The four fields of SageMaker's body, then those of our message attribute."""

    token: str = attrs.field(repr=False)
    execution_arn: str
    arguments: Mapping[str, Any]
    stopping: bool = False

    pipeline: str | None = None
    step: str | None = None
    handler: str | None = None
    attempt: int | None = None
    outputs: dict[str, str] | None = None
    reply_queue_url: str | None = None
    reply_group: str | None = None  # replies to requests with the same may share one message
    deadline: str | None = None
    start_seconds: float | None = None
    heartbeat_seconds: float | None = None
    # Set if a success will be cached, so the reply should have `ran_with`: {"fileInputs": [...]}.
    cache: dict[str, Any] | None = None
    # Its execution's stops, counted from the time of its start, since an id can be used again.
    # Work with a lower count than another message's is unwanted. None for a teardown.
    stops: int | None = None
    # In a `Stopping`: what the handler said when it deferred, if it can cancel that work.
    reference: str | None = attrs.field(default=None, repr=False)
    # Set if the worker has an artifact root: the name of its folder there for large values.
    message_folder: str | None = None
    stored_arguments: str | None = None  # the digest of the arguments, if they are in that folder
    # Each is the keys that lead to a secret in the arguments, and then its reference. They come
    # from the definition alone, so no parameter or output can pose as one.
    secrets: list[list[Any]] | None = None

    @property
    def execution_id(self) -> str:
        return self.execution_arn.rpartition("/")[2]

    @property
    def cancels_deferred_work(self) -> bool:
        return self.stopping and self.reference is not None

    @property
    def status(self) -> str:
        return "Stopping" if self.stopping else "Executing"

    def body(self) -> str:
        return jsontext.dumps(
            {
                "token": self.token,
                "pipelineExecutionArn": self.execution_arn,
                "arguments": _STORED if self.stored_arguments else dict(self.arguments),
                "status": self.status,
            }
        )

    def attribute(self) -> str:
        given = {
            key: value
            for field, (key, _) in _ATTRIBUTE_KEYS.items()
            if (value := getattr(self, field)) not in (None, {})
        }
        version = 3 if self.secrets else 2 if self.stored_arguments else 1
        return jsontext.dumps({"v": version, **given})

    @classmethod
    def parse(cls, body: str, attribute: str | None = None) -> Self:
        fields = _object(body, "The request", bounded=False)
        ours = _object(attribute, f"The '{ATTRIBUTE_NAME}' attribute") if attribute else {}
        if (_optional(ours, "v", int) or 1) > _ATTRIBUTE_VERSION:
            raise InvalidInput(f"The request has format {ours['v']}; upgrade Callstep to read it.")
        for secret in _optional(ours, "secrets", list) or ():
            if not (isinstance(secret, list) and len(secret) > 1 and isinstance(secret[-1], str)):
                raise InvalidInput("Each of the request's 'secrets' needs keys and a reference.")
        return cls(
            token=_token(fields),
            execution_arn=_optional(fields, "pipelineExecutionArn", str) or "",
            arguments={}
            if ours.get("storedArguments")
            else _optional(fields, "arguments", dict) or {},
            stopping=fields.get("status") == "Stopping",
            **{field: _optional(ours, *key) for field, key in _ATTRIBUTE_KEYS.items()},
        )


class ReplyStatus(StrEnum):
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    HEARTBEAT = "Heartbeat"
    STOPPED = "Stopped"


_REPLY_STATUSES = {status.lower(): status for status in ReplyStatus}


@attrs.frozen
class Reply:
    token: str = attrs.field(repr=False)
    status: ReplyStatus
    outputs: dict[str, Any] = attrs.field(factory=dict, kw_only=True)
    # The digest of the outputs, if they are in the request's `message_folder` and not here.
    stored_outputs: str | None = attrs.field(default=None, kw_only=True)
    reason: str | None = attrs.field(default=None, kw_only=True)
    error: str | None = attrs.field(default=None, kw_only=True)
    # The names of the exception's class and its bases, where the sender knows them.
    error_classes: list[str] | None = attrs.field(default=None, kw_only=True)
    # For the cache: digests of the "code" that ran, and of the input "files" and the output
    # "artifacts" as it saw them. See also READ_ARGUMENTS.
    ran_with: dict[str, Any] | None = attrs.field(default=None, kw_only=True)
    progress: float | None = attrs.field(default=None, kw_only=True)
    message: str | None = attrs.field(default=None, kw_only=True)
    # In a heartbeat: a queue that only the process with the job reads, for `Stopping`.
    control_queue_url: str | None = attrs.field(default=None, kw_only=True)
    # In a heartbeat: asks for the execution's count of stops, to be sent to that queue.
    asks_stops: bool = attrs.field(default=False, kw_only=True)
    # Tells this run of the job from others for the same request. Its sender promises a heartbeat
    # each minute, until one that has `returned` or `deferred`.
    delivery: str | None = attrs.field(default=None, kw_only=True)
    host: str | None = attrs.field(default=None, kw_only=True)  # where that runs
    # In a heartbeat: why the request goes back to its queue.
    returned: str | None = attrs.field(default=None, kw_only=True)
    # In a heartbeat: the handler has ended, and something else will reply.
    deferred: bool = attrs.field(default=False, kw_only=True)
    # With `deferred`: asks for this text in the `Stopping`, to cancel the work with.
    reference: str | None = attrs.field(default=None, kw_only=True, repr=False)
    # A piece of the job's output, and how many characters this delivery had written before it.
    log: str | None = attrs.field(default=None, kw_only=True, repr=False)
    log_offset: int = attrs.field(default=0, kw_only=True)
    traceback: str | None = attrs.field(default=None, kw_only=True, repr=False)  # of a failure

    # These describe how the reply came. They are not part of the message.
    text: str | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)  # as received
    sent_at: int | None = attrs.field(default=None, kw_only=True)
    as_text: bool = attrs.field(default=False, kw_only=True)  # outputs are strings, as over HTTP
    sender: str | None = attrs.field(default=None, kw_only=True)  # who answered, where known

    def body(self) -> str:
        """The message for the reply queue. Raises ValueError or TypeError for what is not JSON."""
        fields = {
            "token": self.token,
            "status": self.status,
            "outputs": _STORED if self.stored_outputs else self.outputs or None,
            "storedOutputs": self.stored_outputs,
            "reason": self.reason,
            "error": self.error,
            "errorClasses": self.error_classes,
            "ranWith": self.ran_with,
            "progress": self.progress,
            "message": self.message,
            "controlQueueUrl": self.control_queue_url,
            "asksStops": self.asks_stops or None,
            "delivery": self.delivery,
            "host": self.host,
            "returned": self.returned,
            "deferred": self.deferred or None,
            "reference": self.reference,
            "log": self.log,
            "logOffset": self.log_offset or None,
            "traceback": self.traceback,
        }
        return jsontext.dumps({key: value for key, value in fields.items() if value is not None})

    @classmethod
    def parse(cls, body: str, sent_at: int | None = None) -> Self:
        fields = _object(body, "The reply")
        if fields.get("Type") == "Notification" and isinstance(fields.get("Message"), str):
            fields = _object(fields["Message"], "The reply in the SNS envelope")
        token = _token(fields)
        status = _REPLY_STATUSES.get(str(fields.get("status")).strip().lower())
        if status is None:
            raise InvalidInput(
                f"The reply's status is {quoted(fields.get('status'))}; "
                f"it must be one of {listed(list(ReplyStatus))}."
            )
        progress, offset = fields.get("progress"), fields.get("logOffset")
        stored = _optional(fields, "storedOutputs", str)
        return cls(
            token,
            status,
            outputs={} if stored else _optional(fields, "outputs", dict) or {},
            stored_outputs=stored,
            reason=_text(fields.get("reason")),
            error=_text(fields.get("error")),
            error_classes=[*map(str, _optional(fields, "errorClasses", list) or ())] or None,
            ran_with=_optional(fields, "ranWith", dict),
            # An odd remark must not cost the step its sign of life.
            progress=progress if isinstance(progress, int | float) and 0 <= progress <= 1 else None,
            message=_text(fields.get("message")),
            control_queue_url=_optional(fields, "controlQueueUrl", str),
            asks_stops=fields.get("asksStops") is True,
            delivery=_text(fields.get("delivery"), 64),
            host=_text(fields.get("host"), 256),
            returned=_text(fields.get("returned"), 1024),
            deferred=fields.get("deferred") is True,
            reference=_text(fields.get("reference"), LONGEST_REFERENCE),
            log=_text(fields.get("log")),
            log_offset=offset if type(offset) is int and 0 <= offset < 2**52 else 0,
            traceback=_text(fields.get("traceback")),
            text=body,
            sent_at=sent_at,
        )


def pack_replies(bodies: Sequence[str]) -> str:
    """Join the bodies of replies whose requests have the same `reply_group` into one."""
    return bodies[0] if len(bodies) == 1 else _PACKED + "\n".join(bodies)


def unpack_replies(body: str) -> list[str]:
    lines = body.removeprefix(_PACKED).split("\n") if body.startswith(_PACKED) else []
    return [line for line in lines if line.strip()] or [body]


def class_names(kind: type) -> list[str]:
    """Name an exception's class and all of its bases, for `Reply.error_classes`."""
    return [base.__name__ for base in kind.__mro__ if base is not object]


def _object(text: str, what: str, bounded: bool = True) -> dict[str, Any]:
    # A request may hold a deep output deep inside its arguments, so its nesting is not limited.
    value = jsontext.loads(text, what) if bounded else jsontext.loads_plain(text, what)
    if not isinstance(value, dict):
        raise InvalidInput(f"{what} must be a JSON object, not {quoted(value)}.")
    return value


def _token(fields: dict[str, Any]) -> str:
    token = fields.get("token")
    if not isinstance(token, str) or not TOKEN.fullmatch(token):
        raise InvalidInput("The message needs a 'token' of exactly 10 letters or digits.")
    return token


def _optional(fields: dict[str, Any], key: str, kind: type | tuple[type, ...]) -> Any:
    value = fields.get(key)
    if value is not None and not isinstance(value, kind):
        raise InvalidInput(f"The message's '{key}' has the wrong type: {quoted(value)}.")
    return value


def _text(value: object, most: int | None = None) -> str | None:
    if value is None:
        return None
    return (value if isinstance(value, str) else quoted(value, 4096))[:most]

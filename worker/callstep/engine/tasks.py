"""What the engine asks the outside world to do. A task stays in the outbox until it is done."""

from enum import StrEnum
from functools import lru_cache
from typing import ClassVar, NamedTuple

import attrs

from callstep.messages import Reply, Request


class Channel(StrEnum):
    """The service that a task uses."""

    SQS = "sqs"
    LAMBDA = "lambda"
    CELERY = "celery"
    S3 = "s3"
    ARTIFACTS = "artifacts"


class Address(NamedTuple):
    """Where a task waits in the outbox."""

    lane: str  # one for each queue, function and other channel, so that none holds up another
    id: str  # the task's; it may hold a token

    def __repr__(self) -> str:
        return f"Address({self.lane!r})"

    @classmethod
    def of(cls, channel: str, target: str, id: str) -> "Address":
        return cls(_lane(channel, target), id)


@lru_cache(1000)
def _lane(channel: str, target: str) -> str:
    target = target.encode(errors="backslashreplace").decode()  # It may come from a reply.
    return f"{channel}:{target}" if channel in (Channel.SQS, Channel.LAMBDA) else str(channel)


@attrs.frozen(kw_only=True)
class SendRequest:
    """Send a step's request, or its `Stopping`, to a queue, a function or a Celery app."""

    id: str = attrs.field(repr=False)  # unique in the outbox
    channel: Channel  # how it leaves
    target: str  # the queue, function or task
    execution: str  # the id of the execution
    step: str  # the name of the step
    request: Request  # the message
    resends: int = 0  # how often a person has had it sent again
    task_queue: str | None = None  # the Celery queue
    # Temporary faults that the step's retry policies name. These fail the attempt at once.
    reported_faults: list[str] = attrs.Factory(list)

    @property
    def address(self) -> Address:
        return Address.of(self.channel, self.target, self.id)


@attrs.frozen(kw_only=True)
class Lookup:
    """The base of the tasks that find something out for a step."""

    channel: ClassVar[Channel] = Channel.ARTIFACTS

    id: str  # unique in the outbox
    execution: str  # the id of the execution
    step: str  # the name of the step

    @property
    def address(self) -> Address:
        return Address(self.channel.value, self.id)


@attrs.frozen(kw_only=True)
class ReadObject(Lookup):
    """Read a value for a JsonGet."""

    channel: ClassVar[Channel] = Channel.S3

    uri: str  # of a JSON object
    path: str  # into it


@attrs.frozen(kw_only=True)
class CheckArtifacts(Lookup):
    """See that the artifacts of a cache entry still exist, and have not changed."""

    uris: list[str]  # of the artifacts
    digest: str = ""  # of their files when the entry was made


@attrs.frozen(kw_only=True)
class DigestOutputs(Lookup):
    """Digest the artifacts of a success whose reply did not, so that it can be cached."""

    uris: list[str]  # of the artifacts
    attempt: int  # the number of the one that succeeded
    code: str | None = None  # the digest of the code that ran


@attrs.frozen(kw_only=True)
class ReadOutputs(Lookup):
    """Read the outputs that a handler stored, as they were too large for its reply."""

    reply: Reply  # the reply that names them


@attrs.frozen(kw_only=True)
class DigestInputs(Lookup):
    """Digest a cached step's input files."""

    uris: list[str]  # of the files and folders


OutboxTask = SendRequest | Lookup

"""An SQS queue, in batches. Calls go to the configured endpoint, never to the URL's host."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import attrs

from callstep.aws.clients import REGION, Refused, aws_errors, client, error_for
from callstep.aws.direct import call_sqs
from callstep.errors import CallstepError, Unreachable
from callstep.messages import ATTRIBUTE_NAME, MAX_MESSAGE_BYTES, message_size

BATCH = 10
_MISSING = ("NonExistentQueue", "QueueDoesNotExist")
_ABOUT_THE_QUEUE = (*_MISSING, "AccessDenied", "AccessDeniedException")


@attrs.frozen
class Outgoing:
    """A message in ASCII. Only a FIFO queue is told `group` and `deduplication`."""

    body: str = attrs.field(repr=False)
    group: str = attrs.field(repr=False)
    deduplication: str = attrs.field(repr=False)
    attribute: str | None = None

    @property
    def size(self) -> int:
        return message_size(self.body, self.attribute)


@attrs.frozen
class Received:
    id: str  # SQS's own
    receipt: str = attrs.field(repr=False)  # what deletes or hides it
    body: str = attrs.field(repr=False)  # its text
    attribute: str | None  # Callstep's, if it has one
    sent_at: int | None  # by SQS's clock
    first_received_at: int | None = None  # by the same clock
    receives: int = 1  # how often it has been received, this time included


@attrs.frozen
class Queue:
    """Methods raise `Unreachable` or `Refused`, unless they return an error for each entry."""

    url: str
    # For a URL that does not tell its region, as a VPC endpoint's or a mock's may not.
    _made_in: str | None = attrs.field(default=None, eq=False)

    @property
    def name(self) -> str:
        return self.url.rstrip("/").rpartition("/")[2]

    @property
    def region(self) -> str | None:
        return _region_in(self.url) or self._made_in

    def send(self, messages: Sequence[Outgoing]) -> list[CallstepError | None]:
        """Send in as few calls as the limits allow. Gives None for each message that was taken."""
        return [error for batch in _packed(messages) for error in self._send_batch(batch)]

    def receive(
        self, most: int = BATCH, wait_seconds: int = 0, visibility_seconds: int | None = None
    ) -> list[Received]:
        hidden = {} if visibility_seconds is None else {"VisibilityTimeout": visibility_seconds}
        answer = self._call(
            "ReceiveMessage",
            MaxNumberOfMessages=min(most, BATCH),
            WaitTimeSeconds=wait_seconds,
            MessageAttributeNames=[ATTRIBUTE_NAME],
            MessageSystemAttributeNames=[
                "SentTimestamp",
                "ApproximateFirstReceiveTimestamp",
                "ApproximateReceiveCount",
            ],
            **hidden,
        )
        return [_received(message) for message in answer.get("Messages", ())]

    def delete(self, receipts: Sequence[str]) -> list[CallstepError | None]:
        return self._for_receipts("DeleteMessageBatch", receipts)

    def hide(self, receipts: Sequence[str], seconds: int) -> list[CallstepError | None]:
        """Keep messages invisible for `seconds` from now; 0 hands them back at once."""
        return self._for_receipts(
            "ChangeMessageVisibilityBatch", receipts, VisibilityTimeout=seconds
        )

    def attributes(self) -> dict[str, str]:
        return dict(self._call("GetQueueAttributes", AttributeNames=["All"])["Attributes"])

    def tags(self) -> dict[str, str]:
        return dict(self._call("ListQueueTags").get("Tags") or {})

    def tag(self, key: str, value: str) -> None:
        self._call("TagQueue", Tags={key: value})

    def remove(self) -> None:
        """Delete the queue itself."""
        self._call("DeleteQueue")

    def _send_batch(self, batch: list[Outgoing]) -> list[CallstepError | None]:
        errors = self._settle("SendMessageBatch", [self._entry(message) for message in batch])
        whole = errors[0] if len(batch) > 1 and errors[0] is errors[-1] else None
        if isinstance(whole, Refused) and not whole.code.endswith(_ABOUT_THE_QUEUE):
            # One message over the queue's own maximum can sink its batch, and must sink alone.
            return [self._send_batch([message])[0] for message in batch]
        return errors

    def _entry(self, message: Outgoing) -> dict[str, Any]:
        entry: dict[str, Any] = {"MessageBody": message.body}
        if message.attribute:
            entry["MessageAttributes"] = {
                ATTRIBUTE_NAME: {"DataType": "String", "StringValue": message.attribute}
            }
        if self.name.endswith(".fifo"):
            entry["MessageGroupId"] = message.group
            entry["MessageDeduplicationId"] = message.deduplication
        return entry

    def _for_receipts(
        self, operation: str, receipts: Sequence[str], **fields: int
    ) -> list[CallstepError | None]:
        entries = ({"ReceiptHandle": receipt, **fields} for receipt in receipts)
        errors = []
        while batch := list(islice(entries, BATCH)):
            errors += self._settle(operation, batch)
        return errors

    def _settle(self, operation: str, entries: list[dict[str, Any]]) -> list[CallstepError | None]:
        numbered = [{"Id": str(number), **entry} for number, entry in enumerate(entries)]
        try:
            answer = self._call(operation, Entries=numbered)
        except (Unreachable, Refused) as error:
            return [error] * len(entries)
        errors: list[CallstepError | None] = [None] * len(entries)
        # SQS answers 200 even when some entries failed.
        for failed in answer.get("Failed", ()):
            code = failed["Code"]
            text = f"AWS answered {code} for queue {self.url}: {failed.get('Message', '')}"
            status = 400 if str(failed.get("SenderFault")).lower() == "true" else 500
            errors[int(failed["Id"])] = error_for(code, status, text)
        return errors

    def _call(self, operation: str, **parameters: Any) -> Any:
        with aws_errors(f"queue {self.url}"):
            return call_sqs(
                client("sqs", self.region), operation, {"QueueUrl": self.url, **parameters}
            )


def create_queue(name: str, region: str | None = None) -> Queue:
    with aws_errors(f"queue {name}"):
        return Queue(client("sqs", region).create_queue(QueueName=name)["QueueUrl"], region)


def list_queues(prefix: str, region: str | None = None) -> list[Queue]:
    """The first 1,000 queues whose names begin with `prefix`."""
    with aws_errors(f"queues {prefix}*"):
        answer = client("sqs", region).list_queues(QueueNamePrefix=prefix)
    return [Queue(url, region) for url in answer.get("QueueUrls", ())]


def is_missing(error: CallstepError | None) -> bool:
    """Whether SQS said that the queue does not exist."""
    return isinstance(error, Refused) and error.code.endswith(_MISSING)


@lru_cache(1000)
def _region_in(url: str) -> str | None:
    host = url.partition("://")[2].partition("/")[0].partition(":")[0].lower()
    if host == "queue.amazonaws.com":  # the old name, which other regions put theirs before
        return "us-east-1"
    return next((label for label in host.split(".") if REGION.fullmatch(label)), None)


def _packed(messages: Sequence[Outgoing]) -> Iterator[list[Outgoing]]:
    batch: list[Outgoing] = []
    size = 0
    for message in messages:
        if batch and (len(batch) == BATCH or size + message.size > MAX_MESSAGE_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(message)
        size += message.size
    if batch:
        yield batch


def _received(message: dict[str, Any]) -> Received:
    system = message.get("Attributes", {})
    sent_at = system.get("SentTimestamp")
    return Received(
        id=message["MessageId"],
        receipt=message["ReceiptHandle"],
        body=message["Body"],
        attribute=message.get("MessageAttributes", {}).get(ATTRIBUTE_NAME, {}).get("StringValue"),
        sent_at=int(sent_at) if sent_at else None,
        first_received_at=int(system.get("ApproximateFirstReceiveTimestamp", 0)) or None,
        receives=int(system.get("ApproximateReceiveCount", 1)),
    )

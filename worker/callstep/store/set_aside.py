"""Executions that a worker could not go on with, and the events that wait for them."""

import hashlib
from collections.abc import Iterator, Sequence

import attrs

from callstep.engine.events import ReplyReceived, Resend, StepEvent, TimerFired
from callstep.messages import Reply, ReplyStatus
from callstep.randomness import random_hex
from callstep.store import keys
from callstep.store.backend import Backend, Write, in_parts
from callstep.store.codec import build, decode, decode_event, encode, encode_typed


@attrs.frozen
class SetAside:
    """Why an execution cannot go on."""

    since: int  # when a worker first met the fault
    reason: str  # the latest fault


@attrs.frozen
class SetAsideStore:
    _backend: Backend

    def get(self, id: str) -> SetAside | None:
        [[text]] = self._backend.read([(keys.SET_ASIDE, [id])])
        return build(SetAside, decode(text)) if text else None

    def all(self) -> dict[str, SetAside]:
        texts = sorted(self._backend.read_table(keys.SET_ASIDE).items())
        return {id: build(SetAside, decode(text)) for id, text in texts}

    def add(self, id: str, reason: str, events: Sequence[StepEvent], now: int) -> bool:
        """Set an execution aside, and keep its events. Return whether it was not before."""
        before = self.get(id)
        put = [(keys.parked(id), _key(event), encode_typed(_dated(event, now))) for event in events]
        mark = (keys.SET_ASIDE, id, encode(SetAside(before.since if before else now, reason)))
        for part in list(in_parts(put)) or [[]]:
            self._backend.write([Write(put=[*part, mark])])
        return before is None

    def events(self, id: str) -> Iterator[dict[str, StepEvent]]:
        """Yield the events that were kept, in pages by key."""
        for page in self._backend.scan(keys.parked(id)):
            yield {key: decode_event(text) for key, text in page.items()}

    def remove_events(self, id: str, done: Sequence[str]) -> None:
        if done:
            self._backend.write([Write(drop=[(keys.parked(id), key) for key in done])])

    def remove(self, id: str) -> bool:
        """Let an execution go on, unless an event is still kept for it."""
        write = Write(expect_empty=[keys.parked(id)], drop=[(keys.SET_ASIDE, id)])
        return self._backend.write([write])[0]


def _dated(event: StepEvent, now: int) -> StepEvent:
    """Give a reply its time, so that it does not become late while it is kept."""
    if isinstance(event, ReplyReceived) and event.reply.sent_at is None:
        return attrs.evolve(event, reply=attrs.evolve(event.reply, sent_at=now))
    return event


def _key(event: StepEvent) -> str:
    """Name an event so that a repeat, or a later heartbeat or timer, takes its place."""
    detail = ""
    if isinstance(event, ReplyReceived):
        detail = encode(_identity(event.reply))
    elif isinstance(event, Resend):  # Each is for another request, though they look alike.
        detail = random_hex(16)
    elif not isinstance(event, TimerFired):
        detail = encode(event)
    return f"{event.step}:{type(event).__name__}:{hashlib.sha256(detail.encode()).hexdigest()[:16]}"


def _identity(reply: Reply) -> object:
    """Give what a later reply must share with this one to make it needless."""
    said_once = reply.log or reply.deferred or (reply.reference, reply.returned) != (None, None)
    if said_once or reply.status is not ReplyStatus.HEARTBEAT:
        return reply
    remarks = reply.progress is not None, bool(reply.message)
    return reply.token, reply.delivery, reply.control_queue_url, remarks

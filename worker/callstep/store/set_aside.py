"""Executions that a worker could not go on with, and the events that wait for them."""

import hashlib
from collections.abc import Iterator, Sequence

import attrs

from callstep.engine.events import ReplyReceived, Resend, StepEvent, TimerFired
from callstep.messages import ReplyStatus
from callstep.store import keys
from callstep.store.backend import Backend, Row, Write, in_parts
from callstep.store.codec import build, decode, decode_event, encode, encode_typed
from callstep.store.snapshot import new_revision


@attrs.frozen
class SetAside:
    """Why an execution cannot go on."""

    since: int  # when a worker first met the fault
    reason: str  # the latest fault
    revision: str  # changes whenever an event is kept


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
        for part in list(in_parts(put)) or [[]]:
            mark = SetAside(before.since if before else now, reason, new_revision())
            self._put(part, (keys.SET_ASIDE, id, encode(mark)))
        return before is None

    def _put(self, events: list[Row], mark: Row) -> None:
        """Guard the write, since a repeat could otherwise add events under a mark already read."""
        (table, id, _), is_made = mark, False
        while not is_made:
            [[old]] = self._backend.read([(table, [id])])
            write = Write([(table, id, old)], marker=mark, put=[*events, mark])
            [is_made] = self._backend.write([write])

    def events(self, id: str) -> Iterator[dict[str, StepEvent]]:
        """Yield the events that were kept, in pages by key."""
        for page in self._backend.scan(keys.parked(id)):
            yield {key: decode_event(text) for key, text in page.items()}

    def remove_events(self, id: str, done: Sequence[str]) -> None:
        if done:
            self._backend.write([Write(drop=[(keys.parked(id), key) for key in done])])

    def remove(self, id: str, mark: SetAside) -> bool:
        """Let an execution go on, unless another event has been kept since `mark` was read."""
        write = Write([(keys.SET_ASIDE, id, encode(mark))], drop=[(keys.SET_ASIDE, id)])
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
        reply = event.reply
        detail = reply.token if reply.status is ReplyStatus.HEARTBEAT else encode(reply)
    elif isinstance(event, Resend):  # Each is for another request, though they look alike.
        detail = new_revision()
    elif not isinstance(event, TimerFired):
        detail = encode(event)
    return f"{event.step}:{type(event).__name__}:{hashlib.sha256(detail.encode()).hexdigest()[:16]}"

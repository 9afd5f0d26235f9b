"""The outbox of notifications, which users know as the events of CALLSTEP_EVENTS_URL.

A commit adds each notification once, to the new ones, so it needs no worker's settings. A worker
then copies it to the lane of each receiver. Receivers are stored by name, never by address.
"""

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import attrs

from callstep.errors import Damaged
from callstep.store import keys
from callstep.store.backend import FAR, Backend, Write
from callstep.store.codec import build, decode, encode, reading
from callstep.times import SECOND

_NAMES = "names"  # the only field of `keys.RECEIVERS`
_PAGE = 200
_UNTRIED = -(2**50)  # is added to the time of a notification, so that it is due by any clock
_order = itertools.count()  # keeps the notifications of one millisecond in order


@attrs.frozen(kw_only=True)
class Notification:
    id: str  # the same in each delivery
    time: int  # of the change
    type: str  # EventBridge's detail-type
    resources: list[str]  # ARNs, with the pipeline's first
    detail: dict[str, Any]  # EventBridge's detail
    text: str  # for a chat tool, without the link
    page: str  # the path of the page that shows it


@attrs.frozen(kw_only=True)
class ReceiverState:
    name: str  # its kind and a digest of its address
    position: int = 0  # of its address in the setting, from 1
    configured_at: int = 0  # when a worker last said that it has the address
    failures: int = 0  # calls that have failed since the last delivery
    failing_since: int | None = None  # the first of those
    problem: str | None = None  # why the latest failed
    delivered: int = 0  # notifications, ever
    dropped: int = 0  # notifications that were too old or too many, ever
    dropped_at: int | None = None  # when that last happened
    waiting: int = 0  # notifications in its lane
    oldest: int | None = None  # the time of the oldest of those


_STATE_FIELDS = [it.name for it in attrs.fields(ReceiverState)[1:-2]]


class NotificationStore:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._wanted: tuple[bool, int] = (True, -FAR)  # and when that was read

    def are_wanted(self, now: int) -> bool:
        """Say whether notifications are kept. They are until a worker has said that none listens.

        The answer is read at most once a second, so that commits do not pay for it.
        """
        if abs(now - self._wanted[1]) >= SECOND:
            self._wanted = self._listed()[0] != encode([]), now
        return self._wanted[0]

    def add(self, write: Write, notification: Notification) -> None:
        """Make a notification part of a write. It is published if and only if the write is made."""
        if self.are_wanted(notification.time):
            key = f"{next(_order):012}-{notification.id}"
            write.put.append((keys.NEW_NOTIFICATIONS, key, encode(notification)))
            write.rank.append((keys.NEW_NOTIFICATIONS_BY_TIME, key, notification.time))

    def register(self, names: list[str], now: int) -> None:
        """Record that a worker has the addresses of these receivers. Those of others stay."""
        while True:
            text, listed = self._listed()
            names_now = encode(sorted({*listed, *names}))
            if names_now == text and not names:
                break
            write = Write(
                expect=[(keys.RECEIVERS, _NAMES, text)],
                put=[(keys.RECEIVERS, _NAMES, names_now)],
                rank=[(keys.RECEIVER_LEASES, name, 0) for name in names if name not in listed],
                frees_space=True,
            )
            for position, name in enumerate(names, 1):
                write.put += _rows(name, position=position, configured_at=now)
            if self._backend.write([write])[0]:
                break
        self._wanted = names_now != encode([]), now

    def forget(self, receiver: ReceiverState) -> bool:
        """Remove a receiver whose lane is empty, unless a worker has registered it again."""
        (text, listed), name = self._listed(), receiver.name
        write = Write(
            expect=[
                (keys.RECEIVERS, _NAMES, text),
                *_rows(name, configured_at=receiver.configured_at),
            ],
            expect_empty=[keys.notifications_by_time(name)],
            erase=[keys.receiver(name)],
            unrank=[(keys.RECEIVER_LEASES, name)],
            put=[(keys.RECEIVERS, _NAMES, encode([it for it in listed if it != name]))],
            frees_space=True,
        )
        return self._backend.write([write])[0]

    def receivers(self) -> list[ReceiverState]:
        names = self._listed()[1]
        rows = self._backend.read([(keys.receiver(name), _STATE_FIELDS) for name in names])
        oldest = self._backend.lowest([*map(keys.notifications_by_time, names)])
        return [
            ReceiverState(
                name=name,
                waiting=0 if first is None else self._count(name),
                oldest=first,
                **{field: decode(it) for field, it in zip(_STATE_FIELDS, row, strict=True) if it},
            )
            for name, row, first in zip(names, rows, oldest, strict=True)
        ]

    def distribute(self) -> list[str]:
        """Move a page of new notifications to every lane. Give the receivers that got any."""
        if not (new := self._backend.ranked(keys.NEW_NOTIFICATIONS_BY_TIME, limit=_PAGE)):
            return []
        listed_text, names = self._listed()
        [texts] = self._backend.read([(keys.NEW_NOTIFICATIONS, [key for key, _ in new])])
        write = Write(expect=[(keys.RECEIVERS, _NAMES, listed_text)], frees_space=True)
        for (key, time), text in zip(new, texts, strict=True):
            write.expect_rank.append((keys.NEW_NOTIFICATIONS_BY_TIME, key, time))
            write.drop.append((keys.NEW_NOTIFICATIONS, key))
            write.unrank.append((keys.NEW_NOTIFICATIONS_BY_TIME, key))
            for name in names:
                write.put.append((keys.notifications(name), key, text or ""))
                write.rank.append((keys.notifications_by_time(name), key, time))
                write.rank.append((keys.notifications_due(name), key, _UNTRIED + time))
        self._backend.write([write])
        return names

    def trim(self, name: str, most: int, before: int, now: int) -> int:
        """Drop what is older than `before`, and the oldest beyond `most`. Give how many."""
        index, dropped = keys.notifications_by_time(name), 0
        while True:
            excess = min(self._count(name) - most, _PAGE)
            old = self._backend.ranked(index, high=before - 1, limit=_PAGE)
            if len(old) < excess:
                old = self._backend.ranked(index, limit=excess)
            if not old:
                return dropped
            write = _removal(name, [key for key, _ in old], "dropped")
            write.expect_rank = [(index, key, time) for key, time in old]
            write.put += _rows(name, dropped_at=now)
            if not self._backend.write([write])[0]:
                return dropped  # Another worker is at it.
            dropped += len(old)

    def with_work(self, names: list[str], now: int) -> list[str]:
        """Give those of the receivers that have a notification due."""
        firsts = self._backend.lowest([*map(keys.notifications_due, names)])
        return [it for it, due in zip(names, firsts, strict=True) if due is not None and due <= now]

    def claim(self, name: str, now: int, until: int) -> bool:
        """Lease a receiver's lane, unless another worker has it or the receiver is paused."""
        free_at = self._backend.rank_of(keys.RECEIVER_LEASES, name)
        if free_at is None or free_at > now:
            return False
        write = Write(
            expect_rank=[(keys.RECEIVER_LEASES, name, free_at)],
            rerank=[(keys.RECEIVER_LEASES, name, until)],
            frees_space=True,
        )
        return self._backend.write([write])[0]

    def hold(self, name: str, until: int) -> None:
        """Renew a lease, or hand the lane back to be claimed from `until` on."""
        self._backend.write([Write(rerank=[(keys.RECEIVER_LEASES, name, until)], frees_space=True)])

    def due(self, name: str, now: int, limit: int) -> dict[str, Notification | Damaged]:
        """Read the next notifications of a lane, by key, oldest first."""
        ranked = self._backend.ranked(keys.notifications_due(name), high=now, limit=limit)
        [texts] = self._backend.read([(keys.notifications(name), [key for key, _ in ranked])])
        return {key: _decoded(text) for (key, _), text in zip(ranked, texts, strict=True)}

    def settle(
        self,
        name: str,
        now: int,
        delivered: Collection[str],
        postponed: Mapping[str, int],
        problem: str | None,
    ) -> int:
        """Record what came of one call. Give how many calls in a row have now failed."""
        [row] = self._backend.read([(keys.receiver(name), ["failures", "failing_since"])])
        failures, since = (0, None) if delivered else (decode(it or "null") for it in row)
        if problem:
            failures, since = (failures or 0) + 1, since or now
        write = _removal(name, delivered, "delivered")
        write.rerank = [(keys.notifications_due(name), key, at) for key, at in postponed.items()]
        write.put += _rows(name, failures=failures or 0, failing_since=since, problem=problem)
        self._backend.write([write])
        return failures or 0

    def _count(self, name: str) -> int:
        return self._backend.count(keys.notifications_by_time(name))

    def _listed(self) -> tuple[str | None, list[str]]:
        [[text]] = self._backend.read([(keys.RECEIVERS, [_NAMES])])
        return text, decode(text or "[]")


def _rows(name: str, **fields: object) -> list[tuple[str, str, str]]:
    return [(keys.receiver(name), field, encode(value)) for field, value in fields.items()]


def _removal(name: str, removed: Collection[str], counter: str) -> Write:
    indexes = keys.notifications_by_time(name), keys.notifications_due(name)
    return Write(
        drop=[(keys.notifications(name), key) for key in removed],
        unrank=[(index, key) for index in indexes for key in removed],
        add=[(keys.receiver(name), counter, len(removed))],
        frees_space=True,
    )


def _decoded(text: str | None) -> Notification | Damaged:
    try:
        with reading("An event in the outbox"):
            return build(Notification, decode(text or ""))
    except Damaged as error:
        return error

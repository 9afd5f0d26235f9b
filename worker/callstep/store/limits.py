"""The lines and the places of the limits that executions share.

A claimant is "<execution>/<step>", or an execution's id. Its own commits join a line and give a
place back. Only `grant` moves it from the line to the holders.
"""

import re
import secrets
import threading
from collections import Counter
from collections.abc import Iterable, Sequence

import attrs
from msgspec.structs import replace

from callstep.engine.limits import LimitKind, owner_of
from callstep.engine.records import Place
from callstep.store import keys
from callstep.store.backend import ALL, Backend, Write
from callstep.store.codec import decode

ClaimChange = tuple[str, Sequence[Place], Sequence[Place]]  # whose, before and after

_MOST_GRANTS = 100  # in one write
_TICKETS_PER_MILLISECOND = 1000
# This also finds the claims of a record that cannot be decoded.
_CLAIM = re.compile(r'\{"limit":"([\w./-]+)","since":')


@attrs.frozen
class Usage:
    """How a limit is used. Each list has only its first claimants."""

    size: int | None  # None if there is no limit
    holding: int  # how many have a place
    waiting: int  # how many wait for one
    holders: list[tuple[str, int]]  # with since when, oldest first
    line: list[str]  # in order
    is_missing: bool  # whether it is a pool that does not exist, and so has no places


def leave(write: Write, limit: str, claimant: str) -> None:
    """Take a claimant out of a limit, whether it waits or has a place."""
    write.unrank += [(keys.line(limit), claimant), (keys.holders(limit), claimant)]
    look_again(write, limit)


def leave_all(write: Write, claimant: str, record: str) -> None:
    """Give back all that a stored record claims."""
    for limit in _CLAIM.findall(record):
        leave(write, limit, claimant)


def look_again(write: Write, limit: str) -> None:
    """Have a worker see at once whether the limit has a free place, if anything waits for one."""
    write.rerank.append((keys.LIMITS, limit, 0))


class LimitStore:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._last_ticket, self._lock = 0, threading.Lock()

    def pools(self) -> dict[str, int]:
        texts = self._backend.read_table(keys.POOLS)
        return {name: int(size) for name, size in sorted(texts.items())}

    def pool_names(self) -> list[str]:
        """Name the pools that exist, and the deleted ones for which steps wait."""
        awaited = [
            owner
            for limit, kind, owner in self._with_lines()
            if kind is LimitKind.POOL and self._backend.count(keys.line(limit))
        ]
        return sorted({*self.pools(), *awaited})

    def set_pool(self, name: str, size: int) -> None:
        write = Write(put=[(keys.POOLS, name, str(size))], wake=True)
        look_again(write, LimitKind.POOL.of(name))
        self._backend.write([write])

    def delete_pool(self, name: str) -> bool:
        """Delete a pool. Return False if it is in use."""
        limit = LimitKind.POOL.of(name)
        in_use = [keys.line(limit), keys.holders(limit)]
        return self._backend.write([Write(expect_empty=in_use, drop=[(keys.POOLS, name)])])[0]

    def size(self, limit: str) -> int | None:
        kind, owner = owner_of(limit)
        if kind is LimitKind.SCHEDULE:
            return 1
        table = keys.POOLS if kind is LimitKind.POOL else keys.PIPELINES
        [[text]] = self._backend.read([(table, [owner])])
        return int(text or 0) if kind is LimitKind.POOL else decode(text or "{}").get("max_active")

    def usage(self, limit: str, most: int = 10) -> Usage:
        backend, line, holders = self._backend, keys.line(limit), keys.holders(limit)
        size, (kind, owner) = self.size(limit), owner_of(limit)
        return Usage(
            size,
            backend.count(holders),
            backend.count(line),
            backend.ranked(holders, limit=most),
            [claimant for claimant, _ in backend.ranked(line, limit=most)],
            is_missing=kind is LimitKind.POOL and not size and owner not in self.pools(),
        )

    def queued(self) -> Counter[str]:
        """Count the executions that are in a line, by pipeline."""
        counts = Counter[str]()
        for limit, pipeline in self._of_executions():
            counts[pipeline] += self._backend.count(keys.line(limit))
        return counts

    def queued_ids(self, pipeline: str | None = None) -> list[str]:
        """List the executions that are in a line, of one pipeline or of all; the next first."""
        lines = [keys.line(it) for it, owner in self._of_executions() if pipeline in (None, owner)]
        ids = (id for line in lines for id, _ in self._backend.ranked(line, limit=ALL))
        return list(dict.fromkeys(ids))  # One may move to its next line meanwhile.

    def _of_executions(self) -> list[tuple[str, str]]:
        """List the limits for which executions wait, each with its pipeline."""
        return [
            (limit, owner.partition("/")[0])
            for limit, kind, owner in self._with_lines()
            if kind is not LimitKind.POOL
        ]

    def _with_lines(self) -> list[tuple[str, LimitKind, str]]:
        """List the limits that have a line. Pipelines' come before schedules', which feed them."""
        limits = sorted(limit for limit, _ in self._backend.ranked(keys.LIMITS, limit=ALL))
        return [(limit, *owner_of(limit)) for limit in limits]

    def is_granted(self, limit: str, claimant: str) -> bool:
        return self._backend.rank_of(keys.holders(limit), claimant) is not None

    def move(self, write: Write, changes: Iterable[ClaimChange], now: int) -> None:
        """Have a write bring the lines in step with the claims of its records."""
        joined = set[str]()
        for claimant, before, after in changes:
            for place in (it for it in before if it not in after):
                if replace(place, held=True) not in after:
                    leave(write, place.limit, claimant)
                    write.wake = True
                if not place.held:
                    write.unrank.append((keys.TIMERS, claimant))  # `grant` may have set it.
            for place in (it for it in after if it not in before and not it.held):
                ticket = self._ticket(place.limit, now, read_line=place.limit not in joined)
                write.rank.append((keys.line(place.limit), claimant, ticket))
                joined.add(place.limit)
        write.rank += [(keys.LIMITS, limit, 0) for limit in joined]
        write.wake |= bool(joined)

    def grant(self, now: int, until: int) -> int:
        """Give free places to the first in each line that is due, and return how many.

        A line that is left is looked at again by `until`, even if no commit asks for that.
        """
        due = self._backend.claim(keys.LIMITS, now, until, _MOST_GRANTS)
        return sum(self._grant(limit, now) for limit in due)

    def _grant(self, limit: str, now: int) -> int:
        backend, line, holders = self._backend, keys.line(limit), keys.holders(limit)
        # In this order, a grant by another worker is either counted or makes the write fail.
        [[revision]] = backend.read([(keys.GRANTS, [limit])])
        first, size = backend.ranked(line, limit=_MOST_GRANTS), self.size(limit)
        chosen = first if size is None else first[: max(0, size - backend.count(holders))]
        write = Write(
            expect=[(keys.GRANTS, limit, revision)],
            expect_rank=[(line, claimant, ticket) for claimant, ticket in chosen],
            put=[(keys.GRANTS, limit, secrets.token_hex(6))],
            unrank=[(line, claimant) for claimant, _ in chosen],
        )
        for fires_at, (claimant, _) in enumerate(chosen, now - len(chosen)):  # Keep their order.
            write.rank += [(holders, claimant, now), (keys.TIMERS, claimant, fires_at)]
        made = not chosen or backend.write([write])[0]
        if not made or len(chosen) == _MOST_GRANTS:
            look_again(write := Write(wake=True), limit)
            backend.write([write])
        elif len(chosen) == len(first):
            forget = Write(
                expect_empty=[line], drop=[(keys.GRANTS, limit)], unrank=[(keys.LIMITS, limit)]
            )
            backend.write([forget])
        return len(chosen) if made else 0

    def _ticket(self, limit: str, now: int, read_line: bool) -> int:
        """Give a rank behind all in the line, whatever the clocks of those who joined it said."""
        last = self._backend.ranked(keys.line(limit), limit=1, descending=True) if read_line else []
        with self._lock:
            taken = max([self._last_ticket, *(ticket for _, ticket in last)])
            self._last_ticket = max(taken + 1, now * _TICKETS_PER_MILLISECOND)
            return self._last_ticket

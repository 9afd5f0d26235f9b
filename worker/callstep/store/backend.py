"""The contract that SQLite and Redis both keep."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import attrs

from callstep.store.health import Risk

FAR = 2**52  # beyond any rank, and still exact as a Redis score
ALL = 2**31 - 1  # as the limit of a listing
WAKE = "wake"  # the topic that workers listen to
SCAN_PAGE = 100  # fields
MOST_ROWS = 2000  # in one part of something that is written in parts

Row = tuple[str, str, str]  # a table, a field and its text


@attrs.define
class Write:
    """Changes that are made together, and only if every expectation holds.

    A table maps fields to text. An index ranks members by whole numbers. Both exist only while
    they hold something. Removals are made before additions.
    """

    # (table, field, text) that must hold, where None is absence.
    expect: list[tuple[str, str, str | None]] = attrs.Factory(list)
    expect_rank: list[tuple[str, str, int]] = attrs.Factory(list)  # (index, member, rank)
    expect_empty: list[str] = attrs.Factory(list)  # tables and indexes that hold nothing
    # A (table, field, text) that only this write puts. Finding it shows that the write was made
    # before and its answer was lost, so it counts as made and is not made again.
    marker: tuple[str, str, str] | None = None

    erase: list[str] = attrs.Factory(list)  # whole tables
    drop: list[tuple[str, str]] = attrs.Factory(list)  # (table, field)
    unrank: list[tuple[str, str]] = attrs.Factory(list)  # (index, member)
    put: list[tuple[str, str, str]] = attrs.Factory(list)  # (table, field, text)
    # The same, for texts that begin with a whole number and a space. A higher number stays.
    put_latest: list[tuple[str, str, str]] = attrs.Factory(list)
    rank: list[tuple[str, str, int]] = attrs.Factory(list)  # (index, member, rank)
    rerank: list[tuple[str, str, int]] = attrs.Factory(list)  # only members that are still there
    add: list[tuple[str, str, int]] = attrs.Factory(list)  # to a number in a table
    signals: list[str] = attrs.Factory(list)  # topics whose listeners are woken if it is made
    wake: bool = False  # whether the workers have something new to do, which signals `WAKE`
    frees_space: bool = False  # whether it is made even in a store that is full

    @property
    def size(self) -> int:
        return sum([len(text) for _, _, text in self.put + self.put_latest])

    @property
    def topics(self) -> list[str]:
        return [*self.signals, WAKE] if self.wake else self.signals

    def include(self, other: "Write") -> None:
        """Take on the expectations and changes of another write, so that both are made or none."""
        for field in attrs.fields(Write):
            if isinstance(part := getattr(other, field.name), list):
                getattr(self, field.name).extend(part)
        self.wake |= other.wake


def in_parts(rows: list[Row], most_bytes: int = 1024 * 1024) -> Iterator[list[Row]]:
    """Split rows into parts that one write each can take."""
    first = size = 0
    for end, (_, _, text) in enumerate(rows, 1):
        size += len(text)
        if size >= most_bytes or end - first == MOST_ROWS or end == len(rows):
            yield rows[first:end]
            first, size = end, 0


class Listener(Protocol):
    """Hears the writes that signal one topic. For one thread only."""

    def wait(self, seconds: float) -> bool:
        """Wait until such a write may have been made since the last call, and say if so.

        The first call gives True at once. A signal can be lost, so look from time to time anyway.
        """

    def close(self) -> None: ...


class Backend(Protocol):
    """Safe for threads. Every method raises `Unreachable` while the store is down."""

    address: str  # without any password

    def read(self, wanted: Sequence[tuple[str, Sequence[str]]]) -> list[list[str | None]]:
        """Read some fields of each table. One table's fields are read at one instant."""

    def read_table(self, table: str) -> dict[str, str]: ...

    def scan(self, table: str) -> Iterator[dict[str, str]]:
        """Yield a table in pages. It may change meanwhile, and a field may come twice."""

    def write(self, writes: Sequence[Write]) -> list[bool]:
        """Make each write or refuse it, and return once all is durable.

        With no writes, this waits until all that the caller has read is durable.
        """

    def defer_sync(self) -> None:
        """Let `write` return before the disk has the changes, for a caller that uses `sync`."""

    def sync_mark(self) -> str | None:
        """Return the mark for `sync`, or None if none is needed. Call it before reading."""

    def sync(self, mark: str) -> None:
        """Wait until all that was read or written since `mark` was taken is on disk.

        Raises `Unreachable` if some of it may be lost, as after a restart of the server.
        """

    def ranked(
        self,
        index: str,
        low: int = -FAR,
        high: int = FAR,
        *,
        limit: int,
        offset: int = 0,
        descending: bool = False,
    ) -> list[tuple[str, int]]:
        """List the members with ranks from `low` to `high`, by rank and then by name."""

    def rank_of(self, index: str, member: str) -> int | None: ...

    def lowest(self, indexes: Sequence[str]) -> list[int | None]:
        """Give the lowest rank in each index, or None for an empty one."""

    def count(self, index: str, low: int = -FAR, high: int = FAR) -> int:
        """Count the members with ranks from `low` to `high`."""

    def claim(self, index: str, due: int, until: int, limit: int) -> list[str]:
        """Take the lowest members ranked up to `due`, and rank them at `until`, atomically."""

    def listen(self, topic: str) -> Listener:
        """Make a listener. It reaches the store only when it first waits."""

    def risks(self) -> list[Risk]:
        """List the server's settings under which it can lose data."""

    def close(self) -> None: ...

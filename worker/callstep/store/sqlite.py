"""The SQLite backend, for embedded mode, one machine and, in memory, tests."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any
from weakref import WeakSet

import attrs

from callstep.errors import InvalidInput, Unreachable
from callstep.phrases import quoted
from callstep.store.backend import FAR, SCAN_PAGE, Write
from callstep.store.health import Risk

MEMORY = ":memory:"
_POLL_SECONDS = 0.02
_BUSY_SECONDS = 10
_SCHEMA = """
CREATE TABLE IF NOT EXISTS callstep_fields (
    key TEXT NOT NULL, field TEXT NOT NULL, text TEXT NOT NULL, PRIMARY KEY (key, field)
);
CREATE TABLE IF NOT EXISTS callstep_ranks (
    key TEXT NOT NULL, member TEXT NOT NULL, rank INTEGER NOT NULL, PRIMARY KEY (key, member)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS callstep_ranks_in_order ON callstep_ranks (key, rank, member);
"""
_CHANGES = {
    "drop": "DELETE FROM callstep_fields WHERE key = ? AND field = ?",
    "unrank": "DELETE FROM callstep_ranks WHERE key = ? AND member = ?",
    "put": "INSERT INTO callstep_fields VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET text = ?3",
    "put_latest": "INSERT INTO callstep_fields VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE "
    "SET text = ?3 WHERE CAST(text AS INTEGER) <= CAST(?3 AS INTEGER)",
    "rank": "INSERT INTO callstep_ranks VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET rank = ?3",
    "rerank": "UPDATE callstep_ranks SET rank = ?3 WHERE key = ?1 AND member = ?2",
    "add": "INSERT INTO callstep_fields VALUES (?1, ?2, ?3) "
    "ON CONFLICT DO UPDATE SET text = text + ?3",
}


@attrs.define(eq=False)
class SqliteListener:
    topic: str
    _read_version: Callable[[], object]
    _version: object = None  # as it was last read
    signalled: threading.Event = attrs.Factory(threading.Event)  # by a write of this process

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self.signalled.is_set():
            if (version := self._read_version()) != self._version:
                self._version = version
                return True
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self.signalled.wait(min(left, _POLL_SECONDS))
        self.signalled.clear()
        return True

    def close(self) -> None:
        """Do nothing: the backend forgets a listener that is no longer used."""


class SqliteBackend:
    """One connection for each process, which its threads take in turns."""

    def __init__(self, path: str) -> None:
        self._path = path if path == MEMORY else str(Path(path).expanduser().absolute())
        self.address = f"sqlite:///{self._path}"
        self._lock = threading.RLock()
        self._connections: dict[int, sqlite3.Connection] = {}
        self._listeners = WeakSet[SqliteListener]()

    def read(self, wanted: Sequence[tuple[str, Sequence[str]]]) -> list[list[str | None]]:
        query = (
            "SELECT text FROM json_each(?) AS wanted LEFT JOIN callstep_fields AS stored "
            "ON stored.key = ? AND field = wanted.value ORDER BY wanted.key"
        )
        return [
            [text for (text,) in self._rows(query, json.dumps(list(fields)), table)]
            for table, fields in wanted
        ]

    def read_table(self, table: str) -> dict[str, str]:
        return dict(self._rows("SELECT field, text FROM callstep_fields WHERE key = ?", table))

    def scan(self, table: str) -> Iterator[dict[str, str]]:
        query = (
            "SELECT field, text FROM callstep_fields WHERE key = ? AND field > ? "
            "ORDER BY field LIMIT ?"
        )
        after = ""
        while rows := self._rows(query, table, after, SCAN_PAGE):
            after = rows[-1][0]
            yield dict(rows)

    def write(self, writes: Sequence[Write]) -> list[bool]:
        if not writes:
            return []
        with self._transaction() as database:
            made = [self._make(database, write) for write in writes]
        if topics := {topic for write in compress(writes, made) for topic in write.topics}:
            with self._lock:
                for listener in (each for each in self._listeners if each.topic in topics):
                    listener.signalled.set()
        return made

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
        order = "rank DESC, member DESC" if descending else "rank, member"
        query = (
            "SELECT member, rank FROM callstep_ranks WHERE key = ? AND rank BETWEEN ? AND ? "
            f"ORDER BY {order} LIMIT ? OFFSET ?"
        )
        return self._rows(query, index, low, high, limit, offset)

    def rank_of(self, index: str, member: str) -> int | None:
        query = "SELECT rank FROM callstep_ranks WHERE key = ? AND member = ?"
        return next((rank for (rank,) in self._rows(query, index, member)), None)

    def lowest(self, indexes: Sequence[str]) -> list[int | None]:
        query = (
            "SELECT (SELECT min(rank) FROM callstep_ranks WHERE key = wanted.value) "
            "FROM json_each(?) AS wanted ORDER BY wanted.key"
        )
        return [rank for (rank,) in self._rows(query, json.dumps(list(indexes)))]

    def count(self, index: str, low: int = -FAR, high: int = FAR) -> int:
        query = "SELECT count(*) FROM callstep_ranks WHERE key = ? AND rank BETWEEN ? AND ?"
        return int(self._rows(query, index, low, high)[0][0])

    def claim(self, index: str, due: int, until: int, limit: int) -> list[str]:
        if not self.ranked(index, high=due, limit=1):
            return []
        with self._transaction() as database:
            members = [member for member, _ in self.ranked(index, high=due, limit=limit)]
            database.executemany(_CHANGES["rerank"], [(index, each, until) for each in members])
        return members

    def listen(self, topic: str) -> SqliteListener:
        # This changes whenever another connection has committed, on whatever topic.
        listener = SqliteListener(topic, lambda: self._rows("PRAGMA data_version"))
        with self._lock:
            self._listeners.add(listener)
        return listener

    def defer_sync(self) -> None:
        """Do nothing: each commit is on disk when it returns."""

    def sync_mark(self) -> str | None:
        return None

    def sync(self, mark: str) -> None:
        """Do nothing: each commit is on disk when it returns."""

    def risks(self) -> list[Risk]:
        return []

    def close(self) -> None:
        with self._lock:
            if connection := self._connections.pop(os.getpid(), None):
                connection.close()

    def _make(self, database: sqlite3.Connection, write: Write) -> bool:
        if not (
            all(self._holds(*each) for each in write.expect)
            and all(
                self.rank_of(index, member) == rank for index, member, rank in write.expect_rank
            )
            and all(map(self._is_empty, write.expect_empty))
        ):
            return write.marker is not None and self._holds(*write.marker)
        for table in write.erase:
            database.execute("DELETE FROM callstep_fields WHERE key = ?", (table,))
        for part, statement in _CHANGES.items():
            if rows := getattr(write, part):
                database.executemany(statement, rows)
        return True

    def _is_empty(self, key: str) -> bool:
        has_field = self._rows("SELECT 1 FROM callstep_fields WHERE key = ? LIMIT 1", key)
        return not (has_field or self.ranked(key, limit=1))

    def _holds(self, table: str, field: str, text: str | None) -> bool:
        found = self._rows(
            "SELECT text FROM callstep_fields WHERE key = ? AND field = ?", table, field
        )
        return found == ([] if text is None else [(text,)])

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._connected() as database:
            return database.execute(query, values).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connected() as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                # A parent's connection stays in the dict, unused: closing it would drop its locks.
                if (pid := os.getpid()) not in self._connections:
                    self._connections[pid] = self._connect()
                yield self._connections[pid]
        except (sqlite3.OperationalError, OSError) as error:
            raise Unreachable(f"Cannot use the store at {self.address}: {error}") from error
        except UnicodeEncodeError as error:
            raise InvalidInput(f"{quoted(error.object)} is not valid Unicode.") from None
        except sqlite3.DatabaseError as error:
            raise InvalidInput(f"The store at {self.address} cannot be read: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        if self._path != MEMORY and not Path(self._path).exists():
            Path(self._path).parent.mkdir(parents=True, exist_ok=True)
            Path(self._path).touch(0o600)  # It holds live tokens.
        database = sqlite3.connect(
            self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                database.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                # Switching to WAL ignores the busy timeout when two processes open a new file.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(_POLL_SECONDS)
        database.execute("PRAGMA synchronous = FULL")
        database.executescript(_SCHEMA)
        return database

"""The Redis backend, for production and many workers."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from callstep.errors import InvalidInput, Unreachable
from callstep.store.backend import FAR, SCAN_PAGE, Write
from callstep.store.health import Persistence, Risk
from callstep.store.redis_listener import RedisListener
from callstep.store.redis_node import NodeFinder, RedisNode

_WAIT_MILLISECONDS = 3000
_OWN_OPTIONS = ("wait_replicas", "wait_aof", "durable")
_SETTINGS = ("maxmemory-policy", "appendonly", "appendfsync", "no-appendfsync-on-rewrite")
_SETTINGS_SECONDS = 1.0  # how long the server's settings are taken to be unchanged
_FSYNC_INTERVAL_MICROSECONDS = 1_000_000
_POLL_SECONDS = 0.02
_EVEN_IF_FULL = "#!lua flags=allow-oom"


def _with_options(url: str, wanted: Callable[[str], bool]) -> str:
    parts = urlsplit(url)
    query = [(key, value) for key, value in parse_qsl(parts.query) if wanted(key)]
    return parts._replace(query=urlencode(query)).geturl()


def _connect(url: str) -> Any:
    return redis.Redis.from_url(
        url,
        decode_responses=True,
        encoding_errors="replace",
        protocol=2,
        max_connections=1000,
        socket_timeout=5,
        socket_connect_timeout=2,
        socket_keepalive=True,
        # One more try, for a connection that died unnoticed. Markers make that safe.
        retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
    )


class RedisBackend:
    """Stores in Redis. Its URL takes three options besides those of redis-py.

    `wait_replicas=N` waits for N replicas after each write, and `wait_aof=1` for their fsync.
    `durable=false` accepts a server that can lose data, and does not wait for its disk.
    """

    def __init__(self, url: str, namespace: str) -> None:
        try:
            parts = urlsplit(url)
            self.address = f"{parts.scheme}://{parts.hostname}:{parts.port or 6379}{parts.path}"
            options = dict(parse_qsl(parts.query))
            self._aof, replicas = int(options.get("wait_aof", 0)), options.get("wait_replicas")
            self._asked_replicas = None if replicas is None else int(replicas)
            self._durable = {"true": True, "false": False}[options.get("durable", "true").lower()]
            plain = _with_options(url, lambda key: key not in _OWN_OPTIONS)
            self._finder = NodeFinder(plain, namespace, _connect)
            pool = self._finder.given.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # Only this checks the options.
        except (ValueError, TypeError, KeyError):
            # The error would quote the URL, and with it perhaps a password.
            raise InvalidInput(
                "The store URL is not of the form redis://[user:password@]host[:port][/db], "
                "with only redis-py's options, wait_replicas=N, wait_aof=1 or durable=false "
                "after a '?'."
            ) from None
        write, claim = (
            (files(__package__) / name).read_text(encoding="utf-8")
            for name in ("write.lua", "claim.lua")
        )
        self._write, self._free, self._claim = map(
            self._finder.given.register_script,
            [write, write.replace("#!lua", _EVEN_IF_FULL, 1), claim],
        )
        # A subscription keeps its connection. If waiters took them all, none could read the end.
        self._subscriptions = threading.Semaphore(pool.max_connections // 4)
        self._sync_deferred = False
        self._last_seen: tuple[float, Persistence] | None = None

    @property
    def _node(self) -> RedisNode:
        with self._reaching():
            return self._finder.node()

    @property
    def _redis(self) -> Any:
        return self._node.client

    @property
    def _prefix(self) -> str:
        return self._node.prefix

    @property
    def _replicas(self) -> int:
        """How many replicas a write waits for. A cluster may promote any, so by default all."""
        if self._asked_replicas is not None:
            return self._asked_replicas
        replicas = self._node.replicas if self._durable else 0
        return replicas if replicas and not self._recent_persistence().has_own_log else 0

    def read(self, wanted: Sequence[tuple[str, Sequence[str]]]) -> list[list[str | None]]:
        with self._reaching():
            pipeline, prefix = self._redis.pipeline(transaction=False), self._prefix
            for table, fields in wanted:
                if fields:
                    pipeline.hmget(prefix + table, fields)
            answers = iter(pipeline.execute())
        return [next(answers) if fields else [] for _, fields in wanted]

    def read_table(self, table: str) -> dict[str, str]:
        with self._reaching():
            return dict(self._redis.hgetall(self._prefix + table))

    def scan(self, table: str) -> Iterator[dict[str, str]]:
        cursor = None
        while cursor != 0:
            with self._reaching():
                cursor, page = self._redis.hscan(self._prefix + table, cursor or 0, count=SCAN_PAGE)
            if page:
                yield page

    def write(self, writes: Sequence[Write]) -> list[bool]:
        positions: dict[str, int] = {}
        text = _to_json([_flattened(write, positions) for write in writes])
        prefix = self._prefix
        call = [prefix + key for key in positions], [text, prefix]
        script = self._free if all(write.frees_space for write in writes) else self._write
        mark = self.sync_mark()
        with self._reaching():
            if self._replicas or self._aof:
                made = self._write_and_wait(script, *call)
            else:
                made = [each == 1 for each in script(*call, self._redis)] if writes else []
        if mark is not None and (self._aof or not self._sync_deferred):
            self.sync(mark)
        return made

    def defer_sync(self) -> None:
        self._sync_deferred = True

    def sync_mark(self) -> str | None:
        if not self._durable:
            return None
        server = self._recent_persistence()
        if fault := server.fsync_fault():
            raise Unreachable(f"Cannot use the store at {self.address}: {fault}")
        is_awaited = self._aof and server.trusts_waitaof
        if is_awaited or not server.appendonly or server.appendfsync == "always":
            return None
        return server.run_id or ""

    def sync(self, mark: str) -> None:
        with self._reaching():
            pipeline = self._redis.pipeline(transaction=False)
            self._cover_earlier_writes(pipeline)
            on_disk = None
            if self._recent_persistence().trusts_waitaof:
                pipeline.execute_command("WAITAOF", 1, 0, _WAIT_MILLISECONDS)
                with suppress(redis.ResponseError):  # A managed Redis may refuse it.
                    on_disk = pipeline.execute()[-1][0]
            if on_disk is None:
                on_disk = self._await_fsync()
        if (self._persistence().run_id or "") != mark:
            raise Unreachable(f"The store at {self.address} restarted, and may have lost a write.")
        if not on_disk:
            raise Unreachable(f"The store at {self.address} has not written to its disk in time.")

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
        first, last = (high, low) if descending else (low, high)
        with self._reaching():
            found = self._redis.zrange(
                self._prefix + index,
                first,
                last,
                desc=descending,
                byscore=True,
                offset=offset,
                num=limit,
                withscores=True,
            )
        return [(member, int(score)) for member, score in found]

    def rank_of(self, index: str, member: str) -> int | None:
        with self._reaching():
            score = self._redis.zscore(self._prefix + index, member)
        return None if score is None else int(score)

    def lowest(self, indexes: Sequence[str]) -> list[int | None]:
        with self._reaching():
            pipeline = self._redis.pipeline(transaction=False)
            for index in indexes:
                pipeline.zrange(self._prefix + index, 0, 0, withscores=True)
            return [int(first[0][1]) if first else None for first in pipeline.execute()]

    def count(self, index: str, low: int = -FAR, high: int = FAR) -> int:
        with self._reaching():
            return int(self._redis.zcount(self._prefix + index, low, high))

    def claim(self, index: str, due: int, until: int, limit: int) -> list[str]:
        with self._reaching():
            return list(self._claim([self._prefix + index], [due, until, limit], self._redis))

    def listen(self, topic: str) -> RedisListener:
        return RedisListener(lambda: self._node, topic, self._reaching, self._subscriptions)

    def risks(self) -> list[Risk]:
        return self._persistence().risks(self._durable)

    def close(self) -> None:
        self._finder.close()

    def _recent_persistence(self) -> Persistence:
        seen = self._last_seen
        return seen[1] if seen and time.monotonic() < seen[0] else self._persistence()

    def _persistence(self) -> Persistence:
        """Ask the server for its settings. A managed Redis may refuse CONFIG, INFO or both."""
        config, info = {}, {}
        with self._reaching():
            with suppress(redis.ResponseError):
                config = self._redis.config_get(*_SETTINGS)
            with suppress(redis.ResponseError):
                info = self._redis.info()
        appendonly = info.get("aof_enabled", config.get("appendonly"))
        server = Persistence(
            run_id=str(info["run_id"]) if "run_id" in info else None,
            appendonly=None if appendonly is None else appendonly in (1, "yes"),
            appendfsync=config.get("appendfsync"),
            skips_fsync_on_rewrite=config.get("no-appendfsync-on-rewrite") == "yes",
            eviction=info.get("maxmemory_policy", config.get("maxmemory-policy")),
            # Valkey gives its redis_version as 7.2. Without INFO there is only WAITAOF to go by.
            trusts_waitaof=int(str(info.get("redis_version", 8)).partition(".")[0]) >= 8,
            has_own_log=info.get("os") == "Amazon MemoryDB",
        )
        self._last_seen = time.monotonic() + _SETTINGS_SECONDS, server
        return server

    def _await_fsync(self) -> bool:
        """Watch INFO until `appendfsync everysec` has synced the file. Return whether it did."""
        deadline = time.monotonic() + 2 * _WAIT_MILLISECONDS / 1000

        def idle_at(earliest: int) -> int | None:
            """Return the server's time once it has nothing to write and no fsync under way."""
            while time.monotonic() < deadline:
                info = self._redis.info("server", "persistence")
                busy = info.get("aof_buffer_length", 1) or info["aof_pending_bio_fsync"]
                now: int = info["server_time_usec"]
                if not busy and info["aof_last_write_status"] == "ok" and now >= earliest:
                    return now
                time.sleep(_POLL_SECONDS)
            return None

        # At the first idle moment the writes are in the file. A second later their fsync is due,
        # and Redis starts it before it answers. So at the next idle moment it has ended.
        written = idle_at(0)
        return bool(written and idle_at(written + _FSYNC_INTERVAL_MICROSECONDS) and idle_at(0))

    def _cover_earlier_writes(self, pipeline: Any) -> None:
        """Add a write, since WAIT and WAITAOF wait only up to their connection's last one."""
        script = f"{_EVEN_IF_FULL}\nreturn redis.call('HINCRBY', KEYS[1], 'waits', 1)"
        pipeline.eval(script, 1, f"{self._prefix}counters")

    def _write_and_wait(self, script: Any, keys: list[str], arguments: list[Any]) -> list[bool]:
        wanted, pipeline = self._replicas, self._redis.pipeline(transaction=False)
        script(keys, arguments, client=pipeline)
        # The caller may have merely read a commit, as when a reply turns out to be a repeat.
        self._cover_earlier_writes(pipeline)
        if self._aof:
            pipeline.execute_command("WAITAOF", 1, wanted, _WAIT_MILLISECONDS)
        else:
            pipeline.execute_command("WAIT", wanted, _WAIT_MILLISECONDS)
        try:
            made, _, answer = pipeline.execute()
        except redis.ResponseError as error:
            if "unknown command" in str(error):
                raise InvalidInput("The store URL's wait_aof needs Redis 7.2 or newer.") from None
            raise
        local, replicas = answer if self._aof else (1, answer)
        if not local or replicas < wanted:
            raise Unreachable(
                f"The store at {self.address} has {replicas} of {wanted} replicas in step"
                + ("." if local else ", and has not written to its own disk.")
            )
        return [each == 1 for each in made]

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            self._last_seen = None
            self._finder.doubt()
            if isinstance(error, redis.ReadOnlyError) or "READONLY" in str(error):
                # After a failover the address leads to the new primary, but old connections do not.
                self._finder.disconnect_idle()
            raise Unreachable(f"Cannot use the store at {self.address}: {error}") from error


def _to_json(parts: list[dict[str, Any]]) -> bytes:
    try:
        return msgspec.json.encode(parts)
    except UnicodeEncodeError:  # A name with half of a surrogate pair, which Lua could not read.
        return json.dumps(parts, ensure_ascii=False).encode(errors="replace")


def _flattened(write: Write, positions: dict[str, int]) -> dict[str, Any]:
    """Numbers go as strings, since Lua's JSON keeps only 14 digits."""

    def place(key: str) -> int:
        return positions.setdefault(key, len(positions) + 1)

    parts: dict[str, Any] = {"topics": write.topics}
    for name in ("erase", "expect_empty"):
        if keys := getattr(write, name):
            parts[name] = [place(key) for key in keys]
    for name in ("drop", "unrank"):
        if rows := getattr(write, name):
            parts[name] = [cell for key, field in rows for cell in (place(key), field)]
    for name in ("expect", "put", "put_latest"):
        if rows := getattr(write, name):
            parts[name] = [cell for key, field, text in rows for cell in (place(key), field, text)]
    for name in ("expect_rank", "rank", "rerank", "add"):
        if rows := getattr(write, name):
            parts[name] = [cell for key, field, n in rows for cell in (place(key), field, str(n))]
    if write.marker:
        parts["marker"] = [place(write.marker[0]), *write.marker[1:]]
    return parts

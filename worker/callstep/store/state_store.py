"""Opens a store by its URL, and checks its format and mode."""

import secrets

from callstep.clock import Clock, wall_clock
from callstep.engine.records import FORMAT
from callstep.errors import InvalidInput, Unreachable
from callstep.store import keys, migrations
from callstep.store.backend import Backend, Write
from callstep.store.cache import CacheStore
from callstep.store.dead_letters import DeadLetterStore
from callstep.store.executions import ExecutionStore
from callstep.store.limits import LimitStore
from callstep.store.notifications import NotificationStore
from callstep.store.outbox import Outbox
from callstep.store.outcomes import OutcomeStore
from callstep.store.pipelines import PipelineStore
from callstep.store.resources import ResourceStore
from callstep.store.schedules import ScheduleStore
from callstep.store.set_aside import SetAsideStore
from callstep.store.slices import Slices
from callstep.store.workers import WorkerStore


class StateStore:
    def __init__(self, backend: Backend, embedded: bool = False) -> None:
        self.backend, self.embedded = backend, embedded
        self.id: str | None = None  # tells this store from any other; known once it is checked
        self.pipelines = PipelineStore(backend)
        self.schedules = ScheduleStore(backend)
        self.limits = LimitStore(backend)
        self.executions = ExecutionStore(backend, self.limits)
        self.slices = Slices(backend)
        self.set_aside = SetAsideStore(backend)
        self.cache = CacheStore(backend)
        self.outbox = Outbox(backend, self.executions.large_values)
        self.notifications = NotificationStore(backend)
        self.outcomes = OutcomeStore(backend, self.executions)
        self.dead_letters = DeadLetterStore(backend)
        self.workers = WorkerStore(backend)
        self.resources = ResourceStore(backend)

    def check(self, clock: Clock = wall_clock) -> None:
        """Stamp a new store, or migrate an old one. Refuse a newer format, or the other mode."""
        mode = "embedded" if self.embedded else "configured"
        if not (meta := self.backend.read_table(keys.META)) and self.id is None:
            fields = {"format": str(FORMAT), "mode": mode, "id": secrets.token_hex(8)}
            stamp = [(keys.META, field, text) for field, text in fields.items()]
            self.backend.write([Write(expect=[(keys.META, "format", None)], put=stamp)])
            meta = self.backend.read_table(keys.META)
        self.require_same()
        store = f"The store at {self.backend.address}"
        if meta.get("format") not in ("1", str(FORMAT)):
            raise InvalidInput(
                f"{store} has format {meta.get('format')}, and this release of Callstep reads "
                f"format {FORMAT}. Upgrade Callstep; the store has not been changed."
            )
        if meta["mode"] != mode:
            # Its waiting steps would be sent to the wrong AWS: the real one, or the mock.
            raise InvalidInput(
                f"{store} holds real executions, so embedded mode will not use it."
                if self.embedded
                else f"{store} belongs to embedded mode. Unset CALLSTEP_STORE_URL to use it."
            )
        if meta["format"] == "1" or "migrating" in meta:
            migrations.migrate(self.backend, clock())
            meta = self.backend.read_table(keys.META)
        self.id = meta["id"]

    def require_same(self) -> None:
        """Raise `Unreachable` if the address now leads to an empty store, or to another one."""
        if self.id and self.backend.read([(keys.META, ["id"])]) != [[self.id]]:
            raise Unreachable(
                f"The store at {self.backend.address} is empty, or is not the one that this "
                "process opened. Bring its data back, or restart the process to begin afresh."
            )

    def close(self) -> None:
        self.backend.close()


def open_store(
    url: str, namespace: str = "callstep", *, embedded: bool = False, check: bool = True
) -> StateStore:
    """Open a store. With `check=False` nothing is reached until the caller calls `check`."""
    store = StateStore(_backend(url, namespace), embedded)
    if check:
        store.check()
    return store


def _backend(url: str, namespace: str) -> Backend:
    if url.startswith(("redis://", "rediss://")):
        from callstep.store.redis import RedisBackend

        return RedisBackend(url, namespace)
    if url.startswith("sqlite:///") and (path := url.removeprefix("sqlite:///")):
        from callstep.store.sqlite import SqliteBackend

        return SqliteBackend(path)
    raise InvalidInput(
        "The store URL must look like sqlite:///relative.db, sqlite:////absolute/path.db, "
        "redis://host:6379/0 or rediss://host:6380/0."
    )

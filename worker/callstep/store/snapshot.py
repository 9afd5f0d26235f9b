"""One execution as it was read, and the guarded write that changes it."""

from collections.abc import Collection, Iterable
from functools import cached_property, lru_cache
from typing import Any

import attrs

from callstep.engine.limits import LimitKind
from callstep.engine.records import (
    Attempt,
    CacheEntry,
    ExecutionRecord,
    ExecutionStatus,
    LastSuccess,
    Place,
    StepRecord,
)
from callstep.engine.tasks import Address, OutboxTask, SendRequest
from callstep.engine.transaction import Change
from callstep.errors import Damaged
from callstep.randomness import random_hex
from callstep.store import cache, keys, last_successes, outbox
from callstep.store.backend import Backend, Write
from callstep.store.codec import (
    build,
    decode,
    decode_archive,
    decode_execution,
    decode_step,
    decode_value,
    encode,
    encode_record,
    encode_typed,
)
from callstep.store.limits import LimitStore, look_again
from callstep.store.values import ValueCache, Values

Ranks = dict[str, int]  # by index

MAPPINGS = ("arguments", "outputs", "fetched")  # the fields of a step that hold users' values
_LONGEST_PLAIN = 2048  # a longer record or task is searched for what can be stored apart
_MOST_HISTORY = 10  # entries that a long record keeps


class Outdated(Exception):
    """Someone else committed since the snapshot was taken. Start again."""


class Snapshot:
    """Gives the engine its `State`. With no `revision`, the execution is not yet stored."""

    def __init__(
        self,
        backend: Backend,
        limits: LimitStore,
        values: Values,
        id: str,
        head: str,
        revision: str | None,
    ) -> None:
        self.is_set_aside = False
        self.stored_status: ExecutionStatus | None = None  # set when `execution` is first read
        self._backend, self._limits, self._values = backend, limits, values
        self._id, self._head, self._revision = id, head, revision
        self._table = keys.execution(id)
        self._texts: dict[str, str | None] = {}
        self._ranks: dict[str, Ranks] = {}  # as they were read, by member
        self._places: dict[str, list[Place]] = {}  # as they were read, by step; "" is the execution
        self._unsent: list[tuple[str, str, int]] = []

    @cached_property
    def execution(self) -> ExecutionRecord:
        execution = decode_execution(self._id, self._head)
        self._ranks[self._id] = execution_ranks(execution) if self._revision else {}
        self.stored_status = execution.status if self._revision else None
        self._places[""] = list(execution.places)
        return execution

    def prime(self, names: Iterable[str], texts: Iterable[str | None]) -> None:
        """Take steps that were read together with the execution."""
        self._texts.update(zip(names, texts, strict=True))

    def steps(self, names: Collection[str], keep: bool = True) -> list[StepRecord]:
        texts = {name: self._texts.get(name) for name in names}
        if self._revision and (unread := [name for name in names if name not in self._texts]):
            texts.update(zip(unread, self._read([keys.STEP + it for it in unread]), strict=True))
        values = self._values if keep else self._values.fresh()
        records = [decode_step(name, text, values) for name, text in texts.items() if text]
        if keep:
            self._ranks.update((f"{self._id}/{it.name}", step_ranks(it)) for it in records)
            self._places.update((it.name, [it.place]) for it in records if it.place)
        return records

    def archived_attempts(self, record: StepRecord) -> list[Attempt]:
        pages = self._read(archive_fields(record)) if record.archived_attempts else []
        return [attempt for page in pages for attempt in decode_archive(record.name, page)[0]]

    def value(self, key: str, required: bool = True) -> Any:
        [[text]] = self._backend.read([(keys.values(self._id), [key])])
        if text is None and not required:
            return None
        if text is None:
            raise Damaged(f"The value '{key}' is missing from {keys.values(self._id)}.")
        return decode_value(key, text)

    def cached(self, names: list[str], /) -> list[CacheEntry | None]:
        [texts] = self._backend.read([(keys.cache(self.execution.pipeline), names)])
        return [build(CacheEntry, decode(text)) if text else None for text in texts]

    def loaded_code(self, names: list[str], /) -> list[tuple[int, str]]:
        [texts] = self._backend.read([(keys.HANDLER_CODE, names)])
        return [decode(text) for text in texts if text]

    def last_success(self, step: str) -> LastSuccess | None:
        return last_successes.find(self._backend, self.execution, step)

    def outputs_in(self, execution: str, step: str) -> dict[str, Any]:
        [[text]] = self._backend.read([(keys.execution(execution), [keys.STEP + step])])
        values = Values(self._backend, ValueCache(), execution)
        try:
            return dict(decode_step(step, text or "", values, strict=False).outputs or {})
        except Damaged:  # It is deleted, or its fault is its own.
            return {}

    def is_granted(self, limit: str, step: str) -> bool:
        return self._limits.is_granted(limit, self._member(step))

    def never_sent(self, address: Address) -> bool:
        lane = keys.lane(address.lane)
        rank = self._backend.rank_of(lane, address.id)
        if rank is None or not outbox.is_unclaimed(rank):
            return False
        self._unsent.append((lane, address.id, rank))
        return True

    def is_outdated(self) -> bool:
        """Say whether someone has committed since, so that what was read may not fit together."""
        return self._backend.read([(self._table, [keys.REVISION])]) != [[self._revision]]

    def write(self, change: Change, now: int, held_until: int | None) -> Write:
        """Turn a change into a write. With `held_until`, its tasks are leased to the caller."""
        execution, table, id = self.execution, self._table, self._id
        if change.steps or change.notes:
            execution.modified_at = now
        marker = (table, keys.REVISION, new_revision())
        write = Write(
            expect=[(table, keys.REVISION, self._revision)],
            expect_rank=self._unsent,
            marker=marker,
            put=[marker, (table, keys.HEAD, encode_record(execution))],
            signals=[keys.changed(id), keys.ended(id)]
            if execution.ended_at
            else [keys.changed(id)],
        )
        self._rerank(write, id, execution_ranks(execution), now)
        values = {key: encode(value) for key, value in change.values.items() if value is not None}
        for name, record in change.steps.items():
            write.put.append((table, keys.STEP + name, self._encode_step(record, write, values)))
            self._rerank(write, f"{id}/{name}", step_ranks(record), now)
        self._move_claims(write, change, now)
        for task in list(change.tasks.values()):
            change.tasks[task.id], text = self._encode_task(task, values)
            outbox.add(write, task.address, text, now, held_until)
        write.put += [
            (keys.LANES, lane, "") for lane in {it.address.lane for it in change.tasks.values()}
        ]
        write.put += [(keys.TOKENS, token, f"{id}/{step}") for token, step in change.tokens.items()]
        write.put += [(keys.values(id), key, text) for key, text in values.items()]
        write.drop += [(keys.values(id), key) for key in change.values.keys() - values.keys()]
        cache.add(write, execution.pipeline, change.cache)
        last_successes.add(write, execution, change.successes)
        write.add += [(keys.COUNTERS, f"steps:{s}", n) for s, n in change.ended_steps.items()]
        outbox.remove(write, change.withdrawn)
        return write

    def _member(self, step: str) -> str:
        return f"{self._id}/{step}" if step else self._id

    def _move_claims(self, write: Write, change: Change, now: int) -> None:
        execution, before = self.execution, self._places
        claims = {"": execution.places}
        for name, record in change.steps.items():
            if record.place or name in before:
                claims[name] = [record.place] if record.place else []
        if moved := [name for name, places in claims.items() if places != before.get(name, [])]:
            changes = [(self._member(it), before.get(it, []), claims[it]) for it in moved]
            self._limits.move(write, changes, now)
        if execution.status.ended:  # It may have begun before its pipeline had a limit.
            look_again(write, LimitKind.PIPELINE.of(execution.pipeline))

    def _encode_step(self, record: StepRecord, write: Write, values: dict[str, str]) -> str:
        """Keep a record small, so that rewriting it costs the same however much it has done."""
        if len(text := encode_record(record)) <= _LONGEST_PLAIN:
            return text
        for field in MAPPINGS:
            if (mapping := getattr(record, field)) is not None:
                setattr(record, field, self._values.store(mapping, values))
        if len(record.attempts) > 1 or len(record.history) > _MOST_HISTORY:
            record.archive_pages += 1
            page = encode([record.attempts[:-1], record.history[:-1]])
            write.put.append((self._table, archive_fields(record)[-1], page))
            record.archived_attempts += len(record.attempts[:-1])
            record.attempts, record.history = record.attempts[-1:], record.history[-1:]
        return encode_record(record)

    def _encode_task(self, task: OutboxTask, values: dict[str, str]) -> tuple[OutboxTask, str]:
        if len(text := encode_typed(task)) <= _LONGEST_PLAIN or not isinstance(task, SendRequest):
            return task, text
        arguments = self._values.store(task.request.arguments, values)
        task = attrs.evolve(task, request=attrs.evolve(task.request, arguments=arguments))
        return task, encode_typed(task)

    def _rerank(self, write: Write, member: str, after: Ranks, now: int) -> None:
        before = self._ranks.get(member, {})
        if before == after and keys.TIMERS not in after and keys.CONTINUATIONS not in after:
            return
        write.unrank += [(index, member) for index in before if index not in after]
        for index, rank in after.items():
            # What is due at once may be so again in the same millisecond, while it is leased.
            is_due = index in (keys.TIMERS, keys.CONTINUATIONS) and rank <= now
            if is_due or before.get(index) != rank:
                write.rank.append((index, member, rank))
                write.wake |= is_due and before.get(index) != rank

    def _read(self, fields: list[str]) -> list[str | None]:
        [(revision, *texts)] = self._backend.read([(self._table, [keys.REVISION, *fields])])
        if revision != self._revision:
            raise Outdated
        return texts


def new_revision() -> str:
    return random_hex(16)


def archive_fields(record: StepRecord) -> list[str]:
    return [f"{keys.ARCHIVE}{record.name}:{page}" for page in range(record.archive_pages)]


@lru_cache(1000)
def _listings(pipeline: str, status: ExecutionStatus) -> list[str]:
    return [keys.started(name, it) for name in (None, pipeline) for it in (None, status)]


def execution_ranks(execution: ExecutionRecord) -> Ranks:
    ranks = dict.fromkeys(_listings(execution.pipeline, execution.status), execution.created_at)
    if execution.is_queued:
        return ranks
    if not execution.status.ended:  # Always, so that a limit which is set later counts it.
        ranks[keys.holders(LimitKind.PIPELINE.of(execution.pipeline))] = execution.created_at
    if execution.has_backlog:  # A stop does not wait for its turn.
        is_stopping = execution.status is ExecutionStatus.STOPPING
        ranks[keys.TIMERS if is_stopping else keys.CONTINUATIONS] = execution.modified_at
    return ranks if execution.ended_at is None else ranks | {keys.ENDED: execution.ended_at}


def step_ranks(record: StepRecord) -> Ranks:
    if record.due is None:
        return {}
    if attempt := record.open_attempt:
        return {keys.DEADLINES: record.due, keys.WAITING: attempt.started_at}
    return {keys.CONTINUATIONS if record.loop else keys.TIMERS: record.due}

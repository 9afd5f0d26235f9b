"""Finds executions by id, token, age and what is due."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from itertools import count
from typing import Any

import attrs

from callstep.engine.records import ExecutionRecord, ExecutionStatus, StepRecord
from callstep.errors import Damaged
from callstep.store import keys
from callstep.store.backend import ALL, FAR, Backend, Write
from callstep.store.codec import (
    decode_archive,
    decode_execution,
    decode_step,
    decode_value,
    encode,
)
from callstep.store.limits import LimitStore
from callstep.store.snapshot import MAPPINGS, Snapshot, archive_fields, step_ranks
from callstep.store.values import StoredMapping, ValueCache, Values

StepId = tuple[str, str]  # an execution's id and a step's name, which is empty for its backlog
UNREADABLE = "Its record cannot be read."
_PAGE = 200
_INDEX_PAGE = 2000
_MEMBERS_PER_READ = 100  # of an index, which cost about as much as reading one execution
_TIMERS = (keys.TIMERS, keys.DEADLINES, keys.CONTINUATIONS)
_DUE = (*_TIMERS, keys.LIMITS, keys.SCHEDULES)


def _step_id(member: str) -> StepId:
    execution, _, step = member.partition("/")
    return execution, step


@attrs.frozen
class ExecutionStore:
    _backend: Backend
    _limits: LimitStore
    _cache: ValueCache = attrs.Factory(ValueCache)

    def large_values(self, id: str) -> Values:
        return Values(self._backend, self._cache, id)

    def snapshots(self, wanted: Mapping[str, Collection[str]]) -> dict[str, Snapshot]:
        """Read the executions that exist, each with the named steps, in one round trip."""
        reads = [
            (keys.execution(id), [keys.HEAD, keys.REVISION, *(keys.STEP + s for s in steps)])
            for id, steps in wanted.items()
        ]
        marks, *answers = self._backend.read([(keys.SET_ASIDE, list(wanted)), *reads])
        found = {}
        for id, mark, (head, revision, *texts) in zip(wanted, marks, answers, strict=True):
            if head is not None:
                found[id] = self._snapshot(id, head, revision)
                found[id].prime(wanted[id], texts)
                found[id].is_set_aside = mark is not None
        return found

    def new(self, execution: ExecutionRecord) -> Snapshot:
        return self._snapshot(execution.id, encode(execution), None)

    def _snapshot(self, id: str, head: str, revision: str | None) -> Snapshot:
        return Snapshot(self._backend, self._limits, self.large_values(id), id, head, revision)

    def read(
        self, id: str, steps: Collection[str] | None = (), lenient: bool = False
    ) -> tuple[ExecutionRecord, dict[str, StepRecord]] | None:
        """Read an execution with the named steps, or with all for None, as of one instant.

        Each step comes whole, with its values and its earlier attempts. With `lenient`, a step
        that cannot be read has the reason `UNREADABLE`, and a value that cannot is None.
        """
        table, fields = keys.execution(id), dict[str, str | None]()
        if steps is None:
            fields.update(self._backend.read_table(table))
        else:
            wanted = [keys.HEAD, *(keys.STEP + name for name in steps)]
            fields.update(zip(wanted, *self._backend.read([(table, wanted)]), strict=True))
        if (head := fields.get(keys.HEAD)) is None:
            return None
        values, records = self.large_values(id), {}
        tolerated = suppress(Damaged) if lenient else nullcontext()
        for field, text in fields.items():
            if text and (name := field.removeprefix(keys.STEP)) != field:
                records[name] = StepRecord(name, reason=UNREADABLE)
                with tolerated:
                    records[name] = decode_step(name, text, values, strict=False)
        # What these refer to never changes, so it can be read later.
        pages = [it for each in records.values() for it in archive_fields(each) if it not in fields]
        if pages:
            fields.update(zip(pages, *self._backend.read([(table, pages)]), strict=True))
        stored = [
            (record, field, mapping)
            for record in records.values()
            for field in MAPPINGS
            if type(mapping := getattr(record, field)) is StoredMapping
        ]
        values.fetch_all([mapping for _, _, mapping in stored])
        for record, field, mapping in stored:
            setattr(record, field, None)
            with tolerated:
                setattr(record, field, dict(mapping))
        for record in records.values():
            if record.archive_pages:
                with tolerated:
                    _add_archive(record, fields)
        return decode_execution(id, head, strict=False), records

    def heads(self, ids: Collection[str]) -> dict[str, ExecutionRecord]:
        """Read executions without their steps, leaving out those that are gone or unreadable."""
        texts, found = self._backend.read([(keys.execution(id), [keys.HEAD]) for id in ids]), {}
        for id, [text] in zip(ids, texts, strict=True):
            with suppress(Damaged):
                found[id] = decode_execution(id, text or "", strict=False)
        return found

    def existing(self, ids: Sequence[str]) -> list[str]:
        """Give those of the ids that an execution has, be it readable or not."""
        heads = self._backend.read([(keys.execution(id), [keys.HEAD]) for id in ids]) if ids else []
        return [id for id, [head] in zip(ids, heads, strict=True) if head is not None]

    def values(self, id: str, names: Sequence[str]) -> dict[str, Any]:
        [texts] = self._backend.read([(keys.values(id), names)])
        stored = zip(names, texts, strict=True)
        return {name: decode_value(name, text) for name, text in stored if text}

    def has_values(self, id: str, names: Sequence[str]) -> list[bool]:
        [texts] = self._backend.read([(keys.values(id), names)])
        return [text is not None for text in texts]

    def locate(self, tokens: Sequence[str]) -> list[StepId | None]:
        """Find the step of each token, or None."""
        [members] = self._backend.read([(keys.TOKENS, tokens)])
        return [_step_id(member) if member else None for member in members]

    def scan(
        self,
        pipeline: str | None = None,
        status: ExecutionStatus | None = None,
        *,
        since: int = -FAR,
        until: int = FAR,
        descending: bool = True,
        after: tuple[int, str] | None = None,
        page: int = _PAGE,
    ) -> Iterator[ExecutionRecord]:
        """Yield executions by (start, id), from beyond `after`, reading `page` at a time."""
        index, offset = keys.started(pipeline, status), 0
        while True:
            if after:
                since, until = (
                    (since, min(until, after[0])) if descending else (max(since, after[0]), until)
                )
            ranked = self._backend.ranked(
                index, since, until, limit=page, offset=offset, descending=descending
            )
            fresh = [
                (rank, id)
                for id, rank in ranked
                if not after or ((rank, id) < after if descending else (rank, id) > after)
            ]
            yield from self.heads([id for _, id in fresh]).values()
            if len(ranked) < page:
                return
            # A whole page may have started in one millisecond.
            after, offset = (fresh[-1], 0) if fresh else (after, offset + page)

    def count(
        self,
        pipeline: str | None = None,
        status: ExecutionStatus | None = None,
        *,
        since: int = -FAR,
        until: int = FAR,
    ) -> int:
        return self._backend.count(keys.started(pipeline, status), since, until)

    def ended_before(self, moment: int, limit: int) -> list[str]:
        return [id for id, _ in self._backend.ranked(keys.ENDED, high=moment, limit=limit)]

    def waiting(self, limit: int, offset: int = 0) -> list[tuple[StepId, int]]:
        """List the steps that wait for a reply, and since when; the oldest first."""
        ranked = self._backend.ranked(keys.WAITING, limit=limit, offset=offset)
        return [(_step_id(member), since) for member, since in ranked]

    def scan_waiting(self, pipeline: str | None = None) -> Iterator[tuple[StepId, int]]:
        """Yield what `waiting` lists, for all pipelines or for one.

        For one, the cost follows from how much it has running, whatever the others have.
        """
        if pipeline is None:
            return self._all_waiting()
        indexes = [keys.started(pipeline, it) for it in ExecutionStatus if not it.ended]
        running = {id for index in indexes for id, _ in self._backend.ranked(index, limit=ALL)}
        if len(running) * _MEMBERS_PER_READ >= self.count_waiting():
            return (entry for entry in self._all_waiting() if entry[0][0] in running)
        own = sorted(entry for id in running for entry in self._waiting_in(id))
        return ((step, since) for since, step in own)

    def _all_waiting(self) -> Iterator[tuple[StepId, int]]:
        for offset in count(0, _INDEX_PAGE):
            yield from (page := self.waiting(_INDEX_PAGE, offset))
            if len(page) < _INDEX_PAGE:
                return

    def _waiting_in(self, id: str) -> Iterator[tuple[int, StepId]]:
        found = self.read(id, None, lenient=True)
        for name, record in found[1].items() if found else ():
            if (since := step_ranks(record).get(keys.WAITING)) is not None:
                yield since, (id, name)

    def count_waiting(self) -> int:
        return self._backend.count(keys.WAITING)

    def first_due(self) -> dict[str, int]:
        """Give the earliest moment in each index of timers, limits or schedules that has any."""
        firsts = zip(_DUE, self._backend.lowest(_DUE), strict=True)
        return {index: due for index, due in firsts if due is not None}

    def claim_due(self, index: str, due: int, until: int, limit: int) -> list[StepId]:
        """Lease the timers that an index has due."""
        return [_step_id(member) for member in self._backend.claim(index, due, until, limit)]

    def forget_timer(self, id: str, step: str) -> None:
        """Remove a timer that has outlived its execution, as one of a damaged record can."""
        unrank = [(index, f"{id}/{step}" if step else id) for index in keys.STEP_INDEXES]
        self._backend.write([Write([(keys.execution(id), keys.HEAD, None)], unrank=unrank)])

    def next_due(self) -> int | None:
        """Give the moment of the first timer of any execution."""
        return min((due for it, due in self.first_due().items() if it in _TIMERS), default=None)


def _add_archive(record: StepRecord, fields: Mapping[str, str | None]) -> None:
    pages = [decode_archive(record.name, fields.get(field)) for field in archive_fields(record)]
    record.attempts[:0] = [attempt for attempts, _ in pages for attempt in attempts]
    record.history[:0] = [entry for _, history in pages for entry in history]
    record.archived_attempts = record.archive_pages = 0

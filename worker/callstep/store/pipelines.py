"""Pipelines with their versions and definitions."""

import hashlib
import json
import secrets
import threading
from operator import itemgetter

import attrs
from cachetools import LRUCache

from callstep.definition.compiler import compile_document, parse_document
from callstep.definition.plan import Plan
from callstep.engine.limits import LimitKind
from callstep.engine.records import ALWAYS_STORED, FORMAT
from callstep.errors import NotFound
from callstep.store import cache, keys, schedules
from callstep.store.backend import Backend, Write
from callstep.store.codec import build, decode, encode, reading
from callstep.store.limits import look_again

# A plan counts as the bytes of its definition, and some more for each step.
_CACHED_PLAN_BYTES, _BYTES_OF_A_STEP = 48 * 1024 * 1024, 300
DRAFT = 0  # the version number of a definition that was run without being stored as a version


@attrs.frozen(kw_only=True)
class PipelineRecord:
    format: int = attrs.field(default=FORMAT, metadata=ALWAYS_STORED)  # older releases refuse it
    name: str  # unique in the store
    arn: str  # as SageMaker's API gives it
    created_at: int  # when it was first stored
    modified_at: int  # when it last changed
    version: int = 1  # the latest; DRAFT if it has had only drafts
    display_name: str | None = None  # for people
    description: str | None = None  # for people
    role_arn: str | None = None  # kept for SageMaker's API, and not used
    max_parallel: int | None = None  # the default cap of its executions
    max_active: int | None = None  # the most executions at once, as its latest version says
    tags: dict[str, str] = attrs.Factory(dict)  # values by key
    aliases: dict[str, int] = attrs.Factory(dict)  # to version numbers
    request_token: str | None = None  # of its creation
    revision: str = ""  # changes with each write


@attrs.frozen(kw_only=True)
class VersionRecord:
    number: int  # from 1
    definition: str  # its digest
    created_at: int  # when it was stored
    display_name: str | None = None  # for people
    description: str | None = None  # for people


def digest(definition: str) -> str:
    return hashlib.sha256(json.dumps(definition).encode()).hexdigest()[:24]


class PipelineStore:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._plans = LRUCache[str, tuple[Plan, int]](_CACHED_PLAN_BYTES, itemgetter(1))
        self._lock = threading.Lock()

    def get(self, name: str) -> PipelineRecord | None:
        """Read a pipeline that may be written back, so one from a newer release is refused."""
        text = self._field(keys.PIPELINES, name)
        with reading(f"The record of pipeline '{name}'"):
            record = build(PipelineRecord, decode(text), strict=True) if text else None
        if record and encode(record) != text:  # Writing it back expects this very text.
            row = (keys.PIPELINES, name)
            self._backend.write([Write([(*row, text)], put=[(*row, encode(record))])])
        return record

    def all(self) -> list[PipelineRecord]:
        """Return the pipelines that have a version, in order of name."""
        texts = sorted(self._backend.read_table(keys.PIPELINES).items())
        records = (build(PipelineRecord, decode(text)) for _, text in texts)
        return [each for each in records if each.version != DRAFT]

    def names(self) -> list[str]:
        """Return every name, also of pipelines that have had only drafts."""
        return sorted(self._backend.read_table(keys.PIPELINES))

    def version(self, name: str, number: int) -> VersionRecord | None:
        text = self._field(keys.versions(name), str(number))
        return build(VersionRecord, decode(text)) if text else None

    def versions(self, name: str) -> list[VersionRecord]:
        texts = self._backend.read_table(keys.versions(name)).values()
        return sorted(
            (build(VersionRecord, decode(text)) for text in texts), key=lambda v: v.number
        )

    def last_runs(self, name: str) -> dict[int, str]:
        runs = self._backend.read_table(keys.last_runs(name))
        return {int(number): arn for number, arn in runs.items()}

    def definition(self, name: str, definition_digest: str) -> str:
        if (text := self._field(keys.definitions(name), definition_digest)) is None:
            raise NotFound(f"Pipeline '{name}' has been deleted.")
        return str(decode(text))

    def plan(self, name: str, definition_digest: str) -> Plan:
        """Give the plan of a stored definition. The plans in use are kept in memory."""
        with self._lock:
            if cached := self._plans.get(definition_digest):
                return cached[0]
        definition = self.definition(name, definition_digest)
        plan = compile_document(parse_document(definition), stored=True)
        self.remember_plan(definition, plan)
        return plan

    def remember_plan(self, definition: str, plan: Plan) -> None:
        size = min(len(definition) + _BYTES_OF_A_STEP * len(plan.steps), _CACHED_PLAN_BYTES)
        with self._lock:
            self._plans[digest(definition)] = plan, size

    def save(
        self,
        before: PipelineRecord | None,
        after: PipelineRecord,
        version: VersionRecord | None = None,
        definition: str | None = None,
        also: Write | None = None,
    ) -> bool:
        """Write a pipeline, with `also`. Return False if the stored one is no longer `before`."""
        name = after.name
        marker = (keys.PIPELINES, name, encode(attrs.evolve(after, revision=secrets.token_hex(6))))
        write = Write(expect=[unchanged(name, before)], marker=marker, put=[marker])
        write.include(also or Write())
        if before and before.max_active != after.max_active:
            look_again(write, LimitKind.PIPELINE.of(name))
        if version:
            write.put.append((keys.versions(name), str(version.number), encode(version)))
        if definition:
            write.put.append((keys.definitions(name), digest(definition), encode(definition)))
        return self._backend.write([write])[0]

    def delete(self, pipeline: PipelineRecord, request_token: str | None, now: int) -> bool:
        """Delete a pipeline. Return False if it has changed, or still has executions."""
        name = pipeline.name
        write = Write(
            expect=[unchanged(name, pipeline)],
            expect_empty=[keys.started(name)],
            drop=[(keys.PIPELINES, name)],
            erase=[table(name) for table in (keys.versions, keys.definitions, keys.last_runs)],
            rank=[(keys.DELETIONS, f"{name}/{request_token}", now)] if request_token else [],
            frees_space=True,
        )
        write.erase += [keys.outcomes(name), keys.last_successes(name)]
        write.erase.append(keys.schedules(name))
        for schedule in self._backend.read_table(keys.schedules(name)):
            schedules.unindex(write, name, schedule)
        cache.remove(write, name, self._backend.read_table(keys.cache(name)))
        return self._backend.write([write])[0]

    def was_deleted_by(self, name: str, request_token: str) -> bool:
        return self._backend.rank_of(keys.DELETIONS, f"{name}/{request_token}") is not None

    def forget_deletions(self, before: int) -> None:
        if old := self._backend.ranked(keys.DELETIONS, high=before, limit=1000):
            unrank = [(keys.DELETIONS, member) for member, _ in old]
            self._backend.write([Write(unrank=unrank, frees_space=True)])

    def _field(self, table: str, field: str) -> str | None:
        return self._backend.read([(table, [field])])[0][0]


def unchanged(name: str, pipeline: PipelineRecord | None) -> tuple[str, str, str | None]:
    return keys.PIPELINES, name, encode(pipeline) if pipeline else None


def note_start(write: Write, pipeline: PipelineRecord, version: int, execution_arn: str) -> None:
    """Tie an execution's first write to its pipeline, which may be being deleted."""
    write.expect.append(unchanged(pipeline.name, pipeline))
    write.put.append((keys.last_runs(pipeline.name), str(version), execution_arn))

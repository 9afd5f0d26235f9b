"""Brings a store of format 1 to format 2.

Each write converts a few rows and leaves converted ones alone, so any number of processes may
migrate at once, and any may be killed. The first write makes an old release refuse to open the
store. An old process that has it open already fails on the `format` field of a converted record.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from callstep import logs
from callstep.engine.attempts import DEFAULT_TIMEOUT
from callstep.engine.limits import LimitKind
from callstep.engine.records import FORMAT
from callstep.engine.tasks import Address, Channel
from callstep.errors import Unreachable
from callstep.phrases import listed
from callstep.store import dead_letters, keys
from callstep.store.backend import Backend, Write, in_parts
from callstep.store.codec import build, decode, encode
from callstep.store.pipelines import PipelineRecord
from callstep.store.snapshot import new_revision
from callstep.store.workers import WorkerStore

Fields = dict[str, Any]
# Changes the decoded fields of one row in place, and may add to the write.
Convert = Callable[[str, Fields, Write], object]

_MIGRATING = (keys.META, "migrating", "1")
_PAGE = 100


def migrate(backend: Backend, now: int) -> None:
    """Convert every row that has format 1. Refuse to begin while a worker of that format lives."""
    alive = [worker.id for worker in WorkerStore(backend).alive(now)]
    if alive and backend.read([(keys.META, ["format"])]) == [["1"]]:
        raise Unreachable(
            f"The store at {backend.address} has format 1, and is migrated once no worker of the "
            f"previous release is alive. Stop {listed(alive)}."
        )
    stamp = [
        (keys.META, "format", str(FORMAT)),
        (keys.META, "id", secrets.token_hex(8)),
        _MIGRATING,
    ]
    backend.write([Write([(keys.META, "format", "1")], put=stamp, frees_space=True)])
    logs.event("store.migrating", f"Migrating the store at {backend.address} to format {FORMAT}.")
    _convert(backend, keys.PIPELINES, _pipeline)  # First, so that no old process starts anything.
    for id in _execution_ids(backend):
        _execution(backend, id, now)
    _convert(backend, keys.OUTBOX, _task)
    size = sum(len(text) for page in backend.scan(keys.DEAD_LETTERS) for text in page.values())
    put = [(keys.COUNTERS, dead_letters.BYTES, str(size))]
    backend.write([Write([_MIGRATING], drop=[_MIGRATING[:2]], put=put, frees_space=True)])


def _execution_ids(backend: Backend) -> Iterator[str]:
    # Backwards, so that an old process which deletes an execution makes this skip none.
    for offset in reversed(range(0, backend.count(keys.STARTED), _PAGE)):
        yield from (id for id, _ in backend.ranked(keys.STARTED, limit=_PAGE, offset=offset))


def _convert(backend: Backend, table: str, convert: Convert) -> None:
    """Convert a table by pages, and again if someone changed a row meanwhile."""
    while not all(_convert_page(backend, table, page, convert) for page in _pages(backend, table)):
        if backend.read([(keys.META, ["migrating"])]) == [[None]]:
            return


def _pages(backend: Backend, table: str) -> Iterator[dict[str, str]]:
    for page in backend.scan(table):
        for part in in_parts([(table, field, text) for field, text in page.items()]):
            yield {field: text for _, field, text in part}


def _convert_page(backend: Backend, table: str, page: dict[str, str], convert: Convert) -> bool:
    write = Write([_MIGRATING], frees_space=True)
    for field, text in page.items():
        # A damaged row stays as it is, and costs only its own execution.
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            if (
                convert(field, fields := decode(text), write) is not False
                and (new := encode(fields)) != text
            ):
                write.expect.append((table, field, text))
                write.put.append((table, field, new))
    return not (write.put or write.rank) or backend.write([write])[0]


def _pipeline(name: str, fields: Fields, write: Write) -> None:
    converted = decode(encode(build(PipelineRecord, fields, strict=True)))
    fields.clear()
    fields.update(converted)


def _execution(backend: Backend, id: str, now: int) -> None:
    table, head = keys.execution(id), Fields()

    def convert_head(field: str, fields: Fields, write: Write) -> None:
        if "format" not in fields:
            _rename(fields, gate="slots")
            fields.update(format=FORMAT, unhandled_count=len(fields.get("unhandled", ())))
            # An old process that has read the execution already can now not commit.
            write.put.append((table, keys.REVISION, new_revision()))
            if not fields.get("ended_at"):  # It counts against a limit that is set later.
                holders = keys.holders(LimitKind.PIPELINE.of(fields["pipeline"]))
                write.rank.append((holders, id, fields["created_at"]))
        head.update(fields)

    def convert_step(field: str, fields: Fields, write: Write) -> bool:
        if is_step := field.startswith(keys.STEP):
            _step(f"{id}/{fields['name']}", fields, write, head.get("unhandled", ()), now)
        return is_step

    while text := backend.read([(table, [keys.HEAD])])[0][0]:
        if _convert_page(backend, table, {keys.HEAD: text}, convert_head):
            return _convert(backend, table, convert_step)
        if backend.read([(keys.META, ["migrating"])]) == [[None]]:
            break
    return None


def _step(member: str, fields: Fields, write: Write, unhandled: list[str], now: int) -> None:
    _rename(fields, errand="lookup", slots="slots_held")
    _rename(fields.get("loop", {}), gate="slots")
    if fields.get("status") == "Failed" and fields["name"] not in unhandled:
        fields["handled"] = True
    made = fields.get("attempts", [])[fields.get("earlier_attempts", 0) :]
    if made and fields.get("status") == "Executing":
        fields["first_attempt_at"] = made[0]["started_at"]
    if "lookup" in fields and "due" not in fields:
        fields["due"] = now + DEFAULT_TIMEOUT
        write.rank.append((keys.TIMERS, member, fields["due"]))
    elif "loop" in fields and "due" in fields:
        write.unrank.append((keys.TIMERS, member))
        write.rank.append((keys.CONTINUATIONS, member, fields["due"]))


def _task(id: str, fields: Fields, write: Write) -> None:
    """Give a task its type. In format 1 a lookup has the fields of a request."""
    if "type" in fields:
        return
    channel, request = fields["channel"], fields["request"]
    if channel == Channel.LAMBDA:  # In format 1 all functions share a lane.
        lane = Address.of(Channel.LAMBDA, fields["target"], id).lane
        write.unrank.append((keys.lane(channel), id))
        write.rank.append((keys.lane(lane), id, 0))  # due, and perhaps sent before
        write.put.append((keys.LANES, lane, ""))
    if channel not in ("s3", "artifacts"):
        fields["type"] = "SendRequest"
        return
    own = request["arguments"]
    if channel == "s3":
        own = {"type": "ReadObject", "uri": fields["target"], "path": own["path"]}
    else:
        kind = "DigestInputs" if "inputs" in own else "CheckArtifacts"
        own = {"type": kind, "uris": own.get("inputs") or own["uris"]}
    own |= {name: fields[name] for name in ("id", "execution", "step")}
    fields.clear()
    fields.update(own)


def _rename(fields: Fields, **new_names: str) -> None:
    fields.update({new: fields.pop(old) for old, new in new_names.items() if old in fields})

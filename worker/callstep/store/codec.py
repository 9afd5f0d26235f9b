"""Records as stored JSON. A field that has its default is left out."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import compress
from operator import attrgetter, ne
from typing import Any, TypeVar

import attrs
import msgspec

from callstep.engine import events, tasks
from callstep.engine.records import (
    ALWAYS_STORED,
    FORMAT,
    Attempt,
    ExecutionRecord,
    ExecutionStatus,
    Loop,
    Outcome,
    Place,
    Slots,
    StepRecord,
    StepStatus,
    WaitReason,
)
from callstep.errors import Damaged
from callstep.messages import Reply, ReplyStatus, Request
from callstep.store.values import StoredMapping, Values

Record = TypeVar("Record")

_TASKS = (
    tasks.SendRequest,
    tasks.ReadObject,
    tasks.CheckArtifacts,
    tasks.DigestInputs,
    tasks.DigestOutputs,
    tasks.ReadOutputs,
)


@cache
def _shape(cls: Any) -> tuple[list[str], list[Any], Any]:
    fields = attrs.fields(cls)
    given = (attrs.NOTHING if it.metadata == ALWAYS_STORED else it.default for it in fields)
    defaults = [each.factory() if hasattr(each, "factory") else each for each in given]
    names = [field.name for field in fields]
    return names, defaults, attrgetter(*names)


def _fields(record: Any) -> Any:
    if isinstance(record, msgspec.Struct):
        return msgspec.to_builtins(record, enc_hook=_fields)
    if record.__class__ is StoredMapping:
        return record.reference
    if isinstance(record, float | int | str):  # msgspec asks about their subclasses.
        return decode(encode(record))
    names, defaults, values_of = _shape(record.__class__)
    values = values_of(record)
    return dict(compress(zip(names, values, strict=True), map(ne, values, defaults)))


encode = json.JSONEncoder(separators=(",", ":"), default=_fields, check_circular=False).encode
decode = json.JSONDecoder().decode
_to_bytes = msgspec.json.Encoder(enc_hook=_fields).encode


def encode_record(record: ExecutionRecord | StepRecord) -> str:
    """Encode what every commit writes. msgspec takes a tenth of the time that `encode` does."""
    try:
        return _to_bytes(record).decode()
    except UnicodeEncodeError:  # A reply may hold half of a surrogate pair, which needs escaping.
        return encode(record)


def encode_typed(record: tasks.OutboxTask | events.StepEvent) -> str:
    return encode({"type": type(record).__name__, **_fields(record)})


def build(
    cls: type[Record], fields: Any, strict: bool = False, **converters: Callable[[Any], Any]
) -> Record:
    """Make a record. What will be written back must be `strict`, or newer fields would be lost."""
    for name in converters.keys() & fields.keys():
        fields[name] = converters[name](fields[name])
    try:
        return cls(**fields)
    except TypeError:
        unknown = fields.keys() - inspect.signature(cls).parameters.keys()
        if strict and unknown:
            raise ValueError(f"it has the unknown field '{min(unknown)}'") from None
        return cls(**{name: value for name, value in fields.items() if name not in unknown})


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn any fault in a stored text into `Damaged`."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"{what} is damaged, or needs a newer release of Callstep: {error}."
        raise Damaged(problem) from None


def decode_value(name: str, text: str) -> Any:
    with reading(f"The value '{name}'"):
        return decode(text)


def decode_step(name: str, text: str, values: Values, strict: bool = True) -> StepRecord:
    with reading(f"The record of step '{name}'"):
        return build(
            StepRecord,
            decode(text),
            strict,
            status=StepStatus,
            waits_for=WaitReason,
            attempts=partial(_attempts, strict=strict),
            loop=partial(_loop, strict=strict),
            place=partial(build, Place, strict=strict),
            arguments=values.mapping,
            outputs=values.mapping,
            fetched=values.mapping,
        )


def decode_archive(name: str, text: str | None) -> tuple[list[Attempt], list[Any]]:
    with reading(f"The earlier history of step '{name}'"):
        attempts, history = decode(text or "")
        return _attempts(attempts, strict=False), history


def decode_execution(id: str, text: str, strict: bool = True) -> ExecutionRecord:
    with reading(f"The record of execution {id}"):
        fields, slots = decode(text), partial(build, Slots, strict=strict)
        if "format" not in fields:
            raise Damaged(
                f"An earlier release started execution {id} after the upgrade. Delete it."
            )
        if fields["format"] != FORMAT:
            raise ValueError(f"it has format {fields['format']}")
        return build(
            ExecutionRecord,
            fields,
            strict,
            status=ExecutionStatus,
            ending=ExecutionStatus,
            slots=slots,
            places=lambda places: [build(Place, it, strict) for it in places],
        )


def decode_task(text: str, values_of: Callable[[str], Values]) -> tasks.OutboxTask:
    with reading("A task in the outbox"):
        cls, fields = _typed(text, _TASKS)
        request = partial(
            build, Request, strict=True, arguments=values_of(fields["execution"]).mapping
        )
        task: tasks.OutboxTask = build(
            cls, fields, True, channel=tasks.Channel, request=request, reply=_reply
        )
        return task


def decode_event(text: str) -> events.StepEvent:
    with reading("An event that was kept"):
        event: events.StepEvent = build(*_typed(text, events.STEP_EVENTS), True, reply=_reply)
        return event


def _typed(text: str, classes: tuple[type, ...]) -> tuple[Any, Any]:
    fields = decode(text)
    return {cls.__name__: cls for cls in classes}[fields.pop("type")], fields


def _loop(fields: Any, strict: bool) -> Loop:
    return build(Loop, fields, strict, slots=partial(build, Slots, strict=strict), best=tuple)


def _attempts(attempts: list[Any], strict: bool) -> list[Attempt]:
    return [build(Attempt, it, strict, outcome=Outcome, accepted=ReplyStatus) for it in attempts]


def _reply(fields: Any) -> Reply:
    reply = build(Reply, fields, True, status=ReplyStatus)
    # Only the text has its numbers as they were spelled.
    return Reply.parse(reply.text, reply.sent_at) if reply.text else reply

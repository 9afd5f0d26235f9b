"""Converts a request's arguments to what a handler's annotations ask for."""

import importlib
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date
from enum import Enum
from pathlib import PurePath
from types import NoneType, UnionType
from typing import (
    Any,
    Literal,
    Union,
    get_args,
    get_origin,
)

from callstep import jsontext
from callstep.artifacts.artifact import Artifact
from callstep.definition.types import ValueType
from callstep.engine.casts import BadValue, cast
from callstep.errors import InvalidInput
from callstep.handlers.annotations import (
    bare,
    input_fields,
    is_class,
    is_hidden,
    is_model,
    record_fields,
)
from callstep.phrases import listed, quoted

Receive = Callable[[object], Artifact]
# Raises BadValue, whose message completes the sentence "Input 'x' …".
Reader = Callable[[Any, Receive], Any]

_LISTS = (list, Sequence, Collection, Iterable)


def reader(annotation: Any, within: tuple[type, ...] = ()) -> Reader:
    """Work out once how to read an annotation. What it does not know passes as JSON gave it."""
    if isinstance(annotation, ValueType):
        return _typed(annotation)
    read = _reader(bare(annotation), within)
    if NoneType in get_args(annotation) and get_origin(annotation) in (Union, UnionType):
        return lambda value, receive: None if value is None else read(value, receive)
    return read


def _reader(kind: Any, within: tuple[type, ...]) -> Reader:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if kind in (str, int, float, bool, Artifact):
        return _typed(ValueType.of_annotation(kind))
    if origin is Literal:
        return _choice({choice: choice for choice in arguments})
    if is_class(kind, Enum):
        return _choice({member.value: member for member in kind})
    if is_class(kind, PurePath):
        return _parsed(kind, "a path")
    if is_class(kind, date):
        return _parsed(kind.fromisoformat, "an ISO 8601 date")
    if is_hidden(origin):
        adapter = importlib.import_module("pydantic").TypeAdapter(kind)
        return _parsed(adapter.validate_python, f"a {origin.__name__}")
    if kind not in within and is_model(kind):
        return _model(kind, (*within, kind))
    if kind not in within and (fields := record_fields(kind)) is not None:
        return _record(kind, {key: reader(it, (*within, kind)) for key, it in fields.items()})
    if origin is tuple and arguments and arguments[-1] is not ...:
        return _tuple([reader(argument, within) for argument in arguments])
    if origin in (*_LISTS, tuple, set, frozenset):
        item = reader(arguments[0], within) if arguments else _as_it_is
        return _items(list if origin in _LISTS else origin, item)
    if origin in (dict, Mapping):
        key, item = (reader(argument, within) for argument in arguments or (Any, Any))
        return lambda value, receive: {
            key(name, receive): _member(item, name, member, receive)
            for name, member in _container(value, dict).items()
        }
    return _as_it_is


def _as_it_is(value: Any, receive: Receive) -> Any:
    return value


def _typed(declared: ValueType) -> Reader:
    def read(value: Any, receive: Receive) -> Any:
        if value is None and declared is not ValueType.Json:
            raise BadValue(f"must be of type {declared}, but is null")
        return cast(value, declared)

    def read_artifact(value: Any, receive: Receive) -> Any:
        try:
            return receive(value)
        except InvalidInput as error:
            raise BadValue(f"must be of type Artifact: {error}") from None

    return read_artifact if declared is ValueType.Artifact else read


def _choice(choices: dict[Any, Any]) -> Reader:
    def read(value: Any, receive: Receive) -> Any:
        if isinstance(value, list | dict) or value not in choices:
            known = listed([quoted(choice) for choice in choices])
            raise BadValue(f"must be one of {known}, but is {quoted(value)}")
        return choices[value]

    return read


def _parsed(parse: Callable[[str], Any], what: str) -> Reader:
    def read(value: Any, receive: Receive) -> Any:
        try:
            return parse(value)
        except (TypeError, ValueError):
            raise BadValue(f"must be {what}, but is {quoted(value)}") from None

    return read


def _items(build: Callable[[Iterable[Any]], Any], item: Reader) -> Reader:
    def read(value: Any, receive: Receive) -> Any:
        numbered = enumerate(_container(value, list))
        members = [_member(item, index, member, receive) for index, member in numbered]
        try:
            return build(members)
        except TypeError:  # A set takes no list and no object.
            raise BadValue(f"must be a list of scalars, but is {quoted(value)}") from None

    return read


def _tuple(items: list[Reader]) -> Reader:
    def read(value: Any, receive: Receive) -> Any:
        if len(members := _container(value, list)) != len(items):
            raise BadValue(f"must be a list of {len(items)}, but is {quoted(value)}")
        return tuple(_member(it, index, members[index], receive) for index, it in enumerate(items))

    return read


def _record(kind: Any, fields: dict[str, Reader]) -> Reader:
    def read(value: Any, receive: Receive) -> Any:
        members = {
            name: _member(fields.get(name, _as_it_is), name, member, receive)
            for name, member in _container(value, dict).items()
        }
        try:
            return kind(**members)
        except (TypeError, ValueError) as error:
            raise BadValue(f"must be a {kind.__name__}, but is {quoted(value)}: {error}") from None

    return read


def _model(kind: Any, within: tuple[type, ...]) -> Reader:
    """Read a pydantic model. Its own validators have the last word on what we cannot convert."""
    fields = input_fields(kind)
    readers = {name: reader(annotation, within) for name, annotation in (fields or {}).items()}
    whole = reader(kind.model_fields["root"].annotation, within) if fields is None else None

    def attempt(read: Reader, value: Any, receive: Receive) -> Any:
        try:
            return read(value, receive)
        except BadValue:
            return value

    def read(value: Any, receive: Receive) -> Any:
        if whole:
            given = attempt(whole, value, receive)
        else:
            given = {
                name: attempt(readers.get(name, _as_it_is), member, receive)
                for name, member in _container(value, dict).items()
            }
        try:
            # By name too, since that is how an earlier step's output has its fields.
            return kind.model_validate(given, by_alias=True, by_name=True)
        except sys.modules["pydantic"].ValidationError as error:
            faults = [": ".join([*map(str, it["loc"]), it["msg"]]) for it in error.errors()[:5]]
            raise BadValue(f"must be a {kind.__name__}: {'; '.join(faults)}") from None

    return read


def _member(read: Reader, key: int | str, value: Any, receive: Receive) -> Any:
    try:
        return read(value, receive)
    except BadValue as error:
        raise BadValue(f"at [{key!r}] {error}") from None


def _container(value: Any, kind: type) -> Any:
    """Read a list or an object, also from JSON text, which is how SageMaker passes them."""
    found = list(value) if isinstance(value, tuple) else value
    if isinstance(value, str):
        try:
            found = jsontext.loads_plain(value, "it")
        except InvalidInput:
            found = None
    if not isinstance(found, kind):
        what = "a list" if kind is list else "an object"
        raise BadValue(f"must be {what}, but is {quoted(value)}")
    return found

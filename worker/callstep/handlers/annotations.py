"""Reads Python annotations: their wrappers, their value types and the fields of records."""

import dataclasses
import inspect
import sys
from collections.abc import Mapping
from os import PathLike
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    NotRequired,
    Required,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

import attrs

from callstep.artifacts.artifact import Artifact
from callstep.definition.types import ValueType, allows_none
from callstep.handlers.context import Context

# These are often imported for the type checker only, and are too important to be taken for Any.
_OURS = {"Artifact": Artifact, "Context": Context}


@attrs.frozen
class Unresolved:
    """An annotation in a string, with a name that does not exist at run time."""

    text: str


def resolved(annotation: Any, names: Mapping[str, Any]) -> Any:
    owner = type("Holder", (), {"__annotations__": {"it": annotation}})
    try:
        return get_type_hints(owner, {}, {**_OURS, **names})["it"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Unresolved(str(annotation))


def bare(annotation: Any) -> Any:
    """Strip an annotation of its wrappers and of `| None`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Required, NotRequired):
        return bare(arguments[0])
    if origin in (Union, UnionType):
        members = [member for member in arguments if member is not NoneType]
        return bare(members[0]) if len(members) == 1 else annotation
    return bare(annotation.__supertype__) if hasattr(annotation, "__supertype__") else annotation


def is_class(annotation: Any, *bases: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, bases)


def value_type(annotation: Any) -> ValueType:
    """Find the type that carries an annotation, which may also be such a type or its name."""
    if isinstance(annotation, str):
        return ValueType(annotation)
    plain = bare(annotation)
    return ValueType.String if is_class(plain, PathLike) else ValueType.of_annotation(plain)


def is_model(kind: Any) -> bool:
    """Say whether a class is a pydantic model. Only the user's code imports pydantic."""
    return is_class(kind, getattr(sys.modules.get("pydantic.main"), "BaseModel", ()))


def is_hidden(kind: Any) -> bool:
    """Say whether a class is one of pydantic's that print as stars, such as `SecretStr`."""
    types = sys.modules.get("pydantic.types")
    return bool(types and is_class(kind, types.Secret, types.SecretStr, types.SecretBytes))


def field_names(kind: Any) -> list[str] | None:
    """List the fields of a record, such as a NamedTuple or a dataclass, or give None."""
    if not isinstance(kind, type) or kind is Artifact:
        return None
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return list(kind._fields)
    if issubclass(kind, dict) and hasattr(kind, "__total__"):
        return list(kind.__annotations__)
    if is_model(kind):
        return (
            None
            if is_class(kind, sys.modules["pydantic"].RootModel)
            else list(cast(Any, kind).model_fields)
        )
    if attrs.has(kind):
        return [field.name for field in attrs.fields(kind)]
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return None


def record_fields(kind: Any) -> dict[str, Any] | None:
    """Map a record's fields to their annotations. Give None if `kind` is no record."""
    if (names := field_names(kind)) is None:
        return None
    if is_model(kind):
        kind.model_rebuild(raise_errors=False)  # It may name a class further down its module.
        return {name: field.annotation for name, field in kind.model_fields.items()}
    found = {
        name: resolved(annotation, getattr(sys.modules.get(base.__module__), "__dict__", {}))
        for base in reversed(kind.__mro__)
        for name, annotation in inspect.get_annotations(base).items()
        if name in names
    }
    return {name: found.get(name, Any) for name in names}


def output_fields(kind: Any) -> dict[str, Any] | None:
    """Like `record_fields`, with the types that a pydantic model's serializers say they return."""
    if (fields := record_fields(kind)) is None or not is_model(kind):
        return fields
    serializers = [
        (name, each.func, each.return_type)
        for name, field in kind.model_fields.items()
        for each in field.metadata
        if type(each).__name__ in ("PlainSerializer", "WrapSerializer")
    ] + [
        (name, each.func, each.info.return_type)
        for each in kind.__pydantic_decorators__.field_serializers.values()
        for name in fields.keys() & each.info.fields
    ]
    for name, function, returned in serializers:
        if returned is sys.modules["pydantic_core"].PydanticUndefined:
            written = getattr(function, "__annotations__", {}).get("return", fields[name])
            returned = resolved(written, getattr(function, "__globals__", {}))
        fields[name] = (
            returned | None
            if allows_none(fields[name]) and is_class(returned, object)
            else returned
        )
    return fields


def input_fields(kind: Any) -> dict[str, Any] | None:
    """Like `record_fields`, with the aliases under which a pydantic model also takes them."""
    if (fields := record_fields(kind)) is None or not is_model(kind):
        return fields
    return {
        alias: field.annotation
        for field in kind.model_fields.values()
        for alias in getattr(field.validation_alias, "choices", [field.validation_alias])
        if isinstance(alias, str)
    } | fields

"""Turns what a handler returned into a reply's outputs, storing its artifacts on the way."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any
from uuid import UUID

import attrs

from callstep.artifacts.artifact import Artifact
from callstep.definition.types import ValueType
from callstep.errors import InvalidInput
from callstep.handlers.annotations import field_names, is_hidden, is_model
from callstep.handlers.models import dumped, in_fixed_order
from callstep.jsontext import MAX_DEPTH
from callstep.phrases import shortened

# The reply and its "outputs" take two of the levels that the worker reads.
_DEEPEST = MAX_DEPTH - 2
_Path = tuple[str | int, ...]


class BadOutput(InvalidInput):
    """What a handler returned cannot be sent."""


@attrs.frozen
class OutputWriter:
    publish: Callable[[str, Artifact], Artifact]  # stores an artifact under an output's name
    declared: Mapping[str, str]  # the outputs' types
    scratch: Path | None = None  # the job's folder, if it has made one
    revealing: Sequence[str] = attrs.field(default=(), repr=False)  # the forms of its secrets

    def outputs(self, result: object) -> dict[str, Any]:
        result = _dumped(result, "The handler's result") if is_model(type(result)) else result
        members = {} if result is None else _members(result)
        if members is None:
            raise BadOutput(
                f"The handler returned {shortened(repr(result), 80)}, but outputs need names. "
                "Return a NamedTuple, TypedDict, attrs class, dataclass, pydantic model or dict, "
                "or None."
            )
        return {str(name): self._output(str(name), value) for name, value in members.items()}

    def _refuse_secret(self, value: object, path: _Path) -> None:
        """A number counts only if it is the whole secret, since digits recur by chance."""
        if isinstance(value, str):
            is_secret = any(form in value for form in self.revealing)
        else:
            is_secret = (
                type(value) is int and value.bit_length() < 4096 and str(value) in self.revealing
            )
        if is_secret:
            raise BadOutput(
                f"{_named(path)} holds a secret of this step, and outputs are stored and shown. "
                "Give the next step its own Secret."
            )

    def _output(self, name: str, value: object) -> Any:
        self._refuse_secret(name, (name,))
        if self.declared.get(name) == ValueType.Artifact and isinstance(value, os.PathLike):
            value = Artifact(value)
        return self._plain(value, (name,))

    def _plain(self, value: Any, path: _Path) -> Any:
        if value is None or type(value) in (str, int, bool):
            if self.revealing:
                self._refuse_secret(value, path)
            return value
        if len(path) > _DEEPEST and not isinstance(value, float):
            raise BadOutput(f"Output '{path[0]}' holds itself, or is over {_DEEPEST} levels deep.")
        if isinstance(value, Enum):
            return self._plain(value.value, path)
        if isinstance(value, float):
            if not math.isfinite(value):
                raise BadOutput(f"{_named(path)} is {value}, which JSON cannot carry.")
            return float(value)
        if isinstance(value, Artifact):
            if self.revealing:  # A plain path is replaced by where the file is stored.
                self._plain(
                    {
                        "uri": "://" in value.uri and value.uri,
                        "metadata": value.to_json()["metadata"],
                    },
                    path,
                )
            return self.publish("-".join(map(str, path)), value).to_json()
        if is_model(type(value)):
            return self._plain(_dumped(value, _named(path)), path)
        if (members := _members(value)) is not None:
            return {
                self._key(key, path): self._plain(member, (*path, str(key)))
                for key, member in members.items()
            }
        if isinstance(value, set | frozenset):
            value = in_fixed_order(value)
        if isinstance(value, list | tuple | range):
            return [self._plain(member, (*path, index)) for index, member in enumerate(value)]
        return self._plain(self._simpler(value, path), path)

    def _simpler(self, value: Any, path: _Path) -> Any:
        if isinstance(value, os.PathLike):
            if self.scratch and Path(value).is_relative_to(self.scratch):
                raise BadOutput(
                    f"{_named(path)} is a path in context.directory, which is about to be removed. "
                    "Return Artifact(path) to keep the file."
                )
            return os.fsdecode(value)
        if is_hidden(type(value)):
            raise BadOutput(
                f"{_named(path)} is a {type(value).__name__}, and outputs are stored and shown. "
                "Leave it out, as with Field(exclude=True), and give the next step its own Secret."
            )
        if isinstance(value, date):
            return value.isoformat()
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, Decimal | UUID):
            return str(value)
        if type(value).__module__.startswith("pydantic") and hasattr(value, "unicode_string"):
            return str(value)  # A URL.
        if isinstance(value, int):
            return int(value)
        # NumPy's scalars and arrays, and what imitates them.
        if hasattr(value, "tolist") and type(simpler := value.tolist()) is not type(value):
            return simpler
        raise BadOutput(
            f"{_named(path)} is of type {type(value).__name__}, which JSON cannot carry. "
            "Convert it, or save it to a file and return an Artifact."
        )

    def _key(self, key: object, path: _Path) -> Any:
        plain = self._plain(key, path)
        if isinstance(plain, list | dict):
            raise BadOutput(f"{_named(path)} has the key {key!r}, which JSON cannot carry.")
        return plain if isinstance(plain, str) else str(plain)


def _members(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    names = field_names(type(value))
    return None if names is None else {name: getattr(value, name) for name in names}


def _dumped(model: Any, what: str) -> Any:
    try:
        return dumped(model)
    except ValueError as error:
        raise BadOutput(f"{what} cannot be written as JSON: {error}") from None


def _named(path: _Path) -> str:
    return f"Output '{path[0]}'" + "".join(f"[{key!r}]" for key in path[1:])

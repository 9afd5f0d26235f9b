"""Has pydantic write a model as JSON, and keeps what outputs treat in a way of their own."""

import math
import os
import secrets
import sys
from collections.abc import Mapping
from typing import Any

from callstep.handlers.annotations import is_hidden, is_model


def dumped(model: Any) -> Any:
    """Give a model's JSON, in which artifacts, arrays, paths, secrets and NaN stay as they are."""
    unknown: dict[str, Any] = {}

    def set_aside(value: Any) -> str:
        unknown[marker := secrets.token_hex(16)] = value
        return marker

    # By name, as outputs are declared; and without computed fields, which no input takes.
    options = {"by_alias": False, "round_trip": True}
    written = model.model_dump(mode="json", fallback=set_aside, **options)
    try:
        objects = model.model_dump(warnings=False, **options)
    except TypeError:  # Its set of models would be a set of dicts.
        objects = model
    return _restored(written, objects, unknown)


def _restored(written: Any, original: Any, unknown: Mapping[str, Any]) -> Any:
    if is_model(type(original)):
        is_root = isinstance(original, sys.modules["pydantic"].RootModel)
        original = original.root if is_root else dict(original)
    if isinstance(written, str):
        is_path = isinstance(original, os.PathLike) and os.fspath(original) == written
        is_stars = is_hidden(type(original)) and bool(written) and str(original) == written
        return original if is_path or is_stars else unknown.get(written, written)
    if isinstance(written, dict):
        by_text = {str(k): v for k, v in original.items()} if isinstance(original, Mapping) else {}
        return {
            unknown.get(key, key): _restored(member, by_text.get(key), unknown)
            for key, member in written.items()
        }
    if isinstance(written, list):
        is_alike = isinstance(original, list | tuple) and len(original) == len(written)
        pairs = zip(written, original if is_alike else [None] * len(written), strict=True)
        members = [_restored(member, other, unknown) for member, other in pairs]
        return in_fixed_order(members) if isinstance(original, set | frozenset) else members
    # pydantic writes null for these, which would pass a failed calculation off as no value.
    is_lost = written is None and isinstance(original, float) and not math.isfinite(original)
    return original if is_lost else written


def in_fixed_order(members: Any) -> list[Any]:
    """Sort a set's members, since outputs become the cache keys of later steps."""
    return sorted(
        members, key=lambda it: (type(it).__name__, it if isinstance(it, int | float) else repr(it))
    )

"""botocore's own model of the operations, as checks for requests and a mould for responses."""

import math
import re
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any

import attrs
from botocore.loaders import Loader

from callstep.api import scheduler
from callstep.api.resources import RESOURCE_OPERATIONS
from callstep.definition.values import Json
from callstep.errors import InvalidInput
from callstep.phrases import listed, quoted, shortened
from callstep.times import SECOND

_TAG_OPERATIONS = ("AddTags", "ListTags", "DeleteTags")
# Without strict AWS, only Callstep's own limits on a reply and on a definition hold for these.
_LIFTED = frozenset(
    {
        "OutputParameters",
        "OutputParameters.Value",
        "PipelineParameters.Value",
        "FailureReason",
        "PipelineDefinition",
        "Target.SageMakerPipelineParameters.PipelineParameterList.Value",
    }
)
# Text for people is cut to the model's maximum. Names and values never are.
_CUT = ("Reason", "ErrorMessage", "Description", "StepDisplayName", "Item")
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "structure": ((dict,), "an object"),
    "map": ((dict,), "an object"),
    "list": ((list,), "a list"),
    "string": ((str,), "a string"),
    "integer": ((int,), "a whole number"),
    "long": ((int,), "a whole number"),
    "boolean": ((bool,), "true or false"),
    "timestamp": ((int, float), "a number of seconds since 1970"),
}
_LAST_SECOND = 253_402_300_800  # of the year 9999
_NATURAL_MOST = {"integer": 2**31 - 1, "long": 2**63 - 1, "timestamp": _LAST_SECOND}
# Python's `re` has no Unicode properties.
_PROPERTIES = {
    r"\p{L}": r"\w",
    r"\p{N}": r"\w",
    r"\p{M}": "\u0300-\u036f",
    **dict.fromkeys((r"\p{P}", r"\p{S}"), "!-/:-@\\[-`{-~\xa1-\U0010ffff"),
    r"\p{Z}": " \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000",
}


@attrs.frozen
class Shape:
    type: str
    least: float
    most: float
    pattern: str | None
    choices: tuple[str, ...]
    members: dict[str, "Shape"]
    required: tuple[str, ...]
    item: "Shape | None"


@attrs.frozen
class Operation:
    input: Shape
    output: Shape


@cache
def operations() -> dict[str, Operation]:
    """The operations that we serve. The rest of the model, which is large, is let go."""
    others = (*_TAG_OPERATIONS, *RESOURCE_OPERATIONS)
    return _operations("sagemaker", lambda name: "Pipeline" in name or name in others)


@cache
def scheduler_operations() -> dict[str, Operation]:
    return _operations(scheduler.SERVICE, scheduler.OPERATIONS.__contains__)


def _operations(service: str, is_served: Callable[[str], bool]) -> dict[str, Operation]:
    model = Loader().load_service_model(service, "service-2")
    return {
        name: Operation(*(_shape(model["shapes"], it[end]["shape"]) for end in ("input", "output")))
        for name, it in model["operations"].items()
        if is_served(name)
    }


def _shape(shapes: Json, name: str) -> Shape:
    raw = shapes[name]
    most = _NATURAL_MOST.get(raw["type"], math.inf)
    return Shape(
        type=raw["type"],
        least=raw.get("min", -most),
        most=raw.get("max", most),
        pattern=raw.get("pattern"),
        choices=tuple(raw.get("enum", ())),
        members={key: _shape(shapes, it["shape"]) for key, it in raw.get("members", {}).items()},
        required=tuple(raw.get("required", ())),
        item=_shape(shapes, raw["member"]["shape"]) if "member" in raw else None,
    )


def checked(shape: Shape, request: object, strict: bool) -> Json:
    """The request's known members, with timestamps in milliseconds. AWS too ignores the rest."""
    members: Json = _checked(shape, request, "", frozenset() if strict else _LIFTED)
    return members


def _checked(shape: Shape, value: Any, path: str, lifted: frozenset[str]) -> Any:
    if shape.type not in _TYPES:
        return value
    types, in_words = _TYPES[shape.type]
    if type(value) not in types:
        raise InvalidInput(f"{path or 'The request'} must be {in_words}.")
    if shape.type == "structure":
        prefix = f"{path}." if path else ""
        if missing := [prefix + name for name in shape.required if value.get(name) is None]:
            raise InvalidInput(f"The request needs {listed(missing)}.")
        return {
            name: _checked(member, value[name], prefix + name, lifted)
            for name, member in shape.members.items()
            if value.get(name) is not None
        }
    if shape.type == "map":  # Those in the requests that we serve all hold text.
        if not all(isinstance(each, str) for each in value.values()):
            raise InvalidInput(f"{path} must have strings as its values.")
        return value
    _check_size(shape, value, path, lifted)
    if shape.item:
        return [_checked(shape.item, it, f"{path}[{n}]", lifted) for n, it in enumerate(value)]
    if shape.choices and value not in shape.choices:
        raise InvalidInput(f"{path} is {quoted(value)}; it must be one of {listed(shape.choices)}.")
    if shape.pattern and not _compiled(shape.pattern).fullmatch(value):
        shown = "" if path.endswith("Token") else f" is {quoted(value)}, which"
        raise InvalidInput(f"{path}{shown} does not match the pattern {shape.pattern}")
    return round(value * SECOND, 2) if shape.type == "timestamp" else value


def _check_size(shape: Shape, value: Any, path: str, lifted: frozenset[str]) -> None:
    """Comes before the pattern, some of which take time that grows with the length squared."""
    size = len(value) if isinstance(value, str | list) else value
    if shape.least <= size <= shape.most:
        return
    if size > shape.most and re.sub(r"\[\d+\]", "", path) in lifted:
        return
    unit = {"string": "characters", "list": "entries"}.get(shape.type)
    found = f"has {size:,} {unit}" if unit else f"is {quoted(size)}"
    if size < shape.least:
        raise InvalidInput(f"{path} {found}, under SageMaker's minimum of {shape.least:,}.")
    raise InvalidInput(f"{path} {found}, over SageMaker's limit of {shape.most:,}.")


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    # With DOTALL, the definition's `.*(?:[ \r\n\t].*)*` matches at once and cannot backtrack.
    flags = re.DOTALL if r"\p{" in pattern else re.DOTALL | re.ASCII
    for name, spelling in _PROPERTIES.items():
        pattern = pattern.replace(name, spelling)
    return re.compile(re.sub(r"\$\{[\d,]+\}$", "", pattern), flags)  # Some repeat their `$`.


def written(shape: Shape, value: Any, name: str = "") -> Any:
    """A response as it goes on the wire."""
    if shape.type == "structure":
        return {
            key: written(shape.members[key], member, key)
            for key, member in value.items()
            if key in shape.members and member is not None
        }
    if shape.item:
        return [written(shape.item, item) for item in value]
    if shape.type == "timestamp" and isinstance(value, str):
        value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, str) and len(value) > shape.most and name.endswith(_CUT):
        return shortened(value, int(shape.most))
    return value

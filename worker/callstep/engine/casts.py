"""Turns what a handler or a caller sent into the declared type, exactly or not at all."""

import json
import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from callstep import jsontext
from callstep.definition.plan import Plan, PlannedParameter
from callstep.definition.types import ValueType, parse_artifact
from callstep.errors import InvalidInput
from callstep.phrases import did_you_mean, listed, quoted

# Python refuses to write or read a longer integer as text.
MAX_DIGITS = 4300
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,9})?")


class BadValue(InvalidInput):
    """A value cannot be cast. The message completes the sentence "Output 'x' …"."""


def cast(value: Any, declared: ValueType, as_text: bool = False) -> Any:
    """Cast a value. With `as_text` it came where only strings can, so Json is JSON text."""
    try:
        if as_text and declared is ValueType.Json and isinstance(value, str):
            value = jsontext.loads(value, "it")
        return _CASTS[declared](value)
    except (ValueError, TypeError, OverflowError, InvalidInput) as error:
        raise BadValue(f"must be of type {declared}, but is {quoted(value)}: {error}") from None


def to_text(value: Any) -> str:
    """Spell a value as `Join` and the HTTP API do."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _string(value: Any) -> str:
    return value.spelling if isinstance(value, jsontext.SpelledFloat) else to_text(value)


def _decimal(value: Any, wanted: str) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        value = getattr(value, "spelling", None) or json.dumps(value)
    if not isinstance(value, str) or not _DECIMAL.fullmatch(value.strip()):
        raise ValueError(f"it is not {wanted}")
    return value.strip()


def _integer(value: Any) -> int:
    if type(value) is int and value.bit_length() < 64:
        return value
    number = Decimal(_decimal(value, "a whole number"))
    if number and number.adjusted() >= MAX_DIGITS:
        raise ValueError(f"it has more than {MAX_DIGITS:,} digits")
    if number != number.to_integral_value():
        raise ValueError("it is not a whole number")
    return int(number) if number else 0


def _float(value: Any) -> float:
    number = float(_decimal(value, "a finite decimal number"))
    if not math.isfinite(number):
        raise ValueError("it is too large for a float")
    return number


def _boolean(value: Any) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and (word := value.strip().lower()) in ("true", "false"):
        return word == "true"
    raise ValueError("it is neither true nor false")


def _json(value: Any) -> Any:
    jsontext.check_depth(value, "it")
    return json.loads(jsontext.dumps(value))


def _artifact(value: Any) -> dict[str, Any]:
    if not (artifact := parse_artifact(value))["uri"]:
        raise ValueError('its "uri" is empty')
    return artifact | {"metadata": _json(artifact["metadata"])}


_CASTS: dict[ValueType, Callable[[Any], Any]] = {
    ValueType.String: _string,
    ValueType.Integer: _integer,
    ValueType.Float: _float,
    ValueType.Boolean: _boolean,
    ValueType.Json: _json,
    ValueType.Artifact: _artifact,
}


def bind_parameters(plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    """Cast the given parameters and fill in the defaults, or raise with every problem."""
    problems = [
        f"The pipeline has no parameter '{name}'; it has: {listed(plan.parameters)}."
        + did_you_mean(str(name), plan.parameters)
        for name in given
        if name not in plan.parameters
    ]
    values = {}
    for name, spec in plan.parameters.items():
        try:
            values[name] = _bind(spec, given.get(name))
        except BadValue as problem:
            problems.append(f"Parameter '{name}' {problem}.")
    if problems:
        raise InvalidInput("\n".join(problems))
    return values


def _bind(spec: PlannedParameter, given: Any) -> Any:
    if not isinstance(given, str | int | float | list | tuple | dict | None):
        given = str(given)  # As the SageMaker SDK sends a Path, a date or a NumPy number.
    value = spec.default if given is None else cast(given, spec.type, as_text=True)
    if spec.type is ValueType.Json and given is not None and not isinstance(value, list | dict):
        raise BadValue(f"must be a list or an object, but is {quoted(value)}")
    if value is None:
        raise BadValue(f"({spec.type}) has no default, so it must be given")
    if spec.choices and value not in spec.choices:
        raise BadValue(f"is {quoted(value)}, but must be one of {listed(spec.choices)}")
    return value

"""Makes a condition's comparisons, and words them as a person would: "accuracy 0.975 ≥ 0.95"."""

import operator
from typing import Any

from callstep.definition import terms
from callstep.definition.paths import ItemName
from callstep.phrases import quoted, shortened

# The test, and its words for when it holds and for when it does not.
_OPERATORS = {
    "Equals": (operator.eq, "=", "≠"),
    "GreaterThan": (operator.gt, ">", "is not >"),
    "GreaterThanOrEqualTo": (operator.ge, "≥", "is not ≥"),
    "LessThan": (operator.lt, "<", "is not <"),
    "LessThanOrEqualTo": (operator.le, "≤", "is not ≤"),
}
_FEWEST_DIGITS, _SHORT, _MOST_DIGITS = 3, 6, 17


def compare(term: terms.Compare, left: Any, right: Any) -> tuple[bool, str]:
    """Say whether the comparison holds for these values, and put that in words."""
    test, if_true, if_false = _OPERATORS[term.operator]
    holds: bool = test(left, right)
    first, second = map(quoted, _rounded(left, right))
    if holds and term.operator == "Equals" and _name(term.left):
        first = _name(term.left)
    elif _name(term.left):
        first = _named(term.left, first)
    else:
        second = _named(term.right, second)
    return holds, f"{first} {if_true if holds else if_false} {second}"


def null_test(term: terms.IsNull, value: Any) -> str:
    if value is None:
        return f"{_name(term.value) or 'The value'} is null"
    return f"{_named(term.value, quoted(value))} is not null"


def _rounded(left: Any, right: Any) -> tuple[Any, Any]:
    """Keep as few digits as still show which of two numbers is the greater."""
    if isinstance(left, float) or isinstance(right, float):
        for digits in range(_FEWEST_DIGITS, _MOST_DIGITS):
            first, second = _to_digits(left, digits), _to_digits(right, digits)
            if (first < second, first == second) == (left < right, left == right):
                return first, second
    return left, right


def _to_digits(value: Any, digits: int) -> Any:
    # A short number, such as a threshold that someone typed, is shown as it is.
    if not isinstance(value, float) or float(f"{value:.{_SHORT}g}") == value:
        return value
    return round(value, digits) if abs(value) >= 1 else float(f"{value:.{digits}g}")


def _named(term: terms.Term, shown: str) -> str:
    return f"{name} {shown}" if (name := _name(term)) else shown


def _name(term: terms.Term) -> str:
    """Give the last name in a reference, or nothing for a constant."""
    match term:
        case terms.ParameterValue() | terms.ExecutionValue():
            name = term.name
        case terms.Output():
            # A job's metric is read as FinalMetricDataList['accuracy'].Value.
            picked: list[str] = [part for part in term.path if isinstance(part, ItemName)]
            name = (picked or [term.name, *(it for it in term.path if isinstance(it, str))])[-1]
        case terms.Iteration():
            return _name(term.output)
        case terms.FromS3(path=terms.Constant(value=str(path))):
            name = path.removeprefix("$").removeprefix(".")
        case _:
            name = ""
    return shortened(name, 80)

"""The parts that several pages share: typed fields, and one page of a long list."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import attrs

from callstep.definition.plan import PlannedStep
from callstep.definition.types import ValueType
from callstep.engine.casts import BadValue, cast
from callstep.web.sentences import as_shown
from callstep.web.site import number_in_query


@attrs.define
class Field:
    name: str
    type: ValueType
    text: str = ""
    choices: tuple[str, ...] = ()
    may_be_empty: bool = False
    problem: str = ""


def fill(fields: Iterable[Field], form: Mapping[str, str]) -> dict[str, Any] | None:
    """The values, or None if a field has a problem. Either way the fields keep what was typed.

    Inputs are numbered, because a browser does not send every name back as it was written.
    """
    values, sound = {}, True
    for number, field in enumerate(fields):
        typed = form.get(f"value-{number}", "").replace("\r\n", "\n")
        # A value that was left as offered keeps the control characters that the page spelled out.
        offered = (text for text in (field.text, *field.choices) if as_shown(text) == typed)
        field.text = next(offered, typed)
        try:
            if not field.text.strip() and not field.may_be_empty:
                raise BadValue("needs a value")
            cast(field.text, field.type, as_text=True)
            values[field.name] = field.text
        except BadValue as problem:
            field.problem, sound = f"{field.name} {problem}.", False
    return values if sound else None


def restore(fields: list[Field], form: Mapping[str, str]) -> list[Field]:
    """Put back what was typed, without judging it."""
    fill(fields, form)
    return [attrs.evolve(field, problem="") for field in fields]


def output_fields(step: PlannedStep) -> list[Field]:
    return [
        Field(name, declared, may_be_empty=declared is ValueType.String)
        for name, declared in step.declared_outputs.items()
    ]


T = TypeVar("T")

PAGE_SIZE = 50


@attrs.frozen
class Page(Generic[T]):
    """Positions count from 0. `total` is None where the list was filtered on the way."""

    items: Sequence[T]
    start: int
    earlier: int | None
    later: int | None
    total: int | None = None


def window(total: int, size: int = PAGE_SIZE) -> Page[int]:
    """A live list may shrink, so a start past its end gives the last page."""
    start = number_in_query("from")
    start = start if start < total else max(0, total - 1) // size * size
    end = min(total, start + size)
    earlier = max(0, start - size) if start else None
    return Page(range(start, end), start, earlier, end if end < total else None, total)


def page_of(everything: Sequence[T]) -> Page[T]:
    page = window(len(everything))
    items = [everything[position] for position in page.items]
    return Page(items, page.start, page.earlier, page.later, page.total)


def found_from(start: int, items: Sequence[T], later: int | None) -> Page[T]:
    """A page of a search, which can go on or begin again but not step back."""
    return Page(items, start, 0 if start else None, later)

"""Keeps the head and the tail of each attempt's log, in pages apart from its step's record.

Pieces may come twice, late or in any order, so each says where in its delivery's output it begins.
"""

from contextlib import suppress
from typing import Any

import msgspec

from callstep.engine.records import Attempt
from callstep.engine.transaction import Transaction
from callstep.errors import Damaged
from callstep.messages import Reply

PAGE = 16 * 1024  # characters
HEAD_PAGES, TAIL_PAGES = 4, 12
TRACEBACK = "traceback"  # stands for a delivery whose output is the failure's traceback

Fragment = tuple[int, str]  # an offset, and the text from there on
Page = tuple[str, int]  # a delivery, and a number within it


def index_key(step: str, number: int, attempt: Attempt) -> str:
    """Name the list of an attempt's pages, in reading order."""
    return f"log:{step}:{number}:{attempt.started_at}"


def page_key(index: str, delivery: str, page: int) -> str:
    return f"{index}:{delivery.encode(errors='backslashreplace').hex()}:{page}"


def rows_in(value: Any, row: object) -> list[Any]:
    """Give a stored index or page as a list of the type `row`, or raise `Damaged`."""
    try:
        return [msgspec.convert(each, row) for each in value or ()]
    except (TypeError, msgspec.ValidationError) as error:
        raise Damaged(f"A part of a log is damaged: {error}.") from None


def add(tx: Transaction, step: str, number: int, attempt: Attempt, reply: Reply) -> None:
    """Store what a reply has of its job's log. The attempt may have ended long ago."""
    index = index_key(step, number, attempt)
    for delivery, offset, text in (
        (reply.delivery or "", reply.log_offset, reply.log),
        (TRACEBACK, 0, reply.traceback),
    ):
        if text:  # The mask is as long as the token, so that the offsets hold.
            _add_piece(tx, index, delivery, offset, text.replace(attempt.token, "<token>   "))


def _add_piece(tx: Transaction, index: str, delivery: str, offset: int, text: str) -> None:
    before = _read(tx, index, Page)
    touched = [
        (delivery, page) for page in range(offset // PAGE, (offset + len(text) - 1) // PAGE + 1)
    ]
    order = list(dict.fromkeys(name for name, _ in [*before, *touched]))
    pages = sorted(
        {*before, *touched}, key=lambda it: (it[0] == TRACEBACK, order.index(it[0]), it[1])
    )
    del pages[HEAD_PAGES : max(HEAD_PAGES, len(pages) - TAIL_PAGES)]
    for dropped in (it for it in before if it not in pages):
        tx.keep(page_key(index, *dropped), None)
    for place in (it for it in touched if it in pages):
        key, start = page_key(index, *place), max(offset, place[1] * PAGE)
        known = _read(tx, key, Fragment) if place in before else []
        part = text[start - offset : (place[1] + 1) * PAGE - offset]
        tx.keep(key, fragments := _joined([*known, (start, part)]))
        tx.bytes_used += sum(len(each) for _, each in fragments)
    if pages != before:
        tx.keep(index, pages)


def _read(tx: Transaction, key: str, row: object) -> list[Any]:
    """A damaged part of a log is begun again, since it must not hold up the step's outcome."""
    with suppress(Damaged):
        return rows_in(tx.value(key, required=False), row)
    return []


def _joined(fragments: list[Fragment]) -> list[Fragment]:
    """Join the fragments that touch or overlap."""
    joined: list[Fragment] = []
    for offset, text in sorted(fragments):
        if joined and (overlap := joined[-1][0] + len(joined[-1][1]) - offset) >= 0:
            joined[-1] = joined[-1][0], joined[-1][1] + text[overlap:]
        else:
            joined.append((offset, text))
    return joined

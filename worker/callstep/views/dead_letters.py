"""Says whose a dead letter was and what to do about it, and hides the tokens in it.

A token is found also where it is padded, split, escaped or in base64.
"""

import base64
import re
from collections.abc import Iterator
from itertools import islice

import attrs

from callstep.core.committer import Committer
from callstep.engine.records import ExecutionRecord
from callstep.engine.sweeps import can_resend
from callstep.errors import Damaged, DefinitionError, InvalidInput, NotFound
from callstep.phrases import counted
from callstep.store.dead_letters import MOST_BYTES, DeadLetter
from callstep.store.executions import ExecutionStore
from callstep.views.status import StepView, view_steps

_LENGTH = 10  # of a token
_BATCH = 5000  # lookups in one call, so that no call holds up the store
_CHARACTER = re.compile(r"[A-Za-z0-9]")
# The escapes of JSON, Python, URLs and HTML, also when they were applied more than once.
_ESCAPE = re.compile(
    r"(?:\\u|\\x|%(?:25){0,3}|&(?:amp;){0,3}#x)"
    r"(?P<hex>(?<=u)[0-9a-fA-F]{4}|(?<=#x)[0-9a-fA-F]{1,4}(?=;)|[0-9a-fA-F]{2})"
    r"|&(?:amp;){0,3}#(?P<decimal>[0-9]{1,5});"
    r"|\\[nrt]|&[a-z]{2,6};"
)
_ESCAPE_OR_CHARACTER = re.compile(f"{_ESCAPE.pattern}|{_CHARACTER.pattern}")
_ONE_TOO_LONG = re.compile(rf"\b[A-Za-z0-9]{{{_LENGTH + 1}}}\b")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{14,}")
_LONG_WORD = re.compile(rf"[A-Za-z0-9]{{{_LENGTH},}}")

# What may be a token, and the start and end of the text that spells it.
Candidate = tuple[str, int, int]
_LONGEST_LETTER = 4000
_LONGEST_TOKEN = 500  # with every character escaped, or with the ticket around it
_CUT_WORD = re.compile(r"[\w%\\&#;+/-]{1,80}…")


@attrs.frozen
class LetterView:
    letter: DeadLetter  # with or without its tokens
    execution: ExecutionRecord | None  # whose token it holds, if that still exists
    step: StepView | None  # the same
    advice: str  # whether that step still waits, and what to do


def view_letter(committer: Committer, letter: DeadLetter, show_tokens: bool) -> LetterView:
    shown = letter if show_tokens else without_tokens(committer, letter)
    if not (letter.execution and letter.step):
        advice = (
            "It names no step that this store knows, so there is nothing to answer. If a step "
            "waits for it, fix the program that sent it, and send that step's request again."
        )
        return LetterView(shown, None, None, advice)
    try:
        seen = view_steps(committer, letter.execution, [letter.step])
    except (Damaged, DefinitionError, InvalidInput, NotFound):
        advice = (
            f"It was for step '{letter.step}' of execution {letter.execution}, "
            "which has been deleted or cannot be read."
        )
        return LetterView(shown, None, None, advice)
    return LetterView(shown, seen.execution, seen.steps[0], _advice(letter, seen.steps[0]))


def _advice(letter: DeadLetter, step: StepView) -> str:
    if (attempt := step.record.open_attempt) is None:
        return (
            "The step no longer waits. Fix the program that sent this reply before it runs again."
        )
    if (attempt.resent_at or attempt.started_at) > letter.received_at:
        return "The step still waits, but its request has been sent again since this reply came."
    if not can_resend(step.record, step.planned):
        return "The step still waits. Answer it again."
    return (
        "The step still waits. Fix the program that sent this reply and send the request again, "
        "or answer in the handler's place."
    )


def dropped_note(number: int) -> str:
    return (
        f"{counted(number, 'older dead letter')} had to be dropped, as together they may take "
        f"{MOST_BYTES >> 20} MiB. `callstep dead-letters clear` resets this count."
    )


def without_tokens(committer: Committer, letter: DeadLetter, whole: bool = False) -> DeadLetter:
    """Hide the tokens in a dead letter, since a malformed reply may carry a live one.

    The search takes time in proportion to the text, so a long one is cut short unless `whole`.
    """

    def hidden(text: str) -> str:
        end = len(text) if whole else _LONGEST_LETTER
        parts, position = [], 0
        for start, stop in find_tokens(committer.store.executions, text[: end + _LONGEST_TOKEN]):
            if position <= start < end:
                parts += [text[position:start], "<token>"]
            if start < end:
                position = max(position, stop)
        return "".join([*parts, text[position:end], "…" if len(text) > end else ""])

    reason = _CUT_WORD.sub("…", hidden(letter.reason))
    return attrs.evolve(letter, body=hidden(letter.body), reason=reason)


def find_tokens(executions: ExecutionStore, text: str) -> list[tuple[int, int]]:
    """Give the start and end of each token that the store knows, in order. They may overlap."""
    candidates, spans = _candidates(text), set()
    while batch := list(islice(candidates, _BATCH)):
        words = list({word for word, _, _ in batch})
        known = {word for word, place in zip(words, executions.locate(words), strict=True) if place}
        spans.update([(start, end) for word, start, end in batch if word in known])
    return sorted(spans)


def _candidates(text: str) -> Iterator[Candidate]:
    # Both readings are needed: in "%41bcdefghi", the "41" may be the start of a token.
    yield from _sequences(_CHARACTER.finditer(text))
    if _ESCAPE.search(text):
        yield from _sequences(_ESCAPE_OR_CHARACTER.finditer(text))
    for found in _ONE_TOO_LONG.finditer(text):
        for extra in range(1, _LENGTH):
            yield found[0][:extra] + found[0][extra + 1 :], *found.span()
    for found in _BASE64.finditer(text):  # A ticket is base64 too.
        for word in _decoded_words(found[0]):
            for start in range(len(word) - _LENGTH + 1):
                yield word[start : start + _LENGTH], *found.span()


def _sequences(matches: Iterator[re.Match[str]]) -> Iterator[Candidate]:
    """Give every ten letters and digits that follow each other, whatever stands between them."""
    word, starts = "", list[int]()
    for found in matches:
        if _CHARACTER.fullmatch(character := _unescaped(found)):
            word, starts = word[1 - _LENGTH :] + character, [*starts[1 - _LENGTH :], found.start()]
            if len(word) == _LENGTH:
                yield word, starts[0], found.end()


def _unescaped(found: re.Match[str]) -> str:
    if kind := found.lastgroup:
        return chr(int(found[kind], 16 if kind == "hex" else 10))
    return found[0]


def _decoded_words(text: str) -> Iterator[str]:
    """Decode base64 from each of the four places at which it can begin, and give the long words."""
    for skipped in range(4):
        part = text[skipped:]
        decoded = base64.urlsafe_b64decode(part + "A" * (-len(part) % 4))
        yield from _LONG_WORD.findall(decoded.decode("latin-1"))

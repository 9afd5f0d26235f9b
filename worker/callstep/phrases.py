"""Pieces of messages that many modules need."""

import difflib
import json
import re
from collections.abc import Collection, Iterable
from itertools import islice

_MOST_NAMES = 12
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_JOINERS = "\u200c\u200d"  # Persian words and some emoji are written with them.
_TICKET = re.compile(r"callstep\.\d+\.Wy[A-Za-z0-9_-]*")  # "Wy" begins a JSON list in base64


def listed(names: Collection[str]) -> str:
    """Join names with commas, cutting a long list short."""
    shown = ", ".join(islice(names, _MOST_NAMES)) or "none"
    hidden = len(names) - _MOST_NAMES
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Suggest the nearest known name, with a leading space, or give an empty string."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name[:256].casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def quoted(value: object, most: int = 80) -> str:
    """Show a user's value as JSON that fits in a sentence. Only what cannot be seen is escaped."""
    text = json.dumps(value, default=repr, ensure_ascii=False)[: most + 1]
    return shortened("".join(map(_visible, text)), most)


def _visible(letter: str) -> str:
    return letter if letter.isprintable() or letter in _JOINERS else json.dumps(letter)[1:-1]


def unquoted(pasted: str) -> str:
    """Drop the spaces, quotes and comma that come along when a name is copied from JSON."""
    return pasted.strip().strip("\"'`\u201c\u201d\u2018\u2019, ")


def printable(text: str) -> str:
    """Spell out control characters, so that users' text cannot steer the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def without_tickets(text: str) -> str:
    """Mask the tickets of deferred jobs, also one whose end was cut off."""
    return _TICKET.sub("<ticket>", text)

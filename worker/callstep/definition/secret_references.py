"""The references that `Secret` holds, and where they stand in a step's arguments."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from callstep.errors import InvalidInput
from callstep.phrases import quoted

SECRET = "Callstep:Secret"
_SOURCES = ("env", "file", "aws")
MISPLACED = (
    "uses a Secret where it cannot be read. Only a handler reads one, so give it as an input of a "
    "CallbackStep, alone or in a list or dict, and not in a function such as Join."
)

# The keys and indexes that lead from a step's arguments to a secret, and then its reference.
SecretInput = list[str | int]


def parse_reference(reference: object) -> tuple[str, str]:
    """Give a reference's source and name. No error repeats it: it may be a value, by mistake."""
    source, _, name = reference.partition(":") if isinstance(reference, str) else ("", "", "")
    if source not in _SOURCES or not name or not name.isprintable() or name != name.strip():
        raise InvalidInput(
            'A Secret takes the constant text "env:NAME", "file:PATH" or "aws:SECRET_ID".'
        )
    if source == "file" and ".." in PurePosixPath(name).parts:
        raise InvalidInput("The path of a Secret may not have '..' in it.")
    return source, name


def parse_pattern(pattern: str) -> tuple[str, str]:
    """Give the source of the secrets that an operator allows, and the pattern of their names."""
    source, _, name = pattern.partition(":")
    if source not in _SOURCES or not name:
        raise InvalidInput(
            f"{quoted(pattern)} is not a pattern of secrets, such as env:DB_*, "
            "file:/run/secrets/* or aws:prod/*."
        )
    return source, name


def secret_inputs(written: Any) -> Iterator[SecretInput]:
    """Find the secrets in arguments as a definition writes them, before any data is put in."""
    for key, member in written.items() if isinstance(written, dict) else enumerate(written):
        if isinstance(member, dict) and member.keys() == {SECRET}:
            yield [key, member[SECRET]]
        elif isinstance(member, dict | list):
            yield from ([key, *rest] for rest in secret_inputs(member))

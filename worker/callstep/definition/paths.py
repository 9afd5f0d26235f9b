"""Paths into JSON values, such as `.member[0]['key']`, and the files that values name."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from callstep import jsontext
from callstep.definition.types import is_artifact, parse_artifact
from callstep.errors import InvalidInput
from callstep.phrases import did_you_mean, listed, quoted

Path = tuple[str | int, ...]


class ItemName(str):
    """A part of a path that picks the item of a list whose `member` has this text."""

    member: str

    def __new__(cls, name: str, member: str) -> "ItemName":
        made = super().__new__(cls, name)
        made.member = member
        return made


# A quoted key is not escaped, so it ends at the first quote and bracket that a new part follows.
_PART = re.compile(
    r"""\.(?P<member>[^.\[\]]+)|\[(?P<index>-?[0-9]{1,18})\]"""
    r"""|\[(?P<quote>['"])(?P<key>.*?)(?P=quote)\](?=[.\[]|\Z)""",
    re.DOTALL,
)


def parse_path(text: str) -> Path:
    parts: list[str | int] = []
    position = 0
    while position < len(text):
        found = _PART.match(text, position)
        if not found:
            raise InvalidInput(
                f"{quoted(text[position:])} is not a path made of .member, [0] and ['key']."
            )
        parts.append(int(found["index"]) if found["index"] else found["member"] or found["key"])
        position = found.end()
    return tuple(parts)


def parse_json_path(text: str) -> Path:
    """Read the `Path` of a JsonGet, in which the leading `$.` is optional."""
    rest = text[1:] if text == "$" or text.startswith(("$.", "$[")) else text
    return parse_path(rest if rest[:1] in ("", ".", "[") else f".{rest}")


def write_path(path: Path) -> str:
    return "".join(
        f"[{part}]"
        if isinstance(part, int)
        else f".{part}"
        if part.isidentifier()
        else f"['{part}']"
        for part in path
    )


def follow(value: Any, path: Path, subject: str) -> Any:
    """Walk down `path`. `subject` says what `value` is, for the error."""
    for depth, part in enumerate(path):
        if isinstance(value, list) and isinstance(part, ItemName):
            value = {str(it.get(part.member)): it for it in value if isinstance(it, dict)}
        if isinstance(value, dict):
            found = part in value
            detail = (
                "" if found else f"its keys are {listed(value)}.{did_you_mean(str(part), value)}"
            )
        elif isinstance(value, list):
            found = isinstance(part, int) and -len(value) <= part < len(value)
            detail = f"it is a list of {len(value)}."
        else:
            found, detail = False, f"it is {quoted(value)}."
        if not found:
            place = f"{subject} at {write_path(path[:depth])}" if depth else subject
            raise InvalidInput(f"There is no {write_path((part,))} in {place}: {detail}")
        value = value[part]
    return value


# The way from a step's arguments to a file: keys, list indexes, and ANY_MEMBER for all of either.
FilePattern = Sequence[str | int]
ANY_MEMBER = "*"
# Ends a pattern that leads to a job's data source. That is listed as "<S3DataType>:<S3Uri>".
S3_SOURCE = "<S3DataSource>"
JOB_SOURCE = re.compile(r"(\w+):(s3://.*)", re.DOTALL)
# Stands in a pattern before suffixes. A lone file at that place counts with each file beside it
# that has its name and one of them. That is listed as "<SideFiles>.a,.b <URI>".
SIDE_FILES = "<SideFiles>"
WITH_SIDE_FILES = re.compile(rf"{SIDE_FILES}(\S*) (.+)", re.DOTALL)


def input_files(
    arguments: dict[str, Any], patterns: Sequence[FilePattern], defaults: Sequence[FilePattern] = ()
) -> list[str]:
    """List the URIs of all artifacts in `arguments`, and of the values that `patterns` lead to.

    Each of `defaults` is a pattern followed by a URI, which counts if that place has no value.
    """
    found = set(artifact_uris(list(arguments.values())))
    for pattern in patterns:
        end = pattern.index(SIDE_FILES) if SIDE_FILES in pattern else len(pattern)
        suffixes = ",".join(map(str, pattern[end + 1 :]))
        for value in _matches(arguments, pattern[:end]):
            with suppress(InvalidInput):
                named = parse_artifact(value)["uri"]
                found.add(f"{SIDE_FILES}{suffixes} {named}" if suffixes and named else named)
    for *place, uri in filter(None, defaults):
        if len(list(_matches(arguments, place))) < len(list(_matches(arguments, place[:-1]))):
            found.add(str(uri))
    return sorted(found)


def artifact_uris(value: Any) -> Iterator[str]:
    """Yield the URI of each artifact at any depth, since a list of artifacts travels as Json."""
    if is_artifact(value):
        yield value["uri"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from artifact_uris(item)


def _matches(value: Any, pattern: FilePattern) -> Iterator[Any]:
    if not pattern and value is not None:
        yield value
    elif pattern and pattern[0] == S3_SOURCE:
        if isinstance(value, dict) and "S3Uri" in value:
            yield f"{value.get('S3DataType', 'S3Prefix')}:{value['S3Uri']}"
        elif (uri := str(value).strip('"')).startswith("s3://"):  # A hyperparameter is JSON text.
            yield f"S3Prefix:{uri}"
    elif isinstance(value, str):  # A handler takes a list or an object as its JSON text too.
        with suppress(InvalidInput):
            yield from _matches(jsontext.loads_plain(value, "An input"), pattern)
    elif isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            if pattern[0] in (key, ANY_MEMBER):
                yield from _matches(member, pattern[1:])

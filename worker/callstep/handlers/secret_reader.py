"""Looks up a request's secrets, if the operator of this process has allowed them."""

import copy
import fnmatch
import os
import re
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from callstep.aws.clients import aws_errors, client
from callstep.definition.secret_references import SECRET, parse_pattern, parse_reference
from callstep.definition.types import StepExceptionTypeEnum
from callstep.errors import CallstepError, InvalidInput, NotFound, Unreachable
from callstep.handlers import secret_masks
from callstep.handlers.context import NamedFailure
from callstep.messages import Request
from callstep.phrases import quoted

NO_SECRET = "Callstep.NO_SECRET"
_MOST_BYTES = 64 * 1024  # as in AWS Secrets Manager
_WILDCARD = re.compile(r"[*?[]")


class SecretReader:
    """Reads the references that match `patterns`. `given` has values that need no reading."""

    def __init__(
        self, patterns: Iterable[str] = (), given: Mapping[str, str] | None = None
    ) -> None:
        self._patterns: list[tuple[str, str]] = []
        self._given = dict(given or {})
        self._directory = Path()  # where relative paths begin, even if a job changes folder
        self._values = LRUCache[str, bool](secret_masks.MOST_VALUES)
        self._lock = threading.Lock()
        self.allow(patterns)
        for reference, value in self._given.items():
            parse_reference(reference)
            if not isinstance(value, str):
                raise InvalidInput(f"The value of secret {quoted(reference)} must be a string.")

    def allow(self, patterns: Iterable[str]) -> None:
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            self._patterns.append(parse_pattern(pattern))
            self._directory = Path.cwd()

    def refusal(self, request: Request) -> str | None:
        """Say why a request's secrets may not be read here, if that is so. This reads none."""
        for *_, reference in request.secrets or ():
            try:
                if reference not in self._given:
                    self._allowed(reference)
            except InvalidInput as error:
                return str(error)
        return None

    def read(self, request: Request) -> dict[str, str]:
        """Give the values by reference, and mask them from now on. Raises `NamedFailure`."""
        if refusal := self.refusal(request):
            raise NamedFailure(refusal, NO_SECRET)
        values = {}
        for reference in dict.fromkeys(secret[-1] for secret in request.secrets or ()):
            try:
                values[reference] = self._value(reference)
            except CallstepError as error:
                kind = (
                    StepExceptionTypeEnum.SERVICE_FAULT
                    if isinstance(error, Unreachable)
                    else NO_SECRET
                )
                reason = f"Cannot read secret {quoted(reference, 300)}. {error}"
                raise NamedFailure(reason, kind) from None
            secret_masks.remember(values[reference])
        return values

    def close(self) -> None:
        """Stop masking what was read. Only for a process that goes on without its handlers."""
        with self._lock:
            secret_masks.forget(self._values)

    def _value(self, reference: str) -> str:
        if (value := self._given.get(reference)) is None:
            source, name = self._allowed(reference)
            value = {"env": _from_environment, "file": _from_file, "aws": _from_aws}[source](name)
        with self._lock:
            self._values[value] = True
        return value

    def _allowed(self, reference: str) -> tuple[str, str]:
        """Give the source and the name to read, which for a file has no link in it."""
        source, name = parse_reference(reference)
        patterns = [pattern for its_source, pattern in self._patterns if its_source == source]
        if source == "file":
            path = self._absolute(name)
            real = Path(os.path.realpath(path))
            if any(self._allows_file(pattern, path, real) for pattern in patterns):
                return source, str(real)
        elif any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns):
            return source, name
        link = " A link must stay inside the pattern's folder." * (source == "file")
        raise InvalidInput(
            f"This handler may not read secret {quoted(reference, 300)}. Allow it with "
            f"--allow-secret or allow_secrets=, or give a test its value in secrets=.{link}"
        )

    def _allows_file(self, pattern: str, path: Path, real: Path) -> bool:
        if not (wildcard := _WILDCARD.search(pattern)):
            return path == self._absolute(pattern)  # The operator has named this very link.
        split = pattern.rfind("/", 0, wildcard.start()) + 1
        folder = self._absolute(pattern[:split])
        return (
            path.is_relative_to(folder)
            and fnmatch.fnmatchcase(str(path.relative_to(folder)), pattern[split:])
            and real.is_relative_to(os.path.realpath(folder))
        )

    def _absolute(self, name: str) -> Path:
        return Path(os.path.normpath(self._directory / os.path.expanduser(name)))  # noqa: PTH111


def with_secrets(request: Request, values: Mapping[str, str]) -> dict[str, Any]:
    """Give the arguments with each secret's value in its place. The request keeps references."""
    arguments = dict(request.arguments)
    for *keys, last, reference in request.secrets or ():
        holder: Any = arguments
        try:
            for key in keys:
                holder[key] = copy.copy(holder[key])
                holder = holder[key]
            if holder[last] != {SECRET: reference}:
                raise LookupError
        except (LookupError, TypeError):
            reason = f"The arguments do not have secret {quoted(reference)} where the request says."
            raise NamedFailure(reason, "Callstep.BAD_INPUT") from None
        holder[last] = values[reference]
    return arguments


def _from_environment(name: str) -> str:
    if name not in os.environ:
        raise NotFound("That variable is not set in the handler's process.")
    return os.environ[name]


def _from_file(name: str) -> str:
    try:
        if not Path(name).is_file():
            raise NotFound("There is no such regular file on the handler's host.")
        with Path(name).open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise InvalidInput(f"The file has over {_MOST_BYTES:,} bytes.")
        return content.decode("utf-8-sig").removesuffix("\n").removesuffix("\r")
    except OSError as error:
        raise InvalidInput(f"{error.strerror}.") from None
    except UnicodeDecodeError:
        raise InvalidInput("The file is not UTF-8 text.") from None


def _from_aws(name: str) -> str:
    arn = re.match(r"arn:[\w-]+:secretsmanager:([a-z0-9-]+):", name)
    with aws_errors("Secrets Manager"):
        found = client("secretsmanager", arn[1] if arn else None).get_secret_value(SecretId=name)
    if "SecretString" not in found:
        raise InvalidInput("It is binary, and a secret must be text.")
    return str(found["SecretString"])

"""pytest fixtures. Load them with `pytest_plugins = ["callstep.testing.plugin"]` in conftest.py."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from callstep import Client, embedded
from callstep.handlers.handler import AnyHandler
from callstep.testing.kit import Kit


@pytest.fixture
def callstep_handlers() -> list[AnyHandler]:
    """Override this fixture with the handlers that the kit or the embedded stack should run."""
    return []


@pytest.fixture
def callstep_secrets() -> dict[str, str]:
    """Override this fixture with the values of secrets, by reference, for `callstep_kit`."""
    return {}


@pytest.fixture
def callstep_embedded(callstep_handlers: list[AnyHandler], tmp_path: Path) -> Iterator[Client]:
    """The whole embedded stack in a folder of its own, on threads and the real clock."""
    with embedded(callstep_handlers, folder=tmp_path / ".callstep") as client:
        yield client


@pytest.fixture
def callstep_kit(
    callstep_handlers: list[AnyHandler], callstep_secrets: dict[str, str], tmp_path: Path
) -> Iterator[Kit]:
    """An active `Kit`."""
    with Kit(
        callstep_handlers, artifact_root=tmp_path / "artifacts", secrets=callstep_secrets
    ) as kit:
        yield kit

"""The store that a command acts on."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import attrs

from callstep.core.committer import Committer
from callstep.core.current import EMBEDDED_FOLDER, EMBEDDED_STORE, open_configured, open_embedded
from callstep.core.executions import Executions
from callstep.core.pipelines import PipelineDetails, Pipelines
from callstep.engine.records import ExecutionRecord
from callstep.errors import NotFound
from callstep.phrases import did_you_mean
from callstep.settings import Settings
from callstep.views.listing import in_start_order

_LATEST = "latest"
_RECENT = 200


class NothingStored(NotFound):
    """There is no embedded store here, and only a command that stores something makes one."""


@contextmanager
def opened(create: bool = False) -> Iterator[Committer]:
    settings = Settings.load()
    if not create:
        _require_store(settings)
    committer = (
        open_configured(settings)
        if settings.store_url
        else open_embedded(EMBEDDED_FOLDER, settings)
    )
    try:
        yield committer
    finally:
        committer.store.close()


def _require_store(settings: Settings) -> None:
    if not settings.store_url and not (EMBEDDED_FOLDER / EMBEDDED_STORE).exists():
        raise NothingStored(
            f"Nothing has been stored in {Path.cwd()}, and CALLSTEP_STORE_URL is not set. "
            "Set it, or begin with `callstep run FILE` or `callstep demo`."
        )
    path = (settings.store_url or "").removeprefix("sqlite:///")
    if path and path != settings.store_url and not Path(path).expanduser().exists():
        raise NotFound(f"There is no store at {path}. `callstep submit` or a worker makes it.")


def find_execution(committer: Committer, given: str, of: str | None = None) -> ExecutionRecord:
    """By id or ARN. The word "latest" is the newest of all, or `of` one pipeline."""
    executions = committer.store.executions
    if given.strip().lower() == _LATEST:
        if newest := next(in_start_order(executions, pipeline=of, page=10), None):
            return newest
        raise NotFound("There are no executions yet.")
    try:
        return Executions(committer).get(given)
    except NotFound as error:
        if committer.store.pipelines.get(given):
            hint = f" That is a pipeline; `callstep list {given}` shows its executions."
        else:
            recent = (each.id for each in islice(executions.scan(), _RECENT))
            hint = did_you_mean(given, recent)
        raise NotFound(f"{error}{hint}") from None


def store_pipeline(
    committer: Committer, name: str, definition: str, details: PipelineDetails
) -> tuple[int, bool]:
    """Gives the version, and whether it is new: an unchanged definition makes none."""
    pipelines, stored = Pipelines(committer), committer.store.pipelines.get(name)
    unaliased = attrs.evolve(details, aliases=())
    if latest := pipelines.latest_with(stored, definition):
        version, new = latest.number, False
        if unaliased != PipelineDetails():
            pipelines.update(name, None, unaliased)
    else:
        version, new = pipelines.upsert(name, definition, unaliased).version, True
    # Unlike the SageMaker API, which refuses an alias that is taken, this moves it.
    if aliases := dict.fromkeys(details.aliases, version):
        pipelines.amend(name, lambda it: (attrs.evolve(it, aliases=it.aliases | aliases), None))
    return version, new

"""Embedded mode: the real worker and server on mocked AWS, in one process."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import TYPE_CHECKING, Literal

from callstep.client.client import Client
from callstep.core.current import EMBEDDED_FOLDER
from callstep.errors import InvalidInput

if TYPE_CHECKING:
    from callstep.handlers.handler import AnyHandler
    from callstep.jobs.launcher import Launcher


@contextmanager
def embedded(
    handlers: "Iterable[AnyHandler]" = (),
    *,
    folder: str | PathLike[str] = EMBEDDED_FOLDER,
    jobs: Literal["host", "container"] | None = None,
    allow_secrets: Iterable[str] = (),
) -> Iterator[Client]:
    """Run pipelines here, with no store to set up and no AWS account.

    Inside the block, boto3 reaches only the mock. Executions, the cache and the mock's buckets
    are kept in `folder`. With `jobs`, SageMaker's job steps run on this machine: with this
    interpreter, or with docker. `allow_secrets` has the patterns of the secrets that handlers may
    read, such as "env:DB_*".
    """
    from callstep.local.stack import running_stack

    with running_stack(handlers, folder, guarded=bool(jobs), allow_secrets=allow_secrets) as stack:
        if jobs:
            stack.run_jobs(_launcher(jobs))
        yield Client()


def _launcher(jobs: str) -> "Launcher":
    from callstep.jobs.on_container import ContainerLauncher
    from callstep.jobs.on_host import HostLauncher

    if jobs not in ("host", "container"):
        raise InvalidInput(f'jobs= is {jobs!r}; it must be "host", "container" or None.')
    return HostLauncher() if jobs == "host" else ContainerLauncher()

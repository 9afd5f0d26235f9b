"""What a pool and its children tell each other."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from callstep.handlers.code_snapshot import CodeSnapshot
from callstep.messages import Reply


@attrs.frozen(kw_only=True)
class ChildSetup:
    """How children start. Make it before loading the modules, which may change what it copies."""

    modules: Sequence[str]  # dotted names or files
    code: CodeSnapshot  # the parent loads the modules with this in use
    artifact_root: str | None = None
    log_format: str = "text"
    log_level: str = "info"
    max_jobs: int | None = None  # a child is replaced after this many
    max_memory: int | None = None  # or once it holds more bytes than this after a job
    directory: Path = attrs.Factory(Path.cwd)
    environment: dict[str, str] = attrs.field(factory=os.environ.copy, repr=False)
    argv: Sequence[str] = attrs.Factory(lambda: list(sys.argv))


class ChildReady(NamedTuple):
    """A child's first message."""

    changed_library: str | None  # if set, it cannot run its parent's code, and exits
    digests: dict[str, str]  # see `Router.code`


class JobProgress(NamedTuple):
    progress: float | None
    message: str | None
    reference: str | None  # see `Job.offered_reference`


class JobEnded(NamedTuple):
    reply: Reply | None
    deferred: bool
    reference: str | None  # see `Job.reference`
    last_progress: JobProgress
    seconds: float  # how long the handler took
    memory: int  # the child's resident bytes, if there is a limit

"""The last success of each step of a pipeline, for LastOutput.

A draft is an experiment. It sees the successes of versions and of drafts, and only drafts see its.
"""

from collections.abc import Mapping

from callstep.engine.records import ExecutionRecord, LastSuccess
from callstep.engine.running_time import began_at
from callstep.store import keys
from callstep.store.backend import Backend, Write
from callstep.store.codec import build, decode, encode, reading
from callstep.store.pipelines import DRAFT


def add(write: Write, execution: ExecutionRecord, successes: Mapping[str, LastSuccess]) -> None:
    """Store successes, except where an execution that began to run later has one."""
    for step, success in successes.items():
        table, field = keys.last_successes(execution.pipeline), _fields(execution, step)[0]
        write.put_latest.append((table, field, f"{began_at(execution)} {encode(success)}"))


def find(backend: Backend, execution: ExecutionRecord, step: str) -> LastSuccess | None:
    [texts] = backend.read([(keys.last_successes(execution.pipeline), _fields(execution, step))])
    with reading(f"The last success of step '{step}'"):
        rows = [text.split(" ", 1) for text in texts if text]
        latest = max(rows, key=lambda row: int(row[0]), default=None)
        return build(LastSuccess, decode(latest[1])) if latest else None


def _fields(execution: ExecutionRecord, step: str) -> list[str]:
    """List the fields that an execution reads. It writes the first."""
    return [f"draft:{step}", step] if execution.version == DRAFT else [step]

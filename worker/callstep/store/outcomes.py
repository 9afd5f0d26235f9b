"""How each pipeline's executions have ended. This outlives them, for the metrics."""

from itertools import islice

import attrs

from callstep.engine.records import ExecutionRecord, ExecutionStatus
from callstep.engine.running_time import running_time
from callstep.store import keys
from callstep.store.backend import Backend, Write
from callstep.store.executions import ExecutionStore
from callstep.store.pipelines import DRAFT

_LAST_SUCCESS, _LAST_DURATION = "last-success", "last-duration"
_ENDED = [status for status in ExecutionStatus if status.ended]
_ACTIVE = [status for status in ExecutionStatus if not status.ended]
_MOST_SEARCHED = 100


@attrs.frozen(kw_only=True)
class PipelineOutcomes:
    ended: dict[ExecutionStatus, int]  # how often an execution has ended so
    active: int  # executions that have not ended
    last_success: int | None  # when a whole execution last ended Succeeded
    last_duration: int | None  # of the whole execution that ended last


def note_end(write: Write, execution: ExecutionRecord) -> None:
    """Count an execution in the write that ends it. A draft's was an experiment, and is not."""
    if execution.version == DRAFT or execution.ended_at is None:
        return
    table = keys.outcomes(execution.pipeline)
    write.add.append((table, execution.status.value, 1))
    if _is_whole(execution):
        write.put.append((table, _LAST_DURATION, str(running_time(execution, execution.ended_at))))
        if execution.status is ExecutionStatus.SUCCEEDED:
            write.put.append((table, _LAST_SUCCESS, str(execution.ended_at)))


def _is_whole(execution: ExecutionRecord) -> bool:
    """Running a few chosen steps does not show that the pipeline works."""
    return execution.version != DRAFT and execution.selected is None


@attrs.frozen
class OutcomeStore:
    _backend: Backend
    _executions: ExecutionStore

    def read(self, pipelines: list[str]) -> dict[str, PipelineOutcomes]:
        """This takes two round trips, and one more for each pipeline that is running."""
        fields = [_LAST_SUCCESS, _LAST_DURATION, *(status.value for status in _ENDED)]
        rows = self._backend.read([(keys.outcomes(name), fields) for name in pipelines])
        places = [(name, status) for name in pipelines for status in _ACTIVE]
        firsts = self._backend.lowest([keys.started(*place) for place in places])
        active = dict.fromkeys(pipelines, 0)
        for (name, status), first in zip(places, firsts, strict=True):
            active[name] += 0 if first is None else self._executions.count(name, status)
        return {
            name: PipelineOutcomes(
                ended={status: int(it or 0) for status, it in zip(_ENDED, counts, strict=True)},
                active=active[name],
                last_success=int(success) if success else None,
                last_duration=int(duration) if duration else None,
            )
            for name, (success, duration, *counts) in zip(pipelines, rows, strict=True)
        }

    def note_earlier_successes(self, pipelines: list[str]) -> None:
        """Note the last success of each pipeline where an earlier release did not."""
        noted = self._backend.read([(keys.outcomes(name), [_LAST_SUCCESS]) for name in pipelines])
        for name in (name for name, [text] in zip(pipelines, noted, strict=True) if not text):
            found = islice(self._executions.scan(name, ExecutionStatus.SUCCEEDED), _MOST_SEARCHED)
            if last := max((it.ended_at or 0 for it in found if _is_whole(it)), default=0):
                row = (keys.outcomes(name), _LAST_SUCCESS)
                write = Write([(*row, None)], put=[(*row, str(last))], frees_space=True)
                self._backend.write([write])

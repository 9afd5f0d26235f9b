"""How long an execution ran. Its time in a queue, and between an end and a retry, do not count."""

from itertools import pairwise

from callstep.engine.records import ExecutionRecord

_TURNS = ("queued", "admitted", "ended", "retried")


def began_at(execution: ExecutionRecord) -> int:
    """Give when the execution first ran. For one that was queued, that is when its turn came."""
    turns = [(name, at) for at, name, _ in execution.history if name in _TURNS]
    admissions = [at for name, at in turns if name == "admitted"]
    return admissions[0] if admissions and turns[0][0] == "queued" else execution.created_at


def _pauses(execution: ExecutionRecord, moment: int) -> list[tuple[int, int]]:
    """List the beginning and the end of each span before `moment` in which it did not run."""
    turns = [(name, at) for at, name, _ in execution.history if name in _TURNS and at <= moment]
    if turns and turns[0][0] == "queued":  # In a batch of starts, the note is made later.
        turns[0] = ("queued", execution.created_at)
    return [
        (began, over)
        for (name, began), (_, over) in pairwise([*turns, ("", moment)])
        if name in ("queued", "ended") and began < over
    ]


def running_time(execution: ExecutionRecord, moment: int) -> int:
    """Give how long the execution had run at a moment."""
    moment = min(moment, execution.ended_at or moment)
    idle = sum(over - began for began, over in _pauses(execution, moment))
    return max(0, moment - execution.created_at - idle)

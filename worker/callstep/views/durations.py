"""How long an execution ran. The time between its end and a retry does not count."""

from itertools import pairwise

from callstep.engine.records import ExecutionRecord


def pauses(execution: ExecutionRecord) -> list[tuple[int, int]]:
    """List when the execution ended, and when it was retried after that."""
    turns = [(name, at) for at, name, _ in execution.history if name in ("ended", "retried")]
    return [
        (ended, retried)
        for (first, ended), (second, retried) in pairwise(turns)
        if (first, second) == ("ended", "retried")
    ]


def running_time(execution: ExecutionRecord, moment: int) -> int:
    """Give how long the execution had run at a moment."""
    moment = min(moment, execution.ended_at or moment)
    idle = sum(max(0, min(moment, retried) - ended) for ended, retried in pauses(execution))
    return max(0, moment - execution.created_at - idle)

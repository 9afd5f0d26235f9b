"""Finds the queues on which an execution's requests lie unread, and says what would read them."""

import shlex
from collections import defaultdict
from collections.abc import Callable

import attrs

from callstep.core.committer import Committer
from callstep.engine.attempts import request_address
from callstep.engine.records import StepStatus
from callstep.engine.replies import UNREADABLE_REPLY
from callstep.times import SECOND
from callstep.views.status import ExecutionView, StepView, child_names, view_steps

# Whether anything has received from the SQS queue of this name. Only mocked AWS can tell.
IsRead = Callable[[str], bool]

PATIENCE = 15 * SECOND  # `callstep handle` reports a job once it has run for a second
_MOST_LOOPS, _SAMPLED_ITEMS = 5, 10


@attrs.frozen
class UnreadQueue:
    step: StepView  # the first that waits on it
    is_certain: bool  # otherwise its handlers may be busy, or may send no heartbeats
    advice: str  # what is wrong, and the command that fixes it


def unread_queues(
    committer: Committer, seen: ExecutionView, is_read: IsRead | None = None
) -> list[UnreadQueue]:
    """Look at the steps in view, and at a few children of each ForEach among them."""
    by_queue = defaultdict(list)
    for step in [*seen.steps, *_sampled_children(committer, seen)]:
        is_waiting = step.record.status is StepStatus.EXECUTING and step.record.open_attempt
        if is_waiting and step.planned.kind.channel in ("sqs", "celery"):
            by_queue[step.planned.kind.channel, _queue_name(step)].append(step)
    found = []
    for (channel, queue), steps in by_queue.items():
        attempts = [step.record.attempts[-1] for step in steps]
        is_certain = is_read is not None and channel == "sqs" and not is_read(queue)
        is_silent = not any(map(_was_taken, steps))
        sent_at = min(each.resent_at or each.started_at for each in attempts)
        if is_certain or (
            is_silent and seen.now - sent_at >= PATIENCE and _is_sent(committer, steps[0])
        ):
            advice = _advice(steps[0], queue, is_certain, committer.store.embedded)
            found.append(UnreadQueue(steps[0], is_certain, advice))
    return found


def _sampled_children(committer: Committer, seen: ExecutionView) -> list[StepView]:
    """Read the children that are likely to be the oldest unfinished ones."""
    names: list[str] = []
    is_quiet = seen.now - seen.execution.modified_at >= PATIENCE
    running = [
        it for it in seen.steps if it.record.loop and it.record.status is StepStatus.EXECUTING
    ]
    for step in running[:_MOST_LOOPS]:
        # Children that end one after another show that the rest only wait for their turn.
        if (loop := step.record.loop) and (is_quiet or not loop.ended):
            first = sum(loop.ended.values()) // len(step.planned.body)
            indexes = range(first, min(loop.opened, first + _SAMPLED_ITEMS))
            names += child_names(seen.plan, step.planned.name, indexes)
    return view_steps(committer, seen.execution.id, names).steps if names else []


def _was_taken(step: StepView) -> bool:
    attempt, history = step.record.attempts[-1], step.record.history
    has_dead_letter = bool(history) and history[-1][1] == UNREADABLE_REPLY
    return has_dead_letter or attempt.heard_at is not None or attempt.returned is not None


def _is_sent(committer: Committer, step: StepView) -> bool:
    address = request_address(step.record, step.planned, step.record.attempts[-1])
    return committer.store.embedded or not (address and committer.store.outbox.holds([address])[0])


def _queue_name(step: StepView) -> str:
    if step.planned.kind.channel == "celery":
        return step.planned.task_queue or "celery"
    return str(step.record.target).rstrip("/").rpartition("/")[2]


def _advice(step: StepView, queue: str, is_certain: bool, embedded: bool) -> str:
    kind = step.planned.kind
    if kind.channel == "celery":
        return (
            f"Its task has not answered yet. If no Celery worker reads queue '{queue}', start one: "
            f"`celery -A APP worker -Q {shlex.quote(queue)}`"
        )
    if kind.job:
        reader, command = "job runner", "dev --jobs host" if embedded else "jobs --on WHERE"
    else:
        reader, command = "handler", "dev --handlers FILE.py" if embedded else "handle FILE.py"
    fix = f"{'start Callstep again with one' if embedded else 'start one'}: `callstep {command}`"
    if is_certain:
        return f"No {reader} reads queue '{queue}', so it will go on waiting. To fix that, {fix}"
    return (
        f"No {reader} has said that it has the request. They may all be busy, or send no "
        f"heartbeats. If none reads queue '{queue}', {fix}"
    )

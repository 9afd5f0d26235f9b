"""Requests that nobody will answer, because nothing reads their queue or the mock forgot them."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import attrs

from callstep import logs
from callstep.aws.sqs import Queue
from callstep.core.committer import Committer
from callstep.engine.events import ReplyReceived, Resend
from callstep.engine.records import StepRecord, StepStatus
from callstep.messages import Reply, ReplyStatus
from callstep.store.executions import StepId
from callstep.times import SECOND

_PATIENCE = 2 * SECOND
_MOST_STEPS = 200


@attrs.define
class Watchdog:
    """Points out a step that would hang in silence, and does not let it hold up a stop."""

    committer: Committer
    is_read: Callable[[str], bool]  # whether anything has received from the queue of this name
    take_back: Callable[[str, str], bool]  # by queue name and token
    _reported: set[tuple[str, str]] = attrs.Factory(set)
    _offset: int = 0
    _since: int = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self._since = self.committer.clock()

    def look(self) -> None:
        """Each look takes the next page of waiting steps, so its cost has a bound."""
        page = self.committer.store.executions.waiting(_MOST_STEPS, self._offset)
        self._offset = self._offset + _MOST_STEPS if len(page) == _MOST_STEPS else 0
        old = [step for step, since in page if self._is_overdue(since)]
        for id, records in _callbacks(self.committer, old):
            # A step may have begun another attempt since the index was read.
            overdue = [
                each
                for each in records
                if each.open_attempt and self._is_overdue(each.open_attempt.started_at)
            ]
            confirm_stops(self.committer, id, filter(self._nobody_has, overdue))
            for record in overdue:
                if record.status is StepStatus.EXECUTING and not self.is_read(_queue(record)):
                    self._report(id, record.name, _queue(record))

    def _is_overdue(self, started_at: int) -> bool:
        return max(started_at, self._since) <= self.committer.clock() - _PATIENCE

    def _nobody_has(self, record: StepRecord) -> bool:
        """Whether the step is being stopped, and no handler can be at work on it."""
        if record.status is not StepStatus.STOPPING:
            return False
        queue = _queue(record)
        return self.take_back(queue, record.attempts[-1].token) or not self.is_read(queue)

    def _report(self, id: str, step: str, queue: str) -> None:
        if (id, queue) not in self._reported:
            self._reported.add((id, queue))
            logs.event(
                "step.unanswered",
                f"No handler reads queue '{queue}', so step '{step}' will go on waiting. "
                f"Load a handler for it, or answer by hand: callstep reply {id}/{step}",
                logging.WARNING,
                execution=id,
                step=step,
            )


def resend_waiting(committer: Committer) -> None:
    """The mock forgot its messages when the last stack ended: send the requests again."""
    executions = committer.store.executions
    waiting = [step for step, _ in executions.waiting(executions.count_waiting())]
    for id, records in _callbacks(committer, waiting):
        confirm_stops(committer, id, records)
        steps = [each.name for each in records if each.status is StepStatus.EXECUTING]
        committer.commit([Resend(id, step) for step in steps])
        if steps:
            message = (
                f"Execution {id} was left unfinished, and goes on. To end it: callstep stop {id}"
            )
            logs.event("execution.resumed", message, logging.WARNING, execution=id)


def confirm_stops(committer: Committer, id: str, records: Iterable[StepRecord]) -> None:
    """Answer for the handlers that were asked to stop, when none of them can be running."""
    committer.commit(
        [
            ReplyReceived(id, record.name, Reply(record.open_attempt.token, ReplyStatus.STOPPED))
            for record in records
            if record.status is StepStatus.STOPPING and record.open_attempt
        ]
    )


def _callbacks(committer: Committer, steps: list[StepId]) -> Iterator[tuple[str, list[StepRecord]]]:
    by_execution = defaultdict(list)
    for id, step in steps:
        by_execution[id].append(step)
    for id, names in by_execution.items():
        if found := committer.store.executions.read(id, names):
            locate, records = committer.plan(found[0]).locate, found[1].values()
            yield id, [each for each in records if locate(each.name)[0].kind.channel == "sqs"]


def _queue(record: StepRecord) -> str:
    return Queue(record.target or "").name

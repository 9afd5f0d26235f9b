"""Sets aside an execution whose events cannot be committed, and lets it go on once they can."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from callstep import logs
from callstep.core.committer import Committed, Committer, MissingExecution
from callstep.engine.events import (
    Continue,
    ReplyReceived,
    Resend,
    StepEvent,
    TimerFired,
    UnknownStep,
)
from callstep.errors import Conflict, Damaged
from callstep.phrases import shortened


def commit_or_set_aside(committer: Committer, events: Sequence[StepEvent]) -> Committed:
    """Commit a worker's events, and keep those that fail. New tasks are leased to the caller."""
    committed, store = committer.commit(events, hold=True), committer.store
    failed, faults = defaultdict[str, list[StepEvent]](list), dict[str, Exception]()
    for event, result in zip(events, committed.results, strict=True):
        if _is_fault(event, result):
            failed[event.execution].append(event)
            faults[event.execution] = result
        elif isinstance(result, MissingExecution) and isinstance(event, TimerFired | Continue):
            store.executions.forget_timer(event.execution, event.step)
    for id, fault in faults.items():
        # Another error's text may quote a token, so only the log's trace says more.
        is_known = isinstance(fault, Damaged)
        reason = str(fault) if is_known else f"A worker met {type(fault).__name__}; see its log."
        if store.set_aside.add(id, shortened(reason, 1024), failed[id], committer.clock()):
            logs.event("execution.set-aside", f"Set aside. {reason}", logging.ERROR, execution=id)
            if not is_known:
                logs.unexpected("An event could not be applied.", fault, execution=id)
    return committed


def resume_all(committer: Committer) -> None:
    """Try the kept events of each execution that is set aside."""
    for id in committer.store.set_aside.all():
        try:
            # The replies go first, so that no timeout overtakes one.
            is_well = _replay(committer, id, replies=True) and _replay(committer, id, replies=False)
        except Damaged:  # A newer worker kept the event.
            continue
        if is_well and committer.store.set_aside.remove(id):
            logs.event("execution.resumed", "It is no longer set aside.", execution=id)


def _replay(committer: Committer, id: str, replies: bool) -> bool:
    """Commit the kept replies, or the other events. Stop after a page of which any fails."""
    for page in committer.store.set_aside.events(id):
        chosen = [(key, it) for key, it in page.items() if isinstance(it, ReplyReceived) is replies]
        chosen.sort(key=lambda pair: _sent_at(pair[1]))
        results = committer.commit([event for _, event in chosen], resuming=True).results
        done = [
            key
            for (key, it), result in zip(chosen, results, strict=True)
            if not _is_fault(it, result)
        ]
        committer.store.set_aside.remove_events(id, done)
        if len(done) < len(chosen):
            return False
    return True


def _sent_at(event: StepEvent) -> int:
    return (event.reply.sent_at or 0) if isinstance(event, ReplyReceived) else 0


def _is_fault(event: StepEvent, result: object) -> bool:
    is_moot = isinstance(result, MissingExecution | UnknownStep) or (
        isinstance(event, Resend) and isinstance(result, Conflict)
    )
    return isinstance(result, Exception) and not is_moot

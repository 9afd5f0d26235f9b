"""What receivers are told, and in which words. Users know notifications as events.

Those about executions and steps have the fields of SageMaker's own EventBridge events. To publish
one, give it to `store.notifications.add` with the write that makes the change.
"""

import re
import uuid
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from urllib.parse import quote

from callstep.definition.options import without_none
from callstep.engine.records import ExecutionRecord, ExecutionStatus, StepRecord, StepStatus
from callstep.engine.running_time import running_time
from callstep.engine.transaction import Transaction
from callstep.phrases import counted, printable, shortened, without_tickets
from callstep.store.notifications import Notification
from callstep.store.pipelines import PipelineRecord
from callstep.store.schedules import Missed
from callstep.times import spoken, to_iso_seconds

EXECUTION_CHANGED = "SageMaker Model Building Pipeline Execution Status Change"
STEP_CHANGED = "SageMaker Model Building Pipeline Execution Step Status Change"
SCHEDULE_MISSED = "Callstep Schedule Missed"
SCHEDULE_FAILED = "Callstep Schedule Failed To Start"

MOST_FAILED_CHILDREN = 10  # of one ForEach that are told of; its own failure counts them all
_LONGEST_REASON, _LONGEST_IN_TEXT = 1024, 300
_STATUS_AFTER = {
    "started": ExecutionStatus.EXECUTING,
    "retried": ExecutionStatus.EXECUTING,
    "admitted": ExecutionStatus.EXECUTING,
    "stopping": ExecutionStatus.STOPPING,
}
_VERBS = {
    ExecutionStatus.STOPPING: "is stopping",
    ExecutionStatus.SUCCEEDED: "succeeded",
    ExecutionStatus.COMPLETED_WITH_FAILURES: "completed with failures",
    ExecutionStatus.FAILED: "failed",
    ExecutionStatus.STOPPED: "was stopped",
}
_LOOKALIKES = str.maketrans({"<": "\u2039", ">": "\u203a", "`": "'"})
_BEGINS_A_LINK = re.compile(r"@|:(?=\S)|\.(?=[^\W\d])|\](?=\()")


def schedule_missed(
    pipeline: PipelineRecord, schedule: str, missed: Missed, now: int
) -> Notification:
    """Say that some due times have started no execution."""
    count, reason = missed.count, missed.reason
    begin, end = to_iso_seconds(missed.first), to_iso_seconds(missed.last)
    when = f"at {begin}" if count == 1 else f"from {begin} to {end}"
    text = f"missed {counted(count, 'start')}, {when}, because {reason.cause}."
    detail = {"missedCount": count, "firstMissedTime": begin, "lastMissedTime": end}
    return _of_schedule(
        SCHEDULE_MISSED, pipeline, schedule, now, text, **detail, reason=reason.value
    )


def schedule_failed(
    pipeline: PipelineRecord, schedule: str, *, due: int, reason: str, now: int
) -> Notification:
    """Say that the execution for a due time was refused, and why."""
    when = to_iso_seconds(due)
    text = f"could not start the execution for {when}{_because(reason)}"
    detail = {"scheduledTime": when, "failureReason": shortened(reason, _LONGEST_REASON)}
    return _of_schedule(SCHEDULE_FAILED, pipeline, schedule, now, text, **detail)


def has_ended(tx: Transaction) -> bool:
    """Say whether this very commit ends the execution."""
    return any(step is None and name == "ended" for step, name, _ in tx.change.notes)


def notifications_of(tx: Transaction, status: ExecutionStatus | None) -> Iterator[Notification]:
    """Yield a commit's notifications, in order. `status` is the execution's before the commit.

    A start or a retry that has to queue is told when its turn comes.
    """
    told_of = _failures_to_tell(tx)
    for step, name, sentence in tx.change.notes:
        if step is None:
            after = ExecutionStatus(sentence) if name == "ended" else _STATUS_AFTER.get(name)
            if name == "admitted":
                status = _status_before_retry(tx.execution)
            if after and after is not status and not tx.execution.is_queued:
                yield _execution_changed(tx, status, after)
                status = after
        elif name == "failed" and step in told_of:
            told_of.remove(step)
            yield _step_failed(tx, tx.step(step))
        elif name == "requested" and _waits_for_a_person(tx, step):
            yield _of_step(tx, tx.step(step), StepStatus.STARTING, "waits for an approval.")


def as_chat_text(text: str) -> str:
    """Quote users' text as one line of code, in which a chat tool finds no mention and no link.

    Some tools look for those even in code, so a zero-width space breaks up each.
    """
    line = printable(" ".join(without_tickets(text).split()))
    line = shortened(line, _LONGEST_IN_TEXT).translate(_LOOKALIKES)
    line = _BEGINS_A_LINK.sub(lambda found: found[0] + "\u200b", line)
    # A backslash at the end would escape the closing mark.
    return f"`{line} `" if line.endswith("\\") else f"`{line}`"


def _status_before_retry(execution: ExecutionRecord) -> ExecutionStatus | None:
    """Give the status from which an execution was last retried, if it ever was."""
    turns = [(name, text) for _, name, text in execution.history if name in ("ended", "retried")]
    ends = [text for (name, text), _ in pairwise(turns) if name == "ended"]
    return ExecutionStatus(ends[-1]) if ends else None


def _waits_for_a_person(tx: Transaction, step: str) -> bool:
    return tx.plan.locate(step)[0].kind.asks_person and tx.step(step).open_attempt is not None


def _failures_to_tell(tx: Transaction) -> set[str]:
    """Give the steps that fail in this commit, without a ForEach's children after its first few."""
    loops = {
        step: tx.plan.locate(step)[0].loop
        for step, name, _ in tx.change.notes
        if step and name == "failed" and tx.step(step).status is StepStatus.FAILED
    }
    room = Counter[str]()
    for name, failing_now in Counter(filter(None, loops.values())).items():
        loop = tx.step(name).loop
        earlier = (loop.ended.get(StepStatus.FAILED, 0) if loop else 0) - failing_now
        room[name] = MOST_FAILED_CHILDREN - max(0, earlier)
    chosen = set()
    for step, parent in loops.items():
        if parent is None or room[parent] > 0:
            chosen.add(step)
            room[parent or ""] -= 1
    return chosen


def _execution_changed(
    tx: Transaction, before: ExecutionStatus | None, after: ExecutionStatus
) -> Notification:
    execution = tx.execution
    reason = execution.reason if after.ended else None
    text = _VERBS.get(after) or ("was retried" if before else "started")
    if after.ended:
        text += f" after {spoken(running_time(execution, tx.now))}"
    return _of_execution(
        EXECUTION_CHANGED,
        tx,
        f"execution {execution.id} {text}{_because(reason)}",
        "",
        pipelineExecutionDisplayName=execution.display_name,
        pipelineExecutionDescription=execution.description,
        currentPipelineExecutionStatus=after.value,
        previousPipelineExecutionStatus=before and before.value,
        scheduleName=execution.schedule,
        scheduledTime=execution.scheduled_time,
        executionStartTime=to_iso_seconds(execution.created_at),
        executionEndTime=to_iso_seconds(tx.now) if after.ended else None,
        failureReason=reason and shortened(reason, _LONGEST_REASON),
    )


def _step_failed(tx: Transaction, record: StepRecord) -> Notification:
    has_run = record.loop or record.attempt_count > record.earlier_attempts
    before = StepStatus.EXECUTING if has_run else StepStatus.STARTING
    turns = [name for _, name, _ in record.history if name in ("requested", "stopping", "reset")]
    if turns[-1:] == ["stopping"]:
        before = StepStatus.STOPPING
    return _of_step(tx, record, before, f"failed{_because(record.reason)}")


def _of_step(tx: Transaction, record: StepRecord, before: StepStatus, text: str) -> Notification:
    return _of_execution(
        STEP_CHANGED,
        tx,
        f"step {as_chat_text(record.name)} of execution {tx.execution.id} {text}",
        f"/steps/{quote(record.name, safe='')}",
        stepName=record.name,
        stepType=tx.plan.locate(record.name)[0].kind.type,
        currentStepStatus=record.status.value,
        previousStepStatus=before.value,
        stepStartTime=to_iso_seconds(record.started_at or tx.now),
        stepEndTime=record.ended_at and to_iso_seconds(record.ended_at),
        failureReason=record.reason and shortened(record.reason, _LONGEST_REASON),
    )


def _of_execution(type: str, tx: Transaction, text: str, page: str, **detail: Any) -> Notification:
    execution = tx.execution
    return Notification(
        id=str(uuid.uuid4()),
        time=tx.now,
        type=type,
        resources=[execution.pipeline_arn, execution.arn],
        detail=without_none(
            pipelineName=execution.pipeline,
            pipelineArn=execution.pipeline_arn,
            pipelineExecutionArn=execution.arn,
            **detail,
        ),
        text=f"Pipeline {as_chat_text(execution.pipeline)}: {text}",
        page=f"/executions/{execution.id}{page}",
    )


def _of_schedule(
    type: str, pipeline: PipelineRecord, schedule: str, now: int, text: str, **detail: Any
) -> Notification:
    names = {"pipelineName": pipeline.name, "pipelineArn": pipeline.arn, "scheduleName": schedule}
    return Notification(
        id=str(uuid.uuid4()),
        time=now,
        type=type,
        resources=[pipeline.arn],
        detail=names | detail,
        text=f"Pipeline {as_chat_text(pipeline.name)}: schedule {as_chat_text(schedule)} {text}",
        page=f"/pipelines/{quote(pipeline.name, safe='')}",
    )


def _because(reason: str | None) -> str:
    return f": {as_chat_text(reason)}" if reason and reason.strip() else "."

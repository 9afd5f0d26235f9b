"""Executions and steps in a few words, and as the JSON that commands print."""

from collections.abc import Iterable
from typing import Any

from callstep.cli.terminal import brief
from callstep.core.committer import Committer
from callstep.core.executions import Executions
from callstep.engine.records import Attempt, ExecutionRecord, HistoryEntry, StepStatus
from callstep.engine.running_time import running_time
from callstep.times import spoken, to_iso
from callstep.views.items import items_of
from callstep.views.status import ExecutionView, StepView

Json = dict[str, Any]


def took(started_at: int | None, ended_at: int | None, now: int) -> str:
    return "" if started_at is None else spoken(max(0, (ended_at or now) - started_at))


def gist(step: StepView) -> str:
    """What a step gave, or else why it has not."""
    record = step.record
    if record.status is StepStatus.SUCCEEDED and record.outputs and step.planned.kind.calls_out:
        by = f"  {step.why}" if record.attempts and record.attempts[-1].sender else ""
        job = step.planned.kind.job
        return (
            str(record.outputs.get(job.arn_key, "")).rpartition(":")[2]
            if job
            else brief(record.outputs) + by
        )
    if step.planned.kind.branches and record.outputs:
        return f"{brief(record.outputs)}  {step.why}"
    return step.why


def execution_took(execution: ExecutionRecord, now: int) -> str:
    return spoken(running_time(execution, execution.ended_at or now))


def step_row(step: StepView, now: int) -> list[str]:
    record = step.record
    time = took(record.started_at, record.ended_at, now)
    return [record.name, step.label.word, time, gist(step)]


def status_word(execution: ExecutionRecord) -> str:
    return "Queued" if execution.is_queued else execution.status


def pipeline_and_version(execution: ExecutionRecord) -> str:
    version = f"version {execution.version}" if execution.version else "draft"
    return f"{execution.pipeline}, {version}"


def execution_json(execution: ExecutionRecord) -> Json:
    return {
        "id": execution.id,
        "arn": execution.arn,
        "pipeline": execution.pipeline,
        "version": execution.version,
        "status": execution.status.value,
        "queued": execution.is_queued,
        "reason": execution.reason,
        "schedule": execution.schedule,
        "scheduled_time": execution.scheduled_time,
        "display_name": execution.display_name,
        "started_at": to_iso(execution.created_at),
        "ended_at": _moment(execution.ended_at),
    }


def report_json(committer: Committer, report: ExecutionView) -> Json:
    execution = report.execution
    return {
        **execution_json(execution),
        "description": execution.description,
        "set_aside": report.set_aside and report.set_aside.reason,
        "why_queued": report.queued,
        "source": execution.source_arn,
        "selected": execution.selected,
        "parameters": Executions(committer).parameters(execution),
        "history": _history(execution.history),
        "steps": {it["name"]: it for it in steps_json(committer, execution.id, report.steps)},
    }


def steps_json(committer: Committer, execution: str, steps: list[StepView]) -> list[Json]:
    """Give each step as JSON, and a ForEach child with its item."""
    items = items_of(committer, execution, steps)
    return [
        step_json(step) | ({"item": items[name]} if (name := step.record.name) in items else {})
        for step in steps
    ]


def step_json(step: StepView) -> Json:
    """Never a token: this output is pasted into tickets."""
    record, loop = step.record, step.record.loop
    return {
        "name": record.name,
        "type": step.planned.kind.type,
        "status": record.status.value,
        "why": step.why,
        "started_at": _moment(record.started_at),
        "ended_at": _moment(record.ended_at),
        "target": record.target,
        "arguments": record.arguments,
        "outputs": record.outputs,
        "output_types": {name: kind.value for name, kind in step.planned.outputs.items()},
        "cached_from": record.cached_from,
        "copied_from": record.copied_from,
        "for_each": loop and {"items": loop.items, "opened": loop.opened, "ended": loop.ended},
        "attempts": [_attempt(attempt) for attempt in record.attempts],
        "history": _history(record.history),
    }


def _attempt(attempt: Attempt) -> Json:
    return {
        "started_at": to_iso(attempt.started_at),
        "ended_at": _moment(attempt.ended_at),
        "outcome": attempt.outcome,
        "reason": attempt.reason,
        "error": attempt.error,
        "answered_by": attempt.sender,
        "heard_at": _moment(attempt.heard_at),
        "progress": attempt.progress,
        "message": attempt.message,
        "resends": attempt.resends,
    }


def _history(history: Iterable[HistoryEntry]) -> list[Json]:
    return [{"at": to_iso(at), "event": name, "message": text} for at, name, text in history]


def _moment(moment: int | None) -> str | None:
    return None if moment is None else to_iso(moment)

"""A pipeline's recent executions, with one numeric output of each, to show how that drifts."""

from contextlib import suppress
from heapq import merge
from itertools import islice

import attrs

from callstep.core.committer import Committer
from callstep.core.executions import Executions
from callstep.definition.plan import Plan, PlannedStep
from callstep.definition.types import ValueType
from callstep.engine.records import ExecutionRecord, ExecutionStatus, StepRecord
from callstep.errors import Damaged, DefinitionError, NotFound
from callstep.views.jobs import is_number, metrics_of
from callstep.views.listing import due_or_start, in_start_order, start_order

RECENT = 30
_MOST_CHOICES = 200


@attrs.frozen
class Trend:
    executions: list[ExecutionRecord]  # that have ended, by the time that each stands for
    choices: list[str]  # the numbers that can be charted, each as STEP/NAME
    chosen: str | None  # one of them, unless there is none
    values: list[float | None]  # its value in each execution


def trend_of(committer: Committer, pipeline: str, plan: Plan, wanted: str | None = None) -> Trend:
    """Without `wanted`, choose the pipeline's last fractional number, which tends to be a score."""
    ended = sorted(_last_ended(committer, pipeline), key=due_or_start)
    choices = _choices(committer, plan, ended)
    fractional = [name for name, kind in choices.items() if kind is ValueType.Float]
    chosen = wanted if wanted in choices else next(reversed(fractional or choices), None)
    values: list[float | None] = [None] * len(ended)
    if chosen:
        step, _, name = chosen.partition("/")
        records = [_records(committer, each, [step]).get(step) for each in ended]
        values = [_numbers(plan.steps[step], it).get(name) if it else None for it in records]
    return Trend(ended, list(choices), chosen, values)


def _last_ended(committer: Committer, pipeline: str) -> list[ExecutionRecord]:
    """Read by status, since any number of newer executions may be queued. Give the oldest first."""
    store = committer.store.executions
    by_status = [
        in_start_order(store, pipeline=pipeline, status=status, page=RECENT + 1)
        for status in ExecutionStatus
        if status.ended
    ]
    newest = merge(*by_status, key=start_order, reverse=True)
    return list(islice((each for each in newest if each.status.ended), RECENT))[::-1]


def _choices(
    committer: Committer, plan: Plan, ended: list[ExecutionRecord]
) -> dict[str, ValueType]:
    # A job declares no outputs, so its metrics are taken from an execution that has them.
    jobs = [step.name for step in plan.top_level if step.kind.job][:_MOST_CHOICES]
    samples = [each for each in ended if each.status is ExecutionStatus.SUCCEEDED][-1:] + ended[-1:]
    metrics = [
        (step, name)
        for each in (samples if jobs else ())
        for step, record in _records(committer, each, jobs).items()
        for name in metrics_of(record)
    ]
    found = {
        f"{step.name}/{name}": kind
        for step in plan.top_level
        for name, kind in step.declared_outputs.items()
        if step.kind.calls_out and kind in (ValueType.Integer, ValueType.Float)
    }
    found |= {f"{step}/{name}": ValueType.Float for step, name in metrics}
    return dict(list(found.items())[-_MOST_CHOICES:])


def _records(
    committer: Committer, execution: ExecutionRecord, steps: list[str]
) -> dict[str, StepRecord]:
    with suppress(Damaged, DefinitionError, NotFound):
        return Executions(committer).read(execution.id, steps, lenient=True)[1]
    return {}


def _numbers(step: PlannedStep, record: StepRecord) -> dict[str, float]:
    if step.kind.job:
        return metrics_of(record)
    return {name: value for name, value in (record.outputs or {}).items() if is_number(value)}

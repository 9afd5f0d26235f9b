"""What became of an execution, in a form that is easy to assert on."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import attrs

from callstep.core.committer import Committer
from callstep.errors import NotFound
from callstep.phrases import did_you_mean, listed
from callstep.views.status import StepView, view_execution


@attrs.frozen(kw_only=True)
class StepResult:
    """`started` and `ended` count from the start of the execution."""

    status: str
    reason: str | None
    arguments: dict[str, Any] | None
    outputs: dict[str, Any]
    attempts: int
    cached: bool
    started: timedelta | None
    ended: timedelta | None
    history: list[str] = attrs.field(repr=False)


@attrs.frozen(kw_only=True, repr=False)
class Result:
    """`result["train"]` is a step. A ForEach's children go by their own names, as `fit-0`."""

    status: str
    reason: str | None
    elapsed: timedelta
    steps: dict[str, StepResult]
    events: list[dict[str, Any]] = attrs.field(factory=list, eq=False)  # as a webhook gets them

    @property
    def statuses(self) -> dict[str, str]:
        """Map the name of each step to its status."""
        return {name: step.status for name, step in self.steps.items()}

    def __getitem__(self, step: str) -> StepResult:
        if step not in self.steps:
            raise NotFound(
                f"The execution has no step '{step}'; it has: {listed(self.steps)}."
                + did_you_mean(step, self.steps)
            )
        return self.steps[step]

    def __contains__(self, step: str) -> bool:
        return step in self.steps

    def __repr__(self) -> str:
        """pytest shows this when an assertion fails, so it says why."""
        steps = [f"{name}: {step.status}" for name, step in self.steps.items()]
        reason = f" {self.reason}" if self.reason else ""
        return f"<{self.status} after {self.elapsed}.{reason} ({listed(steps)})>"


def result_of(
    committer: Committer, execution: str, events: Iterable[dict[str, Any]] = ()
) -> Result:
    found = view_execution(committer, execution)
    head = found.execution
    return Result(
        status=head.status.value,
        reason=found.queued or head.reason,
        elapsed=timedelta(milliseconds=(head.ended_at or found.now) - head.created_at),
        steps={step.record.name: _step_result(step, head.created_at) for step in found.steps},
        events=[event for event in events if head.arn in event["resources"]],
    )


def _step_result(step: StepView, began: int) -> StepResult:
    def since_start(moment: int | None) -> timedelta | None:
        return None if moment is None else timedelta(milliseconds=moment - began)

    record = step.record
    return StepResult(
        status=record.status.value,
        reason=record.reason if record.status.settled else step.why,
        arguments=None if record.arguments is None else dict(record.arguments),
        outputs=dict(record.outputs or {}),
        attempts=len(record.attempts),
        cached=record.cached_from is not None,
        started=since_start(record.started_at),
        ended=since_start(record.ended_at),
        history=[f"{name}: {text}" if text else name for _, name, text in record.history],
    )

"""The handle that `start()` returns."""

import logging
import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import attrs

from callstep import logs
from callstep.core.committer import Committer
from callstep.core.executions import Executions, StartOptions, execution_id, login_name
from callstep.core.waiting import wait_for_end
from callstep.definition.durations import Duration, parse_duration
from callstep.definition.values import Json
from callstep.engine.casts import to_text
from callstep.engine.records import ExecutionRecord, ExecutionStatus, StepStatus
from callstep.engine.selection import Selection
from callstep.errors import Conflict, ExecutionFailed
from callstep.store import keys
from callstep.times import SECOND
from callstep.views import sagemaker

_SDK_DELAY = 30


@attrs.frozen
class Execution:
    """One run of a pipeline, as `start()` returns it. Every call reads the store afresh."""

    _committer: Committer = attrs.field(repr=False, eq=False)
    arn: str

    @property
    def id(self) -> str:
        """The last part of the ARN, which the commands take."""
        return execution_id(self.arn)

    @property
    def status(self) -> str:
        """Executing, Stopping, Succeeded, CompletedWithFailures, Failed or Stopped."""
        return self._record().status.value

    @property
    def queued(self) -> bool:
        """Whether it waits for other executions to end. Its status is then Executing."""
        return self._record().is_queued

    @property
    def scheduled_time(self) -> datetime | None:
        """The due time that it stands for, with the offset of its schedule's zone."""
        text = self._record().scheduled_time
        return datetime.fromisoformat(text) if text else None

    def wait(
        self,
        delay: float | None = None,
        max_attempts: int | None = None,
        *,
        timeout: Duration | None = None,
    ) -> None:
        """Return as soon as the execution succeeds; raise `ExecutionFailed` on any other ending.

        There is no deadline unless `timeout` (a duration, or seconds) or the SageMaker SDK's
        `max_attempts` of `delay` seconds sets one. Then `WaitTimeout` is raised. An outage of the
        store is waited out.
        """
        if isinstance(timeout, str | timedelta):
            timeout = parse_duration(timeout) / SECOND
        if timeout is None:
            each = _SDK_DELAY if delay is None else delay
            timeout = math.inf if max_attempts is None else each * max_attempts
        if self._committer.before_wait:
            self._committer.before_wait(self.id)
        record = wait_for_end(
            self._committer,
            keys.ended(self.id),
            lambda: (head := self._record(), head),
            self._warn_of_no_worker,
            timeout,
        )
        if record.status is not ExecutionStatus.SUCCEEDED:
            raise ExecutionFailed(record.arn, record.status.value, record.reason or "")

    def outputs(self, step: str) -> dict[str, Any]:
        """The typed outputs of a step that has succeeded."""
        record = Executions(self._committer).step(self.id, step)
        if record.status is not StepStatus.SUCCEEDED:
            raise Conflict(
                f"Step '{step}' has no outputs: it is {record.status}."
                + (f" {record.reason}" if record.reason else "")
            )
        return dict(record.outputs or {})

    def describe(self) -> Json:
        """As SageMaker's DescribePipelineExecution."""
        record = self._record()
        pipeline = self._committer.store.pipelines.get(record.pipeline)
        return sagemaker.describe_execution(record, pipeline)

    def list_steps(self) -> list[Json]:
        """As SageMaker's ListPipelineExecutionSteps: the steps that have started, newest first."""
        record, steps = Executions(self._committer).read(self.id, None)
        newest_first = sagemaker.listed_steps(steps, self._committer.plan(record))[::-1]
        return sagemaker.describe_steps(self._committer, record, newest_first)

    def list_parameters(
        self, max_results: int | None = None, next_token: str | None = None
    ) -> Json:
        """As SageMaker's ListPipelineParametersForExecution, always in one page."""
        values = Executions(self._committer).parameters(self._record())
        return {"PipelineParameters": [{"Name": k, "Value": to_text(v)} for k, v in values.items()]}

    def stop(self) -> Json:
        """Ask the running steps to stop. Only clean-up steps start afterwards."""
        return {"PipelineExecutionArn": Executions(self._committer).stop(self.id).arn}

    def retry(self) -> Json:
        """Run again what did not succeed, and all that depends on it, with new tokens."""
        return {"PipelineExecutionArn": Executions(self._committer).retry(self.id).arn}

    def resend(self, step: str | None = None) -> None:
        """Send again, with the same tokens, what a step, a ForEach or the execution waits for."""
        Executions(self._committer).resend(self.id, step)

    def rerun(
        self,
        steps: str | Sequence[str],
        outputs: Mapping[str, Mapping[str, Any]] | None = None,
        parameters: Mapping[str, Any] | None = None,
        *,
        force: bool = False,
    ) -> "Execution":
        """Run only `steps` in a new execution of the latest version, without the cache.

        They read this execution's outputs and parameters, except for those given here. Raises
        `Conflict` if they would pass an approval or a condition that did not let them, unless
        `force` is given.
        """
        names = [steps] if isinstance(steps, str) else steps
        selection = Selection(
            steps=names,
            source=self.id,
            outputs=outputs or {},
            forced_by=login_name() if force else None,
        )
        options = StartOptions(selection=selection, use_cache=False)
        started = Executions(self._committer).start(self._record().pipeline, parameters, options)
        return Execution(self._committer, started.arn)

    def _record(self) -> ExecutionRecord:
        return Executions(self._committer).get(self.id)

    def _warn_of_no_worker(self) -> None:
        message = "No worker is alive, so nothing moves. Start one with `callstep worker`."
        logs.event("wait.no-worker", message, logging.WARNING, execution=self.id)

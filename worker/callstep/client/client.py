"""The public way to a store."""

from collections.abc import Iterable, Mapping
from datetime import date
from itertools import islice
from typing import TYPE_CHECKING, Any

from callstep.client.execution import Execution
from callstep.core.current import current, open_configured
from callstep.core.executions import MOST_STARTS, Executions, StartOptions
from callstep.core.pipelines import PipelineDetails, Pipelines
from callstep.core.pools import Pools
from callstep.core.schedules import Schedules
from callstep.engine.records import ExecutionStatus
from callstep.errors import InvalidInput
from callstep.messages import Reply, ReplyStatus
from callstep.phrases import listed
from callstep.settings import Settings

if TYPE_CHECKING:
    from callstep.client.pipeline import Pipeline


class Client:
    """Acts on the store at `store_url`; with none, on the store that `Pipeline` itself uses.

    Raises Conflict if no store is configured and neither embedded mode nor a test kit is running.
    """

    def __init__(self, store_url: str | None = None, *, namespace: str | None = None) -> None:
        if store_url or namespace:
            self._committer = open_configured(
                Settings.load(store_url=store_url, namespace=namespace)
            )
        else:
            self._committer = current()
        self._pipelines, self._executions = Pipelines(self._committer), Executions(self._committer)

    def upsert(self, pipeline: "Pipeline") -> int:
        """Store a pipeline, or a new version of it, and give the version's number."""
        return self._pipelines.upsert(
            pipeline.name, pipeline.definition(), PipelineDetails()
        ).version

    def start(
        self,
        pipeline: "str | Pipeline",
        parameters: Mapping[str, Any] | None = None,
        *,
        cache: bool = True,
        request_token: str | None = None,
    ) -> Execution:
        """Start a stored pipeline. The same `request_token` again gives the same execution."""
        options = StartOptions(use_cache=cache, request_token=request_token)
        started = self._executions.start(_name(pipeline), parameters, options)
        return Execution(self._committer, started.arn)

    def start_many(
        self,
        pipeline: "str | Pipeline",
        parameters: Iterable[Mapping[str, Any]],
        *,
        cache: bool = True,
        request_token: str | None = None,
    ) -> list[Execution]:
        """Start one execution for each set of parameters, in order and in few writes.

        If any set is refused, nothing starts. With the same `request_token`, a repeated call
        starts only what an interrupted one did not.
        """
        given = list(islice(parameters, MOST_STARTS + 1))
        if len(given) > MOST_STARTS:
            raise InvalidInput(f"One call starts up to {MOST_STARTS:,} executions.")
        if not all(isinstance(each, Mapping) for each in given):
            raise InvalidInput(
                "start_many() takes a list with a dict of parameters for each start."
            )
        tokens = (request_token and f"{request_token}/{index}" for index in range(len(given)))
        options = (StartOptions(use_cache=cache, request_token=token) for token in tokens)
        started = self._executions.start_many(_name(pipeline), [*zip(given, options, strict=True)])
        return [Execution(self._committer, record.arn) for record in started]

    def set_pool(self, name: str, size: int) -> None:
        """Create a pool with `size` places, or resize it. With 0, its steps wait."""
        Pools(self._committer).set(name, size)

    def pause_schedule(self, pipeline: "str | Pipeline", name: str | None = None) -> None:
        """Pause a schedule. That of a pipeline with only one needs no name."""
        Schedules(self._committer).pause(_name(pipeline), name)

    def resume_schedule(self, pipeline: "str | Pipeline", name: str | None = None) -> None:
        """Let a schedule go on from now. The times that passed in its pause do not run."""
        Schedules(self._committer).resume(_name(pipeline), name)

    def backfill(
        self,
        pipeline: "str | Pipeline",
        first: date | str,
        last: date | str,
        *,
        schedule: str | None = None,
    ) -> list[Execution]:
        """Start an execution for each due time from `first` to `last` that has none yet."""
        schedules = Schedules(self._committer)
        arns = schedules.backfill(schedules.plan_backfill(_name(pipeline), schedule, first, last))
        return [Execution(self._committer, arn) for arn in arns]

    def stop_queued(self, pipeline: "str | Pipeline") -> list[Execution]:
        """Stop a pipeline's queued executions, such as the rest of a backfill, and give them.

        Those that run go on.
        """
        stopped = self._executions.stop_queued(self._executions.queued(_name(pipeline)))
        return [Execution(self._committer, record.arn) for record in stopped]

    def execution(self, id_or_arn: str) -> Execution:
        """Find an execution, or raise `NotFound`."""
        return Execution(self._committer, self._executions.get(id_or_arn).arn)

    def executions(
        self, pipeline: str | None = None, *, status: str | None = None, limit: int = 100
    ) -> list[Execution]:
        """List executions, newest first, of one pipeline or status or of all."""
        if status is not None and status not in list(ExecutionStatus):
            raise InvalidInput(f"The status '{status}' is none of {listed(list(ExecutionStatus))}.")
        found = self._committer.store.executions.scan(
            pipeline, ExecutionStatus(status) if status else None
        )
        return [Execution(self._committer, record.arn) for record in islice(found, limit)]

    def succeed(self, token: str, outputs: Mapping[str, Any] | None = None) -> None:
        """Answer a waiting step. It is committed when this returns."""
        self._executions.reply(Reply(token, ReplyStatus.SUCCEEDED, outputs=dict(outputs or {})))

    def fail(self, token: str, reason: str, error: str | None = None) -> None:
        """Fail a waiting step's attempt. `error` is what retry policies match."""
        self._executions.reply(Reply(token, ReplyStatus.FAILED, reason=reason, error=error))


def _name(pipeline: "str | Pipeline") -> str:
    return pipeline if isinstance(pipeline, str) else pipeline.name

"""Pipelines, executions and steps in the shapes of SageMaker's API, as boto3 returns them."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from callstep import jsontext
from callstep.core.committer import Committer
from callstep.definition.kinds import StepFacts
from callstep.definition.options import without_none
from callstep.definition.plan import Plan, PlannedStep
from callstep.definition.types import ValueType
from callstep.definition.values import Json
from callstep.engine.casts import to_text
from callstep.engine.records import ExecutionRecord, StepRecord, StepStatus
from callstep.engine.transaction import ITEMS_PER_PAGE, items_key
from callstep.store.pipelines import PipelineRecord, VersionRecord
from callstep.times import to_datetime

NOT_STARTED = 2**52  # a step that still waits in line counts as the newest
_NOT_LISTED = (StepStatus.PENDING, StepStatus.SKIPPED, StepStatus.BLOCKED)


def describe_pipeline(
    committer: Committer, pipeline: PipelineRecord, version: VersionRecord
) -> Json:
    return summarise_pipeline(committer, pipeline, "LastRunTime") | without_none(
        PipelineDefinition=committer.store.pipelines.definition(pipeline.name, version.definition),
        PipelineStatus="Active",
        ParallelismConfiguration=_parallelism(pipeline.max_parallel),
        PipelineVersionDisplayName=version.display_name,
        PipelineVersionDescription=version.description,
        PipelineVersionAliases=aliases_of(pipeline, version.number),
    )


def summarise_pipeline(
    committer: Committer, pipeline: PipelineRecord, last_run_key: str = "LastExecutionTime"
) -> Json:
    latest = next(committer.store.executions.scan(pipeline.name, page=1), None)
    return without_none(
        PipelineArn=pipeline.arn,
        PipelineName=pipeline.name,
        PipelineDisplayName=pipeline.display_name or pipeline.name,
        PipelineDescription=pipeline.description,
        RoleArn=pipeline.role_arn,
        CreationTime=_time(pipeline.created_at),
        LastModifiedTime=_time(pipeline.modified_at),
        **{last_run_key: _time(latest.created_at) if latest else None},
    )


def summarise_version(
    pipeline: PipelineRecord, version: VersionRecord, last_execution_arn: str | None
) -> Json:
    return without_none(
        PipelineArn=pipeline.arn,
        PipelineVersionId=version.number,
        CreationTime=_time(version.created_at),
        PipelineVersionDisplayName=version.display_name,
        PipelineVersionDescription=version.description,
        LastExecutionPipelineExecutionArn=last_execution_arn,
        PipelineVersionAliases=aliases_of(pipeline, version.number),
    )


def aliases_of(pipeline: PipelineRecord | None, version: int) -> list[str] | None:
    aliases = pipeline.aliases if pipeline else {}
    return [alias for alias, number in aliases.items() if number == version] or None


def describe_execution(execution: ExecutionRecord, pipeline: PipelineRecord | None) -> Json:
    selection = execution.selected and without_none(
        SourcePipelineExecutionArn=execution.source_arn,
        SelectedSteps=[{"StepName": name} for name in execution.selected],
    )
    return _execution(execution, pipeline) | without_none(
        PipelineArn=execution.pipeline_arn,
        FailureReason=execution.reason,
        CreationTime=_time(execution.created_at),
        LastModifiedTime=_time(execution.modified_at),
        ParallelismConfiguration=_parallelism(execution.max_parallel),
        SelectiveExecutionConfig=selection,
        PipelineVersionId=execution.version or None,  # A draft has none.
        RoleArn=execution.role_arn,
    )


def summarise_execution(execution: ExecutionRecord, pipeline: PipelineRecord | None) -> Json:
    return _execution(execution, pipeline) | without_none(
        StartTime=_time(execution.created_at), PipelineExecutionFailureReason=execution.reason
    )


def describe_definition(committer: Committer, execution: ExecutionRecord) -> Json:
    pipelines = committer.store.pipelines
    version = pipelines.version(execution.pipeline, execution.version)
    return without_none(
        PipelineDefinition=pipelines.definition(execution.pipeline, execution.definition),
        CreationTime=_time(version.created_at if version else None),
    )


def is_listed(record: StepRecord) -> bool:
    """SageMaker's API has no status for a step that has not begun or never will."""
    return record.status not in _NOT_LISTED


def listed_steps(records: Mapping[str, StepRecord], plan: Plan | None = None) -> list[StepRecord]:
    """The steps that SageMaker's API would list, oldest first. The plan breaks ties."""
    listed = filter(is_listed, records.values())
    if plan is None:
        return sorted(listed, key=lambda it: (it.started_at or NOT_STARTED, len(it.name), it.name))
    return sorted(listed, key=step_order(plan))


def step_order(plan: Plan) -> Callable[[StepRecord], tuple[int, int, int, int, str]]:
    """A sort key. Of steps that started in one millisecond, each comes after those it needs."""
    position = {name: number for number, name in enumerate(plan.steps)}

    def key(record: StepRecord) -> tuple[int, int, int, int, str]:
        planned, index = plan.locate(record.name)
        start, item = record.started_at or NOT_STARTED, -1 if index is None else index
        return (
            start,
            position[planned.loop or planned.name],
            item,
            position[planned.name],
            record.name,
        )

    return key


def describe_steps(
    committer: Committer, execution: ExecutionRecord, records: list[StepRecord], tokens: bool = True
) -> list[Json]:
    """With `tokens` false, live tokens are left out."""
    plan = committer.plan(execution)
    places = (plan.locate(record.name) for record in records)
    pages = {items_key(planned.loop, index or 0) for planned, index in places if planned.loop}
    items = committer.store.executions.values(execution.id, list(pages))
    return [_step(execution.arn, plan, record, items, tokens) for record in records]


def _execution(execution: ExecutionRecord, pipeline: PipelineRecord | None) -> Json:
    return without_none(
        PipelineExecutionArn=execution.arn,
        PipelineExecutionDisplayName=execution.display_name or f"execution-{execution.created_at}",
        PipelineExecutionStatus=execution.status.value,
        PipelineExecutionDescription=execution.description,
        PipelineVersionAliases=aliases_of(pipeline, execution.version),
    )


def _step(arn: str, plan: Plan, record: StepRecord, items: dict[str, Any], tokens: bool) -> Json:
    planned, index = plan.locate(record.name)
    context = None
    if planned.loop and index is not None:
        page = items.get(items_key(planned.loop, index))
        item = to_text(page[index % ITEMS_PER_PAGE]) if page else None
        context = without_none(ParentStepName=planned.loop, Index=index, Item=item)
    hit = record.cached_from if record.status is StepStatus.SUCCEEDED else None
    return without_none(
        StepName=record.name,
        StepDisplayName=planned.display_name,
        StepDescription=planned.description,
        StartTime=_time(record.started_at),
        EndTime=_time(record.ended_at),
        StepStatus=record.status.value,
        CacheHitResult=hit and {"SourcePipelineExecutionArn": hit},
        FailureReason=record.reason if record.status is StepStatus.FAILED else None,
        Metadata=_metadata(arn, planned, record, tokens),
        AttemptCount=max(1, len(record.attempts)),
        SelectiveExecutionResult=record.copied_from
        and {"SourcePipelineExecutionArn": record.copied_from},
        IterationContext=context,
    )


def _metadata(execution_arn: str, planned: PlannedStep, record: StepRecord, tokens: bool) -> Json:
    outputs = record.outputs or {}
    spell = {
        name: jsontext.dumps for name, kind in planned.outputs.items() if kind is ValueType.Json
    }
    pairs = [
        {"Name": name, "Value": spell.get(name, to_text)(value)}
        for name, value in outputs.items()
        if value is not None
    ]
    facts = StepFacts(
        planned=planned,
        outputs=outputs,
        output_parameters=pairs,
        reason=record.reason,
        target=record.target,
        token=record.open_attempt.token if tokens and record.open_attempt else None,
        items=record.loop.items if record.loop else None,
        arn=job_arn(execution_arn, planned, record),
    )
    return planned.kind.metadata(facts)


def job_arn(execution_arn: str, planned: PlannedStep, record: StepRecord) -> str | None:
    """Give the ARN that a job step's runner reported, or else the one that its attempt implies."""
    if (job := planned.kind.job) is None:
        return None
    if reported := (record.outputs or {}).get(job.arn_key):
        return str(reported)
    if not (job.named and record.attempts):
        return None
    token = record.attempts[-1].token
    name = job.name_for(record.arguments or {}, execution_arn, record.name, token)
    return job.arn_for(execution_arn, name)


def _parallelism(cap: int | None) -> Json | None:
    return {"MaxParallelExecutionSteps": cap} if cap else None


def _time(moment: int | None) -> datetime | None:
    return None if moment is None else to_datetime(moment)

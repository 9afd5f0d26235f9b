"""`Pipeline`: a definition, with the SageMaker SDK's methods for storing and starting it."""

import json
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, Self

import attrs

from callstep.client.execution import Execution
from callstep.core.current import current
from callstep.core.executions import Executions, StartOptions, login_name
from callstep.core.pipelines import PipelineDetails, Pipelines
from callstep.core.schedules import Schedules
from callstep.definition.compiler import (
    CheckedText,
    check_definition,
    check_size,
    compile_document,
    name_faults,
    parse_document,
)
from callstep.definition.options import (
    ParallelismConfiguration,
    PipelineExperimentConfig,
    SelectiveExecutionConfig,
    without_none,
)
from callstep.definition.schedules import PipelineSchedule, check_schedules
from callstep.definition.serialize import load_parameter, load_steps, write_document
from callstep.definition.steps import Step, StepCollection, as_list
from callstep.definition.values import Json, Parameter, plain
from callstep.engine.selection import Selection
from callstep.errors import InvalidInput
from callstep.views import sagemaker
from callstep.views.schedules import describe_trigger, schedule_arn

Parallelism = ParallelismConfiguration | Mapping[str, int] | None
Tags = Mapping[str, str] | Sequence[Mapping[str, str]] | None

_EXPERIMENT = PipelineExperimentConfig()


@attrs.define(eq=False)
class Pipeline:
    """A definition, with the SageMaker SDK's methods for storing and starting it.

    The steps in `on_failure` run when an execution is about to end Failed.
    `sagemaker_session` and `pipeline_definition_config` are accepted and not needed.
    """

    name: str = ""
    parameters: list[Parameter] = attrs.field(default=None, converter=as_list)
    pipeline_experiment_config: PipelineExperimentConfig | Json | None = _EXPERIMENT
    steps: list[Step | StepCollection] = attrs.field(default=None, converter=as_list)
    sagemaker_session: object = attrs.field(default=None, repr=False)
    pipeline_definition_config: object = attrs.field(default=None, repr=False)
    on_failure: list[Step | StepCollection] = attrs.field(
        default=None, converter=as_list, kw_only=True
    )
    schedules: list[PipelineSchedule] = attrs.field(default=None, converter=as_list, kw_only=True)
    max_active_executions: int | None = attrs.field(default=None, kw_only=True)  # others queue
    # Keys of a loaded definition that are kept and not acted on.
    _kept: Json = attrs.field(factory=dict, init=False, repr=False)

    @classmethod
    def from_definition(cls, name: str, text: str | Json) -> Self:
        """Load a definition as JSON text or a dict. Raises DefinitionError with every fault."""
        text = text if isinstance(text, str) else json.dumps(text)
        check_definition(name, text)
        document = parse_document(text)
        pipeline = cls(
            name,
            [load_parameter(each) for each in document.get("Parameters") or ()],
            document.get("PipelineExperimentConfig"),
            load_steps(document["Steps"]),
            on_failure=load_steps(document.get("OnFailure")),
            schedules=[PipelineSchedule.from_request(it) for it in document.get("Schedules") or ()],
            max_active_executions=document.get("MaxActiveExecutions"),
        )
        pipeline._kept = {
            key: document[key] for key in ("Metadata", "MlflowConfig") if key in document
        }
        return pipeline

    def definition(self) -> str:
        """The definition as JSON text. Raises DefinitionError with every fault."""
        experiment = self.pipeline_experiment_config
        if isinstance(experiment, PipelineExperimentConfig):
            experiment = experiment.to_request()
        other_keys = {"PipelineExperimentConfig": plain(experiment), **self._kept}
        other_keys |= without_none(
            Schedules=_requests(self.schedules) or None,
            MaxActiveExecutions=self.max_active_executions,
        )
        document, faults = write_document(self.parameters, self.steps, self.on_failure, other_keys)
        plan = compile_document(document, [*name_faults(self.name), *faults])
        check_size(text := CheckedText(json.dumps(document)))
        text.name, text.plan = self.name, plan
        return text

    def upsert(
        self,
        role_arn: str | None = None,
        description: str | None = None,
        tags: Tags = None,
        parallelism_config: Parallelism = None,
    ) -> Json:
        """Store the pipeline, or a new version of it."""
        details = _details(role_arn, description, tags, parallelism_config)
        saved = Pipelines(current(create=True)).upsert(self.name, self.definition(), details)
        return {"PipelineArn": saved.arn, "PipelineVersionId": saved.version}

    def create(
        self,
        role_arn: str | None = None,
        description: str | None = None,
        tags: Tags = None,
        parallelism_config: Parallelism = None,
    ) -> Json:
        """Store a new pipeline, or raise `Conflict` if one has this name."""
        details = _details(role_arn, description, tags, parallelism_config)
        saved = Pipelines(current(create=True)).create(self.name, self.definition(), details)
        return {"PipelineArn": saved.arn}

    def update(
        self,
        role_arn: str | None = None,
        description: str | None = None,
        parallelism_config: Parallelism = None,
    ) -> Json:
        """Store a new version of a pipeline that exists."""
        details = _details(role_arn, description, None, parallelism_config)
        saved = Pipelines(current()).update(self.name, self.definition(), details)
        return {"PipelineArn": saved.arn, "PipelineVersionId": saved.version}

    def describe(self, pipeline_version_id: int | None = None) -> Json:
        """As SageMaker's DescribePipeline, for the latest version by default."""
        pipelines = Pipelines(current())
        pipeline = pipelines.get(self.name)
        version = pipelines.version(pipeline, pipeline_version_id)
        return sagemaker.describe_pipeline(pipelines.committer, pipeline, version)

    def delete(self) -> Json:
        """Delete the pipeline with its executions and its cache. None may be running."""
        return {"PipelineArn": Pipelines(current()).delete(self.name)}

    def start(
        self,
        parameters: Mapping[str, Any] | None = None,
        execution_display_name: str | None = None,
        execution_description: str | None = None,
        parallelism_config: Parallelism = None,
        selective_execution_config: SelectiveExecutionConfig | None = None,
        pipeline_version_id: int | None = None,
        *,
        cache: bool = True,
    ) -> Execution:
        """Start an execution of the stored pipeline. With `cache=False` every step runs."""
        executions = Executions(current())
        options = StartOptions(
            display_name=execution_display_name,
            description=execution_description,
            max_parallel=_cap(parallelism_config),
            version=pipeline_version_id,
            use_cache=cache,
            selection=self._selection(executions, selective_execution_config),
        )
        return Execution(executions.committer, executions.start(self.name, parameters, options).arn)

    def put_triggers(
        self, triggers: Sequence[PipelineSchedule], role_arn: str | None = None
    ) -> list[str]:
        """Add schedules to the stored pipeline, or replace them by name, and give their ARNs."""
        committer, given = current(), check_schedules(_requests(as_list(triggers)))
        if not given:
            raise InvalidInput("put_triggers() needs at least one PipelineSchedule.")
        records = Schedules(committer).put(self.name, given, role_arn)
        return [schedule_arn(committer, record) for record in records]

    def describe_trigger(self, trigger_name: str) -> Json:
        """As the SageMaker SDK's, with the next due time, the missed ones and any failure."""
        return describe_trigger(current(), Schedules(current()).get(self.name, trigger_name))

    def delete_triggers(self, trigger_names: Sequence[str]) -> None:
        """Delete those of these schedules that exist."""
        Schedules(current()).delete(self.name, as_list(trigger_names))

    def list_executions(
        self,
        sort_by: str | None = None,
        sort_order: str | None = None,
        max_results: int | None = None,
        next_token: str | None = None,
    ) -> Json:
        """As SageMaker's ListPipelineExecutions, in order of start; newest first by default."""
        if sort_by not in (None, "CreationTime"):
            raise InvalidInput(f"Executions are listed by CreationTime, not by {sort_by}.")
        committer, size = current(), max_results or 100
        pipeline = Pipelines(committer).get(self.name)
        moment, _, id = (next_token or "").partition("-")
        if next_token and not moment.isdecimal():
            raise InvalidInput("The next_token is not one that list_executions() gave.")
        found = committer.store.executions.scan(
            self.name,
            descending=sort_order != "Ascending",
            after=(int(moment), id) if moment else None,
        )
        records = list(islice(found, size + 1))
        summaries = [sagemaker.summarise_execution(each, pipeline) for each in records[:size]]
        page: Json = {"PipelineExecutionSummaries": summaries}
        if len(records) > size:
            page["NextToken"] = f"{records[size - 1].created_at}-{records[size - 1].id}"
        return page

    def list_pipeline_versions(
        self,
        sort_order: str | None = None,
        max_results: int | None = None,
        next_token: str | None = None,
    ) -> Json:
        """As SageMaker's ListPipelineVersions, in one page; newest first by default."""
        committer = current()
        pipeline, stored = Pipelines(committer).get(self.name), committer.store.pipelines
        versions = stored.versions(self.name)[:: 1 if sort_order == "Ascending" else -1]
        last_runs = stored.last_runs(self.name)
        summaries = [
            sagemaker.summarise_version(pipeline, version, last_runs.get(version.number))
            for version in versions[:max_results]
        ]
        return {"PipelineVersionSummaries": summaries}

    def build_parameters_from_execution(
        self,
        pipeline_execution_arn: str,
        parameter_value_overrides: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Give an earlier execution's parameters, with some of them replaced."""
        executions = Executions(current())
        earlier = executions.parameters(executions.get(pipeline_execution_arn))
        return {**earlier, **(parameter_value_overrides or {})}

    def _repr_svg_(self) -> str:
        """Notebooks call this to show the pipeline as a picture."""
        from callstep.drawing import draw_svg

        return draw_svg(check_definition(self.name, self.definition()))

    def _selection(
        self, executions: Executions, config: SelectiveExecutionConfig | None
    ) -> Selection | None:
        if config is None:
            return None
        source = config.source_pipeline_execution_arn
        if (
            not source
            and config.reference_latest_execution
            and (latest := executions.latest(self.name))
        ):
            source = latest.id
        return Selection(
            steps=config.selected_steps,
            source=source,
            forced_by=login_name() if config.force else None,
        )


def _requests(schedules: Sequence[PipelineSchedule]) -> list[Json]:
    return [it.to_request() if isinstance(it, PipelineSchedule) else it for it in schedules]


def _cap(config: Parallelism) -> int | None:
    request = config.to_request() if isinstance(config, ParallelismConfiguration) else config
    return request.get("MaxParallelExecutionSteps") if request else None


def _details(
    role_arn: str | None, description: str | None, tags: Tags, cap: Parallelism
) -> PipelineDetails:
    by_key = tags if isinstance(tags, Mapping) else {tag["Key"]: tag["Value"] for tag in tags or ()}
    return PipelineDetails(
        role_arn=role_arn, description=description, tags=by_key, max_parallel=_cap(cap)
    )

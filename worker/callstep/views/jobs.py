"""The parts of a job step's request and description that a person looks for first."""

from collections.abc import Mapping
from typing import Any

import attrs

from callstep.definition.job_types import TRIALS, JobType, values_at
from callstep.engine.records import StepRecord
from callstep.views.sagemaker import job_arn
from callstep.views.status import StepView

_OBJECTIVE = "FinalHyperParameterTuningJobObjectiveMetric"
_IMAGES = (
    "AppSpecification.ImageUri",
    "AlgorithmSpecification.TrainingImage",
    "TrainingJobDefinition.AlgorithmSpecification.TrainingImage",
    "PrimaryContainer.Image",
)


@attrs.frozen
class TrialSummary:
    name: str  # of its training job
    status: str  # of that job
    objective: float | None  # its final value, if it gave one
    tuned: Any  # the hyperparameters that it tried


@attrs.frozen
class JobSummary:
    facts: dict[str, Any]  # by the words for them
    metrics: dict[str, float]  # final values, by name
    trials: list[TrialSummary]  # of a tuning job


def summarise_job(execution_arn: str, step: StepView) -> JobSummary | None:
    """Give None for a step that is no job, or has not been started."""
    job, record = step.planned.kind.job, step.record
    if job is None or not (record.arguments or record.outputs):
        return None
    request, described = record.arguments or {}, record.outputs or {}
    arn = job_arn(execution_arn, step.planned, record)
    inputs = [
        it.get("S3Uri") if isinstance(it, Mapping) else it for it in values_at(request, *job.inputs)
    ]
    facts = {
        "Name": arn and arn.partition("/")[2],
        "Instance type": job.instance_type(request),
        "Image": next(values_at(request, *_IMAGES), None),
        "Reads": "\n".join(it.strip('"') for it in inputs if isinstance(it, str)),
        "Wrote": "\n".join(map(str, _written(job, described))),
        "Best trial": next(values_at(described, "BestTrainingJob.TrainingJobName"), None),
    }
    trials = [
        TrialSummary(
            str(each.get("TrainingJobName", "")),
            str(each.get("TrainingJobStatus", "")),
            next(filter(is_number, values_at(each, f"{_OBJECTIVE}.Value")), None),
            each.get("TunedHyperParameters", {}),
        )
        for each in values_at(described, f"{TRIALS}.*")
        if isinstance(each, Mapping)
    ]
    return JobSummary({word: it for word, it in facts.items() if it}, metrics_of(record), trials)


def metrics_of(record: StepRecord) -> dict[str, float]:
    """Give a training job's final metrics, or the objective of a tuning job's best trial."""
    found = values_at(
        record.outputs or {}, "FinalMetricDataList.*", f"BestTrainingJob.{_OBJECTIVE}"
    )
    return {
        str(each.get("MetricName")): each["Value"]
        for each in found
        if isinstance(each, Mapping) and is_number(each.get("Value"))
    }


def is_number(value: Any) -> bool:
    """Say whether a value is a number that a chart can place."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def _written(job: JobType, described: Mapping[str, Any]) -> list[str]:
    try:
        return list(job.written(described))
    except (AttributeError, KeyError):  # Anyone with the token may have given the description.
        return []

"""Artifacts between real handlers, through the worker, SQS and S3 of embedded mode."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import boto3
import pytest

from callstep import (
    CacheConfig,
    ConditionGreaterThan,
    ConditionStep,
    ExecutionFailed,
    ParameterFloat,
    Pipeline,
    embedded,
)
from callstep.artifacts import Artifact, exists, list_artifacts, promoter, remove
from callstep.handlers import Context, handler
from tests.artifacts.support import MODEL, put, read

QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/models"
EXAMPLE = Path(__file__).parents[2] / "examples" / "artifacts" / "promote.py"


class Trained(NamedTuple):
    model: Artifact


class Inspected(NamedTuple):
    whole: bool
    uri: str


@handler(queue=QUEUE)
def train(context: Context) -> Trained:
    return Trained(Artifact(put(context.directory, MODEL), "system.Model", {"auc": 0.9}))


@handler(queue=QUEUE)
def inspect(model: Artifact, uri: str) -> Inspected:
    return Inspected(read(model.path) == MODEL, uri)


keep = promoter(QUEUE, "s3://models/kept", name="keep")
release = promoter(QUEUE, "s3://models/live", name="release", move=True)


@pytest.fixture
def stack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CALLSTEP_ARTIFACT_ROOT", "s3://models/runs")
    with embedded(handlers=[train, inspect, keep, release]):
        boto3.client("s3").create_bucket(Bucket="models")
        yield


def run(pipeline, **parameters):
    pipeline.upsert()
    execution = pipeline.start(parameters=parameters)
    execution.wait()
    return execution


def test_a_model_is_handed_on_gated_on_its_metadata_and_promoted(stack):
    least, training = ParameterFloat("Least"), train.step()
    model = training.properties.Outputs["model"]
    promotions = [
        keep.step(name, inputs={"artifact": model, "destination": "v1"}) for name in ("a", "b")
    ]
    gate = ConditionStep(
        "gate", conditions=[ConditionGreaterThan(model.metadata["auc"], least)], if_steps=promotions
    )
    promotions[1].add_depends_on([promotions[0]])
    looking = inspect.step(inputs={"model": model, "uri": model.uri})
    pipeline = Pipeline("gated", parameters=[least], steps=[training, looking, gate])

    refused = run(pipeline, Least=0.95)
    uri = refused.outputs("train")["model"]["uri"]
    assert uri.startswith("s3://models/runs/gated/")
    assert refused.outputs("inspect") == {"whole": True, "uri": uri}
    assert list_artifacts("s3://models/kept") == {}

    passed = run(pipeline, Least=0.85)
    promoted = {"uri": "s3://models/kept/v1", "type": "system.Model", "metadata": {"auc": 0.9}}
    assert passed.outputs("a") == passed.outputs("b") == {"artifact": promoted}
    assert read(promoted["uri"]) == MODEL


def test_a_cache_hit_never_hands_on_a_moved_or_removed_artifact(stack):
    pipeline = Pipeline("cached", steps=[train.step(cache_config=CacheConfig(True))])

    def trained():
        return run(pipeline).outputs("train")["model"]["uri"]

    first = trained()
    assert trained() == first

    moving = release.step(inputs={"artifact": first, "destination": "v1"})
    run(Pipeline("release", steps=[moving]))
    second = trained()
    remove(second)
    third = trained()

    assert [exists(uri) for uri in (first, second, third)] == [False, False, True]


def test_a_missing_input_fails_its_step_by_name(stack):
    looking = inspect.step(inputs={"model": "s3://models/absent", "uri": ""})
    with pytest.raises(ExecutionFailed, match="no artifact, file or folder at s3://models/absent"):
        run(Pipeline("missing", steps=[looking]))


def test_the_example_promotes_its_model(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    printed = subprocess.check_output([sys.executable, EXAMPLE], cwd=tmp_path, text=True)
    assert printed.startswith("s3://models/live/line system.Model")

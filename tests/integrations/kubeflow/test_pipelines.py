"""Components compiled by kfp, as steps behind SQS, with the real worker and handler service."""

import json
import subprocess
import sys
from pathlib import Path

import boto3
import pytest
from kfp import compiler, dsl

from callstep import (
    CacheConfig,
    ConditionGreaterThan,
    ConditionStep,
    ExecutionFailed,
    FailStep,
    ParameterInteger,
    Pipeline,
    artifacts,
    embedded,
)
from callstep.integrations.kubeflow import load_component
from tests.integrations.kubeflow.support import container, wait_until, wait_until_gone

QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/components"
EXAMPLE = Path(__file__).parents[3] / "examples" / "kubeflow" / "train_and_promote.py"


@dsl.component(base_image="python:3.11")
def train(seed: int, model: dsl.Output[dsl.Model], sizes: dict):
    import json
    from pathlib import Path

    Path(model.path).mkdir()
    Path(model.path, "weights.json").write_text(json.dumps([seed, sizes["hidden"]]))
    model.metadata["seed"] = seed


@dsl.component(base_image="python:3.11")
def evaluate(model: dsl.Input[dsl.Model], metrics: dsl.Output[dsl.Metrics]) -> int:
    import json
    from pathlib import Path

    seed, hidden = json.loads(Path(model.path, "weights.json").read_text())
    metrics.log_metric("accuracy", hidden / 10)
    return seed + model.metadata["seed"]


def compiled(function, folder):
    path = folder / f"{function.name}.yaml"
    compiler.Compiler().compile(function, str(path))
    return path


def test_a_model_passes_between_components_and_is_promoted_to_s3(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLSTEP_ARTIFACT_ROOT", "s3://lake/runs")
    trainer = load_component(compiled(train, tmp_path), QUEUE)
    evaluator = load_component(compiled(evaluate, tmp_path), QUEUE)
    promote = artifacts.promoter(QUEUE, "s3://lake/live")

    hidden, seed = ParameterInteger("Hidden"), 2**53 + 1
    training = trainer.step(inputs={"seed": seed, "sizes": {"hidden": hidden}})
    model = training.properties.Outputs["model"]
    evaluating = evaluator.step(inputs={"model": model})
    accuracy = evaluating.properties.Outputs["metrics"].metadata["accuracy"]
    gate = ConditionStep(
        "gate",
        conditions=[ConditionGreaterThan(accuracy, 0.5)],
        if_steps=[promote.step(inputs={"artifact": model, "destination": "v1"})],
        else_steps=[FailStep("reject", error_message="Not accurate enough.")],
    )
    pipeline = Pipeline("release", parameters=[hidden], steps=[training, evaluating, gate])

    with embedded([trainer, evaluator, promote], folder=tmp_path / "state"):
        s3 = boto3.client("s3")
        s3.create_bucket(Bucket="lake")
        pipeline.upsert()
        with pytest.raises(ExecutionFailed, match="Not accurate enough"):
            pipeline.start(parameters={"Hidden": 2}).wait(timeout=120)
        assert not artifacts.exists("s3://lake/live/v1")

        execution = pipeline.start(parameters={"Hidden": 8})
        execution.wait(timeout=120)
        assert execution.outputs("train")["model"]["uri"].startswith("s3://lake/runs/release/")
        assert execution.outputs("evaluate")["Output"] == 2 * seed
        weights = s3.get_object(Bucket="lake", Key="live/v1/weights.json")["Body"]
        assert json.load(weights) == [seed, 8]
        promoted = artifacts.info("s3://lake/live/v1")
        assert (promoted.type, promoted.metadata) == ("system.Model", {"seed": seed})


@pytest.mark.parametrize(
    ("options", "ending"), [({}, "ended Stopped"), ({"timeout": "PT6S"}, "timed out")]
)
def test_a_stop_or_timeout_ends_the_components_children(tmp_path, options, ending):
    note = tmp_path / "child"
    script = 'sleep 600 & echo $! > "$0.new"; mv "$0.new" "$0"; wait'
    tool = load_component(container(tmp_path, ["sh", "-c", script, str(note)]), QUEUE, on_host=True)
    pipeline = Pipeline("endless", steps=[tool.step(**options)])
    with embedded([tool], folder=tmp_path / "state"):
        pipeline.upsert()
        execution = pipeline.start()
        wait_until(note.exists)
        if not options:
            execution.stop()
        with pytest.raises(ExecutionFailed, match=ending):
            execution.wait(timeout=60)
        wait_until_gone(int(note.read_text()))


def test_a_changed_component_misses_the_cache(tmp_path):
    def run(word):
        command = ["sh", "-c", f'echo {word} >> "$0"', str(tmp_path / "runs")]
        tool = load_component(container(tmp_path, command), QUEUE, on_host=True)
        step = tool.step(cache_config=CacheConfig(enable_caching=True))
        pipeline = Pipeline("cached", steps=[step])
        with embedded([tool], folder=tmp_path / "state"):
            pipeline.upsert()
            pipeline.start().wait(timeout=60)

    for word in ("old", "old", "new"):
        run(word)
    assert (tmp_path / "runs").read_text().split() == ["old", "new"]


def test_the_example_promotes_its_model(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    done = subprocess.run(
        [sys.executable, "-B", EXAMPLE], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "s3://models/live/line system.Model {'framework': 'statistics'}" in done.stdout

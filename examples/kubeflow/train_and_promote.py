"""Three Kubeflow components as steps, a gate on their metric, and a promotion to S3.

    pip install '.[kubeflow]' kfp
    python examples/kubeflow/train_and_promote.py

It runs in embedded mode, so SQS and S3 are mocked on loopback and no AWS account is touched.
"""

import boto3
from kfp import dsl
from kfp.dsl import Dataset, Input, Metrics, Model, Output

from callstep import (
    ConditionLessThan,
    ConditionStep,
    FailStep,
    ParameterInteger,
    Pipeline,
    embedded,
)
from callstep.artifacts import list_artifacts, promoter
from callstep.integrations.kubeflow import load_component

QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/components"


@dsl.component(base_image="python:3.11")
def sample(rows: int, data: Output[Dataset], seed: int = 0):
    import json
    import random
    from pathlib import Path

    noise = random.Random(seed)
    points = [(x, 3 * x + 2 + noise.gauss(0, 0.5)) for x in range(rows)]
    Path(data.path).write_text(json.dumps(points))
    data.metadata["rows"] = rows


@dsl.component(base_image="python:3.11")
def fit(data: Input[Dataset], model: Output[Model]):
    import json
    import statistics
    from pathlib import Path

    print("Fitting", data.metadata["rows"], "rows")
    points = json.loads(Path(data.path).read_text())
    line = statistics.linear_regression(*zip(*points, strict=True))
    Path(model.path).write_text(json.dumps(line))
    model.framework = "statistics"


@dsl.component(base_image="python:3.11")
def evaluate(model: Input[Model], data: Input[Dataset], metrics: Output[Metrics]):
    import json
    import statistics
    from pathlib import Path

    slope, intercept = json.loads(Path(model.path).read_text())
    points = json.loads(Path(data.path).read_text())
    metrics.log_metric("error", statistics.fmean(abs(slope * x + intercept - y) for x, y in points))


# The path of a compiled YAML file does as well as a function.
sampler = load_component(sample, QUEUE)
fitter = load_component(fit, QUEUE)
evaluator = load_component(evaluate, QUEUE)
promote = promoter(QUEUE, "s3://models/live", force=True)

rows = ParameterInteger("Rows", default_value=200)
training_set = sampler.step("training-set", inputs={"rows": rows})
test_set = sampler.step("test-set", inputs={"rows": 50, "seed": 1})
fitting = fitter.step(inputs={"data": training_set.properties.Outputs["data"]}, timeout="PT10M")
model = fitting.properties.Outputs["model"]
evaluating = evaluator.step(inputs={"model": model, "data": test_set.properties.Outputs["data"]})
gate = ConditionStep(
    "good-enough",
    conditions=[ConditionLessThan(evaluating.properties.Outputs["metrics"].metadata["error"], 0.5)],
    if_steps=[promote.step(inputs={"artifact": model, "destination": "line"})],
    else_steps=[FailStep("reject", error_message="The model's error is too high.")],
)
pipeline = Pipeline(
    "components", parameters=[rows], steps=[training_set, test_set, fitting, evaluating, gate]
)

if __name__ == "__main__":
    with embedded(handlers=[sampler, fitter, evaluator, promote]):
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket="models")
        pipeline.upsert()
        execution = pipeline.start()
        execution.wait()
        print("Metrics:", execution.outputs("evaluate")["metrics"]["metadata"])
        for url, info in list_artifacts("s3://models").items():
            print(url, info.type, info.metadata)

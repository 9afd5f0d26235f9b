"""Train a model, gate on its error, and promote it to S3.

    python examples/artifacts/promote.py

It runs in embedded mode, so SQS and S3 are mocked on loopback and no AWS account is touched.
"""

import json
import random
import statistics
from typing import NamedTuple

import boto3

from callstep import ConditionLessThan, ConditionStep, FailStep, ParameterFloat, Pipeline, embedded
from callstep.artifacts import Artifact, list_artifacts, promoter
from callstep.handlers import Context, handler

QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/models"


class Collected(NamedTuple):
    data: Artifact


class Trained(NamedTuple):
    model: Artifact


@handler(queue=QUEUE)
def collect(context: Context) -> Collected:
    noise = random.Random(0)
    points = [(x, 3 * x + 2 + noise.gauss(0, 0.5)) for x in range(100)]
    path = context.directory / "points.json"
    path.write_text(json.dumps(points))
    return Collected(Artifact(path, "system.Dataset", {"rows": len(points)}))


@handler(queue=QUEUE)
def train(data: Artifact, context: Context) -> Trained:
    points = json.loads(data.path.read_text())
    slope, intercept = statistics.linear_regression(*zip(*points, strict=True))
    error = statistics.fmean(abs(slope * x + intercept - y) for x, y in points)
    (context.directory / "line.json").write_text(json.dumps([slope, intercept]))
    return Trained(Artifact(context.directory, "system.Model", {"error": round(error, 3)}))


promote = promoter(QUEUE, "s3://models/live", force=True)

most_error = ParameterFloat("MostError", default_value=0.5)
collecting = collect.step()
training = train.step(inputs={"data": collecting.properties.Outputs["data"]})
model = training.properties.Outputs["model"]
gate = ConditionStep(
    "good-enough",
    conditions=[ConditionLessThan(model.metadata["error"], most_error)],
    if_steps=[promote.step(inputs={"artifact": model, "destination": "line"})],
    else_steps=[FailStep("reject", error_message="The model's error is too high.")],
)
pipeline = Pipeline("promotion", parameters=[most_error], steps=[collecting, training, gate])

if __name__ == "__main__":
    with embedded(handlers=[collect, train, promote]):
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket="models")
        pipeline.upsert()
        pipeline.start().wait()
        for url, info in list_artifacts("s3://models").items():
            print(url, info.type, info.metadata)

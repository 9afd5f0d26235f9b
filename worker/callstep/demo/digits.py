"""Train two classifiers of handwritten digits side by side, and release the better one.

    split ─┬─ centroids ──┬─ choose ─┬─ gate ─┬─ release
           ├─ neighbours ─┘          │        └─ reject
           └─ audit ─────────────────┘

Copy this file, change it, and run it with `callstep run digits.py`.
The data is by E. Alpaydin and C. Kaynak, under CC BY 4.0; see NOTICE.md in callstep/demo.
"""

import gzip
import heapq
import json
import math
import random
from collections import Counter
from importlib.resources import files
from pathlib import Path
from statistics import fmean, mode
from typing import NamedTuple

from callstep import (
    CacheConfig,
    ConditionEquals,
    ConditionGreaterThanOrEqualTo,
    ConditionStep,
    FailStep,
    Join,
    ParameterFloat,
    ParameterInteger,
    Pipeline,
)
from callstep.artifacts import Artifact
from callstep.handlers import Context, handler

# In embedded mode any queue URL will do: the mock serves it. A copy of this file has a queue of its
# own, because `callstep dev` answers the packaged demo's.
QUEUE_NAME = "callstep-demo" if __name__ == "callstep.demo.digits" else "digits"
QUEUE = f"https://sqs.us-east-1.amazonaws.com/123456789012/{QUEUE_NAME}"


# Handlers do the work, on any machine that can read the queue. Their annotations declare each
# step's outputs, which arrive at the next step with these types.


class Split(NamedTuple):
    rows: int
    train: Artifact  # a file: only its address travels through the queue
    test: Artifact


class Audit(NamedTuple):
    clean: bool
    leaked: int


class Classifier(NamedTuple):
    accuracy: float
    model: Artifact


class Choice(NamedTuple):
    winner: str
    accuracy: float
    model: Artifact


class Release(NamedTuple):
    summary: str
    card: Artifact


@handler(queue=QUEUE)
def split(seed: int, context: Context) -> Split:
    """Shuffle the images, and hold back a fifth of them for testing."""
    text = gzip.decompress(files("callstep.demo").joinpath("digits.csv.gz").read_bytes())
    rows = [[int(cell) for cell in line.split(b",")] for line in text.splitlines()]
    images = [(row[:-1], row[-1]) for row in rows]
    random.Random(seed).shuffle(images)
    held = len(images) // 5
    return Split(
        rows=len(images),
        train=save(context.directory / "train", images[held:], "system.Dataset"),
        test=save(context.directory / "test", images[:held], "system.Dataset"),
    )


@handler(queue=QUEUE)
def audit(train: Artifact, test: Artifact) -> Audit:
    """A score means little if a test image was trained on, or a digit is never tested."""
    seen, tested = {tuple(pixels) for pixels, _ in load(train)}, load(test)
    leaked = sum(tuple(pixels) in seen for pixels, _ in tested)
    return Audit(clean=not leaked and len({digit for _, digit in tested}) == 10, leaked=leaked)


@handler(queue=QUEUE)
def centroids(train: Artifact, test: Artifact, context: Context) -> Classifier:
    """Compare an image with the average image of each digit."""
    images, averages = load(train), []
    for digit in range(10):
        columns = zip(*(pixels for pixels, label in images if label == digit), strict=True)
        averages.append(([fmean(column) for column in columns], digit))
    return evaluate(averages, 1, test, context)


@handler(queue=QUEUE)
def neighbours(train: Artifact, test: Artifact, k: int, context: Context) -> Classifier:
    """Let the k most similar training images vote."""
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")  # This fails the step, with the reason.
    return evaluate(load(train), k, test, context)


@handler(queue=QUEUE)
def choose(candidates: dict[str, Classifier]) -> Choice:
    winner = max(candidates, key=lambda name: candidates[name].accuracy)
    return Choice(winner, *candidates[winner])


@handler(queue=QUEUE)
def release(name: str, model: Artifact, context: Context) -> Release:
    """Write a model card from what the model's metadata says."""
    tested, mistakes = model.metadata["tested"], model.metadata["mistakes"]
    summary = f"{name} reads {tested - sum(mistakes.values())} of {tested} unseen digits correctly"
    lines = [f"# {summary}", f"Model: {model.uri}"]
    lines += [f"- {mistake}: {times}" for mistake, times in mistakes.items()]
    (card := context.directory / "card.md").write_text("\n".join(lines) + "\n")
    return Release(summary, Artifact(card, "system.Markdown"))


# The pipeline says who needs what. Steps that do not read each other run at the same time.

seed = ParameterInteger("Seed", default_value=0)
k = ParameterInteger("Neighbours", default_value=3)
minimum = ParameterFloat("MinAccuracy", default_value=0.95)
cached = CacheConfig(enable_caching=True, expire_after="P30D")

splitting = split.step(inputs={"seed": seed}, cache_config=cached)
data = {name: splitting.properties.Outputs[name] for name in ("train", "test")}

auditing = audit.step(inputs=data, cache_config=cached)
trainings = [
    centroids.step(inputs=data, cache_config=cached),
    neighbours.step(inputs={**data, "k": k}, cache_config=cached),
]
candidates = {
    step.name: {name: step.properties.Outputs[name] for name in Classifier._fields}
    for step in trainings
}
choosing = choose.step(inputs={"candidates": candidates})
best, clean = choosing.properties.Outputs, auditing.properties.Outputs["clean"]

refusal = Join(" ", ["A release needs a clean split and an accuracy of at least", minimum])
gate = ConditionStep(
    "gate",
    conditions=[
        ConditionGreaterThanOrEqualTo(best["accuracy"], minimum),
        ConditionEquals(clean, True),
    ],
    if_steps=[release.step(inputs={"name": best["winner"], "model": best["model"]})],
    else_steps=[FailStep("reject", error_message=refusal)],
)

pipeline = Pipeline(
    "digits", parameters=[seed, k, minimum], steps=[splitting, auditing, *trainings, choosing, gate]
)


# The rest is plain Python.

Image = tuple[list[float], int]  # 64 pixels, and the digit that they show


def evaluate(known: list[Image], k: int, test: Artifact, context: Context) -> Classifier:
    """Score the model that answers with the commonest digit among the k nearest known images."""
    images, mistakes = load(test), Counter[str]()
    points = [(tuple(map(float, pixels)), digit) for pixels, digit in known]
    for done, (pixels, digit) in enumerate(images):
        point = tuple(map(float, pixels))
        nearest = heapq.nsmallest(k, ((math.dist(point, other), label) for other, label in points))
        if (guess := mode(label for _, label in nearest)) != digit:
            mistakes[f"{digit} read as {guess}"] += 1
        context.heartbeat(progress=done / len(images))
    facts = {"k": k, "tested": len(images), "mistakes": dict(mistakes.most_common())}
    model = save(context.directory / "model", known, "system.Model", **facts)
    return Classifier(accuracy=1 - mistakes.total() / len(images), model=model)


def save(path: Path, images: object, type: str, **metadata: object) -> Artifact:
    path.write_text(json.dumps(images))
    return Artifact(path, type, metadata)


def load(artifact: Artifact) -> list[Image]:
    return [(pixels, digit) for pixels, digit in json.loads(artifact.path.read_text())]

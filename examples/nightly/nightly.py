"""Retrain a forecast every night, and replace the model in service only if a person agrees.

load ── sweep (fit, for each setting) ── compare ── is-better ── sign-off ── deploy
"""

import hmac
import json
import logging
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np
import weather
from weather import Model

from callstep import (
    ApprovalStep,
    ConditionEquals,
    ConditionStep,
    CurrentItem,
    ExecutionVariables,
    ForEachSelector,
    ForEachStep,
    IterationOutput,
    LastOutput,
    ParameterFloat,
    ParameterJson,
    Pipeline,
    PipelineSchedule,
    Secret,
)
from callstep.artifacts import Artifact
from callstep.handlers import Context, handler

QUEUE = "https://sqs.us-east-1.amazonaws.com/123456789012/nightly"
IN_SERVICE = Path("serving/model.json")
ALERTS = Path("serving/alerts.log")

# The history is split by time:  … training | validation | held out | tonight
# The sweep chooses on the validation days. Only the final comparison sees the held-out days.
VALIDATION = HELD_OUT = 28


class Loaded(NamedTuple):
    history: Artifact


class Trial(NamedTuple):
    error: float


class Comparison(NamedTuple):
    better: bool
    summary: str
    challenger: Model
    error: float  # the challenger's, in °C. The pipeline's page charts it.


class Deployed(NamedTuple):
    model: Model  # Small, so it outlasts its execution. For a large one, give its registry address.


@handler(queue=QUEUE)
def load(day: date, context: Context) -> Loaded:
    """Later steps read only this file, so they cannot see past `day`, even in a backfill."""
    np.save(path := context.directory / "history.npy", weather.known_on(day))
    return Loaded(Artifact(path, "system.Dataset"))


@handler(queue=QUEUE)
def fit(history: Artifact, day: date, settings: dict) -> Trial:
    rows = np.load(history.path)
    model = weather.train(rows, day, skip=VALIDATION + HELD_OUT, **settings)
    return Trial(weather.error(model, rows, skip=HELD_OUT, days=VALIDATION))


@handler(queue=QUEUE)
def compare(
    history: Artifact, day: date, settings: dict, champion: Model | None, min_gain: float
) -> Comparison:
    """Train the best settings up to the held-out days, and score both models on those.

    The champion's old score would not do: it is from other days, and some seasons are harder.
    """
    rows = np.load(history.path)
    challenger = weather.train(rows, day, skip=HELD_OUT, **settings)
    ours = weather.error(challenger, rows, skip=0, days=HELD_OUT)
    summary = f"Error on the {HELD_OUT} days before {day}: challenger {ours:.2f} °C"
    if champion is None:
        return Comparison(True, f"{summary}; there is no champion yet.", challenger, ours)
    if champion.trained_through > challenger.trained_through:
        # A backfill. The champion may have been trained on this night's held-out days.
        return Comparison(
            False, f"{summary}; the champion is from a later night.", challenger, ours
        )
    theirs = weather.error(champion, rows, skip=0, days=HELD_OUT)
    summary += f", champion {theirs:.2f} °C."
    return Comparison(theirs - ours > min_gain, summary, challenger, ours)


@handler(queue=QUEUE)
def deploy(model: Model, key: str) -> Deployed:
    """Publish the model with a signature, by which a server can tell that it came from here."""
    fields = asdict(model) | {"trained_through": model.trained_through.isoformat()}
    if IN_SERVICE.exists():
        serving = json.loads(IN_SERVICE.read_text())["model"]["trained_through"]
        if serving > fields["trained_through"]:  # Someone has retried an old night.
            raise ValueError(f"The model in service is newer: it is trained through {serving}.")
    signature = hmac.new(key.encode(), json.dumps(fields).encode(), "sha256").hexdigest()
    IN_SERVICE.parent.mkdir(exist_ok=True)
    staged = IN_SERVICE.with_suffix(".new")
    staged.write_text(json.dumps({"model": fields, "signature": signature}))
    staged.replace(IN_SERVICE)  # A server never sees half a file.
    return Deployed(model)


@handler(queue=QUEUE)
def alert(day: date, reason: str, champion: Model | None) -> None:
    """Say what failed and what is being served meanwhile. Call your pager here."""
    serving = f"the model trained through {champion.trained_through}" if champion else "no model"
    text = f"The night of {day} failed, with {serving} in service. {reason}"
    logging.getLogger(__name__).error(text)
    ALERTS.parent.mkdir(exist_ok=True)
    with ALERTS.open("a") as file:
        print(text, file=file)


grid = ParameterJson(
    "Grid",
    default_value=[
        {"days": 60, "ridge": 30},
        {"days": 180, "ridge": 10},
        {"days": 365, "ridge": 1},
        {"days": 1095, "ridge": 1},
    ],
)
min_gain = ParameterFloat("MinGain", default_value=0.1)  # in °C

day = ExecutionVariables.SCHEDULED_DATE
champion = LastOutput("deploy", "model", default=None)

loading = load.step(inputs={"day": day}, timeout="30min")
data = {"history": loading.out.history, "day": day}

trial = fit.step(inputs={**data, "settings": CurrentItem()}, pool="training", timeout="1h")
sweep = ForEachStep(
    "sweep",
    iterable_items=grid,
    for_each_body=[trial],
    selector=ForEachSelector("MinBy", IterationOutput(trial).OutputParameters["error"]),
    tolerated_failures=1,
)
best = sweep.properties.Selected.Item
comparing = compare.step(
    inputs={**data, "settings": best, "champion": champion, "min_gain": min_gain}, timeout="1h"
)

# It expires before the next night, which then asks about a fresher model.
sign_off = ApprovalStep(
    "sign-off", inputs={"summary": comparing.out.summary, "settings": best}, timeout="16h"
)
deploying = deploy.step(
    inputs={"model": comparing.out.challenger, "key": Secret("env:MODEL_SIGNING_KEY")},
    depends_on=[sign_off],
    timeout="30min",
)
is_better = ConditionStep(
    "is-better",
    conditions=[ConditionEquals(comparing.out.better, True)],
    if_steps=[sign_off, deploying],
)
alerting = alert.step(
    inputs={"day": day, "reason": ExecutionVariables.FAILURE_REASON, "champion": champion},
    timeout="10min",
)

pipeline = Pipeline(
    "nightly",
    parameters=[grid, min_gain],
    steps=[loading, sweep, comparing, is_better],
    on_failure=[alerting],
    # In Seattle, 02:30 does not exist on one night each March. That night still runs, once.
    schedules=[
        PipelineSchedule(cron="30 2 * * *", timezone="America/Los_Angeles", overlap="queue")
    ],
    max_active_executions=1,  # So the champion cannot change between a comparison and its deploy.
)

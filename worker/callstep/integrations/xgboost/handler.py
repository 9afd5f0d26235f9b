"""Training as a step of a pipeline."""

import math
from typing import Any, NamedTuple

import xgboost

from callstep.artifacts import Artifact
from callstep.errors import InvalidInput
from callstep.handlers import Context, Handler
from callstep.integrations.xgboost.boosting import Metrics, Round
from callstep.integrations.xgboost.side_files import ROLE_BY_SUFFIX
from callstep.integrations.xgboost.training import Trained, train

MODEL_FILE = "model.ubj"


class Outputs(NamedTuple):
    model: Artifact
    score: float | None
    metrics: dict[str, dict[str, float | None]]
    rounds: int
    rows: int
    groups: int


def train_handler(
    queue: str | None = None,
    *,
    cluster: str | None = None,
    workers: int | None = None,
    name: str = "train",
    pipeline: str | None = None,
) -> Handler[..., Outputs]:
    """Make a handler whose inputs are the arguments of `train`.

    `cluster` and `workers` are set here and not by a step, because whoever chooses the scheduler
    can run code in this process. The output `model` is a `system.Model` folder with `model.ubj`,
    and `score` is the last metric of the last set.
    """

    def answer(
        context: Context,
        data: Artifact,
        label: str | None = None,
        group: str | None = None,
        features: list[str] | None = None,
        weight: str | None = None,
        base_margin: str | None = None,
        label_lower_bound: str | None = None,
        label_upper_bound: str | None = None,
        task: str | int | None = None,
        type: str | None = None,
        validation: Artifact | None = None,
        validation_sets: dict[str, Artifact] | None = None,
        params: dict[str, Any] | None = None,
        rounds: int = 100,
        early_stopping_rounds: int | None = None,
    ) -> Outputs:
        def report(done: Round) -> None:
            message = f"Round {done.number} of {rounds}: {_described(done.metrics)}"
            context.heartbeat(progress=done.number / rounds, message=message)

        if validation is not None:
            if "validation" in (validation_sets or {}):
                raise InvalidInput(
                    "`validation` and one of `validation_sets` would both be named 'validation'. "
                    "Rename the one in `validation_sets`."
                )
            validation_sets = {**(validation_sets or {}), "validation": validation}
        context.heartbeat(progress=0, message="Preparing to train and loading the data")
        trained = train(
            data,
            label=label,
            group=group,
            features=features,
            weight=weight,
            base_margin=base_margin,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
            task=task,
            type=type,
            validation=validation_sets,
            params=params,
            rounds=rounds,
            early_stopping_rounds=early_stopping_rounds,
            cluster=cluster,
            workers=workers,
            on_round=report,
            stop=context.stopping,
        )
        return _outputs(trained, params or {}, context)

    trainer = Handler(answer, queue=queue, name=name, pipeline=pipeline)
    trainer.side_files = list(ROLE_BY_SUFFIX)
    return trainer


def _described(metrics: Metrics) -> str:
    return ", ".join(
        f"{name} {metric} {value:.5g}"
        for name, values in metrics.items()
        for metric, value in values.items()
    )


def _outputs(trained: Trained, params: dict[str, Any], context: Context) -> Outputs:
    # JSON has no NaN, which is the AUC of a set with one class. That must not cost the model.
    metrics = {
        name: {metric: value if math.isfinite(value) else None for metric, value in values.items()}
        for name, values in trained.metrics.items()
    }
    *_, score = (value for values in metrics.values() for value in values.values())
    folder = context.directory / "model"
    folder.mkdir(exist_ok=True)
    trained.booster.save_model(folder / MODEL_FILE)
    metadata = {
        "framework": "xgboost",
        "framework_version": xgboost.__version__,
        "file": MODEL_FILE,
        "params": params,
        "rounds": trained.rounds,
        "workers": trained.workers,
        "metrics": metrics,
    }
    model = Artifact(folder, "system.Model", metadata)
    return Outputs(model, score, metrics, trained.rounds, trained.rows, trained.groups)

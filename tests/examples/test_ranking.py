"""The ranking example, run as its README says."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import xgboost
from sklearn.metrics import ndcg_score

from callstep.testing import run_pipeline
from tests.support.listeners import run_and_watch

EXAMPLE = Path(__file__).parents[2] / "examples" / "ranking"


def plain_ndcg(folder, depth):
    """The held-out NDCG@10 of plain XGBoost, with no Callstep or Dask between it and the files."""
    runpy.run_path(EXAMPLE / "digit_links.py")["write_dataset"](folder, seed=0)
    shapes = np.load(folder / "shape.npy")

    def matrix(split):
        seeds, labels, indexes = (
            np.load(folder / f"{split}-{name}.npy") for name in ("seeds", "labels", "indexes")
        )
        order = np.argsort(indexes, kind="stable")
        features = shapes[seeds[order]].reshape(len(seeds), -1)
        return xgboost.DMatrix(features, labels[order], qid=indexes[order])

    booster = xgboost.train(
        {"objective": "rank:ndcg", "eval_metric": "ndcg@10", "max_depth": depth, "nthread": 1},
        matrix("train"),
        60,
        evals=[(matrix("validation"), "validation")],
        callbacks=[xgboost.callback.EarlyStopping(rounds=10, save_best=True)],
        verbose_eval=False,
    )
    test = matrix("test")
    return ndcg_score(test.get_label().reshape(-1, 20), booster.predict(test).reshape(-1, 20), k=10)


@pytest.mark.timeout(900)
def test_it_promotes_the_best_ranker_which_is_as_good_as_plain_xgboosts(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    printed, listeners = run_and_watch([sys.executable, "-B", EXAMPLE / "run.py"], cwd=tmp_path)
    # Embedded mode listens on loopback. XGBoost's collective would listen on every interface.
    assert {host for host, _ in listeners} == {"127.0.0.1"}

    tried = dict(re.findall(r"Depth (\d+): validation NDCG@10 (\S+)", printed))
    best = max(tried, key=lambda depth: float(tried[depth]))
    assert len(set(tried.values())) == 3
    assert f"system.Model of depth {best} to s3://models/" in printed

    held_out, random = map(float, re.findall(r"Held-out NDCG@10 of .*: (\S+)", printed))
    assert held_out == pytest.approx(plain_ndcg(tmp_path, int(best)), abs=0.02)
    assert held_out > random + 0.5


def test_a_model_below_the_gate_is_not_promoted(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    pipeline = runpy.run_path(EXAMPLE / "pipeline.py")["pipeline"]
    replies = {
        "build": {"dataset": "s3://scratch/dataset"},
        "check": {"data": "s3://scratch/dataset"},
        "fit": {"model": "s3://scratch/model", "score": 0.95},
        "evaluate": {"ndcg": 0.89},
    }
    result = run_pipeline(pipeline, replies=replies)
    assert (result.status, result.statuses["promote"]) == ("Failed", "Skipped")
    assert "The held-out NDCG is 0.89 and must reach 0.9" in result.reason

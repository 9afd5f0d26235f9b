"""The data and the model: forecast tomorrow's highest temperature in Seattle. No Callstep here."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from pathlib import Path

import numpy as np

ARCHIVE = Path(__file__).with_name("seattle-weather.csv")  # See NOTICE.md.
FIRST_DAY = date(2012, 1, 1)
HIGH = 1  # The columns are precipitation, high, low and wind.
LAGS = 2  # A forecast reads this many days.


@dataclass
class Model:
    trained_through: date
    weights: list[float]


def known_on(day: date) -> np.ndarray:
    """One row for each day before `day`, for up to four years. Put your own query here.

    The archive ends with 2015. So that a schedule has data today, it then repeats every four years.
    """
    archive, end = _archive(), (day - FIRST_DAY).days
    return archive[np.arange(max(0, end - len(archive)), end) % len(archive)]


def train(history: np.ndarray, day: date, *, skip: int, days: int, ridge: float) -> Model:
    """Fit a ridge regression to `days` of the history known on `day`, before its last `skip`."""
    features, highs = _examples(history, skip, days)
    penalty = ridge * np.diag([0] + [1] * (features.shape[1] - 1))
    weights = np.linalg.solve(features.T @ features + penalty, features.T @ highs)
    return Model(day - timedelta(days=skip + 1), weights.tolist())


def error(model: Model, history: np.ndarray, *, skip: int, days: int) -> float:
    """The mean absolute error in °C, over `days` of the history before its last `skip`."""
    features, highs = _examples(history, skip, days)
    return float(np.abs(features @ model.weights - highs).mean())


def _examples(history: np.ndarray, skip: int, days: int) -> tuple[np.ndarray, np.ndarray]:
    if len(history) < (needed := skip + days + LAGS):
        raise ValueError(f"This needs {needed} days of history, and there are {len(history)}.")
    rows = np.arange(len(history) - skip - days, len(history) - skip)
    before = [history[rows - lag] for lag in range(1, LAGS + 1)]
    return np.column_stack([np.ones(days), *before]), history[rows, HIGH]


@cache
def _archive() -> np.ndarray:
    return np.loadtxt(ARCHIVE, delimiter=",", skiprows=1, usecols=(1, 2, 3, 4))

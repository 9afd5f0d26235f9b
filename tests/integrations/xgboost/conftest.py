import functools

import numpy as np
import pandas as pd
import pytest
import yaml
from distributed import Client

from callstep.integrations import xgboost
from callstep.integrations.xgboost.cluster import local_cluster


@pytest.fixture(scope="module")
def client():
    """Two worker processes for the tests of one file. Even idle ones take a tenth of a core."""
    with local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(params=["in process", "on Dask"])
def cluster(request):
    """The `cluster` argument, so that a test runs in both places."""
    return request.getfixturevalue("client") if request.param == "on Dask" else None


@pytest.fixture
def workers(cluster):
    """How many workers a result should report."""
    return 2 if cluster else 1


@pytest.fixture
def train(cluster):
    return functools.partial(xgboost.train, cluster=cluster, rounds=3)


@pytest.fixture
def searches():
    """600 rows in 40 scattered groups. The grade follows `match`, and `age` is noise."""
    random = np.random.default_rng(7)
    match, age = random.integers(0, 64, (2, 600)) / 64
    return pd.DataFrame(
        {
            "query": random.integers(0, 40, 600),
            "grade": (match * 3 + random.random(600) * 1.5).astype(int),
            "match": match,
            "age": age,
        }
    )


@pytest.fixture
def graph(tmp_path, searches):
    """The searches as links from a query's node to a node that has the row's features."""

    def saved(name, values):
        np.save(tmp_path / f"{name}.npy", np.asarray(values))
        return {"name": name.rpartition("-")[2], "format": "numpy", "path": f"{name}.npy"}

    def links(split, rows):
        seeds = np.column_stack([rows["query"], rows.index])
        columns = {"seeds": seeds, "labels": rows.grade, "indexes": rows["query"]}
        data = [saved(f"{split}-{name}", values) for name, values in columns.items()]
        return [{"type": "query:finds:page", "data": data}]

    saved("edges", [[0], [0]])
    manifest = {
        "graph": {
            "nodes": [{"type": "query", "num": 40}, {"type": "page", "num": 600}],
            "edges": [{"type": "query:finds:page", "format": "numpy", "path": "edges.npy"}],
        },
        "feature_data": [
            {"domain": "node", "type": "page", **saved("feat", searches[["match", "age"]])}
        ],
        "tasks": [
            {
                "name": "links",
                "train_set": links("train", searches),
                "validation_set": links("validation", searches[:100]),
            }
        ],
    }
    (tmp_path / "metadata.yaml").write_text(yaml.safe_dump(manifest))
    return tmp_path

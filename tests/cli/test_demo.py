import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from callstep.demo import digits
from tests.cli.support import callstep, data, sales, write

ROOT = Path(__file__).parents[2]


def test_the_demo_releases_the_better_model_and_each_suggestion_does_what_it_says(here):
    shown = callstep("demo").stdout
    first = data("show", "latest")
    steps = first["steps"]
    assert steps["split"]["outputs"]["rows"] == 1797
    assert steps["split"]["target"] == digits.QUEUE  # which `callstep dev` answers
    assert steps["gate"]["why"] == "accuracy 0.975 ≥ 0.95, clean = true."
    assert steps["audit"]["outputs"] == {"clean": True, "leaked": 0}
    assert 0.8 < steps["centroids"]["outputs"]["accuracy"] < 0.95
    assert 0.95 < steps["neighbours"]["outputs"]["accuracy"] < 1
    assert steps["choose"]["outputs"]["winner"] == "neighbours"
    assert steps["centroids"]["started_at"] == steps["neighbours"]["started_at"]
    types = {kind for step in steps.values() for kind in step["output_types"].values()}
    assert types >= {"String", "Integer", "Float", "Boolean"}
    assert f"callstep show {first['id']} neighbours" in shown
    assert "callstep demo -p Neighbours=9" in shown

    changed = data("demo", "-p", "Neighbours=9")["steps"]
    cached = {name for name, step in changed.items() if step["cached_from"]}
    assert cached == {"split", "audit", "centroids"}

    refused = callstep("demo", "-p", "MinAccuracy=0.999", code=1).stdout
    assert "with 4 steps from the cache" in refused
    assert "Step 'reject' failed" in refused


def test_the_demo_leaves_a_stored_pipeline_of_its_name_alone(here):
    write(f"{digits.pipeline.name}.json", sales().definition())
    callstep("submit", f"{digits.pipeline.name}.json")
    assert data("demo")["steps"]["release"]["status"] == "Succeeded"
    assert [each["version"] for each in data("list", "--pipelines")] == [1]


def test_a_copy_of_the_demo_is_a_pipeline_file_of_its_own(here):
    (here / "mine.py").write_bytes(Path(digits.__file__).read_bytes())
    assert data("run", "mine.py", "-p", "Seed=1")["steps"]["release"]["status"] == "Succeeded"


def test_the_demo_leaves_a_configured_store_alone(here):
    store = here / "real.db"
    environment = {"CALLSTEP_STORE_URL": f"sqlite:///{store}"}
    assert "CALLSTEP_STORE_URL unset" in callstep("demo", env=environment).stdout
    assert not store.exists()


def test_the_wheel_holds_every_file_that_is_not_python(tmp_path):
    wheel = next(WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"]))
    package = ROOT / "worker" / "callstep"
    wanted = {
        str(path.relative_to(package.parent))
        for path in package.rglob("*")
        if path.is_file() and path.suffix not in (".py", ".pyc")
    }
    assert {"callstep/demo/digits.csv.gz", "callstep/store/write.lua"} <= wanted
    with zipfile.ZipFile(wheel) as archive:
        assert wanted <= set(archive.namelist())

"""`formats/1-states.json` is a store of format 1, with a pipeline for each state worth keeping."""

import json
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from callstep.core.executions import Executions
from callstep.errors import Unreachable
from callstep.store import StateStore, keys, open_store
from callstep.store.backend import Write
from tests.store.formats.record import NOW
from tests.support.scenes import Scene, call

ROWS = json.loads((Path(__file__).parent / "formats/1-states.json").read_text())


def load(backend):
    put, rank = ([tuple(row) for row in ROWS[part]] for part in ("fields", "ranks"))
    backend.write([Write(erase=[keys.META], put=put, rank=rank)])


def dump(backend):
    rows = backend._rows("SELECT * FROM callstep_fields WHERE field NOT IN ('revision', 'id')")
    return sorted(rows), sorted(backend._rows("SELECT * FROM callstep_ranks"))


@pytest.fixture
def scene(store, store_settings):
    load(store.backend)
    scene = Scene(call("a"), store_url=store_settings.store_url, namespace=store_settings.namespace)
    scene.worker.clock.now = NOW + 6000
    scene.objects["s3://bucket/key"] = {"n": 7}
    scene.worker.drain()
    return scene


def execution_of(scene, pipeline):
    scene.id = Executions(scene.worker.committer).latest(pipeline).id
    return scene


def sent(scene):
    return {it.step: it.arguments for _, it in scene.sent if it.execution_arn.endswith(scene.id)}


def test_a_foreach_goes_on_opening_its_items(scene):
    assert execution_of(scene, "wide").finish(y="v").status == "Succeeded"
    assert sent(scene) == {f"child-{n}": {"x": "large " * 500} for n in range(1, 5)}


def test_a_failed_execution_can_be_retried(scene):
    assert execution_of(scene, "failed").retry().finish(y="v").status == "Succeeded"
    assert list(sent(scene)) == ["child-0", "child-2", "last"]


def test_a_retry_that_was_under_way_repeats_only_what_failed(scene):
    assert execution_of(scene, "retried").finish(y="v").status == "Succeeded"
    assert list(sent(scene)) == ["child-0", "child-2", "last"]


def test_a_failure_that_was_handled_stays_so(scene):
    assert execution_of(scene, "handled").finish(y="v").status == "CompletedWithFailures"


def test_a_read_from_s3_is_made(scene):
    assert sent(execution_of(scene, "reading")) == {"a": {"x": 7}}


def test_steps_keep_their_places_in_line(scene):
    assert execution_of(scene, "capped").waiting == ["a"]
    assert scene.succeed("a").waiting == ["b"]
    assert scene.finish().status == "Succeeded"


def test_what_runs_counts_against_a_limit_on_executions_until_it_ends(scene):
    usage = scene.worker.committer.store.limits.usage
    assert (usage("pipeline/capped").holding, usage("pipeline/failed").holding) == (1, 0)
    execution_of(scene, "capped").finish()
    assert usage("pipeline/capped").holding == 0


def test_a_stop_is_delivered_and_ends(scene):
    assert execution_of(scene, "stopping").told_to_stop == ["a"]
    assert scene.advance("1h").status == "Stopped"


def test_nothing_changes_while_a_worker_of_format_1_is_alive(store):
    load(store.backend)
    report = json.dumps({"id": "old", "host": "h", "pid": 1, "started_at": 0, "reported_at": NOW})
    store.backend.write([Write(put=[(keys.WORKERS, "old", report)])])
    with pytest.raises(Unreachable, match=r"has format 1.*Stop old"):
        StateStore(store.backend).check(lambda: NOW + 9000)
    assert store.backend.read_table(keys.META)["format"] == "1"
    StateStore(store.backend).check(lambda: NOW + 10_000)
    assert store.backend.read_table(keys.META)["format"] == "2"


def test_a_migration_that_is_killed_after_any_write_ends_the_same(monkeypatch):
    def migrated(killed_after):
        backend = open_store("sqlite:///:memory:", check=False).backend
        load(backend)
        write, made = backend.write, count(1)

        def write_and_die(writes):
            answers = write(writes)
            if next(made) == killed_after:
                raise KeyboardInterrupt
            return answers

        monkeypatch.setattr(backend, "write", write_and_die)
        with suppress(KeyboardInterrupt):
            StateStore(backend).check(lambda: NOW)
        StateStore(backend).check(lambda: NOW)
        return dump(backend), next(made) - 1

    whole, writes = migrated(killed_after=None)
    assert writes > 10
    assert all(migrated(number)[0] == whole for number in range(1, writes + 1))

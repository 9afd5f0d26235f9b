"""Starting and sharing clusters, stopping, and what dies on the way."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.dataframe as dd
import psutil
import pytest
from distributed import Client

from callstep.errors import InvalidInput, Unreachable
from callstep.handlers import Stopped
from callstep.integrations import xgboost
from callstep.integrations.xgboost import TrainingFailed
from callstep.integrations.xgboost.cluster import local_cluster

ENDLESS = {"label": "grade", "rounds": 10**7}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_idle(client):
    return not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values())


@pytest.fixture
def cluster(client):
    return client


@pytest.fixture(scope="module")
def fragile():
    """A cluster whose workers may be killed. Their nannies replace them, however long it takes."""
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        local_cluster(2) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_with_workers_alone_it_starts_a_cluster_and_leaves_nothing_behind(searches, capfd):
    def workers():
        children = psutil.Process().children()
        return {child for child in children if "spawn_main" in " ".join(child.cmdline())}

    before, during = workers(), set()
    result = xgboost.train(
        searches, label="grade", rounds=2, workers=2, on_round=lambda _: during.update(workers())
    )
    assert result.workers == len(during - before) == 2
    assert not any(worker.is_running() for worker in during - before)
    assert capfd.readouterr().out == ""


def test_a_started_cluster_listens_on_loopback_alone(client):
    scheduler = client.cluster.scheduler

    def hosts(server):
        sockets = server.http_server._sockets.values()
        return {server.listen_address.split("//")[1].split(":")[0]} | {
            each.getsockname()[0] for each in sockets
        }

    found = client.run(lambda dask_worker: hosts(dask_worker))
    assert hosts(scheduler).union(*found.values()) == {"127.0.0.1"}


def test_an_existing_cluster_is_used_by_its_address_and_left_clean(client, train, searches):
    result = train(searches, label="grade", cluster=client.scheduler.address)
    assert result.workers == 2
    wait_until(lambda: is_idle(client))


def test_a_persisted_frame_trains_on_the_cluster_that_holds_it(client, searches):
    frame = client.persist(dd.from_pandas(searches, npartitions=3))
    result = xgboost.train(frame, label="grade", rounds=3)
    assert (result.rows, result.workers) == (600, 2)


def test_fewer_workers_than_the_cluster_has_may_be_asked_for(train, searches):
    assert train(searches, label="grade", workers=1).workers == 1


def test_too_few_workers_is_an_error_in_the_end(train, searches, monkeypatch):
    monkeypatch.setitem(dask.config.config, "callstep", {"wait-for-workers": 0})
    with pytest.raises(TrainingFailed, match="has 2 workers, and the training needs 3"):
        train(searches, label="grade", workers=3)


def test_an_address_with_no_scheduler_is_named(train, searches):
    with socket.socket() as unheard, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        unheard.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*unheard.getsockname())
        with pytest.raises(Unreachable, match=address):
            train(searches, label="grade", cluster=address)
    with pytest.raises(InvalidInput, match="not the address of a Dask scheduler"):
        train(searches, label="grade", cluster="htp://127.0.0.1")


@pytest.mark.parametrize("scheme", ["tcp", "htp", "tls"])
def test_a_connection_that_fails_leaves_no_thread_behind(train, searches, scheme):
    def loops():
        return {thread for thread in threading.enumerate() if thread.name == "IO loop"}

    before = loops()
    with socket.socket() as unheard, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises((Unreachable, InvalidInput, TypeError)):
            train(
                searches, label="grade", cluster="{}://{}:{}".format(scheme, *unheard.getsockname())
            )
    assert loops() <= before


def test_trainings_that_share_a_cluster_take_turns(client, train, searches):
    def run(rounds):
        return train(searches, label="grade", rounds=rounds, cluster=client.scheduler.address)

    with ThreadPoolExecutor(3) as threads:
        assert [result.rounds for result in threads.map(run, [4, 5, 6])] == [4, 5, 6]
    assert dask.config.get("scheduler", None) is None


def test_a_stop_ends_the_training_on_every_worker(client, train, searches):
    stop = threading.Event()
    with pytest.raises(Stopped):
        train(searches, stop=stop, on_round=lambda _: stop.set(), **ENDLESS)
    wait_until(lambda: is_idle(client))


def test_a_stop_is_heard_while_waiting_for_a_turn(train, searches):
    def stop_a_second_training(_):
        stop = threading.Event()
        threading.Timer(0.2, stop.set).start()
        train(searches, label="grade", stop=stop)

    with pytest.raises(Stopped):
        train(searches, on_round=stop_a_second_training, **ENDLESS)


def test_a_stop_frees_a_worker_that_waits_for_a_busy_one(client, train, searches, tmp_path):
    def hold(file):
        while not os.path.exists(file):  # noqa: PTH110
            time.sleep(0.05)

    def training_on(dask_worker):
        return any("train" in str(task.key) for task in dask_worker.state.executing)

    busy, other = sorted(client.nthreads())[::-1]
    stop, held, real_submit = threading.Event(), [], client.submit

    def submit(function, *arguments, **options):
        if function.__name__ == "_train" and not held:
            for _ in range(client.nthreads()[busy]):
                held.append(real_submit(hold, tmp_path / "go", workers=[busy], pure=False))
        return real_submit(function, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as thread:
        patch.setattr(client, "submit", submit)
        training = thread.submit(train, searches, stop=stop, **ENDLESS)
        try:
            wait_until(lambda: client.run(training_on)[other])
            stop.set()
            assert isinstance(training.exception(120), Stopped)
            wait_until(lambda: not client.run(training_on)[other])
        finally:
            stop.set()
            (tmp_path / "go").touch()


@pytest.mark.parametrize("victim", [0, 1], ids=["with the tracker", "without"])
def test_a_worker_that_dies_is_named_and_the_cluster_trains_again(fragile, searches, victim):
    fragile.wait_for_workers(2)
    address, pid = sorted(fragile.run(os.getpid).items())[victim]

    def kill(round):
        if round.number == 2:
            os.kill(pid, signal.SIGKILL)

    with pytest.raises(TrainingFailed, match=f"worker at {address} died"):
        xgboost.train(searches, cluster=fragile, on_round=kill, **ENDLESS)
    assert xgboost.train(searches, label="grade", cluster=fragile, workers=2, rounds=2).rounds == 2


def test_a_worker_that_dies_while_loading_is_a_clear_failure(fragile, searches, tmp_path):
    def die_once(partition):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return partition

    frame = dd.from_pandas(searches, npartitions=1).map_partitions(die_once, meta=searches[:0])
    with pytest.raises(TrainingFailed, match="died or left"):
        xgboost.train(frame, label="grade", cluster=fragile, workers=2)


def test_a_killed_caller_leaves_the_cluster_free(client, train, searches, tmp_path):
    searches.to_parquet(tmp_path / "searches.parquet")
    code = (
        "import os, sys; from callstep.integrations.xgboost import train\n"
        "train(sys.argv[1], label='grade', rounds=10**7, cluster=sys.argv[2],"
        " on_round=lambda _: os.kill(os.getpid(), 9))"
    )
    arguments = [tmp_path / "searches.parquet", client.scheduler.address]
    assert subprocess.run([sys.executable, "-c", code, *arguments]).returncode == -signal.SIGKILL
    wait_until(lambda: is_idle(client))
    # Spare the test the 30 s that the dead caller's lease would last.
    leases = client.cluster.scheduler.extensions["semaphores"].leases["callstep-xgboost"]
    leases.update(dict.fromkeys(leases, 0))
    assert train(searches, label="grade").workers == 2


def test_a_scheduler_that_goes_away_is_a_clear_failure(searches):
    with local_cluster(1) as cluster, pytest.raises(TrainingFailed, match="Dask"):
        xgboost.train(
            searches,
            cluster=cluster.scheduler_address,
            on_round=lambda _: cluster.close(),
            **ENDLESS,
        )

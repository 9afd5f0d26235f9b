"""A Dask cluster for the length of one training, and waiting that notices when it breaks."""

# Most of Dask's client has no annotations.
# mypy: allow-untyped-calls

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import attrs
import dask
import distributed
from dask.system import CPU_COUNT
from distributed import Client, Future

from callstep.errors import CallstepError, InvalidInput, Unreachable
from callstep.handlers import Stopped
from callstep.phrases import listed

POLL_SECONDS = 0.1
_WORKERS_SECONDS = 300
# How long the scheduler gets to notice a death that a surviving worker has already tripped over.
_CAUSE_SECONDS = 5
_LOCK = "callstep-xgboost"


class TrainingFailed(CallstepError):
    """XGBoost refused to go on, or a part of the cluster was lost."""


class PeerLost(TrainingFailed):
    """A worker lost touch with the others, which is the echo of a failure elsewhere."""


def check_stop(stop: threading.Event) -> None:
    if stop.is_set():
        raise Stopped("The training was told to stop.")


@attrs.define
class Cluster:
    client: Client
    stop: threading.Event
    workers: Sequence[str] = ()
    _submitted: list["Future[Any]"] = attrs.Factory(list)

    def check(self) -> None:
        """Raise if the training should not, or cannot, go on."""
        check_stop(self.stop)
        if lost := set(self.workers) - set(self.present()):
            raise TrainingFailed(
                f"The Dask worker at {listed(sorted(lost))} died or left, and XGBoost cannot go on "
                "without its rows. The usual cause is a lack of memory; see that worker's log."
            )

    def present(self) -> list[str]:
        with suppress(OSError):
            if self.client.status == "running":
                return sorted(self.client.nthreads())
        raise TrainingFailed("The connection to the Dask scheduler was lost.")

    def submit(self, worker: str, function: Callable[..., Any], *arguments: Any) -> "Future[Any]":
        future = self.client.submit(function, *arguments, workers=[worker], pure=False)
        self._submitted.append(future)
        return future

    def cancel(self) -> None:
        """End what still runs and free the workers' memory, whoever holds on to the futures."""
        if self.client.status == "running":
            self.client.cancel(self._submitted)

    def send(self, value: object) -> "Future[Any]":
        self.check()
        future: Future[Any] = self.client.scatter(value, list(self.workers), hash=False)
        return future

    def results(
        self, futures: Sequence["Future[Any]"], meanwhile: Callable[[], None] = lambda: None
    ) -> list[Any]:
        """Wait for every result, or raise the first cause of a failure."""
        patience = None
        while not all(future.status == "finished" for future in futures):
            with suppress(TimeoutError, CancelledError):
                if pending := [future for future in futures if not future.done()]:
                    pending[0].exception(POLL_SECONDS)
            meanwhile()
            self.check()
            if any(future.cancelled() for future in futures):
                raise TrainingFailed("The Dask cluster cancelled the training's tasks.")
            errors = [future.exception() for future in futures if future.status == "error"]
            for error in errors:
                if not isinstance(error, PeerLost):
                    raise error
                patience = patience or time.monotonic() + _CAUSE_SECONDS
                if time.monotonic() > patience:
                    raise TrainingFailed(str(error)) from error
                time.sleep(POLL_SECONDS)
        return list(self.client.gather(futures))


@contextmanager
def reserved(
    given: str | Client | None, workers: int | None, stop: threading.Event
) -> Iterator[Cluster]:
    """Connect to a cluster or start one, and wait for its workers and for our turn on them."""
    with ExitStack() as stack:
        if given is None:
            started = stack.enter_context(local_cluster(workers or 1))
            given = started.scheduler_address
        client = given if isinstance(given, Client) else stack.enter_context(_connect(given))
        # Not `client.as_current()`: it sets Dask's scheduler for every thread of the process.
        cluster = Cluster(client, stop)
        stack.enter_context(_turn(cluster))
        stack.callback(cluster.cancel)
        cluster.workers = _choose_workers(cluster, workers)
        yield cluster


def local_cluster(workers: int) -> distributed.LocalCluster:
    # With any other host, or with threads for workers, Dask looks for the machine's public
    # address and listens on it.
    try:
        return distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=max(1, CPU_COUNT // workers),
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            # A task's error is raised to the caller, who need not read it in the log as well.
            silence_logs=logging.CRITICAL,
        )
    except RuntimeError as error:
        raise TrainingFailed(
            f"Dask could not start its workers: {error} Each of them imports the main script, so "
            'a script must train under `if __name__ == "__main__":`.'
        ) from error


class _ClosingClient(Client):
    """Closes itself if it cannot connect.

    Dask's own keeps its thread, and can block the start of another client when it is collected.
    """

    def start(self, **kwargs: Any) -> None:
        try:
            super().start(**kwargs)
        except BaseException:
            self.close()
            self._loop_runner.stop()  # `close` skips this if the connection has closed itself.
            raise


def _connect(address: str) -> Client:
    try:
        return _ClosingClient(address, set_as_default=False)
    except OSError as error:
        raise Unreachable(f"No Dask scheduler answers at {address}: {error}") from error
    except ValueError as error:
        raise InvalidInput(
            f"'{address}' is not the address of a Dask scheduler, such as tcp://host:8786: {error}"
        ) from error


@contextmanager
def _turn(cluster: Cluster) -> Iterator[None]:
    """Two trainings that each held some of the workers would wait for each other for ever."""
    # This lock is leased, so it outlives a killed holder only briefly.
    lock = distributed.Lock(_LOCK, cluster.client.scheduler, cluster.client.loop)
    while not lock.acquire(timeout=5 * POLL_SECONDS):
        cluster.check()
    try:
        yield
    finally:
        if cluster.client.status == "running":
            lock.release()


def _choose_workers(cluster: Cluster, wanted: int | None) -> list[str]:
    seconds = dask.config.get("callstep.wait-for-workers", _WORKERS_SECONDS)
    deadline = time.monotonic() + seconds
    while len(present := cluster.present()) < (wanted or 1):
        cluster.check()
        if time.monotonic() > deadline:
            raise TrainingFailed(
                f"After {seconds} s the Dask cluster has {len(present)} workers, "
                f"and the training needs {wanted or 1}."
            )
        time.sleep(POLL_SECONDS)
    return present[:wanted]

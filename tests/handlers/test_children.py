import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from callstep.handlers.child_messages import ChildSetup
from callstep.handlers.children import ChildPool
from callstep.handlers.code_snapshot import CodeSnapshot
from callstep.handlers.job import Job, StopReason
from callstep.handlers.job_log import JobLog
from tests.handlers.playing import eventually, request

JOBS = """
import ctypes, os, subprocess, threading
from callstep.handlers import Context, Stopped, handler

print("loading")

@handler()
def work(context: Context, then: str = ""):
    context.heartbeat(0.5, str(context.directory))
    subprocess.run(["echo", "from a subprocess"])
    if then == "segfault":
        ctypes.string_at(0)
    if then == "terminate":
        os.kill(os.getpid(), 15)
    if then.startswith("say"):
        print(then)
    return {"pid": os.getpid()}

@handler(on_stop=lambda reference: None)
def launch(context: Context, then: str = ""):
    context.defer(reference="job-7")
    if then:
        context.stopping.wait()
        raise Stopped if then == "raise" else threading.Event().wait()
"""


@pytest.fixture
def pool_with(tmp_path):
    (tmp_path / "jobs.py").write_text(JOBS)
    pools = []

    def pool_with(**limits):
        pools.append(
            ChildPool(
                ChildSetup(modules=["jobs.py"], code=CodeSnapshot(), directory=tmp_path, **limits)
            )
        )
        return pools[-1]

    yield pool_with
    for pool in pools:
        pool.close()


def run(pool, **arguments):
    job = Job(request("work", arguments))
    job.log = JobLog(job.request.token)
    reply = pool.run(job, "work", kill_after=60)
    return reply, "".join(text for _, text in job.log.take_rest())


def test_a_child_is_used_again_until_it_has_done_its_jobs(pool_with):
    pool = pool_with(max_jobs=2)
    replies, logs = zip(*(run(pool) for _ in range(3)), strict=True)
    first, second, third = (reply.outputs["pid"] for reply in replies)
    assert os.getpid() != first == second != third
    assert logs[:2] == ("loading\nfrom a subprocess\n", "from a subprocess\n")
    assert not psutil.pid_exists(first)


def test_a_child_that_holds_too_much_memory_is_ended(pool_with):
    reply, _ = run(pool_with(max_memory=2**20))
    assert not psutil.pid_exists(reply.outputs["pid"])


def test_a_crash_names_its_signal_and_its_place_and_leaves_no_files(
    pool_with, tmp_path, monkeypatch
):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    reply, log = run(pool_with(), then="segfault")
    assert (reply.error, "SIGSEGV" in reply.reason) == ("Callstep.CRASHED", True)
    assert 'jobs.py", line 12 in work' in log
    assert list(scratch.iterdir()) == []


def test_a_child_that_cannot_load_fails_its_job_with_the_reason(pool_with, tmp_path):
    (tmp_path / "jobs.py").write_text("import no_such_package")
    reply, log = run(pool_with())
    assert "while it loaded the handlers" in reply.reason
    assert "No module named 'no_such_package'" in log


def test_a_sigterm_to_a_child_leaves_its_job_running(pool_with):
    assert run(pool_with(), then="terminate")[0].status == "Succeeded"


def test_the_token_of_a_deferred_job_is_masked_in_the_logs_of_later_ones(pool_with):
    pool, deferred = pool_with(), Job(request("launch"))
    pool.run(deferred, "work", kill_after=60)
    assert run(pool, then=f"say {deferred.request.token}")[1].endswith("say <token>\n")


@pytest.mark.parametrize("then", ["raise", "hang"])
def test_work_that_was_launched_is_cancelled_however_a_stop_ends_its_launcher(pool_with, then):
    job = Job(request("launch", {"then": then}))
    with ThreadPoolExecutor(1) as threads:
        reply = threads.submit(pool_with().run, job, "work", kill_after=2)
        eventually(lambda: job.offered_reference)
        job.request_stop(StopReason.STOP)
    assert (reply.result(), job.deferred, job.reference) == (None, True, "job-7")

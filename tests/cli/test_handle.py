import json
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from callstep.store import keys, open_store
from tests.handlers.playing import Player, eventually

JOBS = """
import logging, os
from pathlib import Path
from callstep.handlers import Context, Stopped, handler

@handler(queue=os.getenv("QUEUE", "http://127.0.0.1:9/123456789012/work"))
def wait(context: Context):
    logging.getLogger(__name__).info("mine")
    Path(f"began-{os.getppid()}").touch()
    while not Path("go").exists():
        if context.stopping.wait(0.02):
            raise Stopped
    return {"pid": os.getppid()}
"""
COMMAND = [sys.executable, "-m", "callstep", "handle"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs.py").write_text(JOBS)


@pytest.fixture
def player(moto_server, monkeypatch):
    player = Player()
    monkeypatch.setenv("QUEUE", player.url)
    return player


@pytest.fixture
def start(tmp_path):
    """Start `callstep handle`, and wait until it runs the request that the test sent."""
    processes = []

    def start(*arguments):
        with (tmp_path / "log").open("a") as log:
            processes.append(subprocess.Popen([*COMMAND, "-c1", *arguments], stderr=log))
        eventually((tmp_path / f"began-{processes[-1].pid}").exists)
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_it_records_its_code_in_a_store_and_works_without_one(player, start, tmp_path, monkeypatch):
    url = f"sqlite:///{tmp_path}/store.db"
    for store in (url, "redis://127.0.0.1:9/0"):
        monkeypatch.setenv("CALLSTEP_STORE_URL", store)
        player.ask("wait")
        start("jobs.py").kill()
    with closing(open_store(url)) as store:
        [key] = store.backend.read_table(keys.HANDLER_CODE)
    assert key.endswith("/wait/")
    assert (tmp_path / "log").read_text().count("The cache will not know") == 1


def test_sigterm_lets_a_job_finish_and_leaves_nothing_behind(player, start, tmp_path):
    asked = player.ask("wait")
    process = start("jobs.py", "--log-format", "json", "--drain-timeout", "PT5M")
    eventually(lambda: player.control_queues(asked))
    process.terminate()
    eventually(lambda: "handler.draining" in (tmp_path / "log").read_text())
    (tmp_path / "go").touch()
    assert process.wait(60) == 0
    assert player.outcome(asked).outputs == {"pid": process.pid}
    assert (player.depth(), player.queue_names("callstep")) == ((0, 0), [])
    log = (tmp_path / "log").read_text()
    assert [json.loads(line)["event"].removeprefix("handler.") for line in log.splitlines()] == [
        *("started", "jobs", "running", "draining", "ended", "exited")
    ]
    assert asked.token not in log


def test_a_second_signal_returns_the_request_without_waiting(player, start, tmp_path):
    player.ask("wait")
    process = start("jobs", "--drain-timeout", "3600")
    process.send_signal(signal.SIGINT)
    eventually(lambda: "Shutting down" in (tmp_path / "log").read_text())
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    assert (player.depth(), player.outcomes()) == ((1, 0), [])


def test_what_a_killed_handler_held_goes_to_the_next(player, start, tmp_path, monkeypatch):
    monkeypatch.setenv("QUEUE", url := player.queue("brief", VisibilityTimeout="2"))
    asked = player.ask("wait", to=url)
    start("jobs.py").kill()
    second = start("jobs.py", "--queue", "brief")
    (tmp_path / "go").touch()
    assert player.outcome(asked).outputs == {"pid": second.pid}


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["missing.py"], 1, "There is no file missing.py."),
        (["json"], 1, "json has no handlers."),
        (["queueless.py"], 1, "None of these handlers has a queue."),
        (["jobs.py", "--queue", "wrok"], 2, "Did you mean 'work'?"),
        (["jobs.py", "--concurrency", "0"], 2, "--concurrency"),
        (["jobs.py", "--max-memory-per-child", "500"], 2, "such as 500MB"),
        (["jobs.py", "--pool", "threads", "--max-jobs-per-child", "1"], 2, "no children"),
        (["jobs.py", "--drain-timeout", "soon"], 2, "--drain-timeout"),
    ],
)
def test_a_mistake_is_one_clear_message(tmp_path, arguments, code, message):
    (tmp_path / "queueless.py").write_text(JOBS.replace("queue=os.getenv", "name=os.getenv"))
    ended = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, message in ended.stderr) == (code, True), ended.stderr
    assert "Traceback" not in ended.stderr


VERSIONED = """
import importlib, os
from pathlib import Path
import gone, helper, library
from callstep.handlers import handler

SETTING = Path("setting").read_text()

@handler(queue=os.environ["QUEUE"])
def versions(plugin: str = "plugins.late", fail: bool = False):
    Path(f"began-{os.getppid()}").touch()
    assert not fail, "old"
    return {"seen": ["old", helper.IS, gone.IS, importlib.import_module(plugin).IS, SETTING]}
"""


def test_every_child_runs_the_code_that_was_there_at_the_start(
    player, start, tmp_path, monkeypatch
):
    modules = ["helper.py", "gone.py", "plugins/__init__.py", "plugins/late.py"]
    files = dict.fromkeys([*modules, "site-packages/library.py"], "IS = 'old'")
    for name, text in {**files, "jobs.py": VERSIONED, "setting": "first"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), prepend=":")
    first = player.ask("versions", cache={"fileInputs": []})
    start("jobs.py", "--max-jobs-per-child", "1")
    before = player.outcome(first)

    for file in (tmp_path / name for name in ["jobs.py", *modules]):
        file.write_text("\n\n" + file.read_text().replace("old", "new"))
    (tmp_path / "gone.py").unlink()
    after = player.outcome(player.ask("versions", cache={"fileInputs": []}))
    assert after.outputs == before.outputs == {"seen": ["old"] * 4 + ["first"]}
    assert after.ran_with["code"] == before.ran_with["code"]
    failed = player.outcome(player.ask("versions", {"fail": True}))
    assert 'assert not fail, "old"' in failed.traceback
    assert "other values" not in (tmp_path / "log").read_text()

    (tmp_path / "jobs.py").unlink()
    (tmp_path / "setting").write_text("second")
    (tmp_path / "added.py").write_text("IS = 'new'")
    other = player.outcome(player.ask("versions", {"plugin": "added"}, cache={"fileInputs": []}))
    assert other.ran_with["code"] != before.ran_with["code"]
    assert "added.py was written after" in (log := (tmp_path / "log").read_text())
    assert "Handler 'versions' uses other values" in log

    (tmp_path / "site-packages/library.py").write_text("IS = 'upgraded'")
    asked = player.ask("versions")
    [reason, *_] = eventually(lambda: [it.returned for it in player.replies(asked) if it.returned])
    assert "library.py has changed since `callstep handle` started" in reason
    assert player.outcomes(asked) == []


def test_an_allowed_secret_reaches_a_child_and_not_the_hosts_log(
    player, start, tmp_path, monkeypatch
):
    monkeypatch.setenv("DB", "hunter2")
    (tmp_path / "go").touch()
    code = JOBS.replace("Context):", "Context, it):").replace('info("mine")', 'info("got %s", it)')
    (tmp_path / "jobs.py").write_text(code)
    asked = player.ask("wait", {"it": {"Callstep:Secret": "env:DB"}}, secrets=[["it", "env:DB"]])
    start("jobs.py", "--allow-secret", "env:DB")
    assert player.outcome(asked).status == "Succeeded"
    log = (tmp_path / "log").read_text()
    assert ("got <secret>" in log, "hunter2" in log) == (True, False)


def test_a_deploy_that_moves_a_link_changes_no_child(player, start, tmp_path):
    for release in ("one", "two"):
        (tmp_path / release).mkdir()
        (tmp_path / release / "jobs.py").write_text(JOBS.replace('"pid"', repr(release)))
    (link := tmp_path / "current").symlink_to("one")
    (tmp_path / "go").touch()
    first = player.ask("wait")
    start(f"{link}/jobs.py", "--max-jobs-per-child", "1")
    player.outcome(first)
    link.unlink()
    link.symlink_to("two")
    assert list(player.outcome(player.ask("wait")).outputs) == ["one"]

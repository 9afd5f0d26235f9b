import io
import pdb
import sys
import threading

from rich.console import Console

from callstep import CallbackStep, Pipeline
from callstep.cli.follow import Lines, display, follow, table
from callstep.core.committer import Committer
from callstep.core.executions import Executions
from callstep.messages import ReplyStatus
from callstep.settings import Settings
from callstep.store import open_store
from callstep.views.status import view_execution
from tests.cli.support import QUEUE, answer, fan, sales, started
from tests.support.processes import eventually


def drawn(committer, id, height=20):
    console = Console(width=120, color_system=None)
    with console.capture() as capture:
        console.print(table(view_execution(committer, id, children=False), height))
    return capture.get().splitlines()


def test_a_foreach_of_ten_thousand_is_one_row(committer):
    id = started(committer, fan(10_000))
    answer(committer, id, "square-0", outputs={"y": 0})
    [row] = drawn(committer, id)
    assert "10,000 items; steps: 1 succeeded" in row


def test_more_steps_than_fit_show_the_failure_and_a_count(committer):
    steps = [CallbackStep(f"s{number}", QUEUE, {}, {}) for number in range(200)]
    id = started(committer, Pipeline("wide", steps=steps))
    answer(committer, id, "s150", ReplyStatus.FAILED, reason="[bold]no\x1b[2J")
    *rows, tally = drawn(committer, id, height=5)
    assert len(rows) == 5
    assert any("s150" in row and r"[bold]no\x1b[2J" in row for row in rows)
    assert "5 of 200 steps shown: 199 executing, 1 failed." in tally


def test_plain_lines_tell_each_change_once_and_progress_now_and_then(committer, capsys):
    now = [committer.clock()]
    committer.clock = lambda: now[0]
    id, lines = started(committer, sales()), Lines()

    def news():
        lines.show(view_execution(committer, id))
        return capsys.readouterr().out

    assert news().startswith("count    Executing")
    answer(committer, id, "count", ReplyStatus.HEARTBEAT, progress=0.5)
    assert news() == ""
    now[0] += 11_000
    assert "50% done" in news()
    answer(committer, id, "count", outputs={"rows": 7})
    assert f"callstep reply {id}/review -o share=… -o extra=…" in news()
    assert news() == ""


def test_plain_lines_keep_their_columns_when_a_step_asks_a_person(committer, capsys):
    answer(committer, id := started(committer, sales()), "count", outputs={"rows": 7})
    Lines().show(view_execution(committer, id))
    count, review = capsys.readouterr().out.splitlines()
    assert count.index("rows=7") == review.index("Waits for a person")


def test_following_outlives_a_restart_of_the_store(own_redis, caplog):
    committer = Committer(open_store(own_redis.url), Settings())
    id, seen = started(committer, sales()), []
    follower = threading.Thread(target=follow, args=[committer, id, seen.append], daemon=True)
    follower.start()
    eventually(lambda: seen)
    own_redis.kill()
    eventually(lambda: f"127.0.0.1:{own_redis.port}" in caplog.text)
    own_redis.start()
    Executions(committer).stop(id)
    follower.join(60)
    assert seen[-1].execution.status == "Stopped"
    committer.store.close()


def test_the_live_table_makes_way_for_a_debugger(committer, monkeypatch):
    id = started(committer, sales())
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stdout", terminal)
    with display() as show:
        assert sys.stdout is not terminal
        pdb.Pdb(readrc=False)
        assert sys.stdout is terminal
        before = terminal.getvalue()
        show(view_execution(committer, id))
        assert terminal.getvalue() == before
        answer(committer, id, "count", outputs={"rows": 7})
        show(view_execution(committer, id))
        assert "rows=7" in terminal.getvalue()
        assert f"callstep reply {id}/review" in terminal.getvalue()

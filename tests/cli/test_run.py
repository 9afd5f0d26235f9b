import os
import pty
import secrets
import signal
import subprocess
from contextlib import suppress

import attrs
import boto3
import pytest

from callstep import Client, ConditionEquals, ConditionStep, Conflict, FailStep, NotFound, Pipeline
from tests.cli.support import FLOW, callstep, data, sales, write
from tests.support.processes import CALLSTEP, Process

LONG_JOB = """
@handler(queue=QUEUE)
def slow(context: Context) -> None:
    print("at work", flush=True)
    context.stopping.wait(250)
    raise Stopped

@handler(queue=QUEUE)
def deaf() -> None:
    print("at work", flush=True)
    __import__("time").sleep(250)

polite = Pipeline("polite", steps=[slow.step()])
stubborn = Pipeline("stubborn", steps=[deaf.step()])
unread = Pipeline("unread", steps=[CallbackStep("lost", QUEUE + "-x", {}, {"rows": int})])
"""


def running(here, *words):
    return Process([*CALLSTEP, "run", *words], here / "run.log")


def test_a_file_runs_with_its_own_handlers_and_a_second_run_uses_the_cache(here):
    write("flow.py", FLOW)
    lines = callstep("run", "flow.py", "-p", "By=4").stdout.splitlines()
    assert any(line.startswith("double  Succeeded") and "value=50" in line for line in lines)
    again = data("run", "flow.py", "-p", "By=4")
    assert again["version"] == 1
    assert again["steps"]["divide"]["cached_from"]
    fresh = callstep("run", "flow.py", "-p", "By=4", "--no-cache", "--json")
    assert "dividing" in fresh.stderr
    assert "dividing" not in fresh.stdout


def test_a_start_with_an_edited_handler_misses_the_cache(here):
    write("flow.py", FLOW)
    write("edited.py", FLOW.replace("100 //", "200 //"))
    callstep("run", "flow.py")
    steps = data("start", "sums", "--handlers", "edited.py")["steps"]
    assert steps["divide"]["outputs"] == {"value": 40}


def test_a_definition_runs_with_the_handlers_of_a_module(here):
    write("jobs.py", FLOW, "pathlib.Path('sums.json').write_text(pipeline.definition())")
    callstep("validate", "jobs.py")
    assert data("run", "sums.json", "--handlers", "jobs")["steps"]["double"]["outputs"] == {
        "value": 40
    }


def test_a_failure_exits_1_with_the_handlers_traceback_and_where_to_look(here):
    write("flow.py", FLOW)
    result = callstep("run", "flow.py", "-p", "By=0", code=1)
    assert "100 // by" in result.stderr
    assert "Step 'divide' failed: flow.py:16, in divide: ZeroDivisionError" in result.stdout
    hint = result.stdout.splitlines()[-1].removeprefix("Details: callstep ")
    assert "ZeroDivisionError" in callstep(*hint.split()).stdout


def test_a_foreach_that_fails_alike_many_times_does_not_flood_the_terminal(here):
    write(
        "flow.py",
        FLOW,
        """
        body = [divide.step(inputs={"by": CurrentItem()})]
        pipeline = Pipeline("fan", steps=[ForEachStep("each", [0] * 12, for_each_body=body)])
        """,
    )
    result = callstep("run", "flow.py", code=1)
    assert result.stderr.count("Traceback") == 3
    assert "More like these from 'divide' are left out" in result.stderr


def test_a_mistyped_parameter_stores_and_starts_nothing(here):
    write("flow.py", FLOW)
    result = callstep("run", "flow.py", "-p", "by=1", "-p", "By=x", code=1)
    assert "Did you mean 'By'?" in result.stderr
    assert "must be of type Integer" in result.stderr
    assert data("list", "--pipelines") == []
    callstep("run", "flow.py", "-p", "By", code=2)
    callstep("run", "flow.py", "-p", "By=1", "-p", "By=2", code=2)


def test_a_client_that_the_file_makes_on_import_gets_the_mock(here):
    write("flow.py", FLOW, "import boto3", "boto3.client('s3').create_bucket(Bucket='made')")
    callstep("run", "flow.py")


def test_a_file_that_starts_embedded_mode_itself_is_told_how_to_guard_it(here):
    write("flow.py", FLOW, "with embedded(): pass")
    assert "__main__" in callstep("run", "flow.py", code=1).stderr


def test_an_unanswered_step_is_pointed_out_and_the_command_it_gives_works(here):
    write("flow.py", FLOW, LONG_JOB)
    with running(here, "flow.py:unread") as run:
        run.await_log("No handler reads queue 'jobs-x'")
        target = run.log().partition("callstep reply ")[2].split()[0]
        callstep("reply", target, "-o", "rows=3")
        assert run.popen.wait(60) == 0
    assert "rows=3" in run.log()


@pytest.mark.parametrize(("name", "ready"), [("polite", "at work"), ("unread", "lost  Executing")])
def test_ctrl_c_stops_an_embedded_execution(here, name, ready):
    write("flow.py", FLOW, LONG_JOB)
    with running(here, f"flow.py:{name}") as run:
        run.await_log(ready).await_log("Executing").popen.send_signal(signal.SIGINT)
        assert run.popen.wait(60) == 1
    assert "Stopping execution" in run.log()
    assert "Traceback" not in run.log()
    assert data("show", "latest")["status"] == "Stopped"


def test_a_second_ctrl_c_does_not_wait_for_a_handler_that_will_not_stop(here):
    write("flow.py", FLOW, LONG_JOB)
    with running(here, "flow.py:stubborn") as run:
        run.await_log("at work").await_log("Executing").popen.send_signal(signal.SIGINT)
        run.await_log("Ctrl-C again").popen.send_signal(signal.SIGINT)
        assert run.popen.wait(60) == 130
    assert "Traceback" not in run.log()
    assert data("stop", "latest")["status"] == "Stopped"


def test_with_a_store_it_warns_of_no_worker_and_ctrl_c_leaves_the_execution_running(
    here, installed
):
    write("sales.json", sales().definition())
    with running(here, "sales.json") as run:
        run.await_log("No worker is alive").popen.send_signal(signal.SIGINT)
        assert run.popen.wait(60) == 130
    [execution] = installed.store.executions.scan("sales")
    assert f"Execution {execution.id} goes on" in run.log()
    assert execution.status == "Executing"
    assert not (here / ".callstep").exists()


def test_with_a_store_and_a_worker_it_runs_only_the_handlers_that_it_is_told_to(
    here, shared_redis, moto_server, monkeypatch
):
    sqs = boto3.client("sqs")
    sqs.create_queue(QueueName="jobs")
    monkeypatch.setenv("CALLSTEP_REPLY_QUEUE_URL", sqs.create_queue(QueueName="r")["QueueUrl"])
    monkeypatch.setenv("CALLSTEP_STORE_URL", shared_redis.store_url)
    monkeypatch.setenv("CALLSTEP_NAMESPACE", secrets.token_hex(4))
    write("flow.py", FLOW)
    with Process([*CALLSTEP, "worker"], here / "worker.log"), running(here, "flow.py") as first:
        first.await_log("only if --handlers names it").await_log("divide  Executing")
        assert "dividing" not in first.log()
        second = data("run", "flow.py", "-p", "By=2", "--handlers", "flow.py")
    assert second["steps"]["double"]["outputs"] == {"value": 100}


def deciding(name, *if_steps):
    """A pipeline that ends with no worker. Its one condition has the given name."""
    step = ConditionStep(name, conditions=[ConditionEquals(1, 1)], if_steps=list(if_steps))
    write("p.json", (pipeline := Pipeline("p", steps=[step])).definition())
    return pipeline


def steps_that_start_runs(*options):
    return list(data("start", "p", "--wait", *options)["steps"])


def test_with_a_store_it_changes_nothing_of_the_stored_pipeline(installed):
    stored = deciding("production")
    stored.upsert(None, "Nightly", {"team": "ml"}, {"MaxParallelExecutionSteps": 3})
    callstep("submit", "p.json", "--alias", "live")
    assert data("run", "p.json")["version"] == 1
    before = attrs.evolve(installed.store.pipelines.get("p"), revision="")

    deciding("experiment", FailStep("no"))
    id = data("run", "p.json", code=1)["id"]
    assert attrs.evolve(installed.store.pipelines.get("p"), revision="") == before
    assert len(stored.list_pipeline_versions()["PipelineVersionSummaries"]) == 1
    assert steps_that_start_runs() == steps_that_start_runs("--version", "live") == ["production"]

    assert "p, draft" in callstep("show", id).stdout
    assert list(data("retry", id, "--wait", code=1)["steps"]) == ["experiment", "no"]
    assert "PipelineVersionId" not in Client().execution(id).describe()
    assert data("submit", "p.json")["version"] == 2


def test_with_a_store_a_new_name_cannot_be_started_until_it_is_stored(installed):
    draft = deciding("experiment")
    id = data("run", "p.json")["id"]
    assert "only been run from a file" in callstep("start", "p", code=1).stderr
    assert data("list", "--pipelines") == []
    assert [each["id"] for each in data("list", "p")] == [id]
    with pytest.raises(NotFound):
        draft.update()
    deciding("production").create()
    assert steps_that_start_runs() == ["production"]
    assert list(data("show", id)["steps"]) == ["experiment"]
    with pytest.raises(Conflict):
        draft.create()


def test_a_terminal_gets_a_table_that_is_redrawn_in_place(here):
    write("flow.py", FLOW)
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    command, seen = [*CALLSTEP, "run", "flow.py"], b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as run:
        os.close(theirs)
        with suppress(OSError):  # Linux reports the end of a terminal as an error.
            while chunk := os.read(ours, 65536):
                seen += chunk
    os.close(ours)
    assert run.returncode == 0
    assert b"\x1b[2K" in seen
    assert b"value=40" in seen


SWEEP = """
@handler(queue=QUEUE)
def trial(depth: int, last: int) -> Number:
    return Number(last + 12 // depth)

@handler(queue=QUEUE)
def keep(value: int) -> Number:
    return Number(value)

@handler(queue=QUEUE)
def alert(failed: str) -> None:
    pass

depths = ParameterJson("Depths")
one = trial.step(inputs={"depth": CurrentItem(), "last": LastOutput("keep", "value", 0)})
sweep = ForEachStep(
    "sweep", depths, 2, [one], ForEachSelector("MaxBy", one.out.value), tolerated_failures=1
)
kept = keep.step(inputs={"value": sweep.properties.Selected.OutputParameters["value"]})
told = alert.step(inputs={"failed": ExecutionVariables.FAILED_STEP})
tuning = Pipeline("tuning", [depths], steps=[sweep, kept], on_failure=[told])
"""


def test_a_sweep_takes_json_tolerates_a_failure_remembers_its_score_and_alerts(here):
    write("flow.py", FLOW.partition("@handler")[0] + SWEEP)
    first = data("run", "flow.py", "-p", "Depths=[0, 4, 6]")
    assert (first["status"], first["steps"]["sweep"]["outputs"]["SelectedItem"]) == ("Succeeded", 4)
    assert "1 of 3 items failed" in callstep("show", first["id"]).stdout
    second = data("run", "flow.py", "-p", "Depths=[0]", code=1)
    assert data("show", second["id"], "trial-0")["arguments"] == {"depth": 0, "last": 3}
    assert second["steps"]["alert"]["arguments"] == {"failed": "sweep"}


SIGN_IN = """
from callstep import Secret

@handler(queue=QUEUE)
def sign_in(password: str) -> None:
    print("trying", password)
    raise ValueError(password)

signing = Pipeline("signing", steps=[sign_in.step(inputs={"password": Secret("file:db[1].txt")})])
"""


def test_run_allows_its_own_secrets_and_other_commands_need_the_flag(here):
    write("flow.py", FLOW, SIGN_IN)
    (here / "db[1].txt").write_text("hunter2\n")
    retry = "retry", "latest", "--handlers", "flow.py"
    assert "ValueError: <secret>" in callstep("run", "flow.py:signing", code=1).stdout
    assert "trying <secret>" in callstep("logs", "latest", "sign_in").stdout
    assert "file:db[1].txt" in callstep("show", "latest", "sign_in").stdout
    assert "may not read secret" in callstep(*retry, code=1).stdout
    assert "ValueError: <secret>" in callstep(*retry, "--allow-secret", "file:*", code=1).stdout
    assert "not a pattern" in callstep(*retry, "--allow-secret", "*", code=2).stderr
    assert not any(b"hunter2" in it.read_bytes() for it in here.glob(".callstep/*.db*"))

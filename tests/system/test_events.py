"""Events from real processes."""

import json
import subprocess

from callstep import ApprovalStep, Pipeline
from tests.support.processes import CALLSTEP, eventually
from tests.support.webhook import PATH, SECRET, statuses, webhook


def doctor():
    done = subprocess.run([*CALLSTEP, "doctor", "--no-queues", "--json"], capture_output=True)
    return [it for it in json.loads(done.stdout)["checks"] if it["subject"] == "events"]


def test_events_outlast_a_hanging_receiver_and_a_killed_worker(installation):
    execution = installation.start(Pipeline("p", steps=[ApprovalStep("sign")]))
    with webhook() as good, webhook(503) as bad:
        bad.answering.clear()
        settings = {
            "CALLSTEP_EVENTS_URL": f"{bad.url},{good.url}",
            "CALLSTEP_EVENTS_SECRET": SECRET,
            "CALLSTEP_PAGES_URL": "https://callstep.example.com/",
            "CALLSTEP_LOG_LEVEL": "debug",
        }
        killed = installation.worker(**settings)
        execution.stop()
        eventually(lambda: len(good.events) == 4 and bad.calls)
        assert statuses(good.events) == ["Executing", None, "Stopping", "Stopped"]
        killed.kill()

        bad.answering.set()
        worker = installation.worker(**settings).await_log("It answered HTTP 503.")
        checks = doctor()
        [failed] = [check["message"] for check in checks if check["result"] == "failed"]
        assert "(address 1 of CALLSTEP_EVENTS_URL) has been failing" in failed
        bad.status = 200
        worker.await_log("Reached receiver")
        eventually(lambda: len(bad.events) == 4)

    assert bad.events == good.events[:4]
    assert good.events[1]["detail"]["url"].startswith("https://callstep.example.com/executions/")
    stored = [it.read_bytes() for it in installation.folder.rglob("*.aof")]
    seen = repr([stored, killed.log(), worker.log(), checks])
    assert good.events[0]["id"] in seen
    assert [secret for secret in (PATH, SECRET.removeprefix("whsec_")) if secret in seen] == []

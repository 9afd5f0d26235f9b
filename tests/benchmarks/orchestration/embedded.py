"""A ForEach in embedded mode, timed as a new user would: all of `callstep run`, in a new folder."""

import json
import os
import resource
import subprocess
import tempfile
from datetime import datetime
from statistics import median

from tests.support.processes import CALLSTEP

from .installing import HERE
from .measuring import DEADLINE_SECONDS, interleaved, timed
from .profiles import py_spy, summarize
from .workloads import Workload, WrongResult

_RUN = [*CALLSTEP, "run", HERE / "embedded_pipeline.py"]


def embedded_foreach(report, plan):
    workload, executions = Workload("embedded", "foreach", plan.short), []
    env = os.environ | {"BENCH_ITEMS": str(workload.size)}

    def output_of(command, folder):
        ended = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True, timeout=DEADLINE_SECONDS
        )
        if ended.returncode:
            raise WrongResult(f"{command} failed:\n{ended.stdout[-1000:]}{ended.stderr[-1000:]}")
        return ended.stdout

    def run():
        with tempfile.TemporaryDirectory(prefix="callstep-bench-") as folder:
            before = _cpu_of_children()
            with timed(workload.steps, []) as sample:
                output_of(_RUN, folder)
            sample.cpu["embedded"] = _cpu_of_children() - before
            [listed] = json.loads(output_of([*CALLSTEP, "list", "--json"], folder))
            show = [*CALLSTEP, "show", listed["id"], "last", "--json"]
            last = json.loads(output_of(show, folder))
        workload.check("Embedded mode", [last["outputs"]["value"]])
        began, ended = (datetime.fromisoformat(listed[key]) for key in ("started_at", "ended_at"))
        executions.append((ended - began).total_seconds())
        return sample

    series = interleaved({"run": run}, plan.slow_repeats)["run"]
    name = f"ForEach of {workload.size:,}"
    report.timing(name, "Callstep, embedded", series)
    detail = f"{median(executions[1:]):.2f} s of it is the execution"
    report.at_most(f"Embedded {name}: all of `callstep run`", series.seconds, 4, " s", detail)
    if plan.profiles:
        output = plan.profiles / "embedded.txt"
        with tempfile.TemporaryDirectory(prefix="callstep-bench-") as folder:
            subprocess.run([*py_spy(output), "--", *_RUN], cwd=folder, env=env, capture_output=True)
        summarize(report, output)


def _cpu_of_children():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime

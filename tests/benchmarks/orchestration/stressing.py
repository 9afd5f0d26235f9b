"""Callstep against itself: with a second worker, with a slower SQS, and at ten times the size."""

import re
from functools import partial
from pathlib import Path

from .measuring import Series, interleaved
from .on_callstep import Callstep
from .workloads import Workload, WrongResult

UNHINDERED = 0.8  # The rest allows for noise, and for the CPU that the trouble itself takes.
# The words for each, what the stand-in does, and the least rate that many should keep.
TROUBLES = {
    "partial": ("partial batches", {"partial": True}, UNHINDERED),
    "latency": ("10 ms on each SQS call", {"milliseconds": 10}, 0.5),
    "slow-queue": (
        "another queue at 2 s a call",
        {"milliseconds": 2000, "queue": "other"},
        UNHINDERED,
    ),
    "throttled-queue": (
        "another queue throttled",
        {"throttled": True, "queue": "other"},
        UNHINDERED,
    ),
}


def second_worker(report, plan):
    with Callstep() as one, Callstep(workers=2) as two:
        for workload in (plan.many, plan.fan):
            contestants = {1: partial(one.run, workload), 2: partial(two.run, workload)}
            warm_ups = None if workload is plan.many else []
            series = interleaved(contestants, plan.slow_repeats, warm_ups)
            report.timing(workload.name, "Callstep, two workers", series[2])
            what = f"{workload.name}: rate with a second worker"
            report.rates(what, series[2], series[1], at_least=0.85)


def troubled_sqs(report, plan, names):
    """Run many in turns with each of these troubles, and with none."""
    # At full size, more requests than a worker holds for one queue.
    backlog = Workload("backlog", "chain", 1, 3 * plan.many.executions)

    def run(trouble):
        with callstep.fauxqs.troubled(**trouble):
            stuck = callstep.start(backlog, other) if "queue" in trouble else []
            sample = callstep.run(plan.many)
            if stuck and all(execution.status == "Succeeded" for execution in stuck):
                raise WrongResult("The troubled queue's backlog did not outlast the healthy one's.")
        if stuck:
            callstep.finish(stuck)
            callstep.check(backlog, stuck)
        return sample

    with Callstep() as callstep:
        if any("queue" in TROUBLES[name][1] for name in names):
            callstep.add_handler(other := callstep.fauxqs.queue("other"))
        contestants = {name: partial(run, TROUBLES[name][1]) for name in names}
        contestants["usual"] = partial(callstep.run, plan.many)
        series = interleaved(contestants, plan.slow_repeats, warm_ups=[contestants["usual"]])
    for name in names:
        words, _, at_least = TROUBLES[name]
        report.timing("many", f"Callstep, {words}", series[name])
        report.rates(f"many: rate with {words}", series[name], series["usual"], at_least)


def growth(report, plan, shape):
    """Short runs surround the long one. Every run is its pipeline's first, so it compiles it."""
    label = {"foreach": "ForEach", "chain": "chain"}[shape]
    short, long = plan.short, 10 * plan.short
    series = {short: Series(), long: Series()}
    with Callstep() as callstep:
        callstep.run(Workload("warm-up", shape, 20))
        for number, size in enumerate([short, long, short]):
            series[size].samples.append(callstep.run(Workload(f"run{number}", shape, size)))
        peak = _peak_megabytes(callstep.workers[0])
    for size in series:
        report.timing(f"{label} of {size:,}", callstep.name, series[size])
    slower, faster = series[long].seconds, series[short].seconds
    what, detail = f"{label} of {long:,}", f"{slower:.2f} s against {faster:.2f} s"
    report.at_most(f"{what}: time against {short:,}", slower / faster, 12, "x", detail)
    report.at_most(f"{what}: the worker's peak memory", peak, 300, " MB")


def _peak_megabytes(process):
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6

"""Callstep against itself: with a second worker, with a slower SQS, and at ten times the size."""

import re
from functools import partial
from pathlib import Path

from .measuring import Series, interleaved
from .on_callstep import Callstep
from .workloads import Workload, WrongResult

LATENCY_MILLISECONDS = 10
SLOW_MILLISECONDS = 2000
UNHINDERED = 0.8  # The rest allows for noise, and for the CPU that the trouble itself takes.


def second_worker(report, plan):
    with Callstep() as one, Callstep(workers=2) as two:
        for workload in (plan.many, plan.fan):
            contestants = {1: partial(one.run, workload), 2: partial(two.run, workload)}
            series = interleaved(contestants, plan.slow_repeats)
            report.timing(workload.name, "Callstep, two workers", series[2])
            what = f"{workload.name}: rate with a second worker"
            report.rates(what, series[2], series[1], at_least=0.85)


def _with_trouble(report, plan, name, at_least, **trouble):
    def troubled():
        with callstep.fauxqs.troubled(**trouble):
            return callstep.run(plan.many)

    with Callstep() as callstep:
        contestants = {"usual": partial(callstep.run, plan.many), "troubled": troubled}
        series = interleaved(contestants, plan.slow_repeats)
    report.timing("many", f"Callstep, {name}", series["troubled"])
    report.rates(f"many: rate with {name}", series["troubled"], series["usual"], at_least)


def partial_batches(report, plan):
    _with_trouble(report, plan, "partial batches", UNHINDERED, partial=True)


def latency(report, plan):
    name = f"{LATENCY_MILLISECONDS} ms on each SQS call"
    _with_trouble(report, plan, name, 0.5, milliseconds=LATENCY_MILLISECONDS)


def slow_queue(report, plan):
    # At full size, more requests than a worker holds for one queue.
    backlog = Workload("backlog", "chain", 1, 3 * plan.many.executions)

    def beside(**trouble):
        with callstep.fauxqs.troubled(queue="troubled", **trouble):
            stuck = callstep.start(backlog, queue)
            sample = callstep.run(plan.many)
            if all(execution.status == "Succeeded" for execution in stuck):
                raise WrongResult("The troubled queue's backlog did not outlast the healthy one's.")
        callstep.finish(stuck)
        callstep.check(backlog, stuck)
        return sample

    with Callstep() as callstep:
        queue = callstep.fauxqs.queue("troubled")
        callstep.add_handler(queue)
        contestants = {
            "alone": partial(callstep.run, plan.many),
            "slow": partial(beside, milliseconds=SLOW_MILLISECONDS),
            "throttled": partial(beside, throttled=True),
        }
        series = interleaved(contestants, plan.slow_repeats)
    for kind in ("slow", "throttled"):
        what = f"many: rate beside a {kind} queue"
        report.rates(what, series[kind], series["alone"], at_least=UNHINDERED)


def growth(report, plan, shape, rounds):
    """Short runs surround each long one. Every run is its pipeline's first, so it compiles it."""
    label = {"foreach": "ForEach", "chain": "chain"}[shape]
    short, long = plan.short, 10 * plan.short
    series = {short: Series(), long: Series()}
    with Callstep() as callstep:
        callstep.run(Workload("warm-up", shape, 20))
        for number, size in enumerate([short, *[long, short] * rounds]):
            series[size].samples.append(callstep.run(Workload(f"run{number}", shape, size)))
        peak = _peak_megabytes(callstep.workers[0])
    for size in series:
        report.timing(f"{label} of {size:,}", callstep.name, series[size])
    slower, faster = series[long].seconds, series[short].seconds
    what, detail = f"{label} of {long:,}", f"{slower:.2f} s against {faster:.2f} s"
    report.at_most(f"{what}: time against {short:,}", slower / faster, 12, "x", detail)
    report.at_most(f"{what}: the worker's peak memory", peak, 300, " MB")


def long_foreach(report, plan):
    growth(report, plan, "foreach", min(plan.slow_repeats, 2))


def long_chain(report, plan):
    growth(report, plan, "chain", 1)  # One run takes about a minute, which evens out the noise.


def _peak_megabytes(process):
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6

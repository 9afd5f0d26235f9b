"""many, fan and chain, side by side."""

from contextlib import ExitStack
from functools import partial

from .measuring import interleaved, say
from .on_callstep import Callstep, CallstepOnProcesses
from .on_celery import CeleryCanvas
from .on_dbos import Dbos
from .on_floor import Floor, PackedFloor
from .on_restate import Restate
from .profiles import profiled
from .workloads import QUICK

SYSTEMS = {
    "callstep": Callstep,
    "processes": CallstepOnProcesses,
    "restate": Restate,
    "dbos": Dbos,
    "celery": CeleryCanvas,
    "floor": Floor,
    "packed-floor": PackedFloor,
}
# Callstep's rate as a multiple of the peer's.
TARGETS = {
    "many": {Restate: 1.5, Dbos: 10},
    "fan": {Restate: 0.7},
    "chain": {Restate: 0.7},
}
MOST_SQS_CALLS = 0.5


def race(report, plan, names, kinds):
    with ExitStack() as exits:
        say("Starting the systems.")
        systems = {kind: exits.enter_context(kind()) for kind in dict.fromkeys(kinds)}
        for system in systems.values():
            report.versions.update(system.versions())
        for name in names:
            say(f"Running {name}.")
            workload = getattr(plan, name)
            contestants = {kind: partial(system.run, workload) for kind, system in systems.items()}
            repeats = {kind: plan.slow_repeats if kind.is_slow else plan.repeats for kind in kinds}
            small = getattr(QUICK, name)
            warm_ups = [
                partial(it.run, small if it.is_slow else workload) for it in systems.values()
            ]
            series = interleaved(contestants, repeats, warm_ups)
            for kind, system in systems.items():
                report.timing(name, kind.name, series[kind])
                if isinstance(system, Callstep):
                    with profiled(report, plan, f"{name}-{system.pool}", system):
                        for _ in range(plan.repeats if plan.profiles else 0):
                            system.run(workload)
            if Callstep in series:
                _compare(report, name, series.pop(Callstep), series)


def _compare(report, name, ours, others):
    for kind, theirs in others.items():
        if kind is CallstepOnProcesses:
            report.rates(f"{name}: rate of the process pool against threads", theirs, ours, None)
        else:
            report.rates(f"{name}: rate against {kind.name}", ours, theirs, TARGETS[name].get(kind))
    if name == "many":
        calls = sum(ours.per_step("calls").values())
        report.at_most("many: SQS calls a step, the handler's included", calls, MOST_SQS_CALLS, "")

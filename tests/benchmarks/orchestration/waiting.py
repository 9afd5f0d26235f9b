"""What executions and schedules cost while they only wait."""

import time
from datetime import UTC, datetime, timedelta

import redis
from click.testing import CliRunner

from callstep import Pipeline, PipelineSchedule, WaitStep
from callstep.cli import main
from tests.support.processes import eventually

from .copies import add_copies, name_of
from .measuring import DEADLINE_SECONDS, interleaved, timed
from .on_callstep import Callstep
from .workloads import Workload, WrongResult

FEW = 100
_THREE_STEPS = Workload("waiting", "chain", 3)


def waiting(report, plan):
    with Callstep(handlers=False) as few, Callstep(handlers=False) as crowded:
        _fill(few, FEW)
        size = _fill(crowded, plan.waiting)
        what = f"{plan.waiting:,} waiting"
        idle = _idle(crowded, plan.idle_seconds)
        report.at_most(f"{what}: an idle worker's CPU", 100 * idle["worker"], 2, "% of a core")
        report.figure(f"{what}: Redis's CPU meanwhile", f"{100 * idle['Redis']:.2f}% of a core")
        report.figure(f"{what}: an idle worker's SQS calls", f"{idle['calls']:.2f} a second")
        report.at_most(f"{what}: Redis memory for each", size / 1000, 4, " KB")
        for command in ("list", "show"):
            contestants = {system: _command(system, command) for system in (few, crowded)}
            series = interleaved(contestants, 6 * plan.repeats)
            slower, faster = series[crowded].seconds, series[few].seconds
            detail = f"{1000 * slower:.1f} ms against {1000 * faster:.1f} ms, without start-up"
            report.at_most(f"{what}: `{command}` against {FEW}", slower / faster, 2, "x", detail)


def idle_schedules(report, plan):
    with Callstep(handlers=False) as callstep:
        time.sleep(plan.idle_seconds)  # A worker reports itself before it has finished starting.
        without = _idle(callstep, plan.idle_seconds)
        hour = (datetime.now(UTC) + timedelta(hours=12)).hour
        for number in range(plan.schedules):
            _schedule(callstep, f"nightly-{number}", cron=f"{number % 60} {hour} * * *")
        idle = _idle(callstep, plan.idle_seconds)
        # A worker that ignored schedules would be cheap too.
        _schedule(callstep, "due", rate=(1, "day"))
        eventually(lambda: callstep.client.executions("due"), what="a due schedule to fire")
        if (started := callstep.store.executions.count()) != 1:
            raise WrongResult(f"One schedule was due, and {started} executions started.")
    what, none = f"{plan.schedules:,} idle schedules", f"{100 * without['worker']:.2f}% with none"
    report.at_most(f"{what}: a worker's CPU", 100 * idle["worker"], 2, "% of a core", none)
    redis_cpu = f"{100 * idle['Redis']:.2f}% of a core ({100 * without['Redis']:.2f}% with none)"
    report.figure(f"{what}: Redis's CPU meanwhile", redis_cpu)


def _schedule(callstep, name, **when):
    steps, schedules = [WaitStep("work", "1s")], [PipelineSchedule(**when)]
    callstep.client.upsert(Pipeline(name, steps=steps, schedules=schedules))


def _fill(callstep, count):
    """Start one execution and copy it, and give the bytes that Redis took for each."""
    [execution], store = callstep.start(_THREE_STEPS), callstep.store
    eventually(lambda: not any(store.outbox.depths().values()), what="its request to be sent")
    [((id, step), _)] = store.executions.waiting(1)
    token = store.executions.read(id, [step])[1][step].open_attempt.token
    with redis.Redis.from_url(callstep.redis.url) as server:
        before = server.info("memory")["used_memory"]
        server.config_set("appendonly", "no")
        add_copies(server, callstep.redis.port, id, token, count - 1)
        server.config_set("appendonly", "yes")
        eventually(lambda: _is_logging(server.info("persistence")), DEADLINE_SECONDS)
        used = server.info("memory")["used_memory"] - before
    # A copy must be as good as the original: it takes its reply, and goes on to its next step.
    copy = callstep.client.execution(name_of(count - 1, execution.id))
    callstep.client.succeed(name_of(count - 1, token), {"value": 1})
    eventually(lambda: callstep.fauxqs.depths()["requests"] == 2, what="a copy's second request")
    counts = store.executions.count(), store.executions.count_waiting()
    if counts != (count, count) or copy.outputs(step) != {"value": 1}:
        raise WrongResult(f"There are {counts} executions and waiting steps, and not {count}.")
    return used / count


def _is_logging(info):
    return not (info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"])


def _idle(callstep, seconds):
    """For one second of doing nothing: each role's CPU, and the SQS calls."""
    calls = callstep.fauxqs.calls()
    with timed(1, callstep.processes) as sample:
        time.sleep(seconds)
    totals = {**sample.cpu, "calls": (callstep.fauxqs.calls() - calls).total()}
    return {name: total / seconds for name, total in totals.items()}


def _command(callstep, name):
    """The command runs in this process, since Python's start would hide any difference."""
    newest = callstep.client.executions(limit=1)[0].id
    words = [name, newest] if name == "show" else [name]

    def run():
        with timed(1, []) as sample:
            result = CliRunner().invoke(main, words, env=callstep.env, catch_exceptions=False)
        if result.exit_code or newest not in result.stdout:
            raise WrongResult(f"`callstep {name}` did not print {newest}:\n{result.output}")
        return sample

    return run

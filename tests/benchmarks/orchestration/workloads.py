"""What every system is asked to do. Each step adds one to an integer."""

from pathlib import Path

import attrs


class WrongResult(Exception):
    pass


@attrs.frozen
class Workload:
    """`executions` at once, each of `size` steps: in a row ("chain"), or side by side and then
    summed ("fan", and "foreach" where the steps come from a list at run time)."""

    name: str
    shape: str
    size: int
    executions: int = 1

    @property
    def steps(self):
        return self.executions * (self.size if self.shape == "chain" else self.size + 1)

    def check(self, system, results):
        """Chain number n starts from n, so that one execution cannot pass with another's value."""
        if self.shape == "chain":
            expected = [start + self.size for start in range(self.executions)]
        else:
            expected = [sum(range(1, self.size + 1))] * self.executions
        if results != expected:
            raise WrongResult(f"{system} gave {results} for {self.name}, and not {expected}.")


@attrs.frozen(kw_only=True)
class Plan:
    repeats: int
    slow_repeats: int  # for the slowest peers, and for what measures Callstep alone
    many: Workload
    fan: Workload
    chain: Workload
    short: int  # the length of a ForEach or a chain that is also run at ten times this
    waiting: int
    schedules: int
    idle_seconds: int
    http_replies: int
    profiles: Path | None = None  # the folder for them, if they are wanted


FULL = Plan(
    repeats=5,
    slow_repeats=3,
    many=Workload("many", "chain", 10, executions=200),
    fan=Workload("fan", "fan", 1000),
    chain=Workload("chain", "chain", 100),
    short=1000,
    waiting=1_000_000,
    schedules=10_000,
    idle_seconds=10,
    http_replies=1000,
)
QUICK = Plan(
    repeats=1,
    slow_repeats=1,
    many=Workload("many", "chain", 10, executions=20),
    fan=Workload("fan", "fan", 100),
    chain=Workload("chain", "chain", 20),
    short=30,
    waiting=1000,
    schedules=200,
    idle_seconds=2,
    http_replies=100,
)

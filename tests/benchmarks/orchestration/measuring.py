"""Timing a system, and taking turns so that noise hits every contestant alike."""

import sys
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from statistics import median

import attrs
import psutil

DEADLINE_SECONDS = 600
_BEGAN = time.monotonic()


def say(text):
    print(f"{time.monotonic() - _BEGAN:4.0f} s  {text}", file=sys.stderr, flush=True)


def cpu_seconds(pid):
    """Of a process and its descendants, living or ended."""
    root, total = psutil.Process(pid), 0.0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess, OSError):
            used = process.cpu_times()
            # Linux's id for a process's CPU clock, which is finer than `used`'s ticks of 10 ms.
            own = time.clock_gettime(~process.pid << 3 | 2)
            total += own + used.children_user + used.children_system
    return total


def cpu_by_role(processes):
    used = Counter()
    for role, process in processes:
        used[role] += cpu_seconds(process.popen.pid)
    return used


@attrs.define
class Sample:
    steps: int
    seconds: float = 0.0
    cpu: Counter = attrs.Factory(Counter)  # seconds, by role
    calls: Counter = attrs.Factory(Counter)  # to SQS, by operation


@contextmanager
def timed(steps, processes):
    """Time the block, in which this process is the client. `processes` are (role, Process)."""
    sample, before = Sample(steps), cpu_by_role(processes)
    began, own = time.perf_counter(), time.process_time()
    yield sample
    sample.seconds, own = time.perf_counter() - began, time.process_time() - own
    sample.cpu = cpu_by_role(processes) - before + Counter(client=own)


@attrs.frozen
class Series:
    """Repeats of one measurement."""

    samples: list[Sample] = attrs.Factory(list)

    @property
    def seconds(self):
        return median(sample.seconds for sample in self.samples)

    @property
    def rate(self):
        return self.samples[0].steps / self.seconds

    def per_step(self, field):
        """The mean over all repeats."""
        total = sum((getattr(sample, field) for sample in self.samples), Counter())
        steps = sum(sample.steps for sample in self.samples)
        return {key: amount / steps for key, amount in total.items()}


def interleaved(contestants, repeats, warm_ups=None):
    """Call each of {name: function giving a Sample} once to warm up, and then in turns.

    `repeats` is one number, or a number for each name. `warm_ups` replace the first calls.
    """
    series, order = defaultdict(Series), list(contestants)
    repeats = repeats if isinstance(repeats, dict) else dict.fromkeys(order, repeats)
    for warm_up in contestants.values() if warm_ups is None else warm_ups:
        warm_up()
    for turn in range(max(repeats.values())):
        for name in [name for name in order if turn < repeats[name]]:
            series[name].samples.append(contestants[name]())
        order = [*order[1:], order[0]]
    return dict(series)

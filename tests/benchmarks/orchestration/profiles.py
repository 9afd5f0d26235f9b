"""Where Callstep's processes spend the time that they hold the GIL, as py-spy samples it."""

import re
import signal
from collections import Counter
from contextlib import ExitStack, contextmanager

from tests.support.processes import Process

from . import installing

ROLES = ("worker", "handler", "server")
_FLAGS = ["--gil", "--nonblocking", "--function", "--rate=250", "--format=raw"]
_ROWS = 30


def py_spy(output):
    """The command, but for what it is to watch. It writes a line for each stack, with its count."""
    output.parent.mkdir(parents=True, exist_ok=True)
    output.unlink(missing_ok=True)
    program = installing.python_with("py-spy").with_name("py-spy")
    return [program, "record", *_FLAGS, "--output", output]


@contextmanager
def profiled(report, plan, name, system):
    """Profile the block, if the plan asks for it. That slows it, so its time is no result."""
    with ExitStack() as exits:
        spies = {}
        for role, process in system.processes if plan.profiles else ():
            if role in ROLES:
                output = plan.profiles / f"{name}-{role}.txt"
                command = [*py_spy(output), "--pid", process.popen.pid]
                spy = Process(command, system.folder / f"{output.stem}.log")
                spies[output] = exits.enter_context(spy).await_log("Sampling")
        yield
        for output, spy in spies.items():
            spy.popen.send_signal(signal.SIGINT)
            spy.popen.wait()
            summarize(report, output)


def summarize(report, output):
    own, with_calls = Counter(), Counter()
    for line in output.read_text(errors="replace").splitlines():
        stack, _, count = line.rpartition(" ")
        frames = re.sub(r":\d+\)", ")", stack).split(";")
        own[frames[-1]] += int(count)
        with_calls.update(dict.fromkeys(frames, int(count)))
    samples = own.total()
    ours = Counter({frame: n for frame, n in with_calls.items() if "(callstep/" in frame})
    columns = [
        [f"{count / samples:6.1%} {frame}" for frame, count in counts.most_common(_ROWS)]
        for counts in (ours, own)
    ]
    heading = [f"{output}: {samples:,} samples, with what each calls", "In the function itself"]
    report.profile(heading, list(zip(*columns, strict=False)))

"""What the contestants share: a folder, and processes that end with the `with` block."""

import json
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support.processes import Process

from .measuring import DEADLINE_SECONDS, timed


class System:
    """A subclass has a `name`, starts its processes in `open` and gives a Sample from `run`."""

    is_slow = False  # If so, it is run fewer times, and warms up on less work.

    @staticmethod
    def install():
        """Fetch what it needs, while there is still a network."""

    def versions(self):
        return {}

    def __enter__(self):
        with ExitStack() as self.exits:
            folder = tempfile.TemporaryDirectory(prefix="callstep-bench-")
            self.folder, self.processes = Path(self.exits.enter_context(folder)), []
            self.open()
            self.exits = self.exits.pop_all()
        return self

    def __exit__(self, _type, error, _traceback):
        if isinstance(error, Exception):
            for role, process in self.processes:
                error.add_note(f"--- The end of {self.name}'s {role} log\n{process.log()[-1000:]}")
        self.exits.close()

    def keep(self, role, process):
        self.processes.append((role, self.exits.enter_context(process)))
        return process

    def spawn(self, role, command, env=None):
        log = self.folder / f"{role}-{len(self.processes)}.log"
        return self.keep(role, Process(command, log, env))

    def connect(self, app, port):
        """Connect to a program that answers a line of [shape, size, starts] with the results."""
        app.await_log("Listening")
        connection = socket.create_connection(("127.0.0.1", port), DEADLINE_SECONDS)
        return self.exits.enter_context(self.exits.enter_context(connection).makefile("rw"))

    def run_on(self, apps, workload):
        """Share the executions among such programs."""
        results, count = [None] * workload.executions, len(apps)
        with timed(workload.steps, self.processes) as sample:
            for number, app in enumerate(apps):
                starts = list(range(number, workload.executions, count))
                print(json.dumps([workload.shape, workload.size, starts]), file=app, flush=True)
            for number, app in enumerate(apps):
                results[number::count] = json.loads(app.readline())
        workload.check(self.name, results)
        return sample

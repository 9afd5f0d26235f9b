"""DBOS on Postgres, with the work done in an outside handler process."""

import os
import pwd
import signal
import subprocess

from tests.support.processes import Process, free_port

from . import installing
from .system import System

# One process is held to one core by the GIL, so two share the executions, each with a handler.
APPS = 2


class Postgres(Process):
    """fsync and synchronous_commit stay on, which is what `appendfsync always` is to Redis."""

    def __init__(self, folder):
        programs, data, port = installing.postgres(), folder / "postgres", free_port()
        self.url = f"postgresql+psycopg://bench@127.0.0.1:{port}/postgres"
        as_user = []
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            ids = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
            as_user = [installing.program("setpriv", "to run Postgres as nobody"), *ids]
        create = [programs / "initdb", data, "--username=bench", "--auth=trust", "--no-sync"]
        create += ["--encoding=UTF8", "--locale=C"]
        subprocess.run([*as_user, *create], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        settings = ["--listen_addresses=127.0.0.1", "--unix_socket_directories=", f"--port={port}"]
        # All data stays in memory, and no statement is long enough to repay compiling it.
        settings += ["--shared_buffers=512MB", "--jit=off"]
        command = [*as_user, programs / "postgres", "-D", data, *settings]
        super().__init__(command, folder / "postgres.log")

    def kill(self):
        # Its children leave the process group, and only Postgres itself frees its shared memory.
        self.popen.send_signal(signal.SIGQUIT)
        self.popen.wait()


class Dbos(System):
    name, is_slow = "DBOS", True

    @staticmethod
    def install():
        installing.postgres()
        installing.python_with("dbos")

    def open(self):
        postgres = self.keep("Postgres", Postgres(self.folder))
        postgres.await_log("ready to accept connections")
        self._apps = [self._start_app(postgres.url) for _ in range(APPS)]

    def _start_app(self, url):
        script = [installing.python_with("dbos"), installing.HERE / "dbos_app.py"]
        handler_port = free_port()
        self.spawn("handler", [*script, "handle", url, handler_port]).await_log("Listening")
        port = free_port()
        app = self.spawn("worker", [*script, "orchestrate", url, port, handler_port])
        return self.connect(app, port)

    def versions(self):
        dbos = installing.version_in(installing.python_with("dbos"), "dbos")
        postgres = installing.output(installing.postgres() / "postgres", "--version").split()[2]
        return {"DBOS": f"{dbos} on Postgres {postgres}, synchronous_commit on"}

    def run(self, workload):
        return self.run_on(self._apps, workload)

"""One child of the pool, as its parent sees it: its start, its output and its end."""

import codecs
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from typing import IO

from cachetools import FIFOCache

from callstep.handlers.child_messages import ChildSetup
from callstep.handlers.job_log import JobLog
from callstep.handlers.secret_masks import MaskedStream

_CHUNK = 64 * 1024
_MOST_CHUNKS = 32  # in one drain, since something may write without end
# A shell, as a thread in the child would need the GIL. Its input ends when the parent dies.
_GUARD = 'read _ || { kill -s KILL -- "-$0"; rm -rf -- "$1"; }'


class _Output:
    """Passes one of a child's streams on to our own in whole lines, and to its job's log."""

    def __init__(self, pipe: IO[bytes], name: str) -> None:
        self.pipe, self._name, self._unfinished = pipe, name, ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._mask = MaskedStream()

    def read(self, log: JobLog | None) -> bool:
        """Read what is there, and say whether the stream is still open."""
        chunk = os.read(self.pipe.fileno(), _CHUNK)
        text = self._decoder.decode(chunk, final=not chunk)
        if log:
            log.write(text, self._name)
        text = self._unfinished + self._mask.add(text) + ("" if chunk else self._mask.rest())
        end = len(text) if len(text) > _CHUNK else max(text.rfind("\n"), text.rfind("\r")) + 1
        self._unfinished = text[end:]
        self._echo(text[:end])
        return bool(chunk)

    def end_line(self) -> None:
        if self._unfinished:
            self._echo(self._unfinished + "\n")
            self._unfinished = ""

    def _echo(self, text: str) -> None:
        with suppress(OSError, ValueError):  # Our own stream is closed, or cannot encode it.
            stream = getattr(sys, self._name)
            stream.write(text)
            stream.flush()


class ChildProcess:
    """A new interpreter in a process group of its own. It is not forked, so threads and CUDA in
    the parent do it no harm. One thread uses it at a time, but any may call `kill`.
    """

    def __init__(self, setup: ChildSetup) -> None:
        self.is_ready = False  # whether it has loaded the handlers
        self.jobs_done = 0
        # What those jobs left running may print their live tokens into a later job's log.
        self.deferred_tokens = FIFOCache[str, bool](10_000)
        self._killing, self._is_killed = threading.Lock(), False
        with ExitStack() as exits, ExitStack() as theirs:
            (self.jobs, their_jobs), (their_stops, self.stops) = Pipe(), Pipe(duplex=False)
            for ours, other in ((self.jobs, their_jobs), (self.stops, their_stops)):
                exits.enter_context(ours)
                theirs.enter_context(other)
            # A job that is killed cannot remove its own downloads.
            scratch = tempfile.mkdtemp(prefix="callstep-child-")
            exits.callback(shutil.rmtree, scratch, ignore_errors=True)
            numbers = [their_jobs.fileno(), their_stops.fileno()]
            self._process = exits.enter_context(
                subprocess.Popen(
                    [sys.executable, "-P", "-m", "callstep.handlers.child", *map(str, numbers)],
                    cwd=setup.directory,
                    env={"PYTHONUNBUFFERED": "1", **setup.environment},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    pass_fds=numbers,
                    start_new_session=True,
                )
            )
            exits.callback(self.kill)
            guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, str(self._process.pid), scratch],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            exits.enter_context(guard)
            exits.callback(guard.kill)
            self._unsent: tuple[str, ChildSetup] | None = scratch, setup
            self._exits = exits.pop_all()
        assert self._process.stdout
        assert self._process.stderr
        outputs = _Output(self._process.stdout, "stdout"), _Output(self._process.stderr, "stderr")
        self._outputs = {each.pipe.fileno(): each for each in outputs}
        self._any, self._any_output = select.poll(), select.poll()
        self._any.register(self.jobs, select.POLLIN)
        for number in self._outputs:
            self._any.register(number, select.POLLIN)
            self._any_output.register(number, select.POLLIN)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send_setup(self) -> None:
        """Have it load the handlers, once. With much code, this waits for its Python to start."""
        unsent, self._unsent = self._unsent, None
        if unsent:
            self.jobs.send(unsent)

    def wait_for_message(self, seconds: float, log: JobLog | None) -> bool:
        """Read its output meanwhile. Say whether `jobs` can be read, which may be at its end."""
        ready = [number for number, _ in self._any.poll(seconds * 1000)]
        self._read(ready, log)
        return self.jobs.fileno() in ready

    def drain(self, log: JobLog | None = None) -> None:
        """Read all that it has written so far."""
        for _ in range(_MOST_CHUNKS):
            if not (ready := self._any_output.poll(0)):
                break
            self._read([number for number, _ in ready], log)
        for output in self._outputs.values():
            output.end_line()

    def kill(self) -> None:
        """Kill its whole group, once: later the number may be another's."""
        with self._killing:
            if not self._is_killed:
                self._is_killed = True
                # macOS answers EPERM for a group in which only zombies are left.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)

    def ask_to_exit(self) -> None:
        self.jobs.close()

    def close(self, patience: float = 0, log: JobLog | None = None) -> int:
        """End it and all that it has started, and give its exit status."""
        self.ask_to_exit()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self.kill()
        status = self._process.wait()
        self.drain(log)
        self._exits.close()
        return status

    def _read(self, ready: list[int], log: JobLog | None) -> None:
        for number in ready:
            if number in self._outputs and not self._outputs[number].read(log):
                self._any.unregister(number)
                self._any_output.unregister(number)

"""Follows docs/tutorial.md: saves its files, makes its edits and runs its commands."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

TUTORIAL = Path(__file__).parent.parent / "docs/tutorial.md"
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
VARYING = re.compile(
    r"(?<=Execution )\w{12}|\b[\d.]+ ?m?s\b|\d{4}-\d\d-\d\dT\S+|(?<=127\.0\.0\.1:)\d+"
)


def comparable_lines(text):
    """Give the lines without their ids, durations, times, ports and padding."""
    return [" ".join(VARYING.sub("*", line).split()) for line in text.splitlines() if line != "…"]


def apply_diff(path, diff):
    lines = diff.splitlines(keepends=True)
    old = "".join(line[1:] for line in lines if line[0] != "+")
    new = "".join(line[1:] for line in lines if line[0] != "-")
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def run(command, shown):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    printed = done.stdout + done.stderr
    assert done.returncode == (1 if "Failed after" in shown else 0), printed
    assert set(comparable_lines(shown)) <= set(comparable_lines(printed)), printed


@contextmanager
def left_running(command, shown):
    arguments = [*command.split(), "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert comparable_lines(server.stdout.readline()) == comparable_lines(shown)
            yield
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate()


def test_each_command_of_the_tutorial_prints_what_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with ExitStack() as servers:
        for language, name, text in BLOCK.findall(TUTORIAL.read_text(encoding="utf-8")):
            if language == "diff":
                apply_diff(tmp_path / name, text)
            elif name:
                (tmp_path / name).write_text(text)
            elif language == "console":
                for command, shown in COMMAND.findall(text):
                    if command.startswith("callstep dev"):
                        servers.enter_context(left_running(command, shown))
                    else:
                        run(command, shown)
    assert (tmp_path / "report-2025-03-02.txt").read_text() == "Revenue: 18.75\n"

"""What the benchmark needs beyond Callstep, kept under .tools/bench for the next run."""

import json
import shutil
import subprocess
import sys
import venv
from pathlib import Path

from .measuring import say

HERE = Path(__file__).parent
TOOLS = (HERE.parents[2] / ".tools" / "bench").resolve()
PACKAGES = {"fauxqs": "1.9", "@restatedev/restate-server": "1.8"}
REQUIREMENTS = {
    "dbos": ["dbos==3.9.*"],
    "floor": ["redis[hiredis]", "uvloop"],
    "py-spy": ["py-spy"],
    "restate": ["restate-sdk==1.5.*", "aiohttp", "granian==2.*", "uvloop"],
    "sagemaker": ["sagemaker>=2.257,<3"],
}


def program(name, purpose):
    return shutil.which(name) or sys.exit(f"The benchmark needs {name} on PATH, {purpose}.")


def fauxqs():
    """The folder of the npm package."""
    return _node_modules() / "fauxqs"


def restate_server():
    [binary] = _node_modules().glob("@restatedev/restate-server-linux-*/bin/restate-server")
    return binary


def _node_modules():
    wanted, stamp = json.dumps({"dependencies": PACKAGES}), TOOLS / "installed.json"
    if not stamp.exists() or stamp.read_text() != wanted:
        say(f"Installing {' and '.join(PACKAGES)}.")
        TOOLS.mkdir(parents=True, exist_ok=True)
        (TOOLS / "package.json").write_text(wanted)
        flags = ["--silent", "--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts"]
        npm = program("npm", "to install fauxqs and Restate")
        subprocess.run([npm, "install", *flags], cwd=TOOLS, check=True)
        stamp.write_text(wanted)
    return TOOLS / "node_modules"


def python_with(name):
    """The interpreter of an environment that holds only the requirements of this name."""
    folder, wanted = TOOLS / name, " ".join(REQUIREMENTS[name])
    python, stamp = folder / "bin" / "python", folder / "requirement.txt"
    if not stamp.exists() or stamp.read_text() != wanted:
        say(f"Installing {wanted}.")
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, *REQUIREMENTS[name]], check=True)
        stamp.write_text(wanted)
    return python


def version_in(python, package):
    code = f"from importlib.metadata import version; print(version({package!r}))"
    return output(python, "-c", code)


def postgres():
    """The folder of Postgres's programs."""
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(debian, key=lambda path: float(path.parents[1].name), default=None)
    if found := shutil.which("initdb") or newest:
        return Path(found).resolve().parent
    prefix = TOOLS / "postgres"
    if not (prefix / "bin" / "initdb").exists():
        conda = program("micromamba", "to install Postgres, or else Postgres's initdb")
        say("Installing Postgres from conda-forge.")
        channel = ["--override-channels", "-c", "conda-forge"]
        subprocess.run([conda, "create", "-qy", "-p", prefix, *channel, "postgresql"], check=True)
    return prefix / "bin"


def output(*command):
    return subprocess.check_output(command, text=True).strip()

"""Start-up times. Each is a whole process, so the interpreter's own start counts for both sides."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from . import installing
from .measuring import interleaved, timed

_QUIET_SDK = {
    "SAGEMAKER_USER_CONFIG_OVERRIDE": str(installing.HERE.parents[1] / "sdk" / "sagemaker.yaml"),
    "SAGEMAKER_SUPPRESS_V2_WARNING": "1",
}


def import_times(report, plan):
    sdk = installing.python_with("sagemaker")
    report.versions["SageMaker SDK"] = installing.version_in(sdk, "sagemaker")
    commands = {
        "import sagemaker": [sdk, "-c", "import sagemaker"],
        "import callstep": [sys.executable, "-c", "import callstep"],
        "callstep --help": [Path(sys.executable).with_name("callstep"), "--help"],
        # An import could look quick by putting its work off until a name is used.
        "from callstep import Pipeline": [sys.executable, "-c", "from callstep import Pipeline"],
    }
    contestants = {name: partial(_run, command) for name, command in commands.items()}
    series = interleaved(contestants, plan.slow_repeats)
    theirs = series["import sagemaker"].seconds
    for name in list(commands)[1:]:
        what, ours = f"`{name}` against `import sagemaker`", series[name].seconds
        detail = f"{1000 * ours:,.0f} ms against {1000 * theirs:,.0f} ms"
        if name.startswith("from"):
            report.figure(what, f"{ours / theirs:.3g}x ({detail})")
        else:
            report.at_most(what, ours / theirs, 0.1, "x", detail)


def _run(command):
    env = os.environ | _QUIET_SDK
    with timed(1, []) as sample:
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
    return sample

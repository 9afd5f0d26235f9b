"""The nightly example, run as its README says."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import CALLSTEP

EXAMPLE = Path(__file__).parents[2] / "examples" / "nightly"


@pytest.fixture
def run(tmp_path):
    left_by_a_run = shutil.ignore_patterns(".callstep", "serving")
    folder = shutil.copytree(EXAMPLE, tmp_path / "nightly", ignore=left_by_a_run)
    return lambda *command: subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.timeout(900)
def test_its_own_tests_pass(run, tmp_path):
    ran = run(sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'tmp'}")
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_a_night_whose_trials_all_fail_writes_an_alert(run, tmp_path):
    run(*CALLSTEP, "pool", "set", "training", "2").check_returncode()
    ran = run(*CALLSTEP, "run", "nightly.py", "-p", 'Grid=[{"days": 5000, "ridge": 1}]')
    assert ran.returncode == 1, ran.stdout + ran.stderr
    alert = (tmp_path / "nightly" / "serving" / "alerts.log").read_text()
    assert "with no model in service" in alert
    assert "This needs 5058 days of history" in alert

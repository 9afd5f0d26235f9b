"""What holds for every test: no real AWS, no Callstep settings from the shell, fixed seeds."""

import functools
import gc
import os
import signal
from unittest.mock import patch

import botocore.session
import pytest
from hypothesis import settings

for name in [name for name in os.environ if name.startswith(("AWS_", "CALLSTEP_"))]:
    del os.environ[name]

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    # A call that no test redirected or mocked meets a closed port.
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    # XGBoost's idle threads would otherwise spin, on cores that the other tests need.
    OMP_WAIT_POLICY="passive",
)

# A shell starts a background job with Ctrl-C ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["tests.support.loopback", "tests.support.aws", "tests.support.stores"]
collect_ignore = ["servers"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Otherwise each boto3 session parses AWS's service models anew, which takes most of a short test.
botocore.session.create_loader = functools.cache(botocore.session.create_loader)


def pytest_xdist_auto_num_workers():
    """Use more processes than cores, since many tests wait for a timeout or another process."""
    return os.cpu_count() + 2


def pytest_collection_finish():
    """Spare the garbage collector all that the test files have imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def forget_registered_stores():
    with patch.dict("callstep.artifacts.registry._registered"):
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_logreport(report):
    # Some tests log text that is not valid Unicode, and xdist cannot send that.
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]

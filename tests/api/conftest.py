from contextlib import ExitStack

import attrs
import pytest

from callstep.core.committer import Committer
from callstep.local.http_server import serving
from callstep.server import create_app
from callstep.settings import Settings
from callstep.store import open_store
from tests.api.support import Clock, sagemaker


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def serve(store, store_settings, clock):
    """Starts a server on the test's store, and gives its URL."""

    def serve(access=None, **settings):
        committer = Committer(store, attrs.evolve(store_settings, **settings), clock)
        return exits.enter_context(serving(create_app(committer, access), 0))

    with ExitStack() as exits:
        yield serve


@pytest.fixture
def api(serve):
    return sagemaker(serve())


@pytest.fixture
def lone_committer(tmp_path):
    """For behaviour that is the same on either store."""
    store = open_store(f"sqlite:///{tmp_path}/store.db")
    yield Committer(store, Settings())
    store.close()

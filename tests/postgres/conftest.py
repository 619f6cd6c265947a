import pytest

import hropedb
from hropedb.versioning import shortcuts
from tests.backends.postgres import empty_store
from tests.postgres.proxy import Proxy


@pytest.fixture
def url(tmp_path):
    with empty_store(tmp_path) as location:
        yield location


@pytest.fixture
def one(url):
    with hropedb.connect(url) as database:
        yield database


@pytest.fixture
def other(url):
    """As on another server: it shares no cache and no connection with `one`."""
    with hropedb.connect(url) as database:
        yield database


@pytest.fixture
def proxy(url, monkeypatch):
    monkeypatch.setattr(shortcuts, "_SAMPLED_BELOW", "")  # one commit in 128 would take more trips
    with Proxy(url) as running:
        yield running

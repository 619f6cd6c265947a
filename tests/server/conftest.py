import pytest

import hropedb
from tests.backends.http import serving
from tests.server.helpers import client


@pytest.fixture
def url(folder):
    with serving(folder) as where:
        yield where


@pytest.fixture
def api(url):
    with client(url) as session:
        yield session


@pytest.fixture
def remote(url):
    with hropedb.connect(url) as database:
        yield database

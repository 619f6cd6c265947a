import pytest

import hropedb
from tests.backends.http import serving


@pytest.fixture
def source(tmp_path):
    with hropedb.connect(tmp_path / "source") as db:
        yield db


@pytest.fixture
def target(tmp_path):
    with hropedb.connect(tmp_path / "target") as db:
        yield db


@pytest.fixture(params=["push", "pull"])
def direction(request):
    return request.param


@pytest.fixture
def remote(target, tmp_path):
    """`target`, through a server."""
    with serving(tmp_path / "target") as url, hropedb.connect(url) as db:
        yield db

import pytest

import hropedb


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

from importlib import import_module

import pytest
from hypothesis import HealthCheck, settings

import hropedb

BACKENDS = ["folder", "http", "postgres"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=BACKENDS)
def location(request, tmp_path):
    """An empty store, of each sort in turn. `-k folder` picks one."""
    with import_module(f"tests.backends.{request.param}").empty_store(tmp_path) as where:
        yield where


@pytest.fixture
def db(location):
    with hropedb.connect(location) as database:
        yield database


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def embedded(folder):
    with hropedb.connect(folder) as database:
        yield database

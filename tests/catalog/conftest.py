from importlib import import_module

import pytest

import hropedb


@pytest.fixture(params=["folder", "postgres"])
def local(request, tmp_path):
    """A store whose catalog is in this process."""
    backend = import_module(f"tests.backends.{request.param}")
    with backend.empty_store(tmp_path) as location, hropedb.connect(location) as database:
        yield database

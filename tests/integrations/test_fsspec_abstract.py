"""fsspec's own suite, unchanged."""

import posixpath
from importlib import import_module

import fsspec
import pytest
from fsspec.tests import abstract

from tests.conftest import BACKENDS


@pytest.fixture(scope="module", params=BACKENDS)
def shared_location(request, tmp_path_factory):
    backend = import_module(f"tests.backends.{request.param}")
    with backend.empty_store(tmp_path_factory.mktemp("abstract")) as where:
        yield where


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, shared_location):
        return fsspec.filesystem("hropedb", store=shared_location)

    @pytest.fixture
    def fs_join(self):
        return posixpath.join

    @pytest.fixture
    def fs_path(self, tmp_path):
        return tmp_path.name

    @pytest.fixture
    def supports_empty_directories(self):
        return False


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass

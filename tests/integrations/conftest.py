import os

import fsspec
import pytest

from hropedb.integrations.fsspec import HropeFileSystem

for product in ("LANGSMITH", "LANGCHAIN"):
    os.environ[f"{product}_TRACING"] = os.environ[f"{product}_TRACING_V2"] = "false"


@pytest.fixture(autouse=True)
def _close_cached_file_systems():
    yield
    for cached in list(HropeFileSystem._cache.values()):
        cached.close()
    HropeFileSystem.clear_instance_cache()


@pytest.fixture
def fs(location):
    return fsspec.filesystem("hropedb", store=location)


@pytest.fixture
def local(folder):
    return fsspec.filesystem("hropedb", store=folder)

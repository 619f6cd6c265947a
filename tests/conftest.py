from importlib import import_module

import pytest
from hypothesis import HealthCheck, settings

import hropedb

BACKENDS = ["folder", "http", "postgres", "bucket"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# What `make quick` leaves out, beside the tests that are marked one by one. Each is how a test's
# id starts, after "tests/".
SLOW = (
    *(
        "faults/",
        "postgres/",
        "objects/",
        "console/",
        "test_docs",
        "test_packaging",
        "aio/test_types",
    ),
    *("engines/test_llama", "engines/test_gateway.py", "engines/test_vllm"),
    *("server/test_limits", "server/test_schema", "server/test_load", "server/test_cluster"),
    *("server/test_serve.py", "storage/test_disk", "storage/test_work", "catalog/test_following"),
    *("rope/test_rope", "rope/test_tiny_nodes", "planner/test_traces", "planner/test_methods"),
    *("sync/test_economy", "sync/test_over_http", "sync/test_faults"),
    *("integrations/test_langgraph_graphs", "release/test_surface"),
    "behaviour/test_chat.py::test_real_transcripts",
    "behaviour/test_documents.py::test_large_content",
    "cli/test_documents.py::test_a_read_imports_nothing_heavy",
    "export/test_formats.py::test_a_batch_is_split",
    "history/test_merge.py::test_among_repeats",
    "sync/test_push_and_pull.py::test_more_documents",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test is also slow on any backend but the folder."""
    for item in items:
        params = item.callspec.params.values() if hasattr(item, "callspec") else ()
        is_served = any(isinstance(each, str) and each in BACKENDS[1:] for each in params)
        if is_served or item.nodeid.removeprefix("tests/").startswith(SLOW):
            item.add_marker(pytest.mark.slow)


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

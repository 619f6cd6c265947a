"""Release 1's own tests of behaviour, run with release 1's client against today's server."""

import itertools
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

import hropedb
from tests import needs
from tests.backends.http import serving
from tests.engines.servers import answering

PLUGIN = """
import contextlib, os, httpx
from tests.backends import http

def empty_store(tmp_path):
    return contextlib.nullcontext(httpx.get(os.environ["NEW_SERVER"], trust_env=False).json())

http.empty_store = empty_store
"""
DELETIONS = """
import sys, hropedb
with hropedb.connect(sys.argv[1]) as db:
    db.put("a", "x", author="Ann", meta={"n": 1}, idempotency_key="put")
    db.branch("a").fork("side", idempotency_key="fork").delete(idempotency_key="remove")
    db.put("b", "y")
    db.delete("b", idempotency_key="delete")
"""


@pytest.fixture
def release_1():
    return needs.setting("HROPEDB_RELEASE_1", "the folder that .ci/release builds")


@pytest.mark.slow
def test_its_client_works_with_todays_server(release_1, tmp_path):
    (tmp_path / "todays_server.py").write_text(PLUGIN)
    numbers = itertools.count()
    with ExitStack() as servers:

        def new_server(*_):
            servers.close()
            return 200, {}, servers.enter_context(serving(tmp_path / str(next(numbers))))

        with answering(new_server) as url:
            done = subprocess.run(
                [
                    *(sys.executable, "-m", "pytest", "-q", "-p", "todays_server", "-k", "http"),
                    *("-p", "no:cacheprovider", "tests/behaviour", "--basetemp", tmp_path / "runs"),
                ],
                cwd=release_1,
                env=os.environ | {"PYTHONPATH": str(tmp_path), "NEW_SERVER": url},
                capture_output=True,
                text=True,
            )
    assert done.returncode == 0, done.stdout[-5000:]
    assert next(numbers) > 50


@pytest.mark.slow
def test_a_write_that_it_made_is_known_by_its_idempotency_key(release_1, folder):
    subprocess.run([sys.executable, "-c", DELETIONS, folder], cwd=release_1, check=True)
    with hropedb.connect(folder) as db:
        db.put("b", "made again")
        before = list(db.changes())
        db.put("a", "x", author="Ann", meta={"n": 1}, idempotency_key="put")
        db.branch("a").fork("side", idempotency_key="fork").delete(idempotency_key="remove")
        db.delete("b", idempotency_key="delete")
        assert list(db.changes()) == before

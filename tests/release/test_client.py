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
# That one expects a purge to leave nothing in the feed.
WANTED = "http and not a_purged_one_can_not"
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
                    *(sys.executable, "-m", "pytest", "-q", "-p", "todays_server", "-k", WANTED),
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


def run_release_1(release_1, program, location):
    command = [
        sys.executable,
        "-c",
        f"import sys, hropedb\ndb = hropedb.connect(sys.argv[1])\n{program}",
    ]
    return subprocess.run([*command, location], cwd=release_1, capture_output=True, text=True)


@pytest.mark.slow
def test_its_client_sees_a_label_as_a_tag_and_a_purge_as_a_deletion(release_1, embedded, folder):
    for name in ("prompt", "gone"):
        embedded.put(name, "v1")
    embedded.label("prompt", "live")
    embedded.set_attrs("prompt", {"n": 1})
    embedded.erase("gone")
    program = """
assert (db.tags("prompt"), db.checkout("prompt", "live").read()) == (["live"], "v1")
assert [(m.doc, m.ref, m.action) for m in db.changes()][1:] == [
    ("prompt", "live", "create"), ("gone", "main", "delete")]
with hropedb.connect(%r) as copy:
    assert (copy.pull(db).created, copy.tags("prompt")) == (2, ["live"])
    copy.append("prompt", "!")
    assert copy.push(db).advanced == 1
"""
    with serving(folder) as url:
        done = run_release_1(release_1, program % str(folder.parent / "copy"), url)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("location", ["folder", "postgres"], indirect=True)
def test_it_can_use_a_store_until_that_has_a_label(release_1, location):
    with hropedb.connect(location) as db:
        db.put("a", "x")
        db.put("gone", "x")
        db.erase("gone")
    program = 'db.append("a", "y"); db.gc(); assert db.verify().problems == []; list(db.changes())'
    done = run_release_1(release_1, program, location)
    assert done.returncode == 0, done.stderr
    with hropedb.connect(location) as db:
        assert db.label("a", "live").read() == "xy"
        db.compact()
    assert "is a store of format 2" in run_release_1(release_1, "", location).stderr

"""A store behind a real PgBouncer, which lends its connections to other clients too."""

import os
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

import hropedb
from bench.corpus import prose
from tests import needs
from tests.backends.postgres import empty_store, shared_url

pytestmark = pytest.mark.slow

POOL_SIZE = 4
CONFIG = """
[databases]
* = host={server.hostname} port={server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = md5
auth_file = {folder}/users
pool_mode = {mode}
default_pool_size = {size}
server_round_robin = 1
log_connections = 0
log_disconnections = 0
"""
SESSION_STATE = """
SELECT name FROM pg_settings WHERE source = 'session'
    AND name NOT IN ('application_name', 'client_encoding', 'transaction_isolation')
UNION ALL SELECT name FROM pg_prepared_statements
UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""


@pytest.fixture
def mode():
    return "transaction"


@pytest.fixture
def pooled(mode):
    """Gives a function that turns a URL into the pooler's."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    server = urlsplit(shared_url())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "users").write_text(f'"{server.username}" "{server.password or ""}"\n')
        settings = {"server": server, "port": port, "mode": mode, "size": POOL_SIZE}
        (folder / "ini").write_text(CONFIG.format(folder=folder, **settings))
        command = [program or needs.missing("install pgbouncer"), folder / "ini"]
        command += ["--user", "nobody"] if os.getuid() == 0 else []
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as pooler:
            try:
                assert any("process up" in line for line in pooler.stderr)
                netloc = f"{server.netloc.rpartition('@')[0]}@127.0.0.1:{port}"
                yield lambda url: urlsplit(url)._replace(netloc=netloc).geturl()
            finally:
                pooler.kill()


def test_everything_works_and_no_other_client_sees_a_trace(url, pooled):
    def append(number):
        with hropedb.connect(pooled(url)) as db:
            for _ in range(10):
                db.append("shared", f"{number}", author="ann")

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(append, range(3)))
    with hropedb.connect(pooled(url)) as db:
        assert sorted(db.checkout("shared").read()) == sorted("012" * 10)
        assert len(list(db.snapshots(author="ann"))) == len(list(db.changes())) == 30
        assert db.put("large", prose(400_000)).read() == prose(400_000)
        db.delete("large", purge=True)
        assert db.gc().freed_bytes > 400_000
        db.compact()
        assert db.verify().problems == []
        with ExitStack() as stack:
            clients = [
                stack.enter_context(psycopg.connect(pooled(shared_url()))) for _ in range(POOL_SIZE)
            ]
            assert [row for client in clients for row in client.execute(SESSION_STATE)] == []


def test_stores_in_two_schemas_stay_apart(url, pooled, tmp_path):
    with (
        empty_store(tmp_path) as second,
        hropedb.connect(pooled(url)) as a,
        hropedb.connect(pooled(second)) as b,
    ):
        a.put("in a", "")
        b.put("in b", "")
        assert (a.docs(), b.docs()) == (["in a"], ["in b"])
        assert [snapshot.doc for snapshot in b.snapshots()] == ["in b"]


@pytest.mark.parametrize("mode", ["session"])
def test_session_mode_works_too(one, url, pooled):
    with hropedb.connect(pooled(url)) as db:
        db.append("doc", "a")
        db.gc()
    assert one.checkout("doc").read() == "a"

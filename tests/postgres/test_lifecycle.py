"""Opening, migrating, forking, restarting and compacting."""

import os
import socket
import subprocess
import sys
import traceback
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

import hropedb
from hropedb.storage.postgres import pool
from tests.backends.postgres import own_cluster


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def test_servers_that_start_together_migrate_once(url):
    code = (
        "import sys, hropedb.catalog.postgres, alembic.command; print(flush=True); input();"
        "db = hropedb.connect(sys.argv[1]); db.append('doc', 'x'); assert list(db.snapshots())"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    servers = [subprocess.Popen([sys.executable, "-c", code, url], **pipes) for _ in range(3)]
    for server in servers:
        server.stdout.readline()
    for server in servers:
        server.stdin.write(b"\n")
    for server in servers:
        server.communicate(timeout=60)
    assert [server.returncode for server in servers] == [0, 0, 0]
    with hropedb.connect(url, create=False) as db:
        assert db.checkout("doc").read() == "xxx"


def test_an_empty_database_is_no_store_without_create(url):
    with pytest.raises(hropedb.NotFoundError, match="no store"):
        hropedb.connect(url, create=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("UPDATE hropedb_store SET format = 3", "format 3.*upgrade hropedb"),
        ("UPDATE hropedb_store_revision SET version_num = '0099'", "0099.*upgrade hropedb"),
        ("UPDATE hropedb_catalog_revision SET version_num = '0099'", "0099.*upgrade hropedb"),
    ],
)
def test_what_a_newer_release_wrote_is_refused_by_name(one, url, change, message):
    list(one.snapshots())
    sql(url, change)
    with pytest.raises(hropedb.InvalidInputError, match=message), hropedb.connect(url) as db:
        db.snapshots()


@pytest.mark.parametrize(
    "harm",
    ["DROP TABLE hropedb_catalog_snapshot CASCADE", "DELETE FROM hropedb_catalog_progress"],
)
def test_a_harmed_catalog_is_rebuilt(one, url, harm):
    written = one.put("doc", "x")
    list(one.snapshots())
    sql(url, harm)
    assert [snapshot.id for snapshot in one.snapshots()] == [written.id]


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://hropedb:hunter2@{live}/postgres",
        "postgresql://hropedb@{live}/postgres?password=hunter2",
        "postgresql://hropedb:hunter2@{dead}/postgres",
        "postgresql://hropedb:hunter2%zz@{dead}/postgres",
        "postgresql://hropedb:x@hunter2@{dead}/postgres",
        "postgresql://hropedb:1/hunter2@{dead}/postgres",
        "postgresql://hropedb:hunter2@{dead}/postgres?nonsense=1",
    ],
)
def test_no_error_shows_the_password(url, form, caplog):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        live, dead = (
            urlsplit(url).netloc.rpartition("@")[2],
            f"127.0.0.1:{unheard.getsockname()[1]}",
        )
        location = form.format(live=live, dead=dead)
        with pytest.raises((hropedb.UnavailableError, hropedb.InvalidInputError)) as failure:
            hropedb.connect(location)
    assert "hunter2" not in "".join(traceback.format_exception(failure.value)) + caplog.text
    assert "\n" not in str(failure.value)


def test_a_missing_driver_is_named(url):
    code = (
        "import sys, hropedb; sys.modules['psycopg'] = None\n"
        "try: hropedb.connect(sys.argv[1])\n"
        "except hropedb.UnavailableError as error: print(error)"
    )
    assert "postgresql extra" in subprocess.check_output(
        [sys.executable, "-c", code, url], text=True
    )


def test_a_backup_is_a_folder_store(one, tmp_path):
    one.create("a", "one").fork("draft").append(" two")
    one.set_retention("a", keep_last=5)
    one.backup(tmp_path / "copy")
    with hropedb.connect(tmp_path / "copy") as copy:
        assert [each.read() for each in copy.branch("a", "draft").log()] == ["one two", "one"]
        assert copy.retention() == one.retention()
    with pytest.raises(hropedb.AlreadyExistsError, match="not empty"):
        one.backup(tmp_path / "copy")


def test_a_closed_store_says_so(one):
    one.close()
    for call in (one.docs, one.gc, one.compact, one.snapshots):
        with pytest.raises(hropedb.UnavailableError, match="closed"):
            call()


def test_a_full_pool_is_an_error_and_not_a_hang(url, monkeypatch):
    monkeypatch.setattr(pool, "POOL_SIZE", 1)
    hropedb.connect(url).close()
    with hropedb.connect(url) as db:
        db._service.backend._server.timeout_seconds = 1
        with (
            db._service.backend._pool.connection(),
            pytest.raises(hropedb.UnavailableError, match="busy"),
        ):
            db.docs()
        assert db.docs() == []


def test_parent_and_child_both_go_on_after_fork(one):
    main = one.create("doc", "")
    list(one.snapshots())
    if not (child := os.fork()):
        try:
            for _ in range(20):
                main.append("c")
            list(one.snapshots())
            one.close()
            os._exit(0)
        finally:
            os._exit(1)
    for _ in range(20):
        main.append("p")
    assert os.waitpid(child, 0)[1] == 0
    assert sorted(main.read()) == sorted("cp" * 20)
    assert len(list(one.snapshots())) == 41


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with own_cluster(tmp_path_factory.mktemp("postgres")) as running:
        yield running


def test_a_restart_loses_nothing_and_needs_no_new_connect(cluster):
    with hropedb.connect(cluster.url) as db:
        main = db.create("doc", "a")
        assert len(list(db.snapshots("doc"))) == 1
        cluster.restart()
        main.append("b")
        position = list(db.changes())[-1].position
        with pytest.raises(hropedb.UnavailableError), db._service.backend.collecting():
            cluster.halt()
        with pytest.raises(hropedb.UnavailableError):
            main.append("never")
        cluster.start()
        written = main.append("c")
        assert main.read() == "abc"
        assert len(list(db.changes(position))) == 1
        assert next(db.snapshots("doc")).id == written.id
        db.gc()
        assert db.verify().problems == []


def test_purged_text_leaves_the_tables_files(cluster):
    secret = "SECRET-7f3a"

    def files_with_it():
        sql(cluster.url, "CHECKPOINT")
        files = (path for path in (cluster.data / "base").rglob("*") if path.is_file())
        return [path for path in files if secret.encode() in path.read_bytes()]

    with hropedb.connect(cluster.url) as db:
        db.put("kept", "plain")
        notes = {"author": secret, "message": secret, "meta": {secret: secret}}
        main = db.create(secret, secret, idempotency_key=secret, **notes)
        main.append(secret, **notes)
        main.fork(secret, **notes)
        db.label(secret, f"{secret} label", **notes)
        db.set_attrs(secret, {secret: secret}, **notes)
        list(db.snapshots())
        sql(cluster.url, "ANALYZE")
        assert files_with_it()
        db.delete(secret, purge=True)
        db.gc()
        db.compact()
        assert files_with_it() == []
        assert next(db.snapshots("kept")).read() == "plain"


def test_a_pushed_store_survives_pg_dump_and_comes_back(cluster, embedded, tmp_path):
    main = embedded.create("doc", os.urandom(300_000), author="ann")
    main.fork("side").append(b"more", meta={"step": 1})
    main.tag("v1")
    source, copy = (cluster.url.removesuffix("postgres") + name for name in ("source", "copy"))
    sql(cluster.url, "CREATE DATABASE source")
    sql(cluster.url, "CREATE DATABASE copy")
    embedded.push(source)
    programs = Path((cluster.data / "postmaster.opts").read_text().split()[0]).parent
    dump = subprocess.check_output([programs / "pg_dump", "--format=custom", source])
    subprocess.run([programs / "pg_restore", "--dbname", copy], input=dump, check=True)
    with hropedb.connect(copy, create=False) as db, hropedb.connect(tmp_path / "back") as back:
        assert [s.id for s in db.snapshots()] == [s.id for s in embedded.snapshots()]
        db.append("doc", b"!")
        db.push(back)
        assert back.checkout("doc").read() == main.read() + b"!"
        assert (back.branches("doc"), back.tags("doc")) == (["main", "side"], ["v1"])
        assert db.verify().problems == []


def test_names_list_by_code_point_whatever_the_databases_collation(cluster):
    options = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'"
    sql(cluster.url, f"CREATE DATABASE english {options}")
    names = ["B", "a", "a b", "a/b", "ab", "z", "é", "\uffff", "😀"]
    with hropedb.connect(cluster.url.removesuffix("postgres") + "english") as db:
        for name in reversed(names):
            db.put(name, "")
        assert db.docs() == names
        assert {snapshot.doc for snapshot in db.snapshots(prefix="a")} == set(names[1:5])


def test_a_database_that_is_not_utf8_is_refused(cluster):
    sql(cluster.url, "CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'")
    with pytest.raises(hropedb.InvalidInputError, match="LATIN1"):
        hropedb.connect(cluster.url.removesuffix("postgres") + "latin")

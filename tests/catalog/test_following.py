"""The catalog against the store that it follows, through its documented views."""

import multiprocessing
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from alembic.script import ScriptDirectory

import hropedb
import hropedb_migrations as migrations
from hropedb.catalog import follower, rows, search
from hropedb.catalog.sqlite import SqliteFile
from hropedb.storage import paging
from hropedb.storage.records import NO_NOTE, Ref, snapshot_id


def view(db, name):
    catalog = db._service._catalog
    catalog.catch_up()
    found = catalog._database.run(lambda c: c.exec_driver_sql(f"SELECT * FROM {name}").all(), False)
    return sorted(map(tuple, found), key=repr)


def check_views(db):
    refs = [
        (doc, name, is_tag, db.checkout(doc, name))
        for doc in db.docs()
        for is_tag, names in enumerate((db.branches(doc), db.tags(doc)))
        for name in names
    ]
    stored = {s.id: s for *_, head in refs for s in head.log()}
    parents = [
        (s.doc, s.id[:32], position, parent[:32])
        for s in stored.values()
        for position, parent in enumerate(s.parents)
        if parent in stored
    ]
    assert set(view(db, "hropedb_refs")) == {(*ref, head.id[:32]) for *ref, head in refs}
    assert view(db, "hropedb_parents") == sorted(parents, key=repr)
    snapshots = [(s.doc, s.id[:32], s._record.time_us, s.author) for s in stored.values()]
    assert view(db, "hropedb_snapshots") == sorted(snapshots, key=repr)


def fill(db, doc="doc"):
    main = db.create(doc, "a\n", author="ann")
    side = main.fork("side")
    side.append("b\n", meta={"step": 1})
    main.append("c\n")
    main.merge(side, resolved="a\nb\nc\n")
    main.tag("v1")


def ids(db):
    return {snapshot.id for snapshot in db.snapshots()}


@pytest.fixture
def small_pages(monkeypatch):
    for module in (paging, follower, rows):
        monkeypatch.setattr(module, "PAGE_SIZE", 4)
    monkeypatch.setattr(follower, "_PAGES_PER_STEP", 2)


def test_the_views_follow_every_change_and_a_rebuild(local, small_pages):
    local.set_retention(undo_window=timedelta(0))
    changes = [
        lambda: [fill(local, doc) for doc in ("a", "b", "c")],
        lambda: [local.branch("a").fork(f"fork{i}").append("x") for i in range(9)],
        lambda: (local.branch("a", "fork1").delete(), local.gc()),
        lambda: (local.delete("b", purge=True), fill(local, "b")),
        lambda: (local.delete("c"), local.gc()),
        lambda: (local.set_retention("a", keep_last=1), local.gc()),
        local.compact,
    ]
    for change in changes:
        change()
        check_views(local)


def test_ancestors_that_came_without_moves_are_added(local, small_pages):
    record = local.put("doc", "x")._record
    check_views(local)

    def push(writer):
        doc, head = writer.document("doc"), record
        for _ in range(50):
            body = (head := head._replace(parents=(head.id,), time_us=head.time_us + 1)).body()
            head = head._replace(id=snapshot_id("doc", body))
            writer.add_snapshot(doc, head.id, body)
        writer.move_ref(doc, Ref("main", head.id, False, head.time_us), "forward", NO_NOTE)

    local._service.backend.write(push, ["doc"])
    assert len(ids(local)) == 51
    check_views(local)


def test_ordinary_upkeep_causes_no_rebuild(local, monkeypatch):
    fill(local)
    local.set_retention(keep_last=1)
    check_views(local)
    monkeypatch.setattr(rows.Rows, "clear", lambda _: pytest.fail("rebuilt"))
    fill(local, "other")
    check_views(local)
    local.delete("other", purge=True)
    local.gc()
    check_views(local)


def change_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def overwrite(path, start, data):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(data)


HARMS = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "no database": lambda path: path.write_bytes(b"junk" * 1000),
    "zeroed pages": lambda path: overwrite(path, 8192, bytes(path.stat().st_size - 8192)),
    "lost table": lambda path: change_sql(path, "DROP TABLE hropedb_catalog_snapshot"),
    "lost progress": lambda path: change_sql(path, "DELETE FROM hropedb_catalog_progress"),
    "odd progress": lambda path: change_sql(
        path, "UPDATE hropedb_catalog_progress SET position='x'"
    ),
    "newer": lambda path: change_sql(
        path, "UPDATE hropedb_catalog_revision SET version_num='9999'"
    ),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_harmed_catalog_is_rebuilt(embedded, folder, harm):
    fill(embedded)
    before = ids(embedded)
    HARMS[harm](folder / "catalog.sqlite")
    assert ids(embedded) == before
    check_views(embedded)


@pytest.mark.parametrize("later_writes", [0, 1, 2, 3])
def test_the_catalog_of_a_future_that_was_undone_is_rebuilt(
    embedded, folder, tmp_path, later_writes
):
    fill(embedded)
    embedded.backup(tmp_path / "backup")
    embedded.put("lost", "1")
    embedded.put("lost", "2")
    check_views(embedded)
    with hropedb.connect(tmp_path / "backup") as restored:
        for number in range(later_writes):
            restored.put("new", str(number))
        shutil.copy(folder / "catalog.sqlite", tmp_path / "backup")
        check_views(restored)


def test_another_stores_catalog_is_rebuilt(embedded, folder, tmp_path):
    fill(embedded)
    check_views(embedded)
    with hropedb.connect(tmp_path / "other") as other:
        fill(other, "x")
        fill(other, "y")
        shutil.copy(folder / "catalog.sqlite", tmp_path / "other")
        check_views(other)


def test_purged_names_leave_the_file(embedded, folder, monkeypatch):
    monkeypatch.setattr(search, "MAX_SORTED_SNAPSHOTS", 1)
    fill(embedded)
    for doc in ("SECRET/1", "SECRET/2"):
        embedded.create(doc, "x", author="SECRET", meta={"SECRET": 1}).fork("SECRET")
    assert len(list(embedded.snapshots(prefix="SECRET/"))) == 2
    assert b"SECRET" in (folder / "catalog.sqlite").read_bytes()
    for doc in ("SECRET/1", "SECRET/2"):
        embedded.delete(doc, purge=True)
    check_views(embedded)
    assert b"SECRET" not in (folder / "catalog.sqlite").read_bytes()
    embedded.gc()
    embedded.compact()
    assert [path.name for path in folder.glob("catalog.sqlite*")] == ["catalog.sqlite"]
    assert not any(b"SECRET" in path.read_bytes() for path in folder.glob("[cd]a*"))


def test_a_commit_does_not_wait_for_the_catalog(local):
    def while_locked(connection):
        follower.Progress.load(connection, lock=True)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(local.put, "doc", "x").result(30)

    written = local._service._catalog._database.run(while_locked, write=True)
    assert ids(local) == {written.id}


def write_and_find(db, doc):
    for step in range(5):
        written = db.append(doc, "x", meta={"step": step})
        assert [s.id for s in db.snapshots(doc, meta={"step": step})] == [written.id]


def test_threads_and_forked_children_share_a_new_catalog(local):
    context = multiprocessing.get_context("fork")
    with ThreadPoolExecutor(3) as pool:
        threads = [pool.submit(write_and_find, local, f"thread{i}") for i in range(3)]
        children = [context.Process(target=write_and_find, args=(local, f"c{i}")) for i in range(3)]
        for child in children:
            child.start()
        for child, thread in zip(children, threads, strict=True):
            child.join(60)
            child.kill()
            thread.result()
    assert [child.exitcode for child in children] == [0, 0, 0]
    check_views(local)


def test_a_current_catalog_needs_no_alembic(embedded, folder):
    fill(embedded)
    ids(embedded)
    code = (
        "import hropedb, sys; assert list(hropedb.connect(sys.argv[1]).snapshots());"
        "assert 'alembic' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code, folder]).returncode == 0


@pytest.mark.parametrize("line", [migrations.CATALOG, migrations.STORE])
def test_each_line_names_its_newest_revision(line):
    assert ScriptDirectory.from_config(line.config()).get_heads() == [line.newest]


def test_searches_do_no_more_work_in_a_larger_store_and_rows_are_small(tmp_path, monkeypatch):
    steps, connect = [0], SqliteFile._connect

    def count_step():
        steps[0] += 1

    def counting(self):
        connection = connect(self)
        connection.set_progress_handler(count_step, 10)
        return connection

    def work(db, query):
        list(db.snapshots(**query, limit=10))
        steps[0] = 0
        assert list(db.snapshots(**query, limit=10))
        return steps[0]

    def grow(db, start, stop, **options):
        with db.transaction() as tx:
            for number in range(start, stop):
                tx.append(f"team{start}/{number // 5}", "x", **options)
        return tx.snapshots[-1].time

    monkeypatch.setattr(SqliteFile, "_connect", counting)
    with hropedb.connect(tmp_path) as db:
        db.put("rare", "x", author="ann", meta={"old": True, "rare": True})
        early = grow(db, 0, 600, author="ann", meta={"old": True})
        queries = [
            {},
            {"doc": "team0/3"},
            {"prefix": "team0/"},
            {"prefix": "team0/2"},
            {"author": "ann"},
            {"until": early},
            {"meta": {"old": True}},
            {"author": "ann", "meta": {"old": True, "rare": True}},
            {"prefix": "team0/", "author": "ann", "meta": {"old": True}},
        ]
        before = [work(db, query) for query in queries]
        db.compact()
        size = (tmp_path / "catalog.sqlite").stat().st_size
        grow(db, 600, 6000)
        for query, small in zip(queries, before, strict=True):
            assert work(db, query) <= 1.2 * small, query
        db.compact()
        assert (tmp_path / "catalog.sqlite").stat().st_size - size < 80 * 5400

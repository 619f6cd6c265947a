"""Erasing, and what readers of the change log are told."""

import threading
from datetime import timedelta

import pytest

from hropedb import ConflictError, InvalidInputError, NotFoundError
from hropedb.storage import records

INSIDE = ["users/17/a", "users/17/b/c", "users/17/gone"]
OUTSIDE = ["users/17 x", "users/170", "users/170/a"]


@pytest.fixture
def users(db):
    for name in ("users/17", *INSIDE, *OUTSIDE):
        db.put(name, name, author="ann")
        db.set_attrs(name, {"kept": True})
        db.label(name, "live")
    db.delete("users/17/gone")
    return db


def test_erase_takes_whole_segments_and_deleted_documents(users):
    assert users.erase(prefix="users/17/", dry_run=True).documents == INSIDE
    assert users.erase("users/17", dry_run=True).documents == ["users/17", *INSIDE]
    assert len(users.docs(deleted=True)) == 7
    assert users.erase("users/17/").documents == INSIDE
    left = ["users/17", *OUTSIDE]
    assert users.docs(deleted=True) == users.docs(where={"kept": True}, deleted=True) == left
    assert sorted(snapshot.doc for snapshot in users.snapshots(author="ann")) == left
    with pytest.raises(NotFoundError):
        users.restore("users/17/gone")
    users.put("users/17/a", "anew")
    assert (users.attrs("users/17/a"), users.labels("users/17/a")) == ({}, [])
    assert users.erase("users/18").documents == []


@pytest.mark.parametrize("prefix", ["", "/", "users//", None])
def test_an_empty_or_malformed_prefix_erases_nothing(users, prefix):
    with pytest.raises(InvalidInputError):
        users.erase(prefix)
    assert len(users.docs()) == 6


def test_erase_in_a_transaction(users):
    with pytest.raises(NotFoundError), users.transaction() as tx:
        tx.erase("users/17/")
        tx.delete("nowhere")
    assert len(users.docs()) == 6
    with users.transaction() as tx:
        tx.put("users/17/early", "")
        assert tx.erase("users/17/").documents == sorted([*INSIDE, "users/17/early"])
        tx.put("users/17/a", "anew")
    assert users.docs("users/17/", deleted=True) == ["users/17/a"]
    assert len(list(users.branch("users/17/a").log())) == 1


@pytest.mark.slow
def test_erase_goes_through_many_pages(db):
    with db.transaction() as tx:
        for number in range(170):
            tx.put(f"u/{number}", "")
    assert len(db.erase("u").documents) == 170
    assert db.docs(deleted=True) == []


def test_a_purge_is_a_deletion_that_holds_the_name_alone(db):
    db.create("u/1", "x").fork("secret")
    position = list(db.changes())[-1].position
    db.delete("u/1", purge=True, author="ann", message="why")
    db.gc()
    [event] = db.changes(position, prefix="u/")
    assert (event.doc, event.ref, event.action, event.is_purge) == ("u/1", "main", "delete", True)
    assert (event.snapshot, event.author, event.message) == (None, None, None)
    assert list(db.changes(prefix="v/")) == []


@pytest.mark.parametrize("how", ["compact", "a week"])
def test_a_reader_that_missed_a_purge_is_told(embedded, monkeypatch, how):
    embedded.put("u/1", "x")
    [before] = embedded.changes()
    embedded.erase("u")
    [purge] = embedded.changes()
    if how == "compact":
        embedded.compact()
    else:
        now_ns = records.time.time_ns() + int(timedelta(days=8).total_seconds() * 1e9)
        monkeypatch.setattr(records.time, "time_ns", lambda: now_ns)
        embedded.gc()
    with pytest.warns(UserWarning, match="purged"):
        assert list(embedded.changes(before.position)) == []
    with pytest.raises(ConflictError, match="purged"):
        next(embedded.watch(after=before.position))
    for after in (0, purge.position):
        assert list(embedded.changes(after)) == list(embedded.watch(after=after, timeout=0)) == []


def test_a_position_beyond_the_log_is_an_error(db):
    db.put("a", "")
    with pytest.raises(ConflictError, match="failover"):
        list(db.changes(1000))


def test_watch_begins_now_waits_and_resumes(db):
    db.put("p/old", "")
    watch = db.watch(prefix="p/")
    db.put("p/a", "")
    db.put("other", "")
    db.set_attrs("p/a", {"n": 1})
    first = next(watch)
    assert (first.doc, watch.position) == ("p/a", first.position)
    assert (next(watch).action, [move.action for move in db.changes()]) == ("attrs", ["commit"] * 3)
    writer = threading.Timer(0.05, db.label, ["p/a", "live"])
    writer.start()
    assert next(watch).ref == "live"
    writer.join()
    resumed = list(db.watch(prefix="p/", after=first.position, timeout=0))
    assert resumed == list(db.changes(first.position, prefix="p/", attrs=True))
    assert [move.action for move in resumed] == ["attrs", "create"]

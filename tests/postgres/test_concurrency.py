"""Two servers on one database. A transaction is stopped at a known point while the other works."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from bench.corpus import prose
from hropedb.storage import sweep
from hropedb.storage.backend import EVERYTHING
from hropedb.storage.postgres.session import Session

PATIENCE = 30


@pytest.fixture
def start():
    with ThreadPoolExecutor(8) as pool:
        yield pool.submit


@pytest.fixture
def stopped(start, monkeypatch):
    """Runs a write up to its COMMIT, and lets it finish when the block ends."""
    query_all, here = Session.query_all, threading.local()

    def commit_when_told(session, *queries):
        if queries[-1] != ("COMMIT",) or not (events := vars(here).pop("events", None)):
            return query_all(session, *queries)
        *answers, [(events[0].backend,)] = query_all(
            session, *queries[:-1], ("SELECT pg_backend_pid()",)
        )
        events[0].set()
        assert events[1].wait(PATIENCE)
        return answers + query_all(session, queries[-1])

    @contextmanager
    def stop(write):
        arrived, go_on = threading.Event(), threading.Event()

        def run():
            here.events = (arrived, go_on)
            write()

        running = start(run)
        try:
            assert arrived.wait(PATIENCE)
            yield arrived.backend
        finally:
            go_on.set()
            running.result(PATIENCE)

    monkeypatch.setattr(Session, "query_all", commit_when_told)
    return stop


@pytest.fixture
def waits_for(url):
    """Whether the work comes to wait for that PostgreSQL process, as opposed to finishing."""

    def watch(running, backend):
        query = "SELECT FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))"
        with psycopg.connect(url, autocommit=True) as connection:
            while not running.done():
                if connection.execute(query, [backend]).rowcount:
                    return True
                time.sleep(0.005)
        running.result()
        return False

    return watch


def test_only_writers_of_one_document_wait(one, other, stopped, start, waits_for):
    one.put("a", "1")
    with stopped(lambda: one.append("a", "2")) as backend:
        for number in range(20):
            assert not waits_for(start(other.append, f"b{number % 10}", "2"), backend)
        assert not waits_for(start(other.checkout, "a"), backend)
        late = start(other.append, "a", "3")
        assert waits_for(late, backend)
    assert late.result().read() == "123"


def test_two_who_make_one_document_or_use_one_key(one, other, stopped, start, waits_for):
    with stopped(lambda: one.append("a", "1", idempotency_key="key")) as backend:
        again = start(other.append, "a", "1", idempotency_key="key")
        assert waits_for(again, backend)
    assert again.result().id == one.checkout("a").id
    assert one.checkout("a").read() == "1"


def test_everything_excludes_every_other_write(one, other, stopped, start, waits_for):
    def write(db, *locks):
        return lambda: db._service.backend.write(lambda _: None, locks)

    for first, second in ([(), (EVERYTHING,)], [(EVERYTHING,), ()], [(EVERYTHING,), ("doc",)]):
        with stopped(write(one, *first)) as backend:
            waiting = start(write(other, *second))
            assert waits_for(waiting, backend)
        waiting.result(PATIENCE)


def test_the_log_never_passes_an_entry_that_commits_late(one, other, stopped, start, waits_for):
    backend = other._service.backend
    assert list(one.changes()) == []  # a store's first use of its log makes a commit of its own
    with stopped(lambda: one.put("early", "x")) as process:
        other.put("late", "x")
        assert backend.read(lambda reader: reader.changes(0, 10)) == []
        feed = start(lambda: [move.doc for move in other.changes()])
        assert waits_for(feed, process)
        start(other.put, "meanwhile", "x").result(PATIENCE)
    assert feed.result() == ["early", "late", "meanwhile"]


def test_a_commit_may_rely_on_a_loose_pack_that_is_being_packed_and_collected(
    one, other, stopped, start, waits_for
):
    text = prose(30_000)
    other.put("gone", text)
    other.delete("gone", purge=True)
    with stopped(lambda: one.put("kept", text)) as backend:
        assert one._service.nodes.written == 0
        other._service.packer.pack_oldest()
        collecting = start(other.gc)
        assert waits_for(collecting, backend)
    assert collecting.result().nodes == 0
    assert other.checkout("kept").read() == text
    assert other.verify().problems == []


def test_a_write_on_another_server_revives_what_gc_has_judged_dead(one, other, monkeypatch):
    text, rewrite = prose(30_000), sweep.quick_packs
    one.put("gone", text)
    one.delete("gone", purge=True)

    def write_first(batch):
        monkeypatch.undo()
        other.put("kept", text)
        return rewrite(batch)

    monkeypatch.setattr(sweep, "quick_packs", write_first)
    one.gc()
    assert other._service.nodes.written == 0
    assert one.checkout("kept").read() == text
    assert one.verify().problems == []


def test_crossing_transactions_beside_gc_and_a_follower(one, other, start):
    def write(db, docs, label):
        for step in range(25):
            with db.transaction() as tx:
                for doc in docs:
                    tx.append(doc, f"{label}.{step} {os.urandom(2000).hex()}\n")

    one.set_retention(keep_last=2)
    jobs = [(one, "abc"), (other, "cba"), (one, "ca"), (other, "b")]
    writers = [start(write, db, docs, label) for label, (db, docs) in enumerate(jobs)]
    followed = []
    while True:
        is_last = all(writer.done() for writer in writers)
        other.gc()
        followed += one.changes(followed[-1].position if followed else 0)
        if is_last:
            break
    assert [writer.result() for writer in writers] == [None] * 4
    for doc in "abc":
        lines = [line.split()[0] for line in other.checkout(doc).read().splitlines()]
        labels = [label for label, (_, docs) in enumerate(jobs) if doc in docs]
        assert sorted(lines) == sorted(f"{label}.{step}" for label in labels for step in range(25))
    assert followed == list(other.changes())
    assert one.verify().problems == []


def test_loose_packs_are_packed_without_gc(one):
    for _ in range(80):
        one.put("doc", os.urandom(40_000))
    loose = one._service.backend.read(lambda reader: reader.pack_numbers(True, 0, 1000))
    assert len(loose) < 40

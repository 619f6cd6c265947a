"""gc beside writers and readers."""

import gc
import io
import itertools
import os
import threading
from datetime import timedelta
from functools import partial

import pytest

import hropedb
from hropedb import UnavailableError
from hropedb.storage import pins, scratch
from hropedb.storage.backend import Space
from tests.faults.support import PATIENCE_SECONDS, child, in_child, noise, sound_contents

OLD = noise(32_000)


@pytest.fixture(autouse=True)
def whole_pages(small_steps, monkeypatch):
    """With small pages, gc would take more transactions each time that a sweep ran it."""
    monkeypatch.setattr("hropedb.storage.paging.PAGE_SIZE", 1000)


class Hooked(io.BytesIO):
    """A file that calls `hook` before each of its short reads."""

    def __init__(self, data, hook):
        super().__init__(data)
        self._hook = hook

    def read(self, size):
        self._hook()
        return super().read(11_000)


def before_transaction(db, nth, action):
    """Runs `action` just before that transaction of `db`. Returns a list that then holds True."""
    backend, calls, done = db._service.backend, itertools.count(1), []

    def hooked(real, *arguments):
        if next(calls) == nth:
            action()
            done.append(True)
        return real(*arguments)

    backend.read, backend.write = partial(hooked, backend.read), partial(hooked, backend.write)
    return done


def leave_garbage(db):
    """Unreachable nodes in several packs, which are also in the connection's cache."""
    for doc in db.docs():
        db.delete(doc, purge=True)
    db.gc()
    db.put("old", OLD).read()
    db.put("source", OLD[:20_000])
    db.delete("old", purge=True)


def move_by_span(db):
    with db.transaction() as tx:
        tx.put("new", db.checkout("source").span())
        tx.delete("source", purge=True)
    return OLD[:20_000]


REUSES = {
    "small commit": lambda db: db.put("new", hropedb.Rope(OLD)) and OLD,
    "staged upload": lambda db: db.put("new", OLD) and OLD,
    "loose nodes": lambda db: db.put("new", OLD[-3500:]) and OLD[-3500:],
    "span": move_by_span,
}


# The stores whose transactions a test can step between, and that a forked child can use.
in_process = pytest.mark.parametrize("location", ["folder", "postgres"], indirect=True)


@pytest.mark.parametrize(
    ("location", "reuse"),
    [*(("folder", reuse) for reuse in REUSES), ("postgres", "staged upload")],
    indirect=["location"],
)
def test_a_write_may_reuse_garbage_at_every_step_of_gc(location, db, reuse):
    written = []
    for nth in itertools.count(1):
        leave_garbage(db)
        with hropedb.connect(location) as collector:
            done = before_transaction(collector, nth, lambda: written.append(REUSES[reuse](db)))
            collector.gc()
        if not done:
            break
        assert sound_contents(location)["new", "main"] == [(None, written[-1])], nth
    assert len(written) > 15


@pytest.mark.parametrize(
    ("location", "content"),
    [("folder", OLD), ("folder", hropedb.Rope(OLD)), ("postgres", OLD)],
    ids=["folder-staged", "folder-small commit", "postgres-staged"],
    indirect=["location"],
)
def test_a_whole_gc_may_run_at_every_step_of_a_write(location, db, content):
    for nth in itertools.count(1):
        leave_garbage(db)
        with hropedb.connect(location) as writer:
            done = before_transaction(writer, nth, db.gc)
            writer.put("new", content)
        assert sound_contents(location)["new", "main"] == [(None, OLD)], nth
        if not done:
            break
    assert nth > 1


@in_process
def test_a_reset_to_an_expiring_snapshot_holds_or_fails_at_every_step_of_gc(location, db):
    db.set_retention(keep_last=1, undo_window=timedelta(0))
    outcomes = set()

    def reset():
        try:
            outcomes.add(bool(db.branch("a").reset(first)))
            expected.append(OLD[:9000])
        except hropedb.NotFoundError:
            outcomes.add(False)

    for nth in itertools.count(1):
        first, expected = db.put("a", OLD[:9000]), [b"later"]
        db.put("a", b"later")
        with hropedb.connect(location) as collector:
            done = before_transaction(collector, nth, reset)
            collector.gc()
        assert sound_contents(location)["a", "main"][0] == (None, expected[-1]), nth
        if not done:
            break
    assert outcomes == {True, False}


@in_process
def test_an_upload_that_outlives_its_pin_fails_and_changes_nothing(location, db, clock):
    def stall():
        clock.days += 1
        db.gc()

    with pytest.raises(UnavailableError, match="stalled"):
        db.put("new", Hooked(OLD, stall))
    assert sound_contents(location) == {}


@in_process
def test_a_stream_outlives_a_purge_and_is_collected_once_read(db):
    stream = db.put("a", OLD).stream()
    db.delete("a", purge=True)
    pieces = []
    for piece in stream:
        pieces.append(piece)
        db.gc()
        db._service.nodes.reset_after_fork()  # empties the caches
    assert b"".join(pieces) == OLD
    assert db.gc().freed_bytes >= len(OLD)


def count_pins(db):
    return len(db._service.backend.read(pins.all_pins))


def test_a_child_that_closes_a_stream_leaves_its_parent_the_pin(embedded):
    stream = embedded.put("a", OLD).stream()
    in_child(stream.close)
    assert count_pins(embedded) == 1
    stream.close()
    assert count_pins(embedded) == 0


def test_an_abandoned_stream_may_be_finalized_inside_a_transaction(embedded):
    def work():
        gc.disable()
        cycle = [embedded.put("a", OLD).stream()]
        cycle.append(cycle)
        del cycle
        embedded._service.backend.write(lambda writer: gc.collect())
        for _ in range(1000):
            if not count_pins(embedded):
                return True
            threading.Event().wait(PATIENCE_SECONDS / 10_000)
        return False

    assert in_child(work)


def test_a_gc_that_died_leaves_nothing_behind_the_next(embedded, folder):
    leave_garbage(embedded)

    def die(pipe):
        hropedb.storage.collector._Collector.collect_all = lambda _: os._exit(0)
        embedded.gc()

    with child(die) as collector:
        assert collector.end() == 0
    embedded.put("new", OLD)
    embedded.delete("new", purge=True)
    assert embedded.gc().freed_bytes >= len(OLD) - 20_000
    queue = embedded._service.backend.read(lambda reader: reader.values(Space.NEW_ROOTS, b"", 9))
    assert [key for key, _ in queue] == [b"old packs"]
    assert list(sound_contents(folder)) == [("source", "main")]


@in_process
def test_four_processes_append_to_one_branch_while_gc_loops(location, db):
    db.put("shared", b"")
    db.set_retention(keep_last=2, undo_window=timedelta(0))

    def line(writer, number):
        return b"%d %d %b\n" % (writer, number, noise(700, number % 5).hex().encode())

    def append(writer, pipe):
        for number in range(25):
            db.append("shared", line(writer, number))
            assert db.put(f"own/{writer}", OLD[number % 3 * 6000 :]).length
            assert db.branch(f"own/{writer}").read(0, 5000) == OLD[number % 3 * 6000 :][:5000]
        pipe.send("done")

    with (
        child(partial(append, 0)) as a,
        child(partial(append, 1)) as b,
        child(partial(append, 2)) as c,
        child(partial(append, 3)) as d,
    ):
        while not all(writer.pipe.poll() for writer in (a, b, c, d)):
            db.gc()
        assert [writer.receive() for writer in (a, b, c, d)] == ["done"] * 4
    lines = sound_contents(location)["shared", "main"][0][1].splitlines(keepends=True)
    for writer in range(4):
        own = [text for text in lines if text.startswith(b"%d " % writer)]
        assert own == [line(writer, number) for number in range(25)]


@in_process
def test_gc_and_verify_give_the_same_answers_from_their_temporary_files(db, monkeypatch):
    leave_garbage(db)
    db.set_retention(keep_last=2)
    for number in range(12):
        db.append("source", noise(2000, number))
    in_memory = db.gc(dry_run=True), db.verify(), db.stats().unique_bytes
    monkeypatch.setattr(scratch, "IN_MEMORY_BYTES", 1000)
    assert (db.gc(dry_run=True), db.verify(), db.stats().unique_bytes) == in_memory
    assert db.gc() == in_memory[0]
    assert db.verify().problems == []

"""gc and stats read only what has changed, and give the answers of reading everything."""

import random
import shutil
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

import hropedb
from bench.corpus import prose
from hropedb.rope.calls import work_done
from hropedb.storage import generations
from hropedb.storage.folder.tables import Tables
from hropedb.versioning import summaries
from tests.faults.conftest import clock  # noqa: F401
from tests.faults.support import contents, noise, sound_contents

RULES = [
    {},
    {"keep_last": 2},
    {"max_age": timedelta(days=3)},
    {"max_idle": timedelta(days=2)},
    {"undo_window": timedelta(0)},
    {"undo_window": timedelta(days=1), "keep_last": 3, "max_age": timedelta(days=5)},
]


def forget_what_gc_knows(db):
    summaries.clear(db._service.backend)
    db._service.backend.write(partial(generations.save, old=None))


def check_stats(db):
    """With a prefix, stats walks every snapshot. Every name here has this one."""
    assert replace(db.stats(), disk_bytes=None) == db.stats("d/")


def random_write(db, rng, other):
    name, branch = f"d/{rng.randrange(5)}", rng.choice(["main", "main", "side"])
    content = noise(rng.choice([20, 20, 3000, 70_000]), rng.randrange(6))

    def reset():
        db.branch(name, branch).reset(rng.choice(list(db.branch(name, branch).log())))

    def pull():
        other.append(name, content)
        other.append(name, content[:9])
        db.pull(other)

    writes = [
        *[lambda: db.append(name, content)] * 6,
        lambda: db.branch(name, branch).append(content),
        lambda: db.put(name, content),
        lambda: db.branch(name).fork("side"),
        lambda: db.branch(name).tag(f"v{rng.randrange(2)}"),
        lambda: db.branch(name, "side").delete(),
        lambda: db.delete(name, purge=rng.random() < 0.3),
        lambda: db.restore(name),
        lambda: db.set_retention(rng.choice(["d/", name]), **rng.choice(RULES)),
        reset,
        pull,
    ]
    with suppress(hropedb.NotFoundError, hropedb.AlreadyExistsError, hropedb.ConflictError):
        rng.choice(writes)()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("location", "seed"),
    [("folder", 0), ("folder", 1), ("postgres", 2)],
    indirect=["location"],
)
def test_a_gc_from_nothing_finds_no_more_to_do(db, location, tmp_path, clock, seed):  # noqa: F811
    rng = random.Random(seed)
    with hropedb.connect(tmp_path / "other") as other:
        for turn in range(32):
            for _ in range(rng.randrange(5)):
                random_write(db, rng, other)
            clock.days += rng.choice([0, 0, 1, 4])
            check_stats(db)
            predicted, report = db.gc(dry_run=True), db.gc()
            assert predicted.snapshots == report.snapshots
            check_stats(db)
            if location.startswith("postgres") and turn % 8:
                continue
            if not location.startswith("postgres"):  # so that the original goes on with its memory
                shutil.rmtree(tmp_path / "copy", ignore_errors=True)
                db.backup(tmp_path / "copy")
            with hropedb.connect(location if "://" in location else tmp_path / "copy") as copy:
                log = copy._service.backend.read(lambda reader: reader.changes(0, 1000))
                forget_what_gc_knows(copy)
                assert copy.gc() == hropedb.GcReport(0, 0, 0, 0)
                assert copy._service.backend.read(lambda reader: reader.changes(0, 1000)) == log
    assert sound_contents(location) == contents(db)


def test_the_work_follows_the_change_and_not_the_store(embedded, monkeypatch):
    with embedded.transaction() as tx:
        for number in range(300):
            tx.put(f"d/{number}", prose(1500, seed=number))
    for _ in range(200):
        embedded.append("d/long", "a line\n")
    embedded.put("d/large", noise(1_000_000))
    embedded.gc()

    def count(reader, *arguments):
        records.append(arguments)
        return read_record(reader, *arguments)

    records, read_record = [], Tables.snapshot
    monkeypatch.setattr(Tables, "snapshot", count)
    for changed in ([], ["d/7", "d/long", "d/large"], ["d/new"]):
        for name in changed:
            embedded.append(name, b"more")
        for upkeep in (embedded.stats, partial(embedded.gc, dry_run=True), embedded.gc):
            before, records[:] = work_done().hashed, []
            upkeep()
            assert len(records) <= 4 * len(changed)
            assert work_done().hashed - before <= 50 * len(changed)
    monkeypatch.undo()
    check_stats(embedded)


def test_a_node_that_only_a_pin_kept_is_collected_later(embedded):
    stream = embedded.put("d/a", noise(1_500_000)).stream()
    embedded.delete("d/a", purge=True)
    assert embedded.gc().freed_bytes == 0
    check_stats(embedded)
    stream.close()
    assert embedded.gc().freed_bytes > 1_500_000


def test_an_upload_that_never_committed_is_collected(embedded):
    embedded.put("d/a", "text")
    embedded.gc()
    upload = embedded._service.committer.upload("d/b", "bytes", None)
    with upload:
        upload.write(noise(15 << 20))
    check_stats(embedded)
    assert embedded.gc().freed_bytes > 10 << 20

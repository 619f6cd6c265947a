"""Caps on stored bytes. `stats`, which counts by other means, is the oracle."""

import io
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import hropedb
from hropedb import InvalidInputError, LimitError, Quota

RECORD_BYTES = 130  # the most that a snapshot with no note takes, apart from its content


@pytest.fixture
def other(tmp_path):
    with hropedb.connect(tmp_path / "other") as database:
        yield database


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def used(db, prefix="a"):
    return db.quotas()[prefix].used_bytes


def counted_afresh(db, prefix="a"):
    most = db.quotas()[prefix].max_bytes
    db.set_quota(prefix, max_bytes=None)
    db.set_quota(prefix, max_bytes=most)
    return used(db, prefix)


def test_a_write_that_does_not_fit_is_refused_and_nothing_changes(db):
    db.set_quota("a/", max_bytes=10_000)
    assert db.quotas() == {"a": Quota(10_000, 0)}
    first = db.put("a/one", noise(6000))
    before = db.quotas(), db.stats().snapshots
    for name in ("a/one", "a/two/deep", "a"):
        with pytest.raises(LimitError, match=r"quota of 'a' is 10,000 bytes.*6,\d\d\d more"):
            db.put(name, noise(6000, seed=1))
    with pytest.raises(LimitError), db.transaction() as tx:
        tx.put("b", b"elsewhere")
        tx.put("a/two", noise(2500, seed=2))
        tx.put("a/three", noise(2500, seed=3))
    assert (db.quotas(), db.stats().snapshots) == before
    assert (db.docs(), db.checkout("a/one")) == (["a/one"], first)
    db.put("a0", noise(20_000))
    db.set_quota("a", max_bytes=20_000)
    db.put("a/two", noise(6000, seed=1))
    db.set_quota("a", max_bytes=None)
    db.put("a/three", noise(50_000))
    assert db.quotas() == {}


def test_a_document_is_charged_for_what_stats_counts(db):
    """Random content never repeats itself, so each leaf is new exactly once."""
    db.set_quota("a", max_bytes=10**9)
    rng, main = random.Random(1), db.create("a/doc", noise(1_500_000))
    for step in range(12):
        main.edit(
            [(rng.randrange(100_000), rng.choice([1, 90_000]), noise(step * 999 + 9, step + 1))]
        )
    main.write(main.read() + b"sent whole, as an upload")
    main.fork("side").append(b"more")
    main.write(b"tiny")
    main.append(noise(300_000, seed=99))
    stats = db.stats("a/")
    assert stats.unique_bytes < (charged := used(db))
    assert charged <= stats.unique_bytes + stats.snapshots * RECORD_BYTES
    assert counted_afresh(db) == charged


def test_every_sort_of_write_is_charged_as_a_count_would(db):
    db.put("a/old", "there before the quota")
    db.delete("a/old")
    db.put("a", "its own name")
    db.set_quota("a", max_bytes=10**9)
    db.set_quota("", max_bytes=10**9)
    main = db.create("a/text", "one\ntwo\nthree\n" * 500, meta={"why": "x" * 5000})
    side = main.fork("side")
    side.append("side\n")
    main.edit([(0, 3, "ONE")])
    main.merge(side)
    main.revert(main.append("oops\n"))
    chat = db.chat("a/chat")
    chat.append([{"n": n} for n in range(300)])
    chat.fork("early", messages=7)
    chat.pop()
    db.tree("a/files").commit({"x/y.txt": b"content"})
    db.put("b", "outside")
    with db.transaction() as tx:
        tx.put("a/brief", noise(9000))
        tx.delete("a/brief", purge=True)
    charged = used(db), used(db, "")
    assert db.stats("a").unique_bytes + 5000 < charged[0] < charged[1]
    assert (counted_afresh(db), counted_afresh(db, "")) == charged


def test_each_of_nested_quotas_holds(db):
    db.set_quota("", max_bytes=9000)
    db.set_quota("a/b", max_bytes=3000)
    with pytest.raises(LimitError, match="'a/b'"):
        db.put("a/b/c", noise(4000))
    db.put("z", noise(8000))
    with pytest.raises(LimitError, match="the whole store"):
        db.put("a/b/c", noise(2000))
    assert used(db, "a/b") == 0


def test_a_full_prefix_can_still_be_cut_deleted_and_erased(db):
    chat, files = db.chat("a/chat"), db.tree("a/files")
    chat.append([{"n": n} for n in range(3000)])
    files.commit({"big": noise(200_000), "small": b"x"})
    main = db.create("a/doc", noise(100_000))
    db.set_quota("a", max_bytes=0)
    with pytest.raises(LimitError):
        main.write(noise(99_000, seed=1))
    main.edit([(5000, 50_000, b"")])
    chat.pop()
    chat.clear()
    files.commit({"big": None})
    main.fork("side").delete()
    db.delete("a/doc")
    db.restore("a/doc")
    before = used(db)
    db.delete("a/doc", purge=True)
    assert used(db) < before - 100_000
    db.erase("a")
    assert used(db) == 0


def test_gc_gives_back_what_it_drops(db):
    db.set_quota("a", max_bytes=35_000)
    for seed in range(3):
        db.put("a/doc", noise(9000, seed))
    db.append("a/doc", b"its parent is dropped, so this one comes to bear the content")
    db.put("a/deleted", noise(5000))
    db.delete("a/deleted")
    with pytest.raises(LimitError):
        db.append("a/doc", noise(9000, seed=3))
    db.set_retention("a/", keep_last=1, undo_window=timedelta(0))
    db.gc()
    assert 0 < used(db) - db.stats("a/").unique_bytes <= RECORD_BYTES
    db.append("a/doc", noise(9000, seed=3))


def test_an_upload_stops_once_it_is_larger_than_the_quota(embedded):
    embedded.set_quota("a", max_bytes=2 << 20)
    file = io.BytesIO(noise(9 << 20))
    with pytest.raises(LimitError, match="content that is larger"):
        embedded.put("a/big", file)
    assert file.tell() < 4 << 20


def test_a_large_upload_is_refused_clearly(db):
    db.set_quota("a", max_bytes=1 << 20)
    with pytest.raises(LimitError, match="quota of 'a'"):
        db.put("a/big", io.BytesIO(noise(30 << 20)))
    assert (db.docs(), used(db)) == ([], 0)


def test_a_push_is_charged_and_goes_on_once_there_is_room(db, other):
    main = other.create("a/doc", noise(50_000))
    for step in range(20):
        main.append(noise(500, step + 1))
    db.set_quota("a", max_bytes=55_000)
    with pytest.raises(LimitError, match="quota of 'a'"):
        other.push(db)
    assert used(db) <= 55_000
    db.set_quota("a", max_bytes=10**6)
    other.push(db)
    assert db.checkout("a/doc").read() == main.read()
    assert 60_000 < used(db) == counted_afresh(db)


def test_writers_that_race_never_pass_it(db, location):
    db.set_quota("a", max_bytes=60_000)

    def fill(number):
        with hropedb.connect(location) as own:
            for count in range(10_000):
                try:
                    own.append(f"a/{number}", noise(300, number * 1000 + count))
                except LimitError:
                    return count * 300
        raise AssertionError("the quota stopped nothing")

    with ThreadPoolExecutor(4) as pool:
        sizes = list(pool.map(fill, range(4)))
    assert [db.checkout(f"a/{n}").length for n in range(4) if sizes[n]] == list(filter(None, sizes))
    assert 55_000 < used(db) <= 60_000
    assert used(db) == counted_afresh(db)


def test_bad_quotas_are_refused(db, monkeypatch):
    for prefix, most in [("a", -1), ("a", 1.5), ("a", "1GB"), ("a", 2**63), ("/", 1), (None, 1)]:
        with pytest.raises(InvalidInputError):
            db.set_quota(prefix, max_bytes=most)
    limit = hropedb.limits.QUOTAS_PER_STORE
    monkeypatch.setattr(hropedb.limits, "QUOTAS_PER_STORE", limit._replace(most=1))
    db.set_quota("a", max_bytes=1)
    db.set_quota("a", max_bytes=2)
    with pytest.raises(LimitError, match="quotas_per_store"):
        db.set_quota("b", max_bytes=1)
    assert db.quotas() == {"a": Quota(2, 0)}

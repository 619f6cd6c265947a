"""Searches against brute force over the snapshots that the writes returned."""

import json
import random
from datetime import timedelta
from itertools import count

import pytest

import hropedb
from hropedb.catalog import search
from hropedb.versioning import apply

NAMES = ["a", "a/1", "a/10", "a/2", "ab", "b/é", "b/\U0010ffff", "b/\U0010ffffz", "c%_", "C"]
VALUES = [1, "1", True, None, 0, False, 1.5, "a\0b", [1, 2], [2, 1], {"x": 1, "y": [True]}, {}]
AUTHORS = [None, "", "ann", "Ann", "bö"]


def write_some(db, rng, how_many):
    with db.transaction() as tx:
        for step in range(how_many):
            meta = {key: rng.choice(VALUES) for key in rng.sample("pqr", rng.randrange(4))}
            tx.append(rng.choice(NAMES), f"{step}\n", author=rng.choice(AUTHORS), meta=meta)
    return tx.snapshots


def random_query(rng, written):
    choices = {
        "doc": rng.choice([*NAMES, "absent"]),
        "prefix": rng.choice(["a", "a/", "a/1", "b/", "b/\U0010ffff", "c%", "c_", "z"]),
        "author": rng.choice([*AUTHORS[1:], "nobody"]),
        "since": rng.choice(written).time,
        "until": rng.choice(written).time,
        "meta": {key: rng.choice(VALUES) for key in rng.sample("pqr", rng.choice([1, 1, 2]))},
    }
    return {key: choices[key] for key in rng.sample(sorted(choices), rng.randrange(4))}


def fits(snapshot, doc=None, prefix="", author=None, since=None, until=None, meta=None):
    own = {key: json.dumps(value) for key, value in (snapshot.meta or {}).items()}
    return (
        doc in (None, snapshot.doc)
        and snapshot.doc.startswith(prefix)
        and author in (None, snapshot.author)
        and (since is None or snapshot.time >= since)
        and (until is None or snapshot.time < until)
        and all(own.get(key) == json.dumps(value) for key, value in (meta or {}).items())
    )


def check(db, written, query):
    found = list(db.snapshots(**query))
    assert sorted(s.id for s in found) == sorted(s.id for s in written if fits(s, **query)), query
    assert [s.time for s in found] == sorted((s.time for s in found), reverse=True)


def test_every_kind_of_search_agrees_with_brute_force(db, monkeypatch):
    monkeypatch.setattr(search, "MAX_SORTED_SNAPSHOTS", 25)  # so that prefixes go both ways
    rng, written = random.Random(1), []
    for turn in range(4):
        written += write_some(db, rng, 60)
        if turn == 1:
            db.delete("a/10", purge=True)
            written = [s for s in written if s.doc != "a/10"]
        if turn == 2:
            db.set_retention("a/", keep_last=3)
            db.gc()
            kept = {s.id for doc in db.docs() for s in db.branch(doc).log()}
            written = [s for s in written if s.id in kept]
        for _ in range(25):
            check(db, written, random_query(rng, written))


def test_meta_is_compared_as_json(db):
    long, wide = "é" * 32_000, {f"k{i}": i for i in range(3000)}
    metas = [{"v": 1}, {"v": {"a": 1, "b": [1e2]}}, {"v": long}, wide, {**wide, "k2999": 0}]
    ids = [db.append("doc", "x", meta=meta).id for meta in metas]

    def found(meta):
        return [ids.index(s.id) for s in db.snapshots(meta=meta)]

    assert found({"v": 1.0}) == [0]
    assert found({"v": {"b": [100], "a": 1}}) == [1]
    assert found({"v": {"a": 1}}) == found({"v": True}) == found({"v": long[1:]}) == []
    assert found({"v": long}) == [2]
    assert found(wide) == [3]
    assert found({"k7": 7}) == [4, 3]


def test_a_deleted_document_is_found_again_once_restored(db):
    snapshot = db.put("doc", "x")
    db.delete("doc")
    assert list(db.snapshots()) == []
    db.restore("doc")
    assert [s.id for s in db.snapshots()] == [snapshot.id]


def test_pages_neither_skip_nor_repeat_among_equal_times(local, monkeypatch):
    clock = count()
    monkeypatch.setattr(apply, "now_us", lambda: 10**15 + next(clock) // 10)
    written = write_some(local, random.Random(2), 40)
    catalog, seen, cursor = local._service._catalog, [], None
    while cursor or not seen:
        page, cursor = catalog.search(search.Search(None, "", None, None, None, None, cursor, 3))
        seen += page
        monkeypatch.undo()
        local.put(f"later/{len(seen)}", "x")
    assert len({s.time for s in written}) < len(written)
    assert sorted(seen) == sorted((s.doc, s.id[:32]) for s in written)


@pytest.mark.parametrize("cursor", ["", "x", "1", "1.", "-1.0", "1.0\n", "١.٠", "9" * 30 + ".0"])
def test_a_foreign_cursor_is_refused(embedded, cursor):
    with pytest.raises(hropedb.InvalidInputError, match="cursor"):
        embedded._service._catalog.search(
            search.Search(None, "", None, None, None, None, cursor, 3)
        )


def test_times_far_from_now(db):
    time = db.put("doc", "x").time
    past, future = time - timedelta(days=700_000), time + timedelta(days=2_000_000)
    assert len(list(db.snapshots(since=past, until=future))) == 1
    assert list(db.snapshots(until=past)) == list(db.snapshots(since=future)) == []

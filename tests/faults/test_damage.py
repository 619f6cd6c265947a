"""One flipped byte, anywhere in what the store keeps, in each form that it takes."""

import os
import random
import shutil
from contextlib import suppress
from datetime import timedelta
from unittest.mock import patch

import lmdb
import pytest

import hropedb
from bench.corpus import prose
from hropedb import CorruptionError, NotFoundError
from hropedb.storage.folder.environment import Environment
from tests import reference
from tests.faults.support import noise, sound_contents

FLIPS = int(os.environ.get("HROPEDB_FLIPS", "3"))  # of each value, and one more of its key
JOURNAL = "data.journal"
FORMS = ["journal", "folded", "packed"]


def fill(folder, form):
    """Returns each snapshot's content, by (document, id)."""
    with (
        patch.object(Environment, "fold_journal"),  # as if its writer had been killed
        hropedb.connect(folder) as db,
    ):
        db.set_retention(keep_last=64, undo_window=timedelta(days=1))
        main = db.create("text", prose(3000), message="first", idempotency_key="key")
        main.edit([(100, 3, "😀")], meta={"step": 1})
        main.fork("draft").append("draft")
        main.append("end")
        db.put("noise", noise(2500))
        if form == "folded":
            db._service.backend.write(lambda writer: setattr(writer.table, "must_fold", True))
        if form == "packed":
            db.gc()
            db.put("noise", noise(70_000, 1))  # a pack that is not compressed
        heads = [db.branch(doc, ref) for doc in db.docs() for ref in db.branches(doc)]
        return {(old.doc, old.id): old.read() for head in heads for old in head.log()}


def stored_items(folder):
    with lmdb.open(str(folder), max_dbs=3) as env:
        dbs = {name: env.open_db(name, create=False) for name in (b"table", b"packs", b"index")}
        with env.begin() as txn:
            round_row, journal = txn.get(b"round"), (folder / JOURNAL).read_bytes()
            entries = reference.journal_entries(journal, round_row[:16])
            items = [(None, b"round", round_row)] + [(JOURNAL, b"", entry) for entry in entries]
            return items + [(name, *item) for name, db in dbs.items() for item in txn.cursor(db)]


def flipped(data, at, mask=0x01):
    return data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :]


def rewrite(folder, item, key, value):
    name, old_key, old_value = item
    if name == JOURNAL:
        (folder / name).write_bytes((folder / name).read_bytes().replace(old_value, value))
        return
    with lmdb.open(str(folder), max_dbs=3, map_size=1 << 28) as env:
        db = env.open_db(name, create=False)
        with env.begin(db, write=True) as txn:
            assert txn.delete(old_key, old_value if name == b"index" else b"")
            txn.put(key, value)


def readable(folder, versions, errors=CorruptionError):
    """Those that can be read. Each must be right."""
    found = set()
    with suppress(CorruptionError), hropedb.connect(folder) as db:
        for (doc, snapshot), content in versions.items():
            with suppress(errors):
                assert db.checkout(doc, snapshot).read() == content
                found.add((doc, snapshot))
    return found


def problems(folder):
    with hropedb.connect(folder) as db:
        return db.verify().problems


def damages(items, chance):
    """Each as the item, and its new key and value."""
    index = [item for item in items if item[0] == b"index"]
    for item in [item for item in items if item not in index] + chance.sample(
        index, len(index) // 8
    ):
        name, key, value = item
        places = range(len(value))
        for at in chance.sample(places, min(len(places), FLIPS * (1 + min(len(value) // 300, 5)))):
            yield item, key, flipped(value, at, chance.choice([0x01, 0x20, 0x80, 0xFF]))
        if name in (b"table", b"packs"):
            yield item, flipped(key, chance.randrange(len(key)), 0x40), value


@pytest.mark.parametrize("form", FORMS)
def test_damage_is_never_served_is_always_reported_and_never_spreads(tmp_path, folder, form):
    versions = fill(template := tmp_path / "template", form)
    harmful = 0
    for item, key, value in damages(stored_items(template), random.Random(form)):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(template, folder)
        rewrite(folder, item, key, value)
        # A row whose key is damaged is as good as absent.
        errors = CorruptionError if key == item[1] else (CorruptionError, NotFoundError)
        before = readable(folder, versions, errors)
        harmful += before != set(versions)
        with suppress(CorruptionError), hropedb.connect(folder) as db:
            assert db.verify().problems or before == set(versions), (item[:2], key)
            db.put("later", prose(2000, 5))
            db.gc()
        assert readable(folder, versions, errors) >= before, (item[:2], key)
    assert harmful > 10


@pytest.mark.parametrize("size", [6000, 300_000], ids=["loose", "packed"])
def test_verify_names_the_damage_and_writing_again_mends_it(folder, size):
    content = noise(size)
    with hropedb.connect(folder) as db:
        affected = [db.put("a", content), db.append("a", b"more"), db.put("copy", content[:-9])]
        db.put("a", b"unharmed")
        db.put("b", noise(3000, 1))
    for data in (folder / "data.mdb", folder / JOURNAL):
        data.write_bytes(data.read_bytes().replace(content[100:120], flipped(content[100:120], 0)))
    with hropedb.connect(folder) as db:
        with pytest.raises(CorruptionError, match=r"node [0-9a-f]{64}") as failure:
            db.checkout("a", affected[0].id).read()
        found = {problem.description: problem.snapshots for problem in db.verify().problems}
        assert ("a", affected[0].id) in found[str(failure.value)]
        assert set().union(*found.values()) == {(old.doc, old.id) for old in affected}
        assert db.branch("a").read() == b"unharmed"
        with pytest.raises(CorruptionError, match="run verify"):
            db.gc()
        for version in (content, content + b"more", content[:-9]):
            db.put("again", version)
        db.delete("again", purge=True)
        db.gc()
    assert sound_contents(folder)["a", "main"][-1] == (None, content)


def test_gc_keeps_a_node_that_was_written_again_because_the_index_lost_it(folder):
    with hropedb.connect(folder) as db:
        db.put("a", noise(600_000))
    entry = next(item for item in stored_items(folder) if item[0] == b"index" and item[2][9] == 1)
    rewrite(folder, entry, entry[1], flipped(entry[2], 3))
    assert problems(folder)
    with hropedb.connect(folder) as db:
        db.put("a", noise(600_000))
        db.gc()
    assert sound_contents(folder)["a", "main"][0][1] == noise(600_000)


@pytest.mark.parametrize("row", [b"d", b"r", b"s"])
def test_gc_does_not_take_what_a_damaged_key_hides_for_garbage(tmp_path, folder, row):
    versions = fill(template := tmp_path / "template", "packed")
    with hropedb.connect(template) as db:
        db.compact()
    sound = (template / "data.mdb").read_bytes()
    for name, key, value in stored_items(template):
        is_chosen = name == b"table" and key.startswith(row)
        for at in (0, 3, len(key) - 1) if is_chosen else ():
            # In place, as a disk would do it, so that the keys may be out of order.
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            shutil.copy(template / JOURNAL, folder)
            damaged, data = flipped(key, at, 0x40) + value, folder / "data.mdb"
            data.write_bytes(sound.replace(key + value, damaged))
            assert problems(folder), (key, at)
            with hropedb.connect(folder) as db, pytest.raises(CorruptionError):
                db.gc()
            data.write_bytes(data.read_bytes().replace(damaged, key + value))
            assert readable(folder, versions) == set(versions), (key, at)


def test_a_damaged_retention_rule_is_not_applied(folder):
    versions = fill(folder, "folded")
    item = next(item for item in stored_items(folder) if item[1].startswith(b"v\4"))
    rewrite(folder, item, item[1], flipped(item[2], item[2].index(64), 0x41))  # keep_last: 1
    assert "retention" in problems(folder)[0].description
    with hropedb.connect(folder) as db, pytest.raises(CorruptionError):
        db.gc()
    assert readable(folder, versions) == set(versions)


@pytest.mark.parametrize("counter", [b"cd", b"cm", b"cp"])
def test_a_damaged_counter_does_not_make_a_write_overwrite_others(folder, counter):
    versions = fill(folder, "packed")
    with hropedb.connect(folder) as db:
        db.compact()
    item = next(item for item in stored_items(folder) if item[1] == counter)
    rewrite(folder, item, counter, flipped(item[2], len(item[2]) - 5, 0x02))
    with hropedb.connect(folder) as db, pytest.raises(CorruptionError):
        db.put("later", noise(70_000, 2))
    assert readable(folder, versions) == set(versions)

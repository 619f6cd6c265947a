import threading

import pytest

import hropedb
from hropedb.storage import blobs
from hropedb.storage.folder import loose
from tests.faults.support import PATIENCE_SECONDS, noise, sound_contents


def test_a_large_transaction_leaves_few_loose_packs(embedded):
    with embedded.transaction() as transaction:
        for number in range(2500):
            transaction.put(str(number), f"text {number}")
    embedded._service.packer.wait()
    assert count_loose(embedded) < 128
    assert embedded.checkout("1234").read() == "text 1234"


def count_loose(db):
    return len(db._service.backend.read(lambda reader: reader.pack_numbers(True, 0, 2500)))


def test_commits_go_on_while_packs_are_compressed_and_close_waits(folder, monkeypatch):
    def encode(*arguments):
        is_compressing.set()
        assert may_finish.wait(PATIENCE_SECONDS)
        return real_encode(*arguments)

    is_compressing, may_finish, real_encode = threading.Event(), threading.Event(), blobs.encode
    monkeypatch.setattr(blobs, "encode", encode)
    monkeypatch.setattr(loose, "_MAX_PACKS", 10)
    with hropedb.connect(folder) as db:
        for number in range(13):
            db.append("doc", f"{number},")
            assert number < 9 or is_compressing.wait(PATIENCE_SECONDS)
        assert count_loose(db) == 13
        may_finish.set()
    with hropedb.connect(folder) as db:
        assert count_loose(db) == 3
        assert db.checkout("doc").read() == "".join(f"{number}," for number in range(13))
        assert db.verify().problems == []


@pytest.mark.parametrize("location", ["folder", "postgres"], indirect=True)
@pytest.mark.parametrize("rival", ["packer", "gc"])
def test_packing_starts_again_if_another_process_came_first(location, db, monkeypatch, rival):
    def encode(*arguments):
        monkeypatch.undo()
        with hropedb.connect(location) as other:
            other._service.packer.pack_oldest() if rival == "packer" else other.gc()
            other.append("doc", b"end")
        return blobs.encode(*arguments)

    db.put("gone", noise(70_000))
    db.delete("gone", purge=True)
    db.put("doc", noise(70_000)[:6000])  # loose, though a pack of garbage has most of it
    monkeypatch.setattr(blobs, "encode", encode)
    db._service.packer.pack_oldest()
    assert count_loose(db) == 0
    assert sound_contents(location)["doc", "main"][0][1] == noise(70_000)[:6000] + b"end"

"""Power cuts and damage in the journal, and readers that race with its rounds."""

import multiprocessing
import random
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

import hropedb
from hropedb import CorruptionError
from hropedb.protocol.operations import Append
from hropedb.storage.folder import system
from hropedb.versioning.commit import Request
from tests.faults.support import child, noise, sound_contents, write_and_vanish

SECTOR = 512


class Disk:
    """Notes each state in which a power cut could leave the journal, with the data file then."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.cuts, self.acknowledged = folder, [], 0
        self.synced = self._journal()
        self._chance = random.Random(0)
        real_sync = system.sync

        def sync(descriptor, with_metadata=False):
            self.cut()
            real_sync(descriptor)
            self.synced = self._journal()

        monkeypatch.setattr(system, "sync", sync)

    def _journal(self):
        return (self.folder / "data.journal").read_bytes()

    def cut(self):
        """Of the sectors written since the last sync, any may have reached the disk."""
        new, data = self._journal(), (self.folder / "data.mdb").read_bytes()
        for share in (0, 0.5, 0.9, 1):
            old = self.synced.ljust(len(new), b"\0")
            size = len(new) if self._chance.random() < share else len(self.synced)
            sectors = (
                (new if self._chance.random() < share else old)[at : at + SECTOR]
                for at in range(0, size, SECTOR)
            )
            self.cuts.append((self.acknowledged, data, b"".join(sectors)[:size]))


def test_a_power_cut_loses_no_commit_that_returned(folder, tmp_path, small_steps, monkeypatch):
    pieces = [noise(random.Random(n).randrange(1, 1500), n) for n in range(24)]
    with hropedb.connect(folder) as db:
        db.put("a", b"")
        disk = Disk(folder, monkeypatch)
        for piece in pieces:
            db.append("a", piece)
            disk.acknowledged += 1
            disk.cut()
    monkeypatch.undo()
    landed_unacknowledged = 0
    for acknowledged, data, torn in disk.cuts:
        shutil.rmtree(after := tmp_path / "after", ignore_errors=True)
        after.mkdir()
        (after / "data.mdb").write_bytes(data)
        (after / "data.journal").write_bytes(torn)
        with hropedb.connect(after) as db:
            found = db.branch("a").read()
            db.append("a", b"!")
        assert found in (b"".join(pieces[:acknowledged]), b"".join(pieces[: acknowledged + 1]))
        assert sound_contents(after)["a", "main"][0][1] == found + b"!"
        landed_unacknowledged += found != b"".join(pieces[:acknowledged])
    assert landed_unacknowledged > 10


@pytest.fixture
def filled(folder):
    write_and_vanish(folder, lambda db: [db.append("doc", letter) for letter in "abc"])
    return folder / "data.journal"


@pytest.mark.parametrize("zeros", [0, 4, 8], ids=["a bit", "4 zeros", "8 zeros"])
def test_damage_never_drops_a_commit_in_silence(folder, filled, zeros):
    sound, refused = filled.read_bytes(), 0
    for at in range(0, len(sound.rstrip(b"\0")), 4 if zeros else 1):
        damage = bytes(zeros) or bytes([sound[at] ^ 0x20])
        filled.write_bytes(sound[:at] + damage + sound[at + len(damage) :])
        refused += 1
        with suppress(CorruptionError), hropedb.connect(folder) as db:
            assert [old.read() for old in db.branch("doc").log()] == ["abc", "ab", "a"], at
            refused -= 1
    assert refused > 100


def test_a_lost_journal_is_refused_and_a_new_one_gives_the_older_state(folder, filled, tmp_path):
    write_and_vanish(folder, lambda db: (db.compact(), db.append("doc", "d")))
    filled.unlink()
    with pytest.raises(CorruptionError, match=r"data\.journal is missing"):
        hropedb.connect(folder)
    hropedb.connect(tmp_path / "new").close()
    shutil.copy(tmp_path / "new" / "data.journal", filled)
    assert sound_contents(folder)["doc", "main"][0][1] == "abc"


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["db.close()", "pass"], ids=["close", "exit"])
def test_a_writer_that_ends_leaves_every_commit_in_the_data_file(folder, filled, tmp_path, ending):
    code = (
        f"import sys, hropedb; db = hropedb.connect(sys.argv[1]); db.append('doc', 'd'); {ending}"
    )
    subprocess.run([sys.executable, "-c", code, folder], check=True)
    hropedb.connect(tmp_path / "new").close()
    shutil.copy(tmp_path / "new" / "data.journal", filled)
    assert sound_contents(folder)["doc", "main"][0][1] == "abcd"


def test_a_reader_that_closes_changes_nothing(folder, filled):
    before = filled.read_bytes(), (folder / "data.mdb").read_bytes()
    assert sound_contents(folder)["doc", "main"][0][1] == "abc"
    assert (filled.read_bytes(), (folder / "data.mdb").read_bytes()) == before


def test_a_lost_data_file_is_refused_and_its_journal_is_kept(folder, filled, tmp_path):
    (folder / "data.mdb").rename(tmp_path / "moved")
    with pytest.raises(CorruptionError, match=r"data\.mdb is missing"):
        hropedb.connect(folder)
    (tmp_path / "moved").rename(folder / "data.mdb")
    assert sound_contents(folder)["doc", "main"][0][1] == "abc"


def test_a_data_file_older_than_its_journal_is_refused(folder, filled):
    older = (folder / "data.mdb").read_bytes()
    with hropedb.connect(folder) as db:
        db.gc()
        db.append("doc", "d")
    (folder / "data.mdb").write_bytes(older)
    with pytest.raises(CorruptionError, match="newer than the data file"):
        hropedb.connect(folder)


def test_an_entry_is_hidden_while_it_syncs_and_lands_once_its_writer_dies(embedded):
    def write(pipe):
        embedded.put("other", "")
        system.sync = lambda _: pipe.send("syncing") or pipe.recv()
        embedded.append("doc", "b")

    main = embedded.create("doc", "a")
    with child(write) as writer:
        writer.receive()
        assert main.read() == "a"
    assert main.read() == "ab"


def test_readers_see_every_commit_while_another_process_folds(embedded, small_steps):
    def write(pipe):
        for number in range(1, 1500):
            embedded.put("count", f"{number}")
            latest.value = number

    embedded.put("count", "0")
    latest = multiprocessing.Value("i", 0)
    with child(write) as writer:
        seen = 0
        while seen < 1499 and not writer.pipe.poll():
            returned = latest.value
            before, seen = seen, int(embedded.branch("count").read())
            assert seen >= max(before, returned)
        assert writer.end() == 0


def test_an_exception_after_the_sync_does_not_make_a_group_land_twice(embedded, monkeypatch):
    def time_out(_):
        monkeypatch.undo()
        raise ZeroDivisionError

    main = embedded.create("doc", "")
    group = [Request([Append("doc", "main", content=letter)], None) for letter in "ab"]
    monkeypatch.setattr(system, "sync", time_out)
    with pytest.raises(ZeroDivisionError):
        embedded._service.committer.run(group)
    with pytest.raises(hropedb.UnavailableError, match="may have landed"):
        group[1].result()
    assert main.read() == "ab"

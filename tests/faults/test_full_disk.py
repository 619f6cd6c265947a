"""A disk that fills: a small filesystem where one can be mounted, and a size limit anywhere."""

import resource
import signal
import subprocess
from contextlib import contextmanager, suppress
from itertools import count

import pytest

import hropedb
from hropedb import UnavailableError
from tests.faults.support import contents, in_child, noise, sound_contents

ROOM_BYTES = 3 << 20


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={2 * ROOM_BYTES}", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small filesystem needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@contextmanager
def ballast(disk, size_bytes=2 * ROOM_BYTES):
    with (disk / "ballast").open("wb", buffering=0) as file, suppress(OSError):
        file.write(bytes(size_bytes))
    yield
    (disk / "ballast").unlink()


@contextmanager
def size_limit():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM_BYTES + 100, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


def fill_and_recover(folder, shortage):
    with hropedb.connect(folder) as db:
        written = {}
        with shortage:
            for size in (1_200_000, 100_000, 3000):
                with pytest.raises(UnavailableError):
                    for number in count(len(written)):
                        db.put(f"{number:04}", data := noise(size, number))
                        written[f"{number:04}", "main"] = [(None, data)]
            for upkeep in (db.gc, db.compact, lambda: list(db.snapshots())):
                with suppress(UnavailableError):
                    upkeep()
            assert contents(db) == written
            assert b"".join(db.checkout("0000").stream()) == noise(1_200_000)
            assert db.verify().problems == []
        db.delete("0000", purge=True)
        del written["0000", "main"]
        db.gc()
        db.compact()
        assert len(list(db.snapshots())) == len(written)
    assert sound_contents(folder) == written
    return len(written)


def test_a_size_limit_loses_nothing(folder):
    assert in_child(lambda: fill_and_recover(folder, size_limit())) > 1


def test_a_full_filesystem_loses_nothing(small_disk):
    assert in_child(lambda: fill_and_recover(small_disk / "s", ballast(small_disk, ROOM_BYTES))) > 1


@pytest.mark.slow
@pytest.mark.parametrize("size", [3000, 20_000, 300_000])
def test_a_purge_and_gc_free_a_full_disk_again_and_again(small_disk, size):
    def work():
        with hropedb.connect(small_disk / "s") as db:
            db.put("kept", "text")
            filled = []
            for turn in range(3):
                with pytest.raises(UnavailableError, match=r"disk.* is full"):
                    for number in count():
                        db.put(f"d{number}", noise(size, f"{turn} {number}"))
                filled.append(number * size)
                db._service.packer.wait()
                with ballast(small_disk):  # another program takes what is left
                    for name in db.docs("d"):
                        db.delete(name, purge=True)
                    assert db.gc().freed_bytes >= filled[-1]
        return filled

    assert min(in_child(work)) > ROOM_BYTES / 2
    assert sound_contents(small_disk / "s") == {("kept", "main"): [(None, "text")]}


def test_opening_on_a_full_filesystem_is_an_error_and_no_crash(small_disk, embedded):
    embedded.put("a", "kept")
    embedded.backup(restored := small_disk / "restored")

    def work():
        with ballast(small_disk):
            for attempt in (small_disk / "new", restored):
                with pytest.raises(UnavailableError, match="No space"):
                    hropedb.connect(attempt)
            with pytest.raises(UnavailableError, match="No space"):
                embedded.backup(small_disk / "backup")
        embedded.backup(small_disk / "backup")
        return [sound_contents(small_disk / name) for name in ("new", "restored", "backup")]

    assert in_child(work) == [{}, contents(embedded), contents(embedded)]

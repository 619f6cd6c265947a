"""Stores that can't be written, and stores that containers share."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

import hropedb
from hropedb import CorruptionError, UnavailableError
from hropedb.storage.folder import read_only, system
from tests import needs
from tests.faults.support import child, contents, in_child, noise, shrink_steps, write_and_vanish

pytestmark = pytest.mark.slow

NOBODY = 65534


@pytest.fixture
def folder():
    """Where another user can reach it."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name, "store")


def without_write_permission(folder, work):
    """Runs `work(db)` in a child. Only root can give a child fewer rights than its own."""
    if os.getuid():
        needs.missing("changing to another user needs root")

    def as_nobody():
        with hropedb.connect(folder.with_name("warm")) as db:  # loads modules while it still can
            db.put("a", noise(300_000))
            list(db.snapshots())
            db.verify(), db.stats(), db.push(folder.with_name("warmer"))
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        try:
            db = hropedb.connect(folder)
        except CorruptionError as error:
            return error
        with db:
            return work(db)

    return in_child(as_nobody)


def fill(db):
    db.put("large", noise(1_200_000))
    list(db.snapshots())
    for word in ("one", "two"):
        db.append("notes", word, author="ann")


def test_every_read_works_and_every_write_says_why_not(folder):
    def work(db):
        assert b"".join(db.checkout("large").stream()) == noise(1_200_000)
        assert len(list(db.snapshots(author="ann"))) == 2
        assert db.match("onetwo!").length == 6
        assert (db.verify().problems, db.stats().snapshots) == ([], 3)
        for write in (lambda: db.append("notes", "x"), db.gc, db.compact):
            with pytest.raises(UnavailableError, match="read-only"):
                write()
        with tempfile.TemporaryDirectory() as copies:
            db.backup(f"{copies}/backup")
            db.push(f"{copies}/pushed")
            return [contents(hropedb.connect(f"{copies}/{name}")) for name in ("backup", "pushed")]

    write_and_vanish(folder, fill)
    (folder / "lock.mdb").unlink()
    before = {path: path.read_bytes() for path in folder.iterdir()}
    copies = without_write_permission(folder, work)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    with hropedb.connect(folder) as db:
        assert copies == [contents(db)] * 2


@pytest.mark.parametrize("harm", ["none", "torn", "damaged"])
def test_a_dead_writers_last_entry_is_judged_as_a_writer_would(folder, harm):
    def die_while_syncing(pipe):
        db = hropedb.connect(folder)
        db.append("doc", "first,")
        system.sync = lambda *_: os._exit(0)
        db.append("doc", "second")

    def read(db):
        return db.checkout("doc").read()

    with child(die_while_syncing) as writer:
        assert writer.end() == 0
    journal = (path := folder / "data.journal").read_bytes()
    if harm == "damaged":
        path.write_bytes(journal[:32] + bytes(8) + journal[40:])
        assert isinstance(without_write_permission(folder, read), CorruptionError)
        return
    path.write_bytes(journal.replace(b"second", bytes(6)) if harm == "torn" else journal)
    expected = "first," if harm == "torn" else "first,second"
    assert without_write_permission(folder, read) == expected
    with hropedb.connect(folder) as db:
        assert read(db) == expected


def test_a_reader_follows_a_writer_that_folds_and_collects(folder):
    def write(pipe):
        shrink_steps()
        with hropedb.connect(folder) as db:
            db.set_retention(keep_last=1)
            for number in range(200):
                db.put("doc", noise(5000, number), message=f"{number}")
                if number % 10 == 0:
                    db.gc()
                    pipe.send(number)

    def follow(db):
        seen = [0]
        while seen[-1] < 199:
            with suppress(hropedb.NotFoundError):  # retention has taken it since
                head = db.checkout("doc")
                assert head.read() == noise(5000, int(head.message))
                seen.append(int(head.message))
        return seen

    with child(write) as writer:
        writer.receive()
        seen = without_write_permission(folder, follow)
        assert writer.end() == 0
    assert seen == sorted(seen)


@pytest.mark.parametrize("writer_waits", [True, False], ids=["today's writer", "release 1's"])
def test_no_commit_pulls_the_pages_from_under_a_reader(folder, writer_waits):
    def write(pipe):
        if not writer_waits:
            read_only.wait_for_readers = lambda _: None
        with hropedb.connect(folder) as db:
            pipe.send("ready")
            pipe.recv()
            for number in range(3):
                db.put(f"{number}", noise(70_000, number))
        pipe.send("done")

    def count_documents(reader):
        attempts.append(len(reader.documents("", "", 10)))
        if len(attempts) == 1:
            writer.pipe.send("go")
            assert writer.pipe.poll(1 if writer_waits else 100) != writer_waits

    def read(db):
        db._service.backend.read(count_documents)
        return attempts

    attempts = []
    with child(write) as writer:
        writer.receive()
        assert without_write_permission(folder, read) == ([0] if writer_waits else [0, 3])
        assert writer.end() == 0


def in_container(folder, script, is_read_only=False):
    """As process 1 of a namespace of its own."""
    mount = 'mount --bind -o ro "$2" "$2" && ' if is_read_only else ""
    command = ["unshare", "-rmpf", "--kill-child", "sh", "-c", f'{mount}exec "$0" -uc "$1" "$2"']
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rmpf", "true"]).returncode:
        needs.missing("containers need unshare, and user namespaces")
    code = f"import sys, hropedb; db = hropedb.connect(sys.argv[1]); {script}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([*command, sys.executable, code, folder], text=True, **pipes)


def test_a_second_container_reads_a_read_only_mount_and_is_told_why_it_cannot_write(folder):
    read = "print(db.checkout('doc').read())"
    script = f"db.append('doc', 'a'); print(); input(); db.append('doc', 'b'); {read}"
    with in_container(folder, script) as first:
        first.stdout.readline()
        assert in_container(folder, read, is_read_only=True).communicate()[0] == "a\n"
        assert "same process id (1)" in in_container(folder, read).communicate()[0]
        assert first.communicate("\n")[0] == "ab\n"
    assert in_container(folder, read).communicate()[0] == "ab\n"

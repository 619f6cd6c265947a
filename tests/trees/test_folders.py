"""Saving and restoring a folder."""

import os
import random
import shutil
import subprocess
import sys
import tracemalloc

import pytest

import hropedb
from hropedb import ConflictError
from tests.trees.support import in_tree, lay_out, on_disk

FILES = {
    "a.py": "print(1)\n",
    "bin/run": ("executable", b"#!/bin/sh\n"),
    "deep/er/empty": b"",
    "dangling": ("link", b"/no/where"),
    "to bin": ("link", b"bin"),
    "odd\tname\r": "é",
}


@pytest.fixture
def tree(embedded):
    return embedded.tree("t")


@pytest.fixture
def reads(monkeypatch):
    """The relative paths of the files that are opened for reading."""
    opened, real = [], os.open

    def spy(path, flags, *mode, dir_fd=None):
        if dir_fd and not flags & (os.O_DIRECTORY | os.O_WRONLY):
            opened.append(path)
        return real(path, flags, *mode, dir_fd=dir_fd)

    monkeypatch.setattr(os, "open", spy)
    return opened


def test_a_round_trip(db, work, tmp_path):
    tree, big = db.tree("t"), random.Random(0).randbytes(2_500_000)
    lay_out(work, FILES | {"big": big, "sub/.git": "gitdir: x", ".git/HEAD": ""})
    os.mkfifo(work / "pipe")
    hropedb.connect(work / "inner store").close()
    one, state = tree.save(work), on_disk(work)
    assert tree.files() == sorted([*FILES, "big"])
    assert tree.save(work) == one
    tree.restore(tmp_path / "new/copy")
    assert on_disk(tmp_path / "new/copy") == in_tree(tree)

    changes = {"a.py": None, "a.py/x": "", "bin/run": b"#!/bin/sh\n", "deep/er/empty": None}
    lay_out(work, changes | {"deep": "", "to bin": "a file", "big": big[:-1] + b"!"})
    assert [change.path for change in tree.status(work)] == sorted(
        {*changes, "deep", "to bin", "big"}
    )
    tree.save(work)
    assert tree.status(work) == []
    assert on_disk(work).items() >= in_tree(tree).items()
    untouched = (work / "odd\tname\r").stat()
    assert len(db.tree("t", at=one).restore(work)) == 7
    assert on_disk(work) == state
    assert (work / "odd\tname\r").stat().st_ctime_ns == untouched.st_ctime_ns


def test_unchanged_files_are_not_read_again(tree, work, tmp_path, reads):
    lay_out(work, {str(number): "old" for number in range(20)})
    tree.save(work)
    tree.restore(tmp_path / "copy")
    reads.clear()
    tree.commit({"0": "elsewhere"})
    for folder in (work, tmp_path / "copy"):
        (folder / "7").write_text("newer")
        tree.save(folder)
    assert set(reads) == {"0", "7"}
    assert in_tree(tree) == on_disk(work)


def test_a_change_that_keeps_the_size_and_mtime_is_seen(tree, work):
    for number in range(10):
        (work / "a").write_text(str(number))
        os.utime(work / "a", (1, 1))
        tree.save(work)
        assert tree.read("a") == b"%d" % number
        tree.commit({"a": "r"})
        tree.restore(work)


def test_gitignore_agrees_with_git(tree, git, work):
    rng = random.Random(0)
    names = ["a", "b", "x.o", "y.log", "#c", "!d", "e f"]
    patterns = "a|b/|/a|*.o|a/*|a/**|**/b|a/**/x.o|*|*/|**|/*|[ab]|?.log|\\#c|\\!d|e f |#a|[|b/a/"
    for _ in range(40):
        for path in work.iterdir():
            if path.name != ".git":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/"]
        files = {f + name: "" for f in folders for name in names if f"{f}{name}/" not in folders}
        for folder in rng.sample(folders[:4], 3):
            lines = [rng.choice(["", "", "!"]) + p for p in rng.sample(patterns.split("|"), 3)]
            files[folder + ".gitignore"] = rng.choice(["\n", "\r\n"]).join([*lines, ""])
        lay_out(work, files)
        expected = git.names("ls-files", "--others", "--exclude-standard")
        rules = {path: content for path, content in files.items() if content}
        assert [change.path for change in tree.status(work)] == sorted(expected), rules


def test_what_is_ignored_is_left_alone(tree, work):
    bare = tree.commit({"a": "1", "build/kept": "tracked"})
    tree.restore(work)
    ignored = {".env": "secret", "build/x.o": "", "run.log": ""}
    lay_out(work, ignored | {".gitignore": ".env\nbuild/\n"})
    saved = tree.save(work, exclude=["*.log"])
    assert tree.files() == [".gitignore", "a", "build/kept"]
    lay_out(work, {"later.log": ""})
    for snapshot in (bare, saved, bare):
        tree.reset(snapshot)
        tree.restore(work)
        assert on_disk(work).keys() == {*tree.files(), *ignored, "later.log"}
    tree.commit({".env/x": ""})
    with pytest.raises(ConflictError, match=r"in its way: '\.env'"):
        tree.restore(work, force=True)
    tree.save(work, exclude=["build", ".env", "*.log"])
    assert tree.files() == ["a"]
    with pytest.raises(hropedb.InvalidInputError, match="list of patterns"):
        tree.save(work, exclude="*.log")


@pytest.mark.parametrize(
    "change", [{"a.py": "edited"}, {"new": ""}, {"a.py": ("executable", b"print(1)\n")}]
)
def test_unsaved_changes_are_kept_unless_forced(tree, work, change):
    lay_out(work, FILES)
    tree.save(work)
    tree.commit({"bin/run": None})
    lay_out(work, change)
    before = on_disk(work)
    with pytest.raises(ConflictError, match=f"unsaved changes to '{next(iter(change))}'"):
        tree.restore(work)
    assert on_disk(work) == before
    tree.restore(work, force=True)
    assert on_disk(work) == in_tree(tree)


def test_a_lost_or_damaged_cache_loses_nothing(tree, work, cache):
    lay_out(work, {"a": "1", "private": "key"})
    (work / "private").chmod(0o600)
    one = tree.save(work)
    for file in cache.glob("*/*/*/*"):
        file.write_bytes(file.read_bytes()[:-9])
    tree.commit({"private": "another key"})
    with pytest.raises(ConflictError):
        tree.restore(work)
    shutil.rmtree(cache)
    assert tree.fork("side").save(work).fingerprint == one.fingerprint
    tree.restore(work)
    assert (work / "private").stat().st_mode & 0o777 == 0o600


def test_nothing_is_written_outside_the_folder(tree, work, tmp_path):
    outside = tmp_path / "outside"
    lay_out(outside, {"x": "mine"})
    links = {"dir": str(outside), "file": str(outside / "x")}
    tree.commit(links | {"hard": "mine"}, modes=dict.fromkeys(links, "link"))
    os.link(outside / "x", work / "hard")
    tree.restore(work)
    tree.commit({"dir": None, "dir/x": "theirs", "file": "theirs"}, modes={"hard": "executable"})
    tree.restore(work)
    shutil.rmtree(work / "dir")
    (work / "dir").symlink_to(outside)
    tree.restore(work, force=True)
    assert on_disk(work) == in_tree(tree)
    assert on_disk(outside) == {"x": ("file", b"mine")}


def test_mistakes(tree, work, folder):
    lay_out(work, {"mine": ""})
    with pytest.raises(hropedb.NotFoundError):
        tree.restore(work, force=True)
    with pytest.raises(hropedb.NotFoundError, match="no folder"):
        tree.save(work / "typo")
    with pytest.raises(hropedb.InvalidInputError, match="is a store"):
        tree.save(folder)
    (work / "\udcff").touch()
    with pytest.raises(hropedb.InvalidInputError, match="not UTF-8"):
        tree.save(work)
    first = tree.save(work, exclude=["?"], idempotency_key="once")
    assert tree.save(work, exclude=["?"], idempotency_key="once") == first
    assert (work / "mine").exists()


@pytest.mark.slow
def test_memory_does_not_grow_with_a_file(tree, work, tmp_path):
    with (work / "big").open("wb") as file:
        file.truncate(96 << 20)
    tracemalloc.start()
    try:
        tree.save(work)
        tree.restore(tmp_path / "copy")
        assert tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()
    assert (tmp_path / "copy/big").stat().st_size == 96 << 20


KILLED = """
import os, sys, hropedb
store, call, folder, at = sys.argv[1:]
def progress(done, total):
    if done >= float(at) * total:
        os.kill(os.getpid(), 9)
getattr(hropedb.connect(store).tree("t"), call)(folder, progress=progress)
"""


@pytest.mark.slow
@pytest.mark.parametrize("at", ["0.5", "1"])
def test_a_kill_loses_nothing(embedded, folder, tree, work, at):
    def kill(call):
        done = subprocess.run([sys.executable, "-c", KILLED, folder, call, work, at], check=False)
        assert done.returncode == -9

    rng = random.Random(0)
    lay_out(work, {f"d{n % 3}/{n}": rng.randbytes(1000) for n in range(16)})
    one, old = tree.save(work), on_disk(work)
    lay_out(work, {f"d{n % 4}/{n}": rng.randbytes(1 << 20) for n in range(16)})
    new = on_disk(work)
    kill("save")
    assert (tree.head, on_disk(work)) == (one, new)
    with pytest.raises(ConflictError):
        tree.restore(work)
    two = tree.save(work)
    tree.reset(one)
    kill("restore")
    assert all(file in (old.get(path), new[path]) for path, file in on_disk(work).items())
    embedded.tree("t", at=two).restore(work)
    assert on_disk(work) == new
    assert embedded.verify().problems == []


def test_import_and_extract_take_exclude(embedded, work, tmp_path):
    lay_out(work, {"a.py": "", "b.log": "", "keep.log": "", ".git/HEAD": "", "out/deep/c": ""})
    embedded.import_folder(work, exclude=["*.log", "!keep.log", ".git/"])
    assert embedded.docs() == ["a.py", "keep.log", "out/deep/c"]
    embedded.extract(tmp_path / "copy", exclude=["out/", "*.py"])
    assert list(on_disk(tmp_path / "copy")) == ["keep.log"]

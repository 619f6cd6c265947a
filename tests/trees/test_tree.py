"""The interface, on each sort of store."""

import asyncio
import io
import random
from datetime import timedelta
from hashlib import sha256

import pytest

import hropedb
from hropedb import InvalidInputError, LimitError, NotFoundError, aio, limits
from tests.trees.support import in_tree, lay_out, on_disk

LINES = "".join(f"line {number}\n" for number in range(20))


def test_commits_reads_and_history(db):
    tree = db.tree("runs/42/files")
    assert tree.files() == []
    one = tree.commit({"a.py": "print(1)\n", "data/b.bin": b"\0", "data.txt": ""}, message="start")
    tree.tag("v1")
    two = tree.commit({"a.py": None, "é\n?&.txt": "é"}, expect=one)
    assert tree.files() == ["data.txt", "data/b.bin", "é\n?&.txt"]
    assert tree.files(prefix="data/") == ["data/b.bin"]
    assert tree.read("é\n?&.txt") == "é".encode()
    level = [(file.path, file.mode) for file in tree.entries("data", recursive=False)]
    assert level == [("data.txt", "file"), ("data", "folder")]
    assert tree.entries("data/")[0].sha256 == sha256(b"\0").hexdigest()
    for old in ({"at": one.id}, {"at": one}, {"at": "v1"}, {"as_of": one.time}):
        version = db.tree("runs/42/files", **old)
        assert version.read("a.py", 6, 7) == b"1"
        assert [c.status for c in tree.diff(version)] == ["added", "deleted"]
        with pytest.raises(InvalidInputError, match="can't be written"):
            version.commit({"x": ""})
    assert version.fork("old").head == one
    assert list(tree.log()) == list(tree.log("a.py")) == [two, one]
    assert list(tree.log("data/")) == [one]
    assert list(tree.log("never")) == []
    assert tree.reset(one.id) == one


def test_modes_and_renames(db):
    tree = db.tree("t")
    one = tree.commit(
        {"run": "a", "latest": "run", "x": "x", "y": "y", "long": LINES},
        modes={"run": "executable", "latest": "link"},
    )
    tree.commit({"run": "b", "latest": "text"}, renames={"x": "y", "y": "x"})
    tree.commit({"long": None, "dir/long": LINES + "more\n"}, modes={"x": "executable"})
    assert in_tree(tree) == {
        "run": ("executable", b"b"),
        "latest": ("file", b"text"),
        "x": ("executable", b"y"),
        "y": ("file", b"x"),
        "dir/long": ("file", LINES.encode() + b"more\n"),
    }
    renamed = hropedb.FileChange("dir/long", "renamed", "long", "file", "file")
    assert db.tree("t", at=one).diff("main")[0] == renamed


def test_large_files_are_streamed(db):
    data, tree = random.Random(0).randbytes(3_000_000), db.tree("t")
    tree.commit({"a": "small", "big": "old"}, modes={"big": "executable"})
    tree.commit({"big": io.BytesIO(data), "a": None, "z": data[:100_000]})
    assert in_tree(tree) == {"big": ("executable", data), "z": ("file", data[:100_000])}
    assert max(map(len, tree.stream("big"))) <= 1 << 20
    assert b"".join(tree.stream("big", 7, 2_500_000)) == data[7:2_500_000]


def test_listings_and_logs_come_in_pages(db):
    tree, paths = db.tree("t"), ["a", "a.b/c", "b/c", "b/d", "b0", "c"]
    made = [tree.commit(dict.fromkeys(paths, str(number))) for number in range(35)]
    assert list(tree.log("b")) == made[::-1]
    for recursive, expected in ((True, paths), (False, ["a", "a.b", "b", "b0", "c"])):
        found, cursor = [], ""
        while cursor is not None:
            page = db._service.tree_files(tree._at(), "", recursive, cursor or None, 1)
            found, cursor = found + [file.path for file in page.items], page.cursor
        assert found == expected


def test_mistakes_are_named_and_change_nothing(db):
    tree = db.tree("t")
    head = tree.commit({"file": "abc", "dir/file": ""})
    for error, words, arguments in [
        (InvalidInputError, "segment", {"files": {"../x": ""}}),
        (InvalidInputError, "segment", {"files": {"/x": ""}}),
        (InvalidInputError, "segment", {"files": {"a/.GIT/config": ""}}),
        (InvalidInputError, "segment", {"renames": {"file": "dir/"}}),
        (InvalidInputError, "NUL", {"files": {"a\0": ""}}),
        (InvalidInputError, "surrogate", {"files": {"\udc80": ""}}),
        (InvalidInputError, "must be a str, bytes", {"files": {"x": [1, 2]}}),
        (InvalidInputError, "binary", {"files": {"x": io.StringIO("")}}),
        (InvalidInputError, "mapping", {"files": ["x"]}),
        (InvalidInputError, "file and a folder", {"files": {"file/x": ""}}),
        (InvalidInputError, "file and a folder", {"files": {"dir": ""}}),
        (InvalidInputError, "file and a folder", {"files": {"n": "", "n/m/k": ""}}),
        (InvalidInputError, "exists", {"renames": {"file": "dir/file"}}),
        (InvalidInputError, "mode", {"modes": {"file": "755"}}),
        (InvalidInputError, "not a path", {"modes": {"dir/file": "link"}}),
        (NotFoundError, "'gone'", {"files": {"gone": None}}),
        (NotFoundError, "'gone'", {"modes": {"gone": "file"}}),
        (LimitError, "path_bytes", {"files": {"x" * 4096: ""}}),
        (hropedb.ConflictError, "expected", {"files": {}, "expect": "0" * 64}),
    ]:
        with pytest.raises(error, match=words):
            tree.commit(**arguments)
    with pytest.raises(NotFoundError, match="no file 'dir'"):
        tree.read("dir")
    with pytest.raises(InvalidInputError, match="has 3 bytes"):
        tree.read("file", 0, 4)
    with pytest.raises(NotFoundError):
        db.tree("t", "typo").files()
    assert tree.head == head
    tree.commit({"file": None, "file/x": "", "dir/file": None, "dir": ""})
    assert tree.files() == ["dir", "file/x"]


def test_the_number_of_files_is_limited(embedded, monkeypatch, work):
    monkeypatch.setattr(limits, "TREE_FILES", limits.Limit("tree_files", 100))
    tree = embedded.tree("t")
    tree.commit(dict.fromkeys(map(str, range(100)), ""))
    lay_out(work, dict.fromkeys(map(str, range(101)), ""))
    for call in (lambda: tree.commit({"more": ""}), lambda: tree.save(work)):
        with pytest.raises(LimitError, match="tree_files"):
            call()


def test_a_document_call_that_would_damage_a_tree_is_refused(db):
    head = db.tree("t").commit({"a": "one\n"})
    db.tree("t").fork("side").commit({"b": "two\n"})
    branch = db.branch("t")
    for call in (
        lambda: db.put("t", b"x"),
        lambda: db.put("t", bytes(300_000)),
        lambda: db.append("t", b"x"),
        lambda: branch.edit([(0, 1, b"")]),
        lambda: branch.replace(b"one", b"1"),
        lambda: branch.merge("side", resolved=b""),
        lambda: db.chat("t").append([{}]),
        lambda: db.chat("t").fork("cut", messages=1),
    ):
        with pytest.raises(InvalidInputError, match="'t' is a tree"):
            call()
    assert branch.head == head


def test_files_and_a_chat_go_back_together(db, work):
    for turn in range(3):
        lay_out(work, {"notes": f"turn {turn}", f"new{turn}": ""})
        with db.transaction(idempotency_key=f"turn {turn}") as tx:
            tx.chat("run/chat").append([{"turn": turn}])
            tx.tree("run/files").save(work)
            tx.chat("run/chat").branch.tag(f"turn{turn}")
            tx.tree("run/files").tag(f"turn{turn}")
        assert [made.is_tree for made in tx.snapshots] == [False, True]
    with db.transaction() as tx:
        tx.chat("run/chat").branch.reset("turn0")
        tx.tree("run/files").reset("turn0")
    db.tree("run/files").restore(work)
    assert on_disk(work) == {"notes": ("file", b"turn 0"), "new0": ("file", b"")}
    assert db.chat("run/chat").messages() == [{"turn": 0}]

    lay_out(work, {"notes": "never saved"})
    with pytest.raises(NotFoundError), db.transaction() as tx:
        tx.tree("run/files").save(work)
        tx.branch("missing").append("")
    with pytest.raises(hropedb.ConflictError, match="unsaved"):
        db.tree("run/files").restore(work)


def test_upkeep_and_sync_hold(db, tmp_path):
    tree, rng = db.tree("t"), random.Random(0)
    for number in range(5):
        tree.commit({f"f{number}": rng.randbytes(9000), "same": rng.randbytes(9000)})
    state = in_tree(tree)
    db.set_retention("t", keep_last=2, undo_window=timedelta(0))
    assert db.gc().snapshots == 3
    assert db.verify().problems == []
    assert len(list(tree.log("f0"))) == 1
    with hropedb.connect(tmp_path / "other") as other:
        db.push(other)
        assert in_tree(other.tree("t")) == state
        other.tree("t").commit({"same": None})
        db.pull(other)
        other.backup(tmp_path / "backup")
    with hropedb.connect(tmp_path / "backup") as copy:
        assert copy.tree("t").files() == tree.files() == sorted(state)[:-1]


def test_asyncio(folder, work):
    async def main():
        async with aio.connect(folder) as db:
            tree = db.tree("t")
            one = await tree.commit({"a": "1"})
            side = await tree.fork("side")
            await side.commit({"b": "2"})
            assert [change.path for change in await tree.diff(side)] == ["b"]
            await side.restore(work)
            async with db.transaction() as tx:
                tx.tree("t").merge(tx.tree("t", "side"))
                tx.tree("t").fork("more").commit({"c": "3"})
                await tx.tree("copy").save(work)
            assert await db.tree("t", "more").files() == ["a", "b", "c"]
            assert (await db.tree("copy").head).fingerprint == (await tree.head).fingerprint
            assert [made async for made in tree.log("a")] == [one]
            assert [piece async for piece in tree.stream("b")] == [b"2"]

    asyncio.run(main())

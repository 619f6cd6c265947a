"""Trees on the command line, through fsspec, and over plain HTTP."""

import subprocess
import sys
from pathlib import Path

import fsspec
import httpx
import pandas as pd
import pytest

import hropedb
from tests import needs
from tests.backends.http import empty_store
from tests.trees.support import in_tree, lay_out, on_disk

LINES = "".join(f"line {number}\n" for number in range(20))


def test_the_commands(anywhere, work):
    def tree(*words, **more):
        return anywhere("tree", words[0], "t", *words[1:], **more).decode()

    lay_out(work, {"a": "1\n", "d/b": "2\n", "x.log": ""})
    tree("save", work, "--exclude", "*.log", "-m", "first")
    tree("tag", "v1")
    lay_out(work, {"a": "3\n", "x.log": None, "\x1b[2J": ""})
    assert tree("status", work) == "added:    \\x1b[2J\nmodified: a\n"
    assert "unsaved" in anywhere.fails("tree", "restore", "t", work)
    tree("commit", work)
    assert tree("status", work) == "Nothing to save\n"
    tree("mv", "d", "e")
    assert tree("diff", "--name-status") == "renamed:  d/b -> e/b\n"
    tree("add", "run", "-", "--executable", stdin=b"go")
    tree("rm", "-r", "e", "\x1b[2J")
    assert [(f["path"], f["mode"]) for f in anywhere.json("tree", "ls", "t")] == [
        ("a", "file"),
        ("run", "executable"),
    ]
    assert tree("cat", "a", "--at", "v1") == "1\n"
    assert [s["message"] for s in anywhere.json("tree", "log", "t", "a")] == [None, "first"]
    tree("checkout", work, "--at", "v1")
    assert on_disk(work) == {"a": ("file", b"1\n"), "d/b": ("file", b"2\n")}
    assert "is a tree" in anywhere.fails("append", "t", "-", stdin=b"x")


def test_git_applies_the_patch(cli, embedded, git, work):
    tree = embedded.tree("t")
    files = {"edit": LINES, "go": "x", "move me": LINES * 2, "mode": "", "type": "t", 'q"\t': "a"}
    tree.commit(files)
    tree.restore(work)
    tree.commit(
        {
            "edit": LINES[7:] + "end",
            "go": None,
            "new é": LINES * 2 + "+\n",
            "empty": "",
            'q"\t': "b",
        },
        renames={"move me": "new é"},
        modes={"mode": "executable", "type": "link"},
    )
    git("apply", stdin=cli("tree", "diff", "t"))
    assert on_disk(work) == in_tree(tree)


def test_a_conflict_goes_through_a_folder(cli, embedded):
    tree = embedded.tree("t")
    tree.commit({"d/a": "base\n", "b": b"\0"})
    tree.fork("side").commit({"d/a": "theirs\n", "b": b"\0t"}, modes={"b": "executable"})
    tree.commit({"d/a": "ours\n", "b": b"\0o"})
    assert "'b' (binary), 'd/a' (content)" in cli.fails("tree", "merge", "t", "side", "-o", "out")
    again = "tree", "merge", "t", "side", "--resolved", "out", "--theirs", "b"
    assert "not resolved yet" in cli.fails(*again)
    Path("out/d/a").write_text("both\n")
    cli(*again)
    assert in_tree(tree) == {"b": ("executable", b"\0t"), "d/a": ("file", b"both\n")}


def test_fsspec_sees_a_directory(db, location):
    tree = db.tree("runs/files")
    tree.commit({"data/t.csv": "x,y\n1,2\n", "a": "abc"})
    tree.tag("v1")
    db.put("runs/notes", "")
    fs = fsspec.filesystem("hropedb", store=db)
    pd.DataFrame({"x": [3]}).to_parquet("runs/files/data/t.parquet", filesystem=fs)
    fs.rm("runs/files/data/t.csv")
    options = {"store": location, "at": "v1", "skip_instance_cache": True}
    table = pd.read_csv("hropedb://runs/files/data/t.csv", storage_options=options)
    assert table.to_dict("list") == {"x": [1], "y": [2]}
    assert list(pd.read_parquet("runs/files/data/t.parquet", filesystem=fs).x) == [3]
    assert [info["type"] for info in fs.ls("runs")] == ["directory", "file"]
    assert fs.ls("runs/files", detail=False) == ["runs/files/a", "runs/files/data"]
    assert fs.find("runs") == ["runs/files/a", "runs/files/data/t.parquet", "runs/notes"]
    assert fs.glob("runs/*/data/*", at="v1") == ["runs/files/data/t.csv"]
    assert fs.cat_file("runs/files/a", -2) == b"bc"
    assert (fs.isdir("runs/files/data"), fs.exists("runs/files/dat")) == (True, False)
    fs.mv("runs/files/a", "runs/files/b")
    fs.copy("runs/files/b", "copy")
    assert (tree.files()[0], db.checkout("copy").read()) == ("b", b"abc")
    fs.rm("runs", recursive=True)
    assert db.docs() == ["copy"]


def test_plain_http(tmp_path):
    with empty_store(tmp_path) as url, httpx.Client(base_url=url, trust_env=False) as http:
        files = {"a b.txt": "hello\n", "bin": {"base64": "AAE="}}
        made = http.post("/v1/trees/runs/1", json={"files": files}).json()
        listing = http.get("/v1/trees/runs/1", params={"prefix": "a"}).json()
        assert (listing["snapshot"], listing["items"][0]["size_bytes"]) == (made["id"], 6)
        assert http.get("/v1/docs/runs/1", params={"path": "bin"}).content == b"\0\1"
        part = http.get("/v1/docs/runs/1?path=a+b.txt", headers={"range": "bytes=-3"})
        assert (part.content, part.headers["content-range"]) == (b"lo\n", "bytes 3-5/6")
        assert http.post("/v1/trees/runs/1", json={"files": {"../x": ""}}).status_code == 400
        http.post("/v1/branches/runs/1", json={"name": "side"})
        for branch, content in (("main", None), ("side", "edited")):
            http.post(f"/v1/trees/runs/1?branch={branch}", json={"files": {"bin": content}})
        refusal = http.post("/v1/tree-merges/runs/1", json={"source": "side"})
        assert (refusal.status_code, refusal.json()["conflicts"][0]["path"]) == (409, "bin")
        with hropedb.connect(url) as db, pytest.raises(hropedb.NotFoundError):
            db.tree("runs/1").read("bin")


RELEASE_1 = """
import sys, hropedb
db, copy = map(hropedb.connect, sys.argv[1:])
assert b"hello" in db.checkout("t").read()
try:
    db.append("t", b"x")
    sys.exit("the tree was appended to")
except hropedb.InvalidInputError as error:
    assert "is a tree" in str(error)
copy.pull(db)
assert copy.verify().problems == []
"""


@pytest.mark.slow
def test_release_1_sees_a_document_and_carries_it_whole(tmp_path):
    release_1 = needs.setting("HROPEDB_RELEASE_1", "the folder that .ci/release builds")
    with empty_store(tmp_path) as url, hropedb.connect(url) as db:
        db.tree("t").commit({"a": "hello"}, meta={"turn": 1})
        command = [sys.executable, "-c", RELEASE_1, url, tmp_path / "copy"]
        subprocess.run(command, cwd=release_1, check=True)
    with hropedb.connect(tmp_path / "copy") as copy:
        assert copy.tree("t").read("a") == b"hello"

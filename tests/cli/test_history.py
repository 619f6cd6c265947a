import random
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from hropedb.cli.patches import for_terminal
from tests import needs


def names(listing):
    return [entry["name"] for entry in listing]


def test_branches_tags_and_undoing(anywhere):
    cli = anywhere
    first, second = cli.put("doc", b"one"), cli.put("doc", b"two", "--author", "Ann")
    assert names(cli.json("fork", "doc", "x", "y", "--at", "main~1")) == ["x", "y"]
    cli("tag", "doc", "v1", "-b", "x")
    assert cli.json("tag", "doc") == [{"name": "v1", "snapshot": first}]
    cli("branch", "doc", "-d", "x", "y")
    assert names(cli.json("branch", "doc")) == ["main"]
    assert [move["action"] for move in cli.json("reflog", "doc", "x")] == ["delete", "create"]
    assert cli.json("restore", "doc", "x") == first
    assert cli.json("reset", "doc", "v1", "-m", "oops") == first
    moves = cli.json("reflog", "doc", "-n", 2)
    assert [(m["snapshot"], m["message"]) for m in moves] == [
        (first["id"], "oops"),
        (second["id"], None),
    ]
    assert {move["ref"] for move in cli.json("reflog", "doc", "--all")} == {"main", "x", "y", "v1"}
    cli("reset", "doc", second["id"][:12])
    assert cli.json("log", "doc") == [second, first]
    assert cli.json("search", "--author", "Ann", "--since", "1h") == [second]
    cli("tag", "doc", "-d", "v1")
    cli("rm", "doc")
    assert cli.json("ls") == []
    assert cli.json("restore", "doc") == second
    cli("rm", "doc", "--purge")
    assert "no document" in cli.fails("restore", "doc")


def test_tables_escape_control_characters_and_line_up(cli):
    cli.put("中文", b"x" * 1234, "-m", "red \x1b[31m [b]\nsecond line")
    cli.put("a", b"x", "-b", "draft")
    assert cli("log", "中文").decode().endswith(r"red \x1b[31m [b]" + "\n")
    header, _, plain, wide = cli("ls").decode().splitlines()
    assert header.index("kind") == wide.index("text") + 2 == plain.index("-")
    assert "1,234" in wide
    assert for_terminal(b"+\x1b]0;x\x07\t\xff\r\n") == b"+\\x1b]0;x\\x07\t\\xff\\r\n"


def test_patch_accepts_every_unified_diff(cli, embedded):
    patch = shutil.which("patch") or needs.missing("install patch")
    rng = random.Random(0)
    pool = [b"\n", b"a\n", b"--- b\n", b"caf\xe9\r\n", *(b"%d\n" % n for n in range(30))]
    for case in range(40):
        lines = rng.choices(pool, k=rng.choice([0, 1, 40]))
        old = b"".join(lines) + rng.choice([b"", b"end"])
        for _ in range(3):
            at = rng.randrange(len(lines) + 1)
            lines[at : at + rng.randrange(3)] = rng.choices(pool, k=rng.randrange(3))
        new = b"".join(lines) + rng.choice([b"", b"end"])
        embedded.put("my doc", old)
        embedded.put("my doc", new)
        Path("my doc").write_bytes(old)
        changes = cli("diff", "my doc", "-U", case % 4)
        done = subprocess.run(
            [patch, "-p1", "--binary", "--fuzz=0", "--force"],
            input=changes,
            capture_output=True,
            check=True,
        )
        assert b"offset" not in done.stdout
        assert Path("my doc").read_bytes() == new


def test_the_look_of_a_diff(anywhere):
    old, new = anywhere.put("doc", b"a\nb\nc\n")["id"], anywhere.put("doc", b"a\nB\nc\n")["id"]
    header = f"--- a/doc\t{old[:12]}\n+++ b/doc\t{new[:12]}\n"
    assert anywhere("diff", "doc").decode() == header + "@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n"
    assert b"\x1b[31m-b\x1b[m\n\x1b[32m+B\x1b[m\n" in anywhere("diff", "doc", old, "--color")
    assert anywhere("diff", "doc", "main", "main") == b""


@pytest.mark.parametrize(
    ("kind", "old", "new", "shown"),
    [
        ("text", "é one".encode(), "é two 😀".encode(), "+é two 😀".encode()),
        ("bytes", b"\0\1\2", b"\0\xff", b"Binary content differs from byte 1"),
        ("tokens", b"1\n2\n3\n", b"1\n9\n3\n", b"@@ -1,3 +1,3 @@\n 1\n-2\n+9\n 3\n"),
    ],
)
def test_edit_applies_what_diff_prints(cli, kind, old, new, shown):
    cli.put("a", old, "--kind", kind)
    cli.put("b", new, "--kind", kind)
    assert shown in cli("diff", "a", "b")
    cli("edit", "a", "-", stdin=cli("diff", "a", "main", "b", "main", "--json", "--unit", "byte"))
    assert cli("cat", "a") == new


@pytest.mark.parametrize("kind", ["text", "tokens"])
def test_a_conflict_goes_through_a_file_and_back(anywhere, kind):
    cli = anywhere
    cli.put("my doc", b"1\n2\n3\n4\n", "--kind", kind)
    cli("fork", "my doc", "draft")
    ours = cli.put("my doc", b"1\n7\n3\n4\n")["id"]
    theirs = cli.put("my doc", b"1\n8\n3\n4\n5\n", "-b", "draft")["id"]
    status, out, err = cli.run("merge", "my doc", "draft", "-o", "merged.txt")
    marked = (
        f"<<<<<<< ours {ours[:12]}\n7\n||||||| base\n2\n=======\n8\n>>>>>>> theirs {theirs[:12]}\n"
    )
    assert (status, out.decode()) == (1, "@@ line 2 @@\n" + marked)
    assert Path("merged.txt").read_text() == f"1\n{marked}3\n4\n5\n"
    advice = shlex.split(err.partition("then: ")[2])
    assert "merged.txt:2" in cli.fails(*advice)
    Path("merged.txt").write_text("1\n78\n3\n4\n5\n")
    assert cli.json(*advice)["parents"] == [ours, theirs]
    assert cli("cat", "my doc") == b"1\n78\n3\n4\n5\n"


def test_shared_prefixes(anywhere):
    cli = anywhere
    for doc, content in {"p/b": b"Hello world", "p/a": b"Help", "p/c": b"Hello there"}.items():
        cli.put(doc, content)
    cli.put("q", b"\0")
    assert cli("lcp", "p/b", "p/c") == b"6\n"
    assert cli.json("lcp", "p/b", "p/c", "--block-size", 4) == {"length": 4}
    found = cli.json("match", "-", stdin=b"Hello thou")
    assert (found["doc"], found["branch"], found["length"]) == ("p/c", "main", 8)
    assert "no branch" in cli.fails("match", "-", "--kind", "tokens", stdin=b"1")
    assert "--kind" in cli.fails("prefixes")
    trie = cli.json("prefixes", "--kind", "text")
    assert [(h["doc"], h["shared"]) for h in trie["heads"]] == [("p/c", 0), ("p/b", 6), ("p/a", 3)]
    assert [(p["length"], p["start"], p["stop"]) for p in trie["prefixes"]] == [
        (3, 0, 3),
        (6, 0, 2),
    ]
    assert b"17 of 26" in cli("prefixes", "p/")

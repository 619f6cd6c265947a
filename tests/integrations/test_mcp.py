"""`hropedb mcp`, through the official SDK's client."""

import asyncio
import json
import random
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

import hropedb
from hropedb import limits
from hropedb.integrations.mcp import make_server

pytestmark = pytest.mark.slow

READS = {"list_documents", "read", "search", "history", "diff"}
MORE = re.compile(r"\n\[There is more\. Repeat the call with offset=(\d+)\.\]\Z")


class Refusal(Exception):
    pass


class Tools:
    """Calls a tool by its name, and checks that each answer is within the limit."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client
        self.offered = {tool.name: tool for tool in portal.call(client.list_tools).tools}

    def __call__(self, tool, **arguments):
        result = self.portal.call(self.client.call_tool, tool, arguments)
        (content,) = result.content
        assert len(content.text.encode()) <= limits.MCP_ANSWER_BYTES.most
        if result.is_error:
            raise Refusal(content.text)
        return content.text

    def whole(self, tool, **arguments):
        text = self(tool, **arguments)
        while more := MORE.search(text):
            text = text[: more.start()] + self(tool, **arguments, offset=int(more[1]))
        return text

    def rows(self, tool, **arguments):
        return [json.loads(line) for line in self.whole(tool, **arguments).split("\n")[:-1]]


@contextmanager
def connected(server):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server)) as client,
    ):
        yield Tools(portal, client)


@pytest.fixture
def tools(db):
    with connected(make_server(db, "agent", False, "bot")) as found:
        yield found


def test_a_document_is_edited_forked_compared_and_undone(db, tools):
    doc = {"name": "agent/plan"}
    tools("write", **doc, content="one\n\ntwo\n", message="Start")
    tools("write", **doc, content="null", append=True)
    tools("fork", **doc, branch="try")
    for old, new in ("one", "1"), ("two", "2"):
        tools("edit", **doc, old=old, new=new, branch="try")
    assert "\n-one\n+1\n" in tools("diff", **doc, old="main", new="try")
    assert tools.rows("search", pattern="T.O", regex=True, ignore_case=True) == [
        doc | {"branch": "main", "line": 3, "text": "two"}
    ]
    assert tools("read", **doc, line=3, at="try") == "2\nnull"
    merged = tools("merge", **doc, source="try").split()[-1].rstrip(".")
    for expected in "one\n\ntwo\nnull", "one\n\ntwo\n":
        tools("undo", **doc)
        assert tools("read", **doc) == db.checkout("agent/plan").read() == expected
    with pytest.raises(Refusal, match="nothing to undo"):
        tools("undo", **doc)
    tools("undo", **doc, to=merged)
    assert tools("read", **doc) == "1\n\n2\nnull"
    branches, *log = tools.rows("history", **doc)
    assert (branches, len(log), log[-1]["message"]) == ({"branches": ["main", "try"]}, 7, "Start")
    assert {snapshot.author for snapshot in db.snapshots()} == {"bot"}


def test_random_changes_to_a_tree_agree_with_a_dictionary(db, tools):
    rng, tree = random.Random(3), db.tree("agent/files")
    states = [{"run.sh": b"go\n", "b.bin": b"\0\xff"}]
    tree.commit(states[0], modes={"run.sh": "executable"})
    for step in range(50):
        files, path = dict(states[-1]), rng.choice(["run.sh", "a/b.txt", "a/é.md", "c"])
        action, place = rng.choice("wwaeduu"), {"name": "agent/files", "path": path}
        if action == "u" and len(states) > 1:
            tools("undo", name="agent/files")
            files = states.pop() and states.pop()
        elif action == "d" and path in files:
            tools("delete_file", **place)
            del files[path]
        elif action == "e" and path in files:
            old = files[path].decode().split("\n")[0] + "\n"
            tools("edit", **place, old=old, new=f"<edit {step}>\n")
            files[path] = files[path].replace(old.encode(), b"<edit %d>\n" % step)
        else:
            tools("write", **place, content=f"<{step}>\n", append=action == "a")
            files[path] = (files.get(path, b"") if action == "a" else b"") + b"<%d>\n" % step
        states.append(files)
        assert {path: tree.read(path) for path in tree.files()} == files
    assert len(list(tree.log())) == 51
    tools("undo", name="agent/files", to="main~50")
    assert tree.head.fingerprint == db.checkout("agent/files", "main~51").fingerprint


def test_a_tree_is_listed_searched_compared_and_merged(db, tools):
    tree = {"name": "agent"}
    for path in "src/a.py", "src2", "b.md":
        tools("write", **tree, path=path, content="x = 1\ny = 2\n")
    tools("fork", **tree, branch="try")

    async def in_parallel():
        edits = ({"path": p, "old": "2", "new": "3", "branch": "try"} for p in ("src/a.py", "src2"))
        return await asyncio.gather(*(tools.client.call_tool("edit", tree | e) for e in edits))

    assert not any(result.is_error for result in tools.portal.call(in_parallel))
    assert [(row["name"], row["kind"]) for row in tools.rows("list_documents")] == [
        ("agent", "tree")
    ]
    assert tools.rows("read", **tree, path="src/") == [{"path": "src/a.py", "bytes": 12}]
    assert [hit["path"] for hit in tools.rows("search", pattern="= 3")] == ["src/a.py", "src2"]
    patch = tools("diff", **tree, old="main", new="try", path="src")
    assert re.findall(r"(?m)^[-+].*", patch) == [
        *("--- a/src/a.py", "+++ b/src/a.py", "-y = 2", "+y = 3")
    ]
    assert len(tools.rows("history", **tree, path="b.md")) == 2
    tools("edit", **tree, path="b.md", old="x", new="z")
    tools("merge", **tree, source="try")
    assert tools("read", **tree, path="src2", line=2) == "y = 3\n"
    for branch in "main", "try":
        tools("write", **tree, path="b.md", content=branch, branch=branch)
    with pytest.raises(Refusal, match=r"b\.md"):
        tools("merge", **tree, source="try")


def test_no_tool_reaches_past_the_prefix(db, tools):
    outside = ["agent2/x", "agent-x", "agent.x", "agen", "other/agent/x"]
    for name in outside:
        secret = db.put(name, "SECRET")
    for name in "agent", "agent/x":
        db.put(name, "A SECRET of our own")
    before = list(db.changes())
    given = {"content": "c", "old": "SECRET", "new": "n", "path": "p", "branch": "b", "source": "s"}
    for tool, offered in tools.offered.items():
        schema = offered.input_schema
        needed = {key: given.get(key, "SECRET") for key in schema.get("required", ())}
        key = "name" if "name" in schema["properties"] else "prefix"
        odd = ["agent/../agen", "/agent/x", "", "agent/"] if key == "name" else []
        for name in {*outside, *odd} - ({"agen"} if key == "prefix" else set()):
            with pytest.raises(Refusal, match=r"out of reach|segment"):
                tools(tool, **needed | {key: name})
    for tool, key, more in [
        *((tool, "at", {}) for tool in ("read", "history")),
        ("diff", "old", {}),
        ("fork", "at", {"branch": "b"}),
        ("merge", "source", {}),
        ("undo", "to", {}),
    ]:
        with pytest.raises(Refusal, match="'agent/x' has no snapshot"):
            tools(tool, name="agent/x", **{key: secret.id}, **more)
    for prefix in "", "agen", "agent":
        for found in (
            tools.rows("list_documents", prefix=prefix),
            tools.rows("search", pattern="SECRET", prefix=prefix),
        ):
            assert [row["name"] for row in found] == ["agent", "agent/x"]
    assert list(db.changes()) == before


def test_long_answers_come_in_pages_that_join_up(db, tools):
    text = "".join(f"line {n} é😀\n" for n in range(3000)) + "😀" * 12_000
    db.put("agent/long", "")
    db.put("agent/long", text)
    db.tree("agent/tree").commit({"long": text, "latin": b"\xe9" * 30_000, "bin": b"\0"})
    assert tools.whole("read", name="agent/long") == text
    assert tools.whole("read", name="agent/tree", path="long", line=3) == text.split("\n", 2)[2]
    assert tools.whole("read", name="agent/tree", path="latin") == "?" * 30_000
    assert "binary" in tools("read", name="agent/tree", path="bin")
    assert tools.whole("diff", name="agent/long").count("\n+line") == 3000
    hits = tools.rows("search", pattern="0 é", prefix="agent/l")
    assert [hit["line"] for hit in hits] == list(range(1, 3000, 10))
    with db.transaction() as transaction:
        for number in range(100):
            transaction.put(f"agent/many/{number:0300}", "")
    assert len(tools.rows("list_documents", prefix="agent/many/")) == 100


def test_mistakes_are_explained_and_change_nothing(db, tools, monkeypatch):
    db.put("agent/doc", b"aaa")
    db.tree("agent/tree").commit({"f": "aaa", "big": "b" * 9})
    monkeypatch.setattr(limits, "MCP_FILE_BYTES", limits.Limit("mcp_file_bytes", 8))
    doc, tree, before = {"name": "agent/doc"}, {"name": "agent/tree"}, list(db.changes())
    for cause, tool, arguments in [
        ("not 'brnach'", "write", doc | {"content": "", "brnach": "try"}),
        ("the tools are", "x" * 50_000, {}),
        ("'try'", "write", doc | {"content": "", "branch": "try"}),
        ("not a tree", "write", doc | {"content": "", "path": "f"}),
        ("give the `path`", "write", tree | {"content": ""}),
        ("segment", "write", tree | {"content": "", "path": "../f"}),
        ("once", "edit", doc | {"old": "aa", "new": ""}),
        ("once", "edit", tree | {"path": "f", "old": "aa", "new": ""}),
        ("is not in 'f'", "edit", tree | {"path": "f", "old": "b", "new": ""}),
        ("mcp_file_bytes", "edit", tree | {"path": "big", "old": "b", "new": ""}),
        ("past the end", "read", doc | {"offset": 4}),
    ]:
        with pytest.raises(Refusal, match=cause):
            tools(tool, **arguments)
    assert list(db.changes()) == before


def test_the_command_serves_over_standard_input_and_output(folder):
    def started(*flags):
        words = ["-m", "hropedb", "--store", str(folder), "mcp", "--prefix", "notes", *flags]
        return connected(StdioServerParameters(command=sys.executable, args=words))

    with started() as tools:
        tools("write", name="notes/a", content="Kept é")
        for tool in tools.offered.values():
            assert tool.annotations.read_only_hint == (tool.name in READS)
            assert all(each["description"] for each in tool.input_schema["properties"].values())
    with started("--read-only") as tools:
        assert tools.offered.keys() == READS
        assert tools("read", name="notes/a") == "Kept é"
        with pytest.raises(Refusal, match="not 'write'"):
            tools("write", name="notes/a", content="")
        with pytest.raises(Refusal, match="out of reach"):
            tools("read", name="notes2")
    with hropedb.connect(folder) as db:
        assert [snapshot.author for snapshot in db.snapshots()] == ["hropedb mcp"]


def test_an_empty_prefix_is_refused(folder):
    command = [sys.executable, "-m", "hropedb", "--store", folder, "mcp", "--prefix", ""]
    run = subprocess.run(command, input="", capture_output=True, text=True, check=False)
    assert (run.returncode, "prefix is empty" in run.stderr, folder.exists()) == (1, True, False)

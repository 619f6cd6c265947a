import json
import struct
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from hropedb.cli.app import app
from tests.backends.http import serving


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"", "text"),
        ("\ufeffcafé\r\nno last newline".encode(), "text"),
        (b"a" * (2**20 - 1) + "😀".encode(), "text"),
        (b"a" * 2**20 + b"\xff", "bytes"),
        ("café".encode("latin-1"), "bytes"),
        ("plain".encode("utf-16-le"), "bytes"),
    ],
    ids=range(6),
)
def test_files_and_pipes_come_back_byte_for_byte(cli, content, kind):
    Path("file").write_bytes(content)
    assert cli.json("put", "file", "file")["kind"] == cli.put("pipe", content)["kind"] == kind
    assert cli("cat", "file") == cli("cat", "pipe") == content


def test_writing_and_reading(anywhere):
    cli = anywhere
    note = "-m", "why", "--author", "Ann", "--meta", "n=1", "--meta", "v=1.10"
    first = cli.put("a b/é", "héllo\nworld\n".encode(), *note, "--meta", '{"ok": true}')
    assert (first["message"], first["author"], first["length"]) == ("why", "Ann", 12)
    assert first["meta"] == {"n": 1, "v": "1.10", "ok": True}
    for _ in range(2):
        cli("append", "a b/é", "-", "--idempotency-key", "once", stdin=b"more\n")
    assert "expected" in cli.fails("put", "a b/é", "-", "--expect", first["id"][:8])
    assert cli("cat", "a b/é", "--start", 1, "--unit", "line") == b"world\nmore\n"
    assert cli("cat", "a b/é", "--start", 1, "--stop", 3) == "él".encode()
    for older in (["--at", first["id"][:8]], ["--at", "main~1"], ["--as-of", first["time"]]):
        assert cli("cat", "a b/é", *older) == "héllo\nworld\n".encode()
    assert [entry["name"] for entry in cli.json("ls", "a b/")] == ["a b/é"]
    cli.put("tokens", b"[7, 8]", "--kind", "tokens")
    assert cli("cat", "tokens") == b"7\n8\n"


def test_a_document_keeps_its_kind(cli):
    cli.put("binary", b"\0")
    cli.put("text", b"text")
    assert cli.put("binary", b"text")["kind"] == "bytes"
    assert "invalid UTF-8 at byte 1" in cli.fails("put", "text", "-", stdin=b"a\xff")


@pytest.mark.parametrize(
    "given",
    [
        b"[1, 20, 4294967295]\n",
        b"[[1,\r\n  20,\r\n  4294967295]]",
        b"1 20.0\t4294967295",
        b"\xef\xbb\xbf1,20,4294967295,\r\n\r\n",
        "1\n20\n4294967295\n".encode("utf-16"),
    ],
)
def test_tokens_are_read_as_people_write_them(cli, given):
    cli.put("doc", given, "--kind", "tokens")
    assert cli("cat", "doc") == b"1\n20\n4294967295\n"
    cli("append", "doc", "-", "--raw", stdin=struct.pack("<I", 5))
    assert cli("cat", "doc", "--raw") == struct.pack("<4I", 1, 20, 2**32 - 1, 5)


@pytest.mark.parametrize("given", [b"1 -2", b"1.5", b"4294967296", b"[1, 2", b"[[1], [2]]", b"{}"])
def test_what_is_not_one_list_of_tokens_is_refused(cli, folder, given):
    assert "standard input" in cli.fails("put", "doc", "-", "--kind", "tokens", stdin=given)
    assert not folder.exists()


def test_edit_by_flags_by_unique_string_and_by_file(cli):
    cli.put("doc", b"one two\nthree two\n")
    cli("edit", "doc", "--offset", 0, "--delete", 3, "--insert", "üne")
    cli("edit", "doc", "--old", "three", "--new", "")
    assert "more than once" in cli.fails("edit", "doc", "--old", "two", "--new", "2")
    edits = [[2, 0, "end\n"], {"offset": 0, "insert": "top\n"}]
    cli("edit", "doc", "-", "--unit", "line", stdin=json.dumps(edits).encode("utf-16"))
    assert cli("cat", "doc").decode() == "top\nüne two\n two\nend\n"
    cli.put("tokens", b"1 2 3", "--kind", "tokens")
    cli("edit", "tokens", "--old", "2,3", "--new", "9")
    assert cli("cat", "tokens") == b"1\n9\n"


@pytest.mark.parametrize(
    ("words", "stdin", "cause"),
    [
        ("cat nothing", b"", "no document 'nothing'"),
        ("cat doc --at nope", b"", "no branch or tag 'nope'"),
        ("cat doc --at main~1", b"", "first snapshot"),
        ("cat doc --start 9", b"", "out of range"),
        ("cat doc --as-of 01/02/2024", b"", "not a time"),
        ("cat doc --unit yard", b"", "--unit"),
        ("cat", b"", "DOC"),
        ("catt doc", b"", "'cat'"),
        ("put doc missing.txt", b"", "missing.txt: No such file"),
        ("put doc .", b"", "Is a directory"),
        ("put a//b -", b"", "empty segment"),
        ("put doc - --meta novalue", b"", "KEY=VALUE"),
        ("put doc - --kind bytes", b"x", "mixed kinds"),
        ("edit doc", b"", "give one of"),
        ("edit doc --old a", b"", "give one of"),
        ("edit doc --insert a", b"", "give one of"),
        ("edit doc -", b"[[0, 0,\n", "malformed JSON"),
        ("edit doc -", b'[{"offset": 0, "remove": 1}]', "edit 0"),
        ("edit doc -", b"[[0, true, null]]", "edit 0"),
        ("edit doc -", b'[[0, 0, "\\ud800"]]', "surrogate"),
        ("edit doc -", b'{"edits": [], "unit": []}', "unit"),
        ("serve --gc-hours nan", b"", "--gc-hours"),
        ("plan - -o - --json", b"", "both write to standard output"),
        ("ls --store elsewhere", b"", "--store goes before the command"),
        ("reflog doc --all -n 99999999999999999999", b"", "too large"),
        ("merge doc main -o -", b"", "name a file"),
        ("run - --engine nowhere -o -", b"", "name a file"),
        ("branch doc new", b"", "use fork"),
        ("fork doc main", b"", "already has"),
        ("reflog doc nope", b"", "no branch or tag"),
        ("retention --max-age 30", b"", "not a duration"),
        ("rm doc nothing", b"", "no document 'nothing'"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(cli, words, stdin, cause):
    head = cli.put("doc", b"abc")
    assert cause in cli.fails(*words.split(), stdin=stdin)
    assert cli.json("log", "doc") == [head]


@pytest.mark.parametrize("words", ["cat doc", "ls", "gc", "verify", "put doc missing", "fork a b"])
def test_no_store_is_made_by_mistake(cli, folder, words):
    cli.fails(*words.split())
    assert not folder.exists()


def test_version_and_help(cli):
    assert cli("--version").decode() == f"hropedb {version('hropedb')}\n"
    assert all(name in cli("--help") for name in (b"cat", b"retention", b"plan"))


def test_every_command_has_help(cli):
    names = [line.split()[0] for line in cli("-h").split(b"Commands:\n")[1].splitlines()]
    for name in {name.decode() for name in names} & set(app.commands):
        assert cli(name, "-h").startswith(f"Usage: hropedb {name} ".encode())
    assert {b"put", b"export-branches", b"demo"} < set(names)
    status, _, usage = cli.run("token")
    assert status == 2 and "\n  revoke " in usage


@pytest.mark.parametrize(
    "words",
    ["cat doc", "cat doc --at main~0 --start 1 --unit line", "ls", "log doc", "diff doc main main"],
)
def test_a_read_imports_nothing_heavy_and_is_quiet_about_a_closed_pipe(cli, words):
    cli.put("doc", b"line\n" * 1_000_000)
    command = [sys.executable, "-X", "importtime", "-m", "hropedb", "--store", cli.store]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, *words.split()], **pipes) as process:
        process.stdout.close()
        lines = process.stderr.read().decode().splitlines()
    assert all(line.startswith("import time:") for line in lines)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    heavy = {"pydantic", "rich", "sqlalchemy", "httpx", "fastapi", "numpy", "asyncio"}
    assert "lmdb" in imported
    assert not imported & heavy
    assert not any("hropedb.planner" in line for line in lines)


def test_closed_standard_streams(cli):
    def run(words):
        shell = ["sh", "-c", f'"$0" -m hropedb --store "$1" {words}', sys.executable, cli.store]
        return subprocess.run(shell, capture_output=True, text=True)

    cli.put("doc", b"kept")
    assert run("stats >&- 2>&-").returncode == 0
    assert run("put doc - <&-").stderr == "hropedb: Bad file descriptor\n"
    assert cli("cat", "doc") == b"kept"


def test_output_to_dev_stdout_has_no_summary_in_it(cli):
    planned = cli("plan", "-", "-o", "/dev/stdout", stdin=b'["a"]\n["a"]')
    assert [json.loads(line)["chunks"] for line in planned.splitlines()] == [["a"], ["a"]]


def test_a_token_comes_from_the_option_or_the_environment(cli, cli_for, monkeypatch):
    monkeypatch.delenv("HROPEDB_TOKEN", raising=False)
    cli.put("doc", b"private")
    token = cli.json("token", "create")["token"]
    with serving(cli.store) as url:
        remote = cli_for(url)
        assert "token" in remote.fails("cat", "doc")
        assert remote("--token", token, "cat", "doc") == b"private"
        monkeypatch.setenv("HROPEDB_TOKEN", token)
        assert remote("cat", "doc") == remote("cat", "doc", "--start", 0) == b"private"

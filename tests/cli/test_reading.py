"""The options of the commands that read users' files."""

import json
import sys
from pathlib import Path

import pytest

TIDES, WIND = "Tides follow the moon.", "Wind makes the waves."
EXPORT = ("--format", "openai", "--model", "m", "-o", "-")


def prompts(output):
    return [json.loads(line)["body"]["messages"][0]["content"] for line in output.splitlines()]


def test_a_damaged_line_is_neither_committed_nor_exported(cli):
    cli.put("doc", b"")
    edits = b"[\n" + '[0, 0, "Zürich"], [0, 0, "'.encode() + b'\xe9"]]'
    assert ":2: this line is not UTF-8: mend it, or give --encoding" in cli.fails(
        "edit", "doc", "-", stdin=edits
    )
    assert cli("cat", "doc") == b""
    Path("run").write_text('["a"]')
    table = "id,text\nb,Zürich\n".encode() + b"a,caf\xe9\n"
    assert "input:3: " in cli.fails("export", "run", "--chunks", "-", *EXPORT, stdin=table)


def test_encoding_overrides(cli):
    cli("put", "doc", "-", "--encoding", "shift_jis", stdin="東京\r\n".encode("shift_jis"))
    cli("edit", "doc", "-", "--encoding", "cp1251", stdin='[[0, 0, "Юг"]]'.encode("cp1251"))
    assert cli("cat", "doc").decode() == "Юг東京\r\n"
    assert "no text encoding 'hex'" in cli.fails("put", "doc", "-", "--encoding", "hex")
    assert "is for text" in cli.fails("put", "b", "-", "--kind", "bytes", "--encoding", "cp1252")
    Path("run").write_text('{"chunks": ["a"], "question": "Où?"}')
    words = ("export", "run", "--chunks", "-", "--chunks-encoding", "cp1251", *EXPORT)
    (prompt,) = prompts(cli(*words, stdin="id,text\na,Юг\n".encode("cp1251")))
    assert "Юг" in prompt
    assert "Où?" in prompt


def test_inline_text_is_weighed_exported_and_kept_in_the_plan(cli):
    Path("run").write_text(json.dumps({"question": "q", "ctxs": [{"id": 1, "text": TIDES}]}))
    assert cli.json("plan", "run", "-o", "planned")["total"] == 6
    for log in ("run", "planned"):
        assert TIDES in prompts(cli("export", log, *EXPORT))[0]


def test_a_chunk_with_no_inline_text_comes_from_the_file_or_the_store(cli):
    Path("run").write_text(json.dumps({"hits": [{"id": "a", "text": TIDES}, {"id": "b"}]}))
    assert "chunk 'b' came with no text" in cli.fails("export", "run", *EXPORT)
    from_file = cli("export", "run", "--chunks", "-", *EXPORT, stdin=f"b\t{WIND}".encode())
    cli.put("b", WIND.encode())
    assert from_file == cli("export", "run", *EXPORT)
    assert TIDES in prompts(from_file)[0]
    assert WIND in prompts(from_file)[0]


def test_columns_of_any_name_can_be_chosen(cli):
    Path("run").write_text("who,file,part,closeness\nq,A,1,0.1\nq,A,2,0.9\n")
    Path("chunks").write_text("file,part,size\nA,1,10\nA,2,20\n")
    roles = ("request=who", "chunk=file+part", "score=closeness", "id=file+part", "tokens=size")
    words = ("plan", "run", "--chunks", "chunks", *(f"--column={role}" for role in roles))
    assert json.loads(cli(*words, "-o", "-"))["chunks"] == ["A#2", "A#1"]
    assert cli.json(*words)["total"] == 30


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--column=score=scoer", "there is no column 'scoer', only score,"),
        ("--column=order=score", "has no role 'order'"),
        ("--column=tokens=n", "are for --chunks"),
        ("--where=qid=z", "no record has the values"),
        ("--where=tag", "has no name and ="),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(cli, option, message):
    assert message in cli.fails("plan", "-", option, stdin=b"qid,doc,score\nq,a,1\n")


def test_a_terminal_is_told_what_was_read(cli, monkeypatch):
    Path("run").write_text("qid,docid,docno,rank\nq,0,a,0\nq,1,b,1\n")
    assert cli.run("plan", "run").err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    said = "Read run (CSV, request=qid, chunk=docno, rank=rank): 1 request of 2 distinct chunks\n"
    assert said in cli.run("plan", "run").err

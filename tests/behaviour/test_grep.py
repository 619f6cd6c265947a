"""grep, against a search of each head's plain content."""

import json
import random
import re

import pytest

import hropedb
from bench.corpus import prose
from hropedb import InvalidInputError, LimitError, limits
from hropedb.versioning.grep import pages, pattern


def found(db, wanted, **options):
    return [(hit.doc, hit.branch, hit.line, hit.text) for hit in db.grep(wanted, **options)]


def by_hand(db, matches):
    return [
        (doc, branch, number, line)
        for doc in db.docs()
        for branch in db.branches(doc)
        for number, line in enumerate(db.checkout(doc, branch).read().split("\n"))
        if matches(line)
    ]


@pytest.mark.parametrize("page_seconds", [60, 0], ids=["whole pages", "pages cut short"])
def test_every_hit_in_every_head_is_given_once(db, monkeypatch, page_seconds):
    monkeypatch.setattr(pages, "PAGE_SECONDS", page_seconds)
    rng = random.Random(1)
    for doc, size in (("empty", 0), ("long", 700_000), ("medium", 50_000), ("short", 300)):
        main = db.create(doc, prose(size, seed=size) + "NEEDLE" * bool(size))
        main.tag("not searched")
        for fork in main.fork_many(["a", "z"]):
            fork.edit([(rng.randint(0, size), 0, text) for text in (" needle\n", "x" * 1500)])
    db.delete(db.put("deleted", "needle").doc)
    assert found(db, "needle") == by_hand(db, lambda line: "needle" in line) != []
    assert found(db, "neeDle", ignore_case=True) == by_hand(db, lambda s: "needle" in s.lower())
    regex = r"^the \w+ (is|of) .*\.$"
    assert found(db, regex, regex=True) == by_hand(db, lambda line: re.search(regex, line)) != []
    assert found(db, "needle", prefix="m", branch="z") == [
        hit for hit in found(db, "needle") if hit[:2] == ("medium", "z")
    ]
    assert found(db, "the", limit=70) == by_hand(db, lambda line: "the" in line)[:70]


def test_a_chat_is_searched_by_what_its_messages_say(db):
    arguments = json.dumps({"city": "Zürich", "note": 'a "b"'})
    call = {"id": "call_9", "type": "function", "function": {"name": "f", "arguments": arguments}}
    db.chat("c").append(
        [
            {"role": "user", "content": 'first\nshe said "refund" \\ 😀\nlast'},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "input": {"id": "W1", "n": 42}}],
            },
            {"role": "user", "content": [{"type": "text", "text": "cut \ud83d refund"}]},
        ]
    )
    db.append("c", json.dumps({"role": "tool", "content": "é/😀"}).replace("/", "\\/"))
    for wanted, hits in {
        '"refund" \\ 😀': [(0, "user", 'she said "refund" \\ 😀')],
        '"city": "Zürich"': [(1, "assistant", '{"city": "Zürich", "note": "a "b""}')],
        "W1": [(2, "assistant", "W1")],
        "42": [(2, "assistant", "42")],
        "t \ufffd": [(3, "user", "cut \ufffd refund")],
        "é/😀": [(4, "tool", "é/😀")],
        **{unsaid: [] for unsaid in ("user", "content", "call_9", "function", "\\n", "u00")},
    }.items():
        assert [(hit.line, hit.role, hit.text) for hit in db.grep(wanted)] == hits, wanted
    assert [hit.line for hit in db.grep("^last$|refund$", regex=True)] == [0, 3]
    assert [hit.line for hit in db.grep("f", role="assistant")] == [1]
    assert next(db.grep("W1", context=1)).after == ("cut \ufffd refund",)


def test_context_long_lines_and_what_is_passed_over(db):
    head = db.put("a", "one\r\ntwo\r\n" + "é" * 3000 + "hit" + "x" * 3000 + '\n{"type": "hit"}')
    db.put("binary", b"\0hit\n")
    db.put("latin", b"hit \xe9\n")
    db.put("tokens", list(b"hit"))
    long, data, latin = db.grep("hit", context=2)
    assert (long.before, long.after, long.snapshot) == (("one", "two"), (data.text,), head.id)
    assert re.fullmatch("…é+hitx+…", long.text) and len(long.text) < 2000
    assert (data.text, data.role, latin.text) == ('{"type": "hit"}', None, "hit \ufffd")


def test_in_a_tree_a_hit_names_its_file(db, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SECONDS", 0)
    files = {"a.py": "x\nhit", "b/c.py": "ch\nhit\nhit\n", "d.bin": b"\0hit", "hit.txt": ""}
    db.tree("t").commit(files | {"large": "filler\n" * 700_000 + "hit"})
    hits = [(hit.path, hit.line, hit.text) for hit in db.grep("hit")]
    assert hits == [
        ("a.py", 1, "hit"),
        ("b/c.py", 1, "hit"),
        ("b/c.py", 2, "hit"),
        ("large", 700_000, "hit"),
    ]


def test_shared_content_is_searched_once(embedded, monkeypatch):
    main = embedded.create("a", prose(8_000_000))
    for number, fork in enumerate(main.fork_many([f"b{n}" for n in range(20)])):
        fork.append(f"needle {number}\n")
    embedded.put("copy", main.head.span())
    sizes, search = [], pattern.Pattern.lines_in
    monkeypatch.setattr(
        pattern.Pattern, "lines_in", lambda p, d: sizes.append(len(d)) or search(p, d)
    )
    assert len(found(embedded, "needle")) == 20
    assert sum(sizes) < 2 * 8_000_000


def test_bad_patterns_are_refused_and_none_backtracks(db):
    db.put("a", "a" * 100_000 + "!")
    assert found(db, "(a+)+$", regex=True) == []
    for bad, cause in (("", "empty"), ("a\nb", "line feed"), ("(a", "missing"), (r"(a)\1", "RE2")):
        with pytest.raises(InvalidInputError, match=cause):
            db.grep(bad, regex=True)
    assert found(db, "b" * limits.PATTERN_BYTES.most, context=limits.CONTEXT_LINES.most) == []
    for name, wanted, context in [
        ("pattern_bytes", "b" * (limits.PATTERN_BYTES.most + 1), 0),
        ("pattern_states", ".{900}", 0),
        ("context_lines", "b", limits.CONTEXT_LINES.most + 1),
    ]:
        with pytest.raises(LimitError, match=name):
            db.grep(wanted, regex=True, context=context)


def test_a_line_past_the_limit_is_named_and_never_passed_over(embedded, monkeypatch):
    monkeypatch.setattr(limits, "SEARCHED_LINE_BYTES", limits.Limit("searched_line_bytes", 1000))
    embedded.put("a", "x" * 997 + "hit")
    assert len(found(embedded, "hit")) == 1
    embedded.put("b", "x" * 1001)
    with pytest.raises(hropedb.LimitError, match=r"'b' can't be searched.*searched_line_bytes"):
        found(embedded, "other")

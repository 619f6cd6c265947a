"""Making, reading and editing documents. The tests of this folder run on every sort of store."""

import io
import random
from array import array
from datetime import UTC, datetime

import numpy as np
import pytest

import hropedb
from bench import corpus
from hropedb import (
    AlreadyExistsError,
    ConflictError,
    InvalidInputError,
    LimitError,
    NotFoundError,
    Rope,
)
from tests import needs


def test_a_snapshot_says_what_it_is(db):
    before = datetime.now(UTC)
    main = db.create("notes/plan", "Hello wörld")
    first, meta = main.head, {"step": 1, "z": [None, 1.5, {"a": "é\0"}], "big": 10**30}
    snap = main.edit([(6, 5, "there")], author="Zoë", message="a\nb", meta=meta, expect=first.id)
    for found in (snap, main.head, db.checkout("notes/plan", at=snap.id), next(main.log())):
        assert (found.id, found.doc, found.parents) == (snap.id, "notes/plan", (first.id,))
        assert (found.kind, found.length, found.read()) == ("text", 11, "Hello there")
        assert (found.author, found.message) == ("Zoë", "a\nb")
        assert list(found.meta.items()) == list(meta.items())
        assert found.fingerprint == Rope("Hello there").fingerprint
    assert before <= first.time < snap.time <= datetime.now(UTC)
    assert (first.read(), first.length, first.size_bytes) == ("Hello wörld", 11, 12)
    assert (first.author, first.message, first.meta, first.parents) == (None, None, {}, ())
    with pytest.raises(AttributeError):
        snap.id = first.id


@pytest.mark.parametrize(
    ("content", "kind", "stored_kind", "stored"),
    [
        ("\ufeffa\r\nb\0e\u0301", None, "text", "\ufeffa\r\nb\0e\u0301"),
        ("", None, "text", ""),
        (b"", None, "bytes", b""),
        ([], None, "tokens", []),
        (bytearray(b"\0\xff"), None, "bytes", b"\0\xff"),
        (b"\xc3\xa9", "text", "text", "é"),
        ("é", "bytes", "bytes", b"\xc3\xa9"),
        (b"\1\0\0\0", "tokens", "tokens", [1]),
        (array("H", [1, 2]), None, "tokens", [1, 2]),
        (np.array([0, 2**32 - 1]), None, "tokens", [0, 2**32 - 1]),
        (Rope("ab") * 3, None, "text", "ababab"),
    ],
)
def test_the_kind_comes_from_the_content_or_is_asked_for(db, content, kind, stored_kind, stored):
    snap = db.put("doc", content, kind=kind)
    assert (snap.kind, snap.read(), snap.length) == (stored_kind, stored, len(stored))
    assert snap.fingerprint == Rope(stored).fingerprint
    assert db.append("doc", content, kind=kind).read() == stored * 2


def test_every_unit(db):
    main = db.create("doc", "a😀\r\né\u2028b\nend")
    assert [main.measure(unit) for unit in ("char", "byte", "utf16", "line")] == [11, 17, 12, 3]
    assert main.read(1, 2) == main.read(1, 5, unit="byte") == main.read(1, 3, unit="utf16") == "😀"
    assert main.read(1, unit="line") == "é\u2028b\nend"
    assert main.read_bytes(2, 4) == "😀".encode()[1:3]
    assert b"".join(main.stream(2, 3, unit="line")) == b"end"
    main.edit([(1, 2, "x"), (0, 0, b"\xc3\xa9")], unit="utf16")
    assert main.edit([(1, 1, "")], unit="line").read() == "éax\r\nend"
    tokens = db.create("tokens", [1, 2, 3])
    assert tokens.edit([(1, 1, [7, 8]), (0, 1, [])]).read(1) == [8, 3]
    assert (
        db.create("bytes", b"a\n\xff").edit([(1, 0, b"\xfe\n")], unit="line").read(2)
        == b"\xfe\n\xff"
    )


class Trickle(io.RawIOBase):
    """A file that can't seek, and whose reads end inside characters."""

    def __init__(self, data):
        self.file = io.BytesIO(data)

    def read(self, size=-1):
        return self.file.read(min(size, 700_001))


def test_large_content_streams_in_and_out(db):
    text = (corpus.prose(14_000_000).replace("e", "€")).replace("q", "😀")
    snap = db.put("big", Trickle(text.encode()), kind="text")
    assert snap.fingerprint == Rope(text).fingerprint
    pieces = list(snap.stream())
    assert b"".join(pieces) == text.encode()
    assert max(map(len, pieces)) <= 8 << 20
    longer = db.branch("big").append(io.BytesIO(text[:500_000].encode()))
    assert longer.fingerprint == Rope(text + text[:500_000]).fingerprint
    with pytest.raises(InvalidInputError, match="invalid UTF-8"):
        db.put("big", Trickle(text.encode() + b"\xe2\x82"))
    assert db.checkout("big") == longer
    assert db.verify().problems == []


@pytest.mark.parametrize("name", corpus.TRACES)
def test_an_editing_trace_replays_to_its_end(db, name):
    first, edits, last = corpus.editing_trace(needs.data(f"editing/{name}.json.gz"))
    main, rng, done = db.create("trace", first), random.Random(0), 0
    while done < len(edits):
        count = rng.choice([1, 1, 30, 3000])
        main.edit(edits[done : done + count])
        done += count
    assert main.read() == last
    assert main.head.fingerprint == db.put("fresh", last).fingerprint
    assert db.create("at-once", first).edit(edits).fingerprint == main.head.fingerprint


def nested(depth):
    return {"a": nested(depth - 1)} if depth > 1 else {}


MISTAKES = {
    "past the end": (lambda db, b: b.edit([(4, 0, "x")]), InvalidInputError, "out of range"),
    "deleting too much": (lambda db, b: b.edit([(1, 3, "")]), InvalidInputError, "out of range"),
    "a late edit": (lambda db, b: b.edit([(0, 3, ""), (1, 0, "")]), InvalidInputError, "edit 1"),
    "negative": (lambda db, b: b.edit([(-1, 0, "")]), InvalidInputError, "out of range"),
    "reading past": (lambda db, b: b.read(0, 4), InvalidInputError, "out of range"),
    "raw past": (lambda db, b: b.read_bytes(0, 7), InvalidInputError, "out of range"),
    "streaming past": (lambda db, b: list(b.stream(9)), InvalidInputError, "out of range"),
    "inside bytes": (lambda db, b: b.edit([(2, 0, "")], unit="byte"), InvalidInputError, "inside"),
    "inside a pair": (lambda db, b: b.read(2, unit="utf16"), InvalidInputError, "inside"),
    "no such unit": (lambda db, b: b.read(unit="word"), InvalidInputError, "unit"),
    "not UTF-8": (lambda db, b: b.append(b"\xff"), InvalidInputError, "UTF-8"),
    "surrogate": (lambda db, b: b.write("\ud800"), InvalidInputError, "surrogate"),
    "surrogate edit": (lambda db, b: b.edit([(0, 0, "\udc00")]), InvalidInputError, "surrogate"),
    "surrogate note": (
        lambda db, b: b.append("", message="\ud800"),
        InvalidInputError,
        "surrogate",
    ),
    "tokens in text": (lambda db, b: b.append([1]), InvalidInputError, "mixed kinds"),
    "text in bytes": (lambda db, b: db.put("bytes", "a"), InvalidInputError, "the kind bytes"),
    "another kind": (lambda db, b: db.put("doc", b"a", kind="bytes"), InvalidInputError, "mixed"),
    "lcp of kinds": (lambda db, b: db.lcp(b, db.branch("bytes")), InvalidInputError, "mixed kinds"),
    "text file": (lambda db, b: b.write(io.StringIO("a")), InvalidInputError, "binary"),
    "no content": (lambda db, b: b.write(None), InvalidInputError, "content"),
    "no document": (lambda db, b: db.checkout("other"), NotFoundError, "'other'"),
    "no branch": (lambda db, b: db.branch("doc", "nope"), NotFoundError, "'nope'"),
    "put on none": (lambda db, b: db.put("doc", "", branch="nope"), NotFoundError, "'nope'"),
    "no id": (lambda db, b: db.checkout("doc", "0123abcd"), NotFoundError, "0123abcd"),
    "foreign id": (lambda db, b: db.checkout("bytes", b.head.id), NotFoundError, "no snapshot"),
    "made twice": (lambda db, b: db.create("doc", "x"), AlreadyExistsError, "'doc'"),
    "forked twice": (lambda db, b: b.fork("main"), AlreadyExistsError, "'main'"),
    "stale": (lambda db, b: b.append("x", expect="0" * 64), ConflictError, "expected"),
    "expect of none": (lambda db, b: db.put("new", "", expect="0" * 64), ConflictError, "expected"),
    "bad expect": (lambda db, b: b.append("x", expect="main"), InvalidInputError, "expect"),
    "hex branch": (lambda db, b: b.fork("deadbeef"), InvalidInputError, "snapshot id"),
    "long name": (lambda db, b: db.put("é" * 513, ""), LimitError, "name_bytes is 1,024"),
    "large meta": (lambda db, b: b.append("", meta={"a": "x" * 65536}), LimitError, "meta_bytes"),
    "deep meta": (lambda db, b: b.append("", meta=nested(65)), LimitError, "nesting_depth"),
    "NaN": (lambda db, b: b.append("", meta={"a": float("nan")}), InvalidInputError, "JSON"),
    "number key": (lambda db, b: b.append("", meta={1: 2}), InvalidInputError, "keys"),
    "many edits": (lambda db, b: b.edit([(0, 0, "")] * 1_000_001), LimitError, "edits_per_call"),
    "naive time": (
        lambda db, b: db.checkout("doc", as_of=datetime.now()),
        InvalidInputError,
        "zone",
    ),
}


def test_bad_input_gets_its_own_error_and_changes_nothing(db, subtests):
    main = db.create("doc", "a😀b")
    db.put("bytes", b"\xff")
    before = list(db.changes())
    for name, (action, error, cause) in MISTAKES.items():
        with subtests.test(name), pytest.raises(error, match=cause):
            action(db, main)
    for name in ["", "/a", "a/", "a//b", ".", "a/../b", "a\n", "a\0", "a\x85", "\ud800", 7, None]:
        for action in (lambda n: db.put(n, "x"), db.checkout, main.fork, db.branches):
            with subtests.test(ascii(name)), pytest.raises(InvalidInputError, match="name"):
                action(name)
    assert list(db.changes()) == before
    assert (db.docs(), main.read()) == (["bytes", "doc"], "a😀b")


def test_any_name_is_kept_and_listed_in_order(db):
    long = "é" * 300
    names = ["a b", "a%2Fb", "a/b", "a?x=1#y", "a+b&c", "..a", "a\\b", "'; --", "😀", "\uffff", "A"]
    names += [long + tail for tail in ("", "b", "a", "c/d", "é" * 212)] + ["x" * 447, "x" * 448]
    for name in names:
        db.create(name, name).fork(name)
    assert db.docs() == sorted(names)
    assert db.docs(prefix=long + "c") == [long + "c/d"]
    assert db.docs("a%") == ["a%2Fb"]
    for at, name in enumerate(ordered := sorted(names)):
        assert db.docs(after=name, limit=2) == ordered[at + 1 : at + 3]
        assert db.branches(name) == sorted([name, "main"])
        assert db.checkout(name, at=name).read() == name


def test_lcp_across_documents_units_and_blocks(db):
    text = corpus.prose(300_000) + "😀\n"
    a, b = db.create("a", text + "é"), db.put("b", text + "è and more")
    assert db.lcp(a, b) == len(text)
    assert db.lcp(a, b, unit="byte") == len(text.encode())
    assert db.lcp(a, b, unit="line") == text.count("\n")
    assert db.lcp(a, a.head) == len(text) + 1
    x, y = db.put("x", range(100)), db.put("y", [*range(70), 0])
    assert (db.lcp(x, y), db.lcp(x, y, block_size=16)) == (70, 64)


def test_a_span_is_content_by_reference(db):
    text = corpus.prose(100_000)
    old, main = db.put("source", text), db.create("doc", "<>")
    main.edit([(1, 0, old.span(10, 60_000)), (0, 0, "["), (0, 0, old.span(0, 1, unit="line"))])
    expected = text.splitlines(keepends=True)[0] + "[<" + text[10:60_000] + ">" + text[:5]
    assert main.append(old.span(0, 5)).fingerprint == Rope(expected).fingerprint
    assert db.put("copy", old.span()).fingerprint == old.fingerprint
    with pytest.raises(InvalidInputError, match="out of range"):
        old.span(0, 100_001)
    with pytest.raises(InvalidInputError, match="mixed kinds"):
        db.create("tokens", [1]).append(old.span())
    db.delete("source", purge=True)
    db.gc()
    assert main.read() == expected
    with pytest.raises(NotFoundError):
        main.append(old.span())


def test_replace_needs_exactly_one_occurrence(db):
    main = db.create("doc", "é one two aaa")
    assert main.replace("two", "2").read() == "é one 2 aaa"
    with pytest.raises(NotFoundError, match="does not occur"):
        main.replace("three", "3")
    with pytest.raises(ConflictError, match="first at 8 and 9"):
        main.replace("aa", "b")
    with pytest.raises(InvalidInputError, match="empty"):
        main.replace("", "b")
    assert db.create("tokens", [256, 0, 1]).replace([1], [9, 9]).read() == [256, 0, 9, 9]
    across = db.create("big", Rope("x") * ((4 << 20) - 2) + "needle!")
    assert across.replace("needle", "pin").read((4 << 20) - 3) == "xpin!"


def test_what_was_written_is_there_after_reconnecting(location):
    with hropedb.connect(location) as db:
        snap = db.put("doc", "kept")
    with pytest.raises(hropedb.UnavailableError, match="closed"):
        snap.read()
    with hropedb.connect(location) as db:
        assert db.checkout("doc") == snap
        assert db.checkout("doc").read() == "kept"


def test_a_misspelt_option_is_named_beside_the_right_ones(db):
    with pytest.raises(TypeError, match=r"no 'mesage': its options are .*message"):
        db.put("a", "x", mesage="first")
    assert db.docs() == []

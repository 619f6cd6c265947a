import random

import pytest

from bench.corpus import prose
from hropedb import InvalidInputError
from tests.history.oracles import apply, size

TEXT = prose(30_000).replace("the", "thé").replace("and", "a😀d").replace("of", "中")
CONTENTS = {
    "text": TEXT,
    "bytes": TEXT.encode("utf-16"),
    "tokens": [ord(character) * 31_337 for character in TEXT],
}
UNITS = {
    "text": [None, "char", "byte", "utf16", "line"],
    "bytes": [None, "byte", "line"],
    "tokens": [None, "token", "byte"],
}


@pytest.mark.parametrize("kind", CONTENTS)
def test_the_edits_turn_one_into_the_other_in_every_unit(db, kind):
    rng, old = random.Random(kind), CONTENTS[kind]
    new = old
    for _ in range(12):
        at, source = rng.randrange(len(new)), rng.randrange(len(old))
        moved = old[source : source + rng.choice([0, 1, 30, 3000])]
        new = new[:at] + moved + new[at + rng.choice([0, 1, 30, 3000]) :]
    a, b = db.put("a", old), db.put("b", new)
    for unit in UNITS[kind]:
        edits = db.diff(a, b, unit=unit)
        assert {type(edit.insert) for edit in edits} == {type(old)}
        assert apply(old, edits, unit) == new
        copy = db.branch("a").fork(f"by-{unit}")
        assert copy.edit(edits, unit=unit).fingerprint == b.fingerprint


@pytest.mark.parametrize(
    ("old", "new", "unit", "edits"),
    [
        ("same", "same", None, []),
        ("", "new", None, [(0, 0, "new")]),
        ("old", "", "line", [(0, 1, "")]),
        ("Hello world", "Hello brave world", None, [(6, 0, "brave ")]),
        ("a😀b", "a😁b", None, [(1, 1, "😁")]),
        ("a😀b", "a😁b", "utf16", [(1, 2, "😁")]),
        ("é©", "©é", "byte", [(0, 2, ""), (2, 0, "é")]),
        ("a\nb\nc\nd", "a\nx\ny\nc\nd\n", "line", [(1, 1, "x\ny\n"), (4, 1, "d\n")]),
        ("a\rb\r\n", "a\rc\r\n", "line", [(0, 1, "a\rc\r\n")]),
        ([1, 2, 3], [1, 2 + 65_536, 3], None, [(1, 1, [65_538])]),
        (b"\0\1\2", b"\0\xff\2", None, [(1, 1, b"\xff")]),
    ],
)
def test_small_cases(db, old, new, unit, edits):
    assert db.diff(db.put("a", old), db.put("b", new), unit=unit) == edits


def test_edits_are_no_larger_than_those_that_were_made(db):
    main = db.create("doc", TEXT)
    before = main.head
    made = [(at, at % 5, "§" * (at % 3)) for at in range(100, 28_000, 997)]
    main.edit(made)
    assert size(db.diff(before, main)) <= size(made)


def test_mixed_kinds_and_foreign_units_are_refused(db):
    text, tokens = db.put("text", "abc"), db.put("tokens", [1])
    with pytest.raises(InvalidInputError, match="mixed kinds"):
        db.diff(text, tokens)
    with pytest.raises(InvalidInputError, match="no unit 'line'"):
        db.diff(tokens, tokens, unit="line")

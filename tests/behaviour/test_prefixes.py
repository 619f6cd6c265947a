import random
from datetime import timedelta
from itertools import pairwise

import pytest

import hropedb
from hropedb import InvalidInputError, Match, NotFoundError, Rope
from tests.history.oracles import best_match, lcp

ALPHABETS = {"text": "aé\uffff😀", "bytes": b"\0a\xff", "tokens": [1, 256, 65_536, 2**32 - 1]}


def random_content(rng, kind):
    stem = ALPHABETS[kind] * rng.choice([0, 1, 700])
    items = rng.choices(ALPHABETS[kind], k=rng.randrange(5))
    return stem + ("".join(items) if kind == "text" else type(stem)(items))


def test_match_takes_values_ropes_and_stored_content(db):
    assert db.match("Hello") is None
    there = db.put("notes/a", "Hello there")
    db.put("notes/b", "Help")
    probe = db.put("other", "Hello then")
    assert db.match("Hello th", prefix="notes/") == Match("notes/a", "main", 8, there.id)
    assert db.match(Rope("Hello") + " the", prefix="notes/").length == 9
    assert db.match(probe, prefix="notes/") == Match("notes/a", "main", 9, there.id)
    assert db.match(db.branch("other")).doc == "other"
    assert db.match("Hello th", prefix="notes/", block_size=3).length == 6
    assert db.match("zebra").length == db.match("").length == 0
    assert db.match(b"Hello") is db.match([72]) is db.match("Hello", prefix="none/") is None


def test_only_branch_heads_match(db):
    main = db.create("doc", "tagged text")
    main.tag("v1")
    main.write("the head")
    assert db.match("tagged text")[:3] == ("doc", "main", 1)


def test_a_head_that_is_wholly_the_prefix_wins_a_tie(db):
    for doc, content in {"a": "abz", "b": "aba", "d": "ab", "c": "ab"}.items():
        db.put(doc, content)
    assert db.match("abm")[:3] == ("c", "main", 2)


@pytest.mark.parametrize("kind", ALPHABETS)
def test_match_follows_every_change_by_any_connection(db, location, kind):
    rng, heads = random.Random(kind), {}
    db.set_retention(keep_last=1, undo_window=timedelta(0))
    with hropedb.connect(location) as writer:
        for step in range(80):
            doc, name = f"{rng.choice('pq')}/{rng.randrange(4)}", rng.choice(["main", "x", "y"])
            own = [branch for held_by, branch in heads if held_by == doc]
            if own and rng.random() < 0.15:
                writer.delete(doc, purge=rng.random() < 0.5)
                heads = {place: held for place, held in heads.items() if place[0] != doc}
            elif own and name not in own:
                writer.branch(doc, own[0]).fork(name)
                heads[doc, name] = heads[doc, own[0]]
            elif own and rng.random() < 0.2:
                writer.branch(doc, name).delete()
                del heads[doc, name]
            else:
                heads[doc, name] = random_content(rng, kind)
                writer.put(doc, heads[doc, name], branch=name, kind=kind)
            if step % 25 == 24:
                writer.gc()
            prefix, probe = rng.choice(["", "p/"]), random_content(rng, kind)
            under = {place: held for place, held in heads.items() if place[0].startswith(prefix)}
            found = db.match(probe, prefix=prefix)
            assert (found and found[:3]) == best_match(under, probe), step


def test_a_name_that_comes_back_as_another_kind_moves_with_it(db):
    db.put("doc", "abc")
    assert (db.match("abc").length, db.match(b"abc")) == (3, None)
    db.delete("doc")
    db.put("doc", b"ab")
    assert (db.match("abc"), db.match(b"abc").length) == (None, 2)


@pytest.mark.parametrize("kind", ALPHABETS)
@pytest.mark.parametrize("block_size", [1, 4])
def test_prefix_tree_agrees_with_sorting(db, kind, block_size):
    rng = random.Random(kind)
    contents = [random_content(rng, kind) for _ in range(30)]
    with db.transaction() as transaction:
        for number, content in enumerate(contents):
            transaction.put(str(number), content, kind=kind)
    tree = db.prefix_tree(transaction.snapshots, block_size=block_size)
    assert tree.order == sorted(range(30), key=contents.__getitem__)
    lengths = [lcp(a, b) // block_size * block_size for a, b in pairwise(sorted(contents))]
    assert tree.shared == [0, *lengths]
    starts = [sorted(contents)[at][:length] for at, length in enumerate(lengths) if length]
    assert {p.fingerprint for p in tree.prefixes} == {Rope(start).fingerprint for start in starts}
    for prefix in tree.prefixes:
        start = contents[prefix.members[0]][: prefix.length]
        assert prefix.members == [i for i in tree.order if contents[i][: prefix.length] == start]


def test_prefix_tree_of_nothing_of_one_and_of_what_does_not_go_together(db):
    text, tokens = db.create("text", "abc"), db.create("tokens", [1])
    assert (db.prefix_tree([]).order, db.prefix_tree([]).unique_length) == ([], 0)
    assert db.prefix_tree([text]).shared == [0]
    assert db.prefix_tree([text, text.head]).unique_length == 3
    with pytest.raises(InvalidInputError, match="mixed kinds"):
        db.prefix_tree([text, tokens])
    db.delete("text")
    with pytest.raises(NotFoundError):
        db.prefix_tree([text])


def test_a_branch_of_another_store_is_not_taken_for_its_namesake(db, tmp_path):
    ours = db.create("doc", "one two")
    with hropedb.connect(tmp_path / "other") as other:
        other.pull(db)
        theirs = other.branch("doc")
        assert db.lcp(ours, theirs) == 7
        theirs.write("one more")
        for call in (db.lcp, db.diff, lambda a, b: a.merge(b), lambda a, b: db.match(b)):
            with pytest.raises(NotFoundError, match="no snapshot"):
                call(ours, theirs)

"""Blame, revert and unified diffs, on every backend."""

import pytest

from hropedb import InvalidInputError, MergeConflictError


def test_blame_follows_edits_and_both_sides_of_a_merge(db):
    main = db.create("a", "one\r\ntwo\nthree\nfour\nfive", author="Ann")
    first, side = main.head, main.fork("side")
    theirs = side.replace("five", "five\nsix", author="Bo")
    ours = main.replace("two", "TWO")
    merge = main.merge(side, resolved="zero\none\r\nTWO\nthree\nfour\nfive\nsix")
    lines = main.blame()
    assert [line.text for line in lines] == ["zero", "one", "TWO", "three", "four", "five", "six"]
    origins = merge, first, ours, first, first, theirs, theirs
    assert [line.snapshot for line in lines] == [snapshot.id for snapshot in origins]
    assert (lines[6].line, lines[6].author, lines[6].time) == (6, "Bo", theirs.time)
    assert main.blame(2, 4) == lines[2:4] and db.put("empty", "").blame() == []
    with pytest.raises(InvalidInputError, match="no unit 'line'"):
        db.put("tokens", [1]).blame()


def test_revert_undoes_one_snapshot_and_keeps_later_ones(db):
    main = db.create("a", "one\n\ntwo\n\nthree\n")
    bad = main.replace("one", "ONE")
    later = main.replace("three", "THREE")
    undone = main.revert(bad.id, author="Ann")
    assert (undone.read(), undone.parents) == ("one\n\ntwo\n\nTHREE\n", (later.id,))
    assert main.revert(undone).read() == later.read()
    head = main.replace("THREE", "3")
    with pytest.raises(MergeConflictError, match="at line 5") as caught:
        main.revert(later)
    assert caught.value.conflicts == [(4, "THREE\n", "3\n", "three\n")] and main.head == head


def test_a_unified_diff_is_text_or_bytes_as_the_content_is(db):
    for kind in (str, str.encode):
        old, new = db.put(str(kind), kind("a\nb\né")), db.put(str(kind), kind("a\nB\né"))
        header = f"--- a/{old.doc}\t{old.id[:12]}\n+++ b/{new.doc}\t{new.id[:12]}\n"
        assert db.unified_diff(old, new, context=0) == kind(header + "@@ -2 +2 @@\n-b\n+B\n")
        assert db.unified_diff(old, new).endswith(kind(" é\n\\ No newline at end of file\n"))
        assert db.unified_diff(old, old) == kind("")

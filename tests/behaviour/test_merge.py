import json
import tarfile
from collections import Counter

import pytest

from bench.corpus import prose
from hropedb import Conflict, ConflictError, MergeConflictError
from tests import needs


def diverged(db, base, ours, theirs, doc="doc"):
    with db.transaction() as transaction:
        main = transaction.create(doc, base)
        main.fork("other").write(theirs)
        main.write(ours)
    return db.branch(doc), db.branch(doc, "other")


def conflict_of(main, other):
    with pytest.raises(MergeConflictError) as caught:
        main.merge(other)
    return caught.value


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", "A\nb\nC\n"),
        ("a\nb\nc\n", "a\nB\nc\n", "a\nB\nc\n", "a\nB\nc\n"),
        ("a\nb\nc", "b\nc", "a\nb\nc\nd", "b\nc\nd"),
        ("a\r\nb\r\nc\r\n", "é\r\nb\r\nc\r\n", "a\r\nb\r\n", "é\r\nb\r\n"),
        ("x\nx\nx\ny\nz\n", "x\nx\ny\nz\n", "x\nx\ny\nZ\n", "x\nx\ny\nZ\n"),
        ("", "", "new", "new"),
        (b"\xff\n\0\n1", b"\xfe\n\0\n1", b"\xff\n\0\n2", b"\xfe\n\0\n2"),
        ([1, 10, 3, 4], [9, 10, 3, 4], [1, 10, 4, 5], [9, 10, 4, 5]),
    ],
)
def test_changes_apart_are_both_kept(db, base, ours, theirs, merged):
    main, other = diverged(db, base, ours, theirs)
    parents = main.head.id, other.head.id
    snapshot = main.merge(other, message="join")
    assert (snapshot.read(), snapshot.parents, snapshot.message) == (merged, parents, "join")


def test_a_fast_forward_and_a_merge_of_nothing_new_make_no_snapshot(db):
    main = db.create("doc", "a\n")
    other = main.fork("other")
    ahead = other.append("b\n")
    assert main.merge(other) == ahead
    later = main.append("c\n")
    assert main.merge("other") == later == main.head


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "regions"),
    [
        (
            "a\nb\nc\nd\ne\n",
            "0\na\nours\nc\nd\ne\n",
            "a\ntheirs\nc\nd\nE\n",
            ["0\na\n", Conflict(2, "b\n", "ours\n", "theirs\n"), "c\nd\nE\n"],
        ),
        ("a\n", "a\nx\n", "a\ny\n", ["a\n", Conflict(1, "", "x\n", "y\n")]),
        ("a\nb\n", "A\nb\n", "a\nB\n", [Conflict(0, "a\nb\n", "A\nb\n", "a\nB\n")]),
        (b"\xff\n", b"", b"\xfe\n", [Conflict(0, b"\xff\n", b"", b"\xfe\n")]),
        ([1, 2, 3], [1, 7, 3], [1, 8, 9, 3], [[1], Conflict(1, [2], [7], [8, 9]), [3]]),
    ],
)
def test_a_conflict_changes_nothing_and_carries_its_regions(db, base, ours, theirs, regions):
    main, other = diverged(db, base, ours, theirs)
    head = main.head
    error = conflict_of(main, other)
    assert (error.regions, error.ours, error.theirs) == (regions, head.id, other.head.id)
    assert main.head == head


def test_a_resolution_is_committed_with_both_parents(db):
    main, other = diverged(db, "a\nb\n", "a\nours\n", "a\ntheirs\n")
    error = conflict_of(main, other)
    both = "".join(r.ours + r.theirs if isinstance(r, Conflict) else r for r in error.regions)
    merged = main.merge(error.theirs, resolved=both, expect=error.ours)
    assert (merged.read(), merged.parents) == ("a\nours\ntheirs\n", (error.ours, error.theirs))
    with pytest.raises(ConflictError, match="expected"):
        main.merge(error.theirs, resolved="late", expect=error.ours)
    assert main.merge(other) == merged


def test_after_criss_cross_merges_neither_base_alone_is_taken(db):
    """Against either base alone, one of the two reverts would look like no change, and be lost."""
    main, other = diverged(db, "a\n-\nb\n", "A\n-\nb\n", "a\n-\nB\n")
    ours, theirs = main.head, other.head
    main.merge(theirs, resolved="a\n-\nB\n")
    other.merge(ours, resolved="A\n-\nb\n")
    assert main.merge(other).read() == "a\n-\nb\n"


def test_criss_cross_merges_that_resolved_differently_conflict(db):
    main, other = diverged(db, "a\nb\n", "a\nours\n", "a\ntheirs\n")
    ours, theirs = main.head, other.head
    main.merge(theirs, resolved="a\nours\n")
    other.merge(ours, resolved="a\ntheirs\n")
    [conflict] = conflict_of(main, other).conflicts
    assert (conflict.ours, conflict.theirs) == ("ours\n", "theirs\n")


def test_a_merge_sees_the_earlier_writes_of_its_transaction(db):
    text = prose(400_000) + "\n"
    main, _ = diverged(db, text, text, text + "end\n")
    with db.transaction() as transaction:
        transaction.put("doc", "start\n" + text)
        transaction.branch("doc").merge("other")
    assert main.read() == "start\n" + text + "end\n"


def real_merges():
    with tarfile.open(needs.data("merges/merges.tar.xz"), "r|xz") as archive:
        files = {member.name: archive.extractfile(member).read().decode() for member in archive}
    for case in map(json.loads, needs.data("merges/index.jsonl").read_text().splitlines()):
        sides = [files[f"{case['case']}/{name}"] for name in ("base", "ours", "theirs", "result")]
        yield case["case"], case["git_conflicts"], *sides


def test_real_merges_give_the_committed_result_or_lose_nothing(db):
    outcomes = Counter()
    for name, git_conflicts, base, ours, theirs, result in real_merges():
        main, other = diverged(db, base, ours, theirs, name)
        outcomes[bool(git_conflicts)] += 1
        if not git_conflicts:
            assert main.merge(other).read() == result, name
            continue
        regions = conflict_of(main, other).regions
        old = Counter(base.splitlines())
        for side, own, opposite in (("ours", ours, theirs), ("theirs", theirs, ours)):
            taken = "".join(getattr(region, side, region) for region in regions)
            kept, own, opposite = (Counter(text.splitlines()) for text in (taken, own, opposite))
            assert not own - old - kept, f"{name}: lines that {side} added are lost"
            assert not kept - own - (opposite - old), f"{name}: lines that {side} cut are back"
    assert outcomes == {False: 30, True: 11}

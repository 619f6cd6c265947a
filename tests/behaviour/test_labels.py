"""Labels, and `REF~N`."""

from datetime import timedelta

import pytest

from hropedb import (
    AlreadyExistsError,
    ConflictError,
    InvalidInputError,
    LimitError,
    NotFoundError,
)

TICK = timedelta(microseconds=1)


@pytest.fixture
def versions(db):
    return [db.put("prompt", f"v{number}") for number in range(4)]


def test_a_label_moves_by_compare_and_set(db, versions):
    with pytest.raises(ConflictError, match="does not exist"):
        db.label("prompt", "production", expect=versions[0])
    assert db.label("prompt", "production", at=versions[0].id) == versions[0]
    with pytest.raises(ConflictError, match=versions[0].id):
        db.label("prompt", "production", at=versions[2], expect=versions[1])
    db.label("prompt", "production", at="main~1", expect=versions[0].id[:8], author="ann")
    assert db.checkout("prompt", "production") == versions[2]
    assert (db.labels("prompt"), db.tags("prompt")) == (["production"], [])
    history = [
        (m.action, m.snapshot, m.author, m.is_label) for m in db.moves("prompt", "production")
    ]
    assert history == [
        ("reset", versions[2].id, "ann", True),
        ("create", versions[0].id, None, True),
    ]
    assert [move.is_label for move in db.changes()] == [False] * 4 + [True] * 2


def test_what_was_live_is_known_after_every_kind_of_expiry_and_a_deletion(db, versions):
    side = db.branch("prompt").fork("side")
    named = [versions[1], side.append("!"), versions[0]]
    for snapshot in named:
        db.label("prompt", "production", at=snapshot)
    side.delete()
    times = [move.time for move in db.moves("prompt", "production")][::-1]
    db.set_retention(keep_last=1, max_idle=timedelta(0), undo_window=timedelta(0))
    for step in (db.gc, lambda: db.delete("prompt"), db.gc, db.gc):
        step()
        for time, snapshot, text in zip(times, named, ("v1", "v3!", "v0"), strict=True):
            assert db.checkout("prompt", "production", as_of=time).read() == text
            assert db.checkout("prompt", snapshot.id).read() == text
        assert db.checkout("prompt", "production", as_of=times[2] - TICK) == named[1]
        with pytest.raises(NotFoundError, match="did not exist"):
            db.checkout("prompt", "production", as_of=times[0] - TICK)
    assert (db.docs(), db.stats().snapshots, db.verify().problems) == ([], 3, [])
    with pytest.raises(InvalidInputError, match="erase it"):
        db.put("prompt", b"another kind")
    db.put("prompt", "anew")
    assert db.checkout("prompt", "production").read() == "v0"


def test_nothing_but_label_moves_it_and_no_other_ref_becomes_one(db, versions):
    db.label("prompt", "live")
    db.branch("prompt").tag("v1")
    for call in (
        lambda: db.put("prompt", "x", branch="live"),
        lambda: db.delete_tag("prompt", "live"),
    ):
        with pytest.raises(InvalidInputError, match="is a label"):
            call()
    for call in (
        lambda: db.label("prompt", "v1"),
        lambda: db.label("prompt", "main"),
        lambda: db.branch("prompt").fork("live"),
    ):
        with pytest.raises(AlreadyExistsError):
            call()
    with pytest.raises(InvalidInputError, match="looks like a snapshot id"):
        db.label("prompt", "deadbeef")
    assert db.branch("prompt").fork("fix", at="live").head == versions[-1]


def test_labels_move_together_in_a_transaction(db, versions):
    db.put("other", "x")
    with pytest.raises(NotFoundError), db.transaction() as tx:
        tx.label("prompt", "live")
        tx.label("other", "live", at="nowhere")
    assert db.labels("prompt") == []
    with db.transaction() as tx:
        tx.put("prompt", "v4")
        for _ in range(40):
            tx.label("prompt", "live")
    assert db.checkout("prompt", "live").read() == "v4"
    assert [move.action for move in db.moves("prompt", "live")] == ["reset"] * 39 + ["create"]
    with pytest.raises(LimitError, match="labels_per_document"), db.transaction() as tx:
        for number in range(256):
            tx.label("prompt", f"l{number}")


def test_an_ancestor_can_be_named_wherever_a_ref_can(db, versions):
    main = db.branch("prompt")
    for at, index in (("main~", 2), ("main~0", 3), ("main~1~2", 0), (f"{versions[2].id}~1", 1)):
        assert db.checkout("prompt", at) == versions[index]
    assert db.checkout("prompt", "main~1", as_of=versions[1].time) == versions[0]
    assert list(db.heads("", "main~3")) == [versions[0]]
    assert main.fork("old", at="main~2").head == main.tag("v1", at="main~2") == versions[1]
    assert db.branch("prompt", "old").merge("main~1") == versions[2]
    with pytest.raises(NotFoundError, match="the first snapshot is main~3"):
        db.checkout("prompt", "main~4")
    with pytest.raises(ConflictError), db.transaction() as tx:
        assert tx.checkout("prompt", "main~3") == versions[0]
        assert main.reset("main~1") == versions[2]
    main.fork("main~1")
    assert (db.checkout("prompt", "main~1"), db.checkout("prompt", "main~1~1")) == (
        versions[2],
        versions[1],
    )

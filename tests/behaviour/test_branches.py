from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from hropedb import AlreadyExistsError, ConflictError, InvalidInputError, NotFoundError

TICK = timedelta(microseconds=1)


def test_forks_go_their_own_ways(db):
    main = db.create("doc", "a")
    first = main.head
    main.append("b")
    at_head, at_first = main.fork("head"), main.fork("team/first", at=first.id[:8].upper())
    at_head.append("c")
    at_first.append("d")
    assert [branch.read() for branch in (main, at_head, at_first)] == ["ab", "abc", "ad"]
    assert [snap.read() for snap in at_head.log()] == ["abc", "ab", "a"]
    assert db.branch("doc", "head") == at_head
    assert db.branches("doc") == ["head", "main", "team/first"]
    with pytest.raises(ConflictError):
        main.fork("late", expect=first)
    with pytest.raises(InvalidInputError, match="not of the document"):
        main.fork("foreign", at=db.put("other", ""))


def test_many_forks_land_together_or_not_at_all(db):
    main = db.create("doc", "a")
    names = [f"rollout/{number:04}" for number in range(1100)]
    assert [branch.name for branch in main.fork_many(names)] == names
    with pytest.raises(AlreadyExistsError):
        main.fork_many(["new", names[5]])
    assert db.branches("doc") == ["main", *names]


def test_a_long_log_comes_in_pages(db):
    main = db.create("doc", "")
    with db.transaction() as tx:
        for number in range(1, 200):
            tx.branch("doc").append("x", message=str(number))
    assert [snap.length for snap in main.log()] == list(range(199, -1, -1))
    assert [snap.message for snap in main.log(limit=2)] == ["199", "198"]
    assert [move.snapshot for move in main.moves()] == [snap.id for snap in main.log()]
    assert list(main.log(limit=0)) == []


def test_a_tag_stays_where_it_is(db):
    main = db.create("doc", "a")
    tagged = main.tag("v1")
    main.append("b")
    assert db.checkout("doc", "v1") == tagged
    assert (db.tags("doc"), db.branches("doc")) == (["v1"], ["main"])
    assert main.fork("fix", at="v1").read() == "a"
    for clash in (lambda: main.tag("v1"), lambda: main.fork("v1"), lambda: main.tag("fix")):
        with pytest.raises(AlreadyExistsError):
            clash()
    with pytest.raises(InvalidInputError, match="is a tag"):
        db.put("doc", "c", branch="v1")
    for wrong_sort in (lambda: db.branch("doc", "v1"), lambda: db.delete_tag("doc", "fix")):
        with pytest.raises(NotFoundError):
            wrong_sort()
    db.delete_tag("doc", "v1")
    assert db.tags("doc") == []
    assert db.restore("doc", "v1") == tagged
    assert db.tags("doc") == ["v1"]


def test_a_reset_and_a_deletion_can_be_undone_even_after_gc(db):
    main = db.create("doc", "a")
    first, second = main.head, main.append("b")
    draft = main.fork("draft")
    drafted = draft.append("c")
    assert main.reset(first.id, author="me", message="oops", meta={"n": 1}) == first
    draft.delete()
    with pytest.raises(NotFoundError):
        draft.read()
    db.gc()
    reset, before, _ = main.moves()
    assert (reset.action, reset.author, reset.message, reset.meta) == (
        "reset",
        "me",
        "oops",
        {"n": 1},
    )
    assert [move.action for move in draft.moves()] == ["delete", "commit", "create"]
    assert main.reset(before.snapshot) == second
    assert db.restore("doc", "draft") == drafted
    assert (main.read(), draft.read()) == ("ab", "abc")
    with pytest.raises(AlreadyExistsError):
        db.restore("doc", "draft")


def test_a_deleted_document_can_come_back_and_a_purged_one_can_not(db):
    snap = db.put("doc", "a")
    db.delete("doc")
    assert db.docs() == []
    for gone in (snap.read, lambda: db.delete("doc"), lambda: db.branches("doc")):
        with pytest.raises(NotFoundError):
            gone()
    assert db.restore("doc").read() == "a"
    db.delete("doc")
    again = db.put("doc", b"another kind")
    assert (again.kind, again.parents) == ("bytes", ())
    with pytest.raises(InvalidInputError, match="mixed kinds"):
        db.branch("doc").reset(snap.id)
    db.delete("doc", purge=True)
    assert [(move.doc, move.is_purge) for move in db.changes()] == [("doc", True)]
    with pytest.raises(NotFoundError):
        db.restore("doc")


def test_as_of_gives_what_a_branch_held_then(db):
    main = db.create("doc", "a")
    first, second = main.head, main.append("b")
    draft = main.fork("draft")
    main.reset(first)
    reset = next(main.moves()).time
    held = {first.time: first, second.time - TICK: first, second.time: second, reset: first}
    for time, snap in {**held, reset - TICK: second}.items():
        assert db.checkout("doc", as_of=time) == snap
    for at, time in (("main", first.time - TICK), (draft, second.time)):
        with pytest.raises(NotFoundError):
            db.checkout("doc", at, as_of=time)


def test_changes_resume_from_a_position(db):
    db.create("a/x", "").fork("draft").delete()
    db.put("b", "")
    moves = list(db.changes())
    assert [(move.doc, move.ref, move.action) for move in moves] == [
        ("a/x", "main", "commit"),
        ("a/x", "draft", "create"),
        ("a/x", "draft", "delete"),
        ("b", "main", "commit"),
    ]
    assert list(db.changes(moves[1].position)) == moves[2:]
    assert list(db.changes(prefix="a/")) == moves[:3]


def test_an_idempotency_key_lands_a_write_once(db):
    main = db.create("doc", "a")
    snap = main.append("b", idempotency_key="ké y", expect=(first := main.head))
    assert main.append("b", idempotency_key="ké y", expect=first) == snap
    for _ in range(2):
        main.fork("draft", idempotency_key="fork")
        db.put("big", bytes(300_000), idempotency_key="upload")
    assert (main.read(), len(list(db.branch("big").log()))) == ("ab", 1)
    with pytest.raises(ConflictError, match="another write"):
        main.append("c", idempotency_key="ké y")
    with pytest.raises(InvalidInputError):
        main.edit([(9, 0, "")], idempotency_key="failed")
    assert main.append("c", idempotency_key="failed").read() == "abc"


def test_concurrent_appends_all_land_and_a_failing_one_harms_none(db):
    main = db.create("doc", "")

    def append(number):
        if number % 5:
            return main.append(f"{number}\n").read().splitlines()[-1]
        with pytest.raises(InvalidInputError), db.transaction() as tx:
            tx.branch("doc").append("never\n")
            tx.branch("doc").edit([(10**6, 0, "")])
        return None

    with ThreadPoolExecutor(8) as pool:
        landed = list(filter(None, pool.map(append, range(150))))
    assert landed == [str(number) for number in range(150) if number % 5]
    assert sorted(main.read().split()) == sorted(landed)


def test_of_writers_that_expect_one_head_one_wins(db):
    main = db.create("doc", "")
    head = main.head

    def attempt(number):
        try:
            return main.append(str(number), expect=head)
        except ConflictError:
            return None

    with ThreadPoolExecutor(8) as pool:
        assert list(filter(None, pool.map(attempt, range(8)))) == [main.head]

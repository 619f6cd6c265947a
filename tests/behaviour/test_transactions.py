import io

import pytest

from hropedb import ConflictError, InvalidInputError, NotFoundError


def test_writes_land_together_and_in_order(db):
    plan = db.create("plan", "a")
    db.put("old", "")
    with db.transaction() as tx:
        assert tx.put("new", "x") is None
        tx.branch("new").append(io.BytesIO(b"y" * 300_000))
        tx.branch("plan").fork("draft").edit([(0, 1, "b")], message="edited")
        tx.create("ids", [1]).tag("v1")
        tx.delete("old")
        assert (db.docs(), tx.branch("plan").read(), tx.snapshots) == (["old", "plan"], "a", [])
    assert [(s.doc, s.read(0, 1)) for s in tx.snapshots] == [
        ("new", "x"),
        ("new", "x"),
        ("plan", "b"),
        ("ids", [1]),
    ]
    assert db.checkout("new").length == 300_001
    assert (db.docs(), plan.read(), db.tags("ids")) == (["ids", "new", "plan"], "a", ["v1"])
    with pytest.raises(InvalidInputError, match="over"):
        tx.put("late", "")


def test_chats_are_written_in_a_transaction(db):
    first, second, third = ({"role": "user", "content": word} for word in "abc")
    with db.transaction() as tx:
        chat = tx.chat("run")
        assert (chat.messages(), len(chat)) == ([], 0)
        assert chat.append([first, second]) is None
        chat.fork("retry", messages=1).append([third])
        chat.replace(0, 1, [third])
        assert db.docs() == []
    assert db.chat("run").messages() == [third, second]
    assert db.chat("run", "retry").messages() == [first, third]


def test_a_chat_that_a_transaction_read_must_not_have_moved(db):
    db.chat("run").append([{"n": 0}])
    with pytest.raises(ConflictError), db.transaction() as tx:
        tx.chat("run").append([{"n": len(tx.chat("run"))}])
        db.chat("run").append([{"n": 1}])
    assert len(db.chat("run")) == 2


def test_nothing_lands_if_a_write_fails_or_the_block_raises(db):
    with pytest.raises(NotFoundError), db.transaction() as tx:
        tx.put("a", "x")
        tx.branch("missing").append("y")
    with pytest.raises(ZeroDivisionError), db.transaction() as tx:
        tx.put("a", str(1))
        tx.put("b", str(1 / 0))
    assert (db.docs(), tx.snapshots, list(db.changes())) == ([], [], [])


@pytest.mark.parametrize(
    "read", [lambda tx: tx.branch("rate").read(), lambda tx: tx.checkout("rate").read()]
)
def test_a_head_that_was_read_must_not_have_moved(db, read):
    rate = db.create("rate", "1")
    with pytest.raises(ConflictError, match="'rate'"), db.transaction() as tx:
        tx.put("total", read(tx))
        rate.write("2")
        assert read(tx) == "1"
    assert db.docs() == ["rate"]


def test_a_branch_that_was_found_missing_must_still_be(db):
    with pytest.raises(ConflictError), db.transaction() as tx:
        with pytest.raises(NotFoundError):
            tx.checkout("lock")
        db.put("lock", "theirs")
        tx.put("lock", "ours")
    assert db.checkout("lock").read() == "theirs"


def test_a_repeated_transaction_lands_once(db):
    results = []
    for _ in range(2):
        with db.transaction(idempotency_key="step 1") as tx:
            tx.append("a", "x")
            tx.append("b", "y")
        results.append(tx.snapshots)
    assert results[0] == results[1] == [db.checkout("a"), db.checkout("b")]

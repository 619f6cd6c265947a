"""The past: what a ref held, also once the log has expired or the document has been deleted."""

import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from hropedb import ConflictError, NotFoundError

NOW, TICK = timedelta(0), timedelta(microseconds=1)


def expire(db, **rule):
    db.set_retention(undo_window=NOW, **rule)
    db.gc()


def held(db, name, time):
    try:
        return db.checkout("doc", name, as_of=time).id
    except NotFoundError as error:
        return "unknown" if "no longer known" in str(error) else None


@pytest.mark.parametrize("seed", range(6))
def test_as_of_is_right_or_says_that_gc_has_taken_the_answer(embedded, seed):
    db, rng = embedded, random.Random(seed)
    made, heads, moments = [db.put("doc", "")], {}, []
    heads["main"] = made[0].id
    for _ in range(60):
        name, choice = rng.choice(["main", "side"]), rng.random()
        if name not in heads:
            heads[name] = db.branch("doc").fork(name).head.id
        elif choice < 0.55:
            made.append(db.branch("doc", name).append("x"))
            heads[name] = made[-1].id
        elif choice < 0.7:
            heads[name] = db.branch("doc", name).reset(rng.choice(list(db.snapshots("doc")))).id
        elif choice < 0.8 and len(heads) == 2:
            with suppress(ConflictError):
                heads[name] = db.branch("doc", name).merge("main" if name == "side" else "side").id
        elif choice < 0.85 and name == "side":
            db.branch("doc", name).delete()
            db.branch("doc").fork("side")
            heads[name] = heads["main"]
        elif choice > 0.93:
            expire(db)
        moments.append((datetime.now(UTC), dict(heads)))
    expire(db)
    kept = {snapshot.id for snapshot in db.snapshots("doc")}
    for time, then in moments:
        for name in heads:
            found = held(db, name, time)
            assert found in (then.get(name), "unknown")
            assert found != "unknown" or len(kept) < len(made)


def test_an_expired_reset_hides_only_what_gc_has_dropped(db):
    main = db.create("doc", "1")
    first, second, third = main.head, main.append("2"), main.append("3")
    live = main.fork("live", at=first)
    forked = next(live.moves()).time
    live.reset(third)
    main.append("4")
    abandoned = main.append("5")
    main.reset("main~1")
    last = main.append("6")
    expire(db)
    assert [held(db, "live", time) for time in (forked - TICK, forked)] == [None, first.id]
    assert held(db, "main", second.time) == second.id
    assert held(db, "main", abandoned.time) == "unknown"
    assert held(db, "main", last.time - TICK) == last.parents[0]


def test_an_expired_fast_forward_does_not_backdate_the_branch_that_it_took(db):
    main = db.create("doc", "1")
    first, draft = main.head, main.fork("draft").append("2")
    main.merge("draft")
    main.append("3")
    expire(db)
    assert held(db, "main", draft.time) == first.id


def test_a_document_deleted_since_is_in_the_past_that_it_was_in(db, tmp_path):
    for name in ("kept", "deleted", "remade", "untagged"):
        db.create(f"ws/{name}", name * 20_000).tag("turn1")
    then = datetime.now(UTC)
    for name in ("deleted", "remade"):
        db.delete(f"ws/{name}")
    db.put("ws/remade", "later")
    db.delete_tag("ws/untagged", "turn1")
    assert [head.read(0, 4) for head in db.heads("ws/", as_of=then)] == [
        "dele",
        "kept",
        "rema",
        "unta",
    ]
    assert [each.read(0, 4) for each in db.checkout("ws/deleted", as_of=then).log()] == ["dele"]
    assert db.extract(tmp_path / "then", prefix="ws", as_of=then).written == 4
    report = db.extract(tmp_path / "tag", prefix="ws", at="turn1")
    assert (report.written, list(report.skipped), report.failed) == (3, ["untagged"], {})
    assert (tmp_path / "tag/remade").read_text() == "remade" * 20_000
    assert db.extract(tmp_path / "now", prefix="ws").written == 3


def test_a_listing_of_the_past_names_what_it_no_longer_knows(db, tmp_path):
    for name in "ab":
        db.put(name, "old")
    then = datetime.now(UTC)
    db.put("b", "new")
    expire(db, keep_last=1)
    with pytest.raises(NotFoundError, match=r"'b'.*no longer known"):
        list(db.heads(as_of=then))
    report = db.extract(tmp_path / "out", as_of=then)
    assert (report.written, list(report.failed)) == (1, ["b"])


def test_a_repeated_transaction_that_read_a_head_returns_or_names_its_first_result(db):
    db.put("count", "0")

    def run(key, content):
        with db.transaction(idempotency_key=key) as tx:
            tx.append("count", content(tx.branch("count").read()))
        return tx.snapshots

    assert run("same", lambda _: "!") == run("same", lambda _: "!")
    [landed] = run("doubling", str)
    with pytest.raises(ConflictError, match=f"has landed.*{landed.id[:32]}"):
        run("doubling", str)
    assert db.checkout("count").read() == "0!0!"


def test_every_moment_of_a_long_log_is_found(db):
    with db.transaction() as tx:
        for number in range(120):
            tx.put("doc" if number % 3 else "other", str(number))
    own = [snapshot for snapshot in tx.snapshots if snapshot.doc == "doc"]
    for before, snapshot in list(pairwise(own))[::7]:
        assert held(db, "main", snapshot.time - TICK) == before.id
        assert held(db, "main", snapshot.time) == snapshot.id
    assert held(db, "main", own[0].time - TICK) is None

"""What a sync moves, and what it refuses."""

import random
from datetime import timedelta

import pytest

import hropedb
from bench.corpus import prose
from hropedb import InvalidInputError, NotFoundError, SyncConflictError
from tests.sync.support import contents, noise, sync


def fill(db):
    notes = db.create(
        "notes/plan", "a\nb\nc\n", author="Ann", message="né", meta={"x": [1.5, None]}
    )
    notes.tag("v1")
    draft = notes.fork("draft")
    draft.append("d 🙂\n")
    notes.edit([(0, 1, "A")])
    notes.merge(draft, resolved="A\nb\nc\nd 🙂\n")
    db.put("notes/empty", "")
    db.put("notes/" + "长" * 300, prose(20_000))
    db.create("tokens", list(range(5000))).edit([(100, 3, [7, 8])])
    db.create("blob", noise(1_500_000), branch="only").edit([(700_000, 10, noise(600_000, 1))])


def test_a_store_goes_to_any_other_and_back_whole(source, db, target):
    fill(source)
    report = source.push(db)
    assert (report.created, report.advanced, report.snapshots) == (7, 0, 10)
    assert target.pull(db) == report
    assert contents(source) == contents(db) == contents(target)
    assert db.verify().problems == target.verify().problems == []
    assert {s.id for s in db.snapshots()} == {s.id for s in source.snapshots()}

    db.branch("notes/plan").append("from there\n")
    source.branch("tokens").append([1])
    assert (source.push(db).advanced, source.pull(db).advanced) == (1, 1)
    assert contents(source) == contents(db)
    assert source.push(db) == hropedb.SyncReport(0, 0, 7, 0, 0, 0, [])


def test_the_other_store_may_be_a_location(source, tmp_path):
    source.put("a", "x")
    assert source.push(tmp_path / "new").created == 1
    assert source.pull(str(tmp_path / "new")).unchanged == 1
    with pytest.raises(NotFoundError, match="no store"):
        source.pull(tmp_path / "mistyped")
    assert source.push(source).unchanged == 1


def test_a_prefix_or_named_documents(source, target, direction):
    fill(source)
    sync(direction, source, target, docs=["tokens", "tokens", "notes/empty"])
    assert target.docs() == ["notes/empty", "tokens"]
    sync(direction, source, target, docs=[])
    sync(direction, source, target, prefix="notes/p")
    assert target.docs() == ["notes/empty", "notes/plan", "tokens"]
    with pytest.raises(NotFoundError, match="'nothing'"):
        sync(direction, source, target, docs=["blob", "nothing"])
    for options in ({"docs": "blob"}, {"docs": ["blob"], "prefix": "b"}, {"docs": ["../x"]}):
        with pytest.raises(InvalidInputError):
            sync(direction, source, target, **options)


def test_time_travel_works_in_the_copy(source, target):
    first, second = source.put("a", "one"), source.put("a", "two")
    source.push(target)
    assert target.checkout("a", as_of=first.time).id == first.id
    assert target.checkout("a", as_of=second.time).id == second.id


def test_refusals_are_named_and_the_rest_still_moves(source, target, direction):
    for name in ("diverged", "fine", "tagged", "sorts"):
        source.put(name, "base")
    sync(direction, source, target)
    for db, text in ((source, "ours"), (target, "theirs")):
        db.put("diverged", text)
        db.put("unrelated", text)
        db.branch("tagged").fork(text).append(text)
        db.branch("tagged", text).tag("v1")
    source.put("fine", "newer")
    source.put("kinds", "text", branch="side")
    target.put("kinds", b"bytes")
    source.branch("sorts").fork("x")
    target.branch("sorts").tag("x")
    before = contents(target)

    with pytest.raises(SyncConflictError, match="'main' of 'diverged' has diverged") as caught:
        sync(direction, source, target)
    assert [refusal[:2] for refusal in caught.value.report.refused] == [
        ("diverged", "main"),
        ("kinds", "side"),
        ("sorts", "x"),
        ("tagged", "v1"),
        ("unrelated", "main"),
    ]
    moved = {ref for ref, log in contents(target).items() if log != before.get(ref)}
    assert moved == {("fine", "main", False), ("tagged", "ours", False)}
    assert caught.value.report.snapshots == 2


def test_a_diverged_branch_crosses_under_another_name(source, target, direction):
    main = source.create("doc", "a\nb\nc\n")
    for _ in range(300):
        main.append("")
    sync(direction, source, target)
    main.edit([(0, 1, "A")])
    target.branch("doc").append("d\n")
    main.fork("laptop")
    listed = []
    with pytest.raises(SyncConflictError):
        sync(direction, source, target, before=lambda c, a: listed.append((c, a)))
    assert sum(len(arguments[0]) for call, arguments in listed if call == "has") < 10
    assert target.branch("doc").merge("laptop").read() == "A\nb\nc\nd\n"
    source.pull(target)
    assert contents(source) == contents(target)


def test_a_branch_that_moves_during_the_sync_is_not_overwritten(source, target):
    source.put("doc", "base")
    source.push(target)
    source.put("doc", "ours")

    def write_first(call, _):
        if call == "move":
            target.put("doc", "theirs")

    with pytest.raises(SyncConflictError, match="diverged"):
        sync("push", source, target, before=write_first)
    assert target.checkout("doc").read() == "theirs"


def test_deletions_do_not_travel(source, target):
    source.put("a", "x")
    source.put("b", "y")
    source.push(target)
    source.delete("a")
    target.delete("b")
    assert source.push(target).created == 1
    assert target.docs() == ["a", "b"]


def prune(db, keep_last):
    db.set_retention(keep_last=keep_last, undo_window=timedelta(0))
    db.gc()


def test_pruned_history_on_either_side(source, target, direction):
    main = source.create("doc", prose(5000))
    versions = [main.append(f"line {n}\n") for n in range(10)]
    prune(source, 6)
    assert sync(direction, source, target)[0].snapshots == 6
    assert contents(source) == contents(target)

    prune(target, 1)
    main.append("more\n")
    assert sync(direction, source, target)[0].snapshots == 1
    main.tag("old", at=versions[5])
    sync(direction, source, target)
    assert target.checkout("doc", "old").read() == versions[5].read()

    main.append("its parent is the target's head, and is pruned\n")
    prune(source, 1)
    assert sync(direction, source, target)[0].advanced == 1
    main.append("lost")
    main.append("link")
    prune(source, 1)
    with pytest.raises(SyncConflictError, match="retention has dropped"):
        sync(direction, source, target)
    assert target.verify().problems == []


def test_history_that_is_filled_in_reaches_the_catalog(source, target):
    main = source.create("doc", "0", branch="side")
    for n in range(5):
        main.append(str(n))
    source.push(target)
    target.branch("doc", "side").fork("kept")
    target.branch("doc", "side").delete()
    prune(target, 1)
    assert len(list(target.snapshots())) == 1
    source.push(target)
    assert len(list(target.snapshots())) == len(list(target.checkout("doc", "side").log()))


@pytest.mark.parametrize("direction", ["pull"])
def test_more_documents_refs_and_snapshots_than_fit_a_page(source, target, direction):
    with source.transaction() as tx:
        for n in range(1200):
            tx.put(f"many/{n}", f"document {n}")
    with source.transaction() as tx:
        for n in range(2300):
            tx.append("long", f"{n}\n")
    source.branch("many/5").fork_many(f"b{n}" for n in range(1100))
    report, link = sync(direction, source, target)
    assert (report.created, report.snapshots) == (2301, 3500)
    assert len(link.calls) < 50
    assert contents(source) == contents(target)


@pytest.mark.parametrize("seed", range(3))
def test_two_stores_edited_at_random_converge(source, target, seed):
    rng, stores = random.Random(seed), {"left": source, "right": target}
    source.put("doc", prose(60_000, seed) + "é🙂" * 9000)
    source.branch("doc").fork_many(stores)
    source.push(target)
    for step in range(60):
        name, db = rng.choice(list(stores.items()))
        mine, old = db.branch("doc", name), db.checkout("doc", rng.choice(db.branches("doc")))
        start, at = rng.randrange(old.length), rng.randrange(mine.head.length)
        insert = rng.choice(
            [
                prose(rng.randrange(3000), step),
                "ü" * 20_000,
                old.span(start, (start + old.length) // 2),
            ]
        )
        mine.edit([(at, min(rng.randrange(30_000), mine.head.length - at), insert)])
        if rng.random() < 0.2:
            mine.merge(old, resolved=mine.head.span())
        if rng.random() < 0.2:
            mine.tag(f"t{step}")
        if rng.random() < 0.25:
            sync(rng.choice(["push", "pull"]), *rng.sample([source, target], 2))
    source.push(target)
    source.pull(target)
    assert contents(source) == contents(target)
    assert source.verify().problems == target.verify().problems == []


def test_progress_ends_at_its_total(source, target):
    fill(source)
    seen = []
    source.push(target, progress=lambda *pair: seen.append(pair))
    assert seen == sorted(seen)
    assert seen[-1] == (source.stats().logical_bytes,) * 2

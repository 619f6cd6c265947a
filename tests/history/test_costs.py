"""A small job reads about as many rows in a large store as in a small one."""

import random
from contextlib import contextmanager
from datetime import timedelta
from threading import current_thread, main_thread

import pytest

import hropedb
from hropedb.storage.folder.overlay import Table
from hropedb.versioning import shortcuts

pytestmark = pytest.mark.slow

LARGE = 3000


@pytest.fixture
def rows(monkeypatch):
    """`rows(work)` is how many rows of folder stores that reads."""
    count, get, scan = [0], Table.get, Table.scan

    def counted_get(*arguments):
        count[0] += current_thread() is main_thread()  # packing goes on in another
        return get(*arguments)

    def counted_scan(*arguments):
        for item in scan(*arguments):
            count[0] += current_thread() is main_thread()
            yield item

    def rows_of(work):
        with monkeypatch.context() as patch:
            patch.setattr(Table, "get", counted_get)
            patch.setattr(Table, "scan", counted_scan)
            count[0] = 0
            work()
        return count[0]

    return rows_of


@pytest.fixture
def dense_shortcuts(monkeypatch):
    """One snapshot in 8 has them, so that a short history stands for a long one."""
    monkeypatch.setattr(shortcuts, "_SAMPLED_BELOW", "20")
    monkeypatch.setattr(shortcuts, "_MIN_STEPS", 2)


@contextmanager
def another(tmp_path):
    with hropedb.connect(tmp_path / "another") as db:
        yield db


def lengthen(db, count, with_merges=False):
    with db.transaction() as tx:
        for number in range(count):
            tx.put("doc", f"top\n\nmiddle\n\n{number}\n")
            if with_merges and number % 4 == 0:
                tx.branch("doc").fork(f"f{number}", at="main~1").append("")
                tx.branch("doc").merge(f"f{number}", resolved="top\n\nmiddle\n\n")
    return tx.snapshots


def test_as_of_does_not_walk_the_history(embedded, rows, dense_shortcuts):
    first = embedded.put("doc", "")
    with embedded.transaction() as tx:
        for number in range(LARGE):
            tx.put(f"others/{number % 10}", "")
    sample = [first, *random.Random(0).sample(lengthen(embedded, LARGE), 10)]
    for _ in ("from the log", "by first parents"):
        for snapshot in sample:
            assert embedded.checkout("doc", as_of=snapshot.time) == snapshot
            assert rows(lambda: embedded.checkout("doc", as_of=snapshot.time)) < LARGE / 2  # noqa: B023
        embedded.set_retention(undo_window=timedelta(0))
        embedded.gc()


@pytest.mark.parametrize("with_merges", [False, True])
def test_nor_does_a_merge_of_a_branch_that_is_merged(embedded, rows, dense_shortcuts, with_merges):
    main = embedded.create("doc", "top\n\nmiddle\n\n")
    side = main.fork("side")
    side.append("")
    main.append("")
    main.merge(side)
    head = lengthen(embedded, LARGE, with_merges)[-1]
    assert rows(lambda: main.merge(side)) < LARGE / 2
    assert main.head == head


def test_nor_a_merge_or_a_push_of_an_old_branch(embedded, tmp_path, rows, dense_shortcuts):
    main = embedded.create("doc", "top\n\nmiddle\n\n")
    old = main.fork("old")
    lengthen(embedded, LARGE)
    with another(tmp_path) as target:
        embedded.push(target)
        old.replace("top", "TOP")
        assert rows(lambda: embedded.push(target)) < LARGE / 2
        assert target.checkout("doc", "old") == old.head
    assert rows(lambda: main.merge(old)) < LARGE / 2
    assert main.read() == f"TOP\n\nmiddle\n\n{LARGE - 1}\n"


@pytest.mark.parametrize(("extra", "shuffled"), [("", False), ("and more\n", True)])
def test_the_last_of_many_merges_costs_what_an_early_one_does(embedded, rows, extra, shuffled):
    count = 200
    main = embedded.create("doc", "".join(f"todo {n}\n\n" for n in range(count)))
    forks = main.fork_many(f"worker{n}" for n in range(count))
    for number, fork in enumerate(forks):
        fork.edit([(2 * number, 1, f"done {number}\n{extra}")], unit="line")
    if shuffled:
        random.Random(0).shuffle(forks)
    costs = [rows(lambda: main.merge(fork)) for fork in forks]  # noqa: B023
    assert main.read() == "".join(f"done {n}\n{extra}\n" for n in range(count))
    assert sorted(costs[-21:])[10] <= sorted(costs[40:61])[10] + 15


def test_tags_and_a_push_pass_over_many_branches(embedded, tmp_path, rows):
    main = embedded.create("doc", "x")
    main.tag("v1")
    main.fork_many(f"b{number}" for number in range(LARGE))
    assert embedded.tags("doc") == ["v1"]
    main.tag("v2")
    embedded.delete_tag("doc", "v1")
    assert rows(lambda: embedded.tags("doc")) < 200
    assert embedded.tags("doc") == ["v2"]
    assert rows(embedded.branch("doc", "b0").delete) < 50
    with another(tmp_path) as target:
        embedded.push(target)
        main.append("y")
        assert rows(lambda: embedded.push(target)) < 400
        assert target.checkout("doc") == main.head


def test_a_page_of_a_listing_does_not_read_the_rest(embedded, rows):
    with embedded.transaction() as tx:
        for number in range(LARGE):
            tx.put(name := f"runs/{number % 100}/{number}", "")
            tx.set_attrs(name, {"status": "open", "user": number // 3})
    for prefix, where in (("runs/", {"status": "open"}), ("runs/7/", {}), ("", {"user": 5})):
        for order in ("name", "-updated", "updated"):
            asked = {"where": where, "order": order, "limit": 20}
            assert rows(lambda: embedded.docs(prefix, **asked)) < LARGE  # noqa: B023
    with embedded.transaction() as tx:
        for number in range(LARGE):
            tx.put(f"traffic/{number}", "")
    newest = embedded.docs("runs/", order="-updated", limit=20)
    assert newest == [f"runs/{n % 100}/{n}" for n in range(LARGE - 1, LARGE - 21, -1)]
    assert rows(lambda: embedded.docs("runs/", order="-updated", limit=20)) < 400

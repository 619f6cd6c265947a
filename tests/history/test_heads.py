import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import hropedb
from hropedb.rope.tree import RopeTree
from hropedb.versioning import heads


@pytest.fixture
def comparisons(monkeypatch):
    made, compare = [], RopeTree._lcp

    def counted(*arguments):
        made.append(None)
        return compare(*arguments)

    monkeypatch.setattr(RopeTree, "_lcp", counted)
    return made


def fill(db, count, stem="shared start "):
    with db.transaction() as transaction:
        for number in range(count):
            transaction.put(f"docs/{number}", f"{stem}{number * 7919 % count}.")


def test_comparisons_are_logarithmic_also_after_a_write(embedded, comparisons):
    fill(embedded, 4096, "a long shared start " * 100)
    embedded.match("")
    assert len(comparisons) <= 6 * 4096
    probe = "a long shared start " * 100 + "123?"
    comparisons.clear()
    assert embedded.match(probe).length == len(probe) - 1
    assert len(comparisons) <= 2 * 12 + 4
    embedded.put("docs/7", probe)
    comparisons.clear()
    assert embedded.match(probe)[:3] == ("docs/7", "main", len(probe))
    assert len(comparisons) <= 3 * 12 + 5


def test_ranks_never_run_out(embedded, monkeypatch):
    monkeypatch.setattr(heads, "_RANK_SPACING", 4)
    for count in range(40):
        embedded.put(str(count), "a" * count + "b" * (count % 2))
        assert embedded.match("a" * count + "b" * (count % 2)).doc == str(count)
    for count in range(39):
        embedded.delete(str(count))
        assert int(embedded.match("a" * count).doc) > count


def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_heads_that_another_process_replaced_and_collected(embedded, folder):
    fill(embedded, 50)
    embedded.set_retention(keep_last=1, undo_window=timedelta(0))
    assert embedded.match("shared start 7.").length == 15

    def replace_all():
        with hropedb.connect(folder) as db:
            fill(db, 40, "another start ")
            for number in range(40, 49):
                db.delete(f"docs/{number}", purge=number % 2 == 0)
            assert db.gc().nodes == 49

    in_child(replace_all)
    embedded._service.nodes.reset_after_fork()  # empties the cache, which still had those nodes
    assert embedded.match("shared start ?")[:3] == ("docs/49", "main", 13)
    assert embedded.match("another start 7.").length == 16


def test_a_child_of_fork_does_not_wait_for_its_parents_lock(embedded):
    embedded.put("doc", "abc")
    embedded.match("abc")

    def match():
        assert embedded.match("abd").length == 2

    with embedded._service._heads._indexes["", "text"].lock:
        in_child(match)


def test_each_thread_sees_its_own_writes(embedded):
    def work(thread):
        for step in range(40):
            snapshot = embedded.put(f"t{thread}", content := f"{step} of thread {thread}")
            assert embedded.match(content).snapshot == snapshot.id

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_many_prefixes_in_turn_keep_their_indexes(embedded, comparisons):
    with embedded.transaction() as transaction:
        for number in range(60 * 20):
            transaction.put(f"t{number % 60}/{number}", f"tenant {number * 7919}")
    for _ in range(2):
        comparisons.clear()
        for tenant in range(60):
            embedded.put(f"t{tenant}/new", text := f"tenant {tenant}?")
            assert embedded.match(text, prefix=f"t{tenant}/").doc == f"t{tenant}/new"
    assert len(comparisons) <= 60 * 20  # sorting one tenant's heads takes more than 40


def test_the_least_used_indexes_go_when_all_hold_too_many_heads(embedded, monkeypatch):
    monkeypatch.setattr(heads, "MAX_HEADS", 100)
    fill(embedded, 40)
    for number in range(40):
        assert embedded.match("x", prefix=f"docs/{number}").doc.startswith(f"docs/{number}")
    assert 0 < sum(index.size for index in embedded._service._heads._indexes.values()) <= 100

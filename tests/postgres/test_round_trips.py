"""Round trips, counted on the wire."""

import pytest

import hropedb
from bench.corpus import prose
from hropedb.versioning import shortcuts


@pytest.fixture
def db(proxy):
    with hropedb.connect(proxy.url) as database:
        yield database


@pytest.fixture(autouse=True)
def no_shortcuts(monkeypatch):
    """One commit in 128, by chance, stores them and takes more trips."""
    monkeypatch.setattr(shortcuts, "may_have_shortcuts", lambda _: False)


def trips(proxy, work):
    before = proxy.trips
    work()
    return proxy.trips - before


def test_a_commit_to_a_known_head_takes_one_and_any_other_small_one_two(db, proxy):
    main = db.create("doc", "Hello")
    assert trips(proxy, lambda: main.append("!", idempotency_key="k", meta={"a": 1})) == 1
    assert trips(proxy, lambda: db.put("new", "x")) == 2
    assert trips(proxy, lambda: db.put("new", "y")) == 1
    side = main.fork("side")
    assert trips(proxy, lambda: side.append("?")) == 1
    assert trips(proxy, lambda: main.append("?")) == 2
    assert [snapshot.meta for snapshot in main.log()] == [{}, {"a": 1}, {}]
    assert [move.snapshot for move in main.moves()] == [snapshot.id for snapshot in main.log()]


def test_each_everyday_read_takes_one(one, db, proxy):
    chat, prompt = db.chat("chat"), db.create("prompt", "Be brief.")
    chat.append([{"n": n} for n in range(500)])
    prompt.tag("v1")
    newer = prompt.append(" Be kind.")
    for read, expected in [
        (lambda: chat.messages(last=2), [{"n": 498}, {"n": 499}]),
        (lambda: len(chat), 500),
        (lambda: db.checkout("prompt", "v1").read(), "Be brief."),
        (newer.read, "Be brief. Be kind."),
        (lambda: db.lcp(prompt, chat), 0),
    ] * 2:
        before = proxy.trips
        assert (read(), proxy.trips) == (expected, before + 1)
    one.chat("chat").append([{"n": "other"}])
    assert chat.messages(last=1) == [{"n": "other"}]


def test_a_stale_head_costs_a_trip_and_loses_nothing(one, db, proxy):
    main = db.create("doc", "a")
    newer = one.append("doc", "b")
    main.append("c", expect=newer)
    one.append("doc", "d")
    main.append("e")
    assert one.checkout("doc").read() == "abcde"
    one.delete("doc", purge=True)
    one.put("doc", "anew")
    main.append("!")
    assert one.checkout("doc").read() == "anew!"
    one.delete("doc")
    with pytest.raises(hropedb.NotFoundError):
        main.append("?")


def test_a_key_that_was_used_stops_a_swap(db):
    main = db.create("doc", "a")
    assert main.append("b", idempotency_key="k") == main.append("b", idempotency_key="k")
    assert main.read() == "ab"


def test_a_transaction_of_many_documents_takes_few(db, proxy):
    def write_all():
        with db.transaction() as tx:
            for number in range(100):
                tx.append(f"doc{number}", f"{number}\n")

    assert trips(proxy, write_all) <= 8  # with a step of packing
    assert trips(proxy, write_all) <= 8


def test_a_cold_read_takes_one_for_each_level(one, db, proxy):
    text = prose(900_000)
    one.put("doc", text)
    for offset in range(0, len(text), 50_000):  # so that the leaves lie in many packs
        text = text[:offset] + "#" + text[offset + 1 :]
        one.branch("doc").edit([(offset, 1, "#")])
    levels = 1 + one._service.read_transaction(
        lambda view: view.tree(one.checkout("doc")._record).level
    )
    main = db.branch("doc")
    assert levels >= 3
    assert trips(proxy, main.read) <= levels + 2
    assert main.read() == text


def test_a_long_log_is_read_ahead(db, proxy):
    with db.transaction() as tx:
        for _ in range(500):
            tx.append("doc", "x")
    db._service.packer.wait()  # whose trips would be counted too
    main = db.branch("doc")
    assert trips(proxy, lambda: list(main.log())) < 30
    assert trips(proxy, db.stats) < 40


@pytest.mark.parametrize("key", [None, "key"])
def test_a_swap_whose_answer_is_lost_lands_once(db, proxy, key):
    main = db.create("doc", "a")
    proxy.cut_at_trip = proxy.trips + 1
    assert main.append("b", idempotency_key=key) == main.head
    assert main.read() == "ab"


@pytest.mark.parametrize("key", [None, "key"])
def test_a_transaction_whose_answer_is_lost_is_not_sent_again(one, db, proxy, key):
    one.create("doc", "a")
    list(db.changes())  # a connection's first use of the log takes a trip of its own
    proxy.cut_at_trip = proxy.trips + 3  # locks and reads, the root, the commit
    with pytest.raises(hropedb.UnavailableError, match="may have landed"):
        db.append("doc", "b", idempotency_key=key)
    if key:
        db.append("doc", "b", idempotency_key=key)
    assert db.checkout("doc").read() == "ab"


def test_a_link_lost_before_the_commit_goes_unnoticed(db, proxy):
    proxy.cut_at_trip = proxy.trips + 1
    main = db.create("doc", "a")
    proxy.cut_at_trip = proxy.trips + 1
    assert main.read() == "a"


def test_a_commit_under_a_quota_takes_one_and_sees_the_quota_change(one, db, proxy):
    inside, outside = db.create("a/doc", "a"), db.create("b", "b")
    one.set_quota("a", max_bytes=1000)
    for branch in (inside, outside):
        branch.append("!")
        assert trips(proxy, lambda: branch.append("?")) == 1  # noqa: B023
    with pytest.raises(hropedb.LimitError):
        inside.append("x" * 1000)
    inside.append(".")
    one.set_quota("a", max_bytes=one.quotas()["a"].used_bytes)
    with pytest.raises(hropedb.LimitError):
        inside.append(".")
    assert inside.read() == "a!?."

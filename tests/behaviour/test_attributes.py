"""Attributes, and listings by them and by last change."""

import random
from datetime import timedelta

import pytest

from hropedb import ConflictError, InvalidInputError, LimitError, NotFoundError


def test_attributes_outlast_appends_and_gc_and_none_removes_one(db):
    db.chat("runs/42").append([{"role": "user", "content": "Hi"}])
    head = db.checkout("runs/42")
    assert db.attrs("runs/42") == {}
    db.set_attrs("runs/42", {"title": "Réfund", "status": "open", "tags": ["a", {"b": None}]})
    db.set_attrs("runs/42", {"status": None, "absent": None, "stars": 0})
    assert db.checkout("runs/42") == head
    db.chat("runs/42").append([{"role": "assistant", "content": "Hello"}])
    db.set_retention(keep_last=1, undo_window=timedelta(0))
    db.gc()
    assert db.attrs("runs/42") == {"title": "Réfund", "tags": ["a", {"b": None}], "stars": 0}
    assert (db.branches("runs/42"), db.stats().branches, db.verify().problems) == (["main"], 1, [])


def test_they_land_with_a_transaction_or_not_at_all(db):
    with db.transaction() as tx:
        tx.put("a", "x")
        tx.set_attrs("a", {"n": 1})
    with pytest.raises(ConflictError), db.transaction() as tx:
        tx.set_attrs("a", {"n": 2})
        tx.set_attrs("a", {"m": 3}, expect="0" * 64)
    assert (db.attrs("a"), db.docs(where={"n": 1}), db.docs(where={"n": 2})) == (
        {"n": 1},
        ["a"],
        [],
    )


def test_they_come_back_with_a_restore_but_not_with_a_new_document_of_that_name(db):
    db.put("a", "x")
    db.set_attrs("a", {"title": "old"})
    db.delete("a")
    for call in (lambda: db.attrs("a"), lambda: db.set_attrs("a", {"n": 1})):
        with pytest.raises(NotFoundError):
            call()
    [entry] = db.list_docs(where={"title": "old"}, deleted=True)
    assert (entry.name, entry.kind, entry.attrs, db.docs()) == ("a", None, {"title": "old"}, [])
    db.restore("a")
    assert db.attrs("a") == {"title": "old"}
    db.delete("a")
    db.put("a", "another")
    assert (db.attrs("a"), db.docs(where={"title": "old"}, deleted=True)) == ({}, [])


def test_bad_attributes_and_listings_are_refused(db):
    db.put("a", "x")
    for call in (
        lambda: db.set_attrs("a", [("k", 1)]),
        lambda: db.set_attrs("a", {1: 1}),
        lambda: db.set_attrs("a", {"k\n": 1}),
        lambda: db.set_attrs("a", {"k": float("nan")}),
        lambda: db.docs(where="status"),
        lambda: db.docs(order="size"),
        lambda: db.docs(order="-updated", after="no/such/document"),
        lambda: db.docs(order="-updated", after="/x"),
    ):
        with pytest.raises(InvalidInputError):
            call()
    db.set_attrs("a", {"big": "x" * 40_000})
    with pytest.raises(LimitError, match="meta_bytes"):
        db.set_attrs("a", {"bigger": "x" * 40_000})
    with pytest.raises(LimitError, match="attrs_per_document"):
        db.set_attrs("a", {f"k{n}": n for n in range(256)})
    assert list(db.attrs("a")) == ["big"]


def test_where_compares_as_json_does(db):
    for name, value in {"one": 1, "true": True, "text": "1", "object": {"a": 1, "b": 2}}.items():
        db.put(name, "")
        db.set_attrs(name, {"v": value})
    db.put("none", "")
    for value, name in ((1.0, "one"), (True, "true"), ({"b": 2, "a": 1}, "object"), (None, "none")):
        assert db.docs(where={"v": value}) == [name]


def test_a_cursor_keeps_its_place_when_its_document_changes(db):
    for name in "abcd":
        db.put(name, "")
    *_, last = db.list_docs(order="-updated", limit=2)
    db.append("c", "!")
    assert db.docs(order="-updated", after=last.cursor) == ["b", "a"]
    assert next(db.list_docs(order="-updated")).updated == db.checkout("c").time


@pytest.mark.slow
def test_listings_agree_with_a_plain_model(db):
    rng, attrs, deleted = random.Random(1), {}, set()  # `attrs` is in the order of last changes

    def change(tx, name):
        old = attrs.pop(name, None)
        if old is None or name in deleted:
            tx.put(name, "x")
            deleted.discard(name)
            attrs[name] = {}
        elif (choice := rng.random()) < 0.5:
            attrs[name] = old | (new := {rng.choice("st"): rng.choice([0, 0, 0, 1])})
            tx.set_attrs(name, new)
        elif choice < 0.55:
            tx.delete(name, purge=True)
        else:
            attrs[name] = old
            if choice < 0.65:
                tx.delete(name)
                deleted.add(name)
            else:
                tx.branch(name).fork(f"b{rng.random()}").append("y")

    for _ in range(6):
        with db.transaction() as tx:
            for _ in range(rng.choice([3, 150])):
                change(tx, f"{rng.choice('aaab')}/{rng.randrange(40)}")
        for prefix, where, with_deleted in (
            ("", {}, False),
            ("b/", {}, True),
            ("a/", {"s": 1}, False),
        ):
            oldest_first = [
                name
                for name, has in attrs.items()
                if name.startswith(prefix) and where.items() <= has.items()
                if with_deleted or name not in deleted
            ]
            orders = {"name": sorted, "updated": list, "-updated": lambda names: names[::-1]}
            for order, arrange in orders.items():
                asked = {"where": where, "order": order, "deleted": with_deleted}
                first = db.docs(prefix, limit=5, **asked)
                rest = db.docs(prefix, after=first[-1], **asked) if first else []
                assert first + rest == arrange(oldest_first)

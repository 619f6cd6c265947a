"""Attributes and labels travel, and a bookmark hides nothing."""

from dataclasses import astuple
from datetime import timedelta

import pytest

import hropedb
from hropedb import InvalidInputError, SyncConflictError
from hropedb.sync import bookmarks
from hropedb.sync.peer import Attrs
from tests.sync.support import contents, sync


def history(db, name="live"):
    return [(m.snapshot, m.time, m.author) for m in db.moves("prompt", name)]


def refusals(work):
    with pytest.raises(SyncConflictError) as raised:
        work()
    return [(refusal.ref, refusal.reason) for refusal in raised.value.report.refused]


def test_the_later_change_of_each_attribute_wins(source, target, direction):
    source.put("a", "")
    source.set_attrs("a", {"title": "one", "status": "open", "stars": 1})
    sync(direction, source, target)
    source.set_attrs("a", {"title": "two", "stars": None})
    target.set_attrs("a", {"title": "three", "own": True})
    source.set_attrs("a", {"status": "closed"})
    for _ in range(2):
        sync(direction, source, target)
        sync(direction, target, source)
    assert (
        source.attrs("a")
        == target.attrs("a")
        == {"title": "three", "status": "closed", "own": True}
    )
    assert target.docs(where={"status": "closed"}) == ["a"]
    assert len(list(target.changes(attrs=True))) == 4


def test_a_label_arrives_with_its_history_and_all_that_it_named(source, target, direction):
    main = source.create("prompt", "v1")
    side = main.fork("side")
    source.label("prompt", "live", at=side.append(" on a branch"), author="ann")
    then = next(source.moves("prompt", "live")).time
    source.label("prompt", "live")
    side.delete()
    assert sync(direction, source, target)[0].created == 2
    source.label("prompt", "live", at=main.write("v2"))
    report, _ = sync(direction, source, target)
    assert (report.advanced, sync(direction, source, target)[0].unchanged) == (2, 2)
    target.set_retention(keep_last=1, undo_window=timedelta(0))
    target.gc()
    assert history(target) == history(source)
    assert target.checkout("prompt", "live", as_of=then).read() == "v1 on a branch"
    target.label("prompt", "live", at=history(source)[1][0])
    assert sync(direction, source, target)[0].unchanged == 2


def test_so_does_that_of_a_deleted_document(source, target):
    source.put("prompt", "v1")
    source.label("prompt", "live")
    source.delete("prompt")
    for _ in range(2):
        source.push(target)
    assert (target.docs(), target.checkout("prompt", "live").read()) == ([], "v1")


@pytest.mark.parametrize("later", ["source", "target"])
def test_one_that_moved_on_both_sides_is_refused_until_they_agree(source, target, later):
    one, two, three = (source.put("prompt", text) for text in "123")
    source.label("prompt", "live", at=one)
    source.push(target)
    for db in (target, source) if later == "source" else (source, target):
        db.label("prompt", "live", at=two.id if db is source else three.id)
    refused = [("live", "is a label that has moved on both sides")]
    assert refusals(lambda: source.push(target)) == refusals(lambda: source.pull(target)) == refused
    source.label("prompt", "live", at=three)
    source.push(target)
    source.label("prompt", "live", at=one)
    source.push(target)
    assert [move[0] for move in history(target)] == [one.id, three.id, three.id, one.id]


def test_a_label_does_not_take_the_place_of_a_tag(source, target):
    source.create("prompt", "")
    source.push(target)
    source.label("prompt", "live")
    target.branch("prompt").tag("live")
    assert refusals(lambda: source.push(target)) == [
        ("live", "is a label in the source and not in the target")
    ]


@pytest.mark.parametrize(
    "attrs", [("[", "{}"), ("{}", '{"k": "soon"}'), ('{"\\n": 1}', '{"\\n": 1}'), ("1", "1")]
)
def test_malformed_attributes_are_refused(source, target, attrs):
    source.put("a", "")
    source.set_attrs("a", {"k": 1})

    def forge(call, _):
        return ([Attrs("a", *attrs)],) if call == "merge_attrs" else None

    with pytest.raises(InvalidInputError):
        sync("push", source, target, before=forge)
    assert target.attrs("a") == {}


CHANGES = {
    "a commit": lambda source, _: source.append("a", "!"),
    "a new branch": lambda source, _: source.branch("a").fork("new", at="main~1"),
    "a deleted branch": lambda source, _: source.branch("a", "b1").delete(),
    "a purge": lambda source, _: source.delete("b", purge=True),
    "attributes": lambda source, _: source.set_attrs("b", {"n": 1}),
    "a label": lambda source, _: source.label("a", "live"),
    "a commit there": lambda _, target: target.append("a", "?"),
    "a reset there": lambda _, target: target.branch("a").reset("main~1"),
    "a deletion there": lambda _, target: target.delete("b"),
    "a purge there": lambda _, target: target.delete("b", purge=True),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_sync_from_a_bookmark_does_what_a_whole_one_would(
    source, target, tmp_path, monkeypatch, change
):
    monkeypatch.setattr(bookmarks, "MIN_REFS", 1)
    source.put("b", "b")
    source.create("a", "1").fork_many(["b1", "b2"])
    source.append("a", "2")
    source.push(target)
    CHANGES[change](source, target)
    with hropedb.connect(tmp_path / "whole") as whole:
        target.push(whole)
        report, link = sync("pull", source, target)
        assert astuple(report)[:3] == astuple(source.push(whole))[:3]
        assert contents(target) == contents(whole)
        assert target.attrs("b") == whole.attrs("b")
    assert ("heads" in link.calls) == ("purge" in change)
    assert "heads" not in sync("pull", source, target)[1].calls


def test_a_bookmark_is_not_used_for_a_copy_of_its_source(source, target, tmp_path, monkeypatch):
    monkeypatch.setattr(bookmarks, "MIN_REFS", 1)
    source.put("a", "")
    source.backup(tmp_path / "copy")
    source.put("b", "")
    source.push(target)
    with hropedb.connect(tmp_path / "copy") as copy:
        copy.put("c", "")
        copy.push(target)
    source.put("d", "")
    source.push(target)
    assert target.docs() == ["a", "b", "c", "d"]


def test_they_go_to_every_sort_of_store_and_come_back(source, db, target, monkeypatch):
    monkeypatch.setattr(bookmarks, "MIN_REFS", 1)
    for text in ("v1", "v2"):
        source.label("prompt", "live", at=source.put("prompt", text), author=text)
        source.set_attrs("prompt", {"title": text})
        source.push(db)
        target.pull(db)
    assert (history(target), target.attrs("prompt")) == (history(source), {"title": "v2"})

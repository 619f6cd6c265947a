import random
from datetime import UTC, datetime, timedelta

import pytest

from hropedb import InvalidInputError, NotFoundError, Retention

NOW = timedelta(0)


def history(db, doc, count):
    return [db.put(doc, random.Random(f"{doc} {n}").randbytes(2000)) for n in range(count)]


def readable(snapshots):
    def can_read(snapshot):
        try:
            return len(snapshot.read()) == snapshot.length
        except NotFoundError:
            return False

    return [number for number, snapshot in enumerate(snapshots) if can_read(snapshot)]


def test_with_no_rule_gc_drops_nothing(db):
    snapshots = history(db, "doc", 5)
    report = db.gc()
    assert (report.snapshots, report.nodes, readable(snapshots)) == (0, 0, [0, 1, 2, 3, 4])


def test_keep_last_spares_forks_and_tags_and_a_dry_run_says_the_same(db):
    snapshots, others = history(db, "runs/1", 10), history(db, "other", 4)
    main = db.branch("runs/1")
    main.tag("v1", at=snapshots[1])
    main.fork("old", at=snapshots[5])
    db.set_retention("runs/", keep_last=2)
    assert db.retention() == {"runs/": Retention(keep_last=2)}
    planned = db.gc(dry_run=True)
    assert len(readable(snapshots)) == 10
    assert db.gc() == planned
    assert (planned.snapshots, planned.freed_bytes >= 8000) == (4, True)
    assert (readable(snapshots), len(readable(others))) == ([0, 1, 4, 5, 8, 9], 4)
    assert list(main.log()) == [snapshots[9], snapshots[8]]
    assert main.head.parents == (snapshots[8].id,)
    assert len(list(db.snapshots("runs/1"))) == 6
    assert db.verify().problems == []
    db.set_retention("runs/")
    assert db.retention() == {}


def test_max_age_keeps_the_young_and_every_head(db):
    old, young = history(db, "old", 3), history(db, "young", 3)
    db.set_retention(max_age=NOW)
    db.set_retention("young", max_age=timedelta(hours=1), keep_last=1)
    db.gc()
    assert (readable(old), readable(young)) == ([2], [0, 1, 2])


def test_idle_branches_expire_and_can_be_restored_within_the_window(db):
    main = db.create("doc", "a")
    drafted = main.fork("draft").append("b")
    main.tag("v1")
    db.set_retention(max_idle=NOW)
    assert db.gc(dry_run=True).branches == db.gc().branches == 1
    assert (db.branches("doc"), db.tags("doc")) == (["main"], ["v1"])
    assert db.restore("doc", "draft") == drafted
    db.set_retention(max_idle=NOW, undo_window=NOW)
    assert db.gc(dry_run=True).snapshots == db.gc().snapshots == 1
    with pytest.raises(NotFoundError):
        db.restore("doc", "draft")


def test_past_the_undo_window_what_was_left_behind_goes(db):
    snapshots, deleted = history(db, "doc", 4), history(db, "deleted", 1)
    db.branch("doc").reset(snapshots[1])
    db.delete("deleted")
    db.set_retention(undo_window=NOW)
    assert db.gc().snapshots == 3
    assert (readable(snapshots), readable(deleted)) == ([0, 1], [])
    assert [move.action for move in db.changes()] == ["reset"]
    assert db.checkout("doc", as_of=snapshots[0].time) == snapshots[0]
    assert db.checkout("doc", as_of=datetime.now(UTC)) == snapshots[1]


def test_a_merge_whose_base_is_gone_is_an_error(db):
    main = db.create("doc", "a\n\nb\n")
    draft = main.fork("draft")
    main.replace("a", "A")
    draft.replace("b", "B")
    db.set_retention(keep_last=1)
    db.gc()
    with pytest.raises(NotFoundError, match="no merge base"):
        main.merge(draft)
    assert len(main.merge(draft, resolved="A\n\nB\n").parents) == 2


def test_stats_count_shared_content_once(db):
    data = random.Random(0).randbytes(100_000)
    db.create("a/1", data).tag("v1")
    db.create("a/2", data).fork("draft")
    db.put("b", b"12345")
    whole, part = db.stats(), db.stats("a/")
    assert (whole.documents, whole.branches, whole.tags, whole.snapshots) == (3, 4, 1, 3)
    assert (whole.logical_bytes, whole.unique_bytes) == (200_005, 100_005)
    assert whole.disk_bytes > 100_000
    assert (part.documents, part.logical_bytes, part.unique_bytes) == (2, 200_000, 100_000)


def test_compact_keeps_everything(db):
    snapshots = history(db, "doc", 3)
    db.compact()
    assert readable(snapshots) == [0, 1, 2]
    assert list(db.snapshots("doc")) == snapshots[::-1]
    report = db.verify()
    assert (report.snapshots, report.problems) == (3, [])


@pytest.mark.parametrize("rule", [{"keep_last": 0}, {"max_age": 5}, {"undo_window": timedelta(-1)}])
def test_a_bad_rule_is_refused(db, rule):
    with pytest.raises(InvalidInputError, match=next(iter(rule))):
        db.set_retention(**rule)

"""The walks over a document's history that tell what a sync has to send."""

from itertools import islice

from hropedb.storage.backend import Reader
from hropedb.storage.records import Document, Record
from hropedb.sync.peer import (
    DIVERGED,
    PAGE_ITEMS,
    UNPROVEN,
    AncestryQuestion,
    HistoryRange,
    bounded,
    whole_id,
)
from hropedb.versioning.ancestry import Walk, merge_bases
from hropedb.versioning.shortcuts import may_have_shortcuts, skip_back


def divergence(reader: Reader, question: AncestryQuestion) -> str | None:
    """None if `new` descends from `old`, and else the reason to refuse the move."""
    if not (doc := reader.document(question.doc)):
        return DIVERGED
    new, old = (reader.snapshot(doc, whole_id(each)) for each in (question.new, question.old))
    if new and old and merge_bases(reader, doc, new, old) == [old]:
        return None
    reason = DIVERGED
    for record in (walk := Walk(reader, doc, [question.new])):
        if question.old in (record.id, *record.parents):
            return None
        if record.time_us < question.old_time_us:
            break
        if any(parent not in walk for parent in record.parents):
            reason = UNPROVEN
    return reason


class RangeWalk:
    """Walks back from the wanted snapshots and the target's together, newest first."""

    def __init__(self, reader: Reader, doc: Document, missing: HistoryRange) -> None:
        self._reader, self._doc = reader, doc
        self._walk = Walk(
            reader, doc, map(whole_id, bounded(missing.wanted) + bounded(missing.had))
        )
        self._had = set(missing.had)
        self.wanted = {snapshot for snapshot in missing.wanted if snapshot in self._walk}

    def step(self) -> Record | None:
        """The next snapshot, if the target may lack it."""
        record = self._walk.pop()
        is_wanted, is_had = record.id in self.wanted, record.id in self._had
        parents = record.parents
        if not is_wanted and may_have_shortcuts(parents):
            newest_wanted_us = max(map(self._walk.time_of, self.wanted))
            parents = skip_back(self._reader, self._doc, record, newest_wanted_us).parents
        self._walk.add(parents)
        (self._had if is_had else self.wanted).update(p for p in parents if p in self._walk)
        self.wanted.discard(record.id)
        self._had.discard(record.id)
        return record if is_wanted else None

    def rest(self) -> HistoryRange:
        had = (snapshot for snapshot in self._had if snapshot in self._walk)
        return HistoryRange(self._doc.name, list(self.wanted), list(islice(had, PAGE_ITEMS)))

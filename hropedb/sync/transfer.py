"""A whole sync, from any peer to any other: which refs move, and which are refused."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from hropedb import limits
from hropedb.errors import (
    AccessError,
    CorruptionError,
    HropeError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
)
from hropedb.storage import pins
from hropedb.storage.records import now_us, snapshot_id
from hropedb.sync import bookmarks
from hropedb.sync.copying import SnapshotCopier, TransferStats
from hropedb.sync.labels import LabelRefusedError, sync_label
from hropedb.sync.peer import (
    PAGE_ITEMS,
    AncestryQuestion,
    Attrs,
    Bookmark,
    Head,
    HistoryRange,
    Label,
    LogPoint,
    Peer,
    SnapshotName,
    mismatch,
)
from hropedb.sync.report import Refusal, SyncReport
from hropedb.sync.sender import RECIPE_BYTES
from hropedb.sync.target_contents import TargetContents

_ATTEMPTS = 4
_ATTRS_PER_CALL = 32  # of the largest, so many fit in a message
_LOG_ENTRIES_PER_REF = 20  # cost about as much to read as one ref does to compare


class _Lease:
    """Stops one peer's gc from pruning the documents that are being synced."""

    def __init__(self, peer: Peer) -> None:
        self._peer, self.key = peer, os.urandom(16)
        self._docs: list[str] = []
        self._renewed_us = 0

    def hold(self, docs: list[str]) -> None:
        self._peer.hold(self.key, docs, False)
        self._docs, self._renewed_us = docs, now_us()

    def renew_if_due(self) -> None:
        if self._docs and now_us() - self._renewed_us > pins.LEASE_US // 8:
            self._peer.hold(self.key, self._docs, True)
            self._renewed_us = now_us()

    def release(self) -> None:
        if self._docs:
            with suppress(HropeError):  # then it lapses
                self.hold([])


class Transfer:
    """Goes a page of refs at a time. A page's refs move once all of its snapshots have landed."""

    def __init__(self, source: Peer, target: Peer, progress: Callable[[int, int], object]) -> None:
        self._source, self._target, self._progress = source, target, progress
        self._source_lease, self._target_lease = _Lease(source), _Lease(target)
        self._contents, self._stats = TargetContents(target), TransferStats(self._on_progress)
        self._counts = Counter[str]()
        self._refused: list[Refusal] = []

    def _on_progress(self, done_bytes: int, total_bytes: int) -> None:
        self._source_lease.renew_if_due()
        self._target_lease.renew_if_due()
        self._progress(done_bytes, total_bytes)

    def run(self, scope: str | list[str]) -> SyncReport:
        """After a failure the target's lease stays, so that gc leaves what landed for a retry."""
        try:
            self._sync_scope(scope)
        finally:
            self._source_lease.release()
        self._target_lease.release()
        counts, stats = self._counts, self._stats
        return SyncReport(
            counts["created"],
            counts["advanced"],
            counts["unchanged"],
            stats.snapshots,
            stats.sent_bytes,
            stats.reused_bytes,
            sorted(self._refused),
        )

    def _sync_scope(self, scope: str | list[str]) -> None:
        key, saved = b"", None
        if isinstance(scope, str) or len(scope) <= limits.SYNC_ITEMS.most:
            with _unless_release_1():
                source_key, source_end = self._source.log_end(scope)
                saved, target_end = self._target.bookmark(source_key)
                key = source_key
        if saved and (read_to := self._sync_moved(scope, saved)):
            source_end = read_to
        else:
            for heads in self._pages(scope):
                self._sync_page(heads, sorted({head.doc for head in heads}))
        ref_count = self._counts.total()
        if key and not self._refused and ref_count >= bookmarks.MIN_REFS:
            # Past this sync's own entries, unless another writer has undone something meanwhile.
            undone = self._target.moved_since(scope, target_end, bookmarks.MAX_LOG_ENTRIES, True)
            target_end = undone.end if undone and not undone.refs else target_end
            if (reached := Bookmark(source_end, target_end, ref_count)) != saved:
                with suppress(AccessError, UnavailableError):  # the sync itself is done
                    self._target.save_bookmark(key, reached)

    def _sync_moved(self, scope: str | list[str], saved: Bookmark) -> LogPoint | None:
        """Syncs what has moved since a bookmark, and returns how far the source's log was read.

        None, with nothing done, if the logs do not tell or a whole comparison is less work.
        """
        most = _LOG_ENTRIES_PER_REF * saved.ref_count
        moved = self._source.moved_since(scope, saved.source, most, False)
        undone = moved and self._target.moved_since(scope, saved.target, most, True)
        if not (moved and undone):
            return None
        refs = sorted({*moved.refs, *undone.refs})
        if not all(_is_within(doc, scope) for doc, _ in refs):
            raise CorruptionError("a store listed a document that was not asked for")
        for start in range(0, len(refs), PAGE_ITEMS):
            page = refs[start : start + PAGE_ITEMS]
            heads = self._source.find([(doc, name) for doc, name in page if name])
            docs = list({doc: None for doc, _ in page})
            self._sync_page([head for head in heads if head.snapshot and head.doc in docs], docs)
        unlisted = saved.ref_count + moved.added - self._counts.total() - len(self._refused)
        self._counts["unchanged"] += max(unlisted, 0)
        return moved.end

    def _pages(self, scope: str | list[str]) -> Iterator[list[Head]]:
        for start in range(0, 1 if isinstance(scope, str) else len(scope), PAGE_ITEMS):
            asked = scope if isinstance(scope, str) else scope[start : start + PAGE_ITEMS]
            after: tuple[str, str] | None = ("", "")
            while after:
                heads, after = self._source.heads(asked, after)
                if not all(_is_within(head.doc, asked) for head in heads):
                    raise CorruptionError("the source listed a document that was not asked for")
                yield heads

    def _sync_page(self, heads: list[Head], docs: list[str]) -> None:
        """Syncs those refs, and the attributes of those documents."""
        attrs, labels = _metadata(self._source, docs)
        self._sync_heads([head for head in heads if (head.doc, head.ref) not in labels])
        listed = [labels[head.doc, head.ref] for head in heads if (head.doc, head.ref) in labels]
        if not (attrs or listed):
            return
        their_attrs, their_labels = _metadata(self._target, docs)
        differing = sorted(set(attrs) - set(their_attrs))
        for start in range(0, len(differing), _ATTRS_PER_CALL):
            self._target.merge_attrs(differing[start : start + _ATTRS_PER_CALL])
        moved = [label for label in listed if their_labels.get(label[:2]) != label]
        self._counts["unchanged"] += len(listed) - len(moved)
        if moved:
            self._hold([label.doc for label in moved])
        for label in moved:
            self._sync_label(label, their_labels.get(label[:2]))

    def _sync_label(self, ours: Label, theirs: Label | None) -> None:
        copy = SnapshotCopier(self._source, self._target, self._contents, self._stats, {}).copy
        try:
            peers = self._source, self._target
            self._counts[sync_label(*peers, ours, theirs, copy, self._target_lease.key)] += 1
        except LabelRefusedError as refusal:
            self._refused.append(Refusal(ours.doc, ours.name, str(refusal)))

    def _hold(self, docs: list[str]) -> None:
        self._target_lease.hold(docs := list(set(docs)))
        with suppress(UnavailableError):  # a full disk must not stop a store from being copied
            self._source_lease.hold(docs)

    def _sync_heads(self, heads: list[Head]) -> None:
        theirs = self._target.find([(head.doc, head.ref) for head in heads])
        self._contents.note_heads(theirs)
        differing = [ours for ours, other in zip(heads, theirs, strict=True) if ours != other]
        self._counts["unchanged"] += len(heads) - len(differing)
        if not differing:
            return
        self._hold([head.doc for head in differing])
        in_step = [ours for ours, other in zip(heads, theirs, strict=True) if ours == other]
        neighbours = _neighbours(heads, set(in_step))
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                self._sync_refs([(h.doc, h.ref) for h in differing], in_step, neighbours)
                return
            except NotFoundError:  # something was deleted meanwhile, on one side or the other
                if not attempts_left:
                    raise
                self._contents, neighbours = TargetContents(self._target), {}

    def _sync_refs(
        self, refs: list[tuple[str, str]], in_step: list[Head], neighbours: dict[str, SnapshotName]
    ) -> None:
        """Looks the refs up again, now that the leases are held, and syncs them."""
        pairs = list(zip(self._source.find(refs), self._target.find(refs), strict=True))
        if any(
            (head.doc, head.ref) != ref
            for ref, pair in zip(refs, pairs, strict=True)
            for head in pair
        ):
            raise CorruptionError("a store answered for other branches than were asked for")
        pairs = [(ours, theirs) for ours, theirs in pairs if ours.snapshot]
        moving, behind, refused = self._classify(pairs)
        if moving:
            had = [*in_step, *behind, *(theirs for _, theirs in pairs)]
            ranges = self._missing_ranges(moving, had, {(r.doc, r.ref) for r in refused})
            copier = SnapshotCopier(
                self._source, self._target, self._contents, self._stats, neighbours
            )
            copier.copy(ranges)
            heads = [ours for ours, _ in moving]
            faults = self._target.move(self._target_lease.key, heads, list(copier.backfilled))
            for (ours, theirs), fault in zip(moving, faults, strict=True):
                if fault:
                    refused.append(Refusal(ours.doc, ours.ref, fault))
                else:
                    self._counts["advanced" if theirs.snapshot else "created"] += 1
        self._counts["unchanged"] += len(behind)
        self._refused += refused

    def _classify(
        self, pairs: list[tuple[Head, Head]]
    ) -> tuple[list[tuple[Head, Head]], list[Head], list[Refusal]]:
        """The refs to move, those whose snapshot the target's ref reaches, and the others."""
        moving, behind, refused, unsure = [], [], [], []
        for ours, theirs in pairs:
            if fault := mismatch(ours, theirs):
                refused.append(Refusal(ours.doc, ours.ref, fault))
            elif theirs.snapshot is None:
                moving.append((ours, theirs))
            elif ours.time_us > theirs.time_us:
                unsure.append((self._source, ours, theirs))
            else:
                unsure.append((self._target, theirs, ours))
        for peer in (self._source, self._target):
            cases = [(newer, older) for asked, newer, older in unsure if asked is peer]
            questions = [
                AncestryQuestion(
                    newer.doc, newer.origin.snapshot, older.origin.snapshot, older.time_us
                )
                for newer, older in cases
            ]
            answers = peer.divergence(questions) if questions else []
            for (newer, older), fault in zip(cases, answers, strict=True):
                if fault:
                    refused.append(Refusal(newer.doc, newer.ref, fault))
                elif peer is self._source:
                    moving.append((newer, older))
                else:
                    behind.append(older)
        return moving, behind, refused

    def _missing_ranges(
        self, moving: list[tuple[Head, Head]], had: list[Head], diverged: set[tuple[str, str]]
    ) -> list[HistoryRange]:
        """The history to copy. Only what a ref of the target reaches is sure to be whole there."""
        wanted, known = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        for ours, _ in moving:
            wanted[ours.doc].add(ours.origin.snapshot)
        forked = {ours.doc for ours, theirs in moving if theirs.kind and not theirs.snapshot}
        if forked:
            had = had + self._target.find([(doc, "main") for doc in forked])
        for head in had:
            if head.snapshot:
                known[head.doc].add(head.snapshot)
        # The source has not heard of a diverged head, but may know its recent ancestors.
        if unknown_there := [h for h in had if h.doc in forked and (h.doc, h.ref) in diverged]:
            recent = [HistoryRange(head.doc, [head.origin.snapshot], []) for head in unknown_there]
            for entry in self._target.history(recent)[0]:
                known[entry.doc].add(snapshot_id(*entry))
        return [HistoryRange(doc, list(wanted[doc]), list(known[doc])) for doc in sorted(wanted)]


@contextmanager
def _unless_release_1() -> Iterator[None]:
    """Leaves its block at a call that the peer does not have."""
    try:
        yield
    except InvalidInputError as error:
        if "sync protocol has no call" not in str(error):
            raise


def _metadata(peer: Peer, docs: list[str]) -> tuple[list[Attrs], dict[tuple[str, str], Label]]:
    attrs, labels, asked = list[Attrs](), list[Label](), set(docs)
    with _unless_release_1():
        while docs:
            found = peer.metadata(docs)
            attrs, labels = attrs + found.attrs, labels + found.labels
            docs = docs[max(found.doc_count, 1) :]
    if not asked.issuperset(item[0] for item in (*attrs, *labels)):
        raise CorruptionError("a store described a document that was not asked about")
    return attrs, {(label.doc, label.name): label for label in labels}


def _is_within(doc: str, scope: str | list[str]) -> bool:
    return doc.startswith(scope) if isinstance(scope, str) else doc in scope


def _neighbours(heads: list[Head], in_step: set[Head]) -> dict[str, SnapshotName]:
    """For each document, a small head in both stores whose name is near: it may begin alike."""
    usable = {head for head in in_step if head.size_bytes <= RECIPE_BYTES}
    nearest = next((head for head in heads if head in usable), None)
    neighbours = {}
    for head in heads if nearest else ():
        nearest = head if head in usable else nearest
        neighbours[head.doc] = (nearest or head).origin
    return neighbours

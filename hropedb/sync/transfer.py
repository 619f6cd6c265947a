"""A whole sync, from any peer to any other: which refs move, and which are refused."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

from hropedb.errors import CorruptionError, HropeError, NotFoundError, UnavailableError
from hropedb.storage import pins
from hropedb.storage.records import now_us, snapshot_id
from hropedb.sync.holdings import Holdings
from hropedb.sync.peer import (
    PAGE_ITEMS,
    Descent,
    Gap,
    Head,
    Origin,
    Peer,
    mismatch,
)
from hropedb.sync.report import Refusal, SyncReport
from hropedb.sync.sender import RECIPE_BYTES
from hropedb.sync.shipping import Shipment, Tally

_ATTEMPTS = 4


class _Lease:
    """Keeps gc on one peer from the documents in hand."""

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
        self._holdings, self._tally = Holdings(target), Tally(self._on_progress)
        self._counts = Counter[str]()
        self._refused: list[Refusal] = []

    def _on_progress(self, done_bytes: int, total_bytes: int) -> None:
        self._source_lease.renew_if_due()
        self._target_lease.renew_if_due()
        self._progress(done_bytes, total_bytes)

    def run(self, scope: str | list[str]) -> SyncReport:
        """After a failure the target's lease stays, so that gc leaves what landed for a retry."""
        try:
            for heads in self._pages(scope):
                self._sync_page(heads)
        finally:
            self._source_lease.release()
        self._target_lease.release()
        counts, tally = self._counts, self._tally
        return SyncReport(
            counts["created"],
            counts["advanced"],
            counts["unchanged"],
            tally.snapshots,
            tally.sent_bytes,
            tally.reused_bytes,
            sorted(self._refused),
        )

    def _pages(self, scope: str | list[str]) -> Iterator[list[Head]]:
        for start in range(0, 1 if isinstance(scope, str) else len(scope), PAGE_ITEMS):
            asked = scope if isinstance(scope, str) else scope[start : start + PAGE_ITEMS]
            after: tuple[str, str] | None = ("", "")
            while after:
                heads, after = self._source.heads(asked, after)
                if not all(_is_within(head.doc, asked) for head in heads):
                    raise CorruptionError("the source listed a document that was not asked for")
                yield heads

    def _sync_page(self, heads: list[Head]) -> None:
        theirs = self._target.find([(head.doc, head.ref) for head in heads])
        self._holdings.note_heads(theirs)
        differing = [ours for ours, other in zip(heads, theirs, strict=True) if ours != other]
        self._counts["unchanged"] += len(heads) - len(differing)
        if not differing:
            return
        docs = list({head.doc for head in differing})
        self._target_lease.hold(docs)
        with suppress(UnavailableError):  # a full disk must not stop a store from being copied
            self._source_lease.hold(docs)
        in_step = [ours for ours, other in zip(heads, theirs, strict=True) if ours == other]
        neighbours = _neighbours(heads, set(in_step))
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                self._sync_refs([(h.doc, h.ref) for h in differing], in_step, neighbours)
                return
            except NotFoundError:  # something was deleted meanwhile, on one side or the other
                if not attempts_left:
                    raise
                self._holdings, neighbours = Holdings(self._target), {}

    def _sync_refs(
        self, refs: list[tuple[str, str]], in_step: list[Head], neighbours: dict[str, Origin]
    ) -> None:
        """Looks the refs up again, now that gc is held off."""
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
            gaps = self._gaps(moving, had, {(r.doc, r.ref) for r in refused})
            shipment = Shipment(self._source, self._target, self._holdings, self._tally, neighbours)
            shipment.ship(gaps)
            heads = [ours for ours, _ in moving]
            faults = self._target.move(self._target_lease.key, heads, list(shipment.backfilled))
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
                Descent(newer.doc, newer.origin.snapshot, older.origin.snapshot, older.time_us)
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

    def _gaps(
        self, moving: list[tuple[Head, Head]], had: list[Head], diverged: set[tuple[str, str]]
    ) -> list[Gap]:
        """Only what a ref of the target reaches counts as had: the rest may have lost ancestors."""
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
        if unheard := [h for h in had if h.doc in forked and (h.doc, h.ref) in diverged]:
            recent = [Gap(head.doc, [head.origin.snapshot], []) for head in unheard]
            for entry in self._target.history(recent)[0]:
                known[entry.doc].add(snapshot_id(*entry))
        return [Gap(doc, list(wanted[doc]), list(known[doc])) for doc in sorted(wanted)]


def _is_within(doc: str, scope: str | list[str]) -> bool:
    return doc.startswith(scope) if isinstance(scope, str) else doc in scope


def _neighbours(heads: list[Head], in_step: set[Head]) -> dict[str, Origin]:
    """For each document, a small head in both stores whose name is near: it may begin alike."""
    usable = {head for head in in_step if head.size_bytes <= RECIPE_BYTES}
    nearest = next((head for head in heads if head in usable), None)
    neighbours = {}
    for head in heads if nearest else ():
        nearest = head if head in usable else nearest
        neighbours[head.doc] = (nearest or head).origin
    return neighbours

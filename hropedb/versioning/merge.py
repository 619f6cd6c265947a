"""Three-way merge, by line or token. Changes that overlap or touch conflict, unless they agree."""

from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from typing import Any

from hropedb.errors import Conflict, MergeConflictError
from hropedb.rope.content import decode, mixed_kinds
from hropedb.rope.tree import Builder, RopeTree
from hropedb.storage.records import Document, Record
from hropedb.versioning.ancestry import Walk, merge_bases
from hropedb.versioning.diff import merge_hunks
from hropedb.versioning.patching import apply_isolated_hunks
from hropedb.versioning.three_way import ContentRange, ThreeWayHunk, three_way_hunks, unit_of
from hropedb.versioning.view import View

_MAX_BASE_MERGES = 128
_FAR_AHEAD_SNAPSHOTS = 24
_DISPUTED_LINE = b"(the merge bases disagree here)\n"
_DISPUTED_TOKEN = b"\xff\xff\xff\xff"


def merge_snapshots(
    view: View,
    doc: Document,
    bases: list[Record],
    ours: Record,
    theirs: Record,
    admit_report: Callable[[int], None],
) -> RopeTree:
    """`admit_report` is given the bytes of a conflict's report, unread, and may refuse them."""
    our_tree = view.tree(ours)
    base = Ancestry(view, doc, _merged_bases).as_one(bases, [ours], theirs)
    their_tree, is_far_ahead = view.tree(theirs), _is_far_ahead(view, doc, ours, bases)
    if is_far_ahead and (patched := apply_isolated_hunks(base, our_tree, their_tree)) is not None:
        return patched
    sides = f"the two sides of the merge of {doc.name!r}"
    return _merged(base, our_tree, their_tree, sides, (ours.id, theirs.id), admit_report)


def revert_snapshot(
    view: View, doc: Document, head: Record, undone: Record, admit_report: Callable[[int], None]
) -> RopeTree:
    """A merge whose base is the undone snapshot, and whose other side is what came before it."""
    if undone.kind != head.kind:
        raise mixed_kinds(head.kind, undone.kind)
    parent = undone.parents[0] if undone.parents else ""
    before = view.tree(view.find(doc, parent)) if parent else RopeTree.build(head.kind, b"")
    sides = f"undoing {undone.id[:12]} and later changes to {doc.name!r}"
    contents = view.tree(undone), view.tree(head), before
    return _merged(*contents, sides, (head.id, parent), admit_report)


def _merged(
    base: RopeTree,
    our_tree: RopeTree,
    their_tree: RopeTree,
    sides: str,
    ids: tuple[str, str],
    admit_report: Callable[[int], None],
) -> RopeTree:
    pieces = list(merged_pieces(base, our_tree, their_tree))
    if not (count := sum(isinstance(piece, ThreeWayHunk) for piece in pieces)):
        return join_pieces(our_tree, pieces)
    regions = conflict_regions(our_tree, pieces, admit_report)
    first = next(region.line for region in regions if isinstance(region, Conflict))
    where = f"token {first}" if our_tree.kind == "tokens" else f"line {first + 1}"
    places = f"at {where}" if count == 1 else f"in {count:,} places, first at {where}"
    raise MergeConflictError(f"{sides} conflict {places}", regions, *ids)


def _is_far_ahead(view: View, doc: Document, ours: Record, bases: list[Record]) -> bool:
    """Whether ours has so many snapshots since the one base that its diff may well be long."""
    for _ in range(_FAR_AHEAD_SNAPSHOTS):
        parent = view.reader.snapshot(doc, ours.parents[0]) if ours.parents else None
        if not parent or parent.time_us < bases[0].time_us:
            return False
        ours = parent
    return len(bases) == 1


def merged_pieces(
    base: RopeTree, ours: RopeTree, theirs: RopeTree
) -> Iterator[ContentRange | ThreeWayHunk]:
    """The result in order, with a `ThreeWayHunk` for each conflict."""
    done_bytes = 0
    for hunk in three_way_hunks(base, ours, theirs):
        if (outcome := hunk.outcome()) is not hunk.ours:
            yield ContentRange(ours, done_bytes, hunk.ours.start_bytes)
            yield outcome or hunk
            done_bytes = hunk.ours.stop_bytes
    yield ContentRange(ours, done_bytes, ours.size_bytes)


def _disagreements(one: RopeTree, other: RopeTree) -> Iterator[ContentRange | ThreeWayHunk]:
    """Merges two trees that have no base: every difference is a conflict."""
    done_bytes = 0
    for hunk in merge_hunks(one, other):
        yield ContentRange(one, done_bytes, hunk.a_start)
        yield ThreeWayHunk(
            ContentRange(one, 0, 0), ContentRange(one, *hunk[:2]), ContentRange(other, *hunk[2:])
        )
        done_bytes = hunk.a_stop
    yield ContentRange(one, done_bytes, one.size_bytes)


def join_pieces(like: RopeTree, pieces: Iterable[ContentRange | ThreeWayHunk]) -> RopeTree:
    """Joins the pieces, with a marker that no real content has in place of each conflict."""
    builder = Builder(like.kind)
    for piece in pieces:
        if isinstance(piece, ContentRange):
            builder.feed(*piece)
        else:
            builder.write(_DISPUTED_LINE if unit_of(like) else _DISPUTED_TOKEN)
    return builder.finish()


def conflict_regions(
    ours: RopeTree, pieces: list[ContentRange | ThreeWayHunk], admit: Callable[[int], None]
) -> list[Any]:
    parts = [
        part for piece in pieces for part in (piece if isinstance(piece, ThreeWayHunk) else [piece])
    ]
    admit(sum(part.size_bytes for part in parts))
    regions, clean = [], bytearray()
    for piece in pieces:
        if isinstance(piece, ContentRange):
            clean += piece.read()
            continue
        line = ours.rank(piece.ours.start_bytes, unit_of(ours))
        sides = (decode(part.read(), ours.kind) for part in piece)
        regions += [decode(clean, ours.kind), Conflict(line, *sides)]
        clean.clear()
    return list(filter(None, [*regions, decode(clean, ours.kind)]))


def _merged_bases(older: RopeTree | None, one: RopeTree, other: RopeTree) -> RopeTree:
    pieces = merged_pieces(older, one, other) if older else _disagreements(one, other)
    return join_pieces(other, pieces)


class Ancestry:
    """After criss-cross merges there are several bases, and these are merged into one first.

    Wherever that is in doubt, the base gets a mark. Both sides have then changed that place, so
    they conflict there unless they agree.
    """

    def __init__(self, view: View, doc: Document, merge: Callable[..., RopeTree]) -> None:
        """`merge` takes the base of two bases, or None, and then the two."""
        self._view, self._doc, self._merge = view, doc, merge
        self._merges_left = _MAX_BASE_MERGES

    def as_one(self, bases: list[Record], ours: list[Record], theirs: Record) -> RopeTree:
        """One tree for all the bases. `ours` are snapshots whose merge would be our side."""
        if len(bases) > 1 and (agreed := self._joins(bases, ours) & self._joins(bases, [theirs])):
            return self._view.source.load(bytes.fromhex(min(agreed)))
        merged = self._view.tree(bases[0])
        for count, base in enumerate(bases[1:], 1):
            self._merges_left -= 1
            tree, done = self._view.tree(base), bases[:count]
            if self._merges_left >= 0 and (older := self._common(done, base)):
                merged = self._merge(self.as_one(older, done, base), merged, tree)
            else:
                merged = self._merge(None, merged, tree)
        return merged

    def _joins(self, bases: list[Record], heads: list[Record]) -> set[str]:
        """The fingerprints of merges of exactly these bases among the heads' ancestors."""
        ids, newest_us = {base.id for base in bases}, max(base.time_us for base in bases)
        walk = Walk(self._view.reader, self._doc, [head.id for head in heads])
        since = takewhile(lambda record: record.time_us > newest_us, walk)
        return {record.fingerprint for record in since if set(record.parents) == ids}

    def _bases(self, one: Record, other: Record) -> list[Record]:
        return merge_bases(self._view.reader, self._doc, one, other)

    def _common(self, merged: list[Record], base: Record) -> list[Record]:
        """The merge bases of `base` and a merge of the others."""
        found = list(dict.fromkeys(older for one in merged for older in self._bases(one, base)))
        return [
            one
            for one in found
            if not any(self._bases(one, other) == [one] for other in found if other != one)
        ]

"""Three-way merge, by line or token. Changes that overlap or touch conflict, unless they agree."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from hropedb.errors import Conflict, MergeConflictError
from hropedb.rope.content import decode
from hropedb.rope.tree import Builder, Tree
from hropedb.storage.records import Document, Record
from hropedb.versioning.alignment import Hunk
from hropedb.versioning.diff import as_late_as_possible, item_hunks, line_hunks
from hropedb.versioning.view import View, Walk, merge_bases

_MAX_BASE_MERGES = 128
_DISPUTED_LINE = b"(the merge bases disagree here)\n"
_DISPUTED_TOKEN = b"\xff\xff\xff\xff"


class _Part(NamedTuple):
    tree: Tree
    start_bytes: int
    stop_bytes: int

    @property
    def size_bytes(self) -> int:
        return self.stop_bytes - self.start_bytes

    def equals(self, other: "_Part") -> bool:
        return self.size_bytes == other.size_bytes and self._root() == other._root()

    def _root(self) -> bytes:
        return self.tree.slice(self.start_bytes, self.stop_bytes).fingerprint

    def read(self) -> bytes:
        return self.tree.read(self.start_bytes, self.stop_bytes)


class _Clash(NamedTuple):
    base: _Part
    ours: _Part
    theirs: _Part


def merge_snapshots(
    view: View,
    doc: Document,
    bases: list[Record],
    ours: Record,
    theirs: Record,
    admit_report: Callable[[int], None],
) -> Tree:
    """`admit_report` is given the bytes of a conflict's report, unread, and may refuse them."""
    our_tree = view.tree(ours)
    base = _Ancestry(view, doc).as_one(bases, [ours], theirs)
    pieces = list(_merge(base, our_tree, view.tree(theirs)))
    if not (count := sum(isinstance(piece, _Clash) for piece in pieces)):
        return _build(our_tree, pieces)
    regions = _regions(our_tree, pieces, admit_report)
    first = next(region.line for region in regions if isinstance(region, Conflict))
    where = f"token {first}" if ours.kind == "tokens" else f"line {first + 1}"
    places = f"at {where}" if count == 1 else f"in {count:,} places, first at {where}"
    message = f"the two sides of the merge of {doc.name!r} conflict {places}"
    raise MergeConflictError(message, regions, ours.id, theirs.id)


def _unit(tree: Tree) -> str | None:
    return None if tree.kind == "tokens" else "line"


def _changes(base: Tree, side: Tree) -> list[Hunk]:
    unit = _unit(base)
    return as_late_as_possible(base, side, (line_hunks if unit else item_hunks)(base, side), unit)


def _contested(ours: list[Hunk], theirs: list[Hunk]) -> Iterator[tuple[Hunk, Hunk]]:
    """Runs of changes that touch in the base, each as one hunk of ours and one of theirs."""
    changes = list(heapq.merge(((h, 0) for h in ours), ((h, 1) for h in theirs)))[::-1]
    growth = [0, 0]
    while changes:
        start = stop = changes[-1][0].a_start
        before = growth[:]
        while changes and changes[-1][0].a_start <= stop:
            hunk, side = changes.pop()
            stop, growth[side] = max(stop, hunk.a_stop), hunk.b_stop - hunk.a_stop
        yield (
            Hunk(start, stop, start + before[0], stop + growth[0]),
            Hunk(start, stop, start + before[1], stop + growth[1]),
        )


def _merge(base: Tree, ours: Tree, theirs: Tree) -> Iterator[_Part | _Clash]:
    """Ours, but for the places in which theirs has something new."""
    done_bytes = 0
    for our, their in _contested(_changes(base, ours), _changes(base, theirs)):
        sides = _Clash(_Part(base, *our[:2]), _Part(ours, *our[2:]), _Part(theirs, *their[2:]))
        if not (sides.theirs.equals(sides.base) or sides.theirs.equals(sides.ours)):
            yield _Part(ours, done_bytes, our.b_start)
            yield sides.theirs if sides.ours.equals(sides.base) else sides
            done_bytes = our.b_stop
    yield _Part(ours, done_bytes, ours.size_bytes)


def _disagreements(one: Tree, other: Tree) -> Iterator[_Part | _Clash]:
    """A merge that has no base to go by."""
    done_bytes = 0
    for hunk in _changes(one, other):
        yield _Part(one, done_bytes, hunk.a_start)
        yield _Clash(_Part(one, 0, 0), _Part(one, *hunk[:2]), _Part(other, *hunk[2:]))
        done_bytes = hunk.a_stop
    yield _Part(one, done_bytes, one.size_bytes)


def _build(like: Tree, pieces: Iterable[_Part | _Clash]) -> Tree:
    """A clash becomes a mark that no real content has."""
    builder = Builder(like.kind)
    for piece in pieces:
        if isinstance(piece, _Part):
            builder.feed(*piece)
        else:
            builder.write(_DISPUTED_LINE if _unit(like) else _DISPUTED_TOKEN)
    return builder.finish()


def _regions(ours: Tree, pieces: list[_Part | _Clash], admit: Callable[[int], None]) -> list[Any]:
    parts = [part for piece in pieces for part in (piece if isinstance(piece, _Clash) else [piece])]
    admit(sum(part.size_bytes for part in parts))
    regions, clean = [], bytearray()
    for piece in pieces:
        if isinstance(piece, _Part):
            clean += piece.read()
            continue
        line = ours.rank(piece.ours.start_bytes, _unit(ours))
        sides = (decode(part.read(), ours.kind) for part in piece)
        regions += [decode(clean, ours.kind), Conflict(line, *sides)]
        clean.clear()
    return list(filter(None, [*regions, decode(clean, ours.kind)]))


class _Ancestry:
    """After criss-cross merges there are several bases, and these are merged into one first.

    Wherever that is in doubt, the base gets a mark. Both sides have then changed that place, so
    they conflict there unless they agree.
    """

    def __init__(self, view: View, doc: Document) -> None:
        self._view, self._doc = view, doc
        self._merges_left = _MAX_BASE_MERGES

    def as_one(self, bases: list[Record], ours: list[Record], theirs: Record) -> Tree:
        """`ours` are snapshots that stand for their merge."""
        if len(bases) > 1 and (agreed := self._joins(bases, ours) & self._joins(bases, [theirs])):
            return self._view.source.load(bytes.fromhex(min(agreed)))
        merged = self._view.tree(bases[0])
        for count, base in enumerate(bases[1:], 1):
            self._merges_left -= 1
            tree, done = self._view.tree(base), bases[:count]
            if self._merges_left >= 0 and (older := self._common(done, base)):
                merged = _build(tree, _merge(self.as_one(older, done, base), merged, tree))
            else:
                merged = _build(tree, _disagreements(merged, tree))
        return merged

    def _joins(self, bases: list[Record], heads: list[Record]) -> set[str]:
        """The contents of the heads' own merges of the bases. One that both sides have serves."""
        ids, newest_us = {base.id for base in bases}, max(base.time_us for base in bases)
        walk = Walk(self._view.reader, self._doc, [head.id for head in heads])
        since = takewhile(lambda record: record.time_us > newest_us, walk)
        return {record.fingerprint for record in since if set(record.parents) == ids}

    def _bases(self, one: Record, other: Record) -> list[Record]:
        return merge_bases(self._view.reader, self._doc, one.id, other.id)

    def _common(self, merged: list[Record], base: Record) -> list[Record]:
        """The merge bases of `base` and a merge of the others."""
        found = list(dict.fromkeys(older for one in merged for older in self._bases(one, base)))
        return [
            one
            for one in found
            if not any(self._bases(one, other) == [one] for other in found if other != one)
        ]

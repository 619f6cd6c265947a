"""Merging a small change into a side that is far ahead, without a diff of that side.

Each of their hunks is taken with the line before it and the line after it, and with more lines
before if that is needed to include one that occurs only once. If ours still has each such stretch,
once and in the same order, then it has left them alone, and the hunks are applied there.
"""

from hropedb.rope.tree import Builder, RopeTree
from hropedb.versioning.alignment import Hunk
from hropedb.versioning.diff import merge_hunks
from hropedb.versioning.regions import FLAT_BYTES

_MAX_HUNKS = 16
_MAX_LINES = 8  # that are tried for one that occurs only once


def apply_isolated_hunks(base: RopeTree, ours: RopeTree, theirs: RopeTree) -> RopeTree | None:
    """The merge, or None if it takes a three-way diff to tell."""
    if base.kind == "tokens" or max(base.size_bytes, ours.size_bytes) > FLAT_BYTES:
        return None
    if len(hunks := merge_hunks(base, theirs)) > _MAX_HUNKS:
        return None
    # Between LFs, every line can be searched for whole. The NUL marks the end.
    old, new = (b"\n%b\0\n" % tree.read(0, tree.size_bytes) for tree in (base, ours))
    builder, done_bytes = Builder(ours.kind), 0
    for hunk in hunks:
        shift = _shift(old, new, hunk)
        if shift is None or hunk.a_start + shift < done_bytes:
            return None
        builder.feed(ours, done_bytes, hunk.a_start + shift).feed(theirs, hunk.b_start, hunk.b_stop)
        done_bytes = hunk.a_stop + shift
    return builder.feed(ours, done_bytes, last=True).finish()


def _only_place(text: bytes, part: bytes) -> int | None:
    first = text.find(part)
    return first if first >= 0 and text.find(part, first + 1) < 0 else None


def _shift(old: bytes, new: bytes, hunk: Hunk) -> int | None:
    """How much further on the hunk is in `new`. A line's offset is that of the LF before it."""
    start = max(old.rfind(b"\n", 0, hunk.a_start), 0)
    stop = old.find(b"\n", hunk.a_stop + 1)
    line_stop = old.find(b"\n", hunk.a_start + 1) if hunk.a_size else hunk.a_start
    for _ in range(_MAX_LINES):
        if (line_start := old.rfind(b"\n", 0, line_stop)) < 0:
            return None
        line, line_stop = old[line_start : line_stop + 1], line_start
        if _only_place(old, line) is not None:
            found = _only_place(new, line)
            start = min(start, line_start)
            if found is None or (shift := found - line_start) + start < 0:
                return None
            is_intact = new.startswith(old[start : stop + 1], start + shift)
            return shift if is_intact and (hunk.a_start or not shift) else None
    return None

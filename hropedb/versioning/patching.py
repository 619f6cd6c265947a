"""Merging a small change into a side that is far ahead, without a diff of that side.

Each of their hunks is found in ours by a line that occurs once in both: the hunk's first line, or
one shortly before it. If ours has the same lines from there through the hunk, and the same line on
either side, repeated as often, then it has left that place alone, and the hunk is applied there.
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
    line_stop = old.find(b"\n", hunk.a_start + 1) if hunk.a_size else hunk.a_start
    for _ in range(_MAX_LINES):
        if (line_start := old.rfind(b"\n", 0, line_stop)) < 0:
            return None
        line, line_stop = old[line_start : line_stop + 1], line_start
        if _only_place(old, line) is not None:
            if (found := _only_place(new, line)) is None:
                return None
            start, shift = min(line_start, hunk.a_start), found - line_start
            stop = old.find(b"\n", hunk.a_stop)
            if start + shift < 0 or not new.startswith(old[start : stop + 1], start + shift):
                return None
            is_intact = _context(old, start, stop) == _context(new, start + shift, stop + shift)
            return shift if is_intact else None
    return None


def _context(text: bytes, start: int, stop: int) -> tuple[bytes, bytes]:
    """The line before a stretch and the line after it, each with all its adjacent repeats."""
    first, last = start, stop
    before = text[text.rfind(b"\n", 0, start) : start] if start else b""
    while before and text.endswith(before, 0, first):
        first -= len(before)
    after = text[stop + 1 : text.find(b"\n", stop + 1) + 1]
    while after and text.startswith(after, last + 1):
        last += len(after)
    return text[first:start], text[stop:last]

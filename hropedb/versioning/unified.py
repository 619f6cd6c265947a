"""Unified diffs, as `patch` and `git apply` read them. Tokens count as one a line."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import NamedTuple

from hropedb import limits
from hropedb.protocol.checks import check_count
from hropedb.protocol.service import At
from hropedb.rope.content import decode
from hropedb.rope.tree import RopeTree
from hropedb.versioning.diff import diff
from hropedb.versioning.view import View


class _Change(NamedTuple):
    old_start: int
    old_stop: int
    new_start: int
    new_lines: list[bytes]


def unified_diff(view: View, a: At, b: At, context: int, limit: limits.Limit) -> str | bytes:
    """Bytes for content of that kind, and else text. It is empty if the two are equal."""
    old, new = view.resolve(a), view.resolve(b)
    lines, size_bytes = [], 0
    for line in hunk_lines(view.tree(old), view.tree(new), check_count(context, "context"), limit):
        limit.check(size_bytes := size_bytes + len(line))
        lines.append(line)
    header = f"--- a/{old.doc}\t{old.id[:12]}\n+++ b/{new.doc}\t{new.id[:12]}\n".encode()
    whole = header + b"".join(lines) if lines else b""
    return whole if old.kind == "bytes" else whole.decode()


def _lines(content: str | bytes | Iterable[int]) -> list[bytes]:
    if isinstance(content, str | bytes):
        return BytesIO(content.encode() if isinstance(content, str) else content).readlines()
    return [b"%d\n" % token for token in content]


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        if line.endswith(b"\n"):
            yield mark + line
        else:
            yield from (mark + line + b"\n", b"\\ No newline at end of file\n")


def _range(start: int, count: int) -> bytes:
    return b"%d" % (start + 1) if count == 1 else b"%d,%d" % (start + bool(count), count)


def hunk_lines(old: RopeTree, new: RopeTree, context: int, limit: limits.Limit) -> Iterator[bytes]:
    """The lines of the hunks. Only the changes and their context are read."""
    unit = None if old.kind == "tokens" else "line"
    hunks: list[list[_Change]] = []
    growth = 0
    for offset, delete, insert in diff(old, new, unit, limit):
        change = _Change(offset - growth, offset - growth + delete, offset, _lines(insert))
        growth += len(change.new_lines) - delete
        if not hunks or change.old_start - hunks[-1][-1].old_stop > 2 * context:
            hunks.append([])
        hunks[-1].append(change)
    for changes in hunks:
        start = max(changes[0].old_start - context, 0)
        stop = min(changes[-1].old_stop + context, old.measure(unit))
        first, last = old.byte_range(start, stop, unit)
        limit.check(last - first)
        lines = _lines(decode(old.read(first, last), old.kind))
        new_start = changes[0].new_start - (changes[0].old_start - start)
        new_count = len(lines) + sum(len(c.new_lines) + c.old_start - c.old_stop for c in changes)
        yield b"@@ -%b +%b @@\n" % (_range(start, len(lines)), _range(new_start, new_count))
        done = 0
        for change in changes:
            yield from _marked(b" ", lines[done : change.old_start - start])
            done = change.old_stop - start
            yield from _marked(b"-", lines[change.old_start - start : done])
            yield from _marked(b"+", change.new_lines)
        yield from _marked(b" ", lines[done:])

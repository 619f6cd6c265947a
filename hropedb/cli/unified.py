"""Unified diffs, as `patch` and `git apply` read them. Tokens count as one a line."""

from collections.abc import Iterator
from io import BytesIO
from typing import NamedTuple

from hropedb import Database, Snapshot
from hropedb.cli.output import printable
from hropedb.cli.snapshots import as_bytes, short

_COLOURS = {b"@": b"36", b"-": b"31", b"+": b"32"}


class _Change(NamedTuple):
    old_start: int
    old_stop: int
    new_start: int
    new_lines: list[bytes]


def _lines(content: str | bytes | list[int]) -> list[bytes]:
    return BytesIO(as_bytes(content)).readlines()


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        if line.endswith(b"\n"):
            yield mark + line
        else:
            yield from (mark + line + b"\n", b"\\ No newline at end of file\n")


def _range(start: int, count: int) -> bytes:
    return b"%d" % (start + 1) if count == 1 else b"%d,%d" % (start + bool(count), count)


def unified_diff(db: Database, old: Snapshot, new: Snapshot, context: int) -> Iterator[bytes]:
    """Its lines. Only the changes and their context are read."""
    is_tokens = old.kind == "tokens"
    length = old.length if is_tokens else old.measure("line")

    def old_lines(start: int, stop: int) -> list[bytes]:
        return _lines(old.read(start, stop, unit=None if is_tokens else "line"))

    hunks: list[list[_Change]] = []
    growth = 0
    for offset, delete, insert in db.diff(old, new, unit=None if is_tokens else "line"):
        change = _Change(offset - growth, offset - growth + delete, offset, _lines(insert))
        growth += len(change.new_lines) - delete
        if not hunks or change.old_start - hunks[-1][-1].old_stop > 2 * context:
            hunks.append([])
        hunks[-1].append(change)
    if hunks:
        yield f"--- a/{old.doc}\t{short(old.id)}\n".encode()
        yield f"+++ b/{new.doc}\t{short(new.id)}\n".encode()
    for changes in hunks:
        start = max(changes[0].old_start - context, 0)
        lines = old_lines(start, min(changes[-1].old_stop + context, length))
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


def for_terminal(line: bytes) -> bytes:
    """With control characters escaped, so that content can't drive the terminal."""
    text = line.removesuffix(b"\n").decode(errors="backslashreplace")
    return "\t".join(map(printable, text.split("\t"))).encode() + b"\n"


def coloured(line: bytes, is_header: bool) -> bytes:
    colour = b"1" if is_header else _COLOURS.get(line[:1])
    return b"\x1b[%bm%b\x1b[m\n" % (colour, line[:-1]) if colour else line

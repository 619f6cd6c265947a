"""Printing unified diffs: exactly into a pipe, and safely and in colour on a terminal."""

import os
import sys
from collections.abc import Iterator
from io import BytesIO

from hropedb import Database, Snapshot
from hropedb.cli.output import printable
from hropedb.cli.snapshots import as_bytes

_COLOURS = {b"@": b"36", b"-": b"31", b"+": b"32"}
_BINARY_PROBE_BYTES = 8000


def _is_binary(snapshot: Snapshot) -> bool:
    probe = min(snapshot.size_bytes, _BINARY_PROBE_BYTES)
    return snapshot.kind == "bytes" and b"\0" in snapshot.read_bytes(0, probe)


def patch_lines(db: Database, old: Snapshot | None, new: Snapshot, context: int) -> Iterator[bytes]:
    """With no `old`, every line is added."""
    if old is None:
        if not _is_binary(new):
            yield from (b"+" + line for line in BytesIO(as_bytes(new.read())))
    elif old.kind == new.kind and (_is_binary(old) or _is_binary(new)):
        if old.fingerprint != new.fingerprint:
            at = db.lcp(old, new)
            yield f"Binary content differs from byte {at:,}; `diff --json` gives edits\n".encode()
    else:
        yield from BytesIO(as_bytes(db.unified_diff(old, new, context=context)))


def print_patch(lines: Iterator[bytes], color: bool | None, margin: str = "") -> None:
    on_terminal = sys.stdout.isatty()
    color = on_terminal and not os.environ.get("NO_COLOR") if color is None else color
    sys.stdout.flush()
    for number, line in enumerate(lines):
        shown = for_terminal(line) if on_terminal else line.removesuffix(b"\n") + b"\n"
        is_header = number < 2 and line.startswith((b"--- ", b"+++ "))
        sys.stdout.buffer.write(margin.encode() + (coloured(shown, is_header) if color else shown))


def for_terminal(line: bytes) -> bytes:
    """With control characters escaped, so that content can't drive the terminal."""
    text = line.removesuffix(b"\n").decode(errors="backslashreplace")
    return "\t".join(map(printable, text.split("\t"))).encode() + b"\n"


def coloured(line: bytes, is_header: bool) -> bytes:
    colour = b"1" if is_header else _COLOURS.get(line[:1])
    return b"\x1b[%bm%b\x1b[m\n" % (colour, line[:-1]) if colour else line

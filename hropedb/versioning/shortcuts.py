"""Shortcuts along first parents, so that a walk far into the past takes logarithmic time.

One snapshot in 128, chosen by its first parent's id, stores shortcuts to earlier ones that have
them too: to the one before it, and to others at distances that double, as in a Fenwick tree.
Snapshots never change, so a shortcut is always true. Where there is none, a walk is only slower.
"""

from typing import NamedTuple

from hropedb.storage.backend import Reader, Writer
from hropedb.storage.records import Document, Record, pack, unpack
from hropedb.versioning.document_rows import Table, snapshot_key

_SAMPLED_BELOW = "02"  # of ids, in hex
_MIN_STEPS, _MAX_STEPS = 32, 2048


class Shortcut(NamedTuple):
    """An ancestor by first parents."""

    snapshot: bytes
    time_us: int
    skips_merge: bool
    """Whether a snapshot on the way to it has a second parent."""
    depth: int
    """How many snapshots with shortcuts lie on the way from the oldest one to it."""


def may_have_shortcuts(parents: tuple[str, ...]) -> bool:
    return bool(parents) and parents[0] < _SAMPLED_BELOW


def shortcuts_of(reader: Reader, doc: Document, record: Record) -> list[Shortcut]:
    """The nearest first. For nearly all snapshots there are none, and nothing is read."""
    if not may_have_shortcuts(record.parents):
        return []
    row = Table.SHORTCUTS.get(reader, doc.number, snapshot_key(record.id))
    return [Shortcut(*fields) for fields in unpack(row, "a shortcut")] if row else []


def add_shortcuts(writer: Writer, doc: Document, record: Record) -> None:
    """Call it for each new snapshot. On average that reads one record."""
    if not may_have_shortcuts(record.parents):
        return
    ancestor, steps, has_merge, older = record, 0, False, list[Shortcut]()
    while ancestor.parents and not older and steps < _MAX_STEPS:
        if not (parent := writer.snapshot(doc, ancestor.parents[0])):
            break
        has_merge |= len(ancestor.parents) > 1
        ancestor, steps, older = parent, steps + 1, shortcuts_of(writer, doc, parent)
    if steps < _MIN_STEPS:
        return
    depth = older[0].depth + 1 if older else 0
    kept = [Shortcut(snapshot_key(ancestor.id), ancestor.time_us, has_merge, depth)]
    wanted_depths = {depth >> bits << bits for bits in range(depth.bit_length() + 1)}
    kept += [
        shortcut._replace(skips_merge=shortcut.skips_merge or has_merge)
        for shortcut in older
        if shortcut.depth in wanted_depths
    ]
    Table.SHORTCUTS.set(writer, doc.number, snapshot_key(record.id), pack(kept))


def skip_back(
    reader: Reader, doc: Document, record: Record, after_us: int, over_merges: bool = True
) -> Record:
    """The oldest ancestor later than `after_us` that shortcuts alone lead to, or else `record`."""
    while True:
        usable = (
            reader.snapshot(doc, shortcut.snapshot.hex())
            for shortcut in reversed(shortcuts_of(reader, doc, record))
            if shortcut.time_us > after_us and (over_merges or not shortcut.skips_merge)
        )
        if not (furthest := next(filter(None, usable), None)):
            return record
        record = furthest

"""Old packs, which the last gc left, and young ones, which have come since.

When gc ends, every node in its packs belongs to a snapshot. That stays true until a snapshot is
dropped, so until then gc and stats need to read only the young packs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hropedb.storage import changes, paging
from hropedb.storage.backend import Backend, Reader, Space, Writer
from hropedb.storage.reachability import PackInfo, Reachability, roots_of
from hropedb.storage.records import pack, unpack

# It is kept in gc's queue of new roots, which every gc empties first, release 1's too. So it can't
# outlive a change to the packs that it describes.
_KEY = b"old packs"


class OldPacks(NamedTuple):
    """They are the packs up to `highest` that are not loose, and not among the `exceptions`."""

    log_position: int
    highest: int
    exceptions: list[int]
    leaf_bytes: int
    small: list[tuple[int, int]]
    """The stored size and the number of each that is worth merging with others."""

    def young(self, backend: Backend, with_loose: bool) -> list[int]:
        later = paging.pack_numbers(backend.read, False, self.highest)
        loose = paging.pack_numbers(backend.read, True) if with_loose else ()
        return [*self.exceptions, *later, *loose]


def load(reader: Reader) -> OldPacks | None:
    row = reader.value(Space.NEW_ROOTS, _KEY)
    return OldPacks(*unpack(row, "the list of old packs")) if row else None


def save(writer: Writer, old: OldPacks | None) -> None:
    """After None, the next gc reads every pack."""
    writer.set_value(Space.NEW_ROOTS, _KEY, old and pack(old))


@contextmanager
def mark_young(
    backend: Backend, old: OldPacks, young: list[int], live_flags: int
) -> Iterator[tuple[Reachability, list[PackInfo]] | None]:
    """Marks the young packs from the snapshots that are new.

    Gives None if the whole store must be read: a snapshot has been dropped, a pack is damaged, or a
    young node has none of the `live_flags`. So a node is never taken for garbage on this evidence.
    """
    exceptions = set(old.exceptions)
    changed = changes.since(backend, old.log_position)
    if changed is None or changed.has_drops:
        yield None
        return
    with Reachability(lambda number: number <= old.highest and number not in exceptions) as marks:
        packs, pages = marks.scan(backend, young), changes.new_records(backend, changed)
        is_all_live = not any(marks.mark(backend.read, roots_of(page)) for page in pages) and all(
            pack.is_intact and not any(marks.graph.test(marks.ids(pack), lacking=live_flags))
            for pack in packs
        )
        yield (marks, packs) if is_all_live else None

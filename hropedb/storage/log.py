"""What readers of the change log, such as the catalog, need to know about it.

gc drops old entries, but always leaves each ref's last move. The *floor* is the highest position
that it has dropped. A reader that is behind the floor may have missed a deletion, and must start
again from the documents themselves.
"""

from hropedb.errors import CorruptionError
from hropedb.storage import failover, paging
from hropedb.storage.backend import Backend, Reader, Space, Writer
from hropedb.storage.records import Move

_FLOOR = b"log floor"


def floor(reader: Reader) -> int:
    return int(reader.value(Space.SETTINGS, _FLOOR) or 0)


def raise_floor(writer: Writer, position: int) -> None:
    """Records that entries up to `position` may be gone. Only gc calls it, so it takes no lock."""
    if position > floor(writer):
        writer.set_value(Space.SETTINGS, _FLOOR, b"%d" % position)


def is_lost(reader: Reader, position: int) -> bool:
    """Whether the position is of writes that a failover, or a restore from a backup, has undone."""
    return position > reader.last_position() or failover.was_skipped(reader, position)


def is_whole_since(reader: Reader, position: int) -> bool:
    """Whether the entries after that position tell all that has happened since."""
    return floor(reader) <= position and not is_lost(reader, position)


def entries_since(reader: Reader, position: int, most: int) -> list[Move] | None:
    """None if the log is not whole since that position, or has more than `most` entries since."""
    entries = reader.changes(position, most + 1) if is_whole_since(reader, position) else None
    return entries if entries is not None and len(entries) <= most else None


def check(backend: Backend) -> None:
    """Raises `CorruptionError` if damage hides a row or a ref, whose data gc would then drop."""

    def check_page(reader: Reader, after: int) -> list[Move]:
        moves = reader.changes(after, paging.PAGE_SIZE)
        for name, ref in {(move.doc, move.ref) for move in moves if move.ref}:
            doc = reader.document(name) if name else None
            if doc is None or reader.ref(doc, ref) is None:
                raise CorruptionError(f"the record of {ref!r} of {name!r} is missing")
        return moves

    backend.check_keys()
    for _ in paging.pages(backend.read, check_page, 0, lambda move: move.position):
        pass


def identity(reader: Reader) -> bytes:
    """Random bytes that the backend stored when it made the store."""
    return reader.value(Space.SETTINGS, b"identity") or b""

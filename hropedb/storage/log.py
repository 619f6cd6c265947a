"""For those who follow the change log, such as the catalog.

gc drops old entries, but always leaves each ref's last move. A follower that has fallen behind the
floor may have missed a deletion, and must start again from the documents themselves.
"""

from hropedb.storage.backend import Reader, Space, Writer

_FLOOR = b"log floor"


def floor(reader: Reader) -> int:
    return int(reader.value(Space.SETTINGS, _FLOOR) or 0)


def raise_floor(writer: Writer, position: int) -> None:
    """Only the collector does this, so it needs no lock."""
    if position > floor(writer):
        writer.set_value(Space.SETTINGS, _FLOOR, b"%d" % position)


def identity(reader: Reader) -> bytes:
    """Random bytes that the backend stored when it made the store."""
    return reader.value(Space.SETTINGS, b"identity") or b""

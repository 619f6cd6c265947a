"""Keeps a log position from meaning two things.

A replica that is promoted, or a backup that is restored, may lack the last entries of the log, and
would give their positions to new ones, which a reader who had seen the lost ones would then miss.
So a store remembers its *origin*: the database server or the files that it is written in. When
that changes, it skips far ahead, and a reader who comes with a skipped position is told.
"""

from hropedb.storage.backend import Reader, Space, Writer
from hropedb.storage.records import now_us, pack, unpack

ORIGIN = b"origin"
_SKIPS = b"skipped positions"
_MAX_SKIPS = 256
_LEAST_SKIP = 1 << 24
_EPOCH_US, _POSITIONS_PER_US = 1_735_689_600_000_000, 1 / 16  # from 2025, for 50 years and more


def _skips(reader: Reader) -> list[list[int]]:
    row = reader.value(Space.SETTINGS, _SKIPS)
    return unpack(row, "the skipped positions") if row else []


def was_skipped(reader: Reader, position: int) -> bool:
    return any(last < position < resumed for last, resumed in _skips(reader))


def note_origin(writer: Writer, origin: bytes, last: int) -> None:
    """Call it before a connection first writes, holding `EVERYTHING`. The log ends at `last`."""
    if (known := writer.value(Space.SETTINGS, ORIGIN)) == origin:
        return
    writer.set_value(Space.SETTINGS, ORIGIN, origin)
    if known is not None:
        # By the clock, so that two stores restored from one backup go to different places.
        resumed = max(
            writer.last_position() + _LEAST_SKIP, int((now_us() - _EPOCH_US) * _POSITIONS_PER_US)
        )
        writer.skip_positions(resumed)
        skips = [*_skips(writer), [last, resumed]][-_MAX_SKIPS:]
        writer.set_value(Space.SETTINGS, _SKIPS, pack(skips))

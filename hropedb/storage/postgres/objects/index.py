"""The rows that say where a pack is in the bucket, and which nodes it holds.

`hropedb_node` takes 115 bytes for each node, a ninth of the content. Here one row lists the first
6 bytes of up to 256 fingerprints, under a GIN index, which takes 47. A row also answers for the
neighbours of the node that was asked for, so a long read looks up only a sample.
"""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable
from struct import Struct

from hropedb.rope.calls import FINGERPRINT_SIZE
from hropedb.storage.backend import Shelf
from hropedb.storage.postgres.session import Session

_PREFIX_BYTES, _ROW_SLOTS = 6, 256
_PREFIX = Struct(f"{_PREFIX_BYTES}s")
_PREFIX_OF_FINGERPRINT = Struct(f"{_PREFIX_BYTES}s{FINGERPRINT_SIZE - _PREFIX_BYTES}x")
_PROBE_BYTES = 64 * _PREFIX_BYTES  # a GIN scan takes time in the square of its keys

_FIND = f"""
SELECT DISTINCT ON (pack, first_slot) found.*
FROM generate_series(1, octet_length($1::bytea), {_PROBE_BYTES}) AS at,
    LATERAL (SELECT hropedb_keys(substr($1, at, {_PROBE_BYTES})) AS keys OFFSET 0) probe,
    LATERAL (
        SELECT pack, first_slot, prefixes, object, start, size FROM hropedb_object_pack
        WHERE hropedb_keys(prefixes) && probe.keys OFFSET 0) found"""
_BITMAP_SCANS = "SELECT set_config('enable_bitmapscan', $1, true)"
_ADD = f"""
INSERT INTO hropedb_object_pack (pack, object, start, size, first_slot, prefixes)
SELECT $1, $2, $3, $4, slot, substr($5, slot * {_PREFIX_BYTES} + 1, {_ROW_SLOTS * _PREFIX_BYTES})
FROM generate_series(0, octet_length($5::bytea) / {_PREFIX_BYTES} - 1, {_ROW_SLOTS}) AS slot"""
_DROP = """
WITH gone AS (DELETE FROM hropedb_object_pack WHERE pack = $1 RETURNING object)
INSERT INTO hropedb_object_release
SELECT object, extract(epoch FROM clock_timestamp()) * 1e6 FROM gone LIMIT 1
ON CONFLICT (object) DO UPDATE SET time_us = excluded.time_us"""
_SHELVES = """
SELECT number, found.* FROM unnest($1::bigint[]) AS number, LATERAL (
    SELECT object, start, size FROM hropedb_object_pack WHERE pack = number LIMIT 1) found"""
STORED_BYTES = "SELECT coalesce(sum(size), 0) FROM hropedb_object_pack WHERE first_slot = 0"


def _prefixes(fingerprints: bytes) -> list[bytes]:
    return [prefix for (prefix,) in _PREFIX_OF_FINGERPRINT.iter_unpack(fingerprints)]


def add(session: Session, number: int, shelf: Shelf, fingerprints: bytes) -> None:
    session.queue(_ADD, number, *shelf, b"".join(_prefixes(fingerprints)))


def drop(session: Session, number: int) -> None:
    """Also notes the time, from which its object is kept for a while yet."""
    session.queue(_DROP, number)


def shelves(session: Session, numbers: Collection[int]) -> dict[int, Shelf]:
    return {number: Shelf(*shelf) for number, *shelf in session.query(_SHELVES, list(numbers))}


class Lookup:
    """Gathers the packs that probably hold some nodes, with hints as a `Location` has them."""

    def __init__(self, session: Session, fingerprints: bytes, is_one_place_enough: bool) -> None:
        self._session, self._is_one_place_enough = session, is_one_place_enough
        self._prefixes = _prefixes(fingerprints)
        self._wanted = {prefix: i for i, prefix in enumerate(self._prefixes)}
        self._twins = defaultdict[int, list[int]](list)  # other nodes that have the same prefix
        for i, prefix in (
            enumerate(self._prefixes) if len(self._wanted) < len(self._prefixes) else ()
        ):
            if (last := self._wanted[prefix]) != i:
                self._twins[last].append(i)
        self.hints = defaultdict[tuple[Shelf, int], "array[int]"](lambda: array("I"))

    def unplaced(self) -> list[int]:
        lasts = self._wanted.values()
        return [*lasts, *(i for last in self._twins.keys() & lasts for i in self._twins[last])]

    def note_placed(self, indexes: Iterable[int]) -> None:
        if self._is_one_place_enough:
            for i in indexes:
                self._wanted.pop(self._prefixes[i], None)

    def probe(self, indexes: Iterable[int]) -> None:
        """Finds the rows that hold those nodes, and takes every wanted node from them."""
        if not (probed := b"".join([self._prefixes[i] for i in indexes])):
            return
        statements = (_BITMAP_SCANS, "on"), (_FIND, probed), (_BITMAP_SCANS, "off")
        take = self._wanted.pop if self._is_one_place_enough else self._wanted.get
        for number, first_slot, prefixes, *shelf in self._session.query_all(*statements)[1]:
            pairs: list[int] = []
            for slot, (prefix,) in enumerate(_PREFIX.iter_unpack(prefixes), first_slot):
                if (i := take(prefix, None)) is not None:
                    pairs += i, slot
                    for twin in self._twins.get(i, ()):
                        pairs += twin, slot
            if pairs:
                self.hints[Shelf(*shelf), number].extend(pairs)

"""The part of the `Reader` that finds packs, in the tables and in a bucket."""

import sys
from array import array
from collections.abc import Collection, Iterator, Sequence

from hropedb.rope.calls import split_fingerprints
from hropedb.storage.backend import Location, NewPack, Search, Space
from hropedb.storage.postgres.objects import index
from hropedb.storage.postgres.objects.link import LEAST_OBJECT_BYTES, SETTING, Link, Setting
from hropedb.storage.postgres.session import Session

PREFIX_BYTES = 7  # of a fingerprint, in the index of nodes

_MAX_BLOB_BYTES_AT_ONCE = 32 << 20
_MAX_LOOSE_BYTES_AHEAD = 4 << 20
_SAMPLE_STEP = 48

_LOOSE_WITH_BLOBS = f"""
SELECT number, CASE
    WHEN sum(octet_length(blob)) OVER (ORDER BY number) <= {_MAX_LOOSE_BYTES_AHEAD} THEN blob END
FROM hropedb_pack WHERE loose AND number > $1 ORDER BY number LIMIT $2"""
_BLOBS = """
SELECT (SELECT blob FROM hropedb_pack WHERE number = wanted)
FROM unnest($1::bigint[]) WITH ORDINALITY AS each (wanted, place) ORDER BY place"""

# One statement, so that it sees a node either before its loose pack is packed, or after.
_LOCATE = f"""
SELECT pack, loose, hints, CASE
    WHEN loose OR NOT held AND sum(octet_length(blob)) FILTER (WHERE NOT held) OVER (ORDER BY pack)
        <= {_MAX_BLOB_BYTES_AT_ONCE} THEN blob END
FROM (
    SELECT pack, pack = ANY ($2::bigint[]) AS held,
        string_agg(int4send(i) || int4send(slot), '') AS hints
    FROM generate_series(0, octet_length($1::bytea) / 32 - 1) AS i, LATERAL (
        SELECT pack, slot FROM hropedb_node
        WHERE prefix = substr($1, i * 32 + 1, {PREFIX_BYTES}) LIMIT $3) place
    GROUP BY pack) found,
    LATERAL (SELECT loose, blob FROM hropedb_pack WHERE number = pack LIMIT 1) stored
WHERE $4 OR NOT loose"""


class PackReader:
    def __init__(self, session: Session, link: Link) -> None:
        self._session, self._link = session, link
        self._values: dict[tuple[Space, bytes], bytes | None] = {}
        self._loose: dict[int, bytes | None] = {}

    def value(self, space: Space, key: bytes) -> bytes | None:
        if (space, key) not in self._values:
            sql = "SELECT value FROM hropedb_value WHERE space = $1 AND key = $2"
            rows = self._session.query(sql, int(space), key)
            self._values[space, key] = rows[0][0] if rows else None
        return self._values[space, key]

    @property
    def has_bucket(self) -> bool:
        return bool(self._link.url)

    def bucket_setting(self) -> Setting | None:
        """Asks the store, which another process may have given a bucket since this one began."""
        return self._link.learn(self.value(Space.SETTINGS, SETTING))

    def locate(
        self, fingerprints: bytes, search: Search, held: Collection[int] | None
    ) -> Iterator[Location]:
        """The bucket's index is asked last, since packs move from the tables to it."""
        is_any = search is Search.ANY
        if search is Search.NEARBY or not self.has_bucket:
            yield from self._locate_in_tables(fingerprints, search, held)
            if not (search is Search.ALL and self.bucket_setting()):
                return
            lookup = index.Lookup(self._session, fingerprints, is_any)
        else:
            lookup = index.Lookup(self._session, fingerprints, is_any)
            names = split_fingerprints(fingerprints)
            if is_any and len(names) > 8:
                lookup.probe([*range(0, len(names), _SAMPLE_STEP), -1])
            rest = lookup.unplaced()
            wanted = b"".join([names[i] for i in rest])
            for location in self._locate_in_tables(wanted, search, held) if rest else ():
                location.hints[::2] = indexes = array("I", [rest[i] for i in location.hints[::2]])
                lookup.note_placed(indexes)
                yield location
        lookup.probe(lookup.unplaced())
        places = sorted(lookup.hints)
        sent = {number: shelf for shelf, number in places if not (held is None or number in held)}
        blobs = self._link.get(self._session, list(sent.values()))
        for shelf, number in places:
            blob = next(blobs) if number in sent else None
            yield Location(number, False, lookup.hints[shelf, number], blob)

    def _locate_in_tables(
        self, fingerprints: bytes, search: Search, held: Collection[int] | None
    ) -> Iterator[Location]:
        rows = self._session.query(
            _LOCATE,
            fingerprints,
            None if held is None else list(held),
            1 if search is Search.ANY else None,
            search is not Search.PACKED,
        )
        for number, loose, pairs, blob in rows:
            hints = array("I", pairs)
            if sys.byteorder == "little":
                hints.byteswap()
            if blob is None and held is not None and number not in held:
                blob = self.pack(number) or b""
            yield Location(number, loose, hints, blob)

    def pack_numbers(self, loose: bool, after: int, limit: int) -> list[int]:
        if loose:  # they are listed in order to be read, so their blobs come along
            self._loose = dict(self._session.query(_LOOSE_WITH_BLOBS, after, limit))
            return list(self._loose)
        rows = self._session.query(
            "SELECT number FROM hropedb_pack WHERE NOT loose AND number > $1"
            " ORDER BY number LIMIT $2",
            *(after, limit),
        )
        return [number for (number,) in rows]

    def pack(self, number: int) -> bytes | None:
        return self._loose.get(number) or self.packs([number])[0]

    def packs(self, numbers: Sequence[int]) -> list[bytes | None]:
        rows = self._session.query(_BLOBS, numbers)
        blobs = {number: blob for number, (blob,) in zip(numbers, rows, strict=True)}
        far = [number for number, blob in blobs.items() if blob == b""]
        if far and (self.has_bucket or self.bucket_setting()):
            shelves = index.shelves(self._session, far)
            blobs.update(dict.fromkeys(far))  # any that has gone since
            fetched = self._link.get(self._session, list(shelves.values()))
            blobs.update(zip(shelves, fetched, strict=True))
        return [blobs[number] for number in numbers]

    def has_packs(self, numbers: Collection[int]) -> bool:
        sql = "SELECT count(*) FROM hropedb_pack WHERE number = ANY ($1::bigint[])"
        return not numbers or self._session.query(sql, list(numbers)) == [(len(set(numbers)),)]

    def object_of(self, number: int) -> str:
        shelf = self.has_bucket and index.shelves(self._session, [number]).get(number)
        return self._link.describe(shelf) if shelf else ""

    def shelve(self, packs: list[NewPack], however_few: bool = False) -> list[NewPack]:
        sealed = [new for new in packs if not new.loose]
        is_enough = sum(len(new.blob) for new in sealed) >= (
            1 if however_few else LEAST_OBJECT_BYTES
        )
        if not (is_enough and (setting := self.bucket_setting())):
            return packs
        shelved = iter(self._link.put(self._session, setting, sealed))
        return [new if new.loose else next(shelved) for new in packs]

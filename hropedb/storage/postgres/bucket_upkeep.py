"""Giving a store a bucket, moving packs into it, and deleting the objects that no pack uses.

Everything here runs under the collector's lock, so nothing else moves or drops a sealed pack.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from functools import partial
from itertools import chain
from typing import Any, Protocol, TypeVar

from hropedb.errors import AlreadyExistsError, CorruptionError, InvalidInputError
from hropedb.storage.ahead import map_ahead
from hropedb.storage.backend import EVERYTHING, NewPack, Space
from hropedb.storage.postgres import schema
from hropedb.storage.postgres.objects.bucket import Bucket, check_url
from hropedb.storage.postgres.objects.link import (
    LEAST_OBJECT_BYTES,
    OBJECT_BYTES,
    OWNER_NAME,
    PACKS_FOLDER,
    SETTING,
    Link,
    Owner,
    Setting,
    check_owner,
    home_and_time,
    time_of,
)
from hropedb.storage.postgres.packs import PackReader
from hropedb.storage.postgres.pool import Server
from hropedb.storage.postgres.session import Rows, Session
from hropedb.storage.postgres.writer import PostgresWriter
from hropedb.storage.reachability import decode_pack
from hropedb_migrations import OBJECTS

T = TypeVar("T")

FORMAT = 2
DEFAULT_KEEP, LEAST_KEEP, MOST_KEEP = timedelta(days=7), timedelta(hours=1), timedelta(days=3650)

_OBJECT_NAME = re.compile("[0-9a-f]{32}")
_PAGE_PACKS, _DELETES_AT_ONCE = 1000, 8

_IN_TABLES = """
SELECT pack, (SELECT octet_length(blob) FROM hropedb_pack WHERE number = pack AND NOT loose)
FROM hropedb_node WHERE pack > $1 AND slot = 0 ORDER BY pack LIMIT $2"""
_PACKS_OF = """
SELECT pack, size FROM hropedb_object_pack WHERE object = $1 AND first_slot = 0 ORDER BY start"""
_USED_BYTES = """
SELECT digits, (
    SELECT coalesce(sum(size), 0) FROM hropedb_object_pack
    WHERE object = decode(digits, 'hex') AND first_slot = 0)
FROM string_to_table($1, ' ') AS digits"""
# An object that a crash left behind counts as released when it is first seen.
_NOTE_RELEASED = """
INSERT INTO hropedb_object_release SELECT decode(string_to_table($1, ' '), 'hex'), $2
ON CONFLICT DO NOTHING"""
_TAKE_RELEASED = """
DELETE FROM hropedb_object_release WHERE time_us <= $2
AND object = ANY (ARRAY(SELECT decode(string_to_table($1, ' '), 'hex'))) RETURNING object"""


class Transactions(Protocol):
    """The backend, with PostgreSQL's own reader and writer."""

    def run(self, work: Callable[[Session], T]) -> T: ...

    def peek(self, work: Callable[[Any], T]) -> T: ...

    def write(self, work: Callable[[Any], T], locks: Any = ()) -> T: ...


class BucketUpkeep:
    def __init__(self, backend: Transactions, server: Server, link: Link) -> None:
        self._backend, self._server, self._link = backend, server, link

    def _query(self, *statement: Any) -> Rows:
        return self._backend.run(lambda session: session.query(*statement))

    def _setting(self) -> Setting | None:
        return self._backend.peek(PackReader.bucket_setting)

    def _save(self, setting: Setting) -> None:
        """Waits for every write that went by the old setting."""

        def save(writer: PostgresWriter) -> None:
            writer.require_format(FORMAT)
            writer.set_value(Space.SETTINGS, SETTING, setting.encode())

        self._backend.write(save, [EVERYTHING])
        self._link.url = setting.url

    def attach(self, url: str, keep: timedelta | None, take_over: bool) -> None:
        """Claims the prefix, and then remembers it. It may be interrupted, and run again."""
        bucket, known = Bucket(check_url(url), self._server.timeout_seconds), self._setting()
        if keep is not None and not LEAST_KEEP <= keep <= MOST_KEEP:
            raise InvalidInputError("unused objects are kept for between an hour and 3,650 days")
        home, _ = self._backend.run(home_and_time)
        if known is None:
            if take_over:
                raise InvalidInputError("this store has no bucket yet, so none to take over")
            owner = _claim(bucket, home)
            schema.upgrade(self._server, OBJECTS)
            known = Setting(bucket.url, owner.store, [owner.stamp], _microseconds(DEFAULT_KEEP), 0)
        elif take_over:
            if not (found := Owner.read(bucket)) or found.store != known.store:
                raise InvalidInputError(f"{bucket.url} does not hold this store's objects")
            known = self._restamp(bucket, known._replace(url=bucket.url), found._replace(home=home))
        elif known.url != bucket.url:
            raise AlreadyExistsError(
                f"this store's objects are in {known.url}. To use a copy of them, add --take-over"
            )
        check_owner(bucket, known, home, with_stamp=True)
        self._save(known if keep is None else known._replace(keep_us=_microseconds(keep)))

    def _restamp(self, bucket: Bucket, setting: Setting, owner: Owner) -> Setting:
        stamp = os.urandom(8).hex()
        setting = setting._replace(stamps=[owner.stamp, stamp])
        self._save(setting)
        bucket.put(OWNER_NAME, owner._replace(stamp=stamp).encode())
        return setting

    def move_all(self, moved: Callable[[int], None], least_bytes: int = 0) -> None:
        """From the tables to the bucket, but for a last few of under `least_bytes` in all."""

        def in_tables() -> Iterator[tuple[int, int]]:
            after = 0
            while page := self._query(_IN_TABLES, after, _PAGE_PACKS):
                yield from ((number, size) for number, size in page if size)
                after = page[-1][0]

        self._move(in_tables(), moved, least_bytes)

    def _move(
        self,
        sizes: Iterable[tuple[int, int]],
        moved: Callable[[int], None] = lambda _: None,
        least_bytes: int = 0,
    ) -> None:
        """Copies packs into new objects. A damaged one stays, and is named in the end."""
        damaged: list[int] = []

        def copy(numbers: list[int]) -> dict[int, NewPack]:
            blobs, packs = self._backend.peek(lambda reader: reader.packs(numbers)), {}
            for number, blob in zip(numbers, blobs, strict=True):
                info, nodes = decode_pack(number, blob)
                if info.is_intact:
                    packs[number] = NewPack(blob, nodes.fingerprints(), False)
                else:
                    damaged.append(number)
            shelved = self._backend.peek(lambda reader: reader.shelve(list(packs.values()), True))
            return dict(zip(packs, shelved, strict=True))

        for packs in map_ahead(copy, _objects_of(sizes, least_bytes), 2):
            self._backend.write(partial(PostgresWriter.move_packs, packs=packs))
            moved(sum(len(new.blob) for new in packs.values()))
        if damaged:
            raise CorruptionError(f"pack {damaged[0]} is damaged, and was not moved: run verify")

    def tidy(self, wait_for_readers: Callable[[], None] | None = None) -> None:
        """gc's last step. With `wait_for_readers` it is compact's, and leaves no unused byte."""
        if not (setting := self._setting()):
            return
        bucket, (home, _) = self._link.bucket, self._backend.run(home_and_time)
        setting = self._restamp(bucket, setting, check_owner(bucket, setting, home, True))
        self.move_all(lambda _: None, LEAST_OBJECT_BYTES)
        least_share = 1 if wait_for_readers else 0.5
        self._move(
            chain.from_iterable(
                self._query(_PACKS_OF, bytes.fromhex(name))
                for page in self._usage()
                for name, size, used in page
                if 0 < used < least_share * size
            )
        )
        if wait_for_readers:
            wait_for_readers()
        _, now_us = self._backend.run(home_and_time)
        self._delete_unused(setting, now_us, now_us - (0 if wait_for_readers else setting.keep_us))

    def _usage(self) -> Iterator[list[tuple[str, int, int]]]:
        """Each object's name and size, and how many of its bytes a pack uses."""
        for sizes in self._link.bucket.pages(PACKS_FOLDER):
            names = " ".join(filter(_OBJECT_NAME.fullmatch, sizes))
            yield [(name, sizes[name], used) for name, used in self._query(_USED_BYTES, names)]

    def _delete_unused(self, setting: Setting, now_us: int, horizon_us: int) -> None:
        """The horizon goes first. An older object that is unused after that stays so."""
        self._save(setting._replace(horizon_us=max(horizon_us, setting.horizon_us)))
        bucket = self._link.bucket
        for page in self._usage():
            unused = [name for name, _, used in page if not used]
            self._query(_NOTE_RELEASED, " ".join(unused), now_us)
            old = " ".join(name for name in unused if time_of(bytes.fromhex(name)) < horizon_us)
            rows = self._query(_TAKE_RELEASED, old, horizon_us)
            names = [PACKS_FOLDER + name.hex() for (name,) in rows]
            list(map_ahead(bucket.delete, names, _DELETES_AT_ONCE))


def _microseconds(span: timedelta) -> int:
    return span // timedelta(microseconds=1)


def _claim(bucket: Bucket, home: str) -> Owner:
    if not Owner.read(bucket) and not any(bucket.pages(PACKS_FOLDER)):
        new = Owner(os.urandom(16).hex(), home, os.urandom(8).hex())
        bucket.put(OWNER_NAME, new.encode(), only_if_new=True)
    if (owner := Owner.read(bucket)) is None or owner.home != home:
        raise AlreadyExistsError(f"{bucket.url} is in use by another store: choose another prefix")
    return owner


def _objects_of(sizes: Iterable[tuple[int, int]], least_bytes: int) -> Iterator[list[int]]:
    numbers, total_bytes = [], 0
    for number, size in sizes:
        numbers.append(number)
        if (total_bytes := total_bytes + size) >= OBJECT_BYTES:
            yield numbers
            numbers, total_bytes = [], 0
    if numbers and total_bytes >= least_bytes:
        yield numbers

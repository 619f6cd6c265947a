"""What a store remembers of its bucket, and one process's use of it."""

import os
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hropedb import forking
from hropedb.errors import UnavailableError
from hropedb.storage.ahead import map_ahead
from hropedb.storage.backend import NewPack, Shelf
from hropedb.storage.postgres.objects.bucket import Bucket
from hropedb.storage.postgres.pool import POOL_SIZE
from hropedb.storage.postgres.session import Session
from hropedb.storage.records import pack, unpack

SETTING = b"objects"
OWNER_NAME, PACKS_FOLDER = "hropedb-owner", "packs/"
LEAST_OBJECT_BYTES, OBJECT_BYTES = 1 << 20, 16 << 20

_GAP_BYTES, _REQUEST_BYTES, _REQUESTS_AT_ONCE = 256 << 10, 4 << 20, 8

# Replication and failover keep all three. A dump that is restored gets others.
_HOME_AND_TIME = """
SELECT concat_ws('.', (SELECT system_identifier FROM pg_control_system()),
        (SELECT oid FROM pg_database WHERE datname = current_database()),
        'hropedb_store'::regclass::oid),
    (extract(epoch FROM clock_timestamp()) * 1e6)::bigint"""


class Setting(NamedTuple):
    url: str
    store: str
    """A random id, which a copy of the database shares."""
    stamps: list[str]
    """The owner's object has one of these. Each gc makes a new one, so a clone falls behind."""
    keep_us: int
    horizon_us: int
    """An object named before this time may be deleted, so no new row may name it."""

    def encode(self) -> bytes:
        return pack(self)

    @staticmethod
    def decode(row: bytes | None) -> "Setting | None":
        return Setting(*unpack(row, "the bucket's setting")) if row else None


class Owner(NamedTuple):
    """The object that says whose the prefix is."""

    store: str
    home: str
    stamp: str

    def encode(self) -> bytes:
        return " ".join(self).encode()

    @staticmethod
    def read(bucket: Bucket) -> "Owner | None":
        if (content := bucket.get(OWNER_NAME)) is None:
            return None
        return Owner(*[*content.decode("latin-1").split(), "", "", ""][:3])


def home_and_time(session: Session) -> tuple[str, int]:
    """Which database this is, and its clock, which is the only one that objects go by."""
    [(home, time_us)] = session.query(_HOME_AND_TIME)
    return home, time_us


def time_of(name: bytes) -> int:
    return int.from_bytes(name[:8])


def check_owner(bucket: Bucket, setting: Setting, home: str, with_stamp: bool) -> Owner:
    owner = Owner.read(bucket)
    if owner is None or owner.store != setting.store:
        raise UnavailableError(
            f"{bucket.url}/{OWNER_NAME} is {'of another store' if owner else 'missing'}: "
            "check that the AWS_* variables lead to this store's bucket"
        )
    if owner.home != home or (with_stamp and owner.stamp not in setting.stamps):
        raise UnavailableError(
            f"{bucket.url} belongs to another copy of this database. If that copy is out of use, "
            f"run hropedb init --objects {bucket.url} --take-over"
        )
    return owner


class NoTurnError(Exception):
    """Half of the connections wait for the bucket already. The work is to start again later."""


class Link:
    """Thread-safe. `url` is empty until the store is seen to have a bucket."""

    def __init__(self, timeout_seconds: float) -> None:
        self.url, self._timeout_seconds = "", timeout_seconds
        self._is_owner = False
        self.reset_after_fork()
        forking.watch(self)

    def reset_after_fork(self) -> None:
        self._bucket: Bucket | None = None
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(POOL_SIZE // 2)

    def learn(self, row: bytes | None) -> Setting | None:
        if setting := Setting.decode(row):
            self.url = setting.url
        return setting

    @property
    def bucket(self) -> Bucket:
        with self._lock:
            if self._bucket is None or self._bucket.url != self.url:
                self._bucket = Bucket(self.url, self._timeout_seconds)
            return self._bucket

    def wait_for_turn(self) -> None:
        """Call it with no connection in hand, and `end_turn` after."""
        if not self._turns.acquire(timeout=self._timeout_seconds):
            raise UnavailableError(f"the bucket at {self.url}: too many calls are waiting for it")

    def end_turn(self) -> None:
        self._turns.release()

    def _take_turn(self, session: Session) -> Bucket:
        """So that a slow bucket leaves connections for the work that does not need it."""
        if not (session.has_turn or self._turns.acquire(blocking=False)):
            raise NoTurnError
        session.has_turn = True
        return self.bucket

    def put(self, session: Session, setting: Setting, packs: Sequence[NewPack]) -> list[NewPack]:
        """Writes them as one object."""
        bucket, (home, time_us) = self._take_turn(session), home_and_time(session)
        if not self._is_owner:
            self._is_owner = bool(check_owner(bucket, setting, home, with_stamp=False))
        name, start, shelved = time_us.to_bytes(8) + os.urandom(8), 0, []
        bucket.put(PACKS_FOLDER + name.hex(), b"".join(new.blob for new in packs))
        for new in packs:
            shelved.append(new._replace(shelf=Shelf(name, start, len(new.blob))))
            start += len(new.blob)
        return shelved

    def get(self, session: Session, shelves: Sequence[Shelf]) -> Iterator[bytes]:
        """Neighbours share a request. Of a missing object, each blob is empty."""
        if not shelves:
            return
        bucket, groups = self._take_turn(session), _neighbours(shelves)

        def fetch(group: list[Shelf]) -> list[bytes]:
            span = range(group[0].start, group[-1].start + group[-1].size)
            content = bucket.get(PACKS_FOLDER + group[0].object.hex(), span)
            if content is None and Owner.read(bucket) is None:
                raise UnavailableError(
                    f"{bucket.url} has no {OWNER_NAME}: "
                    "check that the AWS_* variables lead to this store's bucket"
                )
            starts = (shelf.start - span.start for shelf in group)
            return [
                (content or b"")[at : at + each.size]
                for at, each in zip(starts, group, strict=True)
            ]

        for blobs in map_ahead(fetch, groups, min(len(groups), _REQUESTS_AT_ONCE)):
            yield from blobs

    def describe(self, shelf: Shelf) -> str:
        return f"{self.url}/{PACKS_FOLDER}{shelf.object.hex()}"


def _neighbours(shelves: Sequence[Shelf]) -> list[list[Shelf]]:
    groups = [[shelves[0]]]
    for shelf in shelves[1:]:
        first, last = groups[-1][0], groups[-1][-1]
        is_near = 0 <= shelf.start - last.start - last.size <= _GAP_BYTES
        if shelf.object == last.object and is_near and shelf.start - first.start < _REQUEST_BYTES:
            groups[-1].append(shelf)
        else:
            groups.append([shelf])
    return groups

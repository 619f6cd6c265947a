"""The `Writer`. A small commit is two round trips: locks and reads, then writes and COMMIT."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy

from hropedb.rope.content import Kind
from hropedb.storage.backend import KEY_LOCK, QUOTAS_VERSION, Addition, NewPack, Space
from hropedb.storage.pins import COLLECTOR
from hropedb.storage.postgres import counters, locks
from hropedb.storage.postgres.objects import index
from hropedb.storage.postgres.objects.link import SETTING, Link, time_of
from hropedb.storage.postgres.packs import PREFIX_BYTES
from hropedb.storage.postgres.reader import (
    DOCUMENTS_WITH_MAIN,
    VALUES_OF,
    PostgresReader,
    snapshot_key,
)
from hropedb.storage.postgres.session import BEGIN_WRITE, Session, Statement
from hropedb.storage.records import NO_NOTE, Action, Document, Move, Note, Record, Ref, pack

_PACKING_EVERY_PACKS, _PACKING_EVERY_BYTES = 400, 800 << 10
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_CACHED_STATE = (
    "_documents",
    "_new_documents",
    "_refs",
    "_bodies",
    "_values",
    "_entries",
    "_loose",
)

_NUMBERS_AND_SETTINGS = f"""
SELECT nextval('hropedb_number'), nextval('hropedb_number'),
    (SELECT value FROM hropedb_value WHERE space = {Space.SETTINGS:d} AND key = $1),
    (SELECT value FROM hropedb_value WHERE space = {Space.SETTINGS:d} AND key = $2),
    (SELECT value FROM hropedb_value WHERE space = {Space.SETTINGS:d} AND key = $3)"""
_SET_REF = """
INSERT INTO hropedb_ref (doc, name, snapshot, is_tag, time_us) VALUES ($1, $2, $3, $4, $5)
ON CONFLICT (doc, name) DO UPDATE SET snapshot = $3, is_tag = $4, time_us = $5"""
_LOG = """
INSERT INTO hropedb_move (doc, ref, snapshot, is_tag, time_us, action, note)
VALUES ($1, $2, $3, $4, $5, $6, $7)"""
_ADD_PACK = f"""
WITH pack AS (INSERT INTO hropedb_pack (number, loose, blob) VALUES ($1, $2, $3))
INSERT INTO hropedb_node (pack, slot, prefix)
SELECT $1, slot, substr($4, slot * 32 + 1, {PREFIX_BYTES})
FROM generate_series(0, octet_length($4::bytea) / 32 - 1) AS slot"""
_DROP_PACK = """
WITH pack AS (DELETE FROM hropedb_pack WHERE number = $1) DELETE FROM hropedb_node WHERE pack = $1
"""


def triggers_packing(number: int, loose: NewPack) -> bool:
    """A counter of loose packs would be a row that all writers wait for. Instead each one
    triggers packing with a chance in proportion to its size, drawn from its number.
    """
    share = max(1 / _PACKING_EVERY_PACKS, len(loose.blob) / _PACKING_EVERY_BYTES)
    return number * _GOLDEN_RATIO % 1 < share


class PostgresWriter(PostgresReader):
    def __init__(self, session: Session, link: Link, names: Collection[str]) -> None:
        """Takes the locks, and only then reads what they guard."""
        super().__init__(session, link)
        self._entries: list[Statement] = []
        self._new_documents: set[int] = set()
        self._wants_packing = False

        docs = [name for name in names if name >= " "]
        keys = [name.removeprefix(KEY_LOCK) for name in names if name.startswith(KEY_LOCK)]
        session.queue(BEGIN_WRITE)
        locks.take(session, names)
        rows, receipts, [(*numbers, collector, quotas, objects)] = session.query_all(
            (DOCUMENTS_WITH_MAIN, "\n".join(docs)),
            (VALUES_OF, int(Space.IDEMPOTENCY), " ".join(keys)),
            (_NUMBERS_AND_SETTINGS, COLLECTOR, QUOTAS_VERSION, SETTING),
        )
        self._keep_documents(docs, rows)
        self._values = {(Space.IDEMPOTENCY, key): receipt for key, receipt in receipts}
        self._values[Space.SETTINGS, COLLECTOR] = collector
        self._values[Space.SETTINGS, QUOTAS_VERSION] = self.quotas_version = quotas
        self._values[Space.SETTINGS, SETTING] = objects
        self._bucket_setting = link.learn(objects)
        self._numbers: list[int] = sorted(numbers, reverse=True)
        self.spare_number = self._numbers[0]
        self._numbers_per_trip = max(len(docs), 16)

    def commit(self) -> None:
        self._send_entries()
        self._session.may_have_committed = True
        self._session.commit()

    def _send_entries(self) -> None:
        """Queues the log's rows. Call it late: the log's readers wait from here to the commit."""
        if self._entries:
            locks.enter_log(self._session)
        for entry in self._entries:
            self._session.queue(_LOG, *entry)
        self._entries.clear()

    def _next_number(self) -> int:
        if not self._numbers:
            sql = "SELECT nextval('hropedb_number') FROM generate_series(1, $1::integer)"
            rows = self._session.query(sql, self._numbers_per_trip)
            self._numbers = sorted((number for (number,) in rows), reverse=True)
        return self._numbers.pop()

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Rolls back the cached state along with the rows. It costs no round trip."""
        remembered = {name: copy(getattr(self, name)) for name in _CACHED_STATE}
        self._session.queue("SAVEPOINT block")
        try:
            yield
        except BaseException:
            self._session.queue("ROLLBACK TO block")
            vars(self).update(remembered)
            raise
        finally:
            self._session.queue("RELEASE block")

    def ref(self, doc: Document, name: str) -> Ref | None:
        if doc.number in self._new_documents:
            return self._refs.get((doc.number, name))
        return super().ref(doc, name)

    def moves(self, doc: Document, ref: str, before: int | None, limit: int) -> list[Move]:
        if any(entry[:2] == (doc.number, ref) for entry in self._entries):
            self._send_entries()
        return super().moves(doc, ref, before, limit)

    def add_document(self, name: str, kind: Kind) -> Document:
        doc = self._documents[name] = Document(self._next_number(), name, kind)
        self._new_documents.add(doc.number)
        self._session.queue("INSERT INTO hropedb_document VALUES ($1, $2, $3)", *doc)
        return doc

    def set_kind(self, doc: Document, kind: Kind | None) -> Document:
        doc = self._documents[doc.name] = doc._replace(kind=kind)
        sql = "UPDATE hropedb_document SET kind = $2 WHERE number = $1"
        self._session.queue(sql, doc.number, kind)
        return doc

    def add_snapshot(self, doc: Document, snapshot_id: str, body: bytes) -> None:
        key, parents = snapshot_key(snapshot_id), Record.from_body(doc.name, body, "").parents
        self._bodies[doc.number, key] = body
        self._session.queue(
            "INSERT INTO hropedb_snapshot VALUES ($1, $2, $3, $4)"
            " ON CONFLICT (doc, key) DO UPDATE SET body = $4 WHERE hropedb_snapshot.body <> $4",
            *(doc.number, key, snapshot_key(parents[0]) if parents else None, body),
        )

    def move_ref(self, doc: Document, ref: Ref, action: Action, note: Note) -> None:
        self._refs[doc.number, ref.name] = ref
        snapshot = ref.snapshot and bytes.fromhex(ref.snapshot)
        row = (doc.number, ref.name, snapshot, ref.is_tag, ref.time_us)
        self._session.queue(_SET_REF, *row)
        self._entries.append((*row, action, None if note == NO_NOTE else pack(note)))

    def log_prune(self, doc: Document, time_us: int) -> None:
        self._entries.append((doc.number, "", None, False, time_us, "prune", None))

    def skip_positions(self, last: int) -> None:
        self._session.queue("SELECT setval('hropedb_position', $1)", last)
        self._session.queue("UPDATE hropedb_store SET settled = $1", last)

    def require_format(self, version: int) -> None:
        self._session.queue("UPDATE hropedb_store SET format = $1 WHERE format < $1", version)

    def drop_snapshots(self, doc: Document, keys: Collection[str]) -> None:
        self._bodies.clear()
        for key in keys:
            sql = "DELETE FROM hropedb_snapshot WHERE doc = $1 AND key = $2"
            self._session.queue(sql, doc.number, snapshot_key(key))

    def drop_changes(self, positions: Collection[int]) -> None:
        sql = "DELETE FROM hropedb_move WHERE position = ANY ($1::bigint[])"
        self._session.queue(sql, list(positions))

    def drop_ref(self, doc: Document, name: str) -> None:
        self._refs[doc.number, name] = None
        self._entries = [entry for entry in self._entries if entry[:2] != (doc.number, name)]
        for sql in (
            "DELETE FROM hropedb_ref WHERE doc = $1 AND name = $2",
            "DELETE FROM hropedb_move WHERE doc = $1 AND ref = $2",
        ):
            self._session.queue(sql, doc.number, name)

    def drop_document(self, doc: Document) -> None:
        self._documents[doc.name] = None
        self._refs = {key: ref for key, ref in self._refs.items() if key[0] != doc.number}
        self._bodies.clear()
        self._entries = [entry for entry in self._entries if entry[0] != doc.number or not entry[1]]
        for sql in (
            "DELETE FROM hropedb_document WHERE number = $1",
            "DELETE FROM hropedb_ref WHERE doc = $1",
            "DELETE FROM hropedb_snapshot WHERE doc = $1",
            "DELETE FROM hropedb_move WHERE doc = $1 AND ref > ''",
        ):
            self._session.queue(sql, doc.number)

    def set_value(self, space: Space, key: bytes, value: bytes | None) -> None:
        self._values[space, key] = value
        if value is None:
            sql = "DELETE FROM hropedb_value WHERE space = $1 AND key = $2"
            self._session.queue(sql, int(space), key)
        else:
            self._session.queue(
                "INSERT INTO hropedb_value VALUES ($1, $2, $3)"
                " ON CONFLICT (space, key) DO UPDATE SET value = $3",
                *(int(space), key, value),
            )

    def drop_values(self, space: Space, prefix: bytes) -> None:
        for known in self._values:
            if known[0] is space and known[1].startswith(prefix):
                self._values[known] = None
        sql = "DELETE FROM hropedb_value WHERE space = $1 AND key BETWEEN $2 AND $3"
        self._session.queue(sql, int(space), prefix, prefix + b"\xff" * 256)

    def add_within(self, additions: Sequence[Addition]) -> bool:
        for addition in additions:
            self._values.pop((Space.USAGE, addition.key), None)
        [(fits,)] = self._session.query(counters.ADD, *counters.lock(self._session, additions))
        return bool(fits)

    def add_packs(self, packs: Collection[NewPack]) -> list[int]:
        numbers = [self._next_number() for _ in packs]
        for number, new in zip(numbers, packs, strict=True):
            self._add_pack(number, new)
            self._wants_packing |= new.loose and triggers_packing(number, new)
        return numbers

    def _add_pack(self, number: int, new: NewPack) -> None:
        """If gc may have taken its object for a crash's leftover, the pack goes into the tables."""
        setting = self._bucket_setting
        if new.shelf and setting and time_of(new.shelf.object) >= setting.horizon_us:
            self._session.queue(_ADD_PACK, number, False, b"", b"")
            index.add(self._session, number, new.shelf, new.fingerprints)
        else:
            self._session.queue(_ADD_PACK, number, new.loose, new.blob, new.fingerprints)

    def move_packs(self, packs: dict[int, NewPack]) -> None:
        """Stores them afresh, each under the number that it has."""
        for number, new in packs.items():
            self.drop_pack(number, None)
            self._add_pack(number, new)

    def drop_pack(self, number: int, fingerprints: bytes | None) -> None:
        self._loose.pop(number, None)
        self._session.queue(_DROP_PACK, number)
        if self._bucket_setting:
            index.drop(self._session, number)

    def wants_packing(self) -> bool:
        return self._wants_packing

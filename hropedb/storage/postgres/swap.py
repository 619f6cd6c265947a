"""A small commit in one round trip, as a compare-and-swap.

The commit is worked out against the head that this process last saw, with no database at hand. One
statement then writes it, unless the branch has moved, gc is running, a quota has changed or is
full, or its idempotency key has been used. In those cases, and if it needs anything else, the
caller runs it as a full transaction.
"""

import os
from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar, cast

from hropedb.errors import HropeError
from hropedb.storage.backend import KEY_LOCK, QUOTAS_VERSION, Addition, NewPack, Space, Writer
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.pins import COLLECTOR
from hropedb.storage.postgres import counters, locks
from hropedb.storage.postgres.objects.link import Link
from hropedb.storage.postgres.packs import PREFIX_BYTES
from hropedb.storage.postgres.reader import Head, PostgresReader, snapshot_key
from hropedb.storage.postgres.session import BEGIN_WRITE, Session
from hropedb.storage.postgres.writer import triggers_packing
from hropedb.storage.records import NO_NOTE, Action, Document, Note, Ref, pack

T = TypeVar("T")

_HEADS = 4096

_TEMPLATE = f"""
WITH {{sums}} moved AS (
    UPDATE hropedb_ref SET snapshot = $5, time_us = $6
    WHERE doc = $1 AND name = $2 AND snapshot = $3 AND time_us = $4
    AND NOT EXISTS (SELECT FROM hropedb_value WHERE space = {Space.SETTINGS:d} AND key = $8)
    AND NOT EXISTS (SELECT FROM hropedb_value WHERE space = {Space.IDEMPOTENCY:d} AND key = $9)
    AND NOT EXISTS (
        SELECT FROM hropedb_value
        WHERE space = {Space.SETTINGS:d} AND key = $16 AND value IS DISTINCT FROM $17) {{fits}}
    RETURNING nextval('hropedb_number') AS number), {{added}}
snapshot AS (
    INSERT INTO hropedb_snapshot SELECT $1, substr($5, 1, 16), substr($3, 1, 16), $7 FROM moved
    ON CONFLICT DO NOTHING),
receipt AS (
    INSERT INTO hropedb_value SELECT {Space.IDEMPOTENCY:d}, $9, $10 FROM moved
    WHERE $10::bytea IS NOT NULL),
extra AS (
    INSERT INTO hropedb_value SELECT {Space.DOCUMENT_ROWS:d}, $14, $15 FROM moved
    WHERE $14::bytea IS NOT NULL ON CONFLICT DO NOTHING),
pack AS (INSERT INTO hropedb_pack SELECT number, true, $11 FROM moved WHERE $11::bytea IS NOT NULL),
node AS (
    INSERT INTO hropedb_node SELECT number, slot, substr($12, slot * 32 + 1, {PREFIX_BYTES})
    FROM moved, generate_series(0, octet_length($12::bytea) / 32 - 1) AS slot)
INSERT INTO hropedb_move (doc, ref, snapshot, is_tag, time_us, action, note)
SELECT $1, $2, $5, false, $6, 'commit', $13 FROM moved, ({locks.ENTER_LOG}) AS entered
RETURNING (SELECT number FROM moved)"""
_SWAP = _TEMPLATE.format(sums="", fits="", added="")
_COUNTED_SWAP = _TEMPLATE.format(
    sums=f"{counters.sums(18)},",
    fits=f"AND {counters.FITS}",
    added=f"{counters.store_sums('EXISTS (SELECT FROM moved)')},",
)


class _NeedsTransactionError(Exception):
    """The work asked for something that a swap can't know or write."""


def _refuse(*_: object) -> NoReturn:
    raise _NeedsTransactionError


class _NoSession:
    queue = query = query_all = _refuse


class _Draft(PostgresReader):
    """A `Writer` that knows one head, and takes one commit to it."""

    def __init__(
        self, link: Link, head: Head, last_number: int, quotas_version: bytes | None
    ) -> None:
        super().__init__(cast(Session, _NoSession), link)
        self.old, self._last_number, self.quotas_version = head, last_number, quotas_version
        self._documents[head.doc.name] = head.doc
        self._refs[head.doc.number, head.ref.name] = head.ref
        self._bodies[head.doc.number, snapshot_key(head.ref.snapshot or "")] = head.body
        self.body = self.new = self.note = self.receipt = self.key = self.loose = cast(Any, None)
        self.row: tuple[bytes | None, bytes | None] = None, None
        self.additions: Sequence[Addition] = ()

    def __getattr__(self, _: str) -> NoReturn:
        """Every other write."""
        _refuse()

    def value(self, space: Space, key: bytes) -> bytes | None:
        """Says that there is none, or that the quotas are as last seen. The swap checks that."""
        if space is Space.SETTINGS and key == QUOTAS_VERSION:
            return self.quotas_version
        if space is Space.IDEMPOTENCY and self.key is None:
            self.key = key
        elif space is not Space.SETTINGS or key != COLLECTOR:
            _refuse()
        return None

    def set_value(self, space: Space, key: bytes, value: bytes | None) -> None:
        """Takes a receipt, and one new row about the snapshot, such as the token that made it."""
        if space is Space.DOCUMENT_ROWS and value and self.body and not self.row[0]:
            self.row = key, value
        elif space is Space.IDEMPOTENCY and key == self.key:
            self.receipt = value
        else:
            _refuse()

    def add_within(self, additions: Sequence[Addition]) -> bool:
        """Says that they fit, which the swap then checks."""
        self.additions = _refuse() if self.additions else additions
        return True

    def add_packs(self, packs: Collection[NewPack]) -> list[int]:
        for new in packs:
            self.loose = new if new.loose and not self.loose else _refuse()
        return []

    def add_snapshot(self, doc: Document, snapshot_id: str, body: bytes) -> None:
        self.body = _refuse() if self.body else body

    def move_ref(self, doc: Document, ref: Ref, action: Action, note: Note) -> None:
        if self.new or not self.body or (action, ref.name) != ("commit", self.old.ref.name):
            _refuse()
        self.new, self.note = ref, None if note == NO_NOTE else pack(note)

    def document(self, name: str) -> Document | None:
        return self.old.doc if name == self.old.doc.name else _refuse()

    def ref(self, doc: Document, name: str) -> Ref | None:
        return self.old.ref if name == self.old.ref.name and not self.new else _refuse()

    def wants_packing(self) -> bool:
        """Its pack has no number yet, so the last one that this process was given stands in."""
        return bool(self.loose) and triggers_packing(self._last_number, self.loose)


class Swap(NamedTuple, Generic[T]):
    """A commit that is ready to be sent, and what its work returned."""

    draft: _Draft
    names: Collection[str]
    result: T


class Swaps:
    """The heads that one connection last saw, and commits against them. Thread-safe."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._heads = BoundedCache[str, Head](_HEADS)
        self.last_number = int.from_bytes(os.urandom(4))
        self.quotas_version: bytes | None = None

    def remember(self, reader: PostgresReader) -> None:
        """Call it once what `reader` has seen, or written, is committed."""
        for head in reader.heads():
            self._heads.put(head.doc.name, head)

    def prepare(self, work: Callable[[Writer], T], names: Collection[str]) -> Swap[T] | None:
        docs = [name for name in names if not name.startswith(KEY_LOCK)]
        if len(docs) != 1 or not (head := self._heads.pop(docs[0], None)):
            return None
        draft = _Draft(self._link, head, self.last_number, self.quotas_version)
        try:
            result = work(cast(Writer, draft))
        except (_NeedsTransactionError, HropeError):  # the error may come of a stale head
            return None
        return Swap(draft, names, result) if draft.new else None

    def send(self, session: Session, swap: Swap[Any], is_repeat: bool) -> bool:
        """Whether the commit has landed. It is safe to repeat: the head can't be swapped twice."""
        draft = swap.draft
        (doc, old, _), new = draft.old, draft.new
        blob, fingerprints, *_ = draft.loose or (None, None)
        session.queue(BEGIN_WRITE)
        locks.take(session, swap.names)
        additions = counters.lock(session, draft.additions) if draft.additions else ()
        statement = (
            _COUNTED_SWAP if additions else _SWAP,
            *(doc.number, old.name, bytes.fromhex(old.snapshot or ""), old.time_us),
            *(bytes.fromhex(new.snapshot), new.time_us, draft.body, COLLECTOR),
            *(draft.key, draft.receipt, blob, fingerprints, draft.note, *draft.row),
            *(QUOTAS_VERSION, draft.quotas_version, *additions),
        )
        if rows := session.query_all(statement, ("COMMIT",))[0]:
            self.last_number = rows[0][0]
            self._heads.put(doc.name, Head(doc, new, draft.body))
            return True
        return is_repeat and bool(PostgresReader(session, self._link).snapshot(doc, new.snapshot))

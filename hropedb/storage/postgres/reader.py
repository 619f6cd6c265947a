"""The `Reader`. It fetches ahead what is usually asked for next, and remembers it."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from hropedb.storage.backend import Places, Space
from hropedb.storage.paging import end_of_prefix
from hropedb.storage.postgres.objects.link import Link
from hropedb.storage.postgres.packs import PackReader
from hropedb.storage.postgres.session import BEGIN_READ, Rows, Session, Statement
from hropedb.storage.records import NO_NOTE, Document, LastChange, Move, Note, Record, Ref, unpack

_KEY_DIGITS = 32
_MAX_SNAPSHOTS_AHEAD = 250
_MAX_SNAPSHOTS_KEPT = 1000
_WHOLE_ID = re.compile("[0-9a-f]{64}")

_HEAD = """
    r.snapshot, r.is_tag, r.time_us,
    (SELECT body FROM hropedb_snapshot s WHERE s.doc = r.doc AND s.key = substr(r.snapshot, 1, 16))
"""
DOCUMENTS_WITH_MAIN = f"""
SELECT found.* FROM string_to_table($1, E'\\n') AS wanted, LATERAL (
    SELECT d.number, d.name, d.kind, {_HEAD} FROM hropedb_document d
    LEFT JOIN hropedb_ref r ON r.doc = d.number AND r.name = 'main'
    WHERE d.name = wanted LIMIT 1) found"""
_PLACE = """
SELECT d.number, d.kind, r.snapshot, r.is_tag, r.time_us, (
    SELECT body FROM hropedb_snapshot
    WHERE doc = d.number AND key = coalesce(substr(r.snapshot, 1, 16), $3))
FROM hropedb_document d LEFT JOIN hropedb_ref r ON r.doc = d.number AND r.name = $2
WHERE d.name = $1"""
_SNAPSHOTS_IN_ORDER = """
SELECT key, body FROM hropedb_snapshot WHERE doc = $1 AND key >= $2 ORDER BY key LIMIT $3"""
_SNAPSHOT_AND_ANCESTORS = """
WITH RECURSIVE line AS (
    SELECT key, body, first_parent FROM hropedb_snapshot WHERE doc = $1 AND key = $2
    UNION ALL
    SELECT parent.* FROM line, LATERAL (
        SELECT key, body, first_parent FROM hropedb_snapshot
        WHERE doc = $1 AND key = line.first_parent LIMIT 1) parent)
SELECT key, body FROM line LIMIT $3"""
_MOVES = """
SELECT position, doc, (SELECT name FROM hropedb_document WHERE number = doc),
    ref, is_tag, action, snapshot, time_us, note
FROM hropedb_move"""
_MOVE_SOON_AFTER = f"""
WITH RECURSIVE span(low, high) AS (
    SELECT 0::bigint, $3::bigint
    UNION ALL
    SELECT CASE WHEN is_later THEN low ELSE middle END, CASE WHEN is_later THEN middle ELSE high END
    FROM span, LATERAL (SELECT (low + high) / 2 AS middle) half, LATERAL (
        SELECT time_us > $4 AS is_later FROM hropedb_move
        WHERE doc = $1 AND ref = $2 AND position >= middle ORDER BY position LIMIT 1) probe
    WHERE high - low > 1)
{_MOVES} WHERE doc = $1 AND ref = $2 AND position >= (SELECT min(high) FROM span)
ORDER BY position LIMIT 1"""
_CHANGED_BEFORE = """
WITH recent AS (
    SELECT position, doc, ref FROM hropedb_move WHERE position < $1 ORDER BY position DESC LIMIT $2)
SELECT (SELECT min(position) FROM recent), newest, found.*
FROM (SELECT doc, max(position) FILTER (WHERE ref > '') AS newest FROM recent GROUP BY doc) changed
LEFT JOIN LATERAL (SELECT number, name, kind FROM hropedb_document WHERE number = doc LIMIT 1) found
ON true ORDER BY newest DESC"""
_LAST_CHANGES = """
SELECT number, last.* FROM unnest($1::bigint[]) AS number, LATERAL (
    SELECT newest.* FROM hropedb_ref r, LATERAL (
        SELECT position, time_us FROM hropedb_move
        WHERE doc = r.doc AND ref = r.name ORDER BY position DESC LIMIT 1) newest
    WHERE r.doc = number ORDER BY position DESC LIMIT 1) last"""
VALUES_OF = """
SELECT wanted, (SELECT value FROM hropedb_value WHERE space = $1 AND key = wanted)
FROM string_to_table($2, ' ') AS digits, decode(digits, 'hex') AS wanted"""


class Head(NamedTuple):
    """A branch, and the stored record of its snapshot."""

    doc: Document
    ref: Ref
    body: bytes


def snapshot_key(snapshot_id: str) -> bytes:
    return bytes.fromhex(snapshot_id[:_KEY_DIGITS])


def _key_of_id(ref: str) -> bytes | None:
    return snapshot_key(ref) if len(ref) == 64 and _WHOLE_ID.fullmatch(ref) else None


def fetch_places(session: Session, places: Places) -> list[Rows]:
    """Their documents, refs and snapshots as of one moment, in one round trip."""
    statements: list[Statement] = [(_PLACE, doc, ref, _key_of_id(ref)) for doc, ref in places]
    if len(places) == 1:
        return session.query_all(*statements)
    session.queue(BEGIN_READ)
    return session.query_all(*statements, ("COMMIT",))[:-1]


def _ref(name: str, snapshot: bytes | None, is_tag: bool, time_us: int) -> Ref:
    return Ref(name, snapshot.hex() if snapshot else None, is_tag, time_us)


def _move(row: tuple[Any, ...]) -> Move:
    position, number, doc, ref, is_tag, action, snapshot, time_us, packed = row
    note = Note(*unpack(packed, "a log entry")) if packed else NO_NOTE
    return Move(
        position, number, doc, ref, is_tag, action, snapshot and snapshot.hex(), time_us, note
    )


class _AccessPattern:
    """Counts consecutive snapshot reads in key order, or along parents, to size read-ahead."""

    def __init__(self) -> None:
        self.in_order = self.of_ancestors = 0
        self._key, self._parents = b"", list[bytes]()

    def note(self, key: bytes) -> None:
        self.in_order = self.in_order + 1 if key > self._key else 0
        self.of_ancestors = self.of_ancestors + 1 if key in self._parents else 0
        self._key = key

    def follow(self, record: Record) -> None:
        self._parents = list(map(snapshot_key, record.parents))


class PostgresReader(PackReader):
    def __init__(self, session: Session, link: Link) -> None:
        super().__init__(session, link)
        self._documents: dict[str, Document | None] = {}
        self._refs: dict[tuple[int, str], Ref | None] = {}
        self._bodies: dict[tuple[int, bytes], bytes] = {}
        self._pattern = _AccessPattern()

    def _keep_documents(self, names: Collection[str], rows: Rows) -> None:
        self._documents.update(dict.fromkeys(names))
        for number, name, kind, *main in rows:
            self._documents[name] = Document(number, name, kind)
            self._keep_ref(number, "main", *main)

    def _keep_ref(
        self, doc: int, name: str, snapshot: Any, is_tag: Any, time_us: Any, body: Any
    ) -> None:
        self._refs[doc, name] = None if time_us is None else _ref(name, snapshot, is_tag, time_us)
        if body is not None:
            self._bodies[doc, snapshot_key(snapshot.hex())] = body

    def keep_places(self, places: Places, answers: list[Rows]) -> None:
        """Takes what `fetch_places` returned."""
        for (name, ref), rows in zip(places, answers, strict=True):
            self._documents[name] = None
            for number, kind, snapshot, is_tag, time_us, body in rows:
                self._documents[name] = Document(number, name, kind)
                if not (key := _key_of_id(ref)):
                    self._keep_ref(number, ref, snapshot, is_tag, time_us, body)
                elif body is not None:
                    self._bodies[number, key] = body

    def heads(self) -> Iterator[Head]:
        """The branches that it has seen along with their snapshots, the last to move last."""
        docs = {doc.number: doc for doc in self._documents.values() if doc and doc.kind}
        refs = [(ref.time_us, number, ref) for (number, _), ref in self._refs.items() if ref]
        for _, number, ref in sorted(refs) if len(refs) > 1 else refs:
            body = ref.snapshot and self._bodies.get((number, snapshot_key(ref.snapshot)))
            if body and not ref.is_tag and number in docs:
                yield Head(docs[number], ref, body)

    def document(self, name: str) -> Document | None:
        if name not in self._documents:
            self._keep_documents([name], self._session.query(DOCUMENTS_WITH_MAIN, name))
        return self._documents[name]

    def documents(self, prefix: str, after: str, limit: int) -> list[Document]:
        rows = self._session.query(
            "SELECT number, name, kind FROM hropedb_document"
            " WHERE name >= $1 AND name > $2 AND name < $3 ORDER BY name LIMIT $4",
            *(prefix, after, end_of_prefix(prefix), limit),
        )
        return [Document(*row) for row in rows]

    def documents_named(self, names: list[str]) -> list[Document]:
        if new := [name for name in names if name not in self._documents]:
            self._keep_documents(new, self._session.query(DOCUMENTS_WITH_MAIN, "\n".join(new)))
        return list(filter(None, map(self.document, names)))

    def ref(self, doc: Document, name: str) -> Ref | None:
        if (doc.number, name) not in self._refs:
            sql = f"SELECT {_HEAD} FROM hropedb_ref r WHERE doc = $1 AND name = $2"
            rows = self._session.query(sql, doc.number, name)
            self._keep_ref(doc.number, name, *(rows[0] if rows else [None] * 4))
        return self._refs[doc.number, name]

    def refs(self, doc: Document, after: str, limit: int) -> list[Ref]:
        rows = self._session.query(
            "SELECT name, snapshot, is_tag, time_us FROM hropedb_ref"
            " WHERE doc = $1 AND name > $2 ORDER BY name LIMIT $3",
            *(doc.number, after, limit),
        )
        return [_ref(*row) for row in rows]

    def live_refs(self, doc: Document, is_tag: bool, after: str, limit: int) -> list[Ref]:
        rows = self._session.query(
            "SELECT name, snapshot, is_tag, time_us FROM hropedb_ref WHERE doc = $1 AND name > $2"
            " AND is_tag = $3 AND snapshot IS NOT NULL ORDER BY name LIMIT $4",
            *(doc.number, after, is_tag, limit),
        )
        return [_ref(*row) for row in rows]

    def last_changes(self, docs: list[Document]) -> list[LastChange]:
        rows = self._session.query(_LAST_CHANGES, [doc.number for doc in docs]) if docs else []
        found = {number: LastChange(*change) for number, *change in rows}
        return [found.get(doc.number, LastChange(0, 0)) for doc in docs]

    def snapshot(self, doc: Document, snapshot_id: str) -> Record | None:
        key = snapshot_key(snapshot_id)
        self._pattern.note(key)
        body = self._bodies.get((doc.number, key)) or self._fetch_body(doc, key)
        if body is None:
            return None
        record = Record.from_body(doc.name, body, key.hex())
        self._pattern.follow(record)
        return record if record.id.startswith(snapshot_id) else None

    def _fetch_body(self, doc: Document, key: bytes) -> bytes | None:
        """Fetches a snapshot's record, and more of them the longer a pattern has lasted."""
        sql, count = _SNAPSHOT_AND_ANCESTORS, 1 + 4 * self._pattern.of_ancestors
        if self._pattern.in_order > 4 and not self._pattern.of_ancestors:
            sql, count = _SNAPSHOTS_IN_ORDER, 4 * self._pattern.in_order
        rows = self._session.query(sql, doc.number, key, min(count, _MAX_SNAPSHOTS_AHEAD))
        if len(rows) > 1 and len(self._bodies) > _MAX_SNAPSHOTS_KEPT:
            self._bodies.clear()
        self._bodies.update(((doc.number, found), body) for found, body in rows)
        return self._bodies.get((doc.number, key))

    def snapshot_keys(self, doc: Document, prefix: str, after: str, limit: int) -> list[str]:
        lowest, highest = (snapshot_key(prefix.ljust(_KEY_DIGITS, digit)) for digit in "0f")
        rows = self._session.query(
            "SELECT key FROM hropedb_snapshot"
            " WHERE doc = $1 AND key BETWEEN $2 AND $3 AND key > $4 ORDER BY key LIMIT $5",
            *(doc.number, lowest, highest, snapshot_key(after), limit),
        )
        return [key.hex() for (key,) in rows]

    def moves(self, doc: Document, ref: str, before: int | None, limit: int) -> list[Move]:
        rows = self._session.query(
            f"{_MOVES} WHERE doc = $1 AND ref = $2 AND position < $3"
            " ORDER BY position DESC LIMIT $4",
            *(doc.number, ref, 2**63 - 1 if before is None else before, limit),
        )
        return list(map(_move, rows))

    def move_soon_after(self, doc: Document, later: Move, time_us: int) -> Move:
        asked = doc.number, later.ref, later.position, time_us
        return _move(self._session.query(_MOVE_SOON_AFTER, *asked)[0])

    def changed_before(
        self, before: int | None, count: int
    ) -> tuple[list[tuple[int, Document]], int]:
        rows = self._session.query(_CHANGED_BEFORE, 2**63 - 1 if before is None else before, count)
        changed = [(newest, Document(*doc)) for _, newest, *doc in rows if newest]
        return changed, rows[0][0] if rows else 0

    def changes(self, after: int, limit: int) -> list[Move]:
        rows = self._session.query(
            f"{_MOVES} WHERE position > $1 AND position <= (SELECT settled FROM hropedb_store)"
            " ORDER BY position LIMIT $2",
            *(after, limit),
        )
        return list(map(_move, rows))

    def last_position(self) -> int:
        return int(self._session.query("SELECT settled FROM hropedb_store")[0][0])

    def values_of(self, space: Space, keys: list[bytes]) -> list[bytes | None]:
        if new := [key.hex() for key in keys if (space, key) not in self._values]:
            rows = self._session.query(VALUES_OF, int(space), " ".join(new))
            self._values.update(((space, key), value) for key, value in rows)
        return [self._values[space, key] for key in keys]

    def values(self, space: Space, after: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        return self._session.query(
            "SELECT key, value FROM hropedb_value"
            " WHERE space = $1 AND key > $2 ORDER BY key LIMIT $3",
            *(int(space), after, limit),
        )

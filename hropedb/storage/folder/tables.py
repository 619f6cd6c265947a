"""Documents, refs, snapshots and the log as rows of one table. docs/format.md lists the rows."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from hashlib import sha256
from itertools import groupby, islice
from typing import Any

from hropedb.errors import CorruptionError
from hropedb.rope.content import KINDS, Kind
from hropedb.storage.backend import Addition, Space
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.folder import log_search
from hropedb.storage.folder.files import format_of, set_format
from hropedb.storage.folder.packs import PackTables, read_counter
from hropedb.storage.records import (
    ACTIONS,
    NO_NOTE,
    Action,
    Document,
    LastChange,
    Move,
    Note,
    Record,
    Ref,
    checked,
    pack,
    unpack,
    with_checksum,
)

_DOCUMENT, _NAME, _REF, _SNAPSHOT, _MOVE, _VALUE = b"d", b"n", b"r", b"s", b"m", b"v"
_TABLES = b"cdlmnrsv"  # with the counters and the loose packs
_LAST_DOCUMENT, _LAST_MOVE = b"cd", b"cm"
_NAME_KEY_SIZE = 448  # LMDB's keys stop at 511 bytes. A longer name is cut here, and hashed.
_ID_KEY_DIGITS = 32
_VALUE_NAMES = {space: f"a row of the store's {space.name.lower()} table" for space in Space}


def _name_key(name: str) -> bytes:
    key = name.encode()
    return key if len(key) < _NAME_KEY_SIZE else key[:_NAME_KEY_SIZE] + sha256(key).digest()


def _under(table: bytes, doc: Document) -> bytes:
    return table + doc.number.to_bytes(5)


def _move_key(position: int) -> bytes:
    return _MOVE + position.to_bytes(6)


def _row(*fields: object) -> bytes:
    return with_checksum(pack(fields))


def _fields(row: bytes, what: str) -> Any:
    return unpack(checked(row, what), what)


@lru_cache(maxsize=1024)
def _document(row: bytes) -> Document:
    name, number, kind = _fields(row, "a document's record")
    return Document(number, name, None if kind is None else KINDS[kind])


_refs = BoundedCache[bytes, tuple[Ref, int]](1024)


def _ref(row: bytes) -> tuple[Ref, int]:
    """The ref, and the position of its last move."""
    if known := _refs.get(row):
        return known
    name, snapshot, is_tag, time_us, position = _fields(row, "a branch's record")
    return _refs.put(row, (Ref(name, snapshot and snapshot.hex(), is_tag, time_us), position))


class Tables(PackTables):
    """The `Reader` and `Writer` of a folder."""

    __slots__ = ()

    def _named(
        self, table: bytes, prefix: str, after: str, may_do: Callable[[bytes], bool] | None = None
    ) -> Iterator[bytes]:
        """Rows in the order of their names, which is their keys' order except among cut names.

        Rows that `may_do` refuses are passed over, and not decoded.
        """
        start = max(prefix, after).encode()[:_NAME_KEY_SIZE]
        key_prefix = prefix.encode()[:_NAME_KEY_SIZE]
        if not start.startswith(key_prefix):
            return
        items = self.table.scan(table + key_prefix, start[len(key_prefix) :])
        if may_do:
            items = (item for item in items if may_do(item[1]))
        for _, group in groupby(items, lambda item: item[0][: len(table) + _NAME_KEY_SIZE]):
            for name, row in sorted((_fields(row, "a name's record")[0], row) for _, row in group):
                if name > after and name.startswith(prefix):
                    yield row

    def check_keys(self) -> None:
        """Raises unless every key is in order, in a known table, and of an existing document."""
        previous = b""
        for key, _ in self.table.scan(b""):
            is_new_owner = key[:1] in (_REF, _SNAPSHOT) and key[:6] != previous[:6]
            is_orphan = is_new_owner and self.table.get(_NAME + key[1:6]) is None
            if key <= previous or key[:1] not in _TABLES or is_orphan:
                raise CorruptionError(f"the key {key[:22].hex()} is damaged")
            previous = key

    def document(self, name: str) -> Document | None:
        row = self.table.get(_DOCUMENT + _name_key(name))
        if (doc := row and _document(row)) and doc.name != name:
            raise CorruptionError(f"the key of the document {doc.name!r} is damaged")
        return doc or None

    def documents(self, prefix: str, after: str, limit: int) -> list[Document]:
        return list(map(_document, islice(self._named(_DOCUMENT, prefix, after), limit)))

    def documents_named(self, names: list[str]) -> list[Document]:
        return list(filter(None, map(self.document, names)))

    def ref(self, doc: Document, name: str) -> Ref | None:
        row = self.table.get(_under(_REF, doc) + _name_key(name))
        if (ref := row and _ref(row)[0]) and ref.name != name:
            raise CorruptionError(f"the key of {ref.name!r} of {doc.name!r} is damaged")
        return ref or None

    def refs(self, doc: Document, after: str, limit: int) -> list[Ref]:
        return [_ref(row)[0] for row in islice(self._named(_under(_REF, doc), "", after), limit)]

    def live_refs(self, doc: Document, is_tag: bool, after: str, limit: int) -> list[Ref]:
        wanted, other = (pack((flag, 2**40))[1:3] for flag in (is_tag, not is_tag))

        def may_do(row: bytes) -> bool:
            """By the flag, and the first byte of the time that follows it."""
            return other not in row or wanted in row

        refs = (_ref(row)[0] for row in self._named(_under(_REF, doc), "", after, may_do))
        return list(islice((ref for ref in refs if ref.snapshot and ref.is_tag == is_tag), limit))

    def last_changes(self, docs: list[Document]) -> list[LastChange]:
        def of(doc: Document) -> Iterator[LastChange]:
            refs = (_ref(row) for _, row in self.table.scan(_under(_REF, doc)))
            return (LastChange(position, ref.time_us) for ref, position in refs)

        return [max(of(doc), default=LastChange(0, 0)) for doc in docs]

    def snapshot(self, doc: Document, snapshot_id: str) -> Record | None:
        key = snapshot_id[:_ID_KEY_DIGITS]
        body = self.table.get(_under(_SNAPSHOT, doc) + bytes.fromhex(key))
        if body is None:
            return None
        record = Record.from_body(doc.name, body, key)
        return record if record.id.startswith(snapshot_id) else None

    def snapshot_keys(self, doc: Document, prefix: str, after: str, limit: int) -> list[str]:
        table, prefix = _under(_SNAPSHOT, doc), prefix[:_ID_KEY_DIGITS]
        whole_bytes = bytes.fromhex(prefix[: len(prefix) // 2 * 2])
        items = self.table.scan(table + whole_bytes, bytes.fromhex(after)[len(whole_bytes) :])
        keys = (key[len(table) :].hex() for key, _ in items)
        return list(islice((key for key in keys if key > after and key.startswith(prefix)), limit))

    def _last_move(self, ref_key: bytes) -> int:
        row = self.table.get(ref_key)
        return _ref(row)[1] if row else 0

    def _move(self, position: int, row: bytes, doc: str | None = None) -> tuple[Move, int]:
        """The move, and the position of that ref's previous one."""
        number, ref, is_tag, action, snapshot, time_us, gap, *note = _fields(row, "a log entry")
        if doc is None and (name := self.table.get(_NAME + number.to_bytes(5))):
            doc = _fields(name, "a document's record")[0]
        to = snapshot and snapshot.hex()
        move = Move(position, number, doc, ref, is_tag, ACTIONS[action], to, time_us, Note(*note))
        return move, position - gap if gap else 0

    def _moves_from(self, doc: Document, position: int) -> Iterator[Move]:
        while row := self.table.get(_move_key(position)):
            move, position = self._move(position, row, doc.name)
            yield move

    def moves(self, doc: Document, ref: str, before: int | None, limit: int) -> list[Move]:
        if before is None:
            last = self._last_move(_under(_REF, doc) + _name_key(ref))
            return list(islice(self._moves_from(doc, last), limit))
        moves = self._moves_from(doc, before)
        first = next(moves, None)
        if first is None or (first.doc_number, first.ref) != (doc.number, ref):
            return []
        return list(islice(moves, limit))

    def move_soon_after(self, doc: Document, later: Move, time_us: int) -> Move:
        return log_search.move_soon_after(self._entries_after, later, time_us)

    def _entries_after(self, position: int) -> Iterator[Move]:
        items = self.table.scan(_MOVE, (position + 1).to_bytes(6))
        return (self._move(int.from_bytes(key[1:]), row)[0] for key, row in items)

    def changes(self, after: int, limit: int) -> list[Move]:
        return list(islice(self._entries_after(after), limit))

    def changed_before(
        self, before: int | None, count: int
    ) -> tuple[list[tuple[int, Document]], int]:
        before = self.last_position() + 1 if before is None else before
        start, stop_key = max(before - count, 0), _move_key(before)
        newest: dict[tuple[int, str], tuple[bytes, bytes]] = {}  # by document and ref
        for key, row in self.table.scan(_MOVE, start.to_bytes(6)):
            if key >= stop_key:
                break
            fields = unpack(row[:-4], "a log entry")  # those that count are checked below
            newest[fields[0], fields[1]] = key, row
        if not newest:
            return [], log_search.last_position_before(self._entries_after, start) + 1
        moves = (self._move(int.from_bytes(key[1:]), row)[0] for key, row in newest.values())
        last = {move.doc: move.position for move in sorted(moves) if move.doc and move.ref}
        docs = self.documents_named(list(last))
        return sorted([(last[doc.name], doc) for doc in docs], reverse=True), start

    def last_position(self) -> int:
        return read_counter(self.table.get(_LAST_MOVE))

    def value(self, space: Space, key: bytes) -> bytes | None:
        row = self.table.get(b"%b%c%b" % (_VALUE, space, key))
        return None if row is None else checked(row, _VALUE_NAMES[space])

    def values_of(self, space: Space, keys: list[bytes]) -> list[bytes | None]:
        return [self.value(space, key) for key in keys]

    def values(self, space: Space, after: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        items = self.table.scan(b"%b%c" % (_VALUE, space), after + b"\0")
        return [(key[2:], checked(row, _VALUE_NAMES[space])) for key, row in islice(items, limit)]

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        before = dict(self.table.pending)
        try:
            yield
        except BaseException:
            self.table.pending = before
            raise

    def _count(self, counter: bytes) -> int:
        number = read_counter(self.table.get(counter)) + 1
        self.table.pending[counter] = with_checksum(number.to_bytes(6))
        return number

    def add_document(self, name: str, kind: Kind) -> Document:
        doc = Document(self._count(_LAST_DOCUMENT), name, kind)
        if self.table.get(_under(_NAME, doc)) is not None:
            raise CorruptionError("the counter of documents is damaged")
        if self.table.get(_under(_NAME, doc)):
            raise CorruptionError("the count of documents is missing")
        self.table.pending[_under(_NAME, doc)] = _row(name)
        return self.set_kind(doc, kind)

    def set_kind(self, doc: Document, kind: Kind | None) -> Document:
        row = _row(doc.name, doc.number, kind and KINDS.index(kind))
        self.table.pending[_DOCUMENT + _name_key(doc.name)] = row
        return doc._replace(kind=kind)

    def add_snapshot(self, doc: Document, snapshot_id: str, body: bytes) -> None:
        key = _under(_SNAPSHOT, doc) + bytes.fromhex(snapshot_id[:_ID_KEY_DIGITS])
        self.table.pending[key] = body

    def move_ref(self, doc: Document, ref: Ref, action: Action, note: Note) -> None:
        key = _under(_REF, doc) + _name_key(ref.name)
        previous, position = self._last_move(key), self._count(_LAST_MOVE)
        snapshot = ref.snapshot and bytes.fromhex(ref.snapshot)
        row = self.table.pending[key] = _row(ref.name, snapshot, ref.is_tag, ref.time_us, position)
        _refs.put(row, (ref, position))
        self.table.pending[_move_key(position)] = _row(
            doc.number,
            ref.name,
            ref.is_tag,
            ACTIONS.index(action),
            snapshot,
            ref.time_us,
            previous and position - previous,
            *(() if note == NO_NOTE else note),
        )

    def log_prune(self, doc: Document, time_us: int) -> None:
        row = _row(doc.number, "", False, ACTIONS.index("prune"), None, time_us, 0)
        self.table.pending[_move_key(self._count(_LAST_MOVE))] = row

    def skip_positions(self, last: int) -> None:
        self.table.pending[_LAST_MOVE] = with_checksum(last.to_bytes(6))

    def require_format(self, version: int) -> None:
        if format_of(self.txn) < version:
            set_format(self.txn, version)
            self.table.must_fold = True

    def _drop(self, keys: Iterator[bytes]) -> None:
        self.table.pending.update(dict.fromkeys(keys))

    def drop_snapshots(self, doc: Document, keys: Collection[str]) -> None:
        table = _under(_SNAPSHOT, doc)
        self._drop(table + bytes.fromhex(key[:_ID_KEY_DIGITS]) for key in keys)

    def drop_changes(self, positions: Collection[int]) -> None:
        self._drop(map(_move_key, positions))

    def _drop_ref(self, doc: Document, key: bytes) -> None:
        self.drop_changes([move.position for move in self._moves_from(doc, self._last_move(key))])
        self.table.pending[key] = None

    def drop_ref(self, doc: Document, name: str) -> None:
        self._drop_ref(doc, _under(_REF, doc) + _name_key(name))

    def drop_document(self, doc: Document) -> None:
        for key, _ in list(self.table.scan(_under(_REF, doc))):
            self._drop_ref(doc, key)
        self._drop(key for key, _ in self.table.scan(_under(_SNAPSHOT, doc)))
        self._drop(iter((_DOCUMENT + _name_key(doc.name), _under(_NAME, doc))))

    def set_value(self, space: Space, key: bytes, value: bytes | None) -> None:
        row = None if value is None else with_checksum(value)
        self.table.pending[b"%b%c%b" % (_VALUE, space, key)] = row

    def add_within(self, additions: Sequence[Addition]) -> bool:
        totals = {}
        for key, amount, most in additions:
            totals[key] = int.from_bytes(self.value(Space.USAGE, key) or b"", signed=True) + amount
            if totals[key] > most:
                return False
        for key, total in totals.items():
            self.set_value(Space.USAGE, key, total.to_bytes(8, signed=True))
        return True

    def drop_values(self, space: Space, prefix: bytes) -> None:
        self._drop(key for key, _ in self.table.scan(b"%b%c%b" % (_VALUE, space, prefix)))

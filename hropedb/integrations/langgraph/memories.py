"""Where a `HropeStore`'s memories are, and every change to them.

A memory is the text document PREFIX/LABEL/.../KEY, of up to three lines of JSON: its value; its
namespace, key, times and time to live; and its vectors. Each put is a snapshot. A read that renews
the time to live makes none, and sets the attribute `read_at`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from langgraph.store.base import PutOp

import hropedb
from hropedb import limits
from hropedb.integrations.langgraph.threads import despite_races
from hropedb.integrations.names import folder, segment
from hropedb.protocol.messages import from_lines, to_lines

if TYPE_CHECKING:
    from hropedb.integrations.langgraph.vectors import Vectors

Namespace = tuple[str, ...]

_EVERY = 2**62  # as a limit, it asks for the largest pages from the start
_READ_AT = "read_at"


def now() -> datetime:
    """The clock by which memories are dated and expire."""
    return datetime.now(UTC)


class Memory(NamedTuple):
    """One version of a memory. `ttl` is in minutes."""

    doc: str
    snapshot: str
    value: dict[str, Any]
    namespace: Namespace
    key: str
    created_at: datetime
    updated_at: datetime
    ttl: float | None
    vectors: "Vectors | None"

    @staticmethod
    def read(snapshot: hropedb.Snapshot) -> "Memory":
        """Raises `InvalidInputError` for a document that holds something else."""
        try:
            value, header, *more = from_lines(snapshot.read_bytes(), snapshot.doc)
            place = tuple(header["namespace"]), header["key"]
            created, updated = (datetime.fromisoformat(header[t]) for t in ("created", "updated"))
            vectors = None
            if more:
                from hropedb.integrations.langgraph.vectors import Vectors

                vectors = Vectors(more[0]["vectors"])
            return Memory(
                snapshot.doc, snapshot.id, value, *place, created, updated, header["ttl"], vectors
            )
        except (ValueError, KeyError, TypeError):
            raise hropedb.InvalidInputError(
                f"{snapshot.doc!r} is not a memory: give HropeStore a prefix of its own"
            ) from None

    def item_fields(self) -> dict[str, Any]:
        """For an `Item`, whose holder may change its value."""
        times = {"created_at": self.created_at, "updated_at": self.updated_at}
        return {"namespace": self.namespace, "key": self.key, "value": deepcopy(self.value)} | times

    def outlives(self, since: datetime, time: datetime) -> bool:
        """Whether it is still alive at `time`, if it was last used at `since`."""
        return self.ttl is None or (time - since).total_seconds() < self.ttl * 60


class Memories:
    """Remembers the versions that it has read, and asks the store each time which are current."""

    def __init__(self, db: hropedb.Database, prefix: str) -> None:
        self._db, self._prefix = db, folder(prefix)
        self._forget()

    def _forget(self) -> None:
        self._cache: dict[str, tuple[Memory, int]] = {}  # by document, with the stored size
        self._cached_bytes = 0

    def _folder(self, namespace: Iterable[str]) -> str:
        return self._prefix + "".join(f"{segment(label)}/" for label in namespace)

    def name(self, namespace: Namespace, key: str) -> str:
        return self._folder(namespace) + segment(key)

    def _load(self, head: hropedb.Snapshot) -> Memory | None:
        """None if it has been erased since its head was found."""
        known, known_bytes = self._cache.get(head.doc, (None, 0))
        if known and known.snapshot == head.id:
            return known
        try:
            memory = Memory.read(head)
        except hropedb.NotFoundError:
            return self._head(head.doc)
        if self._cached_bytes > limits.MEMORY_CACHE_BYTES.most:
            self._forget()
        self._cached_bytes += head.size_bytes - known_bytes
        self._cache[head.doc] = memory, head.size_bytes
        return memory

    def _head(self, doc: str) -> Memory | None:
        try:
            head = self._db.checkout(doc)
        except hropedb.NotFoundError:
            return None
        return self._load(head)

    def _is_expired(self, memory: Memory, attrs: Mapping[str, Any] | None = None) -> bool:
        if memory.ttl is None or memory.outlives(memory.updated_at, now()):
            return False
        with suppress(hropedb.NotFoundError):
            attrs = self._db.attrs(memory.doc) if attrs is None else attrs
        read_at = (attrs or {}).get(_READ_AT)
        return not (read_at and memory.outlives(datetime.fromisoformat(read_at), now()))

    def get(self, namespace: Namespace, key: str, omit_expired: bool) -> Memory | None:
        memory = self._head(self.name(namespace, key))
        return None if memory and omit_expired and self._is_expired(memory) else memory

    def _scan(self, namespace: Namespace) -> Iterator[tuple[Memory, bool]]:
        """Each memory in it or below it, and whether it has expired."""
        prefix, attrs = self._folder(namespace), None
        for memory in filter(None, map(self._load, self._db.heads(prefix, limit=_EVERY))):
            if memory.ttl is None or memory.outlives(memory.updated_at, now()):
                yield memory, False
                continue
            if attrs is None:
                attrs = {doc.name: doc.attrs for doc in self._db.list_docs(prefix, limit=_EVERY)}
            yield memory, self._is_expired(memory, attrs.get(memory.doc))

    def under(self, namespace: Namespace, omit_expired: bool) -> list[Memory]:
        """Oldest first within a namespace, and the namespaces in order of their oldest."""
        found = [each for each, expired in self._scan(namespace) if not (expired and omit_expired)]
        found.sort(key=lambda memory: memory.created_at)
        ranks = dict[Namespace, int]()
        return sorted(found, key=lambda memory: ranks.setdefault(memory.namespace, len(ranks)))

    def namespaces(self, within: Namespace, omit_expired: bool) -> set[Namespace]:
        """Those that hold a memory. Of each, it reads until it has found one."""
        found: dict[str, Namespace] = {}
        heads = self._db.heads(self._folder(within), limit=_EVERY)
        for parent, group in groupby(heads, lambda head: head.doc.rpartition("/")[0]):
            for memory in () if parent in found else filter(None, map(self._load, group)):
                if not (omit_expired and self._is_expired(memory)):
                    found[parent] = memory.namespace
                    break
        return set(found.values())

    def history(self, namespace: Namespace, key: str, limit: int | None) -> list[Memory]:
        def read() -> list[Memory]:
            try:
                head = self._db.checkout(self.name(namespace, key))
            except hropedb.NotFoundError:
                return []
            return list(map(Memory.read, head.log(limit=limit)))

        return despite_races(read)

    def write(self, puts: Sequence[tuple[PutOp, list[str]]]) -> None:
        """Stores or deletes each, with its encoded vectors, all in one commit."""

        def attempt() -> None:
            start = now()
            with self._db.transaction() as transaction:
                for number, (put, vectors) in enumerate(puts):
                    old = self._head(doc := self.name(put.namespace, put.key))
                    if put.value is not None:
                        time = start + timedelta(microseconds=number)  # so that order is kept
                        created = old.created_at if old and not self._is_expired(old) else time
                        transaction.put(doc, _content(put, created, time, vectors))
                    elif old:
                        transaction.delete(doc)

        despite_races(attempt)

    def renew(self, memories: Iterable[Memory]) -> None:
        """Starts each one's time to live again, unless the token may only read."""
        docs, attrs = {m.doc for m in memories if m.ttl is not None}, {_READ_AT: now().isoformat()}
        try:
            with suppress(hropedb.AccessError), self._db.transaction() as transaction:
                for doc in docs:
                    transaction.set_attrs(doc, attrs)
        except hropedb.NotFoundError:  # one has just been deleted
            for doc in docs:
                with suppress(hropedb.NotFoundError):
                    self._db.set_attrs(doc, attrs)

    def delete_expired(self) -> int:
        """Leaves one that is written again in the meantime."""
        count = 0
        for memory in [each for each, is_expired in self._scan(()) if is_expired]:
            with suppress(hropedb.ConflictError, hropedb.NotFoundError):
                self._db.delete(memory.doc, expect=memory.snapshot, message="Expired")
                count += 1
        return count

    def erase(self, namespace: Namespace, dry_run: bool) -> hropedb.EraseReport:
        self._forget()
        return self._db.erase(self._folder(namespace), dry_run=dry_run)


def _content(put: PutOp, created: datetime, updated: datetime, vectors: list[str]) -> str:
    place = {"namespace": put.namespace, "key": put.key}
    times = {"created": created.isoformat(), "updated": updated.isoformat(), "ttl": put.ttl}
    value: Any = put.value
    return to_lines([value, place | times, *([{"vectors": vectors}] if vectors else [])])

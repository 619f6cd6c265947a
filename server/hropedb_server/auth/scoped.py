"""A store as one token sees it. This is no subclass, so what is not written here can't be done."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from hropedb import limits
from hropedb.errors import AccessError
from hropedb.protocol import operations as ops
from hropedb.protocol.checks import check_label, check_name
from hropedb.protocol.service import (
    At,
    DocInfo,
    GcReport,
    Match,
    Page,
    Query,
    Retention,
    Sorted,
    Stats,
    Stream,
    VerifyReport,
)
from hropedb.rope.content import Edit, Flat
from hropedb.rope.tree import RopeTree, as_tree, kind_of_content
from hropedb.storage.records import Move, Record, Ref
from hropedb.sync.peer import Peer
from hropedb.sync.receiver import StorePeer
from hropedb.versioning import inspection
from hropedb.versioning.diff import diff
from hropedb.versioning.store import Store
from hropedb.versioning.view import View
from hropedb_server.auth.tokens import Right, Token

T = TypeVar("T")


def _right_for(op: ops.Operation) -> Right:
    if isinstance(op, ops.DeleteDocument) and op.purge:
        return "admin"
    return "read" if type(op) is ops.Check else "write"


def _spans(op: ops.Operation) -> Iterator[ops.Span]:
    """Looks at every field, so that a new kind of operation is covered too."""
    for name in op.__dataclass_fields__:
        value: Any = getattr(op, name)
        for content in getattr(value, "inserts", (value,)):
            if type(content) is ops.Span:
                yield content


class Scoped:
    """The `Service`, cut down to a token's rights and prefix. Listings narrow to that prefix."""

    __slots__ = ("_store", "_token")

    def __init__(self, store: Store, token: Token) -> None:
        self._store, self._token = store, token

    def _readable(self, doc: str) -> str:
        self._token.require("read", check_name(doc))
        return doc

    def _at(self, at: At) -> At:
        self._readable(at.doc)
        return at

    def narrow(self, prefix: str) -> tuple[str, bool]:
        """The prefix to ask the store for, and whether the token's own name is wanted too.

        The store's prefixes are plain strings, and `team1` there would take in `team10`.
        """
        below = self._token.prefix + "/"
        if check_label(prefix, "the prefix").startswith(below) or not self._token.prefix:
            return prefix, False
        if not self._token.prefix.startswith(prefix):
            raise self._token.outside(prefix)
        return below, True

    def _by_name(
        self,
        fetch: Callable[[str, str | None, int], Page[T]],
        name: Callable[[T], str],
        prefix: str,
        cursor: str | None,
        limit: int,
    ) -> Page[T]:
        prefix, with_own = self.narrow(prefix)
        page, own = fetch(prefix, cursor, limit), self._token.prefix
        if not (with_own and (cursor or "") < own):
            return page
        found = [item for item in fetch(own, None, 1).items if name(item) == own] + page.items
        if len(found) > limit:
            return Page(found[:limit], name(found[limit - 1]))
        return Page(found, page.cursor)

    def admit(self, operations: Sequence[ops.Operation], key: str | None) -> str | None:
        """Checks a commit, and returns its key as the store is to know it."""
        for op in operations:
            self._token.require(_right_for(op), check_name(op.doc))
            if self._token.prefix:
                for span in _spans(op):
                    self._readable(span.doc)
        if key is None or self._token.rights == "read":
            return None
        return f"{self._token.id}\n{key}" if self._token.id else key

    def commit(
        self, operations: Sequence[ops.Operation], key: str | None = None
    ) -> list[Record | None]:
        return self._store.commit(operations, self.admit(operations, key))

    def resolve(self, at: At) -> Record:
        return self._store.resolve(self._at(at))

    def read(self, at: At, start: int, stop: int | None, unit: str | None) -> tuple[Record, bytes]:
        def work(view: View) -> tuple[Record, bytes]:
            tree = view.tree(record := view.resolve(self._at(at)))
            first, last = tree.byte_range(start, stop, unit)
            limits.ANSWER_BYTES.check(last - first)
            return record, tree.read(first, last)

        return self._store.read_transaction(work)

    def stream(self, at: At, start: int, stop: int | None, unit: str | None) -> Stream:
        return self._store.stream(self._at(at), start, stop, unit)

    def measure(self, at: At, unit: str | None) -> int:
        return self._store.measure(self._at(at), unit)

    def lcp(self, a: At, b: At, unit: str | None) -> int:
        return self._store.lcp(self._at(a), self._at(b), unit)

    def diff(self, a: At, b: At, unit: str | None) -> list[Edit]:
        def work(view: View) -> list[Edit]:
            return diff(view.tree_at(pair[0]), view.tree_at(pair[1]), unit, limits.ANSWER_BYTES)

        pair = self._at(a), self._at(b)
        return self._store.read_transaction(work)

    def match(self, content: "Flat | RopeTree | At", prefix: str) -> Match | None:
        prefix, with_own = self.narrow(prefix)
        best = self._store.match(self._at(content) if isinstance(content, At) else content, prefix)
        found = (
            self._store.read_transaction(lambda view: self._own_heads(view, content))
            if with_own
            else []
        )
        return max([*found, best] if best else found, key=lambda m: m.length, default=None)

    def _own_heads(self, view: View, content: "Flat | RopeTree | At") -> list[Match]:
        doc = view.reader.document(self._token.prefix)
        if doc is None or doc.kind is None:
            return []
        given = view.tree_at(content) if isinstance(content, At) else content
        if kind_of_content(given) != doc.kind:
            return []
        wanted = as_tree(given, doc.kind)
        heads = [(ref.name, view.head(doc, ref)) for ref in view.live_refs(doc) if not ref.is_tag]
        return [Match(doc.name, name, view.tree(head).lcp(wanted), head.id) for name, head in heads]

    def sort(self, ats: Sequence[At], block_size: int) -> Sorted:
        return self._store.sort(list(map(self._at, ats)), block_size)

    def ref(self, doc: str, name: str) -> Ref:
        return self._store.ref(self._readable(doc), name)

    def docs(self, prefix: str, cursor: str | None, limit: int) -> Page[DocInfo]:
        return self._by_name(self._store.docs, lambda doc: doc.name, prefix, cursor, limit)

    def heads(
        self, prefix: str, ref: str, as_of_us: int | None, cursor: str | None, limit: int
    ) -> Page[Record]:
        def fetch(prefix: str, cursor: str | None, limit: int) -> Page[Record]:
            return self._store.heads(prefix, ref, as_of_us, cursor, limit)

        return self._by_name(fetch, lambda record: record.doc, prefix, cursor, limit)

    def refs(self, doc: str, cursor: str | None, limit: int) -> Page[Ref]:
        return self._store.refs(self._readable(doc), cursor, limit)

    def log(self, at: At, cursor: str | None, limit: int) -> Page[Record]:
        return self._store.log(self._at(at), cursor, limit)

    def moves(self, doc: str, ref: str, cursor: str | None, limit: int) -> Page[Move]:
        return self._store.moves(self._readable(doc), ref, cursor, limit)

    def changes(self, prefix: str, after: int | None, limit: int) -> tuple[list[Move], int]:
        self.narrow(prefix)
        moves, position = self._store.changes(prefix, after, limit)
        return [move for move in moves if self._token.covers(move.doc or "")], position

    def search(self, query: Query, cursor: str | None, limit: int) -> Page[Record]:
        prefix, with_own = self.narrow(query.prefix)
        if query.doc is not None:
            return self._store.search(query._replace(doc=self._readable(query.doc)), cursor, limit)
        if not (with_own and self._store.backend.read(lambda r: r.document(self._token.prefix))):
            return self._store.search(query._replace(prefix=prefix), cursor, limit)
        # A cursor tells of the last snapshot found, so a page must not end on a neighbour's.
        query, found = query._replace(prefix=self._token.prefix), list[Record]()
        while True:
            items, cursor = self._store.search(query, cursor, limit - len(found))
            found += [record for record in items if self._token.covers(record.doc)]
            if cursor is None or len(found) == limit:
                return Page(found, cursor)

    def require(self, right: Right, doc: str) -> None:
        self._token.require(right, doc)

    def sync_peer(self) -> Peer:
        return StorePeer(self._store, guard=self)

    def retention(self) -> dict[str, Retention]:
        """The rules that bear on the token's documents."""
        rules = {}
        for prefix, rule in self._store.retention().items():
            with suppress(AccessError):
                self.narrow(prefix)
                rules[prefix] = rule
        return rules

    def set_retention(self, prefix: str, rule: Retention) -> None:
        self._token.require("admin")
        narrowed, is_wider = self.narrow(prefix)
        if is_wider:
            raise AccessError(
                f"a rule for {prefix!r} would reach others' documents: use {narrowed!r}"
            )
        self._store.set_retention(prefix, rule)

    def stats(self, prefix: str) -> Stats:
        if not self.narrow(prefix)[1]:
            return self._store.stats(prefix)
        return inspection.stats(self._store.backend, self._token.prefix, self._token.covers)

    def _whole(self) -> Store:
        self._token.require_everywhere("admin")
        return self._store

    def verify(self) -> VerifyReport:
        return self._whole().verify()

    def gc(self, dry_run: bool) -> GcReport:
        return self._whole().gc(dry_run)

    def compact(self) -> None:
        self._whole().compact()

    def backup(self, folder: str) -> None:
        raise AccessError("no caller may write to the server's disk")

    def close(self) -> None:
        """The store is the server's to close."""

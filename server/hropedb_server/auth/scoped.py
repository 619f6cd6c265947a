"""A store as one token sees it. This is no subclass, so what is not allowed here is refused."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from inspect import signature
from typing import Any, TypeVar

from hropedb import limits
from hropedb.errors import AccessError
from hropedb.protocol import operations as ops
from hropedb.protocol.checks import check_line, check_name
from hropedb.protocol.codec import bind
from hropedb.protocol.declarations import Right, fields_of
from hropedb.protocol.service import (
    ROUTES,
    At,
    Changes,
    Page,
    Query,
    Quota,
    Retention,
    Sorted,
    Stats,
    Stream,
)
from hropedb.rope.content import Kind
from hropedb.rope.tree import RopeTree
from hropedb.storage.records import Record, Ref
from hropedb.storage.upload import Upload
from hropedb.sync.peer import Peer
from hropedb.sync.receiver import StorePeer
from hropedb.versioning import inspection
from hropedb.versioning.commit import Request, check_operations, needs_staging
from hropedb.versioning.scope import Scope
from hropedb.versioning.store import Store
from hropedb_server.auth.tokens import Token

T = TypeVar("T")


def _docs_read(value: Any) -> Iterator[str]:
    """The documents of the snapshots and spans that a value holds, however deep."""
    if type(value) in (At, ops.Span):
        yield value.doc
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _docs_read(item)


@cache
def _takes_also_doc(call: str) -> bool:
    return "also_doc" in signature(getattr(Store, call)).parameters


class Scoped:
    """The `Service`, cut down to a token's rights and prefix.

    A call with a `@route` needs no method here if it names each document that it touches, or if it
    takes a prefix and the store's method takes `also_doc`. Any other needs a method that narrows
    it: without, only a token with no prefix may call it.
    """

    __slots__ = ("_gc_attached", "_store", "_token")

    def __init__(
        self, store: Store, token: Token, gc_attached: AbstractContextManager[object]
    ) -> None:
        self._store, self._token, self._gc_attached = store, token, gc_attached

    def __getattr__(self, name: str) -> Any:
        if name not in ROUTES:
            raise AttributeError(name)
        return partial(self._checked, name)

    def _checked(self, name: str, /, *arguments: Any, **named: Any) -> Any:
        route = ROUTES[name][0]
        values = bind(route.call, arguments, named)
        self._token.require(route.right)
        if not self._token.prefix:
            return getattr(self._store, name)(*values)
        forms = [field.wire.form for field in fields_of(route.call)]
        docs = [v for form, v in zip(forms, values, strict=True) if form == "doc" and v is not None]
        docs += _docs_read(values)
        for doc in docs:
            self._readable(doc)
        if "prefix" in forms and _takes_also_doc(name):
            values[forms.index("prefix")], with_own = self.narrow(values[forms.index("prefix")])
            return getattr(self._store, name)(*values, also_doc=self._token.prefix * with_own)
        if "prefix" in forms or not docs:
            self._token.require_everywhere(route.right)
        return getattr(self._store, name)(*values)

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
        if check_line(prefix, "the prefix").startswith(below) or not self._token.prefix:
            return prefix, False
        if not self._token.prefix.startswith(prefix):
            raise self._token.outside(prefix)
        return below, True

    @property
    def caller(self) -> ops.Caller | None:
        """None on a server that asks for no token."""
        token = self._token
        return (
            ops.Caller(token.id, token.rights == "admin", tuple(token.labels)) if token.id else None
        )

    def admit(self, operations: Sequence[ops.Operation], key: str | None) -> str | None:
        """Checks a commit, signs it with the token, and returns its key as the store knows it."""
        caller = self.caller
        for op in operations:
            is_granted = type(op) is ops.MoveLabel and op.name in self._token.labels
            self._token.require("read" if is_granted else op.right, check_name(op.doc))
            op.caller = caller
            if self._token.prefix:
                for doc in _docs_read([getattr(op, name) for name in op.__dataclass_fields__]):
                    self._readable(doc)
        if key is None or (self._token.rights == "read" and not self._token.labels):
            return None
        return f"{self._token.id}\n{key}" if self._token.id else key

    def commit(
        self,
        operations: Sequence[ops.Operation],
        key: str | None = None,
        admit_report: Callable[[int], None] = limits.CONFLICT_BYTES.check,
    ) -> list[Record | None]:
        return self._store.committer.commit(operations, self.admit(operations, key), admit_report)

    def request(
        self,
        operations: Sequence[ops.Operation],
        key: str | None,
        admit_report: Callable[[int], None],
    ) -> Request | None:
        """A checked commit for the worker's queue, or None for one with content to stage."""
        check_operations(operations)
        key = self.admit(operations, key)
        return (
            None if any(map(needs_staging, operations)) else Request(operations, key, admit_report)
        )

    def upload(self, doc: str, given: Kind, asked: Kind | None, made: Kind | None) -> Upload:
        self._token.require("write", check_name(doc))
        return self._store.committer.upload(doc, given, asked, made)

    def read(self, at: At, start: int, stop: int | None, unit: str | None) -> tuple[Record, bytes]:
        return self._store.read(self._at(at), start, stop, unit)

    def stream(
        self, at: At, start: int, stop: int | None, unit: str | None, path: str | None = None
    ) -> Stream:
        return self._store.stream(self._at(at), start, stop, unit, path)

    def inspect(self, at: At, work: Callable[[Record, RopeTree], T]) -> T:
        """Runs `work` on a snapshot's content, in one read transaction."""
        self._at(at)
        return self._store.read_transaction(lambda v: work(found := v.resolve(at), v.tree(found)))

    def sort(self, heads: Sequence[At], block_size: int = 1) -> Sorted:
        return self._store.sort(list(map(self._at, heads)), block_size)

    def ref(self, doc: str, name: str) -> Ref:
        return self._store.ref(self._readable(doc), name)

    def refs(
        self, doc: str, cursor: str | None, limit: int, is_tag: bool | None = None
    ) -> Page[Ref]:
        return self._store.refs(self._readable(doc), cursor, limit, is_tag)

    def changes(
        self, prefix: str = "", after: int | None = None, limit: int = 100, attrs: bool = False
    ) -> Changes:
        self.narrow(prefix)
        found = self._store.changes(prefix, after, limit, attrs)
        return found._replace(items=[m for m in found.items if self._token.covers(m.doc or "")])

    def erase(
        self, prefix: str, dry_run: bool = False, cursor: str | None = None, limit: int = 1000
    ) -> Page[str]:
        """A prefix that is wider than the token's is refused, and not narrowed."""
        self._token.require("admin", Scope.of_segments(prefix).prefix.removesuffix("/"))
        return self._store.erase(prefix, dry_run, cursor, limit)

    def protected_labels(self) -> dict[str, list[str]]:
        """Those that bear on the token's documents."""
        stored = self._store.protected_labels().items()
        seen = {name: list(filter(self._overlaps, prefixes)) for name, prefixes in stored}
        return {name: prefixes for name, prefixes in seen.items() if prefixes}

    def protect_label(self, name: str, prefix: str = "", protected: bool = True) -> None:
        self._require_own_rule(prefix)
        self._store.protect_label(name, prefix, protected)

    def search(self, query: Query, cursor: str | None = None, limit: int = 100) -> Page[Record]:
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

    def require(self, right: Right, doc: str | None) -> None:
        self._token.require(right, doc)

    def sync_peer(self) -> Peer:
        return StorePeer(self._store, guard=self)

    def retention(self) -> dict[str, Retention]:
        """The rules that bear on the token's documents."""
        return {p: rule for p, rule in self._store.retention().items() if self._overlaps(p)}

    def quotas(self) -> dict[str, Quota]:
        """Not those of wider prefixes, which would tell how much others store."""
        return {p: quota for p, quota in self._store.quotas().items() if self._token.covers(p)}

    def _overlaps(self, prefix: str) -> bool:
        own = self._token.prefix
        return not own or prefix.startswith(own + "/") or own.startswith(prefix)

    def _require_own_rule(self, prefix: str) -> None:
        self._token.require("admin")
        narrowed, is_wider = self.narrow(prefix)
        if is_wider:
            raise AccessError(
                f"a rule for {prefix!r} would reach others' documents: use {narrowed!r}"
            )

    def set_retention(self, prefix: str, rule: Retention) -> None:
        self._require_own_rule(prefix)
        self._store.set_retention(prefix, rule)

    def stats(self, prefix: str = "") -> Stats:
        if not self.narrow(prefix)[1]:
            return self._store.stats(prefix)
        return inspection.stats(self._store.backend, self._token.prefix, self._token.covers)

    def compact(self) -> None:
        """Waits for the server's own gc process, since it needs the folder to itself."""
        self._token.require_everywhere("admin")
        with self._gc_attached:
            self._store.compact()

    def backup(self, folder: str) -> None:
        raise AccessError("no caller may write to the server's disk")

    def close(self) -> None:
        """The store is the server's to close."""

"""Reads of a snapshot or two, with no transaction around them.

Names are looked up as of one moment. Content needs no such care: a node is checked against its
fingerprint, so it is right whenever it is found.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import BytesIO
from typing import TypeVar

from hropedb import forking
from hropedb.errors import CorruptionError, NotFoundError
from hropedb.protocol.checks import is_id
from hropedb.protocol.service import At, Checkout
from hropedb.rope.calls import NotCachedError
from hropedb.rope.tree import RopeTree, Source
from hropedb.storage.backend import Backend, Places, Reader
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.bulk import read_ahead, read_bulk
from hropedb.storage.nodes import Nodes
from hropedb.storage.records import Record
from hropedb.versioning.view import View

T = TypeVar("T")

BULK_READ_BYTES = 4 << 20
SMALL_CONTENT_BYTES = 32 << 10
"""Content up to this size comes along with a checkout."""

_ROOTS, _CHECKOUTS = 1024, 512


def _resolve_places(nodes: Nodes, reader: Reader, places: Places) -> list[Record]:
    view = View(reader, nodes)
    return [view.resolve_in(view.document(doc, even_deleted=True), ref) for doc, ref in places]


class Reads:
    """Thread-safe."""

    def __init__(self, backend: Backend, nodes: Nodes) -> None:
        self._backend, self._nodes = backend, nodes
        self._resolve_places = partial(_resolve_places, nodes)
        self._checkouts = BoundedCache[str, Checkout](_CHECKOUTS)
        self.reset_after_fork()
        forking.watch(self)

    def reset_after_fork(self) -> None:
        self._source: Source | None = None
        self._roots = BoundedCache[str, RopeTree](_ROOTS)

    def resolve(self, at: At) -> Record:
        doc, ref, as_of_us = at
        if as_of_us is None and type(doc) is type(ref) is str:
            return self._backend.look_up(((doc, ref),), self._resolve_places)[0]
        return self._backend.read(lambda reader: View(reader, self._nodes).resolve(at))

    def _resolve_pair(self, a: At, b: At) -> list[Record]:
        if a[2] is b[2] is None and type(a[0]) is type(a[1]) is type(b[0]) is type(b[1]) is str:
            return self._backend.look_up((a[:2], b[:2]), self._resolve_places)
        return self._backend.read(lambda r: list(map(View(r, self._nodes).resolve, (a, b))))

    def tree(self, record: Record) -> RopeTree:
        """Use it inside `run`, which tells nodes that gc has taken from damage."""
        if tree := self._roots.get(record.fingerprint):
            return tree
        source = self._source = self._source or self._nodes.lasting_source(self._backend)
        return self._roots.put(record.fingerprint, source.load(bytes.fromhex(record.fingerprint)))

    def run(self, work: Callable[..., T], at: At, other: At | None = None) -> T:
        """Calls `work` with the record of each place. If gc gets in between, it starts again."""
        failed: list[list[Record]] = []
        while True:
            records = [self.resolve(at)] if other is None else self._resolve_pair(at, other)
            try:
                return work(*records)
            except CorruptionError:
                if failed.count(records) == 2:
                    raise
                failed.append(records)

    def run_if_made(self, work: Callable[[Record], T], at: At) -> T | None:
        """Like `run`, but None if there is no such document. A wrong branch is still an error."""
        try:
            return self.run(work, at)
        except NotFoundError:
            doc = self._backend.peek(lambda reader: reader.document(at.doc))
            if not ((doc and doc.kind) or is_id(at.ref)):
                return None
        return self.run(work, at)  # it may have been made just now

    def content(self, tree: RopeTree, start_bytes: int, stop_bytes: int) -> bytes:
        if stop_bytes - start_bytes < BULK_READ_BYTES:
            return tree.read(start_bytes, stop_bytes)
        if self._backend.has_bucket:
            whole = BytesIO()
            whole.writelines(read_ahead(tree.read, range(start_bytes, stop_bytes)))
            return whole.getvalue()
        root = tree.fingerprint
        return self._backend.read(lambda reader: read_bulk(reader, root, start_bytes, stop_bytes))

    def resolve_with_content(self, at: At) -> Checkout:
        """The whole content comes along if it is small, and already in memory."""
        record = self.resolve(at)
        if checkout := self._checkouts.get(record.id):
            return checkout
        if record.size_bytes <= SMALL_CONTENT_BYTES:
            with suppress(NotCachedError, CorruptionError):  # damage is for a read to report
                tree = self._nodes.cached.load(bytes.fromhex(record.fingerprint))
                checkout = Checkout(record, tree.read(0, tree.size_bytes))
                return self._checkouts.put(record.id, checkout)
        return Checkout(record, None)

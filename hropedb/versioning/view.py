"""One transaction's view of a store: from names to snapshots, and from snapshots to trees."""

from collections.abc import Collection, Iterator

from hropedb.errors import CorruptionError, InvalidInputError, NotFoundError
from hropedb.protocol.checks import check_name, is_id, split_ancestor
from hropedb.protocol.service import At
from hropedb.rope.tree import RopeTree, Source
from hropedb.storage import paging
from hropedb.storage.backend import Reader
from hropedb.storage.nodes import Nodes
from hropedb.storage.records import Document, Record, Ref
from hropedb.versioning import labels
from hropedb.versioning.as_of import ForgottenError, first_parent_as_of, snapshot_as_of


class View:
    """Looks names up in a transaction. The trees that it gives are valid until that ends."""

    __slots__ = ("_nodes", "_source", "_uncommitted", "reader")

    def __init__(self, reader: Reader, nodes: Nodes, uncommitted: Collection[int] = ()) -> None:
        self.reader, self._nodes, self._uncommitted = reader, nodes, uncommitted
        self._source: Source | None = None

    @property
    def source(self) -> Source:
        if self._source is None:
            self._source = self._nodes.source(self.reader, self._uncommitted)
        return self._source

    def tree(self, record: Record) -> RopeTree:
        return self.source.load(bytes.fromhex(record.fingerprint))

    def tree_at(self, at: At) -> RopeTree:
        return self.tree(self.resolve(at))

    def document(self, name: str, even_deleted: bool = False) -> Document:
        doc = self.reader.document(check_name(name))
        if doc is None or not (doc.kind or even_deleted):
            raise NotFoundError(f"there is no document {name!r}")
        return doc

    def live_refs(self, doc: Document) -> Iterator[Ref]:
        return (ref for ref in paging.refs(paging.within(self.reader), doc) if ref.snapshot)

    def ref(self, doc: Document, name: str) -> Ref:
        ref = self.reader.ref(doc, name)
        if ref is None or ref.snapshot is None:
            raise NotFoundError(f"{doc.name!r} has no branch or tag {name!r}")
        return ref

    def head(self, doc: Document, ref: Ref) -> Record:
        record = self.reader.snapshot(doc, ref.snapshot or "")
        if record is None:
            raise CorruptionError(
                f"snapshot {ref.snapshot}, {ref.name!r} of {doc.name!r}, is missing"
            )
        return record

    def resolve(self, at: At) -> Record:
        return self.resolve_in(self.document(at.doc, even_deleted=True), at.ref, at.as_of_us)

    def resolve_in(self, doc: Document, ref: str, as_of_us: int | None = None) -> Record:
        """Of a deleted document, only its past can be read, and all of it if it has labels."""
        if not doc.kind and as_of_us is None and not labels.names(self.reader, doc):
            raise NotFoundError(f"there is no document {doc.name!r}")
        return self.find(doc, ref, as_of_us)

    def find(self, doc: Document, ref: str, as_of_us: int | None = None) -> Record:
        """`ref` is a branch, tag, label, id or the start of an id, and may end in `~N`."""
        if ref != "main" and is_id(ref):
            record = self._by_id(doc, ref.lower())
            if as_of_us is None:
                return record
            return first_parent_as_of(self.reader, doc, record, as_of_us, ref)
        if "~" in ref and (split := split_ancestor(ref)):
            named = self.reader.ref(doc, ref)
            if not named or (as_of_us is None and not named.snapshot):
                return self._ancestor(doc, self.find(doc, split[0], as_of_us), *split)
        if as_of_us is None:
            return self.head(doc, self.ref(doc, ref))
        return snapshot_as_of(self.reader, doc, ref, as_of_us)

    def _by_id(self, doc: Document, prefix: str) -> Record:
        keys = [prefix] if len(prefix) >= 32 else self.reader.snapshot_keys(doc, prefix, "", 2)
        if len(keys) > 1:
            raise InvalidInputError(f"{prefix} begins the ids of several snapshots of {doc.name!r}")
        record = self.reader.snapshot(doc, keys[0]) if keys else None
        if record is None:
            raise NotFoundError(f"{doc.name!r} has no snapshot {prefix}")
        return record

    def _ancestor(self, doc: Document, record: Record, ref: str, steps: int) -> Record:
        for step in range(steps):
            wanted = f"{ref}~{steps}"
            if not record.parents:
                raise NotFoundError(f"there is no {wanted!r}: the first snapshot is {ref}~{step}")
            if not (parent := self.reader.snapshot(doc, record.parents[0])):
                raise ForgottenError(f"there is no {wanted!r}: retention has dropped it")
            record = parent
        return record

"""The calls of the `Service` that read names, refs, attributes and the log, and no content."""

import re
from collections.abc import Callable
from itertools import islice
from typing import TypeVar

from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import (
    check_line,
    check_name,
    check_page_size,
    check_position,
    check_ref_name,
)
from hropedb.protocol.service import (
    At,
    Changes,
    DocEntry,
    DocInfo,
    HeadsPage,
    Order,
    Page,
)
from hropedb.storage.backend import Backend, Reader
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.nodes import Nodes
from hropedb.storage.records import Document, Move, Record, Ref
from hropedb.versioning import attributes, authorship, feed, protected_labels
from hropedb.versioning.ancestry import Walk
from hropedb.versioning.checkouts import check_out_each
from hropedb.versioning.ref_lists import RefLists
from hropedb.versioning.scope import Scope
from hropedb.versioning.view import View

T = TypeVar("T")


def _documents(
    prefix: str, also_doc: str, cursor: str | None, limit: int
) -> Callable[[Reader], Page[Document]]:
    """Checks the arguments of a page by name, and returns what reads it."""
    scope = Scope(check_line(prefix, "the prefix"), also_doc)
    after, size = check_line(cursor or "", "the cursor"), check_page_size(limit)

    def read(reader: Reader) -> Page[Document]:
        found = scope.documents(reader, after, size)
        return Page(found, found[-1].name if len(found) == size else None)

    return read


def parse_frontier(cursor: str) -> list[str]:
    if not re.fullmatch(r"[0-9a-f]{64}(\.[0-9a-f]{64})*", cursor):
        raise InvalidInputError("that cursor is not one of this listing")
    return cursor.split(".")


class MetadataReads:
    """The base of `Store`. `also_doc` adds one document to a prefix, as in a `Scope`."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.nodes = backend, Nodes()
        self._ref_lists = RefLists(may_remember=backend.single_writer)
        self._first_pages = BoundedCache[object, tuple[int, list[str]]](256)

    def read_transaction(self, work: Callable[[View], T]) -> T:
        return self.backend.read(lambda reader: work(View(reader, self.nodes)))

    def ref(self, doc: str, name: str) -> Ref:
        return self.read_transaction(
            lambda view: view.ref(view.document(doc), check_ref_name(name))
        )

    def docs(
        self,
        prefix: str = "",
        cursor: str | None = None,
        limit: int = 100,
        where: str | None = None,
        order: Order = "name",
        deleted: bool = False,
        also_doc: str = "",
    ) -> Page[DocInfo]:
        if where or deleted or order != "name":
            entries, cursor = self.list_docs(prefix, cursor, limit, where, order, deleted, also_doc)
            return Page([DocInfo(*entry[:2]) for entry in entries], cursor)
        found, cursor = self.backend.read(_documents(prefix, also_doc, cursor, limit))
        return Page([DocInfo(doc.name, doc.kind) for doc in found if doc.kind], cursor)

    def list_docs(
        self,
        prefix: str = "",
        cursor: str | None = None,
        limit: int = 100,
        where: str | None = None,
        order: Order = "name",
        deleted: bool = False,
        also_doc: str = "",
    ) -> Page[DocEntry]:
        from hropedb.versioning.listing import Listing

        scope = Scope(check_line(prefix, "the prefix"), also_doc)
        asked = scope, where, deleted, check_page_size(limit)
        if order == "updated":
            self.backend.settle_log()
        return self.backend.read(
            lambda r: Listing(r, *asked).page(order, cursor, self._first_pages)
        )

    def attrs(self, doc: str) -> str:
        return self.read_transaction(lambda v: attributes.load(v.reader, v.document(doc)).text)

    def written_by(self, at: At) -> str | None:
        def work(view: View) -> str | None:
            doc = view.document(at.doc, even_deleted=True)
            return authorship.token_of_snapshot(view.reader, doc, view.resolve(at).id)

        return self.read_transaction(work)

    def protected_labels(self) -> dict[str, list[str]]:
        return self.backend.read(protected_labels.load)

    def heads(
        self,
        prefix: str = "",
        ref: str = "main",
        as_of_us: int | None = None,
        cursor: str | None = None,
        limit: int = 100,
        deleted_tags: bool = False,
        also_doc: str = "",
    ) -> HeadsPage:
        documents = _documents(prefix, also_doc, cursor, limit)
        check_name(ref, "the ref")

        def work(view: View) -> HeadsPage:
            docs, following = documents(view.reader)
            page = check_out_each(view, docs, ref, as_of_us, deleted_tags)
            return page._replace(cursor=following)

        return self.read_transaction(work)

    def refs(
        self, doc: str, cursor: str | None, limit: int, is_tag: bool | None = None
    ) -> Page[Ref]:
        asked = is_tag, check_line(cursor or "", "the cursor"), check_page_size(limit)
        return self.read_transaction(lambda view: self._ref_lists.page(view, doc, *asked))

    def log(self, at: At, cursor: str | None = None, limit: int = 100) -> Page[Record]:
        def work(view: View) -> Page[Record]:
            start = [view.resolve(at).id] if cursor is None else parse_frontier(cursor)
            walk = Walk(view.reader, view.document(at.doc, even_deleted=True), start)
            return Page(list(islice(walk, check_page_size(limit))), ".".join(walk.frontier) or None)

        return self.read_transaction(work)

    def moves(
        self, doc: str, ref: str = "main", cursor: str | None = None, limit: int = 100
    ) -> Page[Move]:
        def work(view: View) -> Page[Move]:
            document = view.document(doc, even_deleted=True)
            return feed.moves_of(view.reader, document, check_ref_name(ref), cursor, limit)

        check_page_size(limit)
        return self.read_transaction(work)

    def changes(
        self, prefix: str = "", after: int | None = None, limit: int = 100, attrs: bool = False
    ) -> Changes:
        check_line(prefix, "the prefix")
        self.backend.settle_log()
        if after is None:
            return Changes([], self.backend.read(lambda reader: reader.last_position()))
        asked = prefix, check_position(str(after)), check_page_size(limit), attrs
        return self.backend.read(lambda reader: feed.read_changes(reader, *asked))

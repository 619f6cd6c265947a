"""The `Service` itself, over a backend."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from hropedb import forking, limits
from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import (
    check_count,
    check_label,
    check_name,
    check_position,
    check_ref_name,
)
from hropedb.protocol.lines import Blame, Grep, Hit, Messages, StoredTurn, TurnInTree
from hropedb.protocol.operations import Operation
from hropedb.protocol.service import (
    At,
    Changes,
    Checkout,
    DocEntry,
    DocInfo,
    GcReport,
    HeadsPage,
    Match,
    Order,
    Page,
    Query,
    Retention,
    Sorted,
    Stats,
    Stream,
    VerifyReport,
)
from hropedb.protocol.trees import FileChange, Listing
from hropedb.rope.content import Edit, Flat
from hropedb.rope.tree import RopeTree
from hropedb.storage import open_backend
from hropedb.storage.backend import Backend, Reader
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.nodes import Nodes
from hropedb.storage.packer import Packer
from hropedb.storage.paths import user_path
from hropedb.storage.records import Document, Move, Record, Ref
from hropedb.versioning import attributes, authorship, chats, erasing, feed, protected_labels
from hropedb.versioning.ancestry import Walk
from hropedb.versioning.checkouts import check_out_each
from hropedb.versioning.reading import Reads
from hropedb.versioning.ref_lists import RefLists
from hropedb.versioning.scope import Scope
from hropedb.versioning.streaming import open_stream
from hropedb.versioning.view import View

if TYPE_CHECKING:
    from hropedb.catalog import Catalog
    from hropedb.versioning.commit import Committer
    from hropedb.versioning.grep.scan import Searches
    from hropedb.versioning.heads import Heads

T = TypeVar("T")


def open_store(location: str, create: bool = True, timeout_seconds: float = 60) -> "Store":
    return Store(open_backend(location, create, timeout_seconds))


def _page_size(limit: int) -> int:
    limits.PAGE_ITEMS.check(check_count(limit, "limit", 1))
    return limit


def _whole_blocks(length: int, block_size: int) -> int:
    return length - length % check_count(block_size, "block_size", 1)


def _documents(
    prefix: str, also_doc: str, cursor: str | None, limit: int
) -> Callable[[Reader], Page[Document]]:
    """Checks the arguments of a page by name, and returns what reads it."""
    scope = Scope(check_label(prefix, "the prefix"), also_doc)
    after, size = check_label(cursor or "", "the cursor"), _page_size(limit)

    def read(reader: Reader) -> Page[Document]:
        found = scope.documents(reader, after, size)
        return Page(found, found[-1].name if len(found) == size else None)

    return read


def _frontier(cursor: str) -> list[str]:
    if not re.fullmatch(r"[0-9a-f]{64}(\.[0-9a-f]{64})*", cursor):
        raise InvalidInputError("that cursor is not one of this listing")
    return cursor.split(".")


class Store:
    """Thread-safe. Whatever a plain read does not need is imported on first use."""

    answer_limit = limits.DOCUMENT_BYTES
    """On the bytes that one call holds in memory and returns. A server sets a lower one."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.nodes = Nodes()
        self.packer = Packer(backend, self.nodes)
        self._reads = Reads(backend, self.nodes)
        self._ref_lists = RefLists(may_remember=backend.single_writer)
        self._first_pages = BoundedCache[object, tuple[int, list[str]]](256)

    @forking.lazy
    def committer(self) -> "Committer":
        from hropedb.versioning.commit import Committer

        return Committer(self.backend, self.nodes, self.packer)

    @forking.lazy
    def _catalog(self) -> "Catalog":
        from hropedb.catalog import Catalog

        return Catalog(self.backend)

    @forking.lazy
    def _heads(self) -> "Heads":
        from hropedb.versioning.heads import Heads

        return Heads()

    def read_transaction(self, work: Callable[[View], T]) -> T:
        return self.backend.read(lambda reader: work(View(reader, self.nodes)))

    def commit(
        self, operations: Sequence[Operation], key: str | None = None
    ) -> list[Record | None]:
        return self.committer.commit(operations, key)

    def resolve(self, at: At) -> Record:
        return self._reads.resolve(at)

    def resolve_with_content(self, at: At) -> Checkout:
        return self._reads.resolve_with_content(at)

    def messages(
        self, at: At, start: int = 0, stop: int | None = None, last: int | None = None
    ) -> Messages:
        return chats.read_messages(self._reads, at, start, stop, last, self.answer_limit)

    def turns(
        self, at: At, start: int = 0, stop: int | None = None, last: int | None = None
    ) -> list[StoredTurn]:
        from hropedb.versioning.turns import read_turns

        limit = self.answer_limit
        return self.read_transaction(lambda view: read_turns(view, at, start, stop, last, limit))

    def turn_tree(self, doc: str) -> list[TurnInTree]:
        from hropedb.versioning.turns import read_tree

        return self.read_transaction(lambda view: read_tree(view, doc, self.answer_limit))

    @forking.lazy
    def _searches(self) -> "Searches":
        from hropedb.versioning.grep.scan import Searches

        return Searches()

    def grep(
        self,
        wanted: Grep,
        prefix: str = "",
        cursor: str | None = None,
        limit: int = 100,
        also_doc: str = "",
    ) -> Page[Hit]:
        from hropedb.versioning.grep.pages import search_page

        scope, size = Scope(check_label(prefix, "the prefix"), also_doc), _page_size(limit)
        findings = self._searches.of(wanted.pattern, wanted.regex, wanted.ignore_case)
        return self.read_transaction(
            lambda v: search_page(v, findings, wanted, scope, cursor, size)
        )

    def blame(self, at: At, start: int = 0, stop: int | None = None) -> Blame:
        from hropedb.versioning.blame import blame

        return self.read_transaction(lambda view: blame(view, at, start, stop, self.answer_limit))

    def unified_diff(self, a: At, b: At, context: int = 3) -> str | bytes:
        from hropedb.versioning.unified import unified_diff

        limit = self._diff_limit
        return self.read_transaction(lambda view: unified_diff(view, a, b, context, limit))

    @property
    def _diff_limit(self) -> limits.Limit:
        return min(limits.DIFF_BYTES, self.answer_limit, key=lambda limit: limit.most)

    def read(self, at: At, start: int, stop: int | None, unit: str | None) -> tuple[Record, bytes]:
        def work(record: Record) -> tuple[Record, bytes]:
            tree = self._reads.tree(record)
            first, last = tree.byte_range(start, stop, unit)
            self.answer_limit.check(last - first)
            return record, self._reads.content(tree, first, last)

        return self._reads.run(work, at)

    def stream(
        self, at: At, start: int, stop: int | None, unit: str | None, path: str | None = None
    ) -> Stream:
        return open_stream(self.backend, self.nodes, at, start, stop, unit, path)

    def tree_files(
        self,
        at: At,
        under: str = "",
        recursive: bool = True,
        cursor: str | None = None,
        limit: int = 1000,
    ) -> Listing:
        from hropedb.versioning.trees.reads import list_files

        return self.read_transaction(
            lambda view: list_files(view, view.resolve(at), under, recursive, cursor, limit)
        )

    def tree_diff(self, a: At, b: At, renames: bool = True) -> list[FileChange]:
        from hropedb.versioning.trees.reads import changed_files

        return self._reads.run(partial(changed_files, self._reads, renames), a, b)

    def tree_log(
        self, at: At, path: str, cursor: str | None = None, limit: int = 100
    ) -> Page[Record]:
        from hropedb.versioning.trees.reads import path_log

        def work(view: View) -> Page[Record]:
            start = [view.resolve(at).id] if cursor is None else _frontier(cursor)
            return path_log(view, at.doc, start, path, _page_size(limit))

        return self.read_transaction(work)

    def measure(self, at: At, unit: str | None = None) -> int:
        if unit == "message":
            return chats.count_messages(self._reads, at)
        return self._reads.run(lambda record: self._reads.tree(record).measure(unit), at)

    def lcp(self, a: At, b: At, unit: str | None = None, block_size: int = 1) -> int:
        tree = self._reads.tree
        length = self._reads.run(lambda one, other: tree(one).lcp(tree(other), unit), a, b)
        return _whole_blocks(length, block_size)

    def diff(self, a: At, b: At, unit: str | None = None) -> list[Edit]:
        from hropedb.versioning.diff import diff

        return self.read_transaction(
            lambda view: diff(view.tree_at(a), view.tree_at(b), unit, self._diff_limit)
        )

    def match(
        self,
        content: Flat | RopeTree | None = None,
        like: At | None = None,
        prefix: str = "",
        block_size: int = 1,
        also_doc: str = "",
    ) -> Match | None:
        """The heads of `also_doc` compete too, though its name does not begin with `prefix`."""
        from hropedb.versioning.heads import match_document

        wanted = content if like is None else like
        if wanted is None or (like is not None and content is not None):
            raise InvalidInputError("give either `content` or `like`")
        check_label(prefix, "the prefix")
        self.backend.settle_log()
        found = self._heads.match(self.read_transaction, wanted, prefix)
        if also_doc:
            found = self.read_transaction(lambda v: match_document(v, also_doc, wanted, found))
        return found and found._replace(length=_whole_blocks(found.length, block_size))

    def sort(self, heads: Sequence[At], block_size: int = 1) -> Sorted:
        from hropedb.versioning.heads import sort_snapshots

        check_count(block_size, "block_size", 1)
        return self.read_transaction(lambda view: sort_snapshots(view, heads, block_size))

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

        asked = (
            Scope(check_label(prefix, "the prefix"), also_doc),
            where,
            deleted,
            _page_size(limit),
        )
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

    def erase(
        self, prefix: str, dry_run: bool = False, cursor: str | None = None, limit: int = 1000
    ) -> Page[str]:
        asked = (
            Scope.of_segments(prefix),
            check_label(cursor or "", "the cursor"),
            _page_size(limit),
        )
        names = erasing.erase(self.backend, *asked, dry_run)
        if len(names) == limit:
            return Page(names, names[-1])
        location = self.backend.catalog_location
        if (
            (names or cursor)
            and not dry_run
            and (not isinstance(location, Path) or location.exists())
        ):
            self.update_catalog()
        return Page(names, None)

    def protected_labels(self) -> dict[str, list[str]]:
        return self.backend.read(protected_labels.load)

    def protect_label(self, name: str, prefix: str = "", protected: bool = True) -> None:
        protect = partial(
            protected_labels.protect, name=name, prefix=prefix, is_protected=protected
        )
        self.backend.write(protect, [protected_labels.LOCK])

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
        asked = is_tag, check_label(cursor or "", "the cursor"), _page_size(limit)
        return self.read_transaction(lambda view: self._ref_lists.page(view, doc, *asked))

    def log(self, at: At, cursor: str | None = None, limit: int = 100) -> Page[Record]:
        def work(view: View) -> Page[Record]:
            start = [view.resolve(at).id] if cursor is None else _frontier(cursor)
            walk = Walk(view.reader, view.document(at.doc, even_deleted=True), start)
            return Page(list(islice(walk, _page_size(limit))), ".".join(walk.frontier) or None)

        return self.read_transaction(work)

    def moves(
        self, doc: str, ref: str = "main", cursor: str | None = None, limit: int = 100
    ) -> Page[Move]:
        def work(view: View) -> Page[Move]:
            document = view.document(doc, even_deleted=True)
            return feed.moves_of(view.reader, document, check_ref_name(ref), cursor, limit)

        _page_size(limit)
        return self.read_transaction(work)

    def changes(
        self, prefix: str = "", after: int | None = None, limit: int = 100, attrs: bool = False
    ) -> Changes:
        check_label(prefix, "the prefix")
        self.backend.settle_log()
        if after is None:
            return Changes([], self.backend.read(lambda reader: reader.last_position()))
        asked = prefix, check_position(str(after)), _page_size(limit), attrs
        return self.backend.read(lambda reader: feed.read_changes(reader, *asked))

    def search(self, query: Query, cursor: str | None = None, limit: int = 100) -> Page[Record]:
        from hropedb.catalog import Search

        if query.doc is not None:
            check_name(query.doc)
        check_label(query.prefix, "the prefix")
        check_label(query.author or "", "the author")
        search = Search(**query._asdict(), cursor=cursor, limit=_page_size(limit))
        found, following = self._catalog.search(search)

        def load(view: View) -> list[Record]:
            docs = {name: view.reader.document(name) for name, _ in found}
            pairs = [
                (doc, snapshot) for name, snapshot in found if (doc := docs[name]) and doc.kind
            ]
            return [record for pair in pairs if (record := view.reader.snapshot(*pair))]

        return Page(self.read_transaction(load), following)

    def update_catalog(self) -> None:
        self._catalog.catch_up()

    def retention(self) -> dict[str, Retention]:
        from hropedb.versioning.retention import load_rules

        return self.backend.read(load_rules)

    def set_retention(self, prefix: str, rule: Retention) -> None:
        from hropedb.versioning.retention import store_rule

        self.backend.write(lambda writer: store_rule(writer, prefix, rule))

    def stats(self, prefix: str = "") -> Stats:
        from hropedb.versioning.inspection import stats

        return stats(self.backend, check_label(prefix, "the prefix"))

    def verify(self) -> VerifyReport:
        from hropedb.versioning.inspection import verify

        return verify(self.backend)

    def gc(self, dry_run: bool = False) -> GcReport:
        from hropedb.versioning.gc import collect_garbage

        return collect_garbage(self.backend, self.packer, dry_run)

    def compact(self) -> None:
        feed.blank_purged_names(self.backend)
        self._catalog.compact(self.backend.compact)

    def backup(self, folder: str) -> None:
        self.backend.backup(user_path(folder))

    def close(self) -> None:
        self.packer.wait()
        if "_catalog" in vars(self):
            self._catalog.close()
        self.backend.close()

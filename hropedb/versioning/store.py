"""The `Service` itself, over a backend."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from hropedb import forking, limits
from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import (
    check_count,
    check_line,
    check_name,
    check_page_size,
)
from hropedb.protocol.lines import Blame, Grep, Hit, Messages, StoredTurn, TurnInTree
from hropedb.protocol.operations import Operation
from hropedb.protocol.service import (
    At,
    Checkout,
    GcReport,
    Match,
    Page,
    Query,
    Quota,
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
from hropedb.storage.backend import Backend
from hropedb.storage.nodes import Nodes
from hropedb.storage.packer import Packer
from hropedb.storage.paths import user_path
from hropedb.storage.records import Record
from hropedb.versioning import chats, feed, protected_labels
from hropedb.versioning.metadata_reads import MetadataReads, parse_frontier
from hropedb.versioning.reading import Reads
from hropedb.versioning.scope import Scope
from hropedb.versioning.streaming import open_stream
from hropedb.versioning.view import View

if TYPE_CHECKING:
    from hropedb.catalog import Catalog
    from hropedb.storage.folder import FolderBackend
    from hropedb.versioning.commit import Committer
    from hropedb.versioning.grep.scan import Searches
    from hropedb.versioning.heads import Heads


def open_store(location: str, create: bool = True, timeout_seconds: float = 60) -> "Store":
    return Store(open_backend(location, create, timeout_seconds))


def _whole_blocks(length: int, block_size: int) -> int:
    return length - length % check_count(block_size, "block_size", 1)


_TRAFFIC_CACHE_BYTES = 24 << 20


class Store(MetadataReads):
    """Thread-safe. Whatever a plain read does not need is imported on first use."""

    answer_limit = limits.DOCUMENT_BYTES
    """On the bytes that one call holds in memory and returns. A server sets a lower one."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.packer = Packer(backend, self.nodes)
        self._reads = Reads(backend, self.nodes)

    @forking.lazy
    def committer(self) -> "Committer":
        from hropedb.versioning.commit import Committer

        return Committer(self.backend, self.nodes, self.packer)

    @forking.lazy
    def traffic_committer(self) -> "Committer":
        """For a gateway's requests, which are mostly made of stored nodes.

        It reads none back, which would double the cost, and its caches are its own, so that it
        evicts nothing that readers use.
        """
        from hropedb.versioning.commit import Committer

        return Committer(self.backend, Nodes(_TRAFFIC_CACHE_BYTES, repairs=False), self.packer)

    @forking.lazy
    def _catalog(self) -> "Catalog":
        from hropedb.catalog import Catalog

        return Catalog(self.backend)

    @forking.lazy
    def _heads(self) -> "Heads":
        from hropedb.versioning.heads import Heads

        return Heads()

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

        scope, size = Scope(check_line(prefix, "the prefix"), also_doc), check_page_size(limit)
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
            start = [view.resolve(at).id] if cursor is None else parse_frontier(cursor)
            return path_log(view, at.doc, start, path, check_page_size(limit))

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
        check_line(prefix, "the prefix")
        self.backend.settle_log()
        found = self._heads.match(self.read_transaction, wanted, prefix)
        if also_doc:
            found = self.read_transaction(lambda v: match_document(v, also_doc, wanted, found))
        return found and found._replace(length=_whole_blocks(found.length, block_size))

    def sort(self, heads: Sequence[At], block_size: int = 1) -> Sorted:
        from hropedb.versioning.heads import sort_snapshots

        check_count(block_size, "block_size", 1)
        return self.read_transaction(lambda view: sort_snapshots(view, heads, block_size))

    def erase(
        self, prefix: str, dry_run: bool = False, cursor: str | None = None, limit: int = 1000
    ) -> Page[str]:
        from hropedb.versioning import erasing

        scope, after = Scope.of_segments(prefix), check_line(cursor or "", "the cursor")
        names = erasing.erase(self.backend, scope, after, check_page_size(limit), dry_run)
        if len(names) == limit:
            return Page(names, names[-1])
        location = self.backend.catalog_location
        has_catalog = not isinstance(location, Path) or location.exists()
        if (names or cursor) and has_catalog and not dry_run:
            self.update_catalog()
        return Page(names, None)

    def protect_label(self, name: str, prefix: str = "", protected: bool = True) -> None:
        protect = partial(
            protected_labels.protect, name=name, prefix=prefix, is_protected=protected
        )
        self.backend.write(protect, [protected_labels.LOCK])

    def search(self, query: Query, cursor: str | None = None, limit: int = 100) -> Page[Record]:
        from hropedb.catalog import Search

        if query.doc is not None:
            check_name(query.doc)
        check_line(query.prefix, "the prefix")
        check_line(query.author or "", "the author")
        search = Search(**query._asdict(), cursor=cursor, limit=check_page_size(limit))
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

    def quotas(self) -> dict[str, Quota]:
        from hropedb.versioning.quotas import report

        return self.backend.read(report)

    def set_quota(self, prefix: str, max_bytes: int | None = None) -> None:
        from hropedb.versioning.quotas import set_quota

        set_quota(self.backend, self.nodes, prefix, max_bytes)

    def stats(self, prefix: str = "") -> Stats:
        from hropedb.versioning.inspection import stats

        return stats(self.backend, check_line(prefix, "the prefix"))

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
        """Of a folder store. The SDK copies any other by pushing."""
        cast("FolderBackend", self.backend).backup(user_path(folder))

    def close(self) -> None:
        self.packer.wait()
        if "_catalog" in vars(self):
            self._catalog.close()
        self.backend.close()

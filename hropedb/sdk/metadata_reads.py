"""The methods of a `Database` that list documents, refs, snapshots and changes."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from hropedb.errors import NotFoundError
from hropedb.protocol.checks import meta_text, object_text
from hropedb.protocol.service import (
    Order,
    Page,
    Query,
    Service,
)
from hropedb.protocol.times import to_microseconds
from hropedb.sdk import watching
from hropedb.sdk.inputs import paged
from hropedb.sdk.listing import DocEntry, list_docs
from hropedb.sdk.snapshot import Move, Snapshot, public_move
from hropedb.sdk.watching import Watch
from hropedb.storage.records import Record, Ref


class MetadataReads:
    _service: Service

    def docs(
        self,
        prefix: str = "",
        *,
        where: Mapping[str, Any] | None = None,
        order: Order = "name",
        deleted: bool = False,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[str]:
        """The names that begin with `prefix`, of documents whose attributes are as `where` says.

        `order` is "name" (by code point), "updated" or "-updated" (the last changed first).
        `deleted` adds those that can still be restored. `after` is the last name of the page
        before. A page costs about what it returns, however large the store. Raises
        `InvalidInputError` for an unknown order.
        """
        asked = None if where is None else object_text(where, "where"), order, bool(deleted)
        found = paged(lambda at, size: self._service.docs(prefix, at, size, *asked), limit, after)
        return [doc.name for doc in found]

    def list_docs(
        self,
        prefix: str = "",
        *,
        where: Mapping[str, Any] | None = None,
        order: Order = "name",
        deleted: bool = False,
        after: str | None = None,
        limit: int | None = None,
    ) -> Iterator[DocEntry]:
        """Like `docs`, but yields a `DocEntry` with each one's attributes and time of change.

        `after` may also be an entry's `cursor`. It reads a page at a time.
        """
        return list_docs(self._service, prefix, where, order, deleted, after, limit)

    def attrs(self, doc: str) -> dict[str, Any]:
        """A document's attributes, in one read. `NotFoundError` if there is no such document."""
        attrs: dict[str, Any] = json.loads(self._service.attrs(doc))
        return attrs

    def heads(
        self,
        prefix: str = "",
        at: str = "main",
        *,
        as_of: datetime | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> Iterator[Snapshot]:
        """`checkout` of each document under `prefix` that has the ref, a page at a time.

        With `as_of` that includes those deleted since. It raises `NotFoundError` at a document
        whose snapshot of that time is no longer known.
        """
        as_of_us = to_microseconds(as_of, "as_of")

        def fetch(cursor: str | None, size: int) -> Page[Record]:
            page = self._service.heads(prefix, at, as_of_us, cursor, size)
            if page.left_out:
                raise NotFoundError(min(page.left_out.items())[1])
            return Page(page.items, page.cursor)

        is_past = as_of is not None
        return (Snapshot(self._service, r, is_past=is_past) for r in paged(fetch, limit, after))

    def branches(self, doc: str) -> list[str]:
        """The names of a document's branches, sorted. It reads no content.

        Raises `NotFoundError` if there is no such document.
        """
        return [ref.name for ref in self._refs(doc, is_tag=False)]

    def tags(self, doc: str) -> list[str]:
        """The names of a document's tags, sorted. It reads no content.

        Raises `NotFoundError` if there is no such document.
        """
        return [ref.name for ref in self._refs(doc, is_tag=True) if not ref.is_label]

    def labels(self, doc: str) -> list[str]:
        """The names of a document's labels, sorted. It reads no content.

        Raises `NotFoundError` if there is no such document.
        """
        return [ref.name for ref in self._refs(doc, is_tag=True) if ref.is_label]

    def _refs(self, doc: str, is_tag: bool) -> Iterator[Ref]:
        return paged(lambda cursor, size: self._service.refs(doc, cursor, size, is_tag))

    def moves(self, doc: str, name: str = "main", *, limit: int | None = None) -> Iterator[Move]:
        """Yields a `Move` for each place that a branch, tag or label has been, newest first.

        A label's are kept for good, and others' for the undo window. It reads a page at a time, up
        to `limit`. Raises `NotFoundError` if there is no such document.
        """
        found = paged(lambda cursor, size: self._service.moves(doc, name, cursor, size), limit)
        return map(public_move, found)

    def protected_labels(self) -> dict[str, list[str]]:
        """For each protected label, the name prefixes under which it is so, in one read."""
        return self._service.protected_labels()

    def snapshots(
        self,
        doc: str | None = None,
        *,
        prefix: str = "",
        author: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        meta: Mapping[str, Any] | None = None,
        limit: int | None = None,
    ) -> Iterator[Snapshot]:
        """Yields the snapshots that meet every condition, newest first, up to `limit`.

        They are of `doc` or under `prefix`, by `author`, from `since` up to `until`, and have every
        key of `meta` with an equal value. Each condition has an index, so a page costs about the
        same in any store. Raises `InvalidInputError` for a time with no zone.
        """
        times = to_microseconds(since, "since"), to_microseconds(until, "until")
        query = Query(doc, prefix, author, *times, meta_text(meta))
        found = paged(lambda cursor, size: self._service.search(query, cursor, size), limit)
        return (Snapshot(self._service, record) for record in found)

    def changes(self, after: int = 0, *, prefix: str = "", attrs: bool = False) -> Iterator[Move]:
        """The moves of every ref, and purges, oldest first, from a move's `position` up to now.

        `attrs` adds the changes of attributes. Raises `ConflictError` if a failover or a restore
        has lost that position, and warns if a purge since then can no longer be named.
        """
        return watching.changes(self._service, prefix, after, bool(attrs))

    def watch(
        self, prefix: str = "", *, after: int | None = None, timeout: float | None = None
    ) -> Watch:
        """Yields each change under `prefix` as it happens, from now or from `after` a position.

        It ends once nothing has come for `timeout` seconds, or never. It raises `ConflictError`
        where `changes` raises or warns. A change arrives within about 0.2 seconds.
        """
        return Watch(self._service, prefix, after, timeout)

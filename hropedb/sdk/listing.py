"""Listing documents, and erasing all those under a prefix."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from hropedb.protocol.checks import object_text
from hropedb.protocol.service import Order, Service
from hropedb.protocol.times import to_datetime
from hropedb.rope.content import Kind
from hropedb.sdk.inputs import paged
from hropedb.sdk.snapshot import expire_checkouts


@dataclass(frozen=True)
class DocEntry:
    """A document in a listing."""

    name: str
    kind: Kind | None
    """None for a deleted document."""
    updated: datetime
    """When one of its refs last moved, or its attributes changed."""
    attrs: dict[str, Any]
    cursor: str
    """As `after`, it goes on from this place in the listing, even if the document has changed."""


@dataclass(frozen=True)
class EraseReport:
    """What `Database.erase` removed."""

    documents: list[str]
    """The names of those that were erased, or would be, deleted ones included."""


def list_docs(
    service: Service,
    prefix: str,
    where: Mapping[str, Any] | None,
    order: Order,
    deleted: bool,
    after: str | None,
    limit: int | None,
) -> Iterator[DocEntry]:
    def fetch(cursor: str | None, size: int) -> Any:
        return service.list_docs(prefix, cursor, size, conditions, order, bool(deleted))

    conditions = None if where is None else object_text(where, "where")
    return (
        DocEntry(name, kind, to_datetime(updated_us), json.loads(attrs), cursor)
        for name, kind, updated_us, attrs, cursor in paged(fetch, limit, after)
    )


def erase(service: Service, prefix: str, dry_run: bool) -> EraseReport:
    expire_checkouts()
    return EraseReport(list(paged(partial(service.erase, prefix, bool(dry_run)))))

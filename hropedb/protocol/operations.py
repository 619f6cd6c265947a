"""Writes as plain data. A commit is a list of these, applied in order, all or nothing."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from hropedb.rope.content import Edits, Flat, Kind, Unit
from hropedb.rope.tree import RopeTree
from hropedb.storage.records import NO_NOTE, Note
from hropedb.storage.upload import Staged


class Span(NamedTuple):
    """Part of a stored snapshot. As the content of a write it shares nodes, and no bytes travel."""

    doc: str
    snapshot: str
    start: int = 0
    stop: int | None = None
    unit: Unit | None = None


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


Insert: TypeAlias = "Flat | RopeTree | Span"
Content: TypeAlias = "Insert | Readable | Staged"


@dataclass(slots=True)
class Operation:
    """`expect` is the id, or the start of the id, that the head of `branch` must have."""

    doc: str
    branch: str
    expect: str | None = None
    note: Note = NO_NOTE


@dataclass(slots=True, kw_only=True)
class Write(Operation):
    """Replaces the content. With `create` it may make the document, and with `fresh` it must."""

    content: Content
    kind: Kind | None = None
    create: bool = True
    fresh: bool = False


@dataclass(slots=True, kw_only=True)
class Append(Operation):
    """With `create` it may make the document. With `line` it first ends an open last line."""

    content: Content
    kind: Kind | None = None
    create: bool = False
    line: bool = False


@dataclass(slots=True, kw_only=True)
class Patch(Operation):
    edits: Edits
    unit: Unit | None = None


@dataclass(slots=True, kw_only=True)
class Replace(Operation):
    """Replaces `old`, which must occur exactly once."""

    old: Flat
    new: Insert


@dataclass(slots=True, kw_only=True)
class Merge(Operation):
    """Merges in `source`, a branch, tag or id. `resolved` is the result, if the caller has it."""

    source: str
    resolved: "Content | None" = None


@dataclass(slots=True, kw_only=True)
class Fork(Operation):
    """Makes the branch or tag `name` at `at`, or else at the head of `branch`."""

    name: str
    at: str | None = None
    is_tag: bool = False


@dataclass(slots=True, kw_only=True)
class Reset(Operation):
    at: str


@dataclass(slots=True, kw_only=True)
class DeleteRef(Operation):
    """Deletes a branch or a tag. A document goes with its last one."""

    is_tag: bool = False


@dataclass(slots=True, kw_only=True)
class Restore(Operation):
    """Brings back a deleted branch or tag."""


@dataclass(slots=True, kw_only=True)
class DeleteDocument(Operation):
    """Deletes every branch and tag. With `purge`, it can't be undone."""

    purge: bool = False


@dataclass(slots=True, kw_only=True)
class Check(Operation):
    """Changes nothing. With no `expect`, the branch must not exist."""

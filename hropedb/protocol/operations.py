"""Writes as plain data. A commit is a list of these, applied in order, all or nothing.

A class with `@operation` is all that declares a write: its JSON in a batch, its OpenAPI entry and
its access check follow from it. `versioning.apply` says what it does.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import (
    Annotated,
    ClassVar,
    NamedTuple,
    Protocol,
    TypeAlias,
    TypeVar,
    dataclass_transform,
)

from hropedb import limits
from hropedb.protocol.declarations import Right, Wire, describe
from hropedb.protocol.trees import Mode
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


Value: TypeAlias = Annotated[Flat, Wire("value")]
Insert: TypeAlias = Annotated[Flat | RopeTree | Span, Wire("insert")]
Content: TypeAlias = Annotated[Flat | RopeTree | Span | Readable | Staged, Wire("content")]
Archive: TypeAlias = Annotated[
    "Flat | RopeTree | Span | Readable | Staged | None",
    Wire("content", help="The content of a tree, whose files are written too."),
]
Revision: TypeAlias = Annotated[
    str, Wire(help="A branch, a tag, an id, or 8 or more of its digits.")
]


class Caller(NamedTuple):
    """The access token behind a write: its id, and which protected labels it may move."""

    token: str
    is_admin: bool
    labels: tuple[str, ...]


@dataclass(slots=True)
class Operation:
    """`expect` is the id, or the start of the id, that the head of `branch` must have."""

    wire_name: ClassVar[str]
    content_fields: ClassVar[list[str]]
    """Those that may be a file, or content of any size."""

    doc: str
    branch: str = "main"
    expect: str | None = None
    note: Note = NO_NOTE
    caller: Caller | None = None
    """Set by a server's access check. It never travels."""

    @property
    def right(self) -> Right:
        """What a token needs to the document."""
        return "write"


Op = TypeVar("Op", bound=Operation)

OPERATIONS: dict[str, type[Operation]] = {}
"""By the `op` that names each in a batch."""


@dataclass_transform(kw_only_default=True)
def operation(wire_name: str) -> Callable[[type[Op]], type[Op]]:
    def declare(plain: type[Op]) -> type[Op]:
        plain.wire_name = wire_name
        OPERATIONS[wire_name] = made = dataclass(slots=True, kw_only=True)(plain)
        hints = inspect.get_annotations(made)
        made.content_fields = [
            n for n, hint in hints.items() if describe(hint).wire.form == "content"
        ]
        return made

    return declare


@operation("write")
class Write(Operation):
    """Replaces the content. With `create` it may make the document, and with `fresh` it must."""

    content: Content
    kind: Kind | None = None
    create: bool = True
    fresh: bool = False


@operation("append")
class Append(Operation):
    """With `create` it may make the document. With `line` it first ends an open last line."""

    content: Content
    kind: Kind | None = None
    create: bool = False
    line: bool = False


@operation("edit")
class Patch(Operation):
    """Applies edits, each to the result of the one before."""

    edits: Annotated[Edits, Wire("edits", limit=limits.EDITS_PER_CALL)]
    unit: Unit | None = None


@operation("replace")
class Replace(Operation):
    """Replaces `old`, which must occur exactly once."""

    old: Value
    new: Insert


@operation("append_messages")
class AppendMessages(Operation):
    """Adds messages to a chat, which is made if need be."""

    lines: Annotated[str, Wire("messages", name="messages")]

    def as_append(self) -> Append:
        place = self.doc, self.branch, self.expect, self.note
        append = Append(*place, content=self.lines, kind="text", create=True, line=True)
        append.caller = self.caller
        return append


@operation("pop_message")
class PopMessage(Operation):
    """Removes a chat's last message. If it has none, nothing changes, and there is no snapshot."""


@operation("replace_messages")
class ReplaceMessages(Operation):
    """Puts messages in place of a chat's from `start` up to `stop`."""

    start: int
    stop: int
    lines: Annotated[str, Wire("messages", name="messages")]


@operation("fork_chat")
class ForkChat(Operation):
    """Makes the branch `name` with the first so many `messages` of a chat."""

    name: str
    messages: int


@operation("merge")
class Merge(Operation):
    """Merges in `source`, a branch, tag or id. `resolved` is the result, if the caller has it."""

    source: Revision
    resolved: Content | None = None


@operation("revert")
class Revert(Operation):
    """Undoes the change that the snapshot `at` made to its first parent, and keeps later ones."""

    at: Revision


@operation("commit_tree")
class CommitTree(Operation):
    """Commits to a tree, which it may make: `renames`, then `files` (null deletes), then `modes`.

    They change the head's files, or those of `base`, or with `clear` none at all.
    """

    kind: ClassVar[Kind] = "bytes"

    files: dict[str, Value | None] | None = None
    modes: dict[str, Mode] | None = None
    renames: dict[str, str] | None = None
    archive: Archive = None
    base: Revision | None = None
    clear: bool = False


@operation("merge_tree")
class MergeTree(Operation):
    """Merges `source` into a tree. `resolved` and `archive` decide the paths that conflict."""

    kind: ClassVar[Kind] = "bytes"

    source: Revision
    resolved: dict[str, Value | None] | None = None
    modes: dict[str, Mode] | None = None
    archive: Archive = None


@operation("fork")
class Fork(Operation):
    """Makes the branch or tag `name` at `at`, or else at the head of `branch`."""

    name: str
    at: Revision | None = None
    is_tag: bool = False


@operation("reset")
class Reset(Operation):
    """Moves the branch to another snapshot."""

    at: Revision


@operation("remove")
class DeleteRef(Operation):
    """Deletes a branch or a tag. A document goes with its last one."""

    is_tag: bool = False


@operation("restore")
class Restore(Operation):
    """Brings back a deleted branch or tag."""


@operation("delete")
class DeleteDocument(Operation):
    """Deletes every branch and tag. With `purge`, it can't be undone."""

    purge: bool = False

    @property
    def right(self) -> Right:
        return "admin" if self.purge else "write"


@operation("label")
class MoveLabel(Operation):
    """Makes or moves the label `name`, to `at` or the head of `branch`. `expect` is its own."""

    name: str
    at: Revision | None = None


@operation("attrs")
class SetAttrs(Operation):
    """Sets those of the document's attributes that are given. A null removes one."""

    attrs: Annotated[str | None, Wire("meta")]


@operation("check")
class Check(Operation):
    """Changes nothing. With no `expect`, the branch must not exist."""

    @property
    def right(self) -> Right:
        return "read"

"""The shape of each write: alone, as the body of its route, and as an operation of a batch."""

from typing import Annotated, Literal, NotRequired

from pydantic import Discriminator, Field, Strict, Tag

from hropedb import limits
from hropedb.rope.content import Kind
from hropedb_server.routes.schemas import (
    Body,
    Content,
    Count,
    Edit,
    Insert,
    Items,
    Noted,
    Revision,
    Unit,
    Value,
    at_most,
)

_EitherEdit = Annotated[
    Annotated[Edit, Tag("object")]
    | Annotated[tuple[Count, Count, Insert], Strict(False), Tag("triple")],
    Discriminator(lambda edit: "triple" if isinstance(edit, list) else "object"),
]


class Edits(Noted):
    """Each edit applies to the result of the one before."""

    edits: Annotated[Items[_EitherEdit], at_most(limits.EDITS_PER_CALL)]
    unit: NotRequired[Unit | None]


class Replacement(Noted):
    """`old` must occur exactly once."""

    old: Value
    new: Insert


class Merge(Noted):
    """`resolved` is the merged content, if the caller has it."""

    source: Revision
    resolved: NotRequired[Content | None]


class NewRef(Noted):
    name: str
    at: NotRequired[Revision | None]


class Reset(Noted):
    at: Revision


class Target(Noted):
    doc: str
    branch: NotRequired[str]
    expect: NotRequired[str | None]


class WriteOperation(Target):
    """It may make the document unless `create` is false, and with `fresh` it must."""

    op: Literal["write"]
    content: Content
    kind: NotRequired[Kind | None]
    create: NotRequired[bool]
    fresh: NotRequired[bool]


class AppendOperation(Target):
    """With `create` it may make the document. With `line` it first ends an open last line."""

    op: Literal["append"]
    content: Content
    kind: NotRequired[Kind | None]
    create: NotRequired[bool]
    line: NotRequired[bool]


class EditOperation(Target, Edits):
    op: Literal["edit"]


class ReplaceOperation(Target, Replacement):
    op: Literal["replace"]


class MergeOperation(Target, Merge):
    op: Literal["merge"]


class ForkOperation(Target, NewRef):
    op: Literal["fork"]
    is_tag: NotRequired[bool]


class ResetOperation(Target, Reset):
    op: Literal["reset"]


class RemoveOperation(Target):
    """Deletes the branch or tag that `branch` names."""

    op: Literal["remove"]
    is_tag: NotRequired[bool]


class RestoreOperation(Target):
    op: Literal["restore"]


class DeleteOperation(Target):
    """Deletes the document."""

    op: Literal["delete"]
    purge: NotRequired[bool]


class CheckOperation(Target):
    """Changes nothing. The head must be `expect`, and with none the branch must not exist."""

    op: Literal["check"]


_Operation = Annotated[
    WriteOperation
    | AppendOperation
    | EditOperation
    | ReplaceOperation
    | MergeOperation
    | ForkOperation
    | ResetOperation
    | RemoveOperation
    | RestoreOperation
    | DeleteOperation
    | CheckOperation,
    Field(discriminator="op"),
]


class Batch(Body):
    operations: Annotated[Items[_Operation], at_most(limits.OPERATIONS_PER_COMMIT)]

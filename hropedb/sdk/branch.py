"""Branches. Their writes are defined once, for immediate use and for transactions."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, Self, TypeAlias, TypeVar, Unpack, cast

from hropedb.errors import InvalidInputError
from hropedb.protocol import operations as ops
from hropedb.protocol.service import At, Service
from hropedb.rope.content import Unit, Value, flatten, gather_edits
from hropedb.sdk.inputs import (
    Data,
    Piece,
    WriteOptions,
    as_content,
    as_insert,
    paged,
    spell_out_options,
    split_options,
)
from hropedb.sdk.snapshot import Addressable, Content, Move, Snapshot, expire_checkouts, public_move

R = TypeVar("R")

Revision: TypeAlias = "str | Addressable"
"""A branch, a tag, an id or an id prefix, or one of the same document's objects."""


def ref_in(service: Service, doc: str, revision: Revision) -> str:
    if not isinstance(revision, Addressable):
        return revision
    at = revision._at_for(service)
    if at.doc != doc:
        raise InvalidInputError(f"{revision!r} is not of the document {doc!r}")
    return at.ref


@spell_out_options
class BranchWrites(Content, Generic[R]):
    __slots__ = ("doc", "name")
    doc: str
    name: str

    def _submit(self, operations: list[ops.Operation], key: str | None) -> R:
        raise NotImplementedError

    def _sibling(self, name: str) -> Self:
        raise NotImplementedError

    def _do(self, operation: type[ops.Operation], options: WriteOptions, **fields: Any) -> R:
        expect, note, key = split_options(**options)
        return self._submit([operation(self.doc, self.name, expect, note, **fields)], key)

    @property
    def head(self) -> Snapshot:
        """The snapshot that the branch names now. It is one look-up, and reads no content."""
        return Snapshot(self._service, self._service.resolve(self._at()))

    def write(self, content: Data, **options: Unpack[WriteOptions]) -> R:
        """Replaces the whole content, and returns the new snapshot.

        `content` is a value of the document's kind, a `Rope`, a `Span` or a binary file. It is read
        once, and only what differs from stored content is written. Raises `InvalidInputError` if it
        is of another kind.
        """
        return self._do(ops.Write, options, content=as_content(content), create=False)

    def append(self, content: Data, **options: Unpack[WriteOptions]) -> R:
        """Adds `content` to the end, and returns the new snapshot.

        `branch.append("One more line.\\n")` takes time in proportion to what is added. `content` is
        as for `write`. Raises `InvalidInputError` if it is of another kind.
        """
        return self._do(ops.Append, options, content=as_content(content))

    def edit(
        self,
        edits: Iterable[Sequence[Any]],
        *,
        unit: Unit | None = None,
        **options: Unpack[WriteOptions],
    ) -> R:
        """Applies each `(offset, delete, insert)` to the result of the one before, as one snapshot.

        `branch.edit([(6, 5, "there")])` puts "there" in place of the 5 units from offset 6. It
        returns the snapshot, and takes time in proportion to the changes. Raises
        `InvalidInputError` for an offset that is out of range or inside a character.
        """
        return self._do(ops.Patch, options, edits=gather_edits(edits, as_insert), unit=unit)

    def replace(self, old: Value, new: Piece, **options: Unpack[WriteOptions]) -> R:
        """Replaces the one occurrence of `old` with `new`, and returns the new snapshot.

        It scans the whole content. Raises `NotFoundError` if `old` does not occur, and
        `ConflictError` if it occurs twice.
        """
        return self._do(ops.Replace, options, old=flatten(old), new=as_insert(new))

    def merge(
        self, source: Revision, *, resolved: Data | None = None, **options: Unpack[WriteOptions]
    ) -> R:
        """Brings in the changes of `source`, a revision of this document, and returns the head.

        If this branch has not changed since the two parted, it just moves to `source`. Otherwise it
        merges by line, at a cost in proportion to what differs. Raises `MergeConflictError` if both
        changed the same lines. Call it again with the content that you want as `resolved`, and that
        is committed with both parents.
        """
        content = None if resolved is None else as_content(resolved)
        return self._do(
            ops.Merge, options, source=ref_in(self._service, self.doc, source), resolved=content
        )

    def revert(self, at: Revision, **options: Unpack[WriteOptions]) -> R:
        """Undoes what the snapshot `at` changed, in a new snapshot. Later changes stay.

        For a merge, that is all that it brought in. It costs as a merge does, and raises
        `MergeConflictError`, changing nothing, if a later change touches the same lines.
        """
        return self._do(ops.Revert, options, at=ref_in(self._service, self.doc, at))

    def reset(self, at: Revision, **options: Unpack[WriteOptions]) -> R:
        """Points the branch at the revision `at`, in constant time, and returns that snapshot.

        `moves` says where it was, so that this can be undone. Raises `NotFoundError` for an unknown
        revision.
        """
        return self._do(ops.Reset, options, at=ref_in(self._service, self.doc, at))

    def tag(self, name: str, *, at: "Revision | None" = None, **options: Unpack[WriteOptions]) -> R:
        """Gives the head, or the revision `at`, a lasting name, and returns that snapshot.

        It takes constant time. Raises `AlreadyExistsError` if a branch, tag or label has the name.
        """
        return self._fork([name], at, True, options)

    def fork(
        self, name: str, at: "Revision | None" = None, **options: Unpack[WriteOptions]
    ) -> Self:
        """Makes and returns a new branch, at the head or at the revision `at`.

        It copies nothing, and takes constant time. Raises `AlreadyExistsError` if the name is
        taken.
        """
        self._fork([name], at, False, options)
        return self._sibling(name)

    def fork_many(
        self, names: Iterable[str], at: "Revision | None" = None, **options: Unpack[WriteOptions]
    ) -> list[Self]:
        """Like `fork` for each of `names`, in one commit, and returns the branches in that order.

        Raises `AlreadyExistsError`, and makes none, if any name is taken.
        """
        if isinstance(names, str):
            raise InvalidInputError("fork_many takes a list of names")
        if listed := list(names):
            self._fork(listed, at, False, options)
        return list(map(self._sibling, listed))

    def _fork(
        self, names: list[str], at: "Revision | None", is_tag: bool, options: WriteOptions
    ) -> R:
        expect, note, key = split_options(**options)
        ref = None if at is None else ref_in(self._service, self.doc, at)
        forks: list[ops.Operation] = [
            ops.Fork(self.doc, self.name, expect, note, name=name, at=ref, is_tag=is_tag)
            for name in names
        ]
        return self._submit(forks, key)

    def delete(self, **options: Unpack[WriteOptions]) -> None:
        """Deletes the branch, in constant time, and returns nothing.

        `Database.restore` brings it back, within the undo window.
        """
        self._do(ops.DeleteRef, options)

    def __repr__(self) -> str:
        return f"<Branch {self.name!r} of {self.doc!r}>"


class Branch(BranchWrites[Snapshot]):
    """A name for a document's newest snapshot. Every call looks at the head as it is then.

    Get one from `Database.create`, `Database.branch` or `fork`. Each write is one durable commit,
    and returns the new head as a `Snapshot` unless it says otherwise. It takes the options of every
    write, which `Database` describes. Any call raises `NotFoundError` if the branch has been
    deleted.
    """

    __slots__ = ()

    def __init__(self, service: Service, doc: str, name: str) -> None:
        self._service, self.doc, self.name = service, doc, name

    def _at(self) -> At:
        return At(self.doc, self.name)

    def _submit(self, operations: list[ops.Operation], key: str | None) -> Snapshot:
        return commit(self._service, operations, key)

    def _sibling(self, name: str) -> Self:
        return type(self)(self._service, self.doc, name)

    def moves(self, *, limit: int | None = None) -> Iterator[Move]:
        """Yields a `Move` for each place that the branch has been, newest first, up to `limit`.

        It reads a page at a time, and reaches back as far as the undo window.
        """
        found = paged(
            lambda cursor, size: self._service.moves(self.doc, self.name, cursor, size), limit
        )
        return map(public_move, found)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Branch):
            return NotImplemented
        return self._service is other._service and self._at() == other._at()

    def __hash__(self) -> int:
        return hash(self._at())


def commit(service: Service, operations: list[ops.Operation], key: str | None) -> Snapshot:
    """The snapshot of the last operation. Those that have none are of methods that return none."""
    expire_checkouts()
    record = service.commit(operations, key)[-1]
    return cast(Snapshot, record and Snapshot(service, record))

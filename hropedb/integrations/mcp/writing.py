"""The tools that write. Their docstrings and fields are what the model is told.

None drops a snapshot or a branch, so whatever an agent does can be undone.
"""

from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Annotated

from pydantic import Field

from hropedb import (
    ConflictError,
    Database,
    InvalidInputError,
    NotFoundError,
    Snapshot,
    Tree,
    limits,
)
from hropedb.integrations.mcp.reading import ID_DIGITS, FilePath, Name, Version, Workspace
from hropedb.protocol.checks import looks_like_id
from hropedb.rope.content import utf8
from hropedb.sdk.inputs import WriteOptions

BranchName = Annotated[str, Field(description="The branch to change.")]
Message = Annotated[str | None, Field(description="Why, for the history.")]

_RESTORED = "hropedb.restored"
"""In the `meta` of a snapshot that `undo` made: the id of the one whose content it has."""


class Writing(Workspace):
    def __init__(self, db: Database, prefix: str, author: str) -> None:
        super().__init__(db, prefix)
        self._author = author

    def _options(self, message: str | None, head: Snapshot | None = None) -> WriteOptions:
        return {"author": self._author, "message": message, "expect": head}

    def _head_if_made(self, name: str, branch: str) -> Snapshot | None:
        with suppress(NotFoundError):
            return self._checkout(name, branch)
        return None

    def write(
        self,
        name: Name,
        content: Annotated[str, Field(description="The text.")],
        path: FilePath = None,
        append: Annotated[bool, Field(description="Add to the end of what is there.")] = False,
        branch: BranchName = "main",
        message: Message = None,
    ) -> str:
        """Set the whole text of a document, or of a file in a tree, or add to its end.

        What does not exist yet is made: with `path` a tree, and without it a document.
        For a small change to a long text, use `edit`.
        """
        head = self._head_if_made(name, branch)
        if not path:
            _refuse_tree(head)
            method = self._db.append if append else self._db.put
            text = _of_kind(content, head)
            return _made(method(name, text, branch=branch, **self._options(message)))
        data = utf8(content, "the content")
        if append and head:
            with suppress(NotFoundError):
                data = _read(self._db.tree(name, at=head), [path])[path] + data
        options = self._options(message, head if append else None)
        return _made(self._db.tree(name, branch).commit({path: data}, **options))

    def edit(
        self,
        name: Name,
        old: Annotated[str, Field(min_length=1, description="Exact text that occurs only once.")],
        new: Annotated[str, Field(description="The text to put in its place.")],
        path: FilePath = None,
        branch: BranchName = "main",
        message: Message = None,
    ) -> str:
        """Replace one piece of text in a document, or in a file of a tree.

        If `old` occurs twice or never, nothing changes: give more of the text around it.
        """
        head = self._checkout(name, branch)
        if not path:
            _refuse_tree(head)
            pair = _of_kind(old, head), _of_kind(new, head)
            return _made(self._db.branch(name, branch).replace(*pair, **self._options(message)))
        data, wanted = _read(self._db.tree(name, at=head), [path])[path], utf8(old, "old")
        if (first := data.find(wanted)) < 0:
            raise NotFoundError(f"the text to replace is not in {path!r}")
        if first != data.rfind(wanted):
            raise ConflictError(f"the text to replace occurs more than once in {path!r}")
        files = {path: data.replace(wanted, utf8(new, "new"))}
        return _made(self._db.tree(name, branch).commit(files, **self._options(message, head)))

    def delete_file(
        self,
        name: Name,
        path: Annotated[str, Field(description="The path of the file.")],
        branch: BranchName = "main",
        message: Message = None,
    ) -> str:
        """Remove a file from a tree. Earlier snapshots keep it."""
        tree = self._db.tree(self._checkout(name, branch).doc, branch)
        return _made(tree.commit({path: None}, **self._options(message)))

    def fork(
        self,
        name: Name,
        branch: Annotated[str, Field(description="The name of the new branch.")],
        at: Version = "main",
    ) -> str:
        """Make a branch of a document or tree, to try changes that leave the original as it is.

        Then give `branch` to the tools that write, and `merge` it if the result is good.
        """
        start = self._checkout(name, at)
        source = self._db.branch(name, self._db.branches(name)[0])
        source.fork(branch, start, author=self._author)
        return f"The branch {branch!r} starts at snapshot {start.id[:ID_DIGITS]}."

    def merge(
        self, name: Name, source: Version, branch: BranchName = "main", message: Message = None
    ) -> str:
        """Bring the changes of `source`, usually a fork, into a branch of a document or tree.

        If both changed the same lines, nothing changes: make the two agree there, and merge again.
        """
        head = self._checkout(name, branch)
        target = self._db.tree(name, branch) if head.is_tree else self._db.branch(name, branch)
        return _made(target.merge(source, **self._options(message, head)))

    def undo(
        self,
        name: Name,
        to: Annotated[str | None, Field(description="The snapshot to go back to.")] = None,
        branch: BranchName = "main",
        message: Message = None,
    ) -> str:
        """Take back the last change to a document or tree. Call it again to go further back.

        With `to`, it brings back that version. Either way it adds a snapshot and drops none, so
        giving a later snapshot as `to` redoes the change.
        """
        head = self._checkout(name, branch)
        earlier = self._checkout(name, to or self._before(head, branch))
        options = self._options(message or f"Go back to {earlier.id[:ID_DIGITS]}", head)
        options["meta"] = {_RESTORED: earlier.id}
        if not head.is_tree:
            return _made(self._db.branch(name, branch).write(earlier.span(), **options))
        tree, wanted = self._db.tree(name, branch), self._db.tree(name, at=earlier)
        changes = self._db.tree(name, at=head).diff(wanted, renames=False)
        modes = {change.path: change.mode for change in changes if change.mode}
        files = {change.path: None for change in changes} | _read(wanted, modes)
        return _made(tree.commit(files, modes=modes, **options))

    def _before(self, head: Snapshot, branch: str) -> str:
        """The id of the version before the last change that has not been taken back."""
        while looks_like_id(restored := str(head.meta.get(_RESTORED))):
            head = self._checkout(head.doc, restored)
        # A merge may have brought in several snapshots at once, by moving the branch forward.
        moves = self._db.moves(head.doc, branch)
        for move in moves:
            if move.snapshot == head.id:
                if move.action == "forward" and (last := next(moves, None)) and last.snapshot:
                    return last.snapshot
                break
        if not head.parents:
            raise InvalidInputError(f"there is nothing to undo: this is how {head.doc!r} began")
        return head.parents[0]


def _made(snapshot: Snapshot) -> str:
    return f"{snapshot.doc!r} is now at snapshot {snapshot.id[:ID_DIGITS]}."


def _refuse_tree(head: Snapshot | None) -> None:
    if head and head.is_tree:
        raise InvalidInputError(f"{head.doc!r} is a tree: give the `path` of a file")


def _of_kind(text: str, head: Snapshot | None) -> str | bytes:
    return utf8(text, "the text") if head and head.kind == "bytes" else text


def _read(tree: Tree, paths: Iterable[str]) -> dict[str, bytes]:
    files, total_bytes = {}, 0
    for path in paths:
        pieces = []
        with closing(tree.stream(path)) as stream:
            for piece in stream:
                limits.MCP_FILE_BYTES.check(total_bytes := total_bytes + len(piece))
                pieces.append(piece)
        files[path] = b"".join(pieces)
    return files

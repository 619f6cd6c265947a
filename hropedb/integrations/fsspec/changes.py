"""Writes as values, to be made at once or gathered into one commit."""

import errno
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from fsspec import AbstractFileSystem
from fsspec.transaction import Transaction

import hropedb
from hropedb.integrations.fsspec.errors import as_os_errors, os_error
from hropedb.integrations.fsspec.options import COMMIT, only
from hropedb.integrations.fsspec.trees import TreePath, enclosing_tree

Target: TypeAlias = hropedb.Database | hropedb.Transaction
Change: TypeAlias = Callable[[Target], object]

WRITE_METHODS = {"wb": "put", "ab": "append", "xb": "create"}


def stored_head(
    db: hropedb.Database, path: str, options: dict[str, Any]
) -> hropedb.Snapshot | None:
    """The head that a write with these options would follow."""
    with as_os_errors(), suppress(hropedb.NotFoundError):
        return db.checkout(path, options.get("branch", "main"))
    return None


def kind_to_write(db: hropedb.Database, path: str, options: dict[str, Any]) -> str | None:
    """Content is taken as the stored bytes of the kind that the document already has."""
    return options.get("kind") or getattr(stored_head(db, path, options), "kind", None)


def tree_to_write(db: hropedb.Database, path: str, options: dict[str, Any]) -> TreePath | None:
    """The place of a path that is in a tree, and is no document."""
    place = enclosing_tree(db, path, {"at": options.get("branch", "main")}, above=True)
    return place if place and stored_head(db, path, options) is None else None


def writing(
    db: hropedb.Database,
    path: str,
    content: Any,
    mode: str,
    kind: str | None,
    options: dict[str, Any],
) -> Change:
    if (kind is None or "kind" in options) and (place := tree_to_write(db, path, options)):
        if mode == "ab" or kind not in (None, "bytes"):
            raise OSError(errno.ENOTSUP, "a tree's file is written whole, and as bytes", path)
        if mode == "xb" and place.file():
            raise os_error(errno.EEXIST, path)
        return committing(place, content, options)
    named = only(options, (*COMMIT, "branch"))
    return lambda target: getattr(target, WRITE_METHODS[mode])(path, content, kind=kind, **named)


def committing(place: TreePath, content: Any, options: dict[str, Any]) -> Change:
    """Writes one file of a tree, or with None deletes it."""
    doc, branch, named = place.tree.doc, options.get("branch", "main"), only(options, COMMIT)
    return lambda target: target.tree(doc, branch).commit({place.path: content}, **named)


class Changes(Transaction):  # type: ignore[misc]
    """Every write, copy, move and removal in it lands in one commit."""

    def __init__(self, fs: AbstractFileSystem, **options: Any) -> None:
        super().__init__(fs, **options)
        self.changes: list[Change] = []

    def complete(self, commit: bool = True) -> None:
        try:
            if commit:
                for file in self.files:
                    file.close()
                commit_all(self.fs.db, self.changes)
        finally:
            super().complete(commit=False)  # frees the files' spools


def commit_all(db: hropedb.Database, changes: Sequence[Change]) -> None:
    with as_os_errors(), db.transaction() as transaction:
        for change in changes:
            change(transaction)

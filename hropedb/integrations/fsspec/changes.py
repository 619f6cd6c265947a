"""Writes as values, to be made at once or gathered into one commit."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from fsspec import AbstractFileSystem
from fsspec.transaction import Transaction

import hropedb
from hropedb.integrations.fsspec.errors import as_os_errors

Target: TypeAlias = hropedb.Database | hropedb.Transaction
Change: TypeAlias = Callable[[Target], object]

WRITE_METHODS = {"wb": "put", "ab": "append", "xb": "create"}
_WRITE_OPTIONS = ("expect", "author", "message", "meta", "idempotency_key")


def stored_kind(db: hropedb.Database, path: str) -> str | None:
    with as_os_errors(), suppress(hropedb.NotFoundError):
        return db.checkout(path).kind
    return None


def kind_to_write(db: hropedb.Database, path: str, options: dict[str, Any]) -> str | None:
    """Content is taken as the stored bytes of the kind that the document already has."""
    return options.get("kind") or stored_kind(db, path)


def writing(
    path: str, content: Any, mode: str, kind: str | None, options: dict[str, Any]
) -> Change:
    named = {name: options[name] for name in _WRITE_OPTIONS if name in options}
    return lambda target: getattr(target, WRITE_METHODS[mode])(path, content, kind=kind, **named)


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

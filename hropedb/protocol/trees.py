"""What client and server say about trees: paths, files and changes."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from hropedb import limits
from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import check_text, meta_text
from hropedb.storage.records import Note, Record

Mode: TypeAlias = Literal["file", "executable", "link"]
MODES: tuple[Mode, ...] = ("file", "executable", "link")
"""A tree stores a mode as its index here."""

Status: TypeAlias = Literal["added", "deleted", "modified", "renamed"]

TREE_KEY = "hropedb.tree"
"""A tree's `meta` begins with this key, whose value is the start of the snapshot's fingerprint."""

_MARK = f'{{"{TREE_KEY}":"'
_MARK_DIGITS = 16
_BAD_SEGMENT = re.compile(r"(?:^|/)(\.{0,2}|\.git)(?:/|\Z)", re.IGNORECASE)


class FileInfo(NamedTuple):
    """A file of a tree. The content of a symbolic link is its target."""

    path: str
    mode: Literal["file", "executable", "link", "folder"]
    size_bytes: int
    sha256: str
    """Of the content, in hexadecimal. It is empty for a folder."""
    offset_bytes: int
    """Where the content starts, in the bytes of the tree's snapshot."""


class Listing(NamedTuple):
    """A page of a tree's files. Ask for the next at `snapshot`, so that they are of one version."""

    snapshot: str
    items: list[FileInfo]
    cursor: str | None


@dataclass(frozen=True)
class FileChange:
    """A file that differs between two trees. A renamed file may have been edited too."""

    path: str
    status: Status
    old_path: str | None = None
    """Where a renamed file was."""
    old_mode: Mode | None = None
    mode: Mode | None = None


def is_tree(record: Record) -> bool:
    """By its record, never by its content. A `meta` copied to other content marks nothing."""
    meta = record.note.meta
    return meta is not None and meta.startswith(_MARK + record.fingerprint[:_MARK_DIGITS])


def tree_note(note: Note, fingerprint: bytes) -> Note:
    """The note that marks the snapshot with that fingerprint as a tree."""
    if TREE_KEY in (meta := json.loads(note.meta) if note.meta else {}):
        raise InvalidInputError(f"a tree keeps the key {TREE_KEY!r} of its meta for itself")
    return note._replace(meta=meta_text({TREE_KEY: fingerprint.hex()[:_MARK_DIGITS]} | meta))


def refuse_trees(call: str, *records: Record) -> None:
    """Stops a document call that would write to a tree as if it were plain bytes."""
    for record in records:
        if is_tree(record):
            raise InvalidInputError(
                f"{record.doc!r} is a tree, and a document's {call} would damage it: "
                "use db.tree(), or `hropedb tree`"
            )


def require_tree(record: Record) -> Record:
    if not is_tree(record):
        raise InvalidInputError(f"{record.doc!r} is a document, not a tree")
    return record


def check_path(path: Any) -> str:
    """A path is relative, has `/` between its names, and can't lead out of a folder."""
    checked = check_text(path, "a path", limits.PATH_BYTES)
    if "\0" in checked:
        raise InvalidInputError(f"the path {checked!r} has a NUL")
    if found := _BAD_SEGMENT.search(checked):
        fault = f"a {found[1]!r} segment" if found[1] else "an empty segment"
        raise InvalidInputError(f"the path {checked!r} has {fault}")
    return checked


def mode_number(mode: Any) -> int:
    if mode not in MODES:
        raise InvalidInputError(f"unknown mode {mode!r}: use file, executable or link")
    return MODES.index(mode)


def folders_of(paths: Iterable[str]) -> set[str]:
    """Every folder that holds one of the paths, however deep."""
    folders = set[str]()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders

"""The one exception tree, for embedded and remote use alike.

HropeError
├── NotFoundError          not_found
├── AlreadyExistsError     already_exists
├── ConflictError          conflict
│   ├── MergeConflictError merge_conflict
│   │   └── TreeConflictError tree_conflict
│   └── SyncConflictError  sync_conflict
├── InvalidInputError      invalid_input
├── LimitError             limit_exceeded
├── CorruptionError        corruption
├── AccessError            access_denied
└── UnavailableError       unavailable
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple


class HropeError(Exception):
    """Base of every error that hropedb raises. `code` is stable and names the class over HTTP."""

    code: ClassVar[str] = "error"


class NotFoundError(HropeError, LookupError):
    """No such document, branch, tag or snapshot."""

    code = "not_found"


class AlreadyExistsError(HropeError):
    """The document, branch or tag to be made is there already."""

    code = "already_exists"


class ConflictError(HropeError):
    """The store is not in the state that the write expected. Nothing changed."""

    code = "conflict"


class Conflict(NamedTuple):
    """A region that both sides of a merge changed. `line` is where it starts in ours, from 0.

    In a document of tokens, `line` counts tokens, and each content is a list of them.
    """

    line: int
    base: str | bytes | list[int]
    ours: str | bytes | list[int]
    theirs: str | bytes | list[int]


class MergeConflictError(ConflictError):
    """Both sides changed the same lines. Nothing changed.

    `regions` is the whole merged content in order: clean stretches as they are, and a `Conflict`
    for each of the others. `ours` and `theirs` are the ids of the two snapshots.
    """

    code = "merge_conflict"
    regions: list[str | bytes | list[int] | Conflict]
    ours: str
    theirs: str

    def __init__(
        self,
        message: str,
        regions: Sequence[str | bytes | list[int] | Conflict] = (),
        ours: str = "",
        theirs: str = "",
    ) -> None:
        super().__init__(message)
        self.regions = list(regions)
        self.ours = ours
        self.theirs = theirs

    @property
    def conflicts(self) -> list[Conflict]:
        """Those of the regions that conflict, in order."""
        return [region for region in self.regions if isinstance(region, Conflict)]


class FileConflict(NamedTuple):
    """A path of a tree that a merge could not decide. In `kind`, our side comes first."""

    path: str
    kind: Literal[
        "content",
        "binary",
        "mode",
        "add/add",
        "edit/delete",
        "delete/edit",
        "rename/rename",
        "file/folder",
    ]
    other_path: str | None = None
    """For a renamed file, its path on the other side, or before the rename if that deleted it."""
    regions: Sequence[bytes | Conflict] = ()
    """For "content", the merged file in order, as in `MergeConflictError`."""


class TreeConflictError(MergeConflictError):
    """Both sides of a tree's merge changed the same files. Nothing changed."""

    code = "tree_conflict"

    def __init__(
        self, message: str, files: Sequence[FileConflict] = (), ours: str = "", theirs: str = ""
    ) -> None:
        super().__init__(message, (), ours, theirs)
        self._files = list(files)

    @property
    def conflicts(self) -> list[FileConflict]:  # type: ignore[override]
        """Every conflict, by path."""
        return self._files


class SyncConflictError(ConflictError):
    """A push or pull left some branches or tags as they were. It did all the rest: see `report`."""

    code = "sync_conflict"
    report: Any
    """The `SyncReport`."""


class InvalidInputError(HropeError, ValueError):
    """An argument, name, offset or file is malformed. Nothing changed."""

    code = "invalid_input"


class LimitError(HropeError):
    """One of the documented limits was passed. The message gives its name and value."""

    code = "limit_exceeded"


class CorruptionError(HropeError):
    """Stored data is missing or fails its check. It is never served as content."""

    code = "corruption"


class AccessError(HropeError):
    """The caller lacks the right to do this."""

    code = "access_denied"


class UnavailableError(HropeError):
    """A disk, server, database or engine can't do the work now. A retry may succeed."""

    code = "unavailable"

"""Folders as users name them, and files that one user makes in another's."""

import os
from contextlib import suppress
from pathlib import Path


def user_path(location: str | os.PathLike[str]) -> Path:
    """Expands `~` as a shell does: a name that is no user's, such as `~old`, stays as it is."""
    try:
        return Path(location).expanduser()
    except RuntimeError:
        return Path(location)


def or_make(path: str, flags: int) -> int:
    """An opener for a file that may not be there yet. A lock needs only the right to read it."""
    return os.open(path, flags | os.O_CREAT, 0o666)


def share_owner(path: Path, model: os.stat_result) -> None:
    """If root makes a file, the store's owner must not be locked out."""
    with suppress(PermissionError):
        os.chown(path, -1, model.st_gid)
        os.chown(path, model.st_uid, -1)

"""Helpers for paths and file ownership."""

import os
from contextlib import suppress
from pathlib import Path


def user_path(location: str | os.PathLike[str]) -> Path:
    """Expands `~` as a shell does: a name that is no user's, such as `~old`, stays as it is."""
    try:
        return Path(location).expanduser()
    except RuntimeError:
        return Path(location)


def is_writable(path: Path) -> bool:
    """False also on a read-only mount."""
    return os.access(path, os.W_OK, effective_ids=True)


def open_or_create(path: str, flags: int) -> int:
    """An `opener` that creates a missing file even for reading, which is enough to lock it."""
    return os.open(path, flags | os.O_CREAT, 0o666)


def copy_owner(path: Path, model: os.stat_result) -> None:
    """Gives a file the owner of `model`, so that one made by root does not lock that owner out."""
    with suppress(PermissionError):
        os.chown(path, -1, model.st_gid)
        os.chown(path, model.st_uid, -1)

"""Folders as users name them."""

import os
from pathlib import Path


def user_path(location: str | os.PathLike[str]) -> Path:
    """Expands `~` as a shell does: a name that is no user's, such as `~old`, stays as it is."""
    try:
        return Path(location).expanduser()
    except RuntimeError:
        return Path(location)

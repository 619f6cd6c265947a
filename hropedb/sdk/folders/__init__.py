"""Between a folder of files and the documents under a prefix."""

from dataclasses import dataclass, field

from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import check_name


@dataclass
class FolderReport:
    """What an import or an extraction did. Paths are relative to the folder."""

    written: int = 0
    written_bytes: int = 0
    unchanged: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    """By path, what was left out by rule, and why: links, special files, stores."""
    failed: dict[str, str] = field(default_factory=dict)
    """By path, what could not be copied, and why. The rest was."""


def folder_prefix(prefix: str) -> str:
    """Here a prefix stands for a folder, so `notes` is `notes/`."""
    if not isinstance(prefix, str):
        raise InvalidInputError(f"the prefix must be a str, not {type(prefix).__name__}")
    return prefix and check_name(prefix.removesuffix("/"), "the prefix") + "/"

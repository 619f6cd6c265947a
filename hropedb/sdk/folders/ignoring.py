"""Patterns in the syntax of `.gitignore`, from such files and from `exclude`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from hropedb.errors import InvalidInputError


def check_patterns(exclude: Any) -> list[str]:
    if isinstance(exclude, str | bytes) or not isinstance(exclude, Iterable):
        raise InvalidInputError("exclude takes a list of patterns")
    patterns = list(exclude)
    for pattern in patterns:
        if not (isinstance(pattern, str) and _compile(pattern)):
            raise InvalidInputError(f"{pattern!r} is not a pattern that can exclude a file")
    return patterns


class _Pattern(NamedTuple):
    """The library's pattern also matches what is inside a folder that it matches. This does not,
    since a `!` that brings back a folder must not bring back the files that others ignore."""

    ignores: bool
    is_for_folders: bool
    has_slash: bool
    is_for_contents: bool
    compiled: Any

    def matches(self, path: str, is_folder: bool) -> bool:
        if self.is_for_folders and not is_folder:
            return False
        found = self.compiled.match_file(path if self.has_slash else path.rpartition("/")[2])
        return bool(found and (self.is_for_contents or not found.match[0].endswith("/")))


def _compile(line: str) -> _Pattern | None:
    """None for a comment, a blank, or a malformed pattern, which git passes over too."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    line = line if line.endswith("\\ ") else line.rstrip(" ")
    body = line.removesuffix("/")
    with suppress(ValueError, re.error):
        if (compiled := GitIgnoreSpecPattern(body)).include is not None:
            return _Pattern(
                compiled.include, body != line, "/" in body, body[-3:] == "/**", compiled
            )
    return None


class Rules(NamedTuple):
    """Patterns, each with the folder that it is relative to. The last one that matches decides."""

    patterns: tuple[tuple[str, _Pattern], ...] = ()

    def adding(self, lines: Iterable[str], folder: str = "") -> "Rules":
        """`folder` is empty, or ends in a slash."""
        compiled = filter(None, map(_compile, lines))
        return Rules((*self.patterns, *((folder, pattern) for pattern in compiled)))

    def match(self, path: str, is_folder: bool = False) -> bool:
        """Whether the path itself is ignored. The caller has asked about each folder above it."""
        for folder, pattern in reversed(self.patterns):
            if pattern.matches(path[len(folder) :], is_folder):
                return bool(pattern.ignores)
        return False

    def cover(self, path: str) -> bool:
        """Whether a file is ignored, or any folder above it is."""
        if not self.patterns:
            return False
        ends = [at for at, character in enumerate(path) if character == "/"]
        return any(self.match(path[:end], True) for end in ends) or self.match(path)

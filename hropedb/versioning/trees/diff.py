"""The files that differ between two trees, and which of them were renamed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import compress
from operator import ne
from typing import NamedTuple, TypeAlias

from hropedb.protocol.trees import MODES, FileChange, Status
from hropedb.versioning.trees.layout import LINK, File, Page, StoredTree

# An edited file counts as renamed only within these bounds. An unedited one always does.
_SIMILAR_PAIRS = 1_000_000
_SIMILAR_FILE_BYTES = 1 << 20
_SIMILAR_TOTAL_BYTES = 16 << 20
_SIMILAR_STEPS = 5_000_000
_CHUNK = re.compile(rb"[^\n]{0,63}\n|[^\n]{1,64}")

_Places: TypeAlias = list[tuple[Page, int]]
"""Rows, each by its page and its number there."""


class Pair(NamedTuple):
    """One file, before and after. At most one side is None."""

    old: File | None
    new: File | None

    @property
    def path(self) -> str:
        return next(file.path for file in (self.new, self.old) if file)

    def change(self) -> FileChange:
        old, new = self
        old_path = old.path if old and new and old.path != new.path else None
        status: Status = (
            "added" if not old else "deleted" if not new else "renamed" if old_path else "modified"
        )
        old_mode, mode = (MODES[file.mode] if file else None for file in self)
        return FileChange(self.path, status, old_path, old_mode, mode)


def differences(a: StoredTree, b: StoredTree, prefix: str = "") -> list[Pair]:
    """By path, among the paths that begin with `prefix`. Pages that both have are not read."""
    olds, news, old_level, new_level = [a.root], [b.root], a.root.level, b.root.level
    while True:
        if old_level == new_level:
            old_rows, new_rows = _unshared(olds, news, prefix)
        else:
            old_rows, new_rows = _unshared(olds, [], prefix)[0], _unshared([], news, prefix)[1]
        if not (top := max(old_level, new_level)):
            break
        if old_level == top:
            olds, old_level = [a.child(*place) for place in old_rows], top - 1
        if new_level == top:
            news, new_level = [b.child(*place) for place in new_rows], top - 1
    old = {page.rows[number][0]: a.file(page, number) for page, number in old_rows}
    new = {page.rows[number][0]: b.file(page, number) for page, number in new_rows}
    paths = sorted(path for path in old | new if path.startswith(prefix))
    return [Pair(old.get(path), new.get(path)) for path in paths]


def _unshared(olds: list[Page], news: list[Page], prefix: str) -> tuple[_Places, _Places]:
    """The rows that only one side has, and that may lead to paths with the prefix."""
    if len(olds) == len(news) == 1 and len(old := olds[0].rows) == len(new := news[0].rows):
        numbers = list(compress(range(len(old)), map(ne, old, new)))
        if len(numbers) == 1 and not prefix:  # the usual case, found with no hashing
            return [(olds[0], numbers[0])], [(news[0], numbers[0])]
    return _lacking(olds, news, prefix), _lacking(news, olds, prefix)


def _lacking(pages: list[Page], others: list[Page], prefix: str) -> _Places:
    shared = set().union(*[page.rows for page in others])
    return [
        (page, number)
        for page in pages
        for number, row in enumerate(page.rows)
        if row not in shared
        and (page.rows[number - 1][0][: len(prefix)] if number else "") <= prefix <= row[0]
    ]


def with_renames(pairs: list[Pair], *, of_empty: bool = True) -> list[Pair]:
    """Joins a deleted and an added file that are equal, or at least half alike, as git does."""
    deleted = {old.path: old for old, new in pairs if old and not new}
    added = {new.path: new for old, new in pairs if new and not old}
    if not (deleted and added):
        return pairs
    found = [pair for pair in pairs if pair.old and pair.new]
    for candidates in (_equal, _similar):
        for old, new in candidates(list(deleted.values()), list(added.values())):
            if old.path in deleted and new.path in added and (of_empty or old.size_bytes):
                found.append(Pair(deleted.pop(old.path), added.pop(new.path)))
    found += [Pair(old, None) for old in deleted.values()]
    found += [Pair(None, new) for new in added.values()]
    return sorted(found, key=lambda pair: pair.path)


def _name(file: File) -> str:
    return file.path.rpartition("/")[2]


def _equal(deleted: list[File], added: list[File]) -> Iterator[tuple[File, File]]:
    """Among files of equal content, those that kept their name are paired first."""
    taken = set[str]()
    for name in (_name, lambda _: ""):
        waiting = defaultdict[tuple[bytes, bool, str], list[File]](list)
        for old in reversed(deleted):
            if old.path not in taken:
                waiting[old.digest, old.mode == LINK, name(old)].append(old)
        for new in added:
            if new.path not in taken and (olds := waiting[new.digest, new.mode == LINK, name(new)]):
                taken |= {new.path, olds[-1].path}
                yield olds.pop(), new


def _chunks(file: File) -> Counter[bytes]:
    return Counter(_CHUNK.findall(file.read()))


def _similar(deleted: list[File], added: list[File]) -> list[tuple[File, File]]:
    """The most alike first. Likeness is the bytes of shared lines, over the larger size."""
    deleted, added = (
        [file for file in files if file.mode != LINK and file.size_bytes <= _SIMILAR_FILE_BYTES]
        for files in (deleted, added)
    )
    total_bytes = sum(file.size_bytes for file in (*deleted, *added))
    if not 0 < len(deleted) * len(added) <= _SIMILAR_PAIRS or total_bytes > _SIMILAR_TOTAL_BYTES:
        return []
    holders = defaultdict[int, list[tuple[int, int]]](list)
    for number, old in enumerate(deleted):
        for chunk, count in _chunks(old).items():
            holders[hash(chunk)].append((number, count))
    scored, steps = [], 0
    for new in added:
        shared = Counter[int]()
        for chunk, count in _chunks(new).items():
            steps += len(found := holders.get(hash(chunk), []))
            for number, old_count in found:
                shared[number] += len(chunk) * min(count, old_count)
        for number, size in shared.items():
            old = deleted[number]
            if (score := size / max(old.size_bytes, new.size_bytes)) >= 0.5:
                scored.append(((-score, _name(old) != _name(new), old.path, new.path), old, new))
        if steps > _SIMILAR_STEPS:
            break
    return [(old, new) for _, old, new in sorted(scored)]

"""From what a caller asks of a tree to checked changes."""

from collections.abc import Iterator, Mapping

from hropedb import limits
from hropedb.errors import CorruptionError, InvalidInputError, NotFoundError
from hropedb.protocol.trees import check_path, folders_of, mode_number
from hropedb.rope.content import Flat, to_bytes
from hropedb.rope.tree import RopeTree
from hropedb.versioning.trees.layout import EXECUTABLE, FILE, LINK, File, StoredTree


class Draft:
    """A tree, and changes to it that are not yet written."""

    def __init__(self, tree: StoredTree) -> None:
        self.tree, self.changes = tree, dict[str, File | None]()

    def find(self, path: str) -> File | None:
        return self.changes[path] if path in self.changes else self.tree.find(path)

    def _existing(self, path: str, action: str) -> File:
        if (file := self.find(check_path(path))) is None:
            raise NotFoundError(f"the tree has no file {path!r} to {action}")
        return file

    def rename(self, renames: Mapping[str, str]) -> None:
        """All at once, so that two files can change places."""
        moved = [(self._existing(old, "rename"), check_path(new)) for old, new in renames.items()]
        self.changes |= dict.fromkeys(renames)
        for file, path in moved:
            if self.find(path):
                raise InvalidInputError(f"{file.path!r} can't be renamed: {path!r} exists")
            self.changes[path] = file._replace(path=path)

    def write(
        self,
        files: Mapping[str, Flat | RopeTree | None],
        archive: RopeTree | None,
        modes: Mapping[str, str],
        must_exist: bool = True,
    ) -> None:
        """A file that is written again stays executable, unless `modes` says otherwise."""
        written = list(_archived(archive)) if archive else []
        for path, content in files.items():
            if content is not None:
                written.append(File.holding(check_path(path), FILE, _as_bytes(path, content)))
                continue
            if must_exist:
                self._existing(path, "delete")
            self.changes[check_path(path)] = None
        for file in written:
            old = self.find(file.path) if file.mode == FILE else None
            stays = old and old.mode == EXECUTABLE
            self.changes[file.path] = file._replace(mode=EXECUTABLE) if stays else file
        for path, mode in modes.items():
            file = self._existing(path, "give a mode")
            self.changes[path] = file._replace(mode=mode_number(mode))
        for link in [file for file in self.changes.values() if file and file.mode == LINK]:
            limits.PATH_BYTES.check(link.size_bytes)
            if not link.size_bytes or b"\0" in link.read():
                raise InvalidInputError(f"the target of the link {link.path!r} is not a path")

    def clashes(self) -> list[str]:
        """The paths that would be both a file and a folder."""
        paths = [path for path, file in self.changes.items() if file]
        found = {folder for folder in folders_of(paths) if self.find(folder)}
        for path in paths if self.tree.root.rows else ():
            if any(file.path not in self.changes for file in self.tree.walk(path + "/")):
                found.add(path)
        return sorted(found)


def _as_bytes(path: str, content: Flat | RopeTree) -> bytes:
    if not isinstance(content, str | bytes):
        raise InvalidInputError(f"the content of {path!r} must be text or bytes")
    return to_bytes(content)


def _archived(archive: RopeTree) -> Iterator[File]:
    """The files of a tree that a caller built. Their digests are taken on trust."""
    previous = ""
    try:
        for file in StoredTree(archive).walk():
            path, mode, size_bytes, digest, *_ = file
            is_typed = type(mode) is type(size_bytes) is int and type(digest) is bytes
            is_valid = is_typed and FILE <= mode <= LINK and size_bytes >= 0 and len(digest) == 32
            if not (is_valid and previous < check_path(path)):
                raise TypeError
            previous = path
            yield file
    except (CorruptionError, TypeError, LookupError):
        raise InvalidInputError("the archive is not the content of a tree") from None

"""From files to documents: many small ones in a commit, and each large one streamed."""

import io
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import IO, NamedTuple

from hropedb.errors import InvalidInputError, LimitError, NotFoundError
from hropedb.protocol.checks import check_name
from hropedb.protocol.operations import Write
from hropedb.protocol.service import Service
from hropedb.rope.content import Kind
from hropedb.sdk.folders import FolderReport, folder_prefix
from hropedb.sdk.folders.files import (
    cause,
    has_content,
    is_store,
    open_file,
    opened_below,
    opened_folder,
    status,
)
from hropedb.sdk.folders.ignoring import Rules, check_patterns
from hropedb.sdk.inputs import Progress
from hropedb.sdk.sniffing import sniff_kind
from hropedb.sdk.sync import peer_of
from hropedb.storage.paths import user_path
from hropedb.storage.records import Note
from hropedb.sync.peer import Head
from hropedb.sync.unstored import hash_content
from hropedb.versioning.commit import STAGED_FROM_LENGTH, read_pieces

_FILES_PER_COMMIT = 500
_BYTES_PER_COMMIT = 2 << 20
_FAULTS_OF_ONE_FILE = (OSError, InvalidInputError, LimitError, NotFoundError)


class _File(NamedTuple):
    path: str
    size_bytes: int


def import_folder(
    service: Service,
    folder: str | os.PathLike[str],
    prefix: str,
    note: Note,
    progress: Progress | None,
    exclude: Iterable[str] = (),
) -> FolderReport:
    rules = Rules().adding(check_patterns(exclude))
    prefix, path = folder_prefix(prefix), user_path(folder)
    if not path.is_dir():
        raise NotFoundError(f"there is no folder {path}")
    with opened_folder(path) as root:
        if is_store(root):
            raise InvalidInputError(f"{path} is a store: pull from it instead")
        total = (
            sum(file.size_bytes for file in _walk(root, prefix, rules, FolderReport()))
            if progress
            else 0
        )
        tell = progress or (lambda *_: None)
        return _Importer(service, root, prefix, note, lambda n: tell(n, max(n, total))).run(rules)


def _walk(root: int, prefix: str, rules: Rules, report: FolderReport) -> Iterator[_File]:
    """The regular files that can be documents. Others, unless excluded, go into `report`."""
    waiting = [""]
    while waiting:
        parent = waiting.pop()
        try:
            with opened_below(root, parent) as folder:
                if is_store(folder):
                    report.skipped[parent[:-1]] = "it is a store"
                    continue
                names = sorted(os.listdir(folder))  # noqa: PTH208 (it is a descriptor)
                entries = [
                    (parent + name, found) for name in names if (found := status(name, folder))
                ]
        except (OSError, InvalidInputError) as error:
            report.failed[parent[:-1] or "."] = cause(error)
            continue
        below = []
        for path, found in entries:
            if rules.match(path, stat.S_ISDIR(found.st_mode)):
                continue
            if stat.S_ISLNK(found.st_mode):
                report.skipped[path] = "it is a symbolic link"
            elif not stat.S_ISREG(found.st_mode) and not stat.S_ISDIR(found.st_mode):
                report.skipped[path] = "it is not a regular file"
            elif fault := _name_fault(prefix + path):
                report.failed[path] = fault
            elif stat.S_ISDIR(found.st_mode):
                below.append(path + "/")
            else:
                yield _File(path, found.st_size)
        waiting += reversed(below)


def _name_fault(name: str) -> str | None:
    if any("\udc80" <= character <= "\udcff" for character in name):
        return "its name is not UTF-8"
    try:
        check_name(name, "the name")
    except (InvalidInputError, LimitError) as error:
        return str(error)
    return None


class _Watched(io.BufferedReader):
    """Tells how far it has been read."""

    def __init__(self, file: IO[bytes], tell: Callable[[int], object]) -> None:
        super().__init__(io.FileIO(file.fileno(), closefd=False))
        self._tell, self._farthest = tell, 0
        self.seek(0)

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if self.tell() > self._farthest:
            self._farthest = self.tell()
            self._tell(self._farthest)
        return data


class _Importer:
    def __init__(
        self, service: Service, root: int, prefix: str, note: Note, tell: Callable[[int], object]
    ) -> None:
        self._service, self._root, self._prefix, self._note = service, root, prefix, note
        self._tell, self._done_bytes = tell, 0
        self._report = FolderReport()
        self._small: list[tuple[_File, Write]] = []
        self._small_bytes = 0

    def run(self, rules: Rules) -> FolderReport:
        files, peer = _walk(self._root, self._prefix, rules, self._report), peer_of(self._service)
        while group := list(islice(files, _FILES_PER_COMMIT)):
            heads = peer.find([(self._prefix + file.path, "main") for file in group])
            for file, head in zip(group, heads, strict=True):
                try:
                    self._import(file, head)
                except _FAULTS_OF_ONE_FILE as error:
                    self._report.failed[file.path] = cause(error)
                self._done_bytes += file.size_bytes
                self._tell(self._done_bytes)
                if self._small_bytes >= _BYTES_PER_COMMIT:
                    self._flush()
            self._flush()
        return self._report

    def _import(self, file: _File, head: Head) -> None:
        parent, _, name = file.path.rpartition("/")
        with opened_below(self._root, parent) as folder, open_file(name, folder) as opened:
            if head.kind and has_content(opened, head.kind, head.fingerprint, head.size_bytes):
                self._report.unchanged += 1
                return
            data = opened.read(STAGED_FROM_LENGTH)
            if len(data) < STAGED_FROM_LENGTH:
                write = self._write(head, data, _kind(io.BytesIO(data), head))
                self._small.append((file, write))
                self._small_bytes += len(data)
                return
            opened.seek(0)
            kind = _kind(opened, head)
            with _Watched(opened, lambda at: self._tell(self._done_bytes + at)) as watched:
                self._commit([self._write(head, watched, kind)])

    def _write(self, head: Head, content: bytes | _Watched, kind: Kind) -> Write:
        return Write(head.doc, "main", None, self._note, content=content, kind=kind)

    def _commit(self, writes: list[Write]) -> None:
        records = self._service.commit(writes)
        self._report.written += len(records)
        self._report.written_bytes += sum(record.size_bytes for record in records if record)

    def _flush(self) -> None:
        small, self._small, self._small_bytes = self._small, [], 0
        try:
            if small:
                self._commit([write for _, write in small])
        except _FAULTS_OF_ONE_FILE:
            for file, write in small:
                try:
                    self._commit([write])
                except _FAULTS_OF_ONE_FILE as error:
                    self._report.failed[file.path] = cause(error)


def _kind(file: IO[bytes], head: Head) -> Kind:
    """A document keeps its kind."""
    kind = head.kind or sniff_kind(file)
    if head.kind in ("text", "tokens"):
        try:
            hash_content(read_pieces(file), kind)
        except InvalidInputError as error:
            raise InvalidInputError(f"its document is {kind}, and it is not: {error}") from None
        file.seek(0)
    return kind

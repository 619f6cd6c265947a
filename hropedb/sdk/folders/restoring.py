"""From a tree to a folder. Each file appears whole, and none is reached through a link."""

import os
import stat
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from hashlib import sha256
from itertools import groupby

from hropedb import limits
from hropedb.errors import ConflictError, CorruptionError, InvalidInputError
from hropedb.protocol.service import At, Service
from hropedb.protocol.trees import FileChange, FileInfo, check_path, folders_of
from hropedb.sdk.folders.files import (
    appearing,
    opened_below,
    opened_folder,
    status,
    temporary_name,
)
from hropedb.sdk.folders.ignoring import Rules, check_patterns
from hropedb.sdk.folders.listing import list_tree
from hropedb.sdk.folders.saving import describe, differing
from hropedb.sdk.folders.scanning import Scan, naming, stamp
from hropedb.sdk.folders.state import NO_TIMES, VERSION, FolderState, settle, stamp_of
from hropedb.sdk.inputs import Progress
from hropedb.storage.paths import user_path
from hropedb.storage.records import Record

_GAP_BYTES = 256 << 10  # reading past less than this is cheaper than starting another stream
_NAMED_PATHS = 10


def restore(
    service: Service,
    record: Record,
    folder: str | os.PathLike[str],
    force: bool,
    exclude: Iterable[str],
    progress: Progress | None,
) -> list[FileChange]:
    path, at, patterns = (
        user_path(folder).resolve(),
        At(record.doc, record.id),
        check_patterns(exclude),
    )
    listed = {check_path(file.path): file for file in list_tree(service, at)}
    wanted = {name: stamp_of(file) for name, file in listed.items()}
    if path.exists() and not path.is_dir():
        raise InvalidInputError(f"{path} is not a folder")
    with naming("make", str(path)):
        path.mkdir(parents=True, exist_ok=True)
    state = FolderState.load(path)
    ignored = Rules().adding(state.exclude + patterns), set(state.ignored)
    scan = Scan(path, state, {*wanted, *state.files, *state.restoring}, ignored=ignored).run()
    seen = {name: scan.files[name] for name in scan.unread}
    settle(scan.files, scan.unread)
    scan.add_digests([p for p in scan.unread if p in wanted or (not force and _is_known(p, state))])
    paths = differing(scan.files, wanted)
    writes = [listed[name] for name in paths if name in wanted]
    _check_way_is_free([file.path for file in writes], scan.ignored)
    if not force:
        _check_saved([name for name in paths if name in scan.files], scan.files, state)
    changes = describe(paths, scan.files, wanted)

    state.ignored = scan.ignored
    if paths:  # if this is interrupted, the next restore must know our writes from the user's
        for file in writes:
            state.restoring.setdefault(file.path, []).append(wanted[file.path][VERSION])
        state.store(path)
    with opened_folder(path) as root:
        writer = _Writer(root, scan.files, seen, force)
        gone = [name for name in paths if name not in wanted]
        writer.delete(gone + scan.temporary)
        in_the_way = [name for name in scan.folders if not wanted.keys().isdisjoint(_chain(name))]
        writer.remove_empty((folders_of(gone) - folders_of(wanted)).union(in_the_way))
        with closing(_contents(service, at, writes, progress)) as contents:
            writer.write(contents)
    settle(scan.files, [file.path for file in writes])
    FolderState(record.fingerprint, scan.files, state.exclude, scan.ignored).store(path)
    return changes


def _chain(path: str) -> set[str]:
    return {path, *folders_of([path])}


def _is_known(path: str, state: FolderState) -> bool:
    return path in state.files or path in state.restoring


def _named(paths: list[str]) -> str:
    more = len(paths) - _NAMED_PATHS
    return ", ".join(map(repr, paths[:_NAMED_PATHS])) + (f" and {more:,} more" if more > 0 else "")


def _check_way_is_free(writes: list[str], ignored: list[str]) -> None:
    files, folders = set(writes), folders_of(writes)
    if found := sorted(p for p in ignored if p in folders or not files.isdisjoint(_chain(p))):
        raise ConflictError(
            f"a restore never touches what is ignored, and this is in its way: {_named(found)}"
        )


def _check_saved(paths: list[str], stamps: dict[str, bytes], state: FolderState) -> None:
    def is_saved(path: str) -> bool:
        versions = [state.files.get(path, b"")[VERSION], *state.restoring.get(path, ())]
        return stamps[path][VERSION] in versions

    if unsaved := [path for path in paths if not is_saved(path)]:
        raise ConflictError(
            f"the restore would destroy unsaved changes to {_named(unsaved)}: save, or force it"
        )


def _contents(
    service: Service, at: At, files: list[FileInfo], progress: Progress | None
) -> Generator[tuple[FileInfo, Iterator[bytes]]]:
    """Files that lie near each other come from one stream. Read each to its end, in turn."""
    runs: list[list[FileInfo]] = []
    for file in files:
        if not runs or file.offset_bytes - _end(runs[-1][-1]) > _GAP_BYTES:
            runs.append([])
        runs[-1].append(file)
    total_bytes, done_bytes = sum(file.size_bytes for file in files), 0

    def report(size_bytes: int) -> None:
        nonlocal done_bytes
        done_bytes += size_bytes
        if progress:
            progress(done_bytes, total_bytes)

    for run in runs:
        start = run[0].offset_bytes
        with closing(service.stream(at, start, _end(run[-1]), None).chunks) as chunks:
            cutter = _Cutter(chunks, start, report)
            yield from ((file, cutter.pieces(file)) for file in run)


def _end(file: FileInfo) -> int:
    return file.offset_bytes + file.size_bytes


class _Cutter:
    """Cuts files out of a stream of a tree's bytes, and checks each against its digest."""

    def __init__(self, chunks: Iterator[bytes], start: int, report: Callable[[int], None]) -> None:
        self._chunks, self._chunk, self._start, self._report = chunks, b"", start, report

    def pieces(self, file: FileInfo) -> Iterator[bytes]:
        hasher, at = sha256(), file.offset_bytes
        while at < _end(file):
            while at >= self._start + len(self._chunk):
                self._start += len(self._chunk)
                if (chunk := next(self._chunks, None)) is None:
                    raise CorruptionError(f"the content of {file.path!r} arrived cut short")
                self._chunk = chunk
            hasher.update(piece := self._chunk[at - self._start : _end(file) - self._start])
            self._report(len(piece))
            at += len(piece)
            yield piece
        if hasher.hexdigest() != file.sha256:
            raise CorruptionError(f"the content of {file.path!r} does not match its SHA-256")


class _Writer:
    """Changes the folder, and keeps `stamps` true. `seen` has those that the scan took afresh."""

    def __init__(
        self, root: int, stamps: dict[str, bytes], seen: dict[str, bytes], force: bool
    ) -> None:
        self._root, self._stamps, self._seen, self._force = root, stamps, seen, force

    def _as_scanned(self, path: str, name: str, folder: int) -> os.stat_result | None:
        """Also stops at two paths that this file system takes for one, such as `A` and `a`."""
        found, scanned = status(name, folder), self._seen.get(path) or self._stamps.get(path)
        # Not by ctime, which changes when another name of the same file is deleted.
        is_same = found and scanned and _without_ctime(scanned) == _without_ctime(stamp(found))
        if found and not (is_same or (self._force and scanned)):
            raise ConflictError(f"{path!r} changed during the restore, or has a second name")
        return found

    def delete(self, paths: list[str]) -> None:
        for path in paths:
            parent, _, name = path.rpartition("/")
            with naming("delete", path), opened_below(self._root, parent) as folder:
                if path not in self._stamps or self._as_scanned(path, name, folder):
                    os.unlink(name, dir_fd=folder)
            self._stamps.pop(path, None)

    def remove_empty(self, folders: set[str]) -> None:
        for path in sorted(folders, reverse=True):
            parent, _, name = path.rpartition("/")
            with suppress(OSError), opened_below(self._root, parent) as folder:
                os.rmdir(name, dir_fd=folder)

    def write(self, contents: Iterator[tuple[FileInfo, Iterator[bytes]]]) -> None:
        for parent, group in groupby(contents, lambda pair: pair[0].path.rpartition("/")[0]):
            with naming("make", parent), opened_below(self._root, parent, make=True) as folder:
                for file, pieces in group:
                    with naming("write", file.path):
                        self._write(file, pieces, folder)

    def _write(self, file: FileInfo, pieces: Iterator[bytes], folder: int) -> None:
        name = file.path.rpartition("/")[2]
        if file.mode == "link":
            limits.PATH_BYTES.check(file.size_bytes)
            target, temporary = b"".join(pieces), temporary_name()
            self._as_scanned(file.path, name, folder)
            os.symlink(target, temporary, dir_fd=folder)
            os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        else:
            with appearing(name, folder) as opened:
                opened.writelines(pieces)
                old = self._as_scanned(file.path, name, folder)
                like = old if old and stat.S_ISREG(old.st_mode) else os.fstat(opened.fileno())
                plain = like.st_mode & 0o666
                executable = (plain & 0o044) >> 2 | 0o100 if file.mode == "executable" else 0
                os.fchmod(opened.fileno(), plain | executable)
        times = stamp(os.stat(name, dir_fd=folder, follow_symlinks=False))
        version = stamp_of(file)[VERSION]
        is_as_wanted = version.startswith(times[VERSION])  # some file systems keep no mode
        self._stamps[file.path] = (times[: VERSION.start] if is_as_wanted else NO_TIMES) + version


def _without_ctime(stamped: bytes) -> bytes:
    return stamped[:8] + stamped[16:32]

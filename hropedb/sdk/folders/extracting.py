"""From documents to files. Each folder is opened from its parent's descriptor, and never through a
link, so nothing is written outside the target even if that changes meanwhile."""

import errno
import os
import stat
from collections.abc import Callable, Iterable
from contextlib import closing

from hropedb.errors import CorruptionError, InvalidInputError, LimitError, NotFoundError
from hropedb.protocol.checks import check_name
from hropedb.protocol.service import At, Page, Service
from hropedb.sdk.folders import FolderReport, folder_prefix
from hropedb.sdk.folders.files import (
    appearing,
    cause,
    has_content,
    is_store,
    open_file,
    opened_below,
    opened_folder,
    status,
)
from hropedb.sdk.folders.ignoring import Rules, check_patterns
from hropedb.sdk.inputs import Progress, paged
from hropedb.storage.paths import user_path
from hropedb.storage.records import Record

_FAULTS_OF_ONE_FILE = (OSError, InvalidInputError, LimitError, NotFoundError, CorruptionError)
_FAULTS_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)


def extract(
    service: Service,
    folder: str | os.PathLike[str],
    prefix: str,
    ref: str,
    as_of_us: int | None,
    overwrite: bool,
    progress: Progress | None,
    exclude: Iterable[str] = (),
) -> FolderReport:
    rules = Rules().adding(check_patterns(exclude))
    prefix, path = folder_prefix(prefix), user_path(folder)
    report = FolderReport()

    def fetch(cursor: str | None, size: int) -> Page[Record]:
        page = service.heads(prefix, ref, as_of_us, cursor, size, True)
        reasons = report.skipped if as_of_us is None else report.failed
        left_out = ((doc.removeprefix(prefix), why) for doc, why in page.left_out.items())
        reasons.update((relative, why) for relative, why in left_out if not rules.cover(relative))
        wanted = [head for head in page.items if not rules.cover(head.doc.removeprefix(prefix))]
        return Page(wanted, page.cursor)

    if next(paged(fetch), None) is None and not report.failed:
        when = "" if as_of_us is None else " at that time"
        raise NotFoundError(
            f"no document{prefix and f' under {prefix!r}'} has {ref!r}{when}"
            + ", but for those excluded" * bool(rules.patterns)
        )
    total, done = sum(record.size_bytes for record in paged(fetch)) if progress else 0, 0

    def tell(size_bytes: int) -> None:
        if progress:
            progress(done + size_bytes, max(done + size_bytes, total))

    if path.exists() and not path.is_dir():
        raise InvalidInputError(f"{path} is not a folder")
    path.mkdir(parents=True, exist_ok=True)
    with opened_folder(path) as root:
        if is_store(root):
            raise InvalidInputError(f"{path} is a store")
        for record in paged(fetch):
            relative = record.doc.removeprefix(prefix)
            try:
                above, _, name = check_name(relative).rpartition("/")
                with opened_below(root, above, make=True) as parent:
                    is_written = _extract(service, record, parent, name, overwrite, tell)
            except _FAULTS_OF_ONE_FILE as error:
                if getattr(error, "errno", None) in _FAULTS_OF_THE_DISK:
                    raise
                report.failed[relative] = cause(error)
            else:
                report.written += is_written
                report.written_bytes += record.size_bytes * is_written
                report.unchanged += not is_written
            tell(record.size_bytes)
            done += record.size_bytes
    return report


def _extract(
    service: Service,
    record: Record,
    folder: int,
    name: str,
    overwrite: bool,
    tell: Callable[[int], None],
) -> bool:
    """Returns whether there was anything to write."""
    old = status(name, folder)
    if old and stat.S_ISDIR(old.st_mode):
        raise InvalidInputError("a folder has that name")
    if is_file := bool(old and stat.S_ISREG(old.st_mode)):
        with open_file(name, folder) as file:
            if has_content(file, record.kind, bytes.fromhex(record.fingerprint), record.size_bytes):
                return False
    if old and not overwrite:
        raise InvalidInputError("something else is there, and overwrite is not set")
    stream = service.stream(At(record.doc, record.id, record.time_us), 0, None, None)
    with closing(stream.chunks), appearing(name, folder) as file:
        if old and is_file:
            os.fchmod(file.fileno(), old.st_mode & 0o777)
        for chunk in stream.chunks:
            file.write(chunk)
            tell(file.tell())
        if file.tell() != record.size_bytes:
            raise CorruptionError("its content arrived cut short")
        if old:  # a power cut must not lose both versions
            file.flush()
            os.fsync(file.fileno())
    return True

"""Open files."""

import dis
import os
import sys
import traceback
import warnings
from tempfile import SpooledTemporaryFile
from typing import Any

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

import hropedb
from hropedb.integrations.fsspec.changes import Changes, Target, kind_to_write, writing
from hropedb.integrations.fsspec.errors import as_os_errors
from hropedb.integrations.fsspec.listing import file_info
from hropedb.integrations.fsspec.trees import TreeFile

_MEMORY_BYTES = 1 << 20
_LINE_BYTES = 1 << 10


class ReadFile(AbstractBufferedFile):  # type: ignore[misc]
    """Reads one snapshot, whatever is written meanwhile. So does a pickled copy."""

    DEFAULT_BLOCK_SIZE = 1 << 20

    def __init__(
        self, fs: AbstractFileSystem, snapshot: hropedb.Snapshot | TreeFile, **options: Any
    ) -> None:
        self.snapshot, self.details = snapshot, file_info(snapshot)
        super().__init__(fs, snapshot.doc, "rb", **options, at=snapshot.id, as_of=None)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return read_range(self.snapshot, start, end)

    def readline(self, size: int | None = -1) -> bytes:
        start = self.tell()
        line: bytes = self.readuntil(b"\n", _LINE_BYTES)
        if size is not None and 0 <= size < len(line):
            self.seek(start + size)
            return line[:size]
        return line


def read_range(snapshot: hropedb.Snapshot | TreeFile, start: int | None, end: int | None) -> bytes:
    """By the rules of a slice."""
    wanted = range(snapshot.size_bytes)[start:end]
    with as_os_errors():
        return snapshot.read_bytes(wanted.start, wanted.stop) if wanted else b""


class WriteFile(AbstractBufferedFile):  # type: ignore[misc]
    """Spools to a temporary file, which one commit streams into the store.

    So a slow writer holds no connection or lock, and a transaction can commit many files at once.
    """

    closed: bool

    def __init__(
        self,
        fs: AbstractFileSystem,
        path: str,
        mode: str,
        autocommit: bool,
        options: dict[str, Any],
        transaction: Changes | None,
        start: int,
    ) -> None:
        self._options, self._transaction = options, transaction
        self._spool = SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        self._earlier_exception = sys.exception()
        super().__init__(fs, path, mode, autocommit=autocommit)
        self.loc = start

    def write(self, data: Any) -> int:
        if self.closed:
            raise ValueError("I/O operation on closed file.")
        try:
            written = self._spool.write(data)
        except OSError:
            self.discard()
            raise
        self.loc += written
        return written

    def flush(self, force: bool = False) -> None:
        """Nothing appears before `close`."""

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        if _is_leaving_block(self._earlier_exception):
            self.discard()
        elif self.autocommit:
            self.commit()
        elif self._transaction:
            self._transaction.changes.append(self._change)
        self._earlier_exception = None

    def commit(self) -> None:
        self.closed = True
        if not self._spool.closed:
            with self._spool, as_os_errors():
                self._change(self.fs.db)

    def discard(self) -> None:
        self.closed = True
        self._spool.close()

    def _change(self, target: Target) -> None:
        if not self._spool.closed:
            is_small = self._spool.seek(0, os.SEEK_END) <= _MEMORY_BYTES
            self._spool.seek(0)
            content = self._spool.read() if is_small else self._spool
            kind = kind_to_write(self.fs.db, self.path, self._options)
            writing(self.fs.db, self.path, content, self.mode, kind, self._options)(target)

    def __del__(self) -> None:
        if self._options.get("_is_compressed"):
            self.close()  # a compressor that is closed only lets go of its file
        elif not self.closed:
            self.discard()
            warnings.warn(f"{self.path!r} was never closed, so it was not written", stacklevel=1)


def _is_leaving_block(earlier: BaseException | None) -> bool:
    """Whether a `with` block is being left because of a new exception.

    Text wrappers, compressors and `fsspec.open` answer that with a plain `close`, which must not
    commit half a file. A `close` in an `except` clause is the writer's own choice, and does commit.
    """
    exception = sys.exception()
    if exception is None or exception is earlier:
        return False
    return any(
        dis.opname[frame.f_code.co_code[frame.f_lasti]] == "WITH_EXCEPT_START"
        for frame, _ in traceback.walk_tb(exception.__traceback__)
    )

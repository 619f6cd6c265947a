"""A mapping that may outgrow memory, for walks over a whole store."""

import sqlite3
from typing import Self

from hropedb.errors import UnavailableError

IN_MEMORY_BYTES = 24 << 20
_ITEM_OVERHEAD = 160


class Scratch:
    """Bytes by key. Recent items are in a dictionary, and the rest in a nameless temporary file."""

    def __init__(self) -> None:
        self._recent: dict[bytes, bytes] = {}
        self._recent_bytes = 0
        self._file: sqlite3.Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def get(self, key: bytes) -> bytes | None:
        value = self._recent.get(key)
        if value is None and self._file:
            row = self._file.execute("SELECT value FROM item WHERE key = ?", (key,)).fetchone()
            return row and bytes(row[0])
        return value

    def __contains__(self, key: bytes) -> bool:
        return self.get(key) is not None

    def put(self, key: bytes, value: bytes = b"") -> None:
        self._recent[key] = value
        self._recent_bytes += len(value) + _ITEM_OVERHEAD
        if self._recent_bytes > IN_MEMORY_BYTES:
            try:
                self._spill()
            except sqlite3.OperationalError as error:
                raise UnavailableError(f"can't write a temporary file: {error}") from None

    def _spill(self) -> None:
        if not self._file:
            self._file = sqlite3.connect("")
            self._file.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA cache_size = -8192;"
                "CREATE TABLE item (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID"
            )
        with self._file:
            self._file.executemany("REPLACE INTO item VALUES (?, ?)", sorted(self._recent.items()))
        self._recent, self._recent_bytes = {}, 0

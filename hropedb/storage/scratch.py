"""A dictionary that spills to a temporary file, for walks over a whole store."""

import mmap
from hashlib import sha256
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import Self

import lmdb

from hropedb.errors import UnavailableError

IN_MEMORY_BYTES = 24 << 20
_ITEM_OVERHEAD = 160
_ITEMS_PER_COMMIT = 2000  # each may dirty a page, which LMDB holds in memory until then


def zeroed_buffer(size_bytes: int) -> bytearray | mmap.mmap:
    """A large one is a nameless file, whose pages are the system's cache and not our heap."""
    if size_bytes <= IN_MEMORY_BYTES // 2:
        return bytearray(size_bytes)
    try:
        with TemporaryFile() as file:
            for at in range(0, size_bytes, 1 << 20):  # a hole would be SIGBUS on a full disk
                file.write(bytes(min(size_bytes - at, 1 << 20)))
            file.flush()
            return mmap.mmap(file.fileno(), size_bytes)
    except OSError as error:
        raise UnavailableError(f"can't write a temporary file: {error}") from None


def _short(key: bytes) -> bytes:
    return key if len(key) <= 64 else sha256(key).digest()


class _File:
    """A nameless LMDB file. Its pages are the system's cache, and not our heap."""

    def __init__(self) -> None:
        with NamedTemporaryFile() as file:
            self._env = lmdb.open(file.name, subdir=False, lock=False, sync=False, readahead=False)
        self._reader = self._env.begin()

    def get(self, key: bytes) -> bytes | None:
        return self._reader.get(_short(key))

    def add(self, items: dict[bytes, bytes], size_bytes: int) -> None:
        self._reader.abort()
        used_bytes = (self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"]
        self._env.set_mapsize(2 * used_bytes + 4 * size_bytes + (32 << 20))
        keys = sorted(items)
        for start in range(0, len(keys), _ITEMS_PER_COMMIT):
            with self._env.begin(write=True) as txn:
                some = keys[start : start + _ITEMS_PER_COMMIT]
                txn.cursor().putmulti([(_short(key), items[key]) for key in some])
        self._reader = self._env.begin()

    def close(self) -> None:
        self._env.close()


class Scratch:
    """Bytes by key. BoundedCache items are in a dictionary, and the rest in a temporary file."""

    def __init__(self) -> None:
        self._recent: dict[bytes, bytes] = {}
        self._recent_bytes = 0
        self._file: _File | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def get(self, key: bytes) -> bytes | None:
        value = self._recent.get(key)
        return self._file.get(key) if value is None and self._file else value

    def __contains__(self, key: bytes) -> bool:
        return self.get(key) is not None

    def put(self, key: bytes, value: bytes = b"") -> None:
        self._recent[key] = value
        self._recent_bytes += len(value) + _ITEM_OVERHEAD
        if self._recent_bytes > IN_MEMORY_BYTES:
            try:
                self._file = self._file or _File()
                self._file.add(self._recent, self._recent_bytes)
            except (lmdb.Error, OSError) as error:
                raise UnavailableError(f"can't write a temporary file: {error}") from None
            self._recent, self._recent_bytes = {}, 0

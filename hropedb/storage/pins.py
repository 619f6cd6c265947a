"""Pins keep gc from dropping the nodes of uploads and streamed reads that are in progress.

While gc runs, every new root, pinned or committed, is also queued for it. gc empties that queue in
the same transaction in which it deletes. So a write may reuse any stored node, however long it has
been unreachable.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from hropedb.errors import UnavailableError
from hropedb.storage import paging
from hropedb.storage.backend import Backend, Reader, Space, Writer
from hropedb.storage.records import now_us, pack, unpack

LEASE_US = 3600 * 1_000_000
"""A pin that is not renewed for this long belongs to a process that died."""

COLLECTOR = b"collector"


def queue_for_gc(writer: Writer, roots: Iterable[bytes]) -> None:
    """Tells a running gc, if there is one, that these trees are now in use."""
    if writer.value(Space.SETTINGS, COLLECTOR) is not None:
        for root in roots:
            writer.set_value(Space.NEW_ROOTS, root, b"")


class PinRecord(NamedTuple):
    key: bytes
    expires_us: int
    roots: list[bytes]
    docs: list[str]


def all_pins(reader: Reader) -> list[PinRecord]:
    pages = paging.values(paging.within(reader), Space.PINS)
    return [PinRecord(key, *unpack(value, "a pin")) for page in pages for key, value in page]


def is_document_pinned(reader: Reader, doc: str) -> bool:
    """Whether a pin keeps every snapshot of that document."""
    return any(doc in pin.docs and pin.expires_us > now_us() for pin in all_pins(reader))


class Pin:
    def __init__(self, backend: Backend, key: bytes | None = None) -> None:
        """Makes a new pin, or, given `key`, a second handle on an existing one."""
        self._backend = backend
        self.key = key or os.urandom(16)
        self._renewed_us = now_us() if key else 0
        self._process = os.getpid()

    @property
    def is_held(self) -> bool:
        return self._renewed_us > 0

    @property
    def is_due(self) -> bool:
        return now_us() - self._renewed_us > LEASE_US // 8

    def check(self, reader: Reader) -> None:
        if self.is_held and reader.value(Space.PINS, self.key) is None:
            raise UnavailableError("the transfer stalled for so long that gc gave up on it")

    def roots(self, reader: Reader) -> list[bytes]:
        value = reader.value(Space.PINS, self.key)
        return [] if value is None else PinRecord(self.key, *unpack(value, "a pin")).roots

    def hold(
        self, writer: Writer, roots: Sequence[bytes], docs: Sequence[str] = (), is_new: bool = False
    ) -> None:
        """Pins `roots`, and every snapshot of `docs`. Call `confirm` after the commit."""
        if not is_new:
            self.check(writer)
        writer.set_value(Space.PINS, self.key, pack((now_us() + LEASE_US, roots, docs)))
        queue_for_gc(writer, roots)

    def confirm(self) -> None:
        self._renewed_us = now_us()

    def drop(self, writer: Writer) -> None:
        writer.set_value(Space.PINS, self.key, None)

    def release(self) -> None:
        """Does nothing in a child of fork(), whose parent may still need the pin."""
        if self.is_held and self._process == os.getpid():
            self._renewed_us = 0
            with suppress(UnavailableError):  # then the lease ends it
                self._backend.write(self.drop)

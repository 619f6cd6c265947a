"""Dropping the nodes that nothing reaches, and packing the rest tightly, beside other writers.

The roots are the pins and every snapshot record in the store: which snapshots stay is decided
before, a layer up. `pins` has the rule that makes this safe while others write.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from hropedb.errors import CorruptionError, UnavailableError
from hropedb.rope.calls import split_fingerprints
from hropedb.rope.packing import Batch
from hropedb.storage import paging, pins
from hropedb.storage.backend import EVERYTHING, PACKING, Backend, NewPack, Reader, Space, Writer
from hropedb.storage.blobs import ZstdLevel
from hropedb.storage.nodes import Nodes, is_full_size, quick_packs, repack
from hropedb.storage.reachability import (
    Reachability,
    ScannedPack,
    find_indexed,
    list_packs,
    read_packs,
)
from hropedb.storage.records import Document, now_us
from hropedb.storage.scratch import Scratch

# One read decompresses a whole pack, so a merge stops at whichever of these it reaches first.
_MERGED_BODY_BYTES = 4 << 20
_MERGED_STORED_BYTES = 384 << 10
_MERGED_NODES = 60_000
_SMALL_STORED_BYTES = 96 << 10


class Freed(NamedTuple):
    nodes: int
    size_bytes: int


class _Group(NamedTuple):
    """Packs that are to be replaced together, by what `rewrite` makes of their live nodes."""

    rewrite: Callable[[Batch], Iterable[NewPack]]
    packs: list[ScannedPack]
    nodes: Batch

    @property
    def is_full(self) -> bool:
        return (
            sum(pack.body_bytes for pack in self.packs) >= _MERGED_BODY_BYTES
            or sum(pack.stored_bytes for pack in self.packs) >= _MERGED_STORED_BYTES
            or len(self.nodes) >= _MERGED_NODES
        )


def collect(
    backend: Backend, nodes: Nodes, dry_run: bool, is_doomed: Callable[[str], bool]
) -> Freed:
    """The caller holds `backend.collecting()`. `is_doomed` takes the key of a snapshot."""
    with Reachability() as reachability, Scratch() as kept:
        collector = _Collector(backend, reachability, kept)
        if dry_run:
            return collector.estimate(is_doomed)
        _pack_all_loose(backend, nodes)
        backend.write(collector.begin, [EVERYTHING])
        try:
            return collector.run()
        finally:
            with suppress(UnavailableError):  # then writers queue roots until the next gc ends
                backend.write(collector.end, [EVERYTHING])


def _pack_all_loose(backend: Backend, nodes: Nodes) -> None:
    newest = max(paging.pack_numbers(backend.read, loose=True), default=0)
    last: int | None = 0
    while last is not None and last < newest:
        last = backend.write(nodes.pack_loose_step, [PACKING])


class _Collector:
    def __init__(self, backend: Backend, reachability: Reachability, kept: Scratch) -> None:
        self._backend, self._reachability, self._kept = backend, reachability, kept
        self._token = os.urandom(16)
        self._freed = Freed(0, 0)

    def begin(self, writer: Writer) -> None:
        writer.set_value(Space.SETTINGS, pins.COLLECTOR, self._token)
        self._take_new_roots(writer)  # a gc that died left these, and its roots may be gone
        for pin in pins.all_pins(writer):
            if pin.expires_us < now_us():
                writer.set_value(Space.PINS, pin.key, None)

    def end(self, writer: Writer) -> None:
        if writer.value(Space.SETTINGS, pins.COLLECTOR) == self._token:
            writer.set_value(Space.SETTINGS, pins.COLLECTOR, None)
            self._take_new_roots(writer)

    def _take_new_roots(self, writer: Writer) -> list[bytes]:
        pages = paging.values(paging.within(writer), Space.NEW_ROOTS)
        roots = [root for page in pages for root, _ in page]
        for root in roots:
            writer.set_value(Space.NEW_ROOTS, root, None)
        return roots

    def _reach(self, reader: Reader, roots: Iterable[bytes], owner: str = "") -> None:
        source = self._reachability.source(reader)
        for root in roots:
            if fault := self._reachability.reach(source, root):
                raise CorruptionError(f"gc stopped, since {fault}{owner}: run verify")

    def _mark(self, packs: list[int], is_doomed: Callable[[str], bool]) -> None:
        for pack in read_packs(self._backend, packs):
            self._reachability.note(pack.nodes)

        def mark_pins(reader: Reader) -> None:
            self._reach(reader, [root for pin in pins.all_pins(reader) for root in pin.roots])

        def mark_snapshots(doc: Document, keys: list[str]) -> None:
            def mark(reader: Reader) -> None:
                records = [reader.snapshot(doc, key) for key in keys if not is_doomed(key)]
                roots = [bytes.fromhex(record.fingerprint) for record in records if record]
                self._reach(reader, roots, f" in {doc.name!r}")

            self._backend.read(mark)

        self._backend.read(mark_pins)
        for doc in paging.documents(self._backend.read):
            for keys in paging.snapshot_keys(self._backend.read, doc):
                mark_snapshots(doc, keys)

    def _is_wanted(self, fingerprint: bytes) -> bool:
        return self._reachability.is_reached(fingerprint) and fingerprint not in self._kept

    def _keep(self, fingerprints: list[bytes]) -> None:
        for fingerprint in fingerprints:
            self._kept.put(fingerprint)

    def _count_freed(self, nodes: Batch, fingerprints: list[bytes]) -> None:
        dead = nodes.select(not self._reachability.is_reached(name) for name in fingerprints)
        self._freed = Freed(self._freed.nodes + len(dead), self._freed.size_bytes + dead.size_bytes)

    def estimate(self, is_doomed: Callable[[str], bool]) -> Freed:
        packs = list_packs(self._backend, with_loose=True)
        self._mark(packs, is_doomed)
        for pack in read_packs(self._backend, packs):
            names = split_fingerprints(pack.nodes.fingerprints())
            unseen = pack.nodes.select(name not in self._kept for name in names)
            self._count_freed(unseen, split_fingerprints(unseen.fingerprints()))
            self._keep(names)
        return self._freed

    def run(self) -> Freed:
        """Sweeps only the packs that were there at the start, which no one else drops."""
        packs = list_packs(self._backend, with_loose=False)
        self._mark(packs, lambda _: False)
        # History gains much from a wide window and a high level. Uploads would only get slower.
        groups = {
            True: _Group(quick_packs, [], Batch()),
            False: _Group(partial(repack, level=ZstdLevel.HIGH), [], Batch()),
        }
        for pack in read_packs(self._backend, packs):
            names = split_fingerprints(pack.nodes.fingerprints())
            is_upload = pack.is_final and is_full_size(pack.body_bytes)
            is_large = pack.stored_bytes >= _SMALL_STORED_BYTES or (
                pack.body_bytes >= _MERGED_BODY_BYTES // 2
            )
            if (is_upload or is_large) and self._can_stay(pack, names):
                self._keep(names)
                continue
            group = groups[is_upload]
            group.packs.append(pack)
            group.nodes.extend(pack.nodes)
            if group.is_full:
                self._replace(group)
                groups[is_upload] = _Group(group.rewrite, [], Batch())
        for group in groups.values():
            if group.packs:
                self._replace(group)
        return self._freed

    def _can_stay(self, pack: ScannedPack, names: list[bytes]) -> bool:
        """Other copies of its nodes will be dropped, so the index must lead to these."""
        return (
            pack.is_final
            and all(map(self._is_wanted, names))
            and all(self._backend.read(lambda reader: find_indexed(reader, pack)))
        )

    def _replace(self, group: _Group) -> None:
        names = split_fingerprints(group.nodes.fingerprints())
        if len(group.packs) == 1 and self._can_stay(group.packs[0], names):
            self._keep(names)
            return
        wanted = list(map(self._is_wanted, names))
        fresh = list(group.rewrite(group.nodes.select(wanted)))

        def swap(writer: Writer) -> None:
            if writer.value(Space.SETTINGS, pins.COLLECTOR) != self._token:
                raise UnavailableError("gc lost its lock, and another has taken over")
            self._reach(writer, self._take_new_roots(writer))
            revived = group.nodes.select(
                not was and self._is_wanted(name) for name, was in zip(names, wanted, strict=True)
            )
            for pack in group.packs:
                writer.drop_pack(pack.number, pack.nodes.fingerprints() if pack.is_intact else None)
            writer.add_packs(fresh + repack(revived, ZstdLevel.MEDIUM))

        self._backend.write(swap, [EVERYTHING])
        self._keep([name for name in names if self._reachability.is_reached(name)])
        self._count_freed(group.nodes, names)

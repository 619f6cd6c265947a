"""Dropping the nodes that nothing reaches, and packing the rest tightly, beside other writers.

The roots are the pins and every snapshot record in the store: which snapshots stay is decided
before, a layer up. `pins` has the rule that makes this safe while others write. Where `generations`
shows that there is no garbage, only the young packs are read.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from hropedb.errors import CorruptionError, UnavailableError
from hropedb.rope.graph import REACHED
from hropedb.storage import changes, generations, paging, pins
from hropedb.storage.backend import EVERYTHING, Backend, Space, Writer
from hropedb.storage.generations import OldPacks
from hropedb.storage.reachability import (
    PackInfo,
    Reachability,
    list_packs,
    read_packs,
    roots_of,
)
from hropedb.storage.records import Record, now_us
from hropedb.storage.sweep import Sweep


class Freed(NamedTuple):
    nodes: int
    size_bytes: int


def estimate(backend: Backend, is_doomed: Callable[[Record], bool] | None) -> Freed:
    """What `collect` would free, once the snapshots for which `is_doomed` holds were dropped."""
    if not is_doomed and (old := backend.read(generations.load)):
        with generations.mark_young(backend, old, old.young(backend, True), REACHED) as marked:
            if marked:
                return Freed(0, 0)
    with Reachability() as marks:
        packs = marks.scan(backend, list_packs(backend, with_loose=True))
        _mark_snapshots(backend, marks, is_doomed)
        _mark_pins(backend, marks)
        for pack in packs:
            marks.graph.sweep(marks.ids(pack))
        return _freed(marks)


def collect(backend: Backend, pack_loose: Callable[[], None], check: Callable[[], None]) -> Freed:
    """The caller holds `backend.collecting()`. `check` runs before any node is dropped."""
    collector = _Collector(backend, changes.current_position(backend))
    pack_loose()
    old = backend.write(collector.begin, [EVERYTHING])
    try:
        if old and collector.collect_young(old):
            return Freed(0, 0)
        check()
        return collector.collect_all()
    finally:
        with suppress(UnavailableError):  # then writers queue roots until the next gc ends
            backend.write(collector.end, [EVERYTHING])


def _stop_on(fault: str, owner: str = "") -> None:
    if fault:
        raise CorruptionError(f"gc stopped, since {fault}{owner}: run verify")


def _mark_snapshots(
    backend: Backend, marks: Reachability, is_doomed: Callable[[Record], bool] | None = None
) -> None:
    for page in changes.all_records(backend, paging.documents(backend.read)):
        records = [record for record in page if not is_doomed(record)] if is_doomed else page
        if marks.mark(backend.read, roots_of(records)):
            for record in records:
                _stop_on(marks.mark(backend.read, roots_of([record])), f" in {record.doc!r}")


def _mark_pins(backend: Backend, marks: Reachability) -> None:
    roots = [root for pin in backend.read(pins.all_pins) for root in pin.roots]
    _stop_on(marks.mark(backend.read, b"".join(roots)))


def _mark_queued(backend: Backend, marks: Reachability) -> None:
    """What a large upload has added may take long to read from a bucket."""
    for page in paging.values(backend.read, Space.NEW_ROOTS) if backend.has_bucket else ():
        _stop_on(marks.mark(backend.read, b"".join(root for root, _ in page)))


def _freed(marks: Reachability) -> Freed:
    return Freed(marks.graph.totals.dropped_nodes, marks.graph.totals.dropped_bytes)


def _take_new_roots(writer: Writer) -> list[bytes]:
    pages = paging.values(paging.within(writer), Space.NEW_ROOTS)
    roots = [root for page in pages for root, _ in page]
    for root in roots:
        writer.set_value(Space.NEW_ROOTS, root, None)
    return roots


class _Collector:
    """Sweeps only the packs that were there when it began, which no one else drops."""

    def __init__(self, backend: Backend, log_position: int) -> None:
        self._backend, self._log_position = backend, log_position
        self._token = os.urandom(16)
        self._highest = 0
        self._result: tuple[Sweep, int] | None = None

    def begin(self, writer: Writer) -> OldPacks | None:
        old = generations.load(writer)
        writer.set_value(Space.SETTINGS, pins.COLLECTOR, self._token)
        _take_new_roots(writer)  # a gc that died left these, and its roots may be gone
        for pin in pins.all_pins(writer):
            if pin.expires_us < now_us():
                writer.set_value(Space.PINS, pin.key, None)
        known = old.highest if old else 0
        self._highest = max(paging.pack_numbers(paging.within(writer), False, known), default=known)
        return old

    def end(self, writer: Writer) -> None:
        if writer.value(Space.SETTINGS, pins.COLLECTOR) != self._token:
            return
        writer.set_value(Space.SETTINGS, pins.COLLECTOR, None)
        _take_new_roots(writer)
        if self._result:
            sweep, leaf_bytes = self._result
            later = list(paging.pack_numbers(paging.within(writer), False, self._highest))
            highest = max(sweep.written, default=self._highest)
            others = [
                number for number in later if number < highest and number not in sweep.written
            ]
            generations.save(
                writer, OldPacks(self._log_position, highest, others, leaf_bytes, sweep.small)
            )

    def _before_swap(self, writer: Writer, marks: Reachability | None) -> None:
        if writer.value(Space.SETTINGS, pins.COLLECTOR) != self._token:
            raise UnavailableError("gc lost its lock, and another has taken over")
        if marks:
            _stop_on(marks.mark(paging.within(writer), b"".join(_take_new_roots(writer))))

    def collect_young(self, old: OldPacks) -> bool:
        """Compresses the young packs, and drops nothing. False if there may be garbage."""
        backend = self._backend
        young = [number for number in old.young(backend, False) if number <= self._highest]
        with generations.mark_young(backend, old, young, REACHED) as marked:
            if not marked:
                return False
            marks, packs = marked
            merged, small = _worth_merging(old.small, packs)
            recounted_bytes = 0
            for _, nodes in read_packs(backend, merged):
                marks.graph.flag(nodes.fingerprints(), REACHED)
                recounted_bytes += sum(node.size_bytes for node in nodes if not node.level)
            sweep = Sweep(backend, marks, partial(self._before_swap, marks=None))
            sweep.run(marks.scan(backend, merged) + packs)
            sweep.small += small
            added_bytes = marks.graph.totals.kept_leaf_bytes - recounted_bytes
            self._result = sweep, old.leaf_bytes + added_bytes
        return True

    def collect_all(self) -> Freed:
        backend = self._backend
        numbers = [number for number in list_packs(backend, False) if number <= self._highest]
        with Reachability() as marks:
            packs = marks.scan(backend, numbers)
            _mark_snapshots(backend, marks)
            live = _count_reached(marks, packs)
            _mark_pins(backend, marks)
            sweep = Sweep(
                backend,
                marks,
                partial(self._before_swap, marks=marks),
                partial(_mark_queued, backend, marks),
            )
            sweep.run(packs)
            if _count_reached(marks, packs) == live:  # else a pin may be all that kept a node
                self._result = sweep, marks.graph.totals.kept_leaf_bytes
            return _freed(marks)


def _count_reached(marks: Reachability, packs: list[PackInfo]) -> int:
    return sum(marks.graph.test(marks.ids(pack), REACHED).count(1) for pack in packs)


def _worth_merging(
    small: list[tuple[int, int]], young: list[PackInfo]
) -> tuple[list[int], list[tuple[int, int]]]:
    """Splits the small packs, so that the work stays in proportion to what is young."""
    size_bytes, merged, rest = sum(pack.stored_bytes for pack in young), [], sorted(small)
    while rest and rest[0][0] <= 2 * size_bytes:
        stored_bytes, number = rest.pop(0)
        size_bytes += stored_bytes
        merged.append(number)
    return sorted(merged), rest

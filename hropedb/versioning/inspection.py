"""verify, which reads a whole store, and stats, which reads as little of it as it can."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from weakref import WeakKeyDictionary

from hropedb.errors import CorruptionError, HropeError, UnavailableError
from hropedb.protocol.service import Problem, Stats, VerifyReport
from hropedb.rope.graph import COMPLETE, REACHED
from hropedb.rope.packing import Batch
from hropedb.storage import changes, generations, log, paging, pins
from hropedb.storage.backend import Backend, Reader, Space
from hropedb.storage.nodes import blame_object
from hropedb.storage.reachability import (
    PackInfo,
    Reachability,
    find_indexed,
    list_packs,
    read_packs,
    roots_of,
)
from hropedb.storage.records import Document
from hropedb.versioning import summaries
from hropedb.versioning.summaries import Counts

_last_count: WeakKeyDictionary[Backend, tuple[int, Counts, int]] = WeakKeyDictionary()


def verify(backend: Backend) -> VerifyReport:
    with backend.collecting(), Reachability() as reachability:
        report = _Verifier(backend, reachability).run()
        if report.problems:
            with suppress(
                HropeError
            ):  # so that the next gc reads every pack, and mends what it can
                backend.write(partial(generations.save, old=None))
        return report


class _Verifier:
    def __init__(self, backend: Backend, reachability: Reachability) -> None:
        self._backend, self._reachability = backend, reachability
        self._faults: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        self._snapshots = self._nodes = 0

    @contextmanager
    def _noting(self, *affected: tuple[str, str]) -> Iterator[None]:
        try:
            yield
        except CorruptionError as error:
            self._faults[str(error)] += affected

    def run(self) -> VerifyReport:
        read = self._backend.read
        with self._noting():
            for pack, nodes in read_packs(
                self._backend, list_packs(self._backend, with_loose=True)
            ):
                read(partial(self._check_pack, pack=pack, nodes=nodes))
            for doc in paging.documents(read):
                for keys in paging.snapshot_keys(read, doc):
                    read(partial(self._check_snapshots, doc=doc, keys=keys))
                with self._noting():
                    read(partial(self._check_refs, doc=doc))
        with self._noting():
            log.check(self._backend)
        for space in Space:
            with self._noting():
                for _ in paging.values(read, space):
                    pass  # reading a value checks it
        problems = [Problem(fault, snapshots) for fault, snapshots in self._faults.items()]
        return VerifyReport(self._snapshots, self._nodes, problems)

    def _check_pack(self, reader: Reader, pack: PackInfo, nodes: Batch) -> None:
        """Notes only the nodes that a read would find, so that a hole in the index shows too."""
        self._nodes += len(nodes)
        if not pack.is_intact:
            blame = blame_object(reader.object_of(pack.number))
            self._faults[f"pack {pack.number} is damaged{blame}"] += ()
        else:
            indexed = find_indexed(reader, pack.number, nodes.fingerprints())
            self._reachability.graph.add(nodes.select(indexed))

    def _check_snapshots(self, reader: Reader, doc: Document, keys: list[str]) -> None:
        mark = partial(self._reachability.mark, paging.within(reader))
        for key in keys:
            self._snapshots += 1
            with self._noting((doc.name, key)):
                record = reader.snapshot(doc, key)
                if record and (fault := mark(roots_of([record]))):
                    self._faults[fault].append((doc.name, record.id))

    def _check_refs(self, reader: Reader, doc: Document) -> None:
        for ref in paging.refs(paging.within(reader), doc):
            if ref.snapshot and not reader.snapshot_keys(doc, ref.snapshot, "", 1):
                fault = f"snapshot {ref.snapshot}, {ref.name!r} of {doc.name!r}, is missing"
                self._faults[fault].append((doc.name, ref.snapshot))


def stats(backend: Backend, prefix: str, wanted: Callable[[str], bool] = bool) -> Stats:
    if prefix or wanted is not bool:
        docs = (doc for doc in paging.documents(backend.read, prefix) if wanted(doc.name))
        counts, unique_bytes = _count(backend, docs, [] if prefix else list_packs(backend, True))
    else:
        counts, unique_bytes = _count_store(backend)
    disk_bytes = None if prefix else backend.disk_bytes()
    return Stats(**counts._asdict(), unique_bytes=unique_bytes, disk_bytes=disk_bytes)


def _count_store(backend: Backend) -> tuple[Counts, int]:
    """From the last answer if nothing has changed, or else from what the last gc left."""
    try:
        position, known = changes.current_position(backend), _last_count.pop(backend, None)
    except UnavailableError:  # a role that may only read can't settle PostgreSQL's log
        return _count(backend, paging.documents(backend.read), list_packs(backend, True))
    is_syncing = any(pin.docs for pin in backend.read(pins.all_pins))  # which it logs only later
    if known and known[0] == position and not is_syncing:
        result = known[1:]
    elif (unique_bytes := _unique_bytes(backend)) is not None and (
        counts := summaries.totals(backend)
    ):
        result = counts, unique_bytes
    else:
        result = _count(backend, paging.documents(backend.read), list_packs(backend, True))
    if not is_syncing:
        _last_count[backend] = position, *result
    return result


def _unique_bytes(backend: Backend) -> int | None:
    """None if the old packs would have to be read."""
    if not (old := backend.read(generations.load)):
        return None
    young = old.young(backend, with_loose=True)
    with generations.mark_young(backend, old, young, REACHED | COMPLETE) as marked:
        if marked and backend.read(generations.load) == old:
            return old.leaf_bytes + int(marked[0].graph.totals.reached_leaf_bytes)
    return None


def _count(backend: Backend, docs: Iterator[Document], packs: list[int]) -> tuple[Counts, int]:
    """Reads those packs first, and any others only for the nodes that it needs."""

    def count_refs(reader: Reader, page: list[Document]) -> list[Counts]:
        return [summaries.count_refs(reader, doc) for doc in page]

    counts = Counts()
    with Reachability() as marks:
        marks.scan(backend, packs)
        while page := list(islice(docs, paging.PAGE_SIZE)):
            each = backend.read(partial(count_refs, page=page))
            counts = counts.plus(Counts(*map(sum, zip(*each, strict=True))))
            for records in changes.all_records(backend, page):
                counts = counts.plus(summaries.count_snapshots(records))
                marks.mark(backend.read, roots_of(records))
        return counts, marks.graph.totals.reached_leaf_bytes

"""Walks over a whole store that change nothing: verify and stats."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from hropedb.errors import CorruptionError
from hropedb.protocol.service import Problem, Stats, VerifyReport
from hropedb.storage import log, paging
from hropedb.storage.backend import Backend, Reader, Space
from hropedb.storage.reachability import (
    Reachability,
    ScannedPack,
    find_indexed,
    list_packs,
    read_packs,
)
from hropedb.storage.records import Document


def verify(backend: Backend) -> VerifyReport:
    with backend.collecting(), Reachability() as reachability:
        return _Verifier(backend, reachability).run()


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
            for pack in read_packs(self._backend, list_packs(self._backend, with_loose=True)):
                read(partial(self._check_pack, pack=pack))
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

    def _check_pack(self, reader: Reader, pack: ScannedPack) -> None:
        """Notes only the nodes that a read would find, so that a hole in the index shows too."""
        self._nodes += len(pack.nodes)
        if not pack.is_intact:
            self._faults[f"pack {pack.number} is damaged"] += ()
        else:
            self._reachability.note(pack.nodes.select(find_indexed(reader, pack)))

    def _check_snapshots(self, reader: Reader, doc: Document, keys: list[str]) -> None:
        source = self._reachability.source(reader)
        for key in keys:
            self._snapshots += 1
            with self._noting((doc.name, key)):
                record = reader.snapshot(doc, key)
                if record and (
                    fault := self._reachability.reach(source, bytes.fromhex(record.fingerprint))
                ):
                    self._faults[fault].append((doc.name, record.id))

    def _check_refs(self, reader: Reader, doc: Document) -> None:
        for ref in paging.refs(paging.within(reader), doc):
            if ref.snapshot and not reader.snapshot_keys(doc, ref.snapshot, "", 1):
                fault = f"snapshot {ref.snapshot}, {ref.name!r} of {doc.name!r}, is missing"
                self._faults[fault].append((doc.name, ref.snapshot))


def stats(backend: Backend, prefix: str, wanted: Callable[[str], bool] = bool) -> Stats:
    counts = Counter[str]()

    def count(reader: Reader, doc: Document, keys: list[str]) -> None:
        source = reachability.source(reader)
        for record in filter(None, (reader.snapshot(doc, key) for key in keys)):
            counts.update(snapshots=1, logical=record.size_bytes)
            reachability.reach(source, bytes.fromhex(record.fingerprint))

    with Reachability() as reachability:
        for pack in read_packs(backend, [] if prefix else list_packs(backend, with_loose=True)):
            reachability.note(pack.nodes)
        for doc in paging.documents(backend.read, prefix):
            if not wanted(doc.name):
                continue
            counts["documents"] += doc.kind is not None
            refs = paging.refs(backend.read, doc)
            counts.update("tags" if ref.is_tag else "branches" for ref in refs if ref.snapshot)
            for keys in paging.snapshot_keys(backend.read, doc):
                backend.read(partial(count, doc=doc, keys=keys))
    return Stats(
        documents=counts["documents"],
        branches=counts["branches"],
        tags=counts["tags"],
        snapshots=counts["snapshots"],
        logical_bytes=counts["logical"],
        unique_bytes=reachability.leaf_bytes,
        disk_bytes=None if prefix else backend.disk_bytes(),
    )

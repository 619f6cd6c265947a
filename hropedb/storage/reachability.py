"""Which nodes a store has, and which of them a root reaches.

Following roots through the packs would decompress the same pack again and again. So a scan reads
each pack once, in order, into a graph of the nodes. Marking then runs over that graph, and goes to
the store only for nodes that the scan did not see.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import compress, islice
from typing import Any, NamedTuple, Self

from hropedb.errors import CorruptionError
from hropedb.rope.calls import FINGERPRINT_SIZE, split_fingerprints
from hropedb.rope.graph import COMPLETE, LOST, Graph, Ids
from hropedb.rope.packing import Batch
from hropedb.storage import blobs, paging
from hropedb.storage.ahead import map_ahead
from hropedb.storage.backend import Backend, Reader, Search
from hropedb.storage.nodes import Nodes
from hropedb.storage.records import Record
from hropedb.storage.scratch import Scratch, zeroed_buffer

_BUCKET_READ_AHEAD = 16, 4  # packs in a request, and requests at once


class PackInfo(NamedTuple):
    number: int
    node_count: int
    stored_bytes: int
    body_bytes: int
    is_intact: bool
    is_final: bool


def read_pack(reader: Reader, number: int) -> tuple[PackInfo, Batch] | None:
    """None if there is no such pack."""
    blob = reader.pack(number)
    return None if blob is None else decode_pack(number, blob)


def decode_pack(number: int, blob: bytes) -> tuple[PackInfo, Batch]:
    """With the nodes that could be decoded from it."""
    nodes, body_bytes, is_intact = Batch(), 0, False
    with suppress(CorruptionError):
        body = blobs.decode(blob)
        body_bytes, is_intact = body.size_bytes, not nodes.add_pack(body) and blobs.is_intact(blob)
    is_final = is_intact and blobs.is_final(blob)
    return PackInfo(number, len(nodes), len(blob), body_bytes, is_intact, is_final), nodes


def read_packs(backend: Backend, numbers: Iterable[int]) -> Iterator[tuple[PackInfo, Batch]]:
    """Skips those that have gone."""

    def fetch(page: list[int]) -> Iterable[tuple[int, bytes | None]]:
        return zip(page, backend.peek(lambda reader: reader.packs(page)), strict=True)

    rest, (size, depth) = iter(numbers), _BUCKET_READ_AHEAD if backend.has_bucket else (1, 1)
    for page in map_ahead(fetch, iter(lambda: list(islice(rest, size)), []), depth):
        yield from (decode_pack(number, blob) for number, blob in page if blob is not None)


def list_packs(backend: Backend, with_loose: bool) -> list[int]:
    kinds = (False, True) if with_loose else (False,)
    return [number for loose in kinds for number in paging.pack_numbers(backend.read, loose)]


def find_indexed(reader: Reader, number: int, fingerprints: bytes) -> list[bool]:
    """For each node of an intact pack, whether the index leads to it. A loose pack has none."""
    indexed = [False] * (len(fingerprints) // FINGERPRINT_SIZE)
    for location in reader.locate(fingerprints, Search.PACKED, None):
        if location.pack == number:
            for i, slot in zip(location.hints[::2], location.hints[1::2], strict=True):
                indexed[i] |= i == slot
    return indexed


def roots_of(records: Iterable[Record]) -> bytes:
    return bytes.fromhex("".join(record.fingerprint for record in records))


class Reachability:
    def __init__(self, is_old: Callable[[int], bool] | None = None) -> None:
        """Marking stops at the nodes of packs for which `is_old` holds."""
        self.graph = Graph(zeroed_buffer)
        self._is_old = is_old
        self._ids = Scratch()
        self._faults: dict[bytes, str] = {}
        self._nodes = Nodes(8 << 20)  # its own, since the store's cache proves nothing

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ids.close()
        del self.graph  # whose temporary files a traceback would otherwise keep

    def scan(self, backend: Backend, numbers: Iterable[int]) -> list[PackInfo]:
        """Adds the nodes of those packs to the graph."""
        packs = []
        for pack, nodes in read_packs(backend, numbers):
            if self._is_old:
                backend.peek(partial(self._flag_old, fingerprints=nodes.fingerprints()))
            self._ids.put(pack.number.to_bytes(8), self.graph.add(nodes).tobytes())
            packs.append(pack)
        return packs

    def ids(self, pack: PackInfo) -> Ids:
        """Of the nodes of a pack that has been scanned."""
        return array("I", self._ids.get(pack.number.to_bytes(8)) or b"")

    def mark(self, read: paging.Read[Any], roots: bytes) -> str:
        """Marks the trees of the joined fingerprints. Returns what is wrong with one, or ""."""
        while True:
            unseen, lost = self.graph.mark(roots)
            if not unseen:
                return self._faults.get(lost, f"node {lost.hex()} is too deep") if lost else ""
            read(partial(self._load, fingerprints=unseen))

    def _flag_old(self, reader: Reader, fingerprints: bytes) -> list[bytes]:
        """Returns the others."""
        names, is_new = split_fingerprints(fingerprints), [True] * len(fingerprints)
        if self._is_old:
            for location in reader.locate(fingerprints, Search.PACKED, None):
                for i in location.hints[::2] if self._is_old(location.pack) else ():
                    is_new[i] = False
            self.graph.flag(b"".join(compress(names, (not new for new in is_new))), COMPLETE)
        return list(compress(names, is_new))

    def _load(self, reader: Reader, fingerprints: bytes) -> list[None]:
        wanted, source = self._flag_old(reader, fingerprints), self._nodes.source(reader)
        try:
            found = source.load_many(wanted) if wanted else []
        except CorruptionError:
            found = []
            for fingerprint in wanted:
                try:
                    found.append(source.load(fingerprint))
                except CorruptionError as error:
                    self._faults[fingerprint] = str(error)
                    self.graph.flag(fingerprint, LOST)
        self.graph.add(Batch.of(found))
        return []

"""Reads nodes from packs and writes them into packs, over any backend."""

import threading
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from hropedb import forking
from hropedb.errors import CorruptionError
from hropedb.rope.calls import FINGERPRINT_SIZE
from hropedb.rope.packing import Batch, PackBody, new_cache, pack_few, which_found
from hropedb.rope.tree import RopeTree, Source
from hropedb.storage import blobs
from hropedb.storage.backend import Backend, Location, NewPack, Reader, Search, Writer
from hropedb.storage.blobs import ZstdLevel

NODE_CACHE_BYTES = 64 << 20
PACK_CACHE_BYTES = 24 << 20
PACK_BYTES = 128 << 10
LOOSE_BYTES = 64 << 10
"""A commit's nodes stay loose up to this size."""

_UNCHECKED_NODES = 16  # so few cost less to write than to look for; packing drops the repeats
_CACHED_WRITE_BYTES = 4 << 20

Mapper = Callable[[Callable[[Any], NewPack], list[Any]], Iterable[NewPack]]


class MissingNodeError(CorruptionError):
    def __init__(self, fingerprint: bytes, located: bool, url: str = "") -> None:
        state = "damaged" if located else "missing"
        super().__init__(f"node {fingerprint.hex()} is {state}{blame_object(url)}")


def blame_object(url: str) -> str:
    return url and f": the object {url} is missing or altered"


class Prepared(NamedTuple):
    """New packs for `batch`. Its other nodes were left out because `relied_on` packs hold them."""

    batch: Batch
    packs: Iterable[NewPack]
    relied_on: set[int]


class Nodes:
    """One store's caches, and the rules for which nodes go into which packs. Thread-safe."""

    def __init__(
        self,
        node_cache_bytes: int = NODE_CACHE_BYTES,
        pack_cache_bytes: int = PACK_CACHE_BYTES,
        max_packs: int = 128,
        repairs: bool = True,
    ) -> None:
        """Without `repairs`, a write takes a cached pack's word that the store has a node."""
        self._repairs = repairs
        self.written = 0
        self._cache_bytes = node_cache_bytes
        self._pack_cache_bytes, self._max_packs = pack_cache_bytes, max_packs
        self._inherited: list[Any] = []
        self._start()
        forking.watch(self)

    def _start(self) -> None:
        self._cache = new_cache(self._cache_bytes)
        self.cached = Source(self._cache, None)
        """Serves only nodes that are in the cache, and raises `NotCachedError` for others."""
        self._lock = threading.Lock()
        self._packs: dict[int, PackBody] = {}  # least recently used first
        self._packs_bytes = 0

    def reset_after_fork(self) -> None:
        self._inherited.append(self._cache)  # another thread may have left it half changed
        self._start()

    def source(self, reader: Reader, uncommitted: Collection[int] = ()) -> Source:
        """Loads nodes through `reader`. It caches no `uncommitted` pack, which may be undone."""
        return Source(self._cache, partial(self._fetch, reader, uncommitted))

    def lasting_source(self, backend: Backend) -> Source:
        """Loads nodes with no transaction around it, so gc may take them first. Threads may
        share it, but a child of fork() needs its own.
        """

        def fetch(wanted: bytes, found: Any) -> None:
            backend.peek(lambda reader: self._fetch(reader, (), wanted, found))

        return Source(self._cache, fetch)

    def _fetch(
        self, reader: Reader, uncommitted: Collection[int], wanted: bytes, found: Any
    ) -> None:
        count = len(wanted) // FINGERPRINT_SIZE
        missing = sum(not found[i] for i in range(count))  # in a retry, fewer
        located: dict[int, int] = {}
        for search in (Search.ANY, Search.ALL):
            held = self._held() if search is Search.ANY else {}
            for location in reader.locate(wanted, search, held):
                if search is Search.ALL:
                    located.update(dict.fromkeys(location.hints[::2], location.pack))
                if body := self._body(location, held, location.pack not in uncommitted):
                    missing -= body.supply(self._cache, location.hints, wanted, found)
            if not missing:
                return
        index = next(i for i in range(count) if not found[i])
        url = reader.object_of(located[index]) if index in located else ""
        name = wanted[index * FINGERPRINT_SIZE :][:FINGERPRINT_SIZE]
        raise MissingNodeError(name, index in located, url)

    def _held(self) -> dict[int, PackBody]:
        with self._lock:
            return self._packs.copy()

    def _body(self, location: Location, held: dict[int, PackBody], keep: bool) -> PackBody | None:
        try:
            body = held[location.pack] if location.blob is None else blobs.decode(location.blob)
        except CorruptionError:
            return None  # another pack may have the node
        if keep and not location.loose:
            with self._lock:
                self._hold(location.pack, body)
        return body

    def _hold(self, number: int, body: PackBody) -> None:
        old = self._packs.pop(number, None)
        self._packs[number] = body
        if old is not body:
            self._packs_bytes += body.memory_bytes - (old.memory_bytes if old else 0)
        while self._packs_bytes > self._pack_cache_bytes or len(self._packs) > self._max_packs:
            self._packs_bytes -= self._packs.pop(next(iter(self._packs))).memory_bytes

    def without_stored(
        self, reader: Reader, batch: Batch, search: Search
    ) -> tuple[Batch, set[int]]:
        """The nodes that the store lacks, and the packs that hold the others.

        A node counts as stored only once it has been read back, so a write also repairs damage.
        """
        fingerprints, packs = batch.fingerprints(), set[int]()
        held = {} if self._repairs else self._held()
        locations = reader.locate(fingerprints, search, held)
        if (first := next(locations, None)) is None:
            return batch, packs

        def look_up(found: Any) -> None:
            for location in chain([first], locations):
                body = self._body(location, held, keep=not self._repairs)
                if body and body.supply(None, location.hints, fingerprints, found):
                    packs.add(location.pack)

        stored = which_found(len(batch), look_up)
        return (batch.select(not is_stored for is_stored in stored) if packs else batch), packs

    def prepare(self, reader: Reader, batch: Batch, each: Mapper = map) -> Prepared:
        """Does the slow part of storing a large batch, which needs no write transaction.

        `each` is `map`, or that of a `HelperThread` that is to do the compressing.
        """
        fresh, relied_on = self.without_stored(reader, batch, Search.PACKED)
        return Prepared(batch, self._packs_of(fresh, each), relied_on)

    def add_prepared(self, writer: Writer, parts: list[Prepared]) -> list[int]:
        if not writer.has_packs({pack for part in parts for pack in part.relied_on}):
            parts = [self.prepare(writer, part.batch) for part in parts]  # gc ran in between
        return self._add(writer, [pack for part in parts for pack in part.packs])

    def add_tree(self, writer: Writer, tree: RopeTree) -> list[int]:
        """Stores the nodes that were made for `tree`. Returns the numbers of the new packs."""
        if few := pack_few(tree, _UNCHECKED_NODES, self._cache):
            return self._add(writer, [_loose_pack(*few)]) if few[1] else []
        batch = Batch()
        batch.add_tree(tree)
        if batch.size_bytes <= _CACHED_WRITE_BYTES:
            batch.copy_to(self._cache)  # so that the next version can be compared with this one
        if writer.has_bucket:  # which a commit does not wait for: packing drops the repeats later
            batch, _ = self.without_stored(writer, batch, Search.NEARBY)
            return self._add(writer, [_loose_pack(*cut) for cut in batch.bodies(LOOSE_BYTES)])
        batch, _ = self.without_stored(writer, batch, Search.ALL)
        return self._add(writer, list(self._packs_of(batch)))

    def _add(self, writer: Writer, packs: list[NewPack]) -> list[int]:
        for pack in packs:
            self.written += len(pack.fingerprints) // FINGERPRINT_SIZE
        return writer.add_packs(packs)

    def _packs_of(self, batch: Batch, each: Mapper = map) -> Iterable[NewPack]:
        bodies = list(batch.bodies(PACK_BYTES))
        if len(bodies) == 1 and len(bodies[0][0]) <= LOOSE_BYTES:
            batch.copy_to(self._cache)  # the next edit will most likely be near this one
            return [_loose_pack(*bodies[0])]
        return each(_quick_pack, bodies)


def shelve(reader: Reader, parts: list[Prepared]) -> list[Prepared]:
    """Writes their packs to the store's bucket, if it has one, as one object."""
    each = [list(part.packs) for part in parts]
    shelved = iter(reader.shelve(list(chain.from_iterable(each))))
    return [
        part._replace(packs=list(islice(shelved, len(packs))))
        for part, packs in zip(parts, each, strict=True)
    ]


def _loose_pack(body: bytes, fingerprints: bytes) -> NewPack:
    return NewPack(blobs.encode_uncompressed(body), fingerprints, True)


def _quick_pack(cut: tuple[bytes, bytes]) -> NewPack:
    body, fingerprints = cut
    blob = blobs.encode(body, ZstdLevel.FAST, final=is_full_size(len(body)))
    return NewPack(blob, fingerprints, loose=False)


def quick_packs(batch: Batch) -> Iterable[NewPack]:
    return map(_quick_pack, batch.bodies(PACK_BYTES))


def is_full_size(body_bytes: int) -> bool:
    """Whether a body is of the size that a large write is cut into."""
    return 0.9 * PACK_BYTES < body_bytes < 1.1 * PACK_BYTES

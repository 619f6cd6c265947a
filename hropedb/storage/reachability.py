"""Which nodes a store has, and which of them a root reaches.

Following roots through the packs would decompress the same pack again and again. So a scan reads
each pack once, in order, and notes every node's children. Walks then run over those notes, and go
to the store only for nodes that the scan did not see.
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple, Self

from hropedb.errors import CorruptionError
from hropedb.rope.calls import split_fingerprints
from hropedb.rope.packing import Batch
from hropedb.rope.tree import RopeTree, Source
from hropedb.storage import blobs, paging
from hropedb.storage.backend import Backend, Reader, Search
from hropedb.storage.nodes import Nodes
from hropedb.storage.scratch import Scratch

_LEAF, _INNER = b"\0", b"\1"


class ScannedPack(NamedTuple):
    """A pack, with the nodes that could be decoded from it."""

    number: int
    nodes: Batch
    stored_bytes: int
    body_bytes: int
    is_intact: bool
    is_final: bool


def _read_pack(reader: Reader, number: int) -> ScannedPack | None:
    blob = reader.pack(number)
    if blob is None:
        return None
    nodes, body_bytes, is_intact = Batch(), 0, False
    with suppress(CorruptionError):
        body = blobs.decode(blob)
        body_bytes, is_intact = body.size_bytes, not nodes.add_pack(body) and blobs.is_intact(blob)
    return ScannedPack(
        number, nodes, len(blob), body_bytes, is_intact, is_intact and blobs.is_final(blob)
    )


def find_indexed(reader: Reader, pack: ScannedPack) -> list[bool]:
    """For each node of an intact pack, whether the index leads to it. A loose pack has none."""
    indexed = [False] * len(pack.nodes)
    for location in reader.locate(pack.nodes.fingerprints(), Search.PACKED, [pack.number]):
        if location.pack == pack.number:
            for i, slot in zip(location.hints[::2], location.hints[1::2], strict=True):
                indexed[i] |= i == slot
    return indexed


def list_packs(backend: Backend, with_loose: bool) -> list[int]:
    kinds = (False, True) if with_loose else (False,)
    return [number for loose in kinds for number in paging.pack_numbers(backend.read, loose)]


def read_packs(backend: Backend, numbers: list[int]) -> Iterator[ScannedPack]:
    """Passes over those that have gone."""
    for number in numbers:
        if pack := backend.read(partial(_read_pack, number=number)):
            yield pack


def _describe(node: RopeTree) -> bytes:
    return _INNER + node.child_fingerprints() if node.level else _LEAF + node.size_bytes.to_bytes(2)


class Reachability:
    def __init__(self) -> None:
        self._files = ExitStack()
        self._seen = self._files.enter_context(Scratch())
        self._reached = self._files.enter_context(Scratch())
        self._nodes = Nodes(8 << 20)  # its own, since the store's cache proves nothing
        self.leaf_bytes = 0
        """The size of the distinct leaves reached so far."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def note(self, nodes: Batch) -> None:
        for node in nodes:
            self._seen.put(node.fingerprint, _describe(node))

    def source(self, reader: Reader) -> Source:
        return self._nodes.source(reader)

    def is_reached(self, fingerprint: bytes) -> bool:
        return fingerprint in self._reached

    def reach(self, source: Source, fingerprint: bytes) -> str:
        """Marks a node and all below it. Returns what is wrong with that tree, or "" if nothing."""
        known = self._reached.get(fingerprint)
        if known is not None:
            return known.decode()
        fault = ""
        try:
            description = self._seen.get(fingerprint) or _describe(source.load(fingerprint))
        except CorruptionError as error:
            fault = str(error)
        else:
            if description.startswith(_LEAF):
                self.leaf_bytes += int.from_bytes(description[1:])
            else:
                for child in split_fingerprints(description[1:]):
                    fault = self.reach(source, child) or fault
        self._reached.put(fingerprint, fault.encode())
        return fault

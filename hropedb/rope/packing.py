"""Nodes on their way to and from storage: batches, pack bodies and the cache."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from hropedb.rope._native import ffi, lib
from hropedb.rope.calls import (
    FINGERPRINT_SIZE,
    check,
    check_count,
    split_fingerprints,
    with_finalizer,
)
from hropedb.rope.tree import Builder, RopeTree


def new_cache(capacity_bytes: int) -> Any:
    return with_finalizer(lib.hrope_cache_new(capacity_bytes), lib.hrope_cache_free)


class PackBody:
    """An uncompressed pack, whose nodes are decoded and checked as they are asked for."""

    __slots__ = ("_body", "pointer", "size_bytes")

    def __init__(self, body: bytes) -> None:
        self._body = body  # the C side borrows it
        self.size_bytes = len(body)
        self.pointer = with_finalizer(lib.hrope_pack_open(body, len(body)), lib.hrope_pack_free)

    @property
    def memory_bytes(self) -> int:
        return self.size_bytes + int(lib.hrope_pack_memory(self.pointer))

    def supply(self, cache: Any, hints: "array[int]", fingerprints: bytes, found: Any) -> int:
        """For each pair (i, slot) of `hints`, sets found[i] if the slot holds fingerprint i."""
        pairs = ffi.from_buffer("uint32_t[]", hints)
        return check_count(
            lib.hrope_pack_supply(
                self.pointer, cache or ffi.NULL, pairs, len(hints) // 2, fingerprints, found
            )
        )


def which_found(count: int, fill: Callable[[Any], object]) -> list[bool]:
    """Lets `fill` supply `count` nodes, and says which of them it found."""
    found = ffi.new("hrope *[]", count)
    try:
        fill(found)
        return list(map(bool, found))
    finally:
        for node in filter(None, found):
            lib.hrope_release(node)


_uninitialised = ffi.new_allocator(should_clear_after_alloc=False)


def pack_few(tree: RopeTree, most: int, cache: Any) -> tuple[bytes, bytes] | None:
    """If a tree's new nodes are few, caches them and returns their pack and fingerprints."""
    out = _uninitialised("uint8_t[]", most << 13)
    size = check_count(lib.hrope_pack_few(tree.node, most, cache, out))
    if not size:
        return None
    written, body_start = ffi.buffer(out, size), 1 + out[0] * FINGERPRINT_SIZE
    return written[body_start:], written[1:body_start]


class Batch:
    """A list of distinct nodes, children before parents."""

    __slots__ = ("pointer",)

    def __init__(self) -> None:
        self.pointer = with_finalizer(lib.hrope_batch_new(), lib.hrope_batch_free)

    @staticmethod
    def of(nodes: Iterable[RopeTree]) -> "Batch":
        """Just those nodes, stored or not, without their children."""
        batch = Batch()
        for node in nodes:
            check(lib.hrope_batch_add_root(batch.pointer, node.node))
        return batch

    def __len__(self) -> int:
        return int(lib.hrope_batch_count(self.pointer))

    def __iter__(self) -> Iterator[RopeTree]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> RopeTree:
        return RopeTree(lib.hrope_batch_get(self.pointer, index))

    @property
    def size_bytes(self) -> int:
        return int(lib.hrope_batch_size(self.pointer))

    def add_tree(self, tree: RopeTree) -> None:
        """Adds the nodes of `tree` that are not stored."""
        check(lib.hrope_batch_add_rope(self.pointer, tree.node))

    def drain(self, builder: Builder) -> list[bytes]:
        """Moves the builder's finished nodes here. Returns the roots of all it has finished."""
        check(lib.hrope_builder_drain(builder.pointer, self.pointer))
        count = lib.hrope_builder_frontier(builder.pointer, ffi.NULL)
        roots = ffi.new("uint8_t[]", count * FINGERPRINT_SIZE)
        lib.hrope_builder_frontier(builder.pointer, roots)
        return split_fingerprints(ffi.buffer(roots)[:])

    def add_pack(self, pack: PackBody) -> int:
        """Returns how many of its nodes could not be decoded."""
        return check_count(lib.hrope_batch_add_pack(self.pointer, pack.pointer))

    def fingerprints(self) -> bytes:
        out = ffi.new("uint8_t[]", len(self) * FINGERPRINT_SIZE)
        lib.hrope_batch_fingerprints(self.pointer, out)
        return ffi.buffer(out)[:]  # type: ignore[no-any-return]

    def select(self, wanted: Iterable[int]) -> "Batch":
        flags, chosen = bytes(wanted), Batch()
        assert len(flags) == len(self)
        check(lib.hrope_batch_add_some(chosen.pointer, self.pointer, flags))
        return chosen

    def extend(self, other: "Batch") -> None:
        check(lib.hrope_batch_add_some(self.pointer, other.pointer, b"\1" * len(other)))

    def group_by_level(self) -> None:
        check(lib.hrope_batch_group(self.pointer))

    def copy_to(self, cache: Any) -> None:
        lib.hrope_cache_adopt(cache, self.pointer)

    def bodies(self, target_bytes: int) -> Iterator[tuple[bytes, bytes]]:
        """Cuts the batch into packs of about that size: each one's body, and its fingerprints."""
        fingerprints = self.fingerprints()
        start, stop = 0, ffi.new("size_t *")
        while start * FINGERPRINT_SIZE < len(fingerprints):
            room = lib.hrope_pack_plan(self.pointer, start, target_bytes, stop)
            out = _uninitialised("uint8_t[]", room)
            size = lib.hrope_pack_encode(self.pointer, start, stop[0], out)
            yield (
                ffi.buffer(out, size)[:],
                fingerprints[start * FINGERPRINT_SIZE : stop[0] * FINGERPRINT_SIZE],
            )
            start = stop[0]

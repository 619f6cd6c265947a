"""Which nodes are children of which, without their content, and which of them a root reaches."""

from array import array
from collections.abc import Callable
from typing import Any, TypeAlias

from hropedb.rope._native import ffi, lib
from hropedb.rope.calls import FINGERPRINT_SIZE
from hropedb.rope.packing import Batch

Ids: TypeAlias = "array[int]"

REPEATED: int = lib.HROPE_REPEATED
REACHED: int = lib.HROPE_REACHED
COMPLETE: int = lib.HROPE_COMPLETE
LOST: int = lib.HROPE_LOST
KEPT: int = lib.HROPE_KEPT

_UNSEEN_AT_ONCE = 2048
_MAX_VERTICES = 2**32 - 1


class Graph:
    """It takes about 70 bytes a node and 4 an edge. rope.h says what each flag means."""

    def __init__(self, allocate: Callable[[int], Any]) -> None:
        """`allocate` gives a writable buffer of so many zero bytes."""
        self._allocate = allocate
        self._graph = ffi.new("hrope_graph *")
        self._arrays: dict[str, Any] = {"vertices": (), "edges": (), "cells": ()}
        self._unseen = ffi.new("uint8_t[]", _UNSEEN_AT_ONCE * FINGERPRINT_SIZE)

    @property
    def totals(self) -> Any:
        """Has `reached_leaf_bytes`, `kept_leaf_bytes`, `dropped_nodes` and `dropped_bytes`."""
        return self._graph

    def _make_room(self, vertices: int, edges: int = 0) -> None:
        graph = self._graph
        if (vertices := vertices + graph.vertex_count) > _MAX_VERTICES:
            raise MemoryError
        self._grow("vertices", "hrope_vertex", vertices, graph.vertex_count)
        self._grow("edges", "uint32_t", edges + graph.edge_count, graph.edge_count)
        if self._grow("cells", "uint32_t", 2 * vertices, 0):
            graph.cell_count = len(self._arrays["cells"])
            lib.hrope_graph_index(graph)

    def _grow(self, name: str, item: str, needed: int, used: int) -> bool:
        if needed <= len(old := self._arrays[name]):
            return False
        size = ffi.sizeof(item)
        new = ffi.from_buffer(f"{item}[]", self._allocate(size << needed.bit_length()))
        if used:
            ffi.memmove(new, old, used * size)
        self._arrays[name] = new
        setattr(self._graph, name, new)
        return True

    def add(self, nodes: Batch) -> Ids:
        """Returns the id of each node, in the batch's order."""
        edges, ids = lib.hrope_batch_edges(nodes.pointer), array("I", bytes(4 * len(nodes)))
        self._make_room(len(nodes) + edges, edges)
        lib.hrope_graph_add(self._graph, nodes.pointer, _pointer(ids))
        return ids

    def mark(self, roots: bytes) -> tuple[bytes, bytes | None]:
        """Marks what the joined fingerprints reach, as far as the graph knows.

        Returns some nodes that it reached and has not seen, which the caller must add or flag
        before it marks again. Once there are none, also returns a lost node, if it met any.
        """
        self._make_room(count := len(roots) // FINGERPRINT_SIZE)
        found = lib.hrope_graph_mark(self._graph, roots, count, self._unseen, _UNSEEN_AT_ONCE)
        if found < 0:
            return b"", bytes(self._graph.last_lost)
        return ffi.buffer(self._unseen, found * FINGERPRINT_SIZE)[:], None

    def flag(self, fingerprints: bytes, flags: int) -> None:
        self._make_room(count := len(fingerprints) // FINGERPRINT_SIZE)
        lib.hrope_graph_flag(self._graph, fingerprints, count, flags)

    def test(self, ids: Ids, having: int = 0, lacking: int = 0) -> bytes:
        """For each node, 1 if it has all of the first flags and none of the second, or else 0."""
        out = ffi.new("uint8_t[]", len(ids))
        lib.hrope_graph_test(self._graph, _pointer(ids), len(ids), having | lacking, having, out)
        return ffi.buffer(out)[:]  # type: ignore[no-any-return]

    def fingerprints(self, ids: Ids) -> bytes:
        out = ffi.new("uint8_t[]", len(ids) * FINGERPRINT_SIZE)
        lib.hrope_graph_fingerprints(self._graph, _pointer(ids), len(ids), out)
        return ffi.buffer(out)[:]  # type: ignore[no-any-return]

    def sweep(self, ids: Ids) -> None:
        """Flags the nodes that are reached as `KEPT`, and adds each node to the totals once."""
        lib.hrope_graph_sweep(self._graph, _pointer(ids), len(ids))


def _pointer(ids: Ids) -> Any:
    return ffi.from_buffer("uint32_t[]", ids)

"""Trees, in memory or in a store, and the builder that makes them."""

from array import array
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any, NamedTuple

from hropedb.errors import InvalidInputError
from hropedb.rope._native import ffi, lib
from hropedb.rope.calls import (
    FINGERPRINT_SIZE,
    check,
    check_count,
    failure,
    split_fingerprints,
    with_finalizer,
)
from hropedb.rope.content import (
    KINDS,
    Edits,
    Flat,
    Kind,
    check_cast,
    encode,
    kind_of,
    mixed_kinds,
    to_bytes,
    utf8,
)

_ITEM, _BYTE, _LINE = lib.HROPE_ITEM, lib.HROPE_BYTE, lib.HROPE_LINE
_UNITS: dict[Kind, dict[str | None, int]] = {
    "text": {None: _ITEM, "char": _ITEM, "byte": _BYTE, "utf16": lib.HROPE_UTF16, "line": _LINE},
    "bytes": {None: _ITEM, "byte": _ITEM, "line": _LINE},
    "tokens": {None: _ITEM, "token": _ITEM, "byte": _BYTE},
}
_ITEM_NAMES: dict[Kind, str] = {"text": "character", "bytes": "byte", "tokens": "token"}
_COPIED_BYTES = 32 << 10  # up to here, a second copy costs less than avoiding it
_BYTES = ffi.typeof("uint8_t[]")
_SEARCH_BYTES = 4 << 20
_ffi_gc, _release = ffi.gc, lib.hrope_release


class Source:
    """Loads stored nodes, from `cache` or else through `fetch`, for as long as that works."""

    __slots__ = ("_kept", "pointer")

    def __init__(self, cache: Any, fetch: Callable[[bytes, Any], None] | None) -> None:
        host = ffi.new_handle(fetch)
        self._kept = (cache, host)
        callback = lib.fetch_nodes if fetch else ffi.NULL
        self.pointer = ffi.new("hrope_source *", (cache, callback, host))

    def load(self, fingerprint: bytes) -> "RopeTree":
        return RopeTree(lib.hrope_load(self.pointer, fingerprint), self)

    def load_many(self, fingerprints: list[bytes]) -> list["RopeTree"]:
        nodes = ffi.new("hrope *[]", len(fingerprints))
        check(lib.hrope_load_many(self.pointer, b"".join(fingerprints), len(nodes), nodes))
        return [RopeTree(node, self) for node in nodes]


class _Memory(Source):
    """The source of trees that are wholly in memory."""

    def __init__(self) -> None:
        self.pointer = ffi.NULL


MEMORY: Source = _Memory()


class Child(NamedTuple):
    fingerprint: bytes
    size_bytes: int


class RopeTree:
    """An immutable node, and the content under it. A `unit` of None counts items."""

    __slots__ = ("kind", "node", "source")

    def __init__(self, node: Any, source: Source = MEMORY) -> None:
        if not node:
            raise failure()
        self.node = _ffi_gc(node, _release)
        self.source = source
        self.kind: Kind = KINDS[node.kind]

    @staticmethod
    def build(kind: Kind, data: bytes) -> "RopeTree":
        node = lib.hrope_build(KINDS.index(kind), data, len(data))
        if not node:
            raise _write_failure(kind)
        return RopeTree(node)

    @property
    def fingerprint(self) -> bytes:
        return ffi.buffer(self.node.fingerprint)[:]  # type: ignore[no-any-return]

    @property
    def length(self) -> int:
        return int(self.node.counts.items)

    @property
    def size_bytes(self) -> int:
        return int(self.node.counts.bytes)

    @property
    def level(self) -> int:
        return int(self.node.level)

    def summary(self) -> tuple[bytes, int, int]:
        """The fingerprint, the length and the size in bytes."""
        counts = self.node.counts
        return ffi.buffer(self.node.fingerprint)[:], counts.items, counts.bytes

    def children(self) -> list[Child]:
        fingerprints, counts = self._entries()
        return list(map(Child, split_fingerprints(fingerprints), [c.bytes for c in counts]))

    def child_newlines(self) -> list[int]:
        return [counts.newlines for counts in self._entries()[1]]

    def child_fingerprints(self) -> bytes:
        return self._entries()[0]

    def _entries(self) -> tuple[bytes, Any]:
        fingerprints = ffi.new("uint8_t[]", self.node.width * FINGERPRINT_SIZE)
        counts = ffi.new("hrope_counts[]", self.node.width)
        lib.hrope_children(self.node, fingerprints, counts)
        return ffi.buffer(fingerprints)[:], counts

    def child(self, index: int) -> "RopeTree":
        return RopeTree(lib.hrope_child(self.source.pointer, self.node, index), self.source)

    def _unit(self, unit: str | None) -> int:
        try:
            return _UNITS[self.kind][unit]
        except (KeyError, TypeError):
            names = ", ".join(filter(None, _UNITS[self.kind]))
            raise InvalidInputError(f"{self.kind} has no unit {unit!r}: use {names}") from None

    def _failure(self, unit: str | None) -> BaseException:
        error = lib.hrope_last_error()
        if error.status == lib.HROPE_OUT_OF_RANGE:
            noun = "UTF-16 unit" if unit == "utf16" else unit or _ITEM_NAMES[self.kind]
            return InvalidInputError(
                f"offset {error.detail} is out of range: the {noun} count is {self.measure(unit)}"
            )
        if error.status == lib.HROPE_INSIDE_ITEM:
            return InvalidInputError(
                f"{unit} offset {error.detail} is inside a {_ITEM_NAMES[self.kind]}"
            )
        return _write_failure(self.kind)

    def measure(self, unit: str | None = None) -> int:
        return check_count(lib.hrope_length(self.source.pointer, self.node, self._unit(unit)))

    def has_open_line(self) -> bool:
        """Whether there is a last line with no LF."""
        return self.measure("line") > int(self.node.counts.newlines)

    def seek(self, offset: int, unit: str | None = None) -> int:
        """The byte at which `offset` units have passed."""
        at: int = lib.hrope_seek(self.source.pointer, self.node, offset, self._unit(unit))
        if at < 0:
            raise self._failure(unit)
        return at

    def rank(self, offset_bytes: int, unit: str | None = None) -> int:
        """How many whole units end at or before that byte."""
        return check_count(
            lib.hrope_rank(self.source.pointer, self.node, offset_bytes, self._unit(unit))
        )

    def byte_range(self, start: int, stop: int | None, unit: str | None) -> tuple[int, int]:
        """The bytes that [start, stop) covers. The unit "raw" is bytes that may split an item."""
        if stop is not None and start > stop:
            raise InvalidInputError(f"start {start} is after stop {stop}")
        if unit != "raw":
            return self.seek(start, unit), self.size_bytes if stop is None else self.seek(
                stop, unit
            )
        if (farthest := max(start, stop or 0)) > self.size_bytes:
            raise InvalidInputError(
                f"offset {farthest} is out of range: the byte count is {self.size_bytes}"
            )
        return start, self.size_bytes if stop is None else stop

    def read(self, start_bytes: int, stop_bytes: int) -> bytes:
        size = stop_bytes - start_bytes
        if size > _COPIED_BYTES:
            return fill_bytes(size, lambda out: self.read_into(out, start_bytes))
        out = ffi.new(_BYTES, size)
        if not lib.hrope_read(self.source.pointer, self.node, start_bytes, stop_bytes, out):
            raise failure()
        return ffi.buffer(out)[:]  # type: ignore[no-any-return]

    def read_into(self, out: memoryview, start_bytes: int) -> None:
        with ffi.from_buffer("uint8_t[]", out) as to:
            stop_bytes = start_bytes + len(out)
            check(lib.hrope_read(self.source.pointer, self.node, start_bytes, stop_bytes, to))

    def occurrences(self, needle: bytes) -> Iterator[int]:
        """Byte offsets, overlapping ones too."""
        for start in range(0, self.size_bytes, _SEARCH_BYTES):
            window = self.read(start, min(start + _SEARCH_BYTES + len(needle) - 1, self.size_bytes))
            at = -1
            while (at := window.find(needle, at + 1)) >= 0:
                if self.kind != "tokens" or at % 4 == 0:
                    yield start + at

    def lcp(self, other: "RopeTree", unit: str | None = None) -> int:
        return self._lcp(other, self._unit(unit), ffi.NULL)

    def compare(self, other: "RopeTree") -> int:
        """-1, 0 or 1, as this sorts before, with or after `other`."""
        order = ffi.new("int *")
        self._lcp(other, _BYTE, order)
        return int(order[0])

    def _lcp(self, other: "RopeTree", unit: int, order: Any) -> int:
        if other.kind != self.kind:
            raise mixed_kinds(self.kind, other.kind)
        source = self.source.pointer or other.source.pointer
        return check_count(lib.hrope_lcp(source, self.node, other.node, unit, order))

    def slice(self, start_bytes: int, stop_bytes: int) -> "RopeTree":
        return Builder(self.kind).feed(self, start_bytes, stop_bytes, last=True).finish()

    def repeat(self, times: int) -> "RopeTree":
        return RopeTree(lib.hrope_repeat(self.source.pointer, self.node, times), self.source)

    def concatenate(self, other: "Flat | RopeTree") -> "RopeTree":
        return self.splice(self.length, 0, other)

    def splice(
        self, offset: int, delete: int, insert: "Flat | RopeTree", unit: str | None = None
    ) -> "RopeTree":
        if isinstance(insert, RopeTree):
            start, stop = self.byte_range(offset, offset + delete, unit)
            builder = Builder(self.kind).feed(self, 0, start)
            builder.feed(insert, last=stop == self.size_bytes)
            return builder.feed(self, stop, last=True).finish()
        return self._splice(offset, delete, encode(insert, self.kind), unit, self._unit(unit))

    def splice_bytes(self, start_bytes: int, delete_bytes: int, data: bytes) -> "RopeTree":
        """`splice`, with all three in stored bytes."""
        return self._splice(start_bytes, delete_bytes, data, "byte", _BYTE)

    def _splice(
        self, offset: int, delete: int, data: bytes, unit: str | None, code: int
    ) -> "RopeTree":
        source = self.source
        node = lib.hrope_splice(source.pointer, self.node, offset, delete, code, data, len(data))
        if not node:
            raise self._failure(unit)
        return RopeTree(node, source)

    def edit(self, edits: Edits, unit: str | None = None) -> "RopeTree":
        """Applies each edit to the result of the one before. Inserts are flat content or trees."""
        count = len(edits.inserts)
        if count == 1 or self._unit(unit) != _ITEM:
            tree = self
            for offset, delete, insert in zip(*edits, strict=True):
                tree = tree.splice(offset, delete, insert, unit)
            return tree
        added, lengths = self._join(edits)
        source = added.source if self.source is MEMORY else self.source
        columns = [ffi.from_buffer("int64_t[]", c) for c in (edits.offsets, edits.deletes, lengths)]
        node = lib.hrope_edit(source.pointer, self.node, added.node, *columns, count)
        if not node and (error := lib.hrope_last_error()).status == lib.HROPE_OUT_OF_RANGE:
            index = error.detail
            length = self.length + sum(lengths[:index]) - sum(edits.deletes[:index])
            raise InvalidInputError(
                f"edit {index}: offset {edits.offsets[index] + edits.deletes[index]} is out of "
                f"range: the {_ITEM_NAMES[self.kind]} count is {length}"
            )
        return RopeTree(node, source)

    def _join(self, edits: Edits) -> "tuple[RopeTree, array[int]]":
        """All the inserts as one tree, and the length of each."""
        if self.kind == "text" and set(map(type, edits.inserts)) == {str}:
            joined = utf8("".join(edits.inserts), "the inserted text")
            return RopeTree.build("text", joined), array("q", list(map(len, edits.inserts)))
        builder, lengths = Builder(self.kind), array("q")
        for insert in edits.inserts:
            if isinstance(insert, RopeTree):
                builder.feed(insert)
                lengths.append(insert.length)
            else:
                builder.write(data := encode(insert, self.kind))
                lengths.append(len(data.decode() if self.kind == "text" else insert))
        return builder.finish(), lengths


class Builder:
    """Builds the canonical tree of all that it is given, in order. Unusable after an error."""

    __slots__ = ("_source", "_written_bytes", "kind", "pointer")

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.pointer = with_finalizer(
            lib.hrope_builder_new(KINDS.index(kind)), lib.hrope_builder_free
        )
        self._source = MEMORY
        self._written_bytes = 0

    def write(self, data: bytes | memoryview) -> "Builder":
        """`data` must hold whole characters or tokens."""
        if not lib.hrope_builder_write(self.pointer, ffi.from_buffer("uint8_t[]", data), len(data)):
            raise _write_failure(self.kind, self._written_bytes)
        self._written_bytes += len(data)
        return self

    def feed(
        self,
        tree: RopeTree,
        start_bytes: int = 0,
        stop_bytes: int | None = None,
        last: bool = False,
    ) -> "Builder":
        """The range must start and stop between items. `last` promises that nothing follows."""
        if tree.kind != self.kind:
            raise mixed_kinds(tree.kind, self.kind)
        if tree.source is not MEMORY:
            self._source = tree.source
        stop = tree.size_bytes if stop_bytes is None else stop_bytes
        source = tree.source.pointer
        check(lib.hrope_builder_feed(self.pointer, source, tree.node, start_bytes, stop, last))
        return self

    def finish(self) -> RopeTree:
        return RopeTree(lib.hrope_builder_finish(self.pointer, self._source.pointer), self._source)


def kind_of_content(content: "Flat | RopeTree") -> Kind:
    return content.kind if isinstance(content, RopeTree) else kind_of(content)


def as_tree(content: "Flat | RopeTree", kind: Kind) -> RopeTree:
    if not isinstance(content, RopeTree):
        if content:
            check_cast(kind_of(content), kind)
        return RopeTree.build(kind, to_bytes(content))
    if content.kind != kind:
        raise mixed_kinds(content.kind, kind)
    return content


def fill_bytes(size: int, fill: Callable[[memoryview], None]) -> bytes:
    """Makes `size` bytes, which `fill` writes in place. BytesIO returns them without a copy."""
    buffer = BytesIO(bytes(size))
    fill(buffer.getbuffer())
    return buffer.getvalue()


def _write_failure(kind: Kind, written_bytes: int = 0) -> BaseException:
    error = lib.hrope_last_error()
    if error.status != lib.HROPE_BAD_CONTENT:
        return failure()
    if kind == "tokens":
        return InvalidInputError("tokens take 4 bytes each, and the content ends inside one")
    return InvalidInputError(f"invalid UTF-8 at byte {written_bytes + error.detail}")

"""The public, in-memory rope."""

import builtins
import operator
from collections.abc import Iterable, Sequence, Sized
from typing import Any, SupportsIndex, overload

from hropedb import limits
from hropedb.errors import InvalidInputError
from hropedb.rope.content import (
    Flat,
    Kind,
    Unit,
    Value,
    check_kind,
    check_offset,
    check_range,
    decode,
    encode,
    flatten,
    gather_edits,
    mixed_kinds,
)
from hropedb.rope.tree import RopeTree, as_tree, kind_of_content


class Rope:
    """Immutable text, bytes or token ids. Edits share all that they leave unchanged.

    Equal content has an equal `fingerprint`, here and in any store, whatever edits led to it.
    Offsets count characters, bytes or tokens, by kind, unless a `unit` is given. An offset out of
    range is an error, except in `rope[a:b]`, which follows Python's rules.
    """

    __slots__ = ("_tree",)
    _tree: RopeTree

    def __init__(self, content: "Value | Rope" = "", kind: Kind | None = None) -> None:
        """With `kind`, bytes are taken as UTF-8 text or as little-endian 32-bit token ids."""
        given = unwrap(content)
        self._tree = as_tree(given, kind_of_content(given) if kind is None else check_kind(kind))

    @property
    def kind(self) -> Kind:
        """One of "text", "bytes" and "tokens"."""
        return self._tree.kind

    @property
    def fingerprint(self) -> str:
        """A hash of the content alone, as 64 hexadecimal digits. It takes constant time."""
        return self._tree.fingerprint.hex()

    def __len__(self) -> int:
        return self._tree.length

    def measure(self, unit: Unit) -> int:
        """The length in `unit`. A last line with no LF counts as a line."""
        return self._tree.measure(unit)

    def read(self, start: int = 0, stop: int | None = None, *, unit: Unit | None = None) -> Any:
        """The content from `start` up to `stop`: a str, bytes, or a list of token ids.

        It takes time in proportion to the range. Raises `InvalidInputError` for a range that is
        past the end or inside a character.
        """
        return decode(self._tree.read(*self._byte_range(start, stop, unit)), self.kind)

    def slice(self, start: int = 0, stop: int | None = None, *, unit: Unit | None = None) -> "Rope":
        """A rope of the range from `start` up to `stop`, in logarithmic time.

        Raises `InvalidInputError` for a range that is past the end or inside a character.
        """
        return _wrap(self._tree.slice(*self._byte_range(start, stop, unit)))

    def _byte_range(self, start: int, stop: int | None, unit: Unit | None) -> tuple[int, int]:
        return self._tree.byte_range(*check_range(start, stop, unit), unit)

    def splice(
        self, offset: int, delete: int, insert: "Value | Rope" = "", *, unit: Unit | None = None
    ) -> "Rope":
        """A rope with `insert` in place of the `delete` units at `offset`.

        It takes time in proportion to the insert. Raises `InvalidInputError` for a range that is
        past the end or inside a character.
        """
        offset, delete = check_offset(offset), check_offset(delete, "delete count")
        given = insert if type(insert) is str else unwrap(insert)
        return _wrap(self._tree.splice(offset, delete, given, unit))

    def edit(self, edits: Iterable[Sequence[Any]], *, unit: Unit | None = None) -> "Rope":
        """A rope with each `(offset, delete, insert)` applied to the result of the one before.

        It takes time in proportion to the changes, and raises what `splice` does.
        """
        return _wrap(self._tree.edit(gather_edits(edits, unwrap), unit))

    def lcp(self, other: "Value | Rope", *, unit: Unit | None = None) -> int:
        """The length of the prefix that it shares with `other`, in whole units.

        For two ropes it takes logarithmic time. Raises `InvalidInputError` if their kinds differ.
        """
        return self._tree.lcp(self._same_kind(other), unit)

    def _same_kind(self, other: "Value | Rope") -> RopeTree:
        tree = Rope(other)._tree
        if tree.kind != self.kind:
            raise mixed_kinds(self.kind, tree.kind)
        return tree

    @overload
    def __getitem__(self, key: int) -> Any: ...
    @overload
    def __getitem__(self, key: builtins.slice) -> "Rope": ...
    def __getitem__(self, key: Any) -> Any:
        try:
            chosen = range(len(self))[key]
        except IndexError:
            raise IndexError("Rope index out of range") from None
        if isinstance(chosen, int):
            return self.read(chosen, chosen + 1)[0]
        if chosen.step != 1:
            raise InvalidInputError("a slice of a Rope takes no step")
        return self.slice(chosen.start, max(chosen.start, chosen.stop))

    def __contains__(self, part: "int | Value | Rope") -> bool:
        """Whether one byte or token, or a run of content, occurs. It scans the rope."""
        if isinstance(part, SupportsIndex) and not isinstance(part, Sized):
            part = bytes([part]) if self.kind == "bytes" else [part]
        needle = encode(flatten(part.read() if isinstance(part, Rope) else part), self.kind)
        return not needle or next(self._tree.occurrences(needle), None) is not None

    def __add__(self, other: "Value | Rope") -> "Rope":
        return _wrap(self._tree.concatenate(self._same_kind(other)))

    def __radd__(self, other: Value) -> "Rope":
        return _wrap(self._same_kind(other).concatenate(self._tree))

    def __mul__(self, times: int) -> "Rope":
        times = max(operator.index(times), 0) if self else 0
        limits.DOCUMENT_BYTES.check(times * self._tree.size_bytes)  # which may not fit in 64 bits
        return _wrap(self._tree.repeat(times))

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Rope):
            return NotImplemented
        return self._tree.fingerprint == other._tree.fingerprint

    def __hash__(self) -> int:
        return hash(self._tree.fingerprint)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rope, (self._tree.read(0, self._tree.size_bytes), self.kind)

    def __deepcopy__(self, _: object) -> "Rope":
        return self

    def __repr__(self) -> str:
        return f"<Rope {self.kind} length={len(self)} {self.fingerprint[:12]}>"


def _wrap(tree: RopeTree) -> Rope:
    rope = object.__new__(Rope)
    rope._tree = tree
    return rope


def unwrap(content: Any) -> "Flat | RopeTree":
    return content._tree if isinstance(content, Rope) else flatten(content)

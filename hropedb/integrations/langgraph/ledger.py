"""All the checkpoints of one namespace of one thread, as one document.

The first line says whose it is. Records follow, two lines each: a small header and a body. A record
is a checkpoint with its whole state, or the writes of one task. They are in order of checkpoint id,
so one is found by searching back from the end, a line at a time.

The state repeats from record to record and from thread to thread, and the store keeps it once. The
head holds everything, so no retention rule loses a checkpoint.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import hropedb
from hropedb.integrations.langgraph.encoding import from_line, from_lines, to_line

Typed: TypeAlias = tuple[str, bytes]
"""A value as LangGraph's serializer leaves it."""

_FORMAT = 1
_REMEMBERED = 16
_READ_WHOLE_BYTES = 32 << 10


class Owner(NamedTuple):
    thread_id: str
    namespace: str

    def line(self) -> bytes:
        return to_line((_FORMAT, *self))


class Header(NamedTuple):
    """That of a task's writes has only the id."""

    checkpoint_id: str
    metadata: Typed | None = None
    parent_id: str | None = None
    transcripts: tuple[str, ...] = ()


class LedgerCheckpoint(NamedTuple):
    """A checkpoint's header, and the numbers of its records: its own, and then its writes."""

    header: Header
    records: range


def _first_line(record: int) -> int:
    return 1 + 2 * record


class Ledger:
    """One version of the document. It remembers what it has read, apart from bodies."""

    def __init__(self, snapshot: hropedb.Snapshot, count: int | None = None) -> None:
        self.snapshot = snapshot
        self.metadata: dict[int, dict[str, Any]] = {}
        """Decoded, by record, for whoever has decoded it."""
        self._first: Any = None
        self._headers: dict[int, Header] = {}
        self._by_stop: dict[int, tuple[LedgerCheckpoint | None, int]] = {}
        if count is None and snapshot.size_bytes <= _READ_WHOLE_BYTES:
            first, *lines, _ = snapshot.read().split(b"\n")
            self._first, count = from_line(first), len(lines) // 2
            self._check_format()
            self._headers = {n: Header(*from_line(line)) for n, line in enumerate(lines[::2])}
        self.count = snapshot.measure("line") // 2 if count is None else count

    def _lines(self, start: int, stop: int) -> list[Any]:
        return from_lines(self.snapshot.read(start, stop, unit="line"))

    def _check_format(self) -> None:
        if (version := self._first[0]) != _FORMAT:
            raise hropedb.InvalidInputError(
                f"{self.snapshot.doc!r} is of a newer format, {version}"
            )

    def owner(self) -> Owner:
        self._first = self._first or self._lines(0, 1)[0]
        self._check_format()
        return Owner(*self._first[1:])

    def _header(self, record: int) -> Header:
        if record not in self._headers:
            line = _first_line(record)
            self._headers[record] = Header(*self._lines(line, line + 1)[0])
        return self._headers[record]

    def _search(self, is_late: Callable[[str], bool], stop: int) -> int:
        """The first record whose id is late. It costs the logarithm of its distance from `stop`."""

        def test(record: int) -> bool:
            return is_late(self._header(record).checkpoint_id)

        step = 1
        while stop >= step and test(stop - step):
            stop, step = stop - step, 2 * step
        return bisect_left(range(stop), True, max(stop - step + 1, 0), key=test)

    def _start(self, checkpoint_id: str, stop: int) -> int:
        return self._search(lambda other: other >= checkpoint_id, stop)

    def _stop(self, checkpoint_id: str) -> int:
        return self._search(lambda other: other > checkpoint_id, self.count)

    def _entry(self, checkpoint_id: str, stop: int) -> tuple[LedgerCheckpoint | None, int]:
        """None if only writes are there: they can arrive before their checkpoint."""
        records = range(self._start(checkpoint_id, stop), stop)
        is_there = records and self._header(records.start).metadata
        return LedgerCheckpoint(
            self._header(records.start), records
        ) if is_there else None, records.start

    def entries(
        self, before: str | None = None, only: str | None = None
    ) -> Iterator[LedgerCheckpoint]:
        """Newest first. Both arguments are checkpoint ids."""
        if only:
            entry, _ = self._entry(only, self._stop(only))
            if entry and (before is None or only < before):
                yield entry
            return
        stop = self.count if before is None else self._start(before, self.count)
        while stop:
            if stop not in self._by_stop:
                self._by_stop[stop] = self._entry(self._header(stop - 1).checkpoint_id, stop)
            entry, stop = self._by_stop[stop]
            if entry:
                yield entry

    def early_writes(self) -> range:
        """The records of a running graph's next checkpoint, which is still on its way."""
        latest = next(self.entries(), None)
        return range(latest.records.stop if latest else 0, self.count)

    def bodies(self, records: range) -> list[Any]:
        return self._lines(_first_line(records.start), _first_line(records.stop))[1::2]

    def span(self, records: range) -> hropedb.Span:
        return self.snapshot.span(
            _first_line(records.start), _first_line(records.stop), unit="line"
        )

    def place(self, header: Header) -> range:
        """The records that a new one replaces. Of one id, the checkpoint goes first."""
        stop = self._stop(header.checkpoint_id)
        if not header.metadata:
            return range(stop, stop)
        entry, start = self._entry(header.checkpoint_id, stop)
        return range(start, start + bool(entry))

    def write(self, transaction: hropedb.Transaction, place: range, lines: bytes) -> None:
        """The commit fails with `ConflictError` if this version is no longer the head."""
        branch = transaction.branch(self.snapshot.doc)
        if place.start == self.count:
            branch.append(lines, expect=self.snapshot)
        else:
            edit = _first_line(place.start), 2 * len(place), lines
            branch.edit([edit], unit="line", expect=self.snapshot)

    def following(self, snapshot: hropedb.Snapshot, place: range, header: Header) -> "Ledger":
        """The version that writing a record at `place` made, with no need to read it."""
        ledger = Ledger(snapshot, self.count + 1 - len(place))
        shift = ledger.count - self.count
        for record, known in self._headers.items():
            if record >= self.count - _REMEMBERED and record not in place:
                ledger._headers[record + shift * (record >= place.stop)] = known
        ledger._headers[place.start] = header
        return ledger

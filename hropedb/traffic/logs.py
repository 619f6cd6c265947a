"""Reads logs of requests, from files or iterables. A bad record is named, counted and skipped."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from hropedb.errors import InvalidInputError
from hropedb.traffic.entry import Entry
from hropedb.traffic.log_formats import entries_of, is_record
from hropedb.workload.json_records import json_records
from hropedb.workload.source import Location, Source

CUT_SHORT = ("litellm_truncated", "redacted-by-litellm", "<truncated due to size exceeding limit>")
"""What LiteLLM and Langfuse leave in a string that they did not log whole."""

_COLLECTIONS = (
    None,
    "data",
    "requests",
    "log",
    "entries",
    "observations",
    "spans",
    "resourceSpans",
)
_MOST_NAMED = 5
_MOST_BAD_AT_FIRST = 1000


class LogReader:
    """Gives each entry to `take`, which may refuse it with `InvalidInputError`."""

    def __init__(self, take: Callable[[Entry], object], encoding: str | None = None) -> None:
        self._take, self._encoding = take, encoding
        self.skipped = 0
        self._taken = self._passed_over = 0
        self._named: list[str] = []
        self._begin()

    def read(self, logs: Iterable[Any] | Location) -> None:
        """Reads a path, or an iterable of paths, records and entries.

        Raises `InvalidInputError` for a file with no request, or an iterable of bad records.
        """
        if isinstance(logs, str | os.PathLike):
            logs = [logs]
        if isinstance(logs, Mapping | bytes) or not isinstance(logs, Iterable):
            kind = type(logs).__name__
            raise InvalidInputError(f"give a path or an iterable of requests, not a {kind}")
        for number, item in enumerate(logs):
            if isinstance(item, os.PathLike) or (
                isinstance(item, str) and item.lstrip()[:1] != "{"
            ):
                self._read_file(item)
            else:
                self._record(item, f"request {number}")
        if self.skipped and not self._taken:
            raise InvalidInputError(self._named[0])

    def notes(self) -> Iterator[str]:
        yield from (f"Skipped {problem}" for problem in self._named)
        if self.skipped > len(self._named):
            yield f"Skipped {self.skipped:,} bad records in all."
        if self._passed_over:
            yield f"Passed over {self._passed_over:,} records that are no requests for text."

    def _begin(self) -> None:
        self._taken_before, self._skipped_before = self._taken, self.skipped
        self._first_problem: str | None = None

    def _read_file(self, path: Location) -> None:
        self._begin()
        with closing(Source(path, self._encoding)) as source:
            for line, _, value in json_records(source, is_record, _holds_records, self._skip):
                self._record(value, source.origin(line))
        if self._taken == self._taken_before:
            raise self._refusal(source.name)

    def _record(self, record: Any, origin: str) -> None:
        try:
            entries = [record] if isinstance(record, Entry) else entries_of(record)
            self._passed_over += not entries
            for entry in entries:
                self._take(entry if entry.origin else entry._replace(origin=origin))
                self._taken += 1
        except InvalidInputError as error:
            self._skip(f"{origin}: {error}")
        except (TypeError, RecursionError):
            self._skip(f"{origin}: it is not JSON, or is nested too deeply")

    def _skip(self, problem: object) -> None:
        self.skipped += 1
        self._first_problem = self._first_problem or str(problem)
        if len(self._named) < _MOST_NAMED:
            self._named.append(str(problem))
        bad = self.skipped - self._skipped_before
        if bad >= _MOST_BAD_AT_FIRST and self._taken == self._taken_before:
            raise self._refusal("this")

    def _refusal(self, name: str) -> InvalidInputError:
        cause = f" ({self._first_problem})" if self._first_problem else ""
        return InvalidInputError(f"{name} is no log of requests to a language model{cause}")


def _holds_records(key: str | None, value: Any) -> bool:
    if key is None:
        return bool(value) and is_record(value[0])
    return key in _COLLECTIONS and isinstance(value, dict if key == "log" else list)

"""One spelling for each tool, whatever order its client gives the keys of its schema.

A model writes its arguments in the order of the names under `properties`, so that order has a
meaning. The order of other keys has none.
"""

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from hropedb.traffic.request import Json

_CHANGES_TO_FREEZE = 2  # one change of order is an edit that its author meant
_REPEATS_TO_THAW = 16
_REMEMBERED_BYTES = 8 << 20


class Spelling(NamedTuple):
    """The place of each key in its object, as one character, taking keys in sorted order.

    `keys` is empty to leave them sorted.
    """

    keys: str
    properties: str


@dataclass
class _Arrivals:
    first: Spelling
    last: str
    changes: int = 0
    repeats: int = 0


class ToolSpellings:
    """Learns how each tool arrives. Safe across threads."""

    def __init__(self) -> None:
        self._seen: OrderedDict[str, _Arrivals] = OrderedDict()  # least recent first
        self._size_bytes = 0
        self._lock = threading.Lock()

    def spell(self, context: bytes, tool: Json) -> Json:
        """The tool with sorted keys, and the properties that `choose` picks for its `context`."""
        identity, spelling = identify(tool)
        return respelled(tool, self.choose(context.hex() + identity, spelling._replace(keys="")))

    def choose(self, tool: str, arrived: Spelling) -> Spelling:
        """The spelling first seen. Its properties override only while theirs keep changing."""
        with self._lock:
            if tool not in self._seen:
                self._seen[tool] = _Arrivals(arrived, arrived.properties)
                self._size_bytes += _weight(arrived)
            self._seen.move_to_end(tool)
            seen = self._seen[tool]
            if arrived.properties != seen.last:
                seen.last, seen.changes, seen.repeats = arrived.properties, seen.changes + 1, 0
            elif (repeats := seen.repeats + 1) < _REPEATS_TO_THAW:
                seen.repeats = repeats
            elif seen.changes:
                seen.first, seen.changes = seen.first._replace(properties=seen.last), 0
            while self._size_bytes > _REMEMBERED_BYTES:
                self._size_bytes -= _weight(self._seen.popitem(last=False)[1].first)
            if seen.changes >= _CHANGES_TO_FREEZE:
                return seen.first
            return Spelling(seen.first.keys, arrived.properties)


def identify(tool: Json) -> tuple[str, Spelling]:
    """A hash that is the same for every spelling of a tool, and this one's spelling."""
    places: tuple[list[str], list[str]] = [], []

    def note(value: Any, is_properties: bool) -> None:
        if isinstance(value, dict):
            for key, place in sorted((key, place) for place, key in enumerate(value)):
                places[is_properties].append(chr(place))
                note(value[key], key == "properties" and not is_properties)
        elif isinstance(value, list):
            for item in value:
                note(item, False)

    note(tool, False)
    text = json.dumps(tool, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:24], Spelling(*map("".join, places))


def respelled(tool: Json, spelling: Spelling) -> Json:
    """An equal tool, with its keys in the order of `spelling`, which `identify` gave for it."""
    places: list[Iterator[str]] = list(map(iter, spelling))

    def arrange(value: Any, is_properties: bool) -> Any:
        if isinstance(value, list):
            return [arrange(item, False) for item in value]
        if not isinstance(value, dict):
            return value
        members = []
        for key in sorted(value):
            place = next(places[is_properties], "")
            members.append(
                (place, key, arrange(value[key], key == "properties" and not is_properties))
            )
        return {key: member for _, key, member in sorted(members)}

    arranged: Json = arrange(tool, False)
    return arranged


def _weight(spelling: Spelling) -> int:
    return 2 * sum(map(len, spelling)) + 500

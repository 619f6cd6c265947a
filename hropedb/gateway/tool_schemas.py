"""One spelling for each tool, whatever order its client gives the keys of its schema."""

import hashlib
import json
import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from hropedb.traffic.request import Json

_CHANGES_TO_FREEZE = 2  # one change of order is an edit that its author meant
_REPEATS_TO_THAW = 16
_REMEMBERED_BYTES = 8 << 20


@dataclass
class _Arrivals:
    first: str
    last: str
    changes: int = 0
    repeats: int = 0


class ToolSpellings:
    """Sorts a tool's keys, except the names under `properties`. Safe across threads.

    A model writes its arguments in the order of those names, so their order has a meaning. It is
    overridden, with the one first seen, only while the same tool keeps arriving in different ones.
    """

    def __init__(self) -> None:
        self._seen: OrderedDict[bytes, _Arrivals] = OrderedDict()  # least recent first
        self._size_bytes = 0
        self._lock = threading.Lock()

    def spell(self, context: bytes, tool: Json) -> Json:
        """The tool as it should be sent. Requests of different `context`s learn apart."""
        text = json.dumps(_sorted(tool), default=repr)
        identity = json.dumps(tool, sort_keys=True, default=repr)
        key = hashlib.sha256(context + identity.encode()).digest()
        with self._lock:
            if key not in self._seen:
                self._seen[key] = _Arrivals(text, text)
                self._size_bytes += _weight(text)
            self._seen.move_to_end(key)
            seen = self._seen[key]
            if text != seen.last:
                seen.last, seen.changes, seen.repeats = text, seen.changes + 1, 0
            elif (repeats := seen.repeats + 1) < _REPEATS_TO_THAW:
                seen.repeats = repeats
            else:
                seen.first, seen.changes = text, 0
            while self._size_bytes > _REMEMBERED_BYTES:
                self._size_bytes -= _weight(self._seen.popitem(last=False)[1].first)
            spelled: Json = json.loads(seen.first if seen.changes >= _CHANGES_TO_FREEZE else text)
        return spelled


def _weight(text: str) -> int:
    return 2 * len(text) + 400


def _sorted(value: Any, is_properties: bool = False) -> Any:
    if isinstance(value, list):
        return [_sorted(item) for item in value]
    if not isinstance(value, dict):
        return value
    if is_properties:
        return {name: _sorted(schema) for name, schema in value.items()}
    return {key: _sorted(value[key], key == "properties") for key in sorted(value)}

"""How the store's commands show snapshots and content."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from hropedb import Snapshot
from hropedb.cli.output import print_json, print_table, printable
from hropedb.cli.quick import token_lines

_ITEMS = {"text": "character", "bytes": "byte", "tokens": "token"}
_FIELDS = "id doc parents kind fingerprint length size_bytes time author message meta"


def short(snapshot_id: str | None) -> str:
    return (snapshot_id or "")[:12]


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def subject(message: str | None) -> str:
    return (message or "").strip().partition("\n")[0].rstrip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def describe(snapshot: Snapshot) -> dict[str, Any]:
    return {field: getattr(snapshot, field) for field in _FIELDS.split()}


def as_bytes(content: str | bytes | list[int]) -> bytes:
    if isinstance(content, str):
        return content.encode()
    return content if isinstance(content, bytes) else token_lines(content)


def as_json(content: str | bytes | list[int]) -> object:
    from base64 import b64encode

    return {"base64": b64encode(content).decode()} if isinstance(content, bytes) else content


def print_head(snapshot: Snapshot, ref: str, json: bool) -> None:
    """Where a write has left a branch or tag."""
    if json:
        print_json(describe(snapshot))
    else:
        length = counted(snapshot.length, _ITEMS[snapshot.kind])
        print(printable(f"{snapshot.doc} ({ref}) is at {short(snapshot.id)}, with {length}"))


def print_snapshots(snapshots: Iterable[Snapshot], json: bool, with_doc: bool = False) -> None:
    if json:
        print_json(list(map(describe, snapshots)))
        return
    header = ["document", "snapshot", "time", "length", "author", "message"]
    rows = (
        [s.doc, short(s.id), local_time(s.time), s.length, s.author or "", subject(s.message)]
        for s in snapshots
    )
    first = 0 if with_doc else 1
    print_table(header[first:], (row[first:] for row in rows))

"""How the store's commands show snapshots and content."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

from hropedb import Database, Snapshot
from hropedb.cli.output import counted, print_json, print_table, say
from hropedb.cli.times import local_time
from hropedb.rope.content import Unit, decode, whole_items

_ITEMS = {"text": "character", "bytes": "byte", "tokens": "token"}
_FIELDS = "id doc parents kind fingerprint length size_bytes time author message meta"


def short(snapshot_id: str | None) -> str:
    return (snapshot_id or "")[:12]


def subject(message: str | None) -> str:
    return (message or "").strip().partition("\n")[0].rstrip()


def describe(snapshot: Snapshot) -> dict[str, Any]:
    return {field: getattr(snapshot, field) for field in _FIELDS.split()}


def _token_lines(tokens: Iterable[int]) -> bytes:
    """Tokens are shown one a line, so that tools for lines work on them."""
    return b"".join([b"%d\n" % token for token in tokens])


def as_bytes(content: str | bytes | list[int]) -> bytes:
    if isinstance(content, str):
        return content.encode()
    return content if isinstance(content, bytes) else _token_lines(content)


def as_json(content: str | bytes | list[int]) -> object:
    from base64 import b64encode

    return {"base64": b64encode(content).decode()} if isinstance(content, bytes) else content


def print_content(
    snapshot: Snapshot, start: int, stop: int | None, unit: Unit | None, raw: bool
) -> None:
    with closing(snapshot.stream(start, stop, unit=unit)) as chunks:
        if raw or snapshot.kind != "tokens":
            sys.stdout.buffer.writelines(chunks)
            return
        pending = b""
        for chunk in chunks:
            whole = whole_items(pending := pending + chunk, "tokens")
            sys.stdout.buffer.write(_token_lines(decode(pending[:whole], "tokens")))
            pending = pending[whole:]


def print_head(snapshot: Snapshot, ref: str, json: bool) -> None:
    """Where a write has left a branch or tag."""
    if json:
        print_json(describe(snapshot))
    else:
        length = counted(snapshot.length, _ITEMS[snapshot.kind])
        say(f"{snapshot.doc} ({ref}) is at {short(snapshot.id)}, with {length}")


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


def print_refs(db: Database, doc: str, names: Sequence[str], title: str, json: bool) -> None:
    heads = {name: db.checkout(doc, name) for name in names}
    if json:
        print_json([{"name": name, "snapshot": describe(head)} for name, head in heads.items()])
        return
    print_table(
        [title, "snapshot", "time", "length", "message"],
        (
            [name, short(head.id), local_time(head.time), head.length, subject(head.message)]
            for name, head in heads.items()
        ),
    )

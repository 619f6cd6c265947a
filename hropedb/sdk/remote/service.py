"""The `Service`, over HTTP. Arguments that a URL or JSON would change are checked here first."""

import json
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import fields
from typing import Any, TypeVar
from urllib.parse import quote

import msgpack

from hropedb.errors import InvalidInputError, UnavailableError
from hropedb.protocol import wire
from hropedb.protocol.checks import check_count, check_label, check_name, check_ref_name
from hropedb.protocol.operations import Operation, Write
from hropedb.protocol.service import (
    At,
    DocInfo,
    GcReport,
    Match,
    Page,
    Problem,
    Query,
    Retention,
    Sorted,
    Stats,
    Stream,
    VerifyReport,
)
from hropedb.protocol.times import encode_time
from hropedb.protocol.wire import Json
from hropedb.protocol.wire_operations import encode_operation
from hropedb.rope.content import Edit, Flat
from hropedb.rope.tree import RopeTree
from hropedb.sdk.remote.attachments import Attachments
from hropedb.sdk.remote.delta import rewrite
from hropedb.sdk.remote.transport import Transport, doc_path
from hropedb.storage.records import Move, Record, Ref
from hropedb.sync.peer import Peer
from hropedb.versioning.commit import check_operations
from hropedb.versioning.retention import check_rule

T = TypeVar("T")


def _known(cls: Any, given: Json) -> Any:
    """A newer server may say more."""
    names = getattr(cls, "_fields", None) or [field.name for field in fields(cls)]
    return cls(**{name: given[name] for name in names})


class RemoteService:
    def __init__(self, url: str, *, token: str | None = None, timeout: float = 60.0) -> None:
        self.transport = Transport(url, token, timeout)
        self._call = self.transport.call

    def commit(
        self, operations: Sequence[Operation], key: str | None = None
    ) -> list[Record | None]:
        """Always with a key, so that a try whose answer was lost does not land twice."""
        check_operations(operations)
        key = key or os.urandom(16).hex()
        if len(operations) == 1 and isinstance(write := operations[0], Write):
            record = rewrite(self.sync_peer, write, key)
            if record:
                return [record]
        attachments = Attachments()
        batch = {"operations": [encode_operation(op, attachments.attach) for op in operations]}
        headers = {"idempotency-key": quote(key)}
        if attachments.contents:
            head, headers["content-type"] = wire.dumps(batch), wire.PIECES
            answer = self._call(
                "POST", "/v1/batch", body=lambda: attachments.body(head), headers=headers
            )
        else:
            answer = self._call("POST", "/v1/batch", data=batch, headers=headers)
        return [found and wire.decode_record(found) for found in answer["snapshots"]]

    def _about(self, route: str, at: At, **query: object) -> tuple[str, Json]:
        place = wire.encode_at(at)
        return doc_path(route, place.pop("doc")), place | query

    def resolve(self, at: At) -> Record:
        return wire.decode_record(self._call("GET", *self._about("snapshots", at)))

    def read(self, at: At, start: int, stop: int | None, unit: str | None) -> tuple[Record, bytes]:
        def attempt() -> tuple[Record, bytes]:
            opened = self._open(at, start, stop, unit)
            return opened.record, b"".join(opened.chunks)

        return self.transport.retrying(attempt)

    def stream(self, at: At, start: int, stop: int | None, unit: str | None) -> Stream:
        return self.transport.retrying(lambda: self._open(at, start, stop, unit))

    def _open(self, at: At, start: int, stop: int | None, unit: str | None) -> Stream:
        target = self._about("docs", at, start=start or None, stop=stop, unit=unit)
        response = self.transport.open("GET", *target, headers={"accept": wire.PIECES})
        if response.headers.get("content-type") != wire.PIECES:
            response.close()
            raise UnavailableError(f"{self.transport.url} is not a hropedb server")
        chunks = _unpack(self.transport.pieces(response))
        head = next(chunks)
        return Stream(wire.decode_record(head["snapshot"]), head["size_bytes"], chunks)

    def measure(self, at: At, unit: str | None) -> int:
        return int(self._call("GET", *self._about("lengths", at, unit=unit))["length"])

    def _compare(self, path: str, a: At, b: At, unit: str | None) -> Any:
        pair = {"a": wire.encode_at(a), "b": wire.encode_at(b), "unit": unit}
        return self._call("POST", path, data=pair)

    def lcp(self, a: At, b: At, unit: str | None) -> int:
        return int(self._compare("/v1/lcp", a, b, unit)["length"])

    def diff(self, a: At, b: At, unit: str | None) -> list[Edit]:
        edits = self._compare("/v1/diff", a, b, unit)["edits"]
        return [Edit(e["offset"], e["delete"], wire.decode_value(e["insert"])) for e in edits]

    def match(self, content: "Flat | RopeTree | At", prefix: str) -> Match | None:
        asked: Json = {"prefix": check_label(prefix, "the prefix")}
        if isinstance(content, At):
            asked["like"] = wire.encode_at(content)
        else:
            asked["content"] = wire.encode_content(content)
        found = self._call("POST", "/v1/match", data=asked)["match"]
        return _known(Match, found) if found else None

    def sort(self, ats: Sequence[At], block_size: int) -> Sorted:
        check_count(block_size, "block_size", 1)
        asked = {"heads": list(map(wire.encode_at, ats)), "block_size": block_size}
        found = self._call("POST", "/v1/prefix-tree", data=asked)
        records = list(map(wire.decode_record, found["snapshots"]))
        return Sorted(records, found["order"], found["shared"], found["prefixes"])

    def ref(self, doc: str, name: str) -> Ref:
        found = self._call("GET", doc_path("refs", doc), {"name": check_ref_name(name)})
        return wire.decode_ref(found["items"][0])

    def _page(
        self, decode: Callable[[Json], T], path: str, query: Json, cursor: str | None, limit: int
    ) -> Page[T]:
        if cursor is not None and not isinstance(cursor, str):
            check_label(cursor, "the cursor")
        found = self._call("GET", path, query | {"cursor": cursor, "limit": limit})
        return Page(list(map(decode, found["items"])), found["cursor"])

    def docs(self, prefix: str, cursor: str | None, limit: int) -> Page[DocInfo]:
        query = {"prefix": check_label(prefix, "the prefix")}
        return self._page(lambda doc: _known(DocInfo, doc), "/v1/docs", query, cursor, limit)

    def heads(
        self, prefix: str, ref: str, as_of_us: int | None, cursor: str | None, limit: int
    ) -> Page[Record]:
        query = {
            "prefix": check_label(prefix, "the prefix"),
            "at": check_name(ref, "the ref"),
            "as_of": encode_time(as_of_us),
        }
        return self._page(wire.decode_record, "/v1/heads", query, cursor, limit)

    def refs(self, doc: str, cursor: str | None, limit: int) -> Page[Ref]:
        return self._page(wire.decode_ref, doc_path("refs", doc), {}, cursor, limit)

    def log(self, at: At, cursor: str | None, limit: int) -> Page[Record]:
        return self._page(wire.decode_record, *self._about("log", at), cursor, limit)

    def moves(self, doc: str, ref: str, cursor: str | None, limit: int) -> Page[Move]:
        query = {"branch": check_ref_name(ref)}
        return self._page(wire.decode_move, doc_path("moves", doc), query, cursor, limit)

    def changes(self, prefix: str, after: int | None, limit: int) -> tuple[list[Move], int]:
        query = {"prefix": check_label(prefix, "the prefix"), "after": after, "limit": limit}
        found = self._call("GET", "/v1/changes", query)
        return list(map(wire.decode_move, found["items"])), found["position"]

    def search(self, query: Query, cursor: str | None, limit: int) -> Page[Record]:
        asked = {
            "doc": None if query.doc is None else check_name(query.doc),
            "prefix": check_label(query.prefix, "the prefix"),
            "author": None if query.author is None else check_label(query.author, "the author"),
            "since": encode_time(query.since_us),
            "until": encode_time(query.until_us),
            "meta": query.meta,
        }
        found = self._call("POST", "/v1/searches", data=asked | {"cursor": cursor, "limit": limit})
        return Page(list(map(wire.decode_record, found["items"])), found["cursor"])

    def sync_peer(self) -> Peer:
        from hropedb.sync.wire import MEDIA_TYPE, distant_peer

        def exchange(call: str, request: bytes) -> bytes:
            asked = "POST", "/v1/sync", {"call": call}, request, {"content-type": MEDIA_TYPE}
            return self.transport.retrying(lambda: self.transport.read(self.transport.open(*asked)))

        return distant_peer(exchange)

    def retention(self) -> dict[str, Retention]:
        return dict(map(wire.decode_rule, self._call("GET", "/v1/retention")["rules"]))

    def set_retention(self, prefix: str, rule: Retention) -> None:
        check_rule(prefix, rule)
        self._call("PUT", "/v1/retention", data=wire.encode_rule(prefix, rule))

    def stats(self, prefix: str) -> Stats:
        query = {"prefix": check_label(prefix, "the prefix")}
        stats: Stats = _known(Stats, self._call("GET", "/v1/stats", query, is_upkeep=True))
        return stats

    def verify(self) -> VerifyReport:
        found = self._call("POST", "/v1/verify", is_upkeep=True)
        problems = [
            Problem(problem["description"], [(s["doc"], s["id"]) for s in problem["snapshots"]])
            for problem in found["problems"]
        ]
        return VerifyReport(found["snapshots"], found["nodes"], problems)

    def gc(self, dry_run: bool) -> GcReport:
        found = self._call("POST", "/v1/gc", {"dry_run": dry_run}, is_upkeep=True)
        report: GcReport = _known(GcReport, found)
        return report

    def compact(self) -> None:
        self._call("POST", "/v1/compact", is_upkeep=True)

    def backup(self, folder: str) -> None:
        raise InvalidInputError(
            "backup does not work over HTTP: run it on the server's own folder, which is safe "
            "while it serves, or pull the documents into a local store"
        )

    def close(self) -> None:
        self.transport.close()


def _unpack(received: Iterator[bytes]) -> Generator[Any, None, None]:
    """The head of a checkout, and then its content. A problem may stand in place of the rest."""
    unpacker, has_head, is_whole = msgpack.Unpacker(read_size=4096), False, False
    with closing(received):  # type: ignore[type-var]
        for data in received:
            unpacker.feed(data)
            for value in unpacker:
                if value is None:
                    is_whole = True
                elif isinstance(value, bytes):
                    yield value
                elif has_head:
                    raise wire.decode_error(value) or UnavailableError(value)
                else:
                    has_head = True
                    yield json.loads(value)
    if not is_whole:
        raise UnavailableError("the server's answer was cut short")

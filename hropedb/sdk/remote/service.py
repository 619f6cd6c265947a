"""The `Service`, over HTTP."""

import json
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from typing import Any
from urllib.parse import quote

import msgpack

from hropedb.errors import InvalidInputError, UnavailableError
from hropedb.protocol import codec, wire
from hropedb.protocol.checks import check_ref_name
from hropedb.protocol.codec import CallCodec, bind, record_codec
from hropedb.protocol.operations import Operation, Write
from hropedb.protocol.service import (
    ROUTES,
    At,
    Page,
    Retention,
    Stream,
)
from hropedb.protocol.wire import Json
from hropedb.sdk.remote.attachments import Attachments
from hropedb.sdk.remote.delta import rewrite
from hropedb.sdk.remote.transport import Transport, doc_path
from hropedb.storage.records import Record, Ref
from hropedb.sync.peer import Peer
from hropedb.versioning.commit import check_operations
from hropedb.versioning.retention import check_rule


@cache
def _codec_of(call: str) -> CallCodec:
    return CallCodec(ROUTES[call][0])


class RemoteService:
    """A call with a `@route` needs no method here."""

    def __init__(self, url: str, *, token: str | None = None, timeout: float = 60.0) -> None:
        self.transport = Transport(url, token, timeout)
        self._call = self.transport.call

    def __getattr__(self, name: str) -> Any:
        if name not in ROUTES:
            raise AttributeError(name)
        return partial(self._request, _codec_of(name))

    def _request(self, calls: CallCodec, /, *arguments: Any, **named: Any) -> Any:
        route = calls.route
        path, given = route.path, calls.arguments.encode(bind(route.call, arguments, named))
        if "{doc}" in path:
            path = path.format(doc=quote(given.pop("doc")))
        query, body = (None, given or None) if route.has_body else (given, None)
        answer = self._call(route.method, path, query, body, is_upkeep=route.is_upkeep)
        return calls.decode_result(answer)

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
        batch = {
            "operations": [codec.encode_operation(attachments.attach(op)) for op in operations]
        }
        headers = {"idempotency-key": quote(key)}
        if attachments.contents:
            head, headers["content-type"] = wire.dumps(batch), wire.PIECES
            answer = self._call(
                "POST", "/v1/batch", body=lambda: attachments.body(head), headers=headers
            )
        else:
            answer = self._call("POST", "/v1/batch", data=batch, headers=headers)
        return [found and codec.decode(Record, found) for found in answer["snapshots"]]

    def read(self, at: At, start: int, stop: int | None, unit: str | None) -> tuple[Record, bytes]:
        def attempt() -> tuple[Record, bytes]:
            opened = self._open(at, start, stop, unit)
            return opened.record, b"".join(opened.chunks)

        return self.transport.retrying(attempt)

    def stream(
        self, at: At, start: int, stop: int | None, unit: str | None, path: str | None = None
    ) -> Stream:
        return self.transport.retrying(lambda: self._open(at, start, stop, unit, path))

    def _open(
        self, at: At, start: int, stop: int | None, unit: str | None, file: str | None = None
    ) -> Stream:
        query = record_codec(At, True).encode(at) | {
            "start": start or None,
            "stop": stop,
            "unit": unit,
            "path": file,
        }
        path = doc_path("docs", query.pop("doc"))
        response = self.transport.open("GET", path, query, headers={"accept": wire.PIECES})
        if response.headers.get("content-type") != wire.PIECES:
            response.close()
            raise UnavailableError(f"{self.transport.url} is not a hropedb server")
        chunks = _unpack(self.transport.pieces(response))
        head = next(chunks)
        return Stream(codec.decode(Record, head["snapshot"]), head["size_bytes"], chunks)

    def ref(self, doc: str, name: str) -> Ref:
        return self._refs(doc, {"name": check_ref_name(name)}).items[0]

    def refs(
        self, doc: str, cursor: str | None, limit: int, is_tag: bool | None = None
    ) -> Page[Ref]:
        route = "refs" if is_tag is None else "tags" if is_tag else "branches"
        return self._refs(doc, {"cursor": cursor, "limit": limit}, route)

    def _refs(self, doc: str, query: Json, route: str = "refs") -> Page[Ref]:
        page: Page[Ref] = codec.decode(Page[Ref], self._call("GET", doc_path(route, doc), query))
        return page

    def sync_peer(self) -> Peer:
        from hropedb.sync.wire import MEDIA_TYPE, remote_peer

        def exchange(call: str, request: bytes) -> bytes:
            asked = "POST", "/v1/sync", {"call": call}, request, {"content-type": MEDIA_TYPE}
            return self.transport.retrying(lambda: self.transport.read(self.transport.open(*asked)))

        return remote_peer(exchange)

    def retention(self) -> dict[str, Retention]:
        return dict(map(wire.decode_rule, self._call("GET", "/v1/retention")["rules"]))

    def set_retention(self, prefix: str, rule: Retention) -> None:
        check_rule(prefix, rule)
        self._call("PUT", "/v1/retention", data=wire.encode_rule(prefix, rule))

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

"""The protocol as bytes: msgpack under zstd, checked against the annotations of `Peer`."""

import io
from collections.abc import Callable
from functools import cache, partial
from types import GenericAlias, SimpleNamespace
from typing import Any, cast, get_type_hints

import msgpack
import zstandard
from pydantic import TypeAdapter, ValidationError

from hropedb import limits
from hropedb.errors import InvalidInputError
from hropedb.sync.peer import Peer

VERSION = 1
MEDIA_TYPE = "application/vnd.hropedb.sync"

CALLS = frozenset(name for name in vars(Peer) if not name.startswith("_"))

_MAX_ITEMS = 200_000


@cache
def _adapters(call: str) -> tuple[TypeAdapter[Any], TypeAdapter[Any]]:
    if call not in CALLS:
        raise InvalidInputError(f"version {VERSION} of the sync protocol has no call {call!r:.40}")
    hints = get_type_hints(getattr(Peer, call))
    result = hints.pop("return")
    arguments: Any = GenericAlias(tuple, tuple(hints.values()))
    return TypeAdapter(arguments), TypeAdapter(result)


def encode(value: object) -> bytes:
    return bytes([VERSION]) + zstandard.ZstdCompressor(3).compress(msgpack.packb(value))


def answer(peer: Peer, call: str, request: bytes) -> bytes:
    arguments = _decode(_adapters(call)[0], request)
    return encode(getattr(peer, call)(*arguments))


def remote_peer(exchange: Callable[[str, bytes], bytes]) -> Peer:
    """`exchange` takes a call and its request to `answer`, wherever that is."""

    def send(call: str, *arguments: object) -> Any:
        return _decode(_adapters(call)[1], exchange(call, encode(arguments)))

    return cast(Peer, SimpleNamespace(**{call: partial(send, call) for call in CALLS}))


def _decode(adapter: TypeAdapter[Any], message: bytes) -> Any:
    if message[:1] != bytes([VERSION]):
        theirs = f"version {message[0]}" if message else "no version"
        raise InvalidInputError(
            f"one side speaks version {VERSION} of the sync protocol, and the other {theirs}: "
            "use the same release of hropedb on both"
        )
    limit, left = limits.SYNC_MESSAGE_BYTES, _MAX_ITEMS

    def count(items: list[Any]) -> list[Any]:
        """A byte can stand for a list, which takes a hundred times that in memory."""
        nonlocal left
        if (left := left - 1 - len(items)) < 0:
            raise ValueError
        return items

    try:
        decompressor = zstandard.ZstdDecompressor(max_window_size=limit.most)
        with decompressor.stream_reader(io.BytesIO(message[1:])) as reader:
            packed = reader.read(limit.most + 1)
        if len(packed) > limit.most:
            raise limit.error()
        value = msgpack.unpackb(
            packed, list_hook=count, max_array_len=limits.SYNC_ITEMS.most, max_map_len=0
        )
        return adapter.validate_python(value)
    except (zstandard.ZstdError, msgpack.UnpackException, ValidationError, ValueError) as error:
        if "exceeds max_array_len" in str(error):
            raise limits.SYNC_ITEMS.error() from None
        raise InvalidInputError("a message of the sync protocol is malformed") from None

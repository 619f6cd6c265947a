"""What a caller sent, and the bytes that go on to the engine. No network."""

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pydantic_core import to_json

from hropedb.errors import InvalidInputError
from hropedb.gateway.replicas import Replica, Step
from hropedb.storage.records import now_us
from hropedb.traffic.request import Json

if TYPE_CHECKING:
    from hropedb.sdk.database import Database


@dataclass
class Incoming:
    """A caller's request. `route` is its path below `/v1`, such as `/messages`, percent-encoded.

    `tenant` is the prefix of its token, and `db` reaches what that token may. `body` is `content`
    parsed. The gateway sets both to None when it is done with them, so that a long stream does not
    keep them in memory.
    """

    method: str
    route: str
    query: str
    headers: Mapping[str, str]
    tenant: str
    db: "Database"
    content: bytes | None = None
    body: Json | None = None
    began: float = field(default_factory=time.monotonic)
    time_us: int = field(default_factory=now_us)


@dataclass
class Outgoing:
    """A request as it leaves."""

    method: str
    route: str
    query: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    content: bytes | None = None
    salt: str | None = None
    """For `content`, which then has none of its own."""
    path: Sequence[Step] = ()
    replica: Replica | None = None
    """The only one that can serve it."""
    forwards_key: bool = False
    is_recorded: bool = False


def tenant_salt(tenant: str, given: object) -> str:
    """A `cache_salt` that no caller of another tenant can get, whatever salt it gives."""
    return hashlib.sha256(b"cache_salt" + json.dumps([tenant, given]).encode()).hexdigest()


def with_salt(content: bytes, salt: str) -> bytes:
    """The JSON object `content`, with `cache_salt` as one more member and no other byte changed."""
    start = content.index(b"{") + 1
    is_empty = b'"' not in content
    member = b'{"cache_salt":"%b"%b' % (salt.encode(), b"" if is_empty else b",")
    return member + memoryview(content)[start:]


def serialise(body: Json) -> bytes:
    """Compact JSON, with the keys in their order. NaN is an `InvalidInputError`."""
    with suppress(ValueError):
        content = to_json(body)  # in a quarter of the time that `json` takes
        if content == to_json(body, inf_nan_mode="null"):
            return content
    try:
        text = json.dumps(body, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"the body is not JSON: {error}") from error
    return text.encode(errors="backslashreplace")  # JSON's own escape, for half a surrogate pair

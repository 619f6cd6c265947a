"""Small values that the gateway's workers share, each with a time after which gc drops it.

Erasing does not reach them, so they hold hashes and positions, and no user's text or name.
"""

from functools import partial
from typing import Any

from hropedb.storage import paging
from hropedb.storage.backend import KEY_LOCK, Backend, Reader, Space, Writer
from hropedb.storage.records import now_us, pack, unpack


def lock_name(key: bytes) -> str:
    """What a write locks to have `key` to itself."""
    return KEY_LOCK + key.hex()


def get(reader: Reader, key: bytes) -> Any:
    """The value, or None if there is none or it has expired."""
    return _live(reader.value(Space.EXPIRING, key))


def put(writer: Writer, key: bytes, value: object, life_seconds: float) -> None:
    """`value` is anything but None that msgpack can hold. `key` has at most 256 bytes."""
    writer.set_value(Space.EXPIRING, key, pack((now_us() + int(life_seconds * 1e6), value)))


def _live(stored: bytes | None) -> Any:
    expires_us, value = (0, None) if stored is None else unpack(stored, "an expiring value")
    return value if expires_us > now_us() else None


def drop_expired(backend: Backend) -> None:
    def drop(writer: Writer, keys: list[bytes]) -> None:
        for key in keys:
            if get(writer, key) is None:
                writer.set_value(Space.EXPIRING, key, None)

    for page in paging.values(backend.read, Space.EXPIRING):
        if keys := [key for key, stored in page if _live(stored) is None]:
            backend.write(partial(drop, keys=keys), list(map(lock_name, keys)))

"""Bearer tokens. The store holds only their SHA-256, which is enough for 256 random bits."""

import secrets
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from hropedb.errors import AccessError, InvalidInputError, NotFoundError
from hropedb.protocol.checks import check_line, check_name, check_ref_name
from hropedb.protocol.declarations import Right
from hropedb.storage import paging
from hropedb.storage.backend import Backend, Reader, Space, Writer
from hropedb.storage.records import now_us, pack, unpack
from hropedb.versioning.labels import FORMAT as FORMAT_OF_LABELS

RIGHTS: tuple[Right, ...] = ("read", "write", "admin")
_LOCK = "\x01tokens"
_LOWEST_RATE, _HIGHEST_RATE = 0.001, 1_000_000


class Token(NamedTuple):
    """`prefix` covers the document of that name and all below it, and "" covers every one."""

    id: str
    name: str
    rights: Right
    prefix: str
    created_us: int = 0
    is_revoked: bool = False
    labels: Sequence[str] = ()
    """The labels that it may move, protected or not, whatever its other rights."""
    max_rate: float | None = None
    """Requests a second, for each server."""

    def covers(self, doc: str) -> bool:
        return not self.prefix or doc == self.prefix or doc.startswith(self.prefix + "/")

    def require(self, right: Right, doc: str | None = None) -> None:
        if RIGHTS.index(self.rights) < RIGHTS.index(right):
            raise AccessError(f"this needs {right} rights, and the token has {self.rights} rights")
        if doc is not None and not self.covers(doc):
            raise self.outside(doc)

    def require_everywhere(self, right: Right) -> None:
        self.require(right)
        if self.prefix:
            raise AccessError("this is about the whole store, and needs a token with no prefix")

    def outside(self, name: str) -> AccessError:
        return AccessError(f"{name!r:.200} is outside the token's prefix {self.prefix!r}")


ANYONE = Token("", "", "admin", "")
"""The caller of a server that asks for no token."""


def digest(secret: str) -> bytes:
    return sha256(secret.encode()).digest()


def find(reader: Reader, key: bytes) -> Token | None:
    value = reader.value(Space.TOKENS, key)
    return None if value is None else Token(*unpack(value, "a token"))


def _by_key(reader: Reader) -> dict[bytes, Token]:
    pages = paging.values(paging.within(reader), Space.TOKENS)
    return {key: Token(*unpack(value, "a token")) for page in pages for key, value in page}


def live(reader: Reader) -> list[Token]:
    tokens = (token for token in _by_key(reader).values() if not token.is_revoked)
    return sorted(tokens, key=lambda token: token.created_us)


def were_ever_made(reader: Reader) -> bool:
    return bool(reader.values(Space.TOKENS, b"", 1))


def _save(writer: Writer, key: bytes, token: Token) -> None:
    """If it can be, in the form that release 1 reads."""
    if is_newer := bool(token.labels or token.max_rate):
        writer.require_format(FORMAT_OF_LABELS)
    writer.set_value(Space.TOKENS, key, pack(token if is_newer else token[:-2]))


def _check_rate(max_rate: float | None) -> float | None:
    if max_rate is not None and not _LOWEST_RATE <= max_rate <= _HIGHEST_RATE:
        raise InvalidInputError(
            f"a rate is from {_LOWEST_RATE} to {_HIGHEST_RATE:,} requests a second, not {max_rate}"
        )
    return max_rate


def create(
    backend: Backend,
    rights: str,
    prefix: str = "",
    name: str = "",
    labels: Sequence[str] = (),
    max_rate: float | None = None,
) -> tuple[Token, str]:
    """Returns the secret too, which can't be had again."""
    if rights not in RIGHTS:
        raise InvalidInputError(f"the rights are read, write or admin, not {rights!r}")
    if prefix:
        prefix = check_name(prefix.removesuffix("/"), "the prefix")
    secret = f"hrope_{secrets.token_urlsafe(32)}"
    key = digest(secret)
    token = Token(key.hex()[:16], check_line(name, "the name"), rights, prefix, now_us())
    token = token._replace(
        labels=sorted(set(map(check_ref_name, labels))), max_rate=_check_rate(max_rate)
    )
    backend.write(lambda writer: _save(writer, key, token))
    return token, secret


def revoke(backend: Backend, id_or_secret: str) -> Token:
    """The record stays, so that revoking a store's last token does not open it to anyone."""
    return _change(backend, id_or_secret, is_revoked=True)


def set_rate(backend: Backend, id_or_secret: str, max_rate: float | None) -> Token:
    return _change(backend, id_or_secret, max_rate=_check_rate(max_rate))


def _change(backend: Backend, id_or_secret: str, **changes: Any) -> Token:
    hashed = digest(check_line(id_or_secret, "the token"))

    def work(writer: Writer) -> Token:
        for key, token in _by_key(writer).items():
            if not token.is_revoked and (token.id == id_or_secret or key == hashed):
                _save(writer, key, changed := token._replace(**changes))
                return changed
        raise NotFoundError("there is no such token")

    return backend.write(work, [_LOCK])

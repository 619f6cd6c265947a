"""Bearer tokens. The store holds only their SHA-256, which is enough for 256 random bits."""

import secrets
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from hropedb.errors import AccessError, InvalidInputError, NotFoundError
from hropedb.protocol.checks import check_line, check_name, check_ref_name
from hropedb.protocol.declarations import Right
from hropedb.storage import paging
from hropedb.storage.backend import Backend, Reader, Space, Writer
from hropedb.storage.records import now_us, pack, unpack
from hropedb.versioning.labels import FORMAT as FORMAT_OF_LABELS

RIGHTS: tuple[Right, ...] = ("read", "write", "admin")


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

    def stored(self) -> bytes:
        """With no labels, as release 1 reads it."""
        return pack(self if self.labels else self[:-1])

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


def create(
    backend: Backend, rights: str, prefix: str = "", name: str = "", labels: Sequence[str] = ()
) -> tuple[Token, str]:
    """Returns the secret too, which can't be had again."""
    if rights not in RIGHTS:
        raise InvalidInputError(f"the rights are read, write or admin, not {rights!r}")
    if prefix:
        prefix = check_name(prefix.removesuffix("/"), "the prefix")
    secret = f"hrope_{secrets.token_urlsafe(32)}"
    key = digest(secret)
    token = Token(key.hex()[:16], check_line(name, "the name"), rights, prefix, now_us())
    token = token._replace(labels=sorted(set(map(check_ref_name, labels))))

    def work(writer: Writer) -> None:
        if labels:
            writer.require_format(FORMAT_OF_LABELS)
        writer.set_value(Space.TOKENS, key, token.stored())

    backend.write(work)
    return token, secret


def revoke(backend: Backend, id_or_secret: str) -> Token:
    """The record stays, so that revoking a store's last token does not open it to anyone."""
    hashed = digest(check_line(id_or_secret, "the token"))

    def work(writer: Writer) -> Token:
        for key, token in _by_key(writer).items():
            if not token.is_revoked and (token.id == id_or_secret or key == hashed):
                writer.set_value(Space.TOKENS, key, token._replace(is_revoked=True).stored())
                return token
        raise NotFoundError("there is no such token")

    return backend.write(work)

"""The text of chunks, from a mapping or from a store, each named by its fingerprint."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from hropedb.errors import InvalidInputError, NotFoundError
from hropedb.limits import PROMPT_CHARACTERS
from hropedb.rope.value import Rope

if TYPE_CHECKING:
    from hropedb.sdk.database import Database


class Text(NamedTuple):
    """Equal text has one fingerprint, whatever its id and wherever it came from."""

    fingerprint: str
    text: str
    snapshot: str | None = None


def given_text(text: str) -> Text:
    return Text(Rope(text).fingerprint, text)


def stored_text(db: "Database", doc: str, at: str | None, spent: int = 0) -> Text:
    """Refuses, unread, a document too long for a prompt that has `spent` characters already."""
    snapshot = db.checkout(doc, at or "main")
    if snapshot.kind != "text":
        raise InvalidInputError(f"the document {doc!r} holds {snapshot.kind}, and a chunk is text")
    PROMPT_CHARACTERS.check(spent + snapshot.length)
    return Text(snapshot.fingerprint, snapshot.read(), snapshot.id)


class ChunkReader:
    """Reads each chunk once. In a store, a chunk's id is its document's name.

    `snapshots` says which version of a document to read; the others are read at `main`.
    """

    def __init__(
        self, source: "Mapping[Any, Any] | Database", snapshots: Mapping[str, str] | None = None
    ) -> None:
        if snapshots and isinstance(source, Mapping):
            raise InvalidInputError("snapshots are for chunks in a store, and these are in a file")
        self._source, self._versions = source, snapshots or {}
        self._read: dict[Hashable, Text] = {}

    def __getitem__(self, id: Hashable) -> Text:
        if id not in self._read:
            if isinstance(self._source, Mapping):
                self._read[id] = given_text(_text_in(self._source, id))
            else:
                self._read[id] = stored_text(self._source, str(id), self._versions.get(str(id)))
        return self._read[id]

    @property
    def snapshots(self) -> dict[str, str]:
        return {str(id): text.snapshot for id, text in self._read.items() if text.snapshot}


def _text_in(chunks: Mapping[Any, Any], id: Hashable) -> str:
    if id not in chunks:
        raise NotFoundError(f"there is no chunk {id!r}")
    chunk = chunks[id]
    text = chunk.get("text") if isinstance(chunk, Mapping) else getattr(chunk, "text", chunk)
    if not isinstance(text, str):
        raise InvalidInputError(f"the chunk {id!r} has no text")
    return text

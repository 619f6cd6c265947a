"""A set of documents, given by the start of their names."""

from typing import NamedTuple

from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import check_line, check_name
from hropedb.storage.backend import Reader
from hropedb.storage.records import Document


class Scope(NamedTuple):
    """The names that begin with `prefix`, and `also_doc`, which is that prefix less its last slash.

    That is how `team1` and all below it can be had without `team10`.
    """

    prefix: str
    also_doc: str = ""

    @staticmethod
    def of_segments(prefix: str) -> "Scope":
        """`a/b/` is all below `a/b`, and `a/b` is that document too."""
        if not check_line(prefix, "the prefix").strip("/"):
            raise InvalidInputError("the prefix is empty, and so would take in every document")
        name = check_name(prefix.removesuffix("/"), "the prefix")
        return Scope(name + "/", "" if prefix.endswith("/") else name)

    def covers(self, name: str) -> bool:
        return name.startswith(self.prefix) or name == self.also_doc

    def documents(self, reader: Reader, after: str, limit: int) -> list[Document]:
        """By name, deleted ones too."""
        own = reader.document(self.also_doc) if self.also_doc > after else None
        below = reader.documents(self.prefix, after, limit)
        return [own, *below][:limit] if own else below

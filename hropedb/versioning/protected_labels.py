"""Which label names are protected under which prefixes, and who may then use such a name."""

from hropedb import limits
from hropedb.errors import AccessError
from hropedb.protocol.checks import check_line, check_ref_name
from hropedb.protocol.operations import Caller
from hropedb.storage import paging
from hropedb.storage.backend import Reader, Space, Writer
from hropedb.storage.records import pack, unpack
from hropedb.versioning import labels
from hropedb.versioning.document_rows import ref_key

LOCK = "\x01protected labels"


def _prefixes(reader: Reader, name: str) -> list[str]:
    row = reader.value(Space.PROTECTED_LABELS, ref_key(name))
    return unpack(row, "a protected label")[1] if row else []


def load(reader: Reader) -> dict[str, list[str]]:
    """The prefixes under which each name is protected."""
    pages = paging.values(paging.within(reader), Space.PROTECTED_LABELS)
    return dict(sorted(unpack(row, "a protected label") for page in pages for _, row in page))


def protect(writer: Writer, name: str, prefix: str, is_protected: bool) -> None:
    others = set(_prefixes(writer, check_ref_name(name))) - {check_line(prefix, "the prefix")}
    prefixes = sorted(others | {prefix} if is_protected else others)
    limits.PREFIXES_PER_PROTECTED_LABEL.check(len(prefixes))
    if is_protected:
        writer.require_format(labels.FORMAT)
    row = pack((name, prefixes)) if prefixes else None
    writer.set_value(Space.PROTECTED_LABELS, ref_key(name), row)


def require_right(reader: Reader, caller: Caller | None, doc: str, name: str) -> None:
    """Call it before moving a label, and before making any ref: one could take a label's place."""
    if caller is None or caller.is_admin or name in caller.labels:
        return
    if doc.startswith(tuple(_prefixes(reader, name))):
        raise AccessError(
            f"{name!r} of {doc!r} is a protected label: it needs a token with admin rights, or one "
            f"made with --label {name}"
        )

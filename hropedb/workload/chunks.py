"""Reads chunks: JSON Lines (a BEIR corpus too), JSON, and CSV or TSV."""

from collections.abc import Collection, Container, Mapping
from typing import Any, NamedTuple

from hropedb.workload import fields, tables
from hropedb.workload.fields import FieldError, by_plain_name, pick
from hropedb.workload.json_records import json_records
from hropedb.workload.source import Location, Source

_ID = ("chunkid", "id", *fields.CHUNK_ID)
_BYTES_PER_TOKEN = 4


class Chunk(NamedTuple):
    """It has a text, a count of tokens, or both."""

    id: str
    text: str | None
    tokens: int | None

    @property
    def weight(self) -> int:
        """The count of tokens, or else an estimate: one for each four bytes of the text."""
        if self.tokens is not None:
            return self.tokens
        return -(-len((self.text or "").encode(errors="replace")) // _BYTES_PER_TOKEN)


def read_chunks(path: Location, wanted: Container[str] | None = None) -> dict[str, Chunk]:
    """Reads a file, or standard input for "-". Given `wanted` ids, it keeps no others."""
    source = Source(path, tables=True)
    chunks: dict[str, Chunk] = {}
    for line, row in _json_rows(source) if source.is_json else _table_rows(source):
        try:
            chunk = _chunk(row)
        except FieldError as error:
            raise source.error(line, error) from None
        if (wanted is None or chunk.id in wanted) and chunks.setdefault(chunk.id, chunk) != chunk:
            raise source.error(line, f"chunk {chunk.id!r:.200} came before, with other content")
    return chunks


def _chunk(row: Mapping[str, Any]) -> Chunk:
    name = fields.identifier("the chunk's id", pick(row, _ID))
    text = fields.text("the text", pick(row, fields.TEXT))
    if title := fields.text("the title", row.get("title")):
        text = f"{title}\n{text}" if text else title
    tokens = pick(row, fields.TOKENS)
    if tokens is not None:
        tokens = len(tokens) if isinstance(tokens, list) else fields.count("tokens", tokens)
    elif text is None:
        raise FieldError(f'chunk {name!r:.200} needs "text" or "tokens"')
    return Chunk(name, text, tokens)


def _has_columns(names: Collection[str]) -> bool:
    return any(name in names for name in _ID) and any(
        name in names for name in (*fields.TEXT, *fields.TOKENS)
    )


def _is_chunk(value: Any) -> bool:
    """As against a collection of chunks."""
    if not isinstance(value, dict):
        return False
    named = by_plain_name(value)
    return "chunks" not in named and any(
        name in named for name in ("id", *fields.TEXT, *fields.TOKENS)
    )


def _json_rows(source: Source) -> tables.Rows:
    for line, key, value in json_records(
        source, _is_chunk, lambda key, _: fields.plain(key or "") == "chunks"
    ):
        if isinstance(value, dict):
            row = by_plain_name(value)
        elif key is not None:
            row = {"text" if isinstance(value, str) else "tokens": value}
        else:
            raise source.error(line, f"a chunk must be an object, not {value!r:.60}")
        yield line, row if key is None else row | {_ID[0]: key}


def _table_rows(source: Source) -> tables.Rows:
    if not source.peek(1):
        return iter(())
    rows = tables.rows_under_header(source, _has_columns)
    if rows is None:
        raise source.error(1, "expected JSON, or a header that names id, and text or tokens")
    return rows

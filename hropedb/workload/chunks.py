"""Reads chunks: JSON Lines (a BEIR corpus too), JSON, CSV, TSV or Parquet."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from hropedb.workload import fields
from hropedb.workload.fields import FieldError, by_plain_name, pick, plain
from hropedb.workload.headerless import collection_layout
from hropedb.workload.numbers import read_numbers
from hropedb.workload.options import ReadOptions
from hropedb.workload.records import Records, Shape, frame_rows
from hropedb.workload.source import Location, Source

_ID = ("chunkid", "id", "docno", *fields.CHUNK_ID[1:])
_WRAPPERS = ("chunks", "data", "documents", "docs", "passages", "corpus", "items", "rows")
_BYTES_PER_TOKEN = 4

Key = tuple[str, ...]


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


class Corpus(NamedTuple):
    """`description` names the file's format and the columns that were used."""

    chunks: dict[str, Chunk]
    description: str


class _Row(NamedTuple):
    text: str | None
    tokens: Any  # as the file spells it
    line: int


def read_chunks(path: Location, wanted: Collection[str] | None = None) -> dict[str, Chunk]:
    """The chunks of `read_corpus`, with no options."""
    return read_corpus(path, wanted, ReadOptions()).chunks


def read_corpus(
    path: Location, wanted: Collection[str] | None, options: ReadOptions, id_hint: str = ""
) -> Corpus:
    """Reads a file, or standard input for "-". Given `wanted` ids, it holds no other chunks.

    Of several columns of ids, the one that has all that are wanted is used. If several do, the
    one named `id_hint` is, and failing that it raises `InvalidInputError`, as for a bad record.
    """
    flag = "--chunks-encoding (or --encoding, for every file)"
    with closing(Source(path, options.encoding, tables=True, flag=flag)) as source:
        records = Records(source, _shape(options), options)
        found: dict[Key, dict[str, list[_Row]]] = {}
        counts: dict[Any, int] = {}
        used: dict[str, str] = {}
        for line, row in _rows(records):
            try:
                ids = _ids(row, options)
                content = _content(row, next(iter(ids.values())), options, line, used)
            except FieldError as error:
                raise source.error(line, error) from None
            if content.tokens is not None:
                counts.setdefault(content.tokens, line)
            for key, id in ids.items():
                by_id = found.setdefault(key, {})
                if wanted is None or id in wanted:
                    by_id.setdefault(id, []).append(content)
        numbers = read_numbers(source, "tokens", counts, records.delimiter, whole=True)
    key = _choose_id(records, found, wanted, id_hint)
    chunks: dict[str, Chunk] = {}
    for id, rows in found.get(key, {}).items():
        for text, tokens, line in rows:
            chunk = Chunk(id, text, None if tokens is None else int(numbers[tokens]))
            if chunks.setdefault(id, chunk) != chunk:
                cause = f"chunk {id!r:.200} came before, with other content"
                advice = "; to join columns into an id, give --column id=A+B" * (len(found) > 2)
                raise source.error(line, cause + advice)
    names = key or (used.get("id", "id"),)
    roles = {"id": "+".join(map(records.spelled, names))}
    roles |= {role: records.spelled(name) for role, name in used.items() if role != "id"}
    return Corpus(chunks, ", ".join([records.format, *(f"{r}={n}" for r, n in roles.items())]))


def _ids(row: Mapping[str, Any], options: ReadOptions) -> dict[Key, str]:
    """The row's id under each candidate column. The key () is for the likeliest of each row."""
    if chosen := options.chosen("id"):
        return {chosen: fields.joined_id("the chunk's id", map(row.get, chosen))}
    ids: dict[Key, str] = {(): fields.identifier("the chunk's id", pick(row, _ID))}
    for name in row.keys() & _ID:
        is_filled = type(row[name]) in (str, int, float) and str(row[name]).strip()
        if is_filled and name not in fields.ID_OR_TEXT:
            ids[name,] = fields.identifier("the chunk's id", row[name])
    return ids


def _content(
    row: Mapping[str, Any], id: str, options: ReadOptions, line: int, used: dict[str, str]
) -> _Row:
    def take(role: str, usual: Collection[str]) -> Any:
        name = next((n for n in options.names(role, usual) if row.get(n) is not None), None)
        if name is None:
            return None
        used.setdefault(role, name)
        return row[name]

    take("id", _ID)
    tokens, text = take("tokens", fields.TOKENS), take("text", fields.TEXT)
    if text is None and options.chosen("text") is None:
        others = [name for name in fields.ID_OR_TEXT if row.get(name) not in (None, id)]
        others = [name for name in others if name != used["id"]]
        if others and (tokens is None or fields.is_prose([row[others[0]]])):
            text = take("text", others)
    text = fields.titled(row.get("title"), text)
    if tokens is None and text is None:
        raise FieldError(f'chunk {id!r:.200} needs "text" or "tokens"')
    if isinstance(tokens, dict | bool):
        raise FieldError(f"tokens must be a number, not {tokens!r:.60}")
    return _Row(text, len(tokens) if isinstance(tokens, list) else tokens, line)


def _choose_id(
    records: Records,
    found: Mapping[Key, Mapping[str, list[_Row]]],
    wanted: Collection[str] | None,
    hint: str,
) -> Key:
    likeliest = next(iter(found), ())
    if not wanted or likeliest:
        return likeliest
    readings = {
        key: {id: rows[0].text or rows[0].tokens for id, rows in by_id.items()}
        for key, by_id in found.items()
        if len(by_id) == len(wanted)
        and all(row[:2] == rows[0][:2] for rows in by_id.values() for row in rows)
    }
    if all(reading == next(iter(readings.values())) for reading in readings.values()):
        return next(iter(readings), ()) if len(found[()]) < len(wanted) else ()
    if (hint,) in readings and hint not in fields.ID_OR_TEXT:
        return (hint,)
    choices = sorted(key for key in readings if key)
    raise records.ambiguity("several columns have the ids that the requests name", "id", choices)


def _rows(records: Records) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, key, value in records:
        if isinstance(value, dict):
            row = records.named(value)
            if isinstance(inner := row.get("source"), dict):  # an Elasticsearch dump
                row = records.named(inner) | row
        elif key is not None:
            row = {"text" if isinstance(value, str) else "tokens": value}
        else:
            raise records.source.error(line, f"a chunk must be an object, not {value!r:.60}")
        if key is not None:
            row = {name: row[name] for name in row if name not in _ID or name in fields.ID_OR_TEXT}
            row["id"] = key
        yield line, row


def _shape(options: ReadOptions) -> Shape:
    ids = options.names("id", _ID)
    content = (*options.names("text", fields.TEXT), *options.names("tokens", fields.TOKENS))

    def is_header(names: Collection[str]) -> bool:
        id_names = [name for name in ids if name in names]
        has_other_text = any(name in fields.ID_OR_TEXT for name in id_names[1:])
        return bool(id_names) and (has_other_text or any(name in names for name in content))

    def is_chunk(value: Any) -> bool:
        if not isinstance(value, dict):
            return False
        named = by_plain_name(value)
        return frame_rows(value) is not None or (
            "chunks" not in named and any(name in named for name in ("id", *content))
        )

    def holds_chunks(key: str | None, value: Any) -> bool:
        members = [*value.values()] if isinstance(value, dict) else value
        if not isinstance(members, list) or plain(key or "") == "chunks":
            return isinstance(members, list)
        if isinstance(value, dict) and (plain(key or "") not in _WRAPPERS or is_chunk(value)):
            return False
        return bool(members) and (isinstance(value, dict) or is_chunk(members[0]))

    expected = "JSON, or a header that names id, and text or tokens"
    return Shape(is_chunk, holds_chunks, is_header, collection_layout, expected)

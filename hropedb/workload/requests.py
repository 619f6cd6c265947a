"""Reads requests, from a record for each request or a row for each hit."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from hashlib import sha256
from itertools import chain
from math import inf
from sys import intern
from typing import Any, NamedTuple

from hropedb.errors import InvalidInputError, LimitError
from hropedb.limits import CHUNKS_PER_REQUEST, REQUESTS_PER_PLAN
from hropedb.workload import fields
from hropedb.workload.cell_lists import parse_list, separator_of
from hropedb.workload.chunks import Chunk
from hropedb.workload.fields import FieldError, identifier, pick
from hropedb.workload.headerless import run_layout
from hropedb.workload.hits import Group, Hits
from hropedb.workload.json_records import Record
from hropedb.workload.numbers import read_numbers
from hropedb.workload.options import ReadOptions
from hropedb.workload.records import Records, Shape
from hropedb.workload.request_lists import (
    find_lists,
    holds_requests,
    is_hit,
    is_request,
    listed_hits,
)
from hropedb.workload.runs import check_one_run
from hropedb.workload.source import Location, Source


class Request(NamedTuple):
    """`chunks` are ids, most relevant first. `origin` is FILE:LINE.

    Where each chunk has a line of its own, `lines` has their numbers.
    """

    id: str
    chunks: tuple[str, ...]
    question: str = ""
    origin: str = ""
    lines: tuple[int, ...] = ()


class Log(NamedTuple):
    """`chunks` are those whose text or count of tokens came with a request.

    `description` names the file's format and the columns that were used, and `chunk_column` is
    the plain name of the one that held the chunks' ids.
    """

    requests: list[Request]
    chunks: dict[str, Chunk]
    description: str
    chunk_column: str


class _Asked(NamedTuple):
    """A request whose chunks are still rows in a table of hits, or were a bare list of ids."""

    id: str
    question: str
    line: int
    rows: Group
    ids: Sequence[str] = ()


def read_requests(path: Location, k: int | None = None) -> list[Request]:
    """The requests of `read_log`, with no options."""
    return read_log(path, k, ReadOptions()).requests


def read_log(path: Location, k: int | None, options: ReadOptions, keeps_ids: bool = False) -> Log:
    """Reads a file, or standard input for "-", and keeps the first `k` distinct chunks of each.

    A text with no id is its own id. Where one id comes with several texts, the later ones get ids
    of their own, unless `keeps_ids`, which is for looking the chunks up elsewhere.

    Raises `InvalidInputError` for a bad record, with its line, and for a file with two readings.
    """
    if k is not None and k < 1:
        raise InvalidInputError(f"k must be at least 1, not {k}")
    with closing(Source(path, options.encoding, tables=True)) as source:
        records = Records(source, _shape(options), options)
        hits, unread = Hits(records), iter(records)
        first = next(unread, None)
        every = chain([first] if first else [], unread)
        is_listed = not (
            first and isinstance(first.value, dict) and is_hit(records.named(first.value), options)
        )
        if is_listed and records.delimiter and not _has_lists(records.columns, options):
            is_listed = not is_hit(dict.fromkeys(records.columns), options) or bool(
                first and find_lists(first.value, options)
            )
        asked = _from_lists(every, hits) if is_listed else _from_rows(every, hits)
    texts = hits.texts()
    ids = hits.chunk_ids(is_listed, has_text=not keeps_ids and all(t is not None for t in texts))
    order = hits.order([each.rows for each in asked], is_listed)
    if not is_listed:
        check_one_run(hits, {each.id: each.rows for each in asked}, ids)
    inline = _Inline(hits, ids, texts, keeps_ids)
    requests = []
    for id, question, line, rows, listed in asked:
        rows = sorted((row for row in rows if is_listed or inline.is_filled(row, order)), key=order)
        if not is_listed and rows and _is_ranked(order(rows[0])) != _is_ranked(order(rows[-1])):
            raise source.error(hits.lines[rows[-1]], "the rank or score is missing")
        lines = dict.fromkeys(listed, line)
        for row, chunk in zip(rows, hits.convert(inline.chunk_id, rows), strict=True):
            lines.setdefault(chunk, hits.lines[row])
        kept, origin = tuple(map(intern, lines))[:k], source.origin(line)
        if len(kept) > CHUNKS_PER_REQUEST.most:
            raise LimitError(f"{origin}: {CHUNKS_PER_REQUEST.error(len(kept))}; set k")
        own_lines = () if is_listed else tuple(lines.values())[:k]
        requests.append(Request(id, kept, question, origin, own_lines))
    roles = (f"{role}={'+'.join(map(records.spelled, n))}" for role, n in hits.used.items() if n)
    column = "".join(hits.used["chunk"])
    return Log(requests, inline.chunks, ", ".join([records.format, *roles]), column)


def require_chunks(requests: Iterable[Request], known: Container[str], source: str) -> None:
    """Raises for the first chunk id that isn't `known`. `source` says where it was looked for."""
    for request in requests:
        for position, chunk in enumerate(request.chunks):
            if chunk not in known:
                origin = request.origin or f"request {request.id!r}"
                if request.lines:
                    origin = f"{origin.rpartition(':')[0]}:{request.lines[position]}"
                raise InvalidInputError(f"{origin}: chunk {chunk!r:.200} is not in {source}")


def _is_ranked(key: tuple[float, ...]) -> bool:
    return min(key, default=inf) < inf


def _has_lists(names: Collection[str], options: ReadOptions) -> bool:
    lists = options.names("chunk", fields.CHUNK_LISTS | fields.OTHER_LISTS)
    return any(name in names and name in fields.LISTS for name in lists)


def _shape(options: ReadOptions) -> Shape:
    def is_header(names: Collection[str]) -> bool:
        has_owner = any(name in names for name in (*fields.REQUEST_ID, *fields.QUESTION, "input"))
        has_vague = has_owner and any(name in names for name in fields.VAGUE_LISTS)
        return has_vague or _has_lists(names, options) or is_hit(dict.fromkeys(names), options)

    return Shape(
        partial(is_request, options=options),
        partial(holds_requests, options=options),
        is_header,
        run_layout,
        "JSON, a TREC run, or a header that names query, chunk, and rank or score",
    )


def _from_rows(records: Iterable[Record], hits: Hits) -> list[_Asked]:
    source = hits.records.source
    for line, _, value in records:
        if not isinstance(value, dict):
            raise source.error(line, f"expected an object, and found {value!r:.60}")
        hits.add(line, hits.records.named(value))
    groups = hits.requests()
    REQUESTS_PER_PLAN.check(len(groups))
    # PyTerrier keeps the query as it was asked in query_0, and rewrites the other.
    names = hits.present(hits.options.names("question", ("query0", *fields.QUESTION)))
    hits.used["question"], questions = tuple(names[:1]), hits.column(names)

    def ask(row: int) -> str:
        return fields.text("the question", questions[row]) or ""

    return [
        _Asked(id, next(filter(None, hits.convert(ask, rows[:1])), ""), hits.lines[rows[0]], rows)
        for id, rows in groups.items()
    ]


def _from_lists(records: Iterable[Record], hits: Hits) -> list[_Asked]:
    asked: list[_Asked] = []
    for index, (record, lists) in enumerate(_with_lists(records, hits.records)):
        try:
            asked.append(_ask(index, record, lists, hits))
        except FieldError as error:
            raise hits.records.source.error(record.line, error) from None
        REQUESTS_PER_PLAN.check(len(asked))
    return asked


def _with_lists(every: Iterable[Record], records: Records) -> Iterator[tuple[Record, Any]]:
    """Each record, by plain names, and its lists, with any that are cells of a table parsed."""
    options = records.options
    if not records.delimiter:
        for line, key, value in every:
            if isinstance(value, dict) and (key is None or is_request(value, options)):
                named = records.named(value)
                yield Record(line, key, named), find_lists(named, options)
            else:
                yield Record(line, key, {}), {"chunks": value}
        return
    rows = [(record, find_lists(record.value, options)) for record in every]
    separators: dict[str, str | None] = {}
    for record, cells in rows:
        try:
            for name in cells.keys() - separators.keys():
                is_text = fields.LISTS.get(name) == "text"
                separators[name] = None if is_text else separator_of(c.get(name) for _, c in rows)
            lists = {name: parse_list(cell, separators[name]) for name, cell in cells.items()}
        except FieldError as error:
            raise records.source.error(record.line, error) from None
        yield record, lists or {"chunks": []}


def _ask(index: int, record: Record, lists: Mapping[str, Any], hits: Hits) -> _Asked:
    named, options = record.value, hits.options
    question = pick(named, options.names("question", fields.QUESTION))
    if isinstance(question, dict):  # RankLLM
        inner = hits.records.named(question)
        named, question = inner | named, pick(inner, ("text", *fields.QUESTION))
    if question is None and options.chosen("question") is None:
        question = named["input"] if isinstance(named.get("input"), str) else None
    if chosen := options.chosen("request"):
        id = fields.joined_id("the request's id", map(named.get, chosen))
    else:
        given = pick(named, fields.REQUEST_ID) if record.key is None else record.key
        id = identifier("the request's id", index if given is None else given)
    question = fields.text("the question", question) or ""
    hits.used.setdefault("list", tuple(lists)[:1])
    ids: Any = lists.get("chunks")
    if len(lists) == 1 and not options.columns and _are_bare_ids(ids):
        hits.has_bare_ids |= bool(ids)
        return _Asked(id, question, record.line, [], [identifier("a chunk id", c) for c in ids])
    rows = [hits.add(record.line, hit) for hit in listed_hits(lists, hits.records)]
    return _Asked(id, question, record.line, rows)


def _are_bare_ids(chunks: Any) -> bool:
    return isinstance(chunks, list) and all(
        type(chunk) is int or (type(chunk) is str and chunk.isascii() and " " not in chunk)
        for chunk in chunks
    )


class _Inline:
    """Gathers the chunks whose content came with the requests."""

    def __init__(
        self, hits: Hits, ids: Sequence[Any], texts: Sequence[str | None], keeps_ids: bool
    ) -> None:
        self.chunks: dict[str, Chunk] = {}
        self._ids, self._texts, self._keeps_ids = ids, texts, keeps_ids
        # A count with no text beside it may be the request's, so it is left alone.
        self._tokens = hits.column(fields.TOKENS[:-1] if any(texts) else ())
        lines = {n: line for n, line in zip(self._tokens, hits.lines, strict=True) if n is not None}
        records = hits.records
        self._counts = read_numbers(records.source, "tokens", lines, records.delimiter, whole=True)

    def is_filled(self, row: int, order: Any) -> bool:
        """A row with no chunk, rank or score stands for a request that retrieved nothing."""
        return self._ids[row] is not None or bool(self._texts[row]) or _is_ranked(order(row))

    def chunk_id(self, row: int) -> str:
        id, text = self._ids[row], self._texts[row]
        if text is None:
            return id or identifier("the chunk id", id)
        id = id or text.strip() or "#"
        count = self._counts.get(self._tokens[row])
        tokens = None if count is None else int(count)
        if self.chunks.setdefault(id, Chunk(id, text, tokens)).text != text and not self._keeps_ids:
            id = f"{id}#{sha256(text.encode(errors='replace')).hexdigest()[:12]}"
            self.chunks.setdefault(id, Chunk(id, text, tokens))
        return str(id)

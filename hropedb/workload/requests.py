"""Reads requests: JSON Lines, JSON, TREC runs, and CSV or TSV with a row for each hit."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from math import inf
from sys import intern
from typing import Any, NamedTuple

from hropedb.errors import InvalidInputError, LimitError
from hropedb.limits import CHUNKS_PER_REQUEST, REQUESTS_PER_PLAN
from hropedb.workload import fields, tables
from hropedb.workload.fields import FieldError, by_plain_name, identifier, pick
from hropedb.workload.json_records import Record, json_records
from hropedb.workload.source import Location, Source

# Beside a "query", a bare "id" is likelier to number the rows.
_HIT_OWNER = (*fields.REQUEST_ID[1:], "query", "id", *fields.QUESTION)
_TREC_COLUMNS = ("id", "", "chunk", "rank", "score", "")
_UNRANKED = (inf, inf)


class Request(NamedTuple):
    """`chunks` are ids, most relevant first. `origin` is FILE:LINE.

    Where each chunk has a line of its own, `lines` has their numbers.
    """

    id: str
    chunks: tuple[str, ...]
    question: str = ""
    origin: str = ""
    lines: tuple[int, ...] = ()


class _Hit(NamedTuple):
    order: tuple[float, float]  # rank, and the score negated
    chunk: str
    line: int


def read_requests(path: Location, k: int | None = None) -> list[Request]:
    """Reads a file, or standard input for "-", and keeps the first `k` distinct chunks of each."""
    if k is not None and k < 1:
        raise InvalidInputError(f"k must be at least 1, not {k}")
    source = Source(path, tables=True)
    requests: list[Request] = []
    for request in _from_json(source) if source.is_json else _from_table(source):
        kept = tuple(map(intern, dict.fromkeys(request.chunks)))[:k]
        if len(kept) > CHUNKS_PER_REQUEST.most:
            raise LimitError(f"{request.origin}: {CHUNKS_PER_REQUEST.error(len(kept))}; set k")
        lines = tuple(request.lines[request.chunks.index(c)] for c in kept) if request.lines else ()
        requests.append(Request(request.id, kept, request.question, request.origin, lines))
        REQUESTS_PER_PLAN.check(len(requests))
    return requests


def require_chunks(requests: Iterable[Request], known: Container[str], source: str) -> None:
    """Raises for the first chunk id that isn't `known`. `source` says where it was looked for."""
    for request in requests:
        for position, chunk in enumerate(request.chunks):
            if chunk not in known:
                origin = request.origin or f"request {request.id!r}"
                if request.lines:
                    origin = f"{origin.rpartition(':')[0]}:{request.lines[position]}"
                raise InvalidInputError(f"{origin}: chunk {chunk!r:.200} is not in {source}")


def _is_request(value: Any) -> bool:
    """As against a collection of requests."""
    if isinstance(value, dict):
        names = by_plain_name(value)
        return "requests" not in names and any(
            name in names for name in (*fields.CHUNK_LIST, *fields.REQUEST_ID, *fields.QUESTION)
        )
    return isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)


def _from_json(source: Source) -> Iterator[Request]:
    if source.head.strip() == b"[]":
        return
    records = json_records(
        source, _is_request, lambda key, _: fields.plain(key or "") == "requests"
    )
    for index, record in enumerate(records):
        if index == 0 and isinstance(record.value, dict) and _is_hit(by_plain_name(record.value)):
            yield from _gather(source, _json_hits(source, record, records))
            return
        try:
            yield _request(index, record, source.origin(record.line))
        except FieldError as error:
            raise source.error(record.line, error) from None


def _request(index: int, record: Record, origin: str) -> Request:
    name, chunks, question = record.key, record.value, None
    if isinstance(chunks, dict) and (name is None or _is_request(chunks)):
        named = by_plain_name(chunks)
        name = pick(named, fields.REQUEST_ID) if name is None else name
        chunks = pick(named, fields.CHUNK_LIST)
        question = fields.text("the question", pick(named, fields.QUESTION))
    name = identifier("the request's id", index if name is None else name)
    return Request(name, _chunk_ids(chunks), question or "", origin)


def _chunk_ids(chunks: object) -> tuple[str, ...]:
    """From a list of ids, a list of hits, or a map from ids to scores."""
    if isinstance(chunks, dict):
        chunks = [{"id": chunk, "score": score} for chunk, score in chunks.items()]
    if not isinstance(chunks, list):
        found = "is missing" if chunks is None else f"is {chunks!r:.60}"
        raise FieldError(f'a request needs "chunks", a list of ids, which here {found}')
    if chunks and all(isinstance(chunk, dict) for chunk in chunks):
        hits = [_hit(by_plain_name(chunk), ("id", *fields.CHUNK_ID), 0) for chunk in chunks]
        return tuple(hit.chunk for hit in _ranked(hits))
    return tuple(identifier("a chunk id", chunk) for chunk in chunks)


def _is_hit(names: Collection[str]) -> bool:
    """Whether these are the fields of a row that pairs one request with one chunk."""
    return (
        any(name in names for name in fields.CHUNK_ID)
        and any(name in names for name in (*fields.REQUEST_ID, *fields.QUESTION))
        and not any(name in names for name in fields.CHUNK_LIST)
    )


def _hit(row: Mapping[str, Any], id_names: Sequence[str], line: int) -> _Hit:
    rank, score = pick(row, fields.RANK), pick(row, fields.SCORE)
    order = (
        inf if rank is None else fields.count("the rank", rank),
        inf if score is None else -fields.number("the score", score),
    )
    return _Hit(order, identifier("the chunk id", pick(row, id_names)), line)


def _ranked(hits: Iterable[_Hit]) -> list[_Hit]:
    return sorted(hits, key=lambda hit: hit.order)


def _json_hits(source: Source, first: Record, rest: Iterator[Record]) -> tables.Rows:
    yield first.line, by_plain_name(first.value)
    for line, _, value in rest:
        if not isinstance(value, dict):
            raise source.error(line, f"expected an object, and found {value!r:.60}")
        yield line, by_plain_name(value)


def _from_table(source: Source) -> Iterator[Request]:
    if not source.peek(1):
        return iter(())
    return _gather(source, tables.rows_under_header(source, _is_hit) or _headless_rows(source))


def _headless_rows(source: Source) -> tables.Rows:
    """A TREC run, or three columns: query, chunk, and rank (whole numbers) or score (others)."""
    sample = [line for line in source.peek(100) if not line.startswith("#")]
    for delimiter in " \t;,":
        rows = [tables.cells(line, delimiter) for line in sample]
        if rows and len(rows[0]) == len(_TREC_COLUMNS) and rows[0][3].isdigit():
            return tables.rows(source, delimiter, _TREC_COLUMNS)
    for delimiter in "\t;, ":
        rows = [tables.cells(line, delimiter) for line in sample]
        if rows and len(rows[0]) == 3 and rows[0][2].lstrip("-")[:1].isdigit():
            whole = all(row[2].isdigit() for row in rows if len(row) == 3)
            if not whole or any(row[2:] in (["0"], ["1"]) for row in rows):
                return tables.rows(source, delimiter, ("id", "chunk", "rank" if whole else "score"))
    raise source.error(
        1, "expected JSON, a TREC run, or a header that names query, chunk, and rank or score"
    )


def _gather(source: Source, rows: tables.Rows) -> Iterator[Request]:
    """Groups hits by request, in order of first appearance. A row with no chunk adds none."""
    found: dict[str, tuple[str, int, list[_Hit]]] = {}
    for line, row in rows:
        try:
            name = identifier("the query", pick(row, _HIT_OWNER))
            question = fields.text("the question", pick(row, fields.QUESTION)) or ""
            hits = found.setdefault(name, (question, line, []))[2]
            if pick(row, (*fields.CHUNK_ID, *fields.RANK, *fields.SCORE)) is not None:
                hits.append(_hit(row, fields.CHUNK_ID, line))
        except FieldError as error:
            raise source.error(line, error) from None
    for name, (question, line, hits) in found.items():
        hits = _ranked(hits)
        if hits and hits[0].order != _UNRANKED == hits[-1].order:
            raise source.error(hits[-1].line, "the rank or score is missing")
        chunks, lines = tuple(hit.chunk for hit in hits), tuple(hit.line for hit in hits)
        yield Request(name, chunks, question, source.origin(line), lines)

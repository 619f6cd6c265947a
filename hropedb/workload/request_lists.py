"""Records that are each one request, with a list of what it retrieved."""

from collections.abc import Mapping
from typing import Any

from hropedb.workload import fields
from hropedb.workload.cell_lists import is_list
from hropedb.workload.fields import FieldError, by_plain_name, plain
from hropedb.workload.options import ReadOptions
from hropedb.workload.records import Records, frame_rows

_WRAPPERS = (
    *("requests", "data", "results", "items", "records", "rows"),
    *("queries", "questions", "samples", "examples", "responses", "run"),
)
_NAMES = (*fields.REQUEST_ID, *fields.QUESTION)
# Where Elasticsearch, RankLLM, LlamaIndex, LangChain and vector stores nest a hit's fields.
_NESTED = ("source", "doc", "document", "node", "payload", "entity", "properties", "content")
_IDS = ("id", *fields.CHUNK_ID)
_ORDER = (*fields.RANK, *fields.SCORE, *fields.DISTANCE)
# These tools put a list in its final order, and leave the scores of an earlier stage in it.
_IN_ORDER = ("candidates", "ctxs", "matches")


def is_hit(row: Mapping[str, Any], options: ReadOptions) -> bool:
    """Whether a record, by plain names, pairs one request with one chunk."""
    if chosen := options.chosen("chunk"):
        is_plural = chosen[0] in fields.LISTS and chosen[0] not in fields.ID_OR_TEXT
        return chosen[0] in row and not is_plural and not _has_list(row, (*chosen, *fields.LISTS))
    owners = [name for name in options.names("request", (*_NAMES, "traceid")) if name in row]
    has_chunk = any(name in row for name in fields.CHUNK_ID) or (
        owners != ["id"]
        and any(name in row for name in _ORDER)
        and any(name in row for name in ("id", *fields.TEXT))
    )
    return (
        has_chunk
        and bool(owners)
        and not any(name in row for name in fields.CHUNK_LISTS)
        and not _has_list(row, (*fields.LISTS, *fields.CHUNK_ID))
    )


def _has_list(row: Mapping[str, Any], names: tuple[str, ...]) -> bool:
    return any(is_list(row.get(name)) for name in names)


def is_request(value: Any, options: ReadOptions) -> bool:
    """As against a collection of requests."""
    if not isinstance(value, dict):
        return isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)
    named = by_plain_name(value)
    if "requests" in named:
        return False
    lists = [name for name in options.names("chunk", fields.LISTS) if name in named]
    if frame_rows(value) is not None or any(name in fields.CHUNK_LISTS for name in lists):
        return True
    is_wrapper = any(holds_requests(key, member, options) for key, member in value.items())
    return not is_wrapper and bool(lists or named.keys() & _NAMES)


def holds_requests(key: str | None, value: Any, options: ReadOptions) -> bool:
    """Whether a member of an object is the collection of requests that the object wraps."""
    if not isinstance(value, dict | list):
        return False
    name = plain(key or "")
    if name == "requests" or (name in _WRAPPERS and name != "results" and not value):
        return True
    first = next(iter(value.values() if isinstance(value, dict) else value), None)
    if isinstance(value, dict):
        inner = value.items()
        return name in _WRAPPERS and (
            any(holds_requests(each, member, options) for each, member in inner)
            or (isinstance(first, dict | list) and not is_request(value, options))
        )
    if not isinstance(first, dict):
        is_pair = isinstance(first, list) and any(isinstance(item, float) for item in first)
        return name in _WRAPPERS and isinstance(first, list) and not is_pair
    named = by_plain_name(first)
    if any(isinstance(named.get(n), list | dict) for n in options.names("chunk", fields.LISTS)):
        return True
    return name in _WRAPPERS and is_hit(named, options) and bool(named.keys() & _NAMES[1:])


def find_lists(named: Mapping[str, Any], options: ReadOptions) -> dict[str, Any]:
    """The members of a request that may list its chunks, the likeliest first."""
    chosen = options.chosen("chunk")
    if chosen and named.get(chosen[0]) is not None:
        texts = [name for name in named if fields.LISTS.get(name) == "text"]
        names = (*chosen, *options.names("text", texts))
        return {name: named[name] for name in names if named.get(name) is not None}
    found = {n: named[n] for n in named if n in fields.LISTS and named[n] is not None}
    if len(found) > 1:
        found = {name: found[name] for name in fields.LISTS if name in found}
        found = {n: found[n] for n in found if n not in fields.VAGUE_LISTS} or found
    for name in options.chosen("text") or ():
        found |= {name: named[name]} if is_list(named.get(name)) else {}
    if not found:
        found = {name: named[name] for name in fields.CHUNK_ID if is_list(named.get(name))}
    output = named.get("output")
    if not found and isinstance(output, list) and output and isinstance(output[0], dict):
        return find_lists(by_plain_name(output[0]), options)  # KILT
    return found


def listed_hits(lists: Mapping[str, Any], records: Records) -> list[dict[str, Any]]:
    """A request's hits. Lists of one length, such as of ids and of texts, are read side by side."""
    lists = {n: lists[n] for n in lists if isinstance(lists[n], list | dict)} or lists
    if not lists:
        raise FieldError('a request needs "chunks", a list of ids, which here is missing')
    (first, hits), *others = ((name, _hits(name, lists[name], records)) for name in lists)
    for name, more in others:
        has_ids = bool(more) and not fields.is_prose(fields.pick(hit, _IDS) for hit in more)
        has_ids = has_ids and "text" not in more[0]
        is_settled = first == "chunks" and not fields.is_prose(hit.get("chunk") for hit in hits)
        if not more or (is_settled and has_ids):
            continue
        is_beside = len(more) == len(hits) and (hits[0].keys().isdisjoint(more[0]) or more == hits)
        if is_beside:
            hits = [beside | hit for hit, beside in zip(hits, more, strict=True)]
        elif first not in ("chunks", "chunkids"):
            problem = f"both {records.spelled(first)} and {records.spelled(name)} list chunks"
            raise records.ambiguity(problem, "chunk", [[first], [name]])
    return hits


def _hits(name: str, value: Any, records: Records) -> list[dict[str, Any]]:
    if isinstance(value, dict):
        if isinstance(inner := value.get("hits"), list):  # Elasticsearch, whatever it sorted by
            return [_without_scores(hit, records) for hit in _hits(name, inner, records)]
        if value and all(isinstance(column, list) for column in value.values()):
            rows = zip(*value.values(), strict=False)
            return _hits(name, [dict(zip(value, row, strict=True)) for row in rows], records)
        if all(isinstance(hit, dict) for hit in value.values()):
            return [_hit(hit, records) | {"id": id} for id, hit in value.items()]
        if fields.is_prose(value.values()):
            return [{"id": id, "text": text} for id, text in value.items()]
        return [{"id": id, "score": score} for id, score in value.items()]
    if not isinstance(value, list):
        raise FieldError(f'a request needs "chunks", a list of ids, which here is {value!r:.60}')
    if len(value) == 1 and isinstance(value[0], list) and not _is_scored(value[0]):
        value = value[0]  # Chroma answers for a batch of queries
    column = fields.LISTS.get(name, name)
    if name in records.options.names("text", ()) or name in records.options.names("chunk", ()):
        column = name
    hits = []
    if not all(isinstance(item, dict) for item in value):
        records.respell(column, like=name)
    for item in value:
        item = item[0] if _is_scored(item) else item
        if not isinstance(item, dict):
            fields.identifier("a chunk id", item if column != "text" or item != "" else "-")
        hits.append(_hit(item, records) if isinstance(item, dict) else {column: item})
    return [_without_scores(hit, records) for hit in hits] if name in _IN_ORDER else hits


def _is_scored(item: Any) -> bool:
    """Whether it is (chunk, score) or (chunk, rank, score)."""
    return isinstance(item, list | tuple) and len(item) in (2, 3) and isinstance(item[-1], float)


def _without_scores(hit: dict[str, Any], records: Records) -> dict[str, Any]:
    if records.options.chosen("score"):
        return hit
    return {name: value for name, value in hit.items() if name not in fields.SCORE}


def _hit(item: dict[str, Any], records: Records) -> dict[str, Any]:
    hit = records.named(item)
    chosen = [plain(name) for name in records.options.named]
    for name in (*_NESTED, "metadata"):
        if isinstance(hit.get(name), dict):
            inner = _hit(hit.pop(name), records)
            has_id = fields.pick(hit, _IDS) is not None
            lifted = (*fields.TEXT, "title", *chosen, *(() if has_id else _IDS))
            hit |= {n: inner[n] for n in lifted if n in inner and hit.get(n) is None}
    return hit

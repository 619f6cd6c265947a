"""The names that retrieval tools give their fields, and what ids and texts may look like."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

# Names are spelled as `plain` gives them. Each list is in order of preference.
REQUEST_ID = ("id", "requestid", "queryid", "questionid", "qid", "customid", "topic", "topicid")
QUESTION = ("question", "query", "querytext", "request", "prompt", "userinput", "questiontext")
PASSAGE_ID = ("passageid", "pid", "nodeid", "segmentid", "contextid")
DOCUMENT_ID = ("docid", "documentid", "corpusid", "docno", "wikipediaid")
ID_OR_TEXT = ("chunk", "doc", "document", "passage", "context")
CHUNK_ID = ("chunkid", *DOCUMENT_ID, *PASSAGE_ID, *ID_OR_TEXT)
TEXT = (
    *("text", "contents", "content", "pagecontent", "body"),
    *("passagetext", "chunktext", "doctext", "documenttext", "segment", "abstract"),
)
TOKENS = ("tokens", "tokencount", "ntokens", "numtokens", "weight")
RANK = ("rank", "position")
SCORE = ("score", "relevance", "similarity")
DISTANCE = ("distance", "dist")

# The lists that a request may hold, and what each member of one is.
CHUNK_LISTS = {
    **{"chunks": "chunk", "chunkids": "chunkid", "documents": "document"},
    **{"documentids": "documentid", "docs": "doc", "docids": "docid", "passages": "passage"},
}
OTHER_LISTS = {
    **dict.fromkeys(("retrievedcontextids", "contextids", "retrievedids"), "contextid"),
    **dict.fromkeys(("retrievedchunkids", "nodeids"), "chunkid"),
    **dict.fromkeys(("retrieveddocids", "retrieveddocumentids", "docnos"), "docid"),
    **dict.fromkeys(("passageids", "pids"), "passageid"),
    **dict.fromkeys(("retrievedcontexts", "contexts", "retrievalcontext"), "text"),
    **dict.fromkeys(("retrieveddocs", "retrieveddocuments", "sourcedocuments"), "document"),
    **dict.fromkeys(("retrievedchunks", "retrievedpassages", "retrieved"), "chunk"),
    **dict.fromkeys(("hits", "ctxs", "candidates", "matches", "sourcenodes"), "chunk"),
    **dict.fromkeys(("provenance", "retrievalresults", "searchresults"), "chunk"),
    "ids": "id",
}
VAGUE_LISTS = dict.fromkeys(("results", "context", "sources", "nodes", "points"), "chunk")
LISTS = CHUNK_LISTS | OTHER_LISTS | VAGUE_LISTS

_SENTENCE_END = re.compile(r"[^\W\d_][.!?][\"')”]?$|[。！？]")


class FieldError(Exception):
    """A record is malformed. Whoever catches this knows the file and the line."""


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """`Query ID`, `query_id` and `query-id` are one name."""
    return re.sub(r"[\W_]", "", name).casefold()


def by_plain_name(record: Mapping[str, Any]) -> dict[str, Any]:
    return {plain(str(name)): value for name, value in record.items()}


def pick(record: Mapping[str, Any], names: Sequence[str]) -> Any:
    """The value under the first of these plain names that has one, or None."""
    for name in names:
        if (value := record.get(name)) is not None:
            return value
    return None


def identifier(what: str, value: object) -> str:
    """Ids are strings, so that 7 in one file is "7" in another."""
    if isinstance(value, str) and (stripped := value.strip()):
        return stripped
    if isinstance(value, float) and math.isfinite(value):
        return str(int(value)) if value.is_integer() else repr(value)
    if type(value) is int:
        return str(value)
    if value is None or isinstance(value, str):
        raise FieldError(f"{what} is missing")
    raise FieldError(f"{what} must be a string or a number, not {value!r:.60}")


def joined_id(what: str, values: Iterable[object]) -> str:
    """An id made of several columns, such as `report.pdf#3`."""
    return "#".join(identifier(what, value) for value in values)


def text(what: str, value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if type(value) in (int, float):
        return str(value)
    raise FieldError(f"{what} must be a string, not {value!r:.60}")


def titled(title: object, body: object) -> str | None:
    """A title becomes the first line of its text."""
    heading, rest = text("the title", title), text("the text", body)
    return f"{heading}\n{rest}" if heading and rest else heading or rest


def is_prose(values: Iterable[object]) -> bool:
    """Whether most of these are sentences, and so no ids or file names."""
    votes = [isinstance(value, str) and _is_sentence(value[-300:].strip()) for value in values]
    return 2 * sum(votes) > len(votes)


def _is_sentence(value: str) -> bool:
    words = sum(word.isalpha() and len(word) > 1 for word in value.split())
    return words >= 8 or bool(_SENTENCE_END.search(value) and (words > 1 or "。" in value))

"""The names that fields go by, and what their values may look like."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

# Each list starts with the documented name, and is in order of preference.
REQUEST_ID = ("id", "requestid", "queryid", "questionid", "qid", "customid", "topic", "topicid")
QUESTION = ("question", "query", "querytext", "request", "prompt")
CHUNK_LIST = ("chunks", "chunkids", "documents", "documentids", "docs", "docids", "passages")
CHUNK_ID = (
    *("chunkid", "docid", "documentid", "corpusid", "passageid", "docno", "pid"),
    *("chunk", "doc", "document", "passage"),
)
RANK = ("rank", "position")
SCORE = ("score", "relevance", "similarity")
TEXT = ("text", "contents", "content", "pagecontent", "body")
TOKENS = ("tokens", "tokencount", "ntokens", "numtokens", "weight")

_GROUPED = re.compile(r"[-+−]?\d{1,3}([,.'’\s])\d{3}(?:\1\d{3})*(?!\1)[,.]\d+")


class FieldError(Exception):
    """A record is malformed. Whoever catches this knows the file and the line."""


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """`Query ID`, `query_id` and `query-id` are one name."""
    return re.sub(r"[\W_]", "", name).casefold()


def by_plain_name(record: Mapping[str, Any]) -> dict[str, Any]:
    return {plain(name): value for name, value in record.items()}


def pick(record: Mapping[str, Any], names: Sequence[str]) -> Any:
    """The value under the first of these plain names that has one, or None."""
    for name in names:
        if (value := record.get(name)) is not None:
            return value
    return None


def identifier(what: str, value: object) -> str:
    """Ids are strings, so that 7 in one file is "7" in another."""
    if isinstance(value, float) and math.isfinite(value):
        value = int(value) if value.is_integer() else repr(value)
    if isinstance(value, str) and value.strip():
        return value.strip()
    if type(value) is int:
        return str(value)
    if value is None or isinstance(value, str):
        raise FieldError(f"{what} is missing")
    raise FieldError(f"{what} must be a string or a number, not {value!r:.60}")


def text(what: str, value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if type(value) in (int, float):
        return str(value)
    raise FieldError(f"{what} must be a string, not {value!r:.60}")


def number(what: str, value: Any) -> float:
    """Takes a decimal comma as well as a point. Where both occur, the first groups thousands."""
    if isinstance(value, str) and (grouped := _GROUPED.fullmatch(value.strip())):
        value = value.replace(grouped[1], "")
    try:
        read = float(value.replace(",", ".").replace("−", "-") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        read = math.nan
    if math.isnan(read) or isinstance(value, bool):
        raise FieldError(f"{what} must be a number, not {value!r:.60}")
    return read


def count(what: str, value: object) -> int:
    """Takes thousands separators, since a count has no fraction for them to be mistaken for."""
    if isinstance(value, str) and re.fullmatch(r"\s*[1-9]\d{0,2}([,.'’\s]\d{3})+\s*", value):
        value = re.sub(r"\D", "", value)
    read = number(what, value)
    if read < 0 or not read.is_integer():
        raise FieldError(f"{what} must be a whole number from 0 up, not {value!r:.60}")
    return int(read)

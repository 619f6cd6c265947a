"""Reads gold answers: for each request's id, the answers that count as right."""

from collections.abc import Collection, Iterator
from contextlib import closing
from typing import Any

from hropedb.workload import fields
from hropedb.workload.cell_lists import is_list, parse_list
from hropedb.workload.fields import FieldError, by_plain_name, pick
from hropedb.workload.json_records import Record
from hropedb.workload.options import ReadOptions
from hropedb.workload.records import Records, Shape, frame_rows
from hropedb.workload.source import Location, Source

_ANSWERS = (
    *("goldanswers", "goldenanswers", "goldanswer", "gold", "groundtruths", "groundtruth"),
    *("references", "reference", "answers", "answer"),
)


def read_gold(path: Location, encoding: str | None = None) -> dict[str, list[str]]:
    """Reads records of `id` and `answers`, a map from ids to answers, or a file in SQuAD's form.

    A record with no id has its position for one, as a request does. An empty list is a question
    that has no answer. Raises `InvalidInputError` for a bad record, with its line.
    """
    shape = Shape(_is_record, _holds_records, _is_header, lambda _: None, "`id` and `answers`")
    gold: dict[str, list[str]] = {}
    with closing(Source(path, encoding, tables=True)) as source:
        records = Records(source, shape, ReadOptions(encoding))
        for position, record in enumerate(records):
            try:
                for name, given in _pairs(record, position):
                    if records.delimiter and isinstance(given, str) and is_list(given):
                        given = parse_list(given, None)
                    if given is not None:
                        answers = gold.setdefault(fields.identifier("the id", name), [])
                        answers += _texts(given) or [""]
            except FieldError as error:
                raise source.error(record.line, error) from None
        if not gold:
            raise records.error("no record has `answers`")
    return gold


def _is_record(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    names = (*_ANSWERS, *fields.REQUEST_ID, "paragraphs")
    return frame_rows(value) is not None or not by_plain_name(value).keys().isdisjoint(names)


def _holds_records(_: str | None, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and _is_record(value[0])


def _is_header(names: Collection[str]) -> bool:
    return any(name in names for name in _ANSWERS)


def _pairs(record: Record, position: int) -> Iterator[tuple[object, Any]]:
    if record.key is not None and not _is_record(record.value):
        yield record.key, record.value
        return
    if not isinstance(record.value, dict):
        raise FieldError(f"expected an object with `id` and `answers`, not {record.value!r:.60}")
    named = by_plain_name(record.value)
    if "paragraphs" in named and pick(named, _ANSWERS) is None:
        try:
            yield from ((q["id"], q["answers"]) for p in named["paragraphs"] for q in p["qas"])
        except (KeyError, TypeError):
            raise FieldError("each paragraph needs `qas`, each with `id` and `answers`") from None
        return
    name = pick(named, fields.REQUEST_ID) if record.key is None else record.key
    yield position if name is None else name, pick(named, _ANSWERS)


def _texts(given: Any) -> list[str]:
    """SQuAD has a list of objects with `text`, and Hugging Face one object with a list."""
    if isinstance(given, dict) and "text" in given:
        given = given["text"]
    listed = given if isinstance(given, list) else [given]
    texts = (each.get("text", each) if isinstance(each, dict) else each for each in listed)
    return [fields.text("an answer", each) or "" for each in texts]

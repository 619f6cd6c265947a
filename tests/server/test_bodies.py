"""A body is checked against the limits on what it may grow into, and a fault is named."""

import gzip
import json
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from hropedb import InvalidInputError, LimitError, limits
from hropedb.protocol.validation import parse_json, parse_msgpack, validate
from hropedb_server.routes.plans import PlanRequest
from hropedb_server.routes.writes import Batch
from tests.server.helpers import problem

MANY = 100_000
WIDE = {f"c{n}": n for n in range(MANY)}

texts = st.text('[]{},:"\\ aé\n', max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | texts,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(texts, inner, max_size=5),
)


def count(value):
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(1 + count(item) for item in items)


def edits(*given):
    return {"operations": [{"op": "edit", "doc": "a", "edits": list(given)}]}


@settings(max_examples=200)
@given(values.filter(count), st.sampled_from([None, 1]))
def test_values_are_counted_exactly_whatever_strings_hold(value, indent):
    text = json.dumps(value, indent=indent)
    with patch.object(limits, "BODY_VALUES", limits.Limit("body_values", count(value))):
        assert parse_json(text) == value
    fewer = limits.Limit("body_values", count(value) - 1)
    with patch.object(limits, "BODY_VALUES", fewer), pytest.raises(LimitError):
        parse_json(text)


@pytest.mark.parametrize("inmost", ["[]", "[1,2]", '{"[":"[["}'])
def test_depth_is_counted_exactly(inmost):
    assert parse_json("[0," * 63 + inmost + ",0]" * 63)
    with pytest.raises(LimitError, match="nesting_depth"):
        parse_json("[0," * 64 + inmost + ",0]" * 64)


def test_a_fault_far_into_json_is_placed_in_the_whole():
    text = "[" + "1," * MANY + "x," + "1," * MANY + "1]"
    with pytest.raises(InvalidInputError, match=rf"\(char {text.index('x')}\)"):
        parse_json(text)


@pytest.mark.parametrize("body", [b"", b"\x92\x01", b"\x01\x01", b"\xc1", b"\x81\x01\x01"], ids=str)
def test_msgpack_must_be_one_whole_value(body):
    with pytest.raises(InvalidInputError, match="not msgpack"):
        parse_msgpack(body)


@pytest.mark.parametrize(
    ("shape", "data"),
    [
        (Batch, edits([0, 0, {"span": dict(WIDE)}])),
        (Batch, edits(*[None] * MANY)),
        (PlanRequest, {"requests": [], "weights": dict.fromkeys(WIDE, "1")}),
    ],
    ids=["unknown fields", "items", "values"],
)
def test_a_body_of_many_faults_does_not_fill_memory_with_them(shape, data):
    adapter, counts = TypeAdapter(shape), []

    def check(value):
        try:
            return adapter.validate_python(value)
        except ValidationError as error:
            counts.append(error.error_count())
            raise

    with pytest.raises(InvalidInputError):
        validate(SimpleNamespace(validate_python=check), data, "the body")
    assert max(counts) < 200


def test_an_object_of_many_keys_is_taken_whole():
    given = {"requests": [], "weights": dict(WIDE)}
    assert validate(TypeAdapter(PlanRequest), given, "the body")["weights"] == WIDE


@pytest.mark.parametrize(
    ("shape", "data", "cause"),
    [
        (Batch, edits([0, 0, [1] * MANY + [-1]]), rf"\.edits\.0\..*\.{MANY}: .* equal to 0"),
        (PlanRequest, {"requests": [[]] * 50_000 + [[None]]}, r"^requests\.50000\.0"),
        (PlanRequest, {"requests": WIDE}, "^requests: .* valid list"),
        (
            PlanRequest,
            {"requests": [], "weights": WIDE | {"z": "1"}},
            r"^weights\.z: .* integer",
        ),
    ],
    ids=["token", "request", "no list", "weight"],
)
def test_a_fault_far_into_a_body_is_placed(shape, data, cause):
    with pytest.raises(InvalidInputError, match=cause):
        validate(TypeAdapter(shape), data, "the body")


def test_a_gzip_body_is_taken_within_the_body_limit(api):
    def put(body, encoding="gzip"):
        return api.put("/v1/docs/a", content=body, headers={"content-encoding": encoding})

    content = bytes(3 << 20) + b"end"
    assert put(gzip.compress(content[:5]) + gzip.compress(content[5:])).is_success
    packed = gzip.compress(json.dumps({"edits": [[0, 0, {"base64": "eA=="}]]}).encode())
    assert api.post("/v1/edits/a", content=packed, headers={"content-encoding": "gzip"}).is_success
    assert problem(put(gzip.compress(content)[:-3])) == (400, "invalid_input")
    assert problem(put(b"plain")) == (400, "invalid_input")
    assert problem(put(b"", "br")) == (415, "invalid_input")
    assert problem(put(gzip.compress(bytes(1 << 20)) * 65)) == (413, "limit_exceeded")
    assert api.get("/v1/docs/a").content == b"x" + content

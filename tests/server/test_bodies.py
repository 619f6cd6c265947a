"""A large body is decoded and checked in bounded steps, to the same effect as in one."""

import json
from unittest.mock import patch

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from hropedb import InvalidInputError, LimitError, limits
from hropedb.protocol.validation import STEP_ITEMS, check_in_steps, validate
from hropedb_server.http import bodies, json_steps
from hropedb_server.routes.plans import PlanRequest
from hropedb_server.routes.write_schemas import Edits

MANY = 100_000
LARGE = {
    "tokens": {"edits": [[0, 0, [50_000] * MANY]]},
    "edits": {"edits": [{"offset": 1, "insert": '],\\",{'}] * MANY},
    "weights": {"requests": [["a", "b"]] * MANY, "weights": {f"c{n}": n for n in range(MANY)}},
    "deep": [json.loads("[" * 12 + "1, 2" + "]" * 12)] * (MANY // 10),
}

texts = st.text('[]{},:"\\ aé\n', max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | texts,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(texts, inner, max_size=5),
)


def outcome(decode, text):
    try:
        return repr(decode(text))
    except ValueError:
        return "refused"


@settings(max_examples=500, deadline=None)
@given(values, st.sampled_from([None, 1]), st.integers(1, 40), st.data())
def test_steps_agree_with_one_pass_on_sound_and_broken_json(value, indent, step, data):
    text = json.dumps(value, indent=indent)
    at, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 2))
    broken = text[:at] + data.draw(st.text('[]{},:" 1', max_size=2)) + text[at + cut :]
    with patch.object(json_steps, "STEP_CHARACTERS", step):
        for each in (text, broken):
            assert outcome(bodies.parse_json, each) == outcome(json.loads, each)


@pytest.mark.parametrize("step", [1, 7, 40, 250])
def test_steps_count_values_and_depth_exactly(monkeypatch, step):
    monkeypatch.setattr(json_steps, "STEP_CHARACTERS", step)
    for inmost in ("[]", "[1,2]"):
        assert bodies.parse_json("[0," * 63 + inmost + ",0]" * 63)
        with pytest.raises(LimitError, match="nesting_depth"):
            bodies.parse_json("[0," * 64 + inmost + ",0]" * 64)
    text = json.dumps([{"a": [1, 2, []], "b": "[,]"}] * 10)
    monkeypatch.setattr(limits, "BODY_VALUES", limits.Limit("body_values", 60))
    assert len(bodies.parse_json(text)) == 10
    with pytest.raises(LimitError, match="body_values"):
        bodies.parse_json(text[:-1] + ",0]")


def test_a_fault_far_into_json_is_placed_in_the_whole():
    text = "[" + "1," * MANY + "x," + "1," * MANY + "1]"
    with pytest.raises(InvalidInputError, match=rf"\(char {text.index('x')}\)"):
        bodies.parse_json(text)


@pytest.mark.parametrize("name", LARGE)
def test_the_json_decoder_gets_a_step_at_a_time(monkeypatch, name):
    scan, spans = json_steps._decoder.scan_once, []

    def watch(text, start):
        value, stop = scan(text, start)
        spans.append(stop - start)
        return value, stop

    monkeypatch.setattr(json_steps._decoder, "scan_once", watch)
    text = json.dumps(LARGE[name])
    assert bodies.parse_json(text.encode()) == LARGE[name]
    assert max(spans) <= json_steps.STEP_CHARACTERS + 2 < len(text) / 2
    assert name == "deep" or len(spans) < 100


@pytest.mark.parametrize("name", LARGE)
def test_the_msgpack_decoder_gets_a_step_at_a_time(monkeypatch, name):
    read, sizes = bodies._Paced.read, []

    def watch(file, size):
        sizes.append(len(piece := read(file, size)))
        return piece

    monkeypatch.setattr(bodies._Paced, "read", watch)
    body = msgpack.packb(LARGE[name])
    assert bodies.parse_msgpack(body) == LARGE[name]
    assert max(sizes) <= bodies.STEP_BYTES < len(body) and sum(sizes) == 2 * len(body)


@pytest.mark.parametrize("body", [b"", b"\x92\x01", b"\x01\x01", b"\xc1", b"\x81\x01\x01"], ids=str)
def test_msgpack_must_be_one_whole_value(body):
    with pytest.raises(InvalidInputError, match="not msgpack"):
        bodies.parse_msgpack(body)


@pytest.mark.parametrize(
    "whole", [list(range(MANY)), dict.fromkeys(range(MANY))], ids=["list", "dict"]
)
def test_the_validator_gets_a_step_at_a_time(whole):
    sizes = []
    assert check_in_steps(whole, lambda step: sizes.append(len(step)) or step) == whole
    assert max(sizes) == STEP_ITEMS


def test_only_a_few_unknown_fields_are_looked_at(monkeypatch):
    counts, main_fault = [], bodies._main_fault
    monkeypatch.setattr(
        bodies, "_main_fault", lambda error: counts.append(error.error_count()) or main_fault(error)
    )
    wide = LARGE["weights"]["weights"]
    with pytest.raises(InvalidInputError, match=r"unknown field 'edits\.0\..*span\.c0'"):
        validate(TypeAdapter(Edits), {"edits": [[0, 0, {"span": dict(wide)}]]}, "the body")
    assert max(counts) < 200
    given = {"requests": [], "weights": dict(wide)}
    assert validate(TypeAdapter(PlanRequest), given, "the body")["weights"] == wide


@pytest.mark.parametrize(
    ("shape", "data", "cause"),
    [
        (Edits, {"edits": [[0, 0, [1] * MANY + [-1]]]}, rf"^edits\.0\..*\.{MANY}: .* equal to 0"),
        (PlanRequest, {"requests": [[]] * 50_000 + [[None]]}, r"^requests\.50000\.0"),
        (PlanRequest, {"requests": LARGE["weights"]["weights"]}, "^requests: .* valid list"),
        (
            PlanRequest,
            {"requests": [], "weights": LARGE["weights"]["weights"] | {"z": "1"}},
            r"^weights\.z: .* integer",
        ),
    ],
    ids=["token", "request", "no list", "weight"],
)
def test_a_fault_in_a_late_step_is_placed_in_the_whole(shape, data, cause):
    with pytest.raises(InvalidInputError, match=cause):
        validate(TypeAdapter(shape), data, "the body")

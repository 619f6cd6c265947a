"""Which order `tools` and `passages` choose, and what they leave alone."""

import json
import random

import pytest

import hropedb
from hropedb.errors import InvalidInputError
from hropedb.gateway.settings import GatewaySettings
from tests.gateway.workers import (
    MESSAGES,
    Worker,
    chat,
    names_in,
    passages,
    shuffled_keys,
    tool,
    tool_names,
    tools,
)

BARE = {name: f"All about {name}.\n\nAnd more about {name}." for name in "pqrs"}


def bare(names, question):
    return chat(
        question, system="Use this.\n----------------\n" + "\n\n".join(map(BARE.get, names))
    )


def test_tools_that_never_change_are_never_moved(store):
    worker = Worker(store, "tools")
    for number in range(5):
        for names in ("zmab", "hgf"):
            assert worker.rewrite(chat(f"{names} {number}?", tools=tools(names))).body is None


def test_tools_that_come_and_go_are_placed_last(store):
    worker = Worker(store, "tools")
    given = ["xdcba", "dcyba", "abcd", "axbcd", "yxabcd"]
    sent = [tool_names(worker.send(chat(f"{names}?", tools=tools(names)))) for names in given]
    assert sent[:4] == ["xdcba", "dcbay", "dcba", "dcbax"] and sent[4].startswith("dcba")


def test_a_callers_mark_keeps_its_place_among_the_tools(store):
    def marked(names):
        listed = [{"name": name, "input_schema": {}} for name in names]
        listed[-1]["cache_control"] = {"type": "ephemeral"}
        return chat(f"{names}?", tools=listed)

    worker = Worker(store, "tools")
    assert worker.send(marked("abc"), MESSAGES)["tools"] == marked("abc")["tools"]
    assert worker.send(marked("cab"), MESSAGES)["tools"] == marked("abc")["tools"]


def test_properties_keep_their_order_unless_it_keeps_changing(store):
    workers, rng = [Worker(store, "tools") for _ in range(2)], random.Random(0)
    for number, order in enumerate(["ra", "ra", "ar", "ar"]):  # an edit that its author meant
        assert workers[number % 2].rewrite(chat("Hi", tools=[tool("t", order)])).body is None
    schema, sent = [tool("u", "abcde")], []
    for number in range(12):
        body = chat(f"{number}?", tools=shuffled_keys(schema, rng))
        sent.append(json.dumps(workers[number % 2].send(body)["tools"]))
    assert set(sent[3:]) == {sent[0]}


@pytest.mark.parametrize(
    ("pins", "order"),
    [
        ({}, "pqrs"),
        ({"pin": 2}, "pqsr"),
        ({"pin": 1, "pin_at": "start"}, "srqp"),
        ({"pin": 9}, "srqp"),
    ],
)
def test_pins_keep_the_top_passages_at_one_end(store, pins, order):
    Worker(store, "passages").send(chat(passages("pqr") + "1?"))
    worker = Worker(store, "passages", **pins)
    assert names_in(worker.send(chat(passages("srqp") + "2?"))) == order
    if pins.get("pin_at"):
        assert names_in(worker.send(chat(passages("spqr") + "3?"))) == "srqp"


def test_bare_passages_move_only_if_their_texts_are_known(store, folder, tmp_path):
    chunks = tmp_path / "chunks.jsonl"
    chunks.write_text("".join(json.dumps({"id": n, "text": t}) + "\n" for n, t in BARE.items()))
    with hropedb.connect(folder) as db:
        db.put("kb/p", BARE["p"])
        db.put("kb/image", b"\xff")
        sources = [{}, {"chunks": str(chunks)}, {"chunks_prefix": "kb/"}]
        sources.append({"passage_pattern": r"All about \w.\n\nAnd more.*"})
        workers = [Worker(store, "passages", **source) for source in sources]
        for name in "qr":
            db.put(f"kb/{name}", BARE[name])
    for number, worker in enumerate(workers):
        worker.send(bare("pqr", "1?"), tenant=str(number))
        sent = worker.send(bare("rpq", "2?"), tenant=str(number))
        assert sent == bare("pqr" if number else "rpq", "2?")


def test_a_system_prompt_that_changes_each_turn_is_laid_out_each_turn(store):
    worker = Worker(store, "passages")
    worker.send(chat("Why?", system=passages("pqr")))
    assert names_in(worker.send(chat("Why?", "So.", "And?", system=passages("sqp")))) == "pqs"


def test_a_passage_that_comes_twice_goes_twice(store):
    worker = Worker(store, "passages")
    worker.send(chat(passages("pq") + "1?"))
    assert names_in(worker.send(chat(passages("qqp") + "2?"))) == "pqq"


@pytest.mark.parametrize(
    "body",
    [
        chat(passages("qp") + "Why?", system="Cite them as [1], [2] and so on."),
        chat(passages("qp") + "Is the first document right?"),
        chat("".join(f'<doc index="{n}">{t}</doc>' for n, t in enumerate("qp", 1)) + "Why?"),
        chat("Why?", "So.", [{"type": "tool_result", "content": passages("qp")}]),
        chat("Why?", passages("qp"), "And?"),
        chat([{"type": "text", "text": text} for text in ("<doc>a", "b</doc><doc>c</doc>")]),
    ],
)
def test_what_is_left_as_it_is(store, body):
    assert Worker(store, "passages,history", pin=1).rewrite(body, MESSAGES).body is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"optimize": ("tools",), "pin": 1}, "--pin needs --optimize passages"),
        ({"optimize": (), "chunks_prefix": "kb/"}, "--chunks-prefix needs --optimize passages or"),
        ({"context_tokens": 9}, "--context-tokens needs --optimize history"),
        ({"pin": 0, "pin_at": "start"}, "--pin-at needs a --pin"),
        ({"passage_pattern": "("}, "is no pattern"),
        ({"passage_pattern": ".*"}, "not empty text"),
        ({"chunks": "-"}, "must be a file"),
    ],
)
def test_an_option_is_never_ignored(settings, cause):
    usual = {"engines": ("http://127.0.0.1:1",), "optimize": ("passages",)}
    with pytest.raises(InvalidInputError, match=cause):
        GatewaySettings(**usual | settings).check_gateway()

import json
import random

import pytest

import hropedb
from hropedb.gateway.optimize.optimizer import OPT_OUT_HEADER
from tests.gateway.workers import MESSAGES, THINKING, Worker, chat, names_in, passages

STYLES = ("system", "user", "user, kept")


def asking(style, turns, **fields):
    """The request for the last of `turns`, each the names of its passages and its question."""
    texts = []
    for number, (names, question) in enumerate(turns, 1):
        has_passages = style == "user, kept" or (style == "user" and number == len(turns))
        wrapped = f"<context>\n{passages(names)}</context>\nQuestion: {question}\nAnswer:"
        texts += [wrapped if has_passages and names else question, f"Answer {number}."]
    system = "Be brief.\n" + passages(turns[-1][0]) * (style == "system") + "Thanks."
    return chat(*texts[:-1], system=system, **fields)


def history(store, optimize="history", **settings):
    return Worker(store, optimize, **{"context_tokens": 100_000} | settings)


@pytest.mark.parametrize("optimize", ["history", "passages,history"])
@pytest.mark.parametrize("style", STYLES)
def test_each_prompt_extends_the_last_and_has_each_passage_once(store, style, optimize):
    rng, workers = random.Random(0), [history(store, optimize) for _ in range(2)]
    for conversation in range(5):
        turns, last = [], []
        for number in range(6):
            names = rng.sample("pqrstuvw", rng.randint(0 if number else 1, 3))
            turns.append((names, f"Question {number} of {conversation}?"))
            if rng.random() < 0.2:
                rng.choice(workers).restart()
            body = asking(style, turns)
            counted = rng.choice(workers).send(body, is_count=True)
            sent = rng.choice(workers).send(body)
            assert sorted(json.dumps(counted)) == sorted(json.dumps(sent))
            assert sent == rng.choice(workers).send(body)
            assert sent["messages"][: len(last)] == last
            assert sorted(names_in(sent)) == sorted({n for names, _ in turns for n in names})
            assert turns[-1][1] in (last := sent["messages"])[-1]["content"]


def test_new_passages_go_before_the_question_within_the_lines_that_they_had(store):
    def body(names, *turns):
        return chat(*turns, system=f"Context:\n<kb>\n{passages(names)}</kb>\nBe brief.")

    worker = history(store)
    assert worker.rewrite(body("pq", "Why?")).body is None
    sent = worker.send(body("qr", "Why?", "So.", "And?"))
    assert sent == body("pq", "Why?", "So.", f"<kb>\n{passages('r')}</kb>\n\nAnd?")


def test_the_steps_of_a_tool_call_repeat_the_turn(store):
    worker = history(store)
    worker.send(asking("system", [("pq", "Why?")]), MESSAGES)
    body = asking("system", [("pq", "Why?"), ("qr", "And?")])
    sent = worker.send(body, MESSAGES)
    steps = chat([{"type": "tool_result", "content": "4"}], [THINKING])["messages"][::-1]
    worker.restart()
    later = worker.send(body | {"messages": body["messages"] + steps}, MESSAGES)
    assert later["messages"] == sent["messages"] + steps


@pytest.mark.parametrize("style", STYLES[:2])
@pytest.mark.parametrize("theirs", ["rs", ""])
def test_nobody_gets_passages_that_another_was_given(store, style, theirs):
    worker = history(store)
    for fields, headers, tenant in [
        ({"user": "bob"}, {}, ""),
        ({}, {"x-session-id": "2"}, ""),
        ({}, {}, "team"),
    ]:
        worker.send(asking(style, [("pq", "My pay?")]))
        body = asking(style, [(theirs, "My pay?"), ("t", "And?")], **fields)
        assert worker.rewrite(body, headers=headers, tenant=tenant).body is None
    worker.send(asking(style, [(theirs, "My pay?")]))
    assert worker.rewrite(asking(style, [(theirs, "My pay?"), ("t", "And?")])).body is None


def test_it_starts_over_rather_than_pass_the_context_limit(store):
    worker, turns, lengths = history(store, context_tokens=900), [], []
    for number, name in enumerate("abcdefghijklmnopqrst"):
        turns.append((name, f"{number}?"))
        sent = worker.send(asking("system", turns[-20:], max_tokens=100))
        assert name in names_in(sent)
        lengths.append(len(names_in(sent)))
    assert lengths[:4] == [1, 2, 3, 4] and 1 in lengths[4:] and max(lengths) < 12


@pytest.mark.parametrize("record", [None, "log"])
def test_erasing_a_user_reaches_the_text(store, folder, record):
    worker = history(store, record=record)
    for user in ("ann", "bob"):
        worker.send(asking("user", [("pq", "Why?")], user=user))
    worker.send(asking("user", [("pq", "How?")], user="cy"), headers={OPT_OUT_HEADER: "off"})
    with hropedb.connect(folder) as db:
        assert len(db.docs()) == 2
        for doc in db.docs(f"{record or '.gateway/history'}/ann/"):
            db.delete(doc, purge=True)
    for user, names in (("ann", "r"), ("bob", "pqr")):
        assert (
            names_in(worker.send(asking("user", [("pq", "Why?"), ("r", "And?")], user=user)))
            == names
        )

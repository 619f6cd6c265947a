"""The gateway's limits, at their values and past them."""

import time
from datetime import timedelta

import pytest

import hropedb
from hropedb import limits
from hropedb.gateway.answers import AnswerReader
from hropedb.gateway.optimize import layouts
from hropedb.gateway.optimize.corpus import Corpus
from hropedb.gateway.settings import GatewaySettings
from hropedb.traffic import known_texts
from hropedb.versioning import expiring
from tests.gateway.workers import Worker, chat, tool_names, tools


def test_an_answer_past_its_limit_is_not_kept():
    reader = AnswerReader(is_stream=False, assembles=True)
    reader.feed(b" " * limits.RECORDED_ANSWER_BYTES.most)
    assert not reader.is_too_long
    reader.feed(b" ")
    assert reader.is_too_long


def test_known_passages_are_counted_once_each(monkeypatch):
    monkeypatch.setattr(known_texts, "KNOWN_PASSAGES", limits.KNOWN_PASSAGES._replace(most=2))
    known = known_texts.KnownTexts(["one", "two", "one"])
    with pytest.raises(hropedb.LimitError, match="known_passages"):
        known.add("three")


def test_a_stored_text_past_the_limit_is_no_passage(store):
    for extra in (0, 1):
        hropedb.Database(store).put(f"kb/{extra}", "x" * (limits.PASSAGE_BYTES.most + extra))
    assert len(Corpus(GatewaySettings(chunks_prefix="kb/"), store).finder.known) == 1


def test_the_text_of_histories_expires(store):
    Worker(store, "history", context_tokens=1000)
    [rule] = store.retention().values()
    assert rule.max_idle == timedelta(days=limits.HISTORY_IDLE_DAYS.most)


@pytest.mark.parametrize(("days_over", "order"), [(0, "abc"), (2, "cba")])
def test_an_idle_layout_expires(store, monkeypatch, days_over, order):
    worker = Worker(store, "tools")
    worker.send(chat("Hi", tools=tools("abc")))
    later = time.time() + (limits.LAYOUT_IDLE_DAYS.most + days_over) * 86_400
    monkeypatch.setattr(expiring, "now_us", lambda: int(later * 1e6))
    worker.restart()
    assert tool_names(worker.send(chat("Hi", "Hello", "And?", tools=tools("cba")))) == order


def test_only_the_latest_lessons_are_kept(store, monkeypatch):
    monkeypatch.setattr(layouts, "GATEWAY_LESSONS", limits.GATEWAY_LESSONS._replace(most=3))
    teacher, pupil, learnt = layouts.Layouts(store.backend), layouts.Layouts(store.backend), []
    for number in range(5):
        teacher.write({}, [("topic", number)])
    pupil.learners["topic"] = learnt.append
    pupil.catch_up()
    assert learnt == [2, 3, 4]

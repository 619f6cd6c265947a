"""A message is laid out once, and `tools` and `passages` only permute: on random conversations,
through two workers that share a store and are restarted at random."""

import json
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest

from hropedb.errors import UnavailableError
from hropedb.gateway.optimize.optimizer import OPT_OUT_HEADER
from hropedb.gateway.rewrite import RewriteRefusedError
from hropedb.traffic.request import Request
from hropedb.versioning import expiring
from tests.gateway.workers import (
    CHAT,
    MESSAGES,
    RESPONSES,
    THINKING,
    Worker,
    chat,
    names_in,
    opened,
    passage,
    passages,
    shuffled_keys,
    tool_names,
    tools,
)

OFF = {OPT_OUT_HEADER: "off"}
DAY = 86_400


class Client:
    """A conversation whose client keeps its history as it wrote it, and shuffles its tools."""

    def __init__(self, rng, number, url):
        self.rng, self.url = rng, url
        self.tenant = rng.choice(["", "", "", "team"])
        self.headers = {"x-session-id": str(number)} if rng.random() < 0.3 else {}
        self.system = "Be brief.\n" + self._passages() * (rng.random() < 0.4)
        self.tools = list(rng.choice(["", "abcd", "abcd"]))
        self.opening = rng.choice(["Hi", f"Hi from {number}"]) if self.headers else f"I am {number}"
        self.turns, self.last_sent = [], None
        self.direct_turns = rng.choice([0, 0, 0, 1, 2])  # before there was a gateway

    def _passages(self):
        return passages(self.rng.sample("pqrst", self.rng.randint(0, 4)))

    def next_body(self):
        rng, kind = self.rng, "input_text" if self.url == RESPONSES else "text"
        if self.turns:
            signed = [THINKING] * (self.url == MESSAGES and rng.random() < 0.5)
            answer = [*signed, {"type": "text", "text": "So."}]
            self.turns.append({"role": "assistant", "content": answer})
        question = rng.choice(["Why?", "Qué?", "\ud800"]) if self.turns else self.opening
        content = self._passages() + question
        if rng.random() < 0.3:
            texts = [*map(passage, rng.sample("pqrstu", 3)), question]
            content = [{"type": kind, "text": text} for text in texts]
        self.turns.append({"role": "user", "content": content})
        if len(self.turns) // 2 > self.direct_turns or not self.direct_turns:
            rng.shuffle(self.tools)
            self.tools += rng.sample(sorted(set("abcdefg") - set(self.tools)), 1) * (
                len(self.tools) < 6 and rng.random() < 0.2
            )
        body = {"model": "m", "tools": tools(self.tools)}
        if rng.random() < 0.3 and len(self.turns) // 2 > self.direct_turns:
            body["tools"] = shuffled_keys(body["tools"], rng)
        if self.url == CHAT:
            return body | {"messages": [{"role": "system", "content": self.system}, *self.turns]}
        fields = ("system", "messages") if self.url == MESSAGES else ("instructions", "input")
        return body | dict(zip(fields, (self.system, list(self.turns)), strict=True))


def prompt(body, url):
    return [(part.path, part.text) for part in Request(body, url).parts if part.section != "tools"]


def assert_is_permutation(sent, body, url):
    assert Counter(json.dumps(sent)) == Counter(json.dumps(body))
    by_name = [{t["function"]["name"]: t for t in each["tools"]} for each in (sent, body)]
    assert by_name[0] == by_name[1]
    whole = re.compile("|".join(re.escape(passage(name)) for name in "pqrstu"))
    found = [Counter(), Counter()]
    for pair in zip(prompt(sent, url), prompt(body, url), strict=True):
        assert len({(path, whole.sub("P", text)) for path, text in pair}) == 1
        for counts, (path, text) in zip(found, pair, strict=True):
            counts.update((path[:2], each) for each in whole.findall(text))
    assert found[0] == found[1]


def converse(workers, seed, count=25, steps=150):
    rng, changed = random.Random(seed), 0
    clients = [
        Client(rng, number, [MESSAGES, CHAT, RESPONSES][seed % 3]) for number in range(count)
    ]
    for _ in range(steps):
        client, worker = rng.choice(clients), rng.choice(workers)
        if rng.random() < 0.05:
            worker.restart()
        sent = body = client.next_body()
        if len(client.turns) // 2 >= client.direct_turns:
            sent = worker.send(body, client.url, client.headers, client.tenant)
            again = rng.choice(workers).send(body, client.url, client.headers, client.tenant)
            assert json.dumps(again) == json.dumps(sent)
        assert_is_permutation(sent, body, client.url)
        if last := client.last_sent:
            earlier = prompt(last, client.url)
            assert prompt(sent, client.url)[: len(earlier)] == earlier
            assert json.dumps(sent["tools"][: len(last["tools"])]) == json.dumps(last["tools"])
        client.last_sent = sent
        changed += prompt(sent, client.url) != prompt(body, client.url)
    assert changed


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_every_turn_repeats_what_the_engine_has_seen(store, seed):

    converse([Worker(store, "tools,passages", pin=seed) for _ in range(2)], seed)


@pytest.mark.slow
def test_so_it_does_between_servers_on_postgresql(tmp_path):
    postgres = import_module("tests.backends.postgres")
    with postgres.empty_store(tmp_path) as url, opened(url) as one, opened(url) as two:
        converse([Worker(store, "tools,passages", pin=1) for store in (one, two)], 0, 10, 50)


def test_workers_that_race_agree(store):
    workers = [Worker(store, "tools,passages", pin=pin) for pin in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for number in range(20):
            body = chat(passages("pqrs") + f"{number}?", tools=tools("abc"))
            sent = pool.map(lambda worker, body=body: json.dumps(worker.send(body)), workers)
            assert len(set(sent)) == 1


def test_what_one_worker_learns_the_others_use_but_no_other_tenant(store):
    one, two = (Worker(store, "tools,passages") for _ in range(2))
    assert one.rewrite(chat(passages("pqr") + "1?", tools=tools("abc"))).body is None
    for number, worker in enumerate([two, Worker(store, "tools,passages")], 2):
        body = chat(passages("srqp") + f"{number}?", tools=tools("cba"))
        assert worker.rewrite(body, tenant=f"team{number}").body is None
        assert worker.rewrite(body | {"model": f"m{number}", "user": "ann"}).body is None
        sent = worker.send(body)
        assert (names_in(sent), tool_names(sent)) == ("pqrs", "abc")


@pytest.fixture
def laid_out(store):
    """A worker, and the first turn of a conversation that it has changed."""
    worker = Worker(store, "passages", pin=1)
    first = passages("pqr") + "Why?"
    assert names_in(worker.send(chat(first), MESSAGES)) == "qrp"
    return worker, first


def test_without_the_store_only_signed_thinking_is_refused(laid_out, store, monkeypatch):
    def fail(*_):
        raise UnavailableError("the store is down")

    worker, first = laid_out
    worker.restart()
    for name in ("peek", "read", "write"):
        monkeypatch.setattr(store.backend, name, fail)
    with pytest.raises(RewriteRefusedError):
        worker.rewrite(chat(first, [THINKING], "And?"), MESSAGES)
    with pytest.raises(UnavailableError) as caught:  # the relay then sends it as it came
        worker.rewrite(chat(first, [THINKING | {"signature": ""}], "And?"), MESSAGES)
    assert not isinstance(caught.value, RewriteRefusedError)


def test_opting_out_changes_nothing_but_what_a_signature_needs(laid_out):
    worker, first = laid_out
    second = passages("st") + "And?"
    assert worker.rewrite(chat(first, "So.", second), MESSAGES, OFF)[:2] == (None, "opted-out")
    assert names_in(worker.send(chat(first, [THINKING], second), MESSAGES, OFF)) == "qrpst"
    assert worker.rewrite(chat(second), MESSAGES, OFF).body is None
    assert worker.rewrite(chat(second, "So.", "And?"), MESSAGES).body is None


def test_counting_tokens_repeats_layouts_and_makes_none(laid_out):
    worker, first = laid_out
    body = chat(first, "So.", passages("st") + "And?")
    assert names_in(worker.send(body, MESSAGES, is_count=True)) == "qrpst"
    assert names_in(worker.send(body, MESSAGES)) == "qrpts"


def test_a_later_turn_neither_reads_nor_writes_the_store(laid_out, store, monkeypatch):
    worker, first = laid_out
    for name in ("peek", "read", "write"):
        monkeypatch.delattr(type(store.backend), name)
    assert names_in(worker.send(chat(first, "So.", "And?"), MESSAGES)) == "qrp"


def test_layouts_hold_no_text_and_expire_unless_used(laid_out, store, folder, monkeypatch):
    worker, first = laid_out
    stored = b"".join(path.read_bytes() for path in folder.iterdir() if path.is_file())
    assert b"layout " in stored and b"about" not in stored and b"Why" not in stored
    now = expiring.now_us() / 1e6
    monkeypatch.setattr(expiring, "now_us", lambda: int(now * 1e6))
    monkeypatch.setattr("time.time", lambda: now)
    for days, order in ((29, "qrp"), (29, "qrp"), (32, "pqr")):
        now += days * DAY
        assert names_in(worker.send(chat(first, "So.", "And?"), MESSAGES)) == order


def test_a_holdout_is_a_share_of_whole_conversations(store):
    one, two = (Worker(store, "passages", pin=1, holdout=0.25) for _ in range(2))
    held = 0
    for number in range(120):
        first = one.rewrite(chat(passages("pq") + f"{number}?"))
        later = two.rewrite(chat(f"{number}?", "So.", passages("rs") + "And?"))
        assert (
            first.is_held_out == later.is_held_out == (first.body is None) == (later.body is None)
        )
        held += first.is_held_out
    assert 18 < held < 42

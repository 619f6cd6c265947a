import random
from itertools import islice

import pytest

from bench import marks as bench
from bench.corpus import prose
from hropedb.traffic.billing import HostedCache, rules_for
from hropedb.traffic.request import Request
from tests import needs
from tests.gateway.workers import CHAT, MESSAGES, RESPONSES, THINKING, Worker, chat

CLAUDE = "claude-sonnet-4-5"
SHARED = prose(12_000)


def ask(question, system=SHARED, **fields):
    return chat(question, model=CLAUDE) | {"system": system} | fields


def texts(body, url):
    """The text of each message, however it is cut into blocks."""
    joined = {}
    for part in Request(body, url).parts:
        assert part.text.strip()
        joined[part.turn] = joined.get(part.turn, "") + part.text
    return joined


def marked_places(body):
    request = Request(body, MESSAGES)
    return [request.parts[at].place for at, _ in request.marks]


def test_only_a_prefix_that_others_share_is_marked(store):
    workers = [Worker(store, "marks") for _ in range(2)]
    for number in range(8):
        worker = workers[number % 2]
        assert worker.rewrite(ask("Why?", prose(12_000, number + 1)), MESSAGES).body is None
        assert worker.rewrite(ask(f"{number}?", "Be brief."), MESSAGES).body is None
        sent = worker.send(ask(f"{number}?"), MESSAGES)
        assert marked_places(sent) == ["system[0].text"] * (number >= 2)
        assert worker.rewrite(ask(f"{number}?"), MESSAGES, tenant=str(number)).body is None


def test_a_callers_own_marks_and_keys_stand(store):
    worker = Worker(store, "marks")
    for number in range(5):
        body = ask(f"{number}?", cache_control={"type": "ephemeral"})
        assert worker.rewrite(body, MESSAGES).body is None
        body = chat(f"{number}?", system=SHARED, model="gpt-5", prompt_cache_key="mine")
        assert worker.rewrite(body).body is None
        assert worker.rewrite(chat(f"{number}?", system=SHARED, model="llama")).body is None


def test_prompts_that_can_share_an_entry_share_a_key(store):
    def key(system, question):
        body = {"model": "gpt-5", "instructions": system, "input": question}
        return worker.send(body, RESPONSES).get("prompt_cache_key")

    worker = Worker(store, "marks")
    assert key(SHARED, "Why?") == key(SHARED[:5000], "How?") != key(prose(9000, 1), "Why?")
    assert key("Be brief.", "Why?") is None


@pytest.mark.parametrize(("model", "url"), [(CLAUDE, MESSAGES), (CLAUDE, CHAT), ("gpt-5.6", CHAT)])
def test_later_turns_repeat_the_blocks_that_a_text_was_cut_into(store, model, url):
    rng, now, cache = random.Random(0), 0, HostedCache(rules_for(model))
    workers = [Worker(store, "marks", clock=lambda: now) for _ in range(2)]
    conversations = [[SHARED + prose(2000, number) + "Why?"] for number in range(8)]
    last, cost, tokens = {}, 0, 0
    for now in range(0, 300, 5):
        number, worker = rng.randrange(8), rng.choice(workers)
        if rng.random() < 0.1:
            worker.restart()
        body = chat(*conversations[number], model=model)
        sent = Request(worker.send(body, url), url)
        assert texts(sent.body, url) == texts(body, url) and len(sent.marks) <= 4
        blocks = [(part.turn, part.text) for part in sent.parts]
        assert blocks[: len(last.get(number, []))] == last.get(number, [])
        last[number] = blocks
        cost += cache.charge(sent, now).cost
        tokens += sum(len(text) for _, text in blocks) / 4
        answer = [*[THINKING] * (url == MESSAGES), {"type": "text", "text": "So."}]
        conversations[number] += [answer, prose(700, now) + "And?"]
    assert cost < 0.4 * tokens


@pytest.mark.slow
@pytest.mark.parametrize("trace", bench.TRACES)
def test_the_bill_never_rises_on_real_traces(trace, tmp_path):
    requests = list(islice(bench.TRACES[trace](needs.data("")), 200))
    for model in (CLAUDE, "gpt-5.6", "gpt-5"):
        before, after = bench.bills(requests, model, tmp_path / model)
        assert after <= before
        if trace in ("transcripts", "magagent") and model == CLAUDE:
            assert after < 0.8 * before

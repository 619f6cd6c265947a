"""`--optimize` before a real llama-server, judged by the engine's own count of what it computed."""

import json
import random

import pytest

from tests import frameworks
from tests.engines.scripted import CHAT, proxied, upstream
from tests.engines.servers import counter, llama_server
from tests.engines.workloads import gateway, report
from tests.gateway.workers import THINKING, chat, names_in, passages, tool
from tests.server.helpers import client

pytestmark = pytest.mark.slow

CHARACTERS = 160  # of each passage, which keeps the engine's work to seconds


@pytest.fixture(scope="module")
def engine():
    with llama_server() as server:
        yield server


@pytest.fixture(scope="module")
def mtrag(tmp_path_factory):
    """Two conversations of five turns or more with eight passages each, and the file of chunks."""
    conversations = [each for each in frameworks.mtrag(12, passages=8) if len(each) >= 5][:2]
    found = [passage for each in conversations for turn in each for passage in turn["passages"]]
    for passage in found:
        passage["text"] = passage["text"][:CHARACTERS]
    chunks = tmp_path_factory.mktemp("mtrag") / "chunks.jsonl"
    chunks.write_text("".join(json.dumps(passage) + "\n" for passage in found))
    return conversations, str(chunks)


def computed(engine, url, bodies, is_cold=True):
    before = counter(engine.url, "llamacpp:prompt_tokens_total")
    with client(url) as api:
        for number, body in enumerate(bodies):
            fields = {"max_tokens": 1} | ({"cache_prompt": False} if is_cold and not number else {})
            api.post(CHAT, json=body | fields).raise_for_status()
    return counter(engine.url, "llamacpp:prompt_tokens_total") - before


def answer(seen):
    message = {"role": "assistant", "content": "So."}
    seen.reply({"id": "1", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})


@pytest.fixture(scope="module")
def traffic(mtrag, tmp_path_factory):
    """For each program, the bodies that it sends, and those that leave a gateway that it calls."""
    conversations, chunks = mtrag
    folder, bodies = tmp_path_factory.mktemp("stores"), {}
    options = {"chunks": chunks, "pin": 0}
    with (
        upstream(answer) as plain,
        upstream(answer) as behind,
        proxied(folder / "a", behind, optimize=("passages",), **options) as ordering,
        proxied(
            folder / "b", behind, optimize=("passages", "history"), context_tokens=8192, **options
        ) as keeping,
    ):
        for name, style in (("langchain", "retrieval_qa"), ("llama_index", "query_engine")):
            jobs = [
                {"style": each, "url": str(url).rstrip("/"), "conversations": conversations}
                for each, api in ((style, ordering), ("chat", keeping))
                for url in (plain.url, api.base_url)
            ]
            frameworks.run(name, *jobs)
            half = len(plain.seen) // 2
            for job, turns in ((name, slice(half)), (f"{name} chat", slice(half, None))):
                bodies[job] = [[seen.body for seen in each.seen[turns]] for each in (plain, behind)]
            plain.seen.clear()
            behind.seen.clear()
    return bodies


@pytest.fixture(scope="module")
def saved_by_documents(engine, mtrag, tmp_path_factory):
    turns = [turn for conversation in mtrag[0] for turn in conversation]
    asked = [(turn["question"], [each["text"] for each in turn["passages"]]) for turn in turns]
    plain = [chat("".join(f"<doc>\n{t}\n</doc>\n" for t in texts) + q) for q, texts in asked]
    optioned = [chat(question, hropedb={"documents": texts}) for question, texts in asked]
    with proxied(tmp_path_factory.mktemp("documents") / "store", engine) as api:
        return 1 - computed(engine, api.base_url, optioned) / computed(engine, engine.url, plain)


@pytest.mark.parametrize("program", ["langchain", "llama_index"])
def test_unmodified_programs_save_what_the_documents_option_does(
    engine, traffic, saved_by_documents, program
):
    before, after = (computed(engine, engine.url, bodies) for bodies in traffic[program])
    print(f"{program}: {before} to {after}; documents saves {saved_by_documents:.1%}")
    assert 1 - after / before >= 0.9 * saved_by_documents > 0.02


@pytest.mark.parametrize("program", ["langchain chat", "llama_index chat"])
def test_history_computes_a_quarter_less(engine, traffic, program):
    before, after = (computed(engine, engine.url, bodies) for bodies in traffic[program])
    print(f"{program}: {before} to {after}")
    assert after <= 0.75 * before


def test_history_stops_short_of_the_context_that_the_engine_reports(mtrag, folder):
    conversations, chunks = mtrag
    lengths, turns = [], []
    with (
        llama_server(context=1280) as small,
        proxied(folder, small, optimize=("history",), chunks=chunks) as api,
    ):
        for turn in [each[0] for each in conversations] + [each[-1] for each in conversations[:2]]:
            system = "Use this.\n\n" + "\n\n".join(each["text"] for each in turn["passages"])
            answered = api.post(
                CHAT, json=chat(*turns, turn["question"], system=system, max_tokens=1)
            )
            lengths.append(answered.raise_for_status().json()["usage"]["prompt_tokens"])
            turns += [turn["question"], "So."]
    assert max(lengths) > 1.5 * lengths[0] and lengths != sorted(lengths)


def test_shuffled_tools_cost_what_stable_ones_do_on_two_workers(folder):
    rng, listed = random.Random(0), [tool(f"tool_{number}") for number in range(10)]
    stable = [chat(f"What is {number}?", tools=listed) for number in range(10)]
    shuffled = [body | {"tools": rng.sample(listed, 10)} for body in stable]
    template = (  # the test model's own leaves tools out
        "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}"
        "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    with (
        llama_server("--jinja", "--chat-template", template) as engine,
        gateway(folder, engine.url, flags=["--optimize", "tools", "--workers", "2"]) as openai,
    ):
        url = str(openai.base_url).removesuffix("v1/")
        least, most = (computed(engine, engine.url, bodies) for bodies in (stable, shuffled))
        # A connection for each request, so that either worker may take it.
        cost = computed(engine, url, shuffled[:1])
        cost += sum(computed(engine, url, [body], is_cold=False) for body in shuffled[1:])
    print(f"tools: stable {least}, shuffled {most}, optimised {cost}")
    assert cost <= 1.05 * least and most > 4 * least


def test_a_conversation_goes_on_through_a_restart_and_says_what_was_done(folder):
    first, results = passages("pqr") + "Why?", []
    turns = [chat(first), chat(first, [THINKING], "And?"), chat("Hi")]
    with upstream() as engine:
        for body in turns:
            with proxied(folder, engine, optimize=("passages",), pin=1) as api:
                results.append(api.post("/v1/messages", json=body).headers["x-hropedb-result"])
    assert [names_in(seen.body) for seen in engine.seen] == ["qrp", "qrp", ""]
    assert results == ["passages", "passages", "unchanged"]


def test_compare_scores_both_orders_against_gold(engine, tmp_path):
    rows = [{"id": n, "question": "Why?", "chunks": [f"{n}", "all"]} for n in range(3)]
    (requests := tmp_path / "requests.json").write_text(json.dumps(rows))
    (chunks := tmp_path / "chunks.json").write_text(
        json.dumps({n: f"Of {n}." for n in "012"} | {"all": "Of all."})
    )
    arguments = ["run", requests, "--chunks", chunks, "--engine", engine.url, "--max-tokens", 3]
    report(*arguments, "-o", answers := tmp_path / "answers.jsonl")
    texts = {row["id"]: row["text"] for row in map(json.loads, answers.read_text().splitlines())}
    (gold := tmp_path / "gold.json").write_text(
        json.dumps({"0": texts["0"], "1": "nothing like it"})
    )
    quality = report(*arguments, "--compare", "--gold", gold)["answer_quality"]
    assert (quality["questions"], quality["exact_match"]["planned"]) == (2, 0.5)
    assert quality["f1"]["interval"][0] < quality["f1"]["difference"] < quality["f1"]["interval"][1]

"""On what real LangChain and LlamaIndex programs send, the hits that llama.cpp itself counts.

A slot holds one prompt. Given the requests in sorted order, it hits as an ideal cache does.
"""

import json

import httpx
import pytest

import hropedb
from bench.corpus import prose
from hropedb.engines.local_tokenizer import load_tokenizer
from tests import frameworks
from tests.engines.servers import answering, llama_server, model_folder

pytestmark = pytest.mark.slow

RULES = prose(1200).replace("{", "(").replace("}", ")")
ANSWER = {"choices": [{"index": 0, "message": {"role": "assistant", "content": "Yes."}}]}


def captured(framework, **jobs):
    """Each job's requests, which it tells apart by its key."""
    bodies = {name: [] for name in jobs}

    def keep(_, headers, body):
        bodies[headers["Authorization"].split()[1]].append(body)
        return 200, {"Content-Type": "application/json"}, ANSWER

    with answering(keep) as url:
        frameworks.run(framework, *(job | {"url": url, "key": key} for key, job in jobs.items()))
    return bodies


def engine_counts(bodies):
    with llama_server() as server, httpx.Client(timeout=300, trust_env=False) as client:
        usages = [
            client.post(f"{server.url}/v1/chat/completions", json=body).json()["usage"]
            for body in sorted(bodies, key=lambda body: json.dumps(_texts(body)))
        ]
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    return sum(usage["prompt_tokens"] for usage in usages), cached


def _texts(body):
    return "\0".join(message["content"] for message in body["messages"])


def check(sent, mended, causes):
    report = hropedb.explain(sent, tokenizer=model_folder())
    assert {cause.cause for cause in report.causes} == causes
    assert (report.prompt_tokens, report.cached_tokens) == pytest.approx(
        engine_counts(sent), rel=0.02
    )
    assert report.attainable_cached_tokens == pytest.approx(engine_counts(mended)[1], rel=0.02)


def conversations(passages):
    return frameworks.mtrag(8, passages, turns=5)[4:]


def test_langchain_with_a_clock():
    job = {"style": "stuff", "conversations": conversations(1)}
    bodies = captured(
        "langchain",
        sent=job | {"system": RULES[:400] + "\nIt is {now}\n" + RULES[400:] + "\n{context}"},
        mended=job
        | {"system": RULES[:400] + "\nIt is \n" + RULES[400:] + "\n{context}"}
        | {"human": "{input}\n{now}"},
    )
    check(bodies["sent"], bodies["mended"], {"volatile_text"})


def test_llama_index_with_passages_out_of_order_and_with_context_before_history():
    turns = [turn for conversation in conversations(3) for turn in conversation]
    planner, tokenizer, ordered = hropedb.OnlinePlanner(), load_tokenizer(model_folder()), []
    for turn in turns:
        by_text = {passage["text"]: passage for passage in turn["passages"]}
        weights = {
            text: len(tokenizer.encode_plain(f"source: {passage['id']}\n\n{text}\n\n"))
            for text, passage in by_text.items()
        }
        (order,) = planner.place([list(by_text)], weights).orders
        ordered.append(turn | {"passages": [by_text[text] for text in order]})
    chats = [
        [turn | {"answer": prose(500, seed)} for seed, turn in enumerate(conversation, 9 * number)]
        for number, conversation in enumerate(conversations(2))
    ]
    chat = {"style": "chat", "conversations": chats, "system": RULES}
    bodies = captured(
        "llama_index",
        queries={"style": "query_engine", "conversations": [turns]},
        ordered={"style": "query_engine", "conversations": [ordered]},
        chats=chat,
        context_last=chat | {"style": "context_last_chat"},
    )
    check(bodies["queries"], bodies["ordered"], {"passage_order"})

    # The mended program keeps the rest of the framework's system prompt.
    system = bodies["chats"][0]["messages"][0]["content"]
    start = system.index("source: ")
    kept = system[:start] + system[system.index("\n" + "-" * 20, start) :]
    for body in bodies["context_last"]:
        body["messages"][0]["content"] = kept
    check(bodies["chats"], bodies["context_last"], {"context_before_history"})

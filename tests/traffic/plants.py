"""Logs made from the real data, with each cause of misses planted in them, and a brute-force count.

A plant takes a log of Chat Completions bodies, and returns a new one.
"""

import json
import random
import tarfile
from bisect import bisect
from functools import cache

from bench.corpus import transcripts
from tests import needs


def rows(relative):
    with needs.data(relative).open() as file:
        return [json.loads(line) for line in file]


@cache
def _tools():
    found = {}
    for chunk in rows("retrieval/bfcl-native/chunks.jsonl"):
        function = json.loads(chunk["text"])
        found.setdefault(function["name"], {"type": "function", "function": function})
    return list(found.values())[:9]


@cache
def _passages():
    return {chunk["id"]: chunk["text"] for chunk in rows("retrieval/mtrag/chunks.jsonl")}


@cache
def conversations():
    return transcripts(needs.data("transcripts/tau-airline-gpt4o.jsonl.gz"))


def agent_log(count=24, tools=8):
    """Every request of the first conversations."""
    extra = {"tools": _tools()[:tools]} if tools else {}
    return [
        {"model": "m", **extra, "messages": messages[:at], "user": str(number)}
        for number, conversation in enumerate(conversations()[:count])
        for messages in [conversation["messages"]]
        for at, message in enumerate(messages)
        if message["role"] == "assistant"
    ]


def retrievals(count, top=5):
    """Each question of mtrag, with the texts that it retrieved."""
    return [
        (request["question"], [_passages()[name] for name in request["chunks"][:top]])
        for request in rows("retrieval/mtrag/requests.jsonl")[:count]
    ]


def rag_body(question, passages, frame="{}", between="\n\n"):
    rules = conversations()[0]["messages"][0]["content"][:1500]
    context = between.join(frame.format(text, n=n) for n, text in enumerate(passages, 1))
    messages = [
        {"role": "system", "content": rules},
        {"role": "user", "content": f"Context:\n{context}\n\nQuestion: {question}"},
    ]
    return {"model": "m", "messages": messages}


def _each(change):
    def plant(log):
        rng = random.Random(change.__name__.removesuffix("_last"))
        return [body | change(body, number, rng) for number, body in enumerate(log)]

    plant.__name__ = change.__name__
    return plant


def _with_system(body, text):
    return {"messages": [{"role": "system", "content": text}, *body["messages"][1:]]}


@_each
def clock(body, number, rng):
    text = body["messages"][0]["content"]
    at = text.index("\n\n", 300)
    now = f"\nIt is now {number // 3600:02}:{number // 60 % 60:02}:{number % 60:02} UTC."
    return _with_system(body, text[:at] + now + text[at:])


@_each
def name(body, number, rng):
    """It is the same through a conversation."""
    who = f"You are helping customer {random.Random(body['user']).getrandbits(32):x}. "
    return _with_system(body, who + body["messages"][0]["content"])


@_each
def shuffled_tools(body, number, rng):
    return {"tools": rng.sample(body["tools"], len(body["tools"]))}


@_each
def fewer_tools(body, number, rng):
    gone = rng.choice(_tools()[2:8])["function"]["name"]
    return {"tools": [tool for tool in body["tools"] if tool["function"]["name"] != gone]}


@_each
def shuffled_keys(body, number, rng):
    def shuffled(value):
        if not isinstance(value, dict):
            return value
        return {key: shuffled(value[key]) for key in rng.sample(list(value), len(value))}

    return {"tools": list(map(shuffled, body["tools"]))}


@_each
def context(body, number, rng):
    found = "\n\n".join(rng.sample(list(_passages().values()), 2))
    return _with_system(body, f"{body['messages'][0]['content']}\nContext:\n{found}")


@_each
def context_last(body, number, rng):
    found = "\n\n".join(rng.sample(list(_passages().values()), 2))
    return {"messages": [*body["messages"], {"role": "user", "content": found}]}


@_each
def window(body, number, rng):
    system, *turns = body["messages"]
    return {"messages": [system, *turns[-7:]]}


@_each
def cleared_results(body, number, rng):
    old, recent = body["messages"][:-6], body["messages"][-6:]
    old = [m | {"content": "[cleared]"} if m["role"] == "tool" else m for m in old]
    return {"messages": old + recent}


@_each
def cache_key(body, number, rng):
    return {"prompt_cache_key": f"request-{number}"}


def flat(body):
    """A prompt as one string, as a plain chat template would write it."""
    texts = [json.dumps(tool, ensure_ascii=False) for tool in body.get("tools", ())]
    for message in body["messages"]:
        calls = [json.dumps(call, ensure_ascii=False) for call in message.get("tool_calls") or ()]
        texts += f"<{message['role']:.1}>", message["content"] or "", *calls, "<|end|>\n\n"
    return body.get("prompt_cache_key", "")[::-1] + "".join(texts)


def cached_characters(texts):
    """For each text, its longest common prefix with an earlier one."""
    earlier, cached = [], []
    for text in texts:
        at = bisect(earlier, text)
        beside = earlier[max(at - 1, 0) : at + 1]
        cached.append(max((_common(text, other) for other in beside), default=0))
        earlier.insert(at, text)
    return cached


def _common(a, b):
    step = next(
        (at for at in range(0, len(a), 256) if a[at : at + 256] != b[at : at + 256]), len(a)
    )
    stop = min(len(a), len(b))
    return next((at for at in range(step, stop) if a[at] != b[at]), stop)


def computed_tokens(log):
    """What an ideal cache computes, at four characters a token."""
    texts = list(map(flat, log))
    return (sum(map(len, texts)) - sum(cached_characters(texts))) / 4


def ragpulse(count=None):
    """RAGPulse's requests, each a dictionary of its parts' made-up texts, of the real lengths."""
    with tarfile.open(needs.data("traffic/ragpulse.tar.xz")) as archive:
        members = sorted((m for m in archive if m.isfile()), key=lambda member: member.name)
        trace, *tables = (
            [json.loads(line) for line in archive.extractfile(member) if line.strip()]
            for member in members
        )
    tokens = {name: length for table in tables for name, length in map(dict.values, table)}

    @cache
    def text(name):
        rng, words = random.Random(name), tokens[name] // 2 + 1
        return " ".join(f"{rng.getrandbits(28):07x}" for _ in range(words))[: 4 * tokens[name]]

    return [
        {part: list(map(text, names)) for part, names in request["hash_ids"].items()}
        for request in trace[:count]
    ]

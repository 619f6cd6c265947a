"""An engine that answers at once, and the least that relays to it: bare ASGI and httpx."""

import asyncio
import hashlib
import json
import os
import time
from functools import cache

import httpx

from bench import corpus
from bench.rows import data

EVENTS = 20
TRANSCRIPTS = "transcripts/tau-airline-gpt4o.jsonl.gz"


@cache
def real_turns():
    """Each request of the real transcripts, as its messages, with the message that answered it."""
    runs = (run["messages"] for run in corpus.transcripts(data(TRANSCRIPTS)))
    return [
        (messages[:at], message)
        for messages in runs
        for at, message in enumerate(messages)
        if message["role"] == "assistant"
    ]


def real_answer(number, prompt_tokens):
    message = real_turns()[number][1]
    output_tokens = len(json.dumps(message)) // 4
    return {
        "id": "chatcmpl-" + hashlib.sha256(b"%d" % number).hexdigest()[:29],
        "object": "chat.completion",
        "created": int(time.time()),
        "model": "gpt-4o-2024-08-06",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": prompt_tokens + output_tokens,
            "prompt_tokens_details": {"cached_tokens": prompt_tokens * 9 // 10 // 128 * 128},
        },
    }


def event(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


async def read(receive):
    pieces = [await receive()]
    while pieces[-1].get("more_body"):
        pieces.append(await receive())
    return b"".join(piece.get("body", b"") for piece in pieces)


async def start(send, kind):
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", kind)]})


async def write(send, piece, more=True):
    await send({"type": "http.response.body", "body": piece, "more_body": more})


async def engine(scope, receive, send):
    """The query says how to answer: `turn=N` as the transcripts did, `hold` without end."""
    content, (order, _, number) = await read(receive), scope["query_string"].partition(b"=")
    if order == b"turn":
        await start(send, b"application/json")
        await write(send, json.dumps(real_answer(int(number), len(content) // 4)).encode(), False)
        return
    await start(send, b"text/event-stream")
    for _ in range(EVENTS):
        await write(send, event({"content": " word"}))
    if order == b"hold":
        await receive()
    await write(send, event({}, "stop") + b"data: [DONE]\n\n", False)


@cache
def client():
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=64)
    url = os.environ["BENCH_ENGINE"]
    return httpx.AsyncClient(base_url=url, limits=limits, timeout=600, trust_env=False)


async def bare_relay(scope, receive, send):
    """It parses nothing, checks no token, and logs nothing. Like any relay, it sees callers go."""

    async def relay():
        url = f"{scope['path']}?{scope['query_string'].decode()}"
        async with client().stream(scope["method"], url, content=content) as answer:
            await start(send, answer.headers["content-type"].encode())
            async for piece in answer.aiter_raw():
                await write(send, piece)
        await write(send, b"", False)

    content = await read(receive)
    tasks = [asyncio.create_task(relay()), asyncio.create_task(receive())]
    for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[1]:
        task.cancel()

"""What the gateway costs, beside a bare httpx relay, and how small its recordings are.

    python -m bench gateway

Both relays have one worker, before an engine that streams 21 events at once. Eight clients send
requests of 100 KB, in rounds that alternate. All the CPU time of the relay's process counts, with
what it still writes afterwards. Linux only.
"""

import asyncio
import itertools
import json
import os
import random
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import uvloop

import hropedb
from bench import corpus
from bench.footprint import Footprint
from bench.gateway_peers import real_turns
from bench.http_load import Connection, request, serving
from bench.rows import Row

CLIENTS, ROUNDS, TURNS, STREAMS = 8, 3, 25, 500
CHAT = "/v1/chat/completions"
QUIET = ("--no-access-log", "--lifespan", "off")
EVERYTHING = ("--record", "traffic", "--optimize", "tools,passages,marks,history")


def agent_turns(seed, shuffles=False):
    """One conversation: 20 tools, and a history that grows past 100 KB by a turn."""
    rng = random.Random(seed)
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    functions = [{"name": f"f{n}", "description": corpus.prose(600, n)} for n in range(20)]
    tools = [{"type": "function", "function": f | {"parameters": schema}} for f in functions]
    messages = [{"role": "system", "content": corpus.prose(8000)}]
    for turn in itertools.count():
        messages.append({"role": "user", "content": corpus.prose(1500, rng.random())})
        if turn >= 28:
            yield {
                "model": "m",
                "stream": True,
                "tools": rng.sample(tools, 20) if shuffles else tools,
                "messages": messages,
            }
        messages.append({"role": "assistant", "content": corpus.prose(300, rng.random())})


def retrieval_turns(seed):
    """Unrelated questions, each with 50 of 400 passages, of 2 KB each."""
    rng = random.Random(seed)
    passages = [f"<doc>\n{corpus.prose(1950, n)}\n</doc>\n" for n in range(400)]
    while True:
        content = "".join(rng.sample(passages, 50)) + corpus.prose(100, rng.random())
        yield {"model": "m", "stream": True, "messages": [{"role": "user", "content": content}]}


WORKLOADS = {
    "an agent's turn": agent_turns,
    "shuffled tools": partial(agent_turns, shuffles=True),
    "50 passages": retrieval_turns,
}


def messages_of(turns, count, path=CHAT):
    return [
        request("POST", path, json.dumps(body).encode()) for body in itertools.islice(turns, count)
    ]


def cpu_seconds(server, conversations):
    """Of one request."""

    async def converse(messages):
        connection = await Connection.open(server)
        for message in messages:
            status, answer = await connection.ask(message)
            assert status == 200 and answer.endswith(b"[DONE]\n\n"), answer
        connection.transport.close()

    async def everyone():
        await asyncio.gather(*map(converse, conversations))

    before = server.cpu_seconds()
    uvloop.run(everyone())
    time.sleep(1.5)  # for the recorder and the catalog
    return (server.cpu_seconds() - before) / sum(map(len, conversations))


def bytes_with_streams_open(server):
    """All of the process's resident memory, while every stream has begun and none has ended."""

    async def hold():
        connections = []
        for seed in range(STREAMS // TURNS):
            for message in messages_of(agent_turns(-seed), TURNS, f"{CHAT}?hold"):
                reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
                writer.write(message)
                assert b" 200 " in await reader.readuntil(b"data:")
                connections.append(writer)
        lines = Path(f"/proc/{server.pid}/status").read_text().splitlines()
        for writer in connections:
            writer.close()
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmRSS"))

    return uvloop.run(hold())


def assert_no_failures(server):
    lines = httpx.get(f"{server.url}/metrics", trust_env=False).text.splitlines()
    names = ("hropedb_gateway_failures_total", "hropedb_gateway_recordings_dropped_total")
    assert not any(float(line.split()[-1]) for line in lines if line.startswith(names))


def gateway(folder, engine, *flags):
    return serving("hropedb", "--store", folder, "serve", "--engine", engine.url, *flags)


def cost_rows(folder, engine, name, flags):
    with (
        serving("uvicorn", "bench.gateway_peers:bare_relay", *QUIET) as bare,
        gateway(folder, engine, *flags) as ours,
    ):
        held = [bytes_with_streams_open(server) for server in (ours, bare)]
        yield Row(f"{STREAMS} open streams, {name}", "bare relay", *held, "B")
        for work, turns in WORKLOADS.items():
            rounds = []
            for number in range(1, ROUNDS + 2):
                seeds = range(number * CLIENTS, (number + 1) * CLIENTS)
                sent = [messages_of(turns(seed), TURNS) for seed in seeds]
                rounds.append([cpu_seconds(server, sent) for server in (ours, bare)])
            mine, theirs = map(median, zip(*rounds[1:], strict=True))
            yield Row(f"CPU for 100 KB, {work}, {name}", "bare relay", mine, theirs)
        assert_no_failures(ours)


def size_rows(folder, engine):
    """The real transcripts, beside a log that has only their times, routes, bodies and answers."""
    footprint, log_bytes = Footprint(folder), 0
    with (
        gateway(folder, engine, "--record", "traffic") as ours,
        httpx.Client(base_url=ours.url, trust_env=False, timeout=60) as client,
    ):
        for number, (messages, _) in enumerate(real_turns()):
            body = {"model": "gpt-4o", "messages": messages}
            answer = client.post(f"{CHAT}?turn={number}", json=body).json()
            line = {"time": datetime.now(UTC).isoformat(), "url": CHAT, "body": body}
            log_bytes += len(json.dumps(line | {"response": answer}, separators=(",", ":"))) + 1
    with hropedb.connect(folder) as db:
        assert db.stats().snapshots == len(real_turns())
    work = f"{len(real_turns()):,} recorded exchanges"
    yield Row(f"{work}, as written", "their log", footprint.as_written(), log_bytes, unit="B")
    yield Row(f"{work}, after gc", "their log", footprint.compacted(), log_bytes, "B")


def rows(folder):
    with serving("uvicorn", "bench.gateway_peers:engine", *QUIET) as engine:
        os.environ["BENCH_ENGINE"] = engine.url
        yield from cost_rows(f"{folder}/plain", engine, "relaying", ())
        yield from cost_rows(f"{folder}/recorded", engine, "recording", EVERYTHING[:2])
        yield from cost_rows(f"{folder}/all", engine, "recording and optimising", EVERYTHING)
        yield from size_rows(f"{folder}/sizes", engine)

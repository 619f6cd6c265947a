"""64 clients read, edit, append, fork, compare and follow one server for five minutes.

    python -m bench.soak [SECONDS] [STORE]

Every answer is checked against a plain string, and gc starts up to twice a minute. The server's
caches are filled first, so that their filling is not taken for a leak. The heap is sampled every
second, and the last quarter of the run is compared with the second. The run fails:

- on any error, of a request or of background work, or if gc has not run three times;
- if the worker's median heap has grown by over 2%, or its highest by over 5%;
- if gc's own process ever has a heap of over 200 MB.

Linux only.
"""

import asyncio
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pydoc_data.topics import topics
from statistics import median

import httpx
import uvloop
from prometheus_client.parser import text_string_to_metric_families

import hropedb
from bench.http_load import Connection, drive, heap_bytes, request, serving
from hropedb.cli.output import print_table
from hropedb.storage.nodes import NODE_CACHE_BYTES, PACK_CACHE_BYTES

CLIENTS, SHARED_CHATS = 64, 4
MEDIAN_GROWTH, HIGHEST_GROWTH, GC_HEAP_BYTES, GC_RUNS = 0.02, 0.05, 200e6, 3
TEXT = "".join(topics.values())


class Client:
    def __init__(self, number, db, counts):
        self.doc, self.text = f"soak/{number}", TEXT[number * 3000 :][:50_000]
        self.rng, self.counts = random.Random(number), counts
        self.chat = f"soak/chat-{number % SHARED_CHATS}"
        db.put(self.doc, self.text)

    async def step(self, connection):
        self.connection = connection
        mix = {self.read: 40, self.edit: 30, self.say: 10, self.log: 8, self.fork: 5}
        mix |= {self.mistake: 4, self.search: 1, self.rewrite: 1, self.plan: 1}
        (action,) = self.rng.choices(list(mix), list(mix.values()))
        await action()
        self.counts[action.__name__] += 1

    async def ask(self, method, path, body=b"", expected=(200, 201, 204), **headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        status, answer = await self.connection.ask(request(method, path, content, **headers))
        assert status in expected, (method, path, status, answer[:300])
        self.counts["requests"] += 1
        return answer

    async def read(self):
        start = self.rng.randrange(len(self.text) - 2000)
        found = await self.ask("GET", f"/v1/docs/{self.doc}?start={start}&stop={start + 2000}")
        assert found.decode() == self.text[start : start + 2000]

    async def edit(self):
        at, insert = self.rng.randrange(len(self.text) - 10), f"{self.rng.random():.7f}é"
        body = {"edits": [[at, 10, insert]], "meta": {"at": at}}
        await self.ask("POST", f"/v1/edits/{self.doc}", body, idempotency_key=os.urandom(8).hex())
        self.text = self.text[:at] + insert + self.text[at + 10 :]

    async def rewrite(self):
        self.text = TEXT[self.rng.randrange(100_000) :][: self.rng.choice([50_000, 300_000])]
        await self.ask("PUT", f"/v1/docs/{self.doc}", self.text.encode())

    async def say(self):
        message = {"role": "user", "content": str(self.rng.random())}
        await self.ask("POST", f"/v1/chats/{self.chat}", {"messages": [message]})

    async def log(self):
        newest = json.loads(await self.ask("GET", f"/v1/log/{self.doc}?limit=5"))["items"][0]
        assert newest["length"] == len(self.text)

    async def search(self):
        found = json.loads(await self.ask("GET", f"/v1/snapshots?doc={self.doc}&limit=1"))
        assert found["items"][0]["length"] == len(self.text)

    async def fork(self):
        await self.ask("POST", f"/v1/branches/{self.doc}", {"name": "side"})
        pair = {"a": {"doc": self.doc}, "b": {"doc": self.doc, "at": "side"}}
        assert json.loads(await self.ask("POST", "/v1/lcp", pair))["length"] == len(self.text)
        await self.ask("DELETE", f"/v1/branches/{self.doc}?name=side")

    async def plan(self):
        made = await self.ask("POST", "/v1/plans", {"requests": [["a", "b"], ["b", "a"]]})
        assert json.loads(made)["cost"] == 2

    async def mistake(self):
        await self.ask("POST", f"/v1/edits/{self.doc}", {"edits": [[10**9, 0, "x"]]}, (400,))


async def come_and_go(server):
    """Feeds that open, are read for a while, and vanish."""
    connection = await Connection.open(server)
    with suppress(TimeoutError):
        await asyncio.wait_for(connection.ask(request("GET", "/v1/feed")), 1)
    connection.transport.close()


async def soak(server, clients, seconds):
    """The heaps of the worker, and of gc while it runs."""
    heaps, gc_heaps, deadline = [], [], time.monotonic() + seconds
    load = asyncio.create_task(drive(server, CLIENTS, seconds, lambda c, n: clients[n].step(c)))
    while time.monotonic() < deadline and not load.done():
        await come_and_go(server)
        heaps.append(heap_bytes(server.pid))
        with suppress(FileNotFoundError, ProcessLookupError):  # gc has just ended
            gc_heaps += map(heap_bytes, server.children())
    await load
    return heaps, gc_heaps


def upkeep_runs(server):
    """By task and outcome."""
    text = httpx.get(f"{server.url}/metrics", trust_env=False).text
    return {
        (sample.labels["task"], sample.labels["outcome"]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == "hropedb_upkeep_runs_total"
    }


def fill_caches(db):
    """An upload's packs are too small to fill the pack cache. Those that gc joins are not."""
    rng, small_bytes = random.Random(0), 100_000
    sizes = [small_bytes] * (PACK_CACHE_BYTES * 5 // 4 // small_bytes) + [NODE_CACHE_BYTES * 3 // 2]
    ballast = [db.put(f"ballast/{n}", rng.randbytes(size)) for n, size in enumerate(sizes)]
    db.gc()
    for snapshot in reversed(ballast):
        for start in range(0, snapshot.length, 1 << 19):
            snapshot.read(start, min(start + (1 << 19), snapshot.length))
        db.delete(snapshot.doc, purge=True)
    db.gc()


def main(store, seconds):
    counts = Counter()
    with (
        serving("hropedb", "--store", store, "serve", "--gc-hours", 30 / 3600) as server,
        hropedb.connect(server.url) as db,
    ):
        db.set_retention("soak/", keep_last=100)
        fill_caches(db)
        clients = [Client(number, db, counts) for number in range(CLIENTS)]
        heaps, gc_heaps = uvloop.run(soak(server, clients, seconds))
        runs = upkeep_runs(server)
        assert all(outcome == "done" for _, outcome in runs), runs
        assert all(db.checkout(client.doc).read() == client.text for client in clients)
        assert sum(len(db.chat(f"soak/chat-{n}")) for n in range(SHARED_CHATS)) == counts["say"]
        assert not db.verify().problems

    def part(n, parts):
        return [
            size / 1e6 for size in heaps[len(heaps) * n // parts : len(heaps) * (n + 1) // parts]
        ]

    print(f"{counts['requests']:,} requests in {seconds:g} s, and no error")
    print_table(
        ("up to", "lowest heap, MB", "median", "highest"),
        [
            (
                f"{seconds * (n + 1) / 10:g} s",
                *(round(of(part(n, 10))) for of in (min, median, max)),
            )
            for n in range(10)
        ],
    )
    typical, highest = (of(part(3, 4)) / of(part(1, 4)) - 1 for of in (median, max))
    print(f"the last quarter against the second: median {typical:+.1%}, highest {highest:+.1%}")
    gc_runs, gc_heap = runs.get(("gc", "done"), 0), max(gc_heaps, default=0)
    print(f"gc ran {gc_runs:g} times, with a heap of up to {gc_heap / 1e6:.0f} MB")
    is_flat = typical <= MEDIAN_GROWTH and highest <= HIGHEST_GROWTH
    return not (is_flat and gc_runs >= GC_RUNS and 0 < gc_heap <= GC_HEAP_BYTES)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        seconds = float(sys.argv[1]) if sys.argv[1:] else 300
        sys.exit(main(sys.argv[2] if sys.argv[2:] else folder, seconds))

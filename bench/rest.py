"""Small checkouts and durable edits over REST, with 64 clients, beside a bare FastAPI route.

    python -m bench rest

Both servers have one worker, uvloop and httptools. hropedb runs as it is deployed: with a token,
its request log, metrics, and the catalog following. The bare route is async, and logs nothing.
Rounds alternate, and the medians count. Linux only.
"""

import json
import random
import subprocess
import sys
import time
from pydoc_data.topics import topics
from statistics import median

import uvloop
from fastapi import FastAPI

import hropedb
from bench.http_load import drive, request, serving
from bench.rows import Row

CLIENTS, ROUNDS = 64, 5
TEXT = "".join(topics.values())
SMALL, EDITED = 2_000, 100_000

bare = FastAPI()


@bare.get("/hello")
async def hello():
    return {"hello": "world"}


def measure(server, seconds, step):
    """A request's share of the wall time, and of the server's CPU time."""
    cpu, began = server.cpu_seconds(), time.monotonic()
    count = uvloop.run(drive(server, CLIENTS, seconds, step))
    wall = time.monotonic() - began
    time.sleep(1)  # what the catalog has left to do counts as CPU time too
    return wall / count, (server.cpu_seconds() - cpu) / count


def rows(folder, seconds=3):
    rng = random.Random(0)
    smalls = [TEXT[n * SMALL :][:SMALL] for n in range(CLIENTS)]
    with hropedb.connect(folder) as db:
        for n in range(CLIENTS):
            db.put(f"small/{n}", smalls[n])
            db.put(f"edited/{n}", TEXT[n * 1000 :][:EDITED])
    store = ("hropedb", "--store", folder)
    creation = [sys.executable, "-m", *store, "token", "create", "--rights", "write"]
    token = {"authorization": "Bearer " + subprocess.check_output(creation, text=True).strip()}
    checkouts = [request("GET", f"/v1/docs/small/{n}", **token) for n in range(CLIENTS)]
    greeting, edit_counts = request("GET", "/hello", **token), [0] * CLIENTS

    async def greet(connection, n):
        assert await connection.ask(greeting) == (200, b'{"hello":"world"}')

    async def check_out(connection, n):
        assert await connection.ask(checkouts[n]) == (200, smalls[n].encode())

    async def edit(connection, n):
        edits = [{"offset": rng.randrange(EDITED), "delete": 0, "insert": "0123456789"}]
        message = request(
            "POST", f"/v1/edits/edited/{n}", json.dumps({"edits": edits}).encode(), **token
        )
        status, body = await connection.ask(message)
        edit_counts[n] += 1
        assert (status, json.loads(body)["length"]) == (200, EDITED + 10 * edit_counts[n])

    plain = ("uvicorn", "bench.rest:bare", "--no-access-log")
    with serving(*plain) as floor, serving(*store, "serve") as server:
        work = [(floor, greet), (server, check_out), (server, edit)]
        rounds = [[measure(to, seconds, step) for to, step in work] for _ in range(ROUNDS + 1)][1:]
    for index, name in ((1, "checkout of 2 KB"), (2, "durable edit in 100 KB")):
        for clock, label in enumerate(("wall time", "server CPU")):
            theirs, ours = (median(each[i][clock] for each in rounds) for i in (0, index))
            yield Row(f"REST, 64 clients: {name}, {label}", "a bare FastAPI route", ours, theirs)

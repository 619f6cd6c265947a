"""Small checkouts and durable edits over REST, with 64 clients, beside a bare FastAPI route.

    python bench/rest.py [SECONDS_A_ROUND]

Both servers have one worker, uvloop and httptools. hropedb runs as it is deployed: with a token,
its request log, metrics, and the catalog following. The bare route is async, and logs nothing.
Rounds alternate, and the medians are printed. Linux only.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

import uvloop
from fastapi import FastAPI
from http_load import drive, request, serving

import hropedb
from hropedb.cli.output import print_table

CLIENTS, ROUNDS = 64, 5
TEXT = "".join(topics.values())
SMALL, EDITED = 2_000, 100_000

bare = FastAPI()


@bare.get("/hello")
async def hello():
    return {"hello": "world"}


def measure(server, seconds, step):
    """Requests for each second of wall time, and of the server's CPU time."""
    cpu, began = server.cpu_seconds(), time.monotonic()
    count = uvloop.run(drive(server, CLIENTS, seconds, step))
    wall = time.monotonic() - began
    time.sleep(1)  # what the catalog has left to do counts as CPU time too
    return count / wall, count / (server.cpu_seconds() - cpu)


def run(folder, seconds):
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

    plain = ("uvicorn", "rest:bare", "--app-dir", Path(__file__).parent, "--no-access-log")
    with serving(*plain) as floor, serving(*store, "serve") as server:
        work = {
            "bare FastAPI route": (floor, greet),
            "checkout of 2 KB": (server, check_out),
            "durable edit in 100 KB": (server, edit),
        }
        rounds = [
            {name: measure(target, seconds, step) for name, (target, step) in work.items()}
            for _ in range(ROUNDS + 1)
        ][1:]
    return {name: [median(each[name][i] for each in rounds) for i in (0, 1)] for name in work}


def main():
    with tempfile.TemporaryDirectory(dir=os.environ.get("HROPEDB_BENCH_FOLDER")) as folder:
        rates = run(folder, float(sys.argv[1]) if sys.argv[1:] else 3)
    floor = next(iter(rates.values()))
    print_table(
        ("64 clients", "requests/s", "of bare", "requests/CPU s", "of bare"),
        [
            (name, round(wall), f"{wall / floor[0]:.0%}", round(cpu), f"{cpu / floor[1]:.0%}")
            for name, (wall, cpu) in rates.items()
        ],
    )


if __name__ == "__main__":
    main()

"""Measures the planner on one core, in CPU time.

    python -m bench.planner [quality] [online] [speed] [million]

All but `speed` and `million` need HROPEDB_DATA, a folder with retrieval/NAME/requests.jsonl and
chunks.jsonl. `speed` sets each time beside that of planning with method="input" in the same run,
which is the cost of reading the requests and sorting them.
"""

import os
import random
import resource
import sys
import time
from itertools import accumulate
from pathlib import Path

import hropedb
from hropedb.cli.output import print_table
from hropedb.workload import read_chunks, read_requests

TRACES = ("nfcorpus", "scifact", "mtrag", "bfcl-bm25")
OPTIMA = {("scifact", 8): 1_023_000, ("bfcl-bm25", 5): 398_226, ("nfcorpus", 5): 1_616_254}


def trace(name, k=8):
    folder = Path(os.environ["HROPEDB_DATA"], "retrieval", name)
    requests = [list(request.chunks) for request in read_requests(folder / "requests.jsonl", k)]
    return requests, {c.id: c.weight for c in read_chunks(folder / "chunks.jsonl").values()}


def synthetic(count, chunk_count, universal=False, k=8):
    """Requests draw most chunks from a topic of 40, and the rest from all; both by Zipf's law."""
    rng = random.Random(0)
    ids = [f"chunk-{n}" for n in range(chunk_count)]
    popular = list(accumulate(1 / (n + 1) for n in range(chunk_count)))
    topics = [rng.sample(ids, 40) for _ in range(chunk_count // 20)]
    requests = [
        rng.choices(rng.choice(topics), cum_weights=popular[:40], k=k - 2 - universal)
        + rng.choices(ids, cum_weights=popular, k=2)
        + ["system"] * universal
        for _ in range(count)
    ]
    return requests, {chunk: rng.randint(50, 500) for chunk in [*ids, "system"]}


def timed(function, *arguments, **options):
    start = time.process_time()
    result = function(*arguments, **options)
    return result, time.process_time() - start


def planned(requests, weights, **options):
    """A plan, with all that a caller reads from it computed."""
    plan = hropedb.plan(requests, weights, **options)
    _ = plan.orders, plan.schedule, plan.cost
    return plan


def quality():
    rows = []
    for name, k in [*((name, 8) for name in TRACES), ("bfcl-bm25", 5), ("nfcorpus", 5)]:
        requests, weights = trace(name, k)
        others = [
            hropedb.plan(requests, weights, method=m)
            for m in ("frequency", "hitting-set", "greedy")
        ]
        auto, seconds = timed(planned, requests, weights)
        optimum = OPTIMA.get((name, k))
        savings = [f"{plan.saving:.2%}" for plan in (*others, auto)]
        over = f"{auto.cost / optimum - 1:.2%}" if optimum else "-"
        rows.append([name, k, *savings, f"{auto.gap:.2%}", over, f"{seconds:.2f} s"])
    header = ["trace", "k", "frequency", "hitting-set", "greedy", "auto", "certified gap"]
    print_table([*header, "over optimum", "auto takes"], rows)


def online():
    def serve(requests, weights, window):
        planner = hropedb.OnlinePlanner()
        starts = range(0, len(requests), window)
        return [o for s in starts for o in planner.place(requests[s : s + window], weights).orders]

    rows = []
    for name, k in [*((name, 8) for name in TRACES), ("bfcl-native", None)]:
        requests, weights = trace(name, k)
        baseline = hropedb.plan(requests, weights, method="input").cost
        rows.append([name])
        for window in (1, 32, 512):
            orders, seconds = timed(serve, requests, weights, window)
            cost = hropedb.plan(orders, weights, method="input").cost
            rows[-1] += [f"{1 - cost / baseline:.2%}", round(seconds / len(requests) * 1e6)]
    print_table(["trace", "W=1", "µs each", "W=32", "µs each", "W=512", "µs each"], rows)


def compare(cases):
    rows = []
    for label, method, (requests, weights) in cases:
        repeats = range(5 if len(requests) < 10_000 else 1)
        floor = min(timed(planned, requests, weights, method="input")[1] for _ in repeats)
        plan, seconds = min(
            (timed(planned, requests, weights, method=method) for _ in repeats), key=lambda r: r[1]
        )
        ratio, saving = f"{seconds / floor:.1f}x", f"{plan.saving:.1%}"
        rows.append([label, method, f"{seconds * 1000:,.1f} ms", ratio, saving])
    print_table(["requests", "method", "time", "against input", "saves"], rows)


def speed():
    rng = random.Random(0)
    compare(
        [
            ("16", "exact", ([rng.sample(range(20), 8) for _ in range(16)], None)),
            ("3,000", "greedy", synthetic(3_000, 3_000)),
            ("100,000, sparse", "greedy", synthetic(100_000, 100_000)),
            ("100,000, dense", "greedy", synthetic(100_000, 2_000)),
        ]
    )


def million():
    for label, chunk_count in (("sparse", 1_000_000), ("dense", 20_000)):
        compare([(f"1,000,000, {label}", "greedy", synthetic(1_000_000, chunk_count, True))])
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (quality, online, speed, million)}
    for name in sys.argv[1:] or parts:
        parts[name]()
        print()

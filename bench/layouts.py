"""The planner beside ContextPilot, which has an environment of its own for its start-up hook."""

import json
import re
import subprocess
from functools import partial

from bench.planner import TRACES, planned, trace
from bench.rows import Row, race

PYTHON = ".cache/contextpilot/bin/python"
SCRIPT = """
import json, sys, time
from contextpilot import ContextPilot
requests, pilot = json.load(sys.stdin), ContextPilot(use_gpu=False)
start = time.perf_counter()
orders, indices = pilot.reorder(requests)
print("\\nRESULT", json.dumps([time.perf_counter() - start, orders, list(indices)], default=int))
"""


def trie_weight(orders, weights):
    prefixes = {tuple(order[:size]) for order in orders for size in range(1, len(order) + 1)}
    return sum(weights[prefix[-1]] for prefix in prefixes)


def rows(scratch):
    for name in TRACES:
        requests, weights = trace(name)
        ids = list(weights)
        numbers = {chunk: number for number, chunk in enumerate(ids)}
        given = [[numbers[chunk] for chunk in request] for request in requests if request]
        command = [PYTHON, "-c", SCRIPT]
        output = subprocess.run(
            command, input=json.dumps(given).encode(), capture_output=True, check=True
        )
        seconds, orders, indices = json.loads(re.search(rb"\nRESULT (.*)", output.stdout)[1])
        assert [sorted(order) for order in orders] == [sorted(given[index]) for index in indices]
        theirs = trie_weight([[ids[number] for number in order] for order in orders], weights)

        def is_true(plan, weights=weights):
            return plan.cost == trie_weight(plan.orders, weights)

        (greedy,) = race(9, (partial(planned, requests, weights, method="greedy"), is_true))
        auto = planned(requests, weights)
        assert is_true(auto)
        yield Row(f"Greedy plan, {name}", "ContextPilot", greedy, seconds)
        yield Row(f"Prefill under `auto`, {name}", "ContextPilot", auto.cost, theirs, "tokens")

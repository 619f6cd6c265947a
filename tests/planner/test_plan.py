"""The arguments of hropedb.plan: pins, windows, odd input, and repeatability."""

import hashlib
import os
import random
import signal
import subprocess
import sys
import threading
from itertools import groupby

import numpy as np
import pytest

from hropedb import InvalidInputError, LimitError, OnlinePlanner, plan
from hropedb.planner import METHODS
from tests.planner.oracle import brute_force, check, random_instance, trie_cost, weigh


@pytest.mark.parametrize("window", [None, 1, 3])
@pytest.mark.parametrize("pin_at", ["end", "start"])
def test_pins_hold_the_top_chunks_in_place(pin_at, window):
    rng = random.Random(1)
    for _ in range(100):
        requests, weights = random_instance(rng)
        pin = rng.randint(1, 6)
        result = plan(requests, weights, pin=pin, pin_at=pin_at, window=window)
        for request, order in zip(requests, result.orders, strict=True):
            assert (order[-pin:] if pin_at == "end" else order[:pin]) == request[:pin]
        assert result.baseline_cost == trie_cost(requests, weights)
        assert result.lower_bound == plan(requests, weights).lower_bound
        assert check(result, requests, weights) == result.total - sum(result.reused)


def test_behind_a_pinned_start_the_rest_is_optimal():
    rng = random.Random(2)
    for _ in range(50):
        requests, weights = random_instance(rng, requests=5, chunks=4, size=4)
        heads = {request[0] for request in requests if request}
        rests = [[r[1:] for r in requests if r[:1] == [head]] for head in heads]
        optimum = weigh(heads, weights) + sum(brute_force(rest, weights) for rest in rests)
        assert plan(requests, weights, pin=1, pin_at="start").cost == optimum


@pytest.mark.parametrize("method", [method for method in METHODS if method != "interval"])
def test_a_window_neither_sees_nor_waits_for_later_requests(method):
    rng = random.Random(3)
    for _ in range(15):
        requests, weights = random_instance(rng, requests=30, chunks=10)
        window = rng.randint(1, 8)
        result = plan(requests, weights, method=method, window=window)
        check(result, requests, weights)
        assert [index // window for index in result.schedule] == [
            index // window for index in range(len(requests))
        ]
        early = plan(requests[: 2 * window], weights, method=method, window=window)
        assert early.orders == result.orders[: 2 * window]


def test_a_window_is_the_online_planner():
    requests, weights = random_instance(random.Random(5), requests=200, chunks=30)
    planner = OnlinePlanner()
    windows = [planner.place(requests[n : n + 7], weights) for n in range(0, len(requests), 7)]
    result = plan(requests, weights, window=7)
    assert result.orders == [order for window in windows for order in window.orders]
    assert sum(result.reused) == sum(sum(window.reused) for window in windows)


@pytest.mark.parametrize("options", [{}, {"window": 2}, {"pin": 1}])
@pytest.mark.parametrize("method", METHODS)
def test_empty_and_identical_requests(method, options):
    for requests, cost in [([], 0), ([[]], 0), ([[], []], 0), ([["a", "b", "a"]] * 9 + [[]], 2)]:
        result = plan(requests, method=method, **options)
        assert check(result, requests) == result.lower_bound == cost
        assert (result.saving, result.gap, result.replay().cost) == (0, 0, cost)
        assert sorted(index for part in result.split(3) for index in part) == sorted(
            result.schedule
        )


def test_any_iterables_ids_and_whole_numbers_will_do():
    requests = (iter(request) for request in [(None, (1, 2), 3), (3, "3", None)])
    result = plan(requests, {None: 2.0, (1, 2): np.int64(5), 3: 0, "3": 7, "unused": -1})
    assert (result.cost, result.orders[1][-1]) == (14, "3")
    assert plan(np.array([[1, 2, 3], [3, 2, 4]])).cost == 4


def test_a_long_log_keeps_its_numbering_and_drops_repeats():
    rng = random.Random(8)
    requests = [rng.choices(range(n // 9 + 1), k=rng.randrange(6)) for n in range(25_000)]
    requests[15_000] = iter(requests[15_001])
    orders = plan(requests, method="input").orders
    requests[15_000] = requests[15_001]
    assert orders == [list(dict.fromkeys(request)) for request in requests]
    assert plan([["a"] * 2000]).orders == [["a"]]
    with pytest.raises(InvalidInputError, match="request 25000 must be a sequence of hashable"):
        plan([*requests, [1, [2]]])


def test_each_request_of_an_iterator_is_read_before_the_next():
    groups = (hits for _, hits in groupby(["a1", "a2", "b1"], key=lambda hit: hit[0]))
    assert plan(groups).orders == [["a1", "a2"], ["b1"]]


def test_requests_that_change_meanwhile_are_refused():
    class Growing:
        def __hash__(self):
            request.append("more")
            return 0

    request = [Growing()]
    with pytest.raises(InvalidInputError, match="were changed"):
        plan([request])


def test_the_heaviest_chunks_overflow_nothing():
    rng = random.Random(6)
    requests = [rng.sample(range(1100), 1024) for _ in range(4)]
    weights = dict.fromkeys(range(1100), 2**31 - 1)
    for options in ({}, {"method": "anneal"}, {"window": 1}, {"window": 3}):
        result = plan(requests, weights, **options)
        assert 2**40 < result.lower_bound <= check(result, requests, weights) < result.baseline_cost


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"requests": None}, "must be a sequence"),
        ({"requests": {"q": ["a"]}}, "not dict"),
        ({"requests": [["a"], "bc"]}, "request 1 must be a sequence of chunk ids, not str"),
        ({"requests": [7]}, "request 0"),
        ({"requests": [[["a"]]]}, "hashable"),
        ({"weights": {"a": 1}}, "chunk 'b' has no weight"),
        ({"weights": {}}, "has no weight"),
        ({"weights": [1, 2]}, "weights must map"),
        *(({"weights": {"a": 1, "b": bad}}, "weight of 'b'") for bad in (-1, 0.5, "3", None, True)),
        ({"weights": {"a": float("nan"), "b": 1}}, "weight of 'a'"),
        ({"method": "best"}, "one of input, frequency"),
        ({"pin": -1}, "pin must"),
        ({"pin_at": "middle"}, "end, start"),
        ({"window": 0}, "window must"),
        ({"seed": "x"}, "seed must"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        plan(**{"requests": [["a", "b"]], **arguments})


def test_limits():
    with pytest.raises(LimitError, match="chunks_per_request is 1,024"):
        plan([range(1025)])
    for tokens in (2**31, 2**32):
        with pytest.raises(LimitError, match="chunk_tokens"):
            plan([["a"]], {"a": tokens})
    with pytest.raises(LimitError, match="requests_per_plan"):
        plan([[]] * 2_000_001)


FINGERPRINT = """
import hashlib, hropedb
draw = lambda *key: hashlib.sha256(repr(key).encode()).digest()[0]
requests = [{f"c{draw(r, n) % 60}" for n in range(6)} for r in range(80)]
weights = {f"c{c}": 1 + draw(c) for c in range(60)}
plans = [hropedb.plan(requests, weights, window=window, seed=3) for window in (None, 1, 16)]
print([(plan.orders, plan.schedule, plan.lower_bound) for plan in plans])
"""


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_a_plan_is_the_same_on_every_machine(hash_seed):
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    printed = subprocess.check_output([sys.executable, "-c", FINGERPRINT], env=environment)
    assert hashlib.sha256(printed.strip()).hexdigest()[:16] == "c9500405d0f11cd6"


def test_ctrl_c_stops_the_kernel_and_other_threads_run_meanwhile():
    rng = random.Random(7)
    minutes_of_work = [
        [(part, c) for c in rng.sample(range(24), 9)] for part in range(3000) for _ in range(20)
    ]
    workers = []

    def interrupt():
        while not workers:
            workers.extend(
                t for t in threading.enumerate() if t.name == "hropedb-planner" and t.is_alive()
            )
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            plan(minutes_of_work, method="exact")
    finally:
        signal.signal(signal.SIGINT, previous)
    workers[0].join(60)
    assert not workers[0].is_alive()

"""Real retrieval traces, against figures from independent prototypes and an integer program."""

import pytest

from hropedb import plan
from tests.planner.oracle import check, trace

# The input order's cost, then the percentage saved by greedy, annealing, and windows of 32 and 512.
REFERENCE = {
    "nfcorpus": (3_756_310, 33.0, 33.6, 21.0, 23.2),
    "scifact": (1_241_700, 17.2, 17.6, 9.5, 16.5),
    "mtrag": (5_240_721, 32.4, 33.5, 22.9, 29.2),
    "bfcl-bm25": (1_305_290, 44.4, 45.6, 34.6, 40.3),
}


def saved(name, k=8, **options):
    result = plan(*trace(name, k), **options)
    check(result, *trace(name, k))
    return 100 * result.saving


@pytest.mark.parametrize("name", REFERENCE)
def test_savings_and_certificate(name):
    baseline, greedy, annealed, window_32, window_512 = REFERENCE[name]
    auto = plan(*trace(name))
    check(auto, *trace(name))
    assert auto.baseline_cost == baseline
    assert 100 * auto.saving >= annealed - 0.1
    assert 0 <= auto.gap <= 0.035
    assert saved(name, method="greedy") >= greedy - 0.2
    assert saved(name, window=32) > window_32
    assert saved(name, window=512) > window_512


@pytest.mark.parametrize(
    ("name", "k", "optimum"),
    [("scifact", 8, 1_023_000), ("bfcl-bm25", 5, 398_226), ("nfcorpus", 5, 1_616_254)],
)
def test_proven_optima(name, k, optimum):
    result = plan(*trace(name, k))
    assert result.lower_bound <= optimum <= result.cost <= 1.003 * optimum


@pytest.mark.parametrize(
    ("name", "k", "least"),
    [("nfcorpus", 8, 21.5), ("mtrag", 8, 21.5), ("bfcl-bm25", 8, 32.5), ("bfcl-native", None, 7)],
)
def test_one_arrival_at_a_time(name, k, least):
    assert saved(name, k, window=1) >= least


def test_pins_cost_some_of_the_saving_or_all():
    assert saved("nfcorpus", method="greedy", pin=1) == pytest.approx(23.7, abs=0.3)
    assert saved("bfcl-bm25", 5, method="greedy", pin=3) == pytest.approx(-14.6, abs=0.3)
    assert saved("bfcl-bm25", 5, method="greedy", pin=3, pin_at="start") > 0

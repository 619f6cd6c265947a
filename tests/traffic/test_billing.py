"""The model of hosted caches, on cases worked out from the providers' documentation."""

import pytest

from hropedb.traffic.billing import HostedCache, rules_for
from hropedb.traffic.request import Request

CLAUDE = "claude-sonnet-4-5"


def block(letter, tokens, ttl=None):
    mark = {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}
    return {"type": "text", "text": letter * 4 * tokens, **mark}


def request(*blocks, model=CLAUDE, **fields):
    return Request({"model": model, "messages": [{"role": "user", "content": [*blocks]}], **fields})


def test_a_write_costs_more_and_a_read_less():
    cache = HostedCache(rules_for(CLAUDE))
    first = cache.charge(request(block("a", 2000, "5m"), block("b", 500)), 0)
    second = cache.charge(request(block("a", 2000, "5m"), block("c", 500)), 10)
    assert first[:3] == (0, 2000, 2500 + 500)
    assert second[:3] == (2000, 0, 200 + 500)


@pytest.mark.parametrize(
    ("shared", "later", "read", "expired", "early"),
    [
        (block("a", 2000), 10, 0, 0, 0),
        (block("a", 1000, "5m"), 10, 0, 0, 0),
        (block("a", 2000, "5m"), 301, 0, 2000, 2000),
        (block("a", 2000, "1h"), 301, 2000, 2000, 2000),
        (block("a", 2000, "5m"), 0.1, 0, 0, 2000),
    ],
)
def test_marks_minimum_and_lifetime(shared, later, read, expired, early):
    cache = HostedCache(rules_for(CLAUDE))
    cache.charge(request(shared, block("b", 500)), 0)
    charge = cache.charge(request(shared, block("c", 500)), later)
    assert (charge.read, charge.expired, charge.early) == (read, expired, early)


def test_a_read_renews_the_lifetime():
    cache = HostedCache(rules_for(CLAUDE))
    reads = [
        cache.charge(request(block("a", 2000, "5m")), time).read for time in (0, 200, 400, 800)
    ]
    assert reads == [0, 2000, 2000, 0]


@pytest.mark.parametrize(("added", "read"), [(19, 2000), (20, 0)])
def test_a_mark_looks_back_twenty_blocks(added, read):
    cache = HostedCache(rules_for(CLAUDE))
    cache.charge(request(block("a", 2000, "5m")))
    later = [block("b", 1)] * (added - 1) + [block("c", 1, "5m")]
    assert cache.charge(request(block("a", 2000), *later)).read == read


def test_openai_caches_in_steps_unasked_and_apart_for_each_key():
    cache = HostedCache(rules_for("gpt-4o"))

    def ask(ending, **fields):
        return cache.charge(request({"text": "a" * 8000 + ending}, model="gpt-4o", **fields))

    assert ask("b" * 400).cost == 2100
    assert ask("c" * 400)[:3] == (1920, 128, 960 + 180)
    assert ask("c" * 400, prompt_cache_key="other").read == 0


def test_which_models_are_hosted():
    assert rules_for("us.anthropic.claude-haiku-4-5-20251001-v1:0").minimum_tokens == 4096
    assert rules_for("openai/gpt-5.6").marking == "caller and end"
    assert [rules_for(name) for name in ("gpt-oss-20b", "gpt2", "Qwen/Qwen3-32B")] == [None] * 3

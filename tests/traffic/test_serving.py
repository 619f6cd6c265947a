"""What a provider's rules, or an engine's own counts, lose beside the ideal cache."""

import pytest

import hropedb
from bench.corpus import prose
from hropedb.traffic.billing import HostedCache, rules_for
from hropedb.traffic.request import Request
from tests.traffic import plants

CLAUDE = "claude-sonnet-4-5"  # $3 for a million tokens
MARK = {"cache_control": {"type": "ephemeral"}}


def questions(gap=10, mark=MARK, tokens=2000, model=CLAUDE, cached=None):
    """Twenty requests that share only their system prompt."""
    system = [{"type": "text", "text": prose(4 * tokens), **mark}]
    usage = {"usage": {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": cached}}}
    return [
        {
            "time": 1_800_000_000 + gap * number,
            "body": {"model": model, "system": system, "messages": [question]},
            "response": usage,
        }
        for number in range(20)
        for question in [{"role": "user", "content": f"{number} is the question"}]
    ]


def lost(log, **options):
    return {cause.cause: cause.tokens_lost for cause in hropedb.explain(log, **options).causes}


@pytest.mark.parametrize(
    ("cause", "planted"),
    [
        ("unmarked", {"mark": {}}),
        ("below_minimum", {"tokens": 600}),
        ("expired", {"gap": 400}),
        ("expired", {"gap": 4000, "model": "gpt-4o"}),
        ("concurrent", {"gap": 0.01}),
        ("not_reported", {"cached": 0}),
        ("not_reported", {"cached": 0, "model": "m"}),
    ],
)
def test_one_cause(cause, planted):
    shared = 19 * planted.get("tokens", 2000)
    assert lost(questions(**planted)) == {cause: pytest.approx(shared, rel=0.05)}


def test_two_causes():
    log = questions(gap=400, model="claude-opus-4-8") + questions(mark={})
    causes = lost(log)
    assert [causes["expired"], causes["unmarked"]] == pytest.approx([19 * 2000] * 2, rel=0.05)


def test_no_cause():
    assert lost(questions()) == lost(questions(model="gpt-4o")) == {}
    assert lost(questions(gap=400, cached=1990)) == {}, "the provider's count is the judge"
    assert lost(questions(mark={}), own_engine=True) == {}
    assert lost(questions(tokens=600), minimum_tokens=512) == {}


def test_the_bill_and_the_longer_lifetime():
    def dollars(tokens):
        return pytest.approx(tokens * 3e-6, rel=0.04)

    (often,) = hropedb.explain(questions()).bills
    assert (often.cost, often.longer_lifetime_pays) == (dollars(2500 + 19 * 208), False)
    report = hropedb.explain(questions(gap=400))
    (seldom,) = report.bills
    assert (seldom.cost, seldom.cost_without_cache) == (dollars(20 * 2500), dollars(20 * 2000))
    assert seldom.cost_with_longer_lifetime == dollars(4000 + 19 * 208)
    assert seldom.longer_lifetime_pays
    assert report.causes[0].cost == dollars(19 * 2300)


def test_prices_can_be_given():
    log = plants.clock(plants.agent_log(2))
    (cause,) = hropedb.explain(log, input_price=2, cached_price=0.5).causes
    assert cause.cost == pytest.approx(cause.tokens_lost * 1.5e-6, rel=0.001)
    assert hropedb.explain(log).causes[0].cost is None
    with pytest.raises(hropedb.InvalidInputError, match="needs an input price"):
        hropedb.explain(log, cached_price=1)


def test_a_clock_in_a_marked_agent_is_the_only_cause():
    def marked(body):
        system, *turns = body["messages"]
        blocks = [{"type": "text", "text": system["content"], **MARK}]
        return {"model": CLAUDE, "system": blocks, "messages": turns, **MARK}

    clean = plants.agent_log(6, tools=0)
    assert lost(map(marked, clean)) == {}
    assert list(lost(map(marked, plants.clock(clean)))) == ["volatile_text"]

    cache = HostedCache(rules_for(CLAUDE))
    tokens = sum(cache.charge(Request(marked(body))).cost for body in clean)
    (bill,) = hropedb.explain(map(marked, clean)).bills
    assert bill.cost == pytest.approx(tokens * 3e-6, rel=0.05)


def test_the_hit_rate_against_the_size_of_the_cache():
    """Four prompts of 1,000 tokens in turn defeat an LRU cache until it holds nearly all."""
    log = [{"prompt": [number % 4] * 1000} for number in range(40)]
    sizes = {s.capacity_tokens: s.cached_tokens for s in hropedb.explain(log).cache_sizes}
    assert sizes == {1024: 0, 2048: 0, 4096: 36_000}

"""Each cause, planted in real logs, against a brute-force count over plain strings."""

import json
import random
from functools import cache, reduce
from itertools import combinations

import pytest

import hropedb
from bench.corpus import prose
from tests.traffic import plants
from tests.traffic.plants import agent_log, computed_tokens, rag_body, retrievals

# In the order in which they break a prompt.
PLANTS = {
    plants.cache_key: "settings",
    plants.shuffled_tools: "tool_order",
    plants.shuffled_keys: "key_order",
    plants.fewer_tools: "tool_set",
    plants.name: "volatile_text",
    plants.clock: "volatile_text",
    plants.context: "context_before_history",
    plants.window: "history_rewritten",
    plants.cleared_results: "history_rewritten",
}
PAIRS = [pair for pair in combinations(PLANTS, 2) if PLANTS[pair[0]] != PLANTS[pair[1]]]
SAME_PLACE = [
    {plants.cache_key, plants.shuffled_tools, plants.shuffled_keys},
    {plants.context, plants.window},
]


def near(tokens):
    return pytest.approx(tokens, rel=0.05)


def lost(log):
    return {cause.cause: cause.tokens_lost for cause in hropedb.explain(log).causes}


@cache
def planted(*chosen, fixed=()):
    """Context is new text even where it does no harm, so its fix moves it."""
    moved = [plants.context_last] if plants.context in fixed else []
    ordered = [plant for plant in chosen if plant not in fixed]
    return reduce(lambda log, plant: plant(log), [*ordered, *moved], agent_log(8))


def computed(*chosen, fixed=()):
    return computed_tokens(planted(*chosen, fixed=fixed))


@pytest.mark.parametrize("plant", PLANTS, ids=lambda plant: plant.__name__)
def test_one_cause(plant):
    report = hropedb.explain(planted(plant))
    gain = computed(plant) - computed(plant, fixed=(plant,))
    assert [(c.cause, c.tokens_lost) for c in report.causes] == [(PLANTS[plant], near(gain))]
    assert report.prompt_tokens - report.cached_tokens == pytest.approx(computed(plant), rel=0.01)
    assert report.attainable_cached_tokens - report.cached_tokens == near(gain)


@pytest.mark.slow
@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: "+".join(p.__name__ for p in pair))
def test_two_causes(pair):
    first, second = (PLANTS[plant] for plant in pair)
    before, between, after = (computed(*pair, fixed=pair[:count]) for count in range(3))
    found = lost(planted(*pair))
    assert found.keys() == {first, second}
    assert sum(found.values()) == near(before - after)
    if not any(adjacent.issuperset(pair) for adjacent in SAME_PLACE):
        assert found == {first: near(before - between), second: near(between - after)}


def test_the_example_is_two_real_requests_at_the_character_where_they_part():
    log = planted(plants.shuffled_tools, plants.clock)
    report = hropedb.explain(log)
    (cause,) = (cause for cause in report.causes if cause.cause == "volatile_text")
    pair = cause.example.earlier, cause.example.later
    ours, theirs = (log[each.request]["messages"][0]["content"] for each in pair)
    at = pair[1].offset
    assert (cause.where, cause.behind) == ("messages[0].content", ["tool_order"])
    assert ours[:at] == theirs[:at] and ours[at] != theirs[at]
    assert theirs[at - pair[1].at :].startswith(pair[1].text)
    assert "It is now" in pair[1].text[: pair[1].at]


def test_each_request_is_known_on_demand():
    log = planted(plants.window)
    report, texts = hropedb.explain(log), list(map(plants.flat, log))
    for index, characters in enumerate(plants.cached_characters(texts)):
        request = report.request(index)
        assert request.cached_tokens == pytest.approx(characters / 4, rel=0.01)
        if index:
            assert plants.cached_characters([texts[request.nearest], texts[index]])[1] == (
                pytest.approx(characters, abs=12)
            )
    assert [report.request(index).cause for index in (3, 6)] == [None, "history_rewritten"]
    assert report.example(6).later.where == "messages[1].content"


def test_a_summary_in_place_of_old_turns():
    def summarised(body):
        system, *turns = body["messages"]
        cut = (len(turns) - 5) // 8 * 8
        summary = [{"role": "user", "content": f"{cut} turns with {body['user']} went well."}]
        return body | {"messages": [system, *summary, *turns[cut + 1 :]]} if cut > 0 else body

    log = list(map(summarised, agent_log(8)))
    assert lost(log) == {"history_rewritten": near(computed_tokens(log) - computed())}


def test_json_that_is_spelled_anew_in_the_history():
    def respelled(number, message):
        if message["role"] != "tool" or not message["content"].startswith("{"):
            return message
        value = json.loads(message["content"])
        return message | {"content": json.dumps(value, sort_keys=bool(number % 2))}

    log = [
        body | {"messages": [respelled(number, message) for message in body["messages"]]}
        for number, body in enumerate(agent_log(8))
    ]
    assert lost(log) == {"key_order": near(computed_tokens(log) - computed())}


@cache
def planned(count):
    planner = hropedb.OnlinePlanner()
    return [
        (question, planner.place([texts], {text: len(text) for text in texts}).orders[0])
        for question, texts in retrievals(count)
    ]


@pytest.mark.parametrize(
    ("frame", "between"), [("{}", "\n\n"), ("[{n}] {}", "\n"), ('<doc id="{n}">\n{}\n</doc>', "\n")]
)
def test_the_order_of_passages(frame, between):
    sent, best = (
        [rag_body(*each, frame, between) for each in log] for log in (retrievals(300), planned(300))
    )
    assert lost(sent) == {"passage_order": near(computed_tokens(sent) - computed_tokens(best))}


def test_a_clock_before_passages():
    sent, best = ([rag_body(*each) for each in log] for log in (retrievals(300), planned(300)))
    before, between, after = map(computed_tokens, (plants.clock(sent), sent, best))
    assert lost(plants.clock(sent)) == {
        "volatile_text": near(before - between),
        "passage_order": near(between - after),
    }


@pytest.mark.parametrize("new_ones", [0, 1])
def test_the_same_passages_shuffled_or_behind_new_ones(new_ones):
    rng, (_, texts) = random.Random(0), retrievals(1)[0]
    news = [[prose(600, seed)] * new_ones for seed in range(40)]
    orders = [new + (texts if new else rng.sample(texts, 5)) for new in news]
    sent = [rag_body(f"Why {n}?", order, "<doc>\n{}\n</doc>") for n, order in enumerate(orders)]
    best = [rag_body(f"Why {n}?", texts + new, "<doc>\n{}\n</doc>") for n, new in enumerate(news)]
    assert lost(sent) == {"passage_order": near(computed_tokens(sent) - computed_tokens(best))}


@pytest.mark.parametrize(
    "body",
    [
        lambda text: {"prompt": text},
        lambda text: {"instructions": text, "input": "Hi"},
        lambda text: {"system": [{"text": text}], "messages": [{"role": "user", "content": "Hi"}]},
        lambda text: {"messages": [{"role": "user", "content": text}]},
    ],
)
@pytest.mark.parametrize("rules", [prose(4000), "word " * 800, "规则很长。" * 270])
def test_a_clock_in_every_api_and_kind_of_text(body, rules):
    log = [body(f"At {1000 + 7 * second} {rules}") for second in range(10)]
    assert lost(log) == {"volatile_text": near(9 * len(rules.encode()) / 4)}


@pytest.mark.slow
def test_clean_logs_have_no_cause():
    whole = agent_log(200, tools=0)
    finished = [{"messages": conversation["messages"]} for conversation in plants.conversations()]
    interleaved = sorted(whole[:1500], key=lambda body: len(body["messages"]))
    for log in (whole, finished, interleaved, whole[::3]):
        report = hropedb.explain(log)
        assert (report.causes, report.share_of_attainable) == ([], 1)


def test_unrelated_requests_have_no_cause():
    alone = [{"messages": [{"role": "user", "content": prose(3000, seed)}]} for seed in range(100)]
    new_passages = [rag_body(f"Why {n}?", [prose(900, n), prose(900, -n)]) for n in range(1, 100)]
    assert lost(alone) == lost(new_passages) == lost([]) == {}

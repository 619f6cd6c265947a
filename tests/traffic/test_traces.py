"""The three real traces, against counts that share no code with `explain`."""

import gzip
import json
import lzma

import pytest

import hropedb
from tests import needs
from tests.traffic import plants

pytestmark = pytest.mark.slow


def test_magagent():
    path = needs.data("traffic/magagent.jsonl.xz")
    with lzma.open(path) as file:
        prompts = [json.loads(line)["input"].encode() for line in file]
    report = hropedb.explain(path)
    assert report.requests == 746
    assert report.prompt_tokens == pytest.approx(sum(map(len, prompts)) / 4, abs=1)
    assert report.cached_tokens == pytest.approx(
        sum(plants.cached_characters(prompts)) / 4, rel=1e-3
    )


def test_mooncake():
    path = needs.data("traffic/mooncake-conversation.jsonl.gz")
    seen, total, cached = set(), 0, 0
    with gzip.open(path) as file:
        for request in map(json.loads, file):
            total += request["input_length"]
            cached += min(
                512 * len(seen.intersection(request["hash_ids"])), request["input_length"]
            )
            seen.update(request["hash_ids"])
    report = hropedb.explain(path)
    assert (report.prompt_tokens, report.tokens, report.causes) == (total, "given", [])
    assert report.cached_tokens == report.cache_sizes[-1].cached_tokens == cached


def test_ragpulse_blames_the_system_prompt_before_the_passages():
    log = [
        {
            "messages": [
                {"role": "system", "content": "\n\n".join(parts.pop("sys_prompt"))},
                {"role": "user", "content": "\n\n".join(t for ts in parts.values() for t in ts)},
            ]
        }
        for parts in plants.ragpulse()
    ]
    report = hropedb.explain(log)
    computed = report.prompt_tokens - report.cached_tokens
    assert computed == pytest.approx(plants.computed_tokens(log), rel=1e-3)
    assert [(cause.cause, cause.where, cause.behind) for cause in report.causes] == [
        ("volatile_text", "messages[0].content", []),
        ("passage_order", "messages[1].content", ["volatile_text"]),
    ]
    saving = (report.attainable_cached_tokens - report.cached_tokens) / computed
    assert saving == pytest.approx(0.179, rel=0.05)

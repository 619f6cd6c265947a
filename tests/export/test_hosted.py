"""What the hosted APIs demand of an export: ids of tool calls, cache keys and lifetimes."""

import re

import pytest

from hropedb import InvalidInputError, export
from tests.engines.workloads import read_lines

CHUNKS = {f"c{n}": f"passage {n} " * 40 for n in range(30)}
POLICY = "Follow the policy. " * 1000


def written(tmp_path, prompts, name, **options):
    [path] = export.write(prompts, tmp_path / "out", export.FileFormat(name, "m", **options))
    return [line.get("body") or line["params"] for line in read_lines(path)]


def questions(count, system=None):
    asked = [{"id": name, "chunks": [name], "question": "Why?"} for name in list(CHUNKS)[:count]]
    return export.prompts(asked, CHUNKS, system=system)


def test_each_result_answers_its_own_call_by_an_id_that_anthropic_takes(embedded, tmp_path):
    messages, number = [{"role": "user", "content": "Go"}], 0
    for ids in (["a"], ["a", "a"], ["a_1", "functions.f:0", "functions_f_0"], [None, None]):
        numbered = list(enumerate(ids, number))
        calls = [{"id": id, "function": {"name": "f", "arguments": {"n": n}}} for n, id in numbered]
        messages.append({"role": "assistant", "content": None, "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": id, "content": str(n)} for n, id in numbered]
        number += len(ids)
    embedded.chat("c").append(messages)
    [body] = written(tmp_path, export.branch_prompts([embedded.branch("c")]), "anthropic")
    blocks = [block for message in body["messages"] for block in message["content"]]
    calls = {block["id"]: block["input"]["n"] for block in blocks if "id" in block}
    results = {b["tool_use_id"]: int(b["content"][0]["text"]) for b in blocks if "tool_use_id" in b}
    assert calls == results and len(calls) == number
    assert all(re.fullmatch(r"[A-Za-z0-9_-]+", id) for id in calls)


@pytest.mark.parametrize("breakpoints", [False, True])
def test_prompts_that_share_a_cacheable_head_share_a_key(tmp_path, breakpoints):
    def keys(system, **options):
        bodies = written(
            tmp_path, questions(30, system), "openai", breakpoints=breakpoints, **options
        )
        return len({body["prompt_cache_key"] for body in bodies})

    tools = [{"type": "function", "function": {"name": "f", "description": POLICY}}]
    assert (keys(POLICY), keys("Be brief."), keys(None, params={"tools": tools})) == (1, 30, 1)
    assert (keys(POLICY[:3000]), keys(POLICY[:3000], min_cache_tokens=512)) == (30, 1)


def test_the_long_lifetime_is_asked_for_only_where_two_reads_repay_it(tmp_path):
    def marks(count, **options):
        bodies = written(tmp_path, questions(count, POLICY), "anthropic", **options)
        return [body["system"][0].get("cache_control") for body in bodies]

    assert marks(2) == [{"type": "ephemeral"}] * 2
    assert marks(2, cache_ttl="1h") == [None] * 2
    assert marks(3, cache_ttl="1h") == [{"type": "ephemeral", "ttl": "1h"}] * 3
    [body] = written(tmp_path, questions(1), "openai", breakpoints=True, cache_ttl="12h")
    assert body["prompt_cache_options"] == {"mode": "explicit", "ttl": "12h"}


@pytest.mark.parametrize(
    ("name", "ttl"), [("anthropic", "12h"), ("openai", "12h"), ("tokens", "1h")]
)
def test_a_lifetime_that_would_have_no_effect_is_refused(name, ttl):
    with pytest.raises(InvalidInputError, match="cache"):
        export.FileFormat(name, "m", cache_ttl=ttl)

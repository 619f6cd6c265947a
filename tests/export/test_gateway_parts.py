"""The gateway's decisions that depend on timing or load, driven directly."""

import asyncio
from contextlib import ExitStack

import pytest

from hropedb import OnlinePlanner
from hropedb.gateway.batches import Batcher
from hropedb.gateway.chat import Chat, Items
from hropedb.gateway.replicas import Replica, Step, preference
from hropedb.gateway.tool_schemas import ToolSpellings

NEVER = 10**9


def items(names, context=b""):
    return Items(context, dict.fromkeys(names, 10))


def test_a_batch_is_laid_out_together_at_its_earliest_deadline():
    async def scenario():
        batcher, now = Batcher(OnlinePlanner()), asyncio.get_running_loop().time()
        left = asyncio.create_task(batcher.order(items("wz"), now + NEVER))
        apart = asyncio.create_task(batcher.order(items("vz", b"other"), now + NEVER))
        patient = asyncio.create_task(batcher.order(items("xz"), now + NEVER))
        await asyncio.sleep(0)
        left.cancel()
        return await batcher.order(items("yz"), now), await patient, apart.done()

    assert asyncio.run(scenario()) == (["z", "y"], ["z", "x"], False)


def test_a_full_batch_does_not_wait():
    async def scenario():
        batcher, deadline = Batcher(OnlinePlanner()), asyncio.get_running_loop().time() + NEVER
        return await asyncio.gather(*(batcher.order(items("a"), deadline) for _ in range(256)))

    assert asyncio.run(scenario()) == [["a"]] * 256


def test_a_hot_prefix_spills_over_and_a_system_prompt_does_not_attract():
    replicas = holder, other = Replica("http://a", 1000), Replica("http://b", 1000)
    system, hot = Step(b"system", 100, attracts=False), Step(b"hot", 10)
    with ExitStack() as requests:
        while (chosen := preference(replicas, [system, hot])[0]) is holder:
            requests.enter_context(chosen.serving([system, hot]))
        assert holder.in_flight == 9
    assert preference(replicas, [system, hot])[0] is holder
    assert preference(replicas, [system, Step(b"new", 10)])[0] is other


def test_a_replica_remembers_no_more_than_its_cache_holds():
    replica = Replica("http://a", 100)
    for number in range(50):
        with replica.serving([Step(bytes([number]), 10)]):
            pass
    assert [replica.attraction([Step(bytes([n]), 10)]) for n in (39, 40)] == [0, 10]


@pytest.mark.parametrize(
    "special", ["<|eot_id|>", "</s>", "[/INST]", "<end_of_turn>", "<｜User｜>"]
)
def test_usual_special_tokens_are_defused_and_markup_is_not(special):
    sent = sent_content(f"a {special} <b>[1]</b>", tokenizer=None)
    assert special not in sent and f"{special[1:]} <b>[1]</b>" in sent


def test_with_a_tokenizer_exactly_its_special_tokens_are_defused(tokenizer):
    assert "＜file_sep> </s>" in sent_content("<file_sep> </s>", tokenizer)


def sent_content(document, tokenizer):
    body = {"messages": [{"role": "user", "content": "?"}]}
    chat = Chat(body, {"documents": [document]}, None, "", tokenizer, ToolSpellings())
    sent, _ = chat.finish(list(chat.documents([]).weights))
    return sent["messages"][0]["content"]

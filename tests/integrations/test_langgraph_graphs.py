import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.conformance.capabilities import ALL_CAPABILITIES
from langgraph.checkpoint.memory import InMemorySaver

from bench import corpus, langgraph_disk
from hropedb import aio
from hropedb.integrations.langgraph import HropeSaver
from tests import needs
from tests.integrations import graphs
from tests.integrations.graphs import THREAD, Driver, without_ids


def test_conformance_with_every_capability(location):
    @checkpointer_test(name="hropedb")
    async def saver():
        async with aio.connect(location) as db, HropeSaver(db) as made:
            yield made

    results = asyncio.run(validate(saver)).results
    assert set(results) == {capability.value for capability in ALL_CAPABILITIES}
    for result in results.values():
        assert result.failures == []
        assert result.detected and result.tests_passed and not result.tests_skipped


def tell(scenario, saver, is_async=False, durability="async"):
    def drive(builder):
        return Driver(builder.compile(checkpointer=saver), is_async, durability)

    return list(map(without_ids, scenario(drive)))


@pytest.mark.parametrize("scenario", graphs.SCENARIOS)
@pytest.mark.parametrize("way", [(False, "async"), (True, "exit")], ids=str)
def test_graphs_run_as_with_the_saver_in_memory(embedded, scenario, way):
    assert tell(scenario, HropeSaver(embedded), *way) == tell(scenario, InMemorySaver(), *way)


@pytest.mark.parametrize("scenario", [graphs.subgraphs, graphs.SCENARIOS[-1]])
def test_on_every_backend(location, scenario):
    with HropeSaver(location) as saver:
        assert tell(scenario, saver, True) == tell(scenario, InMemorySaver(), True)


@pytest.mark.parametrize("state", graphs.CHAT_STATES)
def test_a_pruned_or_copied_thread_goes_on(embedded, state):
    saver, copy = HropeSaver(embedded), {"configurable": {"thread_id": "copy"}}
    graph = graphs.chain(state, echo=graphs.echo).compile(checkpointer=saver)
    expected = []
    for turn in range(7):
        expected += [str(turn), f"heard {turn}"]
        graph.invoke({"messages": [HumanMessage(str(turn))]}, THREAD)
        saver.prune(["thread"])
        assert [m.content for m in graph.get_state(THREAD).values["messages"]] == expected
    assert len(list(saver.list(THREAD))) < (8 if state is graphs.DeltaState else 2)
    saver.copy_thread("thread", "copy")
    saver.delete_thread("thread")
    result = graph.invoke({"messages": [HumanMessage("new")]}, copy)
    assert [m.content for m in result["messages"]] == [*expected, "new", "heard new"]
    saver.prune(["copy"], strategy="delete")
    assert embedded.docs() == []


def test_two_runs_that_append_to_one_transcript_part_ways(embedded):
    both_loaded = threading.Barrier(2)

    def echo(state):
        if len(state["messages"]) > 1:
            both_loaded.wait(30)
        return graphs.echo(state)

    def say(text, config):
        graph = graphs.chain(graphs.TranscriptState, echo=echo).compile(HropeSaver(embedded))
        graph.invoke({"messages": [HumanMessage(text)]}, config)
        return graph

    graph = say("start", THREAD)
    start = graph.get_state(THREAD).config
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(say, "ab", [start, start]))
    ends = [state for state in graph.get_state_history(THREAD) if not state.next]
    assert sorted([m.content for m in state.values["messages"]] for state in ends) == [
        ["start", "heard start"],
        ["start", "heard start", "a", "heard a"],
        ["start", "heard start", "b", "heard b"],
    ]


def test_agent_conversations_take_less_disk_than_the_best_saver_in_sqlite(folder):
    """All 5,308 messages must fit in 12.8 MB. A part shares less, so it is the harder test."""
    conversations = corpus.transcripts(needs.data(langgraph_disk.TRANSCRIPTS))[::11]
    share = sum(len(chat["messages"]) for chat in conversations) / 5308
    _, compacted = langgraph_disk.in_hropedb(folder, conversations)
    assert compacted < 12_800_000 * share

"""Runs of real graphs, told so that two savers must tell them alike."""

import asyncio
import operator
import re
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

THREAD = {"configurable": {"thread_id": "thread"}}


class Driver:
    """Calls a graph by its blocking methods or by its async ones."""

    def __init__(self, graph, is_async, durability):
        self.graph, self.is_async, self.durability = graph, is_async, durability

    def call(self, name, *args, **options):
        if self.is_async:
            return asyncio.run(getattr(self.graph, f"a{name}")(*args, **options))
        return getattr(self.graph, name)(*args, **options)

    def invoke(self, value, config=THREAD):
        return self.call("invoke", value, config, durability=self.durability)

    def history(self, **options):
        async def collect():
            return [state async for state in self.graph.aget_state_history(THREAD, **options)]

        if self.is_async:
            return asyncio.run(collect())
        return list(self.graph.get_state_history(THREAD, **options))

    def story(self):
        states = self.history()
        places = {s.config["configurable"]["checkpoint_id"]: n for n, s in enumerate(states)}
        return [
            (
                state.values,
                state.next,
                state.metadata,
                [(t.name, t.result, bool(t.error), t.interrupts) for t in state.tasks],
                state.parent_config
                and places[state.parent_config["configurable"]["checkpoint_id"]],
            )
            for state in states
        ]


def without_ids(told):
    return re.sub(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", "ID", repr(told))


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


def note(text):
    return lambda state: {"notes": [f"{text}{len(state['notes'])}"]}


def ask(state):
    return {"notes": [interrupt("first?"), interrupt("second?")]}


def chain(state, **nodes):
    return StateGraph(state).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def interrupts(drive):
    run = drive(chain(Notes, before=note("a"), ask=ask, after=note("z")))
    for value in ({"notes": []}, Command(resume="yes"), Command(resume="no")):
        yield run.invoke(value)
        yield run.story()


def time_travel(drive):
    run = drive(chain(Notes, a=note("a"), b=note("b"), c=note("c")))
    yield run.invoke({"notes": []})
    yield run.invoke({"notes": ["again"]})
    past = run.history()[len(run.history()) // 2]
    yield run.invoke(None, past.config)
    yield run.invoke(None, run.call("update_state", past.config, {"notes": ["edit"]}, as_node="a"))
    yield run.story()
    yield [s.values for s in run.history(filter={"source": "loop"}, before=past.config, limit=2)]


def subgraphs(drive):
    inner = chain(Notes, deep=note("deep"), ask=ask).compile()
    middle = chain(Notes, mid=note("mid"), inner=inner).compile()
    run = drive(chain(Notes, top=note("top"), middle=middle, last=note("last")))
    yield run.invoke({"notes": []})
    state = run.call("get_state", THREAD, subgraphs=True)
    yield state.tasks[0].state.tasks[0].state.values
    yield run.invoke(Command(resume=1))
    yield run.invoke(Command(resume=2))
    yield run.story()
    yield sorted(
        without_ids((found.config, found.checkpoint["channel_values"]))
        for found in run.graph.checkpointer.list(THREAD)
    )


def parallel_branches(drive):
    """One branch stops. The writes of the others are kept, so they run only once."""
    calls = []

    def work(number):
        calls.append(number)
        return {"notes": [number]}

    def flaky(state):
        return {"notes": [interrupt("go on?")]}

    builder = StateGraph(Notes).add_node(work).add_node(flaky).add_edge(START, "flaky")
    builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(12)])
    run = drive(builder.add_edge("work", END))
    yield run.invoke({"notes": []})
    yield run.invoke(Command(resume="go"))
    yield sorted(calls), run.story()


def failures(drive):
    errors = [RuntimeError("once")]

    def flaky(state):
        if errors:
            raise errors.pop()
        return {"notes": ["recovered"]}

    run = drive(chain(Notes, a=note("a"), flaky=flaky))
    try:
        run.invoke({"notes": []})
    except RuntimeError:
        yield run.story()
    yield run.invoke(None)


def functional(drive):
    @task
    def double(number):
        return 2 * number

    def main(number, *, previous=None):
        return (previous or 0) + double(number).result() + interrupt("more?")

    class Builder:
        def compile(self, checkpointer):
            return entrypoint(checkpointer=checkpointer)(main)

    run = drive(Builder())
    for value in (1, Command(resume=10), 2, Command(resume=100)):
        yield run.invoke(value)


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(lambda old, new: sum(new, old), snapshot_frequency=5)]


class TranscriptState(TypedDict):
    messages: Annotated[list, TranscriptChannel]


def echo(state):
    return {"messages": [AIMessage(f"heard {state['messages'][-1].content}")]}


def conversation(state):
    def scenario(drive):
        run = drive(chain(state, echo=echo))
        for turn in range(4):
            yield run.invoke({"messages": [HumanMessage(f"turn {turn}", id=f"h{turn}")]})
        past = run.history()[3]
        yield run.invoke({"messages": [HumanMessage("instead", id="fork")]}, past.config)
        if state is not DeltaState:
            run.call("update_state", THREAD, {"messages": [RemoveMessage("h0")]})
        yield run.invoke({"messages": [HumanMessage("last", id="last")]})
        yield [found.values for found in run.history()]

    scenario.__name__ = state.__name__
    return scenario


CHAT_STATES = [MessagesState, DeltaState, TranscriptState]
SCENARIOS = [interrupts, time_travel, subgraphs, parallel_branches, failures, functional]
SCENARIOS += map(conversation, CHAT_STATES)

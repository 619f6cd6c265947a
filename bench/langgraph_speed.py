"""LangGraph's steps and listings, beside its SQLite saver: rows of `everyday`."""

import os
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

from langchain_core.messages import convert_to_messages
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph

from bench.clock import Contestant, cpu_race
from bench.rows import Row, real_messages
from hropedb.integrations.langgraph import HropeSaver

PEER = "its SQLite saver"
STEPS, THREADS = 20, 500


@contextmanager
def savers(scratch):
    for product in ("LANGSMITH", "LANGCHAIN"):
        os.environ[f"{product}_TRACING"] = os.environ[f"{product}_TRACING_V2"] = "false"
    folder = Path(mkdtemp(dir=scratch))
    with (
        HropeSaver(folder / "store") as ours,
        SqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as theirs,
    ):
        yield ours, theirs


def talker(saver, script):
    """A graph that adds the script's next message at each step, until the thread has `length`."""

    def speak(state, config):
        return {"messages": [script[config["configurable"]["first"] + len(state["messages"])]]}

    def go_on(state, config):
        return "speak" if len(state["messages"]) < config["configurable"]["length"] else END

    builder = StateGraph(MessagesState).add_node(speak).add_edge(START, "speak")
    graph = builder.add_conditional_edges("speak", go_on).compile(checkpointer=saver)

    def run(thread, given, length):
        first = thread * 37 % (len(script) - length)
        place = {"thread_id": str(thread), "first": first, "length": length}
        config = {"configurable": place, "metadata": {"user": f"user-{thread}"}}
        state = graph.invoke({"messages": script[first : first + given]}, config)
        return [message.content for message in state["messages"]]

    return run


def step_row(scratch, script, length):
    """Each call is a new thread, whose steps begin below that length and end as far above it."""
    with savers(scratch) as pair:
        runs = [talker(saver, script) for saver in pair]
        given = length - STEPS // 2
        ours, theirs = (Contestant(lambda n, run=run: run(n, given, given + STEPS)) for run in runs)
        times = cpu_race(ours, theirs, 1)
    return Row(f"LangGraph: a step at {length} messages", PEER, *(t / STEPS for t in times))


def list_rows(scratch, script):
    def listing(saver, **options):
        return [
            (f.config["configurable"]["thread_id"], f.metadata) for f in saver.list(None, **options)
        ]

    with savers(scratch) as pair:
        runs = [talker(saver, script) for saver in pair]
        for thread in range(THREADS):
            for run in runs:
                run(thread, 1, 3)
        for work, options in {
            "the newest 10": lambda n: {"limit": 10},
            "by filter": lambda n: {"filter": {"user": f"user-{n % THREADS}"}},
        }.items():
            ours, theirs = (Contestant(lambda n, s=s, o=options: listing(s, **o(n))) for s in pair)
            times = cpu_race(ours, theirs, 1, 9)
            yield Row(f"LangGraph: list {work}, of {THREADS} threads", PEER, *times)
        first = Contestant(lambda _: listing(HropeSaver(pair[0]._db), limit=10))
        times = cpu_race(first, Contestant(lambda _: listing(pair[1], limit=10)), 1, 3)
        yield Row("LangGraph: list the newest 10, a saver's first time", PEER, *times)


def rows(scratch):
    ids = count()
    turns = [
        turn | {"content": turn["content"] or "", "id": f"{next(ids):036}"}
        for turn in real_messages()
    ]
    script = convert_to_messages(turns)
    yield step_row(scratch, script, 30)
    yield step_row(scratch, script, 200)
    yield from list_rows(scratch, script)

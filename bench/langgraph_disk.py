"""LangGraph checkpoints of 200 agent conversations: the default state, one step a message."""

import os
from pathlib import Path
from tempfile import mkdtemp

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph

import hropedb
from bench import corpus
from bench.footprint import Footprint, folder_bytes
from bench.rows import Row, data
from hropedb.integrations.langgraph import HropeSaver

TRANSCRIPTS = "transcripts/tau-airline-gpt4o.jsonl.gz"


def replay(saver, conversations):
    """Runs each conversation as a thread, and checks what it left."""
    for product in ("LANGSMITH", "LANGCHAIN"):
        os.environ[f"{product}_TRACING"] = os.environ[f"{product}_TRACING_V2"] = "false"
    scripts = {
        str(chat["id"]): [turn | {"content": turn["content"] or ""} for turn in chat["messages"]]
        for chat in conversations
    }

    def rest(state, config):
        return scripts[config["configurable"]["thread_id"]][len(state["messages"]) :]

    def speak(state, config):
        return {"messages": rest(state, config)[:1]}

    def go_on(state, config):
        return "speak" if rest(state, config) else END

    builder = StateGraph(MessagesState).add_node(speak).add_edge(START, "speak")
    graph = builder.add_conditional_edges("speak", go_on).compile(checkpointer=saver)
    for thread_id, script in scripts.items():
        config = {"configurable": {"thread_id": thread_id}, "recursion_limit": 10_000}
        graph.invoke({"messages": script[:1]}, config)
        stored = graph.get_state(config).values["messages"]
        assert [message.content for message in stored] == [turn["content"] for turn in script]


def in_hropedb(folder, conversations):
    """Bytes as written, and after gc and compact with the catalog caught up."""
    footprint = Footprint(folder)
    with hropedb.connect(folder) as db:
        replay(HropeSaver(db), conversations)
    return footprint.as_written(), footprint.compacted()


def in_sqlite(folder, conversations):
    path = str(Path(folder, "checkpoints.db"))
    with SqliteSaver.from_conn_string(path) as saver:
        replay(saver, conversations)
    written = folder_bytes(folder)
    with SqliteSaver.from_conn_string(path) as saver:
        saver.conn.execute("VACUUM")
    return written, folder_bytes(folder)


def rows(scratch):
    conversations = corpus.transcripts(data(TRANSCRIPTS))
    written, compacted = zip(
        in_hropedb(mkdtemp(dir=scratch), conversations),
        in_sqlite(mkdtemp(dir=scratch), conversations),
        strict=True,
    )
    work, peer = "LangGraph on tau-airline", "its SQLite saver"
    yield Row(f"Disk, {work}", peer, *compacted, "B")
    yield Row(f"Disk with no gc, {work}", peer, *written, unit="B")

"""Semantic search over one namespace, in `HropeStore` and in LangGraph's `InMemoryStore`."""

from tempfile import mkdtemp
from zlib import crc32

import numpy as np
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore

import hropedb
from bench.clock import Contestant, cpu_race
from bench.rows import Row
from hropedb.integrations.langgraph import HropeStore

DIMS, NAMESPACE = 1536, ("users", "17")


def embed(texts):
    """Random vectors, since their values don't change the time."""
    return [
        np.random.default_rng(crc32(text.encode())).normal(size=DIMS).tolist() for text in texts
    ]


def searching(store):
    return Contestant(lambda n: [found.key for found in store().search(NAMESPACE, query=str(n))])


def rows(scratch):
    index = {"embed": embed, "dims": DIMS, "fields": ["text"]}
    with hropedb.connect(mkdtemp(dir=scratch)) as db:
        ours, theirs, held = HropeStore(db, index=index), InMemoryStore(index=index), 0
        for size in 500, 5000:
            puts = [PutOp(NAMESPACE, str(n), {"text": f"Memory {n}"}) for n in range(held, size)]
            for store in ours, theirs:
                store.batch(puts)
            held, peer = size, searching(lambda: theirs)
            times = cpu_race(searching(lambda: ours), peer, 1, 3)
            yield Row(f"Search {size:,} memories", "InMemoryStore", *times)
        times = cpu_race(searching(lambda: HropeStore(db, index=index)), peer, 1, 1)
        yield Row(f"Search {held:,} memories, a store's first time", "InMemoryStore", *times)

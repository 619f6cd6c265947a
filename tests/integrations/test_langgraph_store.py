"""`HropeStore`, beside LangGraph's `InMemoryStore` and inside a graph."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from langchain_core.language_models import FakeListChatModel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import GetOp, InvalidNamespaceError, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

import hropedb
from hropedb import limits
from hropedb.integrations.langgraph import HropeSaver, HropeStore, memories
from tests.integrations.counting import counted

WORDS = ["tea", "rain", "cats", "jazz", "snow", "maps"]
LABELS = ["users", "17", "170", "a/b", "%", "é😀", "x" * 300]
KEYS = ["a", "17", "", "..", "a/b", "line\nbreak", "\ud83d", "k" * 500]
ANN = ("users", "ann")


def embed(texts):
    return [[float(text.count(word)) for word in WORDS] for text in texts]


INDEX = {"embed": embed, "dims": len(WORDS), "fields": ["text", "more[*]"]}


@pytest.fixture
def clock(monkeypatch):
    """Calling it moves the store's time on by so many minutes."""
    real, ahead = memories.now, [timedelta()]
    monkeypatch.setattr(memories, "now", lambda: real() + sum(ahead, timedelta()))
    return lambda minutes: ahead.append(timedelta(minutes=minutes))


def keys(items):
    return [item.key for item in items]


def seen(items):
    return {(i.namespace, i.key): (i.value, i.score and round(i.score, 6)) for i in items}


@pytest.mark.parametrize("seed", range(2))
def test_random_calls_agree_with_langgraphs_store(db, seed):
    rng, ours, held = random.Random(seed), HropeStore(db, index=INDEX), {}

    def namespace(least, labels=LABELS):
        return tuple(rng.choices(labels[: rng.choice([2, 9])], k=rng.randint(least, 3)))

    for step in range(150):
        # Made afresh, since theirs keeps emptied namespaces, and the vectors of replaced values.
        theirs = InMemoryStore(index=INDEX)
        for place, (value, index) in held.items():
            theirs.put(*place, value, index)
        place = (namespace(1), rng.choice(KEYS))
        place = rng.choice([*held]) if held and rng.random() < 0.4 else place
        name = rng.choice(["put", "put", "put", "delete", "get", "search", "list_namespaces"])
        args, options = place, {}
        if name == "put":
            text = " ".join(rng.choices(WORDS, k=rng.randrange(4))) + f" {step}"
            value = {"text": text, "n": rng.randrange(5), "deep": {"tags": [rng.randrange(2)]}}
            value["more"] = [f"{word}, {step}" for word in rng.sample(WORDS, rng.randrange(3))]
            held[place] = value, rng.choice([None, None, False, ["text"]])
            args = (*place, *held[place])
        elif name == "delete":
            held.pop(place, None)
        elif name == "search":
            operator = rng.choice(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"])
            filters = [None, {"n": 2}, {"n": {operator: 2}}, {"deep": {"tags": [1]}}, {"no": None}]
            args = (namespace(0)[:2],)
            options = {"filter": rng.choice(filters), "query": rng.choice([None, *WORDS])}
            options["limit"] = 1000
        elif name == "list_namespaces":
            args, options = (), {"max_depth": rng.choice([None, 1, 2]), "offset": rng.randrange(2)}
            options |= {end: namespace(0, ["*", *LABELS])[:2] for end in ("prefix", "suffix")}
            options["limit"] = rng.choice([2, 100])
        expected = getattr(theirs, name)(*args, **options)
        if step % 3:
            got = getattr(ours, name)(*args, **options)
        else:
            got = asyncio.run(getattr(ours, f"a{name}")(*args, **options))
        if name == "search":
            assert seen(got) == seen(expected)
            assert [i.score for i in got] == pytest.approx([i.score for i in expected])
        elif name == "get":
            assert (got and (got.namespace, got.key, got.value)) == (
                expected and (*place, expected.value)
            )
        else:
            assert got == expected


def test_order_and_pages_are_those_of_langgraphs_store(embedded):
    stores = HropeStore(embedded, index=INDEX), InMemoryStore(index=INDEX)
    puts = [PutOp(("u", "za"[n % 2]), str(9 - n), {"text": f"tea {n}"}) for n in range(9)]
    for store in stores:
        store.batch(puts)
        store.put(("u", "z"), "9", {"text": "tea again"})
    for options in {}, {"limit": 3, "offset": 2}, {"query": "tea", "offset": 4}, {"limit": 0}:
        ours, theirs = (keys(store.search(("u",), **options)) for store in stores)
        assert ours == theirs


def test_a_batch_reads_first_and_is_one_commit(embedded):
    db, counts = counted(embedded)
    store = HropeStore(db)
    store.put(ANN, "a", {"n": 0})
    counts.clear()
    ops = [PutOp(ANN, "a", {"n": 1}), GetOp(ANN, "a"), PutOp(ANN, "b", {}), PutOp(ANN, "a", None)]
    *_, before, _, _, found = store.batch(iter([*ops, SearchOp(ANN)]))
    assert (before.value, keys(found), counts["commit"]) == ({"n": 0}, ["a"], 1)
    with pytest.raises(ValueError, match="JSON"):
        store.batch([PutOp(ANN, "c", {}), PutOp(ANN, "d", {"bad": object()})])
    assert keys(store.search(ANN)) == ["b"]


@pytest.mark.slow
def test_a_graph_remembers_across_threads_and_connections(location):
    model = FakeListChatModel(responses=["Noted.", "Tea."])

    async def aembed(texts):
        return embed(texts)

    async def reply(state, *, store):
        said = state["messages"][-1].content
        recalled = await store.asearch(ANN, query=said, limit=1)
        await store.aput(ANN, said, {"text": said})
        answer = await model.ainvoke(said)
        return {"messages": [("ai", f"{answer.content} {keys(recalled)}")]}

    async def ask(thread, text):
        async with (
            HropeSaver(location) as saver,
            HropeStore(location, index=INDEX | {"embed": aembed}) as store,
        ):
            await store.aput(ANN, "rain", {"text": "rain"})
            builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
            config = {"configurable": {"thread_id": thread}}
            state = await builder.compile(saver, store=store).ainvoke({"messages": text}, config)
        return state["messages"][-1].content

    asyncio.run(ask("one", "I like tea"))
    assert asyncio.run(ask("two", "tea or not?")) == "Tea. ['I like tea']"


def test_a_memory_has_a_history_and_can_be_put_back(db):
    store = HropeStore(db, index=INDEX)
    for text in "tea", "jazz", "rain":
        store.put(ANN, "likes", {"text": text})
    versions = store.history(ANN, "likes")
    assert [item.value["text"] for item in versions] == ["rain", "jazz", "tea"]
    assert {item.created_at for item in versions} == {versions[-1].updated_at}
    assert store.history(ANN, "likes", limit=1) == [store.get(ANN, "likes")]
    db.branch("memories/users/ann/likes").reset("main~2")
    assert store.search(ANN, query="tea")[0].score == 1
    store.delete(ANN, "likes")
    assert store.history(ANN, "likes") == store.list_namespaces() == []
    db.restore("memories/users/ann/likes")
    store.get(ANN, "likes").value["text"] = "changed by its holder"
    assert store.get(ANN, "likes").value == {"text": "tea"}


def test_memories_expire_unless_they_are_read(db, clock):
    store = HropeStore(db, ttl={"default_ttl": 10})
    for key in "got", "found", "peeked":
        store.put(ANN, key, {"key": key})
    store.put(("short",), "brief", {}, ttl=1)
    store.put(ANN, "lasting", {}, ttl=None)
    clock(6)
    assert store.get(ANN, "got")
    assert store.get(ANN, "peeked", refresh_ttl=False)
    assert keys(store.search(ANN, filter={"key": "found"})) == ["found"]
    clock(6)
    assert keys(store.search((), refresh_ttl=False)) == ["got", "found", "lasting"]
    assert (store.get(ANN, "peeked"), store.list_namespaces()) == (None, [ANN])
    assert len(store.history(ANN, "got")) == 1
    assert HropeStore(db, ttl={"omit_expired": False}).get(ANN, "peeked", refresh_ttl=False)
    assert (store.sweep_ttl(), len(db.docs())) == (2, 3)
    assert HropeStore(db, ttl={"refresh_on_read": False}).get(ANN, "got")
    clock(6)
    assert keys(store.search(())) == ["lasting"]


def test_the_sweeper_runs_until_the_store_is_closed(embedded):
    before = set(threading.enumerate())
    with HropeStore(embedded, ttl={"sweep_interval_minutes": 0.0002}) as store:
        (sweeper,) = set(threading.enumerate()) - before
        changes = embedded.watch(timeout=30)
        store.put(ANN, "gone", {}, ttl=0)
        assert any(change.action == "delete" for change in changes)
    sweeper.join(30)
    assert (sweeper.is_alive(), embedded.docs()) == (False, [])


def test_a_second_search_reads_only_what_changed(embedded, monkeypatch):
    db, counts = counted(embedded)
    writer, reader = HropeStore(embedded), HropeStore(db)
    writer.batch([PutOp(("u", str(n % 2)), str(n), {"n": n}) for n in range(100)])
    assert len(reader.list_namespaces()) == counts["read"] == 2
    reader.search(("u", "0"))
    writer.put(("u", "0"), "4", {"n": -1})
    counts.clear()
    assert keys(reader.search(("u", "0"), filter={"n": {"$lt": 0}})) == ["4"]
    assert (counts["read"], counts["listed"], counts["calls"]) == (1, 50, 2)
    monkeypatch.setattr(limits, "MEMORY_CACHE_BYTES", limits.Limit("memory_cache_bytes", 1000))
    assert len(reader.search((), limit=100)) == 100
    counts.clear()
    assert len(reader.search((), limit=100)) == 100
    assert counts["read"] > 90


def test_writers_at_once_lose_nothing(db):
    def work(number):
        store = HropeStore(db, ttl={"default_ttl": 60})
        for step in range(8):
            store.put(ANN, "shared", {"by": number})
            store.put(ANN, "coming and going", {})
            store.search(ANN)
            store.delete(ANN, "coming and going")
            store.put(ANN, f"{number}-{step}", {})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert len(HropeStore(db).search(ANN, limit=99)) == 25
    assert len(HropeStore(db).history(ANN, "shared")) == 24


def test_filters_pass_over_missing_fields_and_compare_dates(embedded):
    store = HropeStore(embedded)
    for key, value in enumerate([{}, {"on": "2025-01-02"}, {"on": "2024-12-31"}, {"on": [1]}]):
        store.put(ANN, key, value)
    assert keys(store.search(ANN, filter={"on": {"$gte": "2025-01-01"}})) == ["1"]


def test_mistakes_are_named(embedded):
    store = HropeStore(embedded, index=INDEX)
    store.put(ANN, "a", {"text": "tea"})
    wider = HropeStore(embedded, index={"embed": lambda texts: [[1.0] * 7] * len(texts)})
    for cause, call in {
        r"unknown operator '\$in'": lambda: store.search(("none",), filter={"n": {"$in": [1]}}),
        "must be a mapping": lambda: store.put(ANN, "b", "text"),
        "not the string": lambda: store.put("users", "b", {}),
        "limit must be": lambda: store.search(ANN, limit=-1),
        "6 dimensions and the query in 7": lambda: wider.search(ANN, query="tea"),
        "`dims` is 3": lambda: HropeStore(embedded, index=INDEX | {"dims": 3}).search(
            (), query="a"
        ),
    }.items():
        with pytest.raises(ValueError, match=cause):
            call()
    embedded.put("memories/stray", "text")
    with pytest.raises(hropedb.InvalidInputError, match="'memories/stray' is not a memory"):
        store.search(())


def test_erasing_a_namespace_spares_its_neighbours(db):
    store = HropeStore(db)
    for namespace in ("users", "17"), ("users", "17", "notes"), ("users", "170"), ("users",):
        store.put(namespace, "17", {})
    store.delete(("users", "17", "notes"), "17")
    assert store.erase(("users", "17"), dry_run=True) == store.erase(("users", "17"))
    assert db.docs(deleted=True) == ["memories/users/17", "memories/users/170/17"]
    with pytest.raises(InvalidNamespaceError):
        store.erase(())


@pytest.mark.parametrize("user", ["users/17", ".tenants/acme/users/" + "5f" * 16, "u" * 300])
def test_erasing_a_users_threads_spares_others(db, user):
    saver, long = HropeSaver(db), "t" * 300
    builder = StateGraph(MessagesState).add_node("n", lambda _: {}).add_edge(START, "n")
    graph = builder.compile(saver)

    def talk(threads):
        for thread in threads:
            graph.invoke({"messages": "Hi"}, {"configurable": {"thread_id": thread}})

    talk([f"{user}0/trip", f"{user}0/{long}", f"{user}%2Fx"])
    others = db.docs()
    talk([f"{user}/deleted{long}"])
    db.delete(*set(db.docs()) - set(others))
    talk([user, f"{user}/trip", f"{user}/{long}"])
    planned = saver.erase_threads(user, dry_run=True)
    assert len(planned.documents) == 4
    assert asyncio.run(saver.aerase_threads(user)) == planned
    assert db.docs(deleted=True) == others
    assert saver.get_tuple({"configurable": {"thread_id": user}}) is None
    with pytest.raises(hropedb.InvalidInputError, match="every thread"):
        saver.erase_threads("/")

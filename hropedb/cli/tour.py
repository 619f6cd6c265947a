"""A tour on real text that every Python has: the documentation behind `help()`."""

import math
import random
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pydoc_data.topics import topics

import hropedb
from hropedb.cli.output import print_table
from hropedb.cli.tour_explain import explain_an_agent
from hropedb.workload import Chunk

EDITS, FORKS, QUESTIONS, TOP = 200, 20, 600, 6


def _edit(db: hropedb.Database, rng: random.Random) -> hropedb.Branch:
    text = "\n".join(topics.values())
    main = db.create("python/reference", text, message="Import the language reference")
    print(f"\n1. Stored Python's language reference: {main.head.length:,} characters.")
    start = time.perf_counter()
    for number in range(EDITS):
        at, note = rng.randrange(len(text)), f"[note {number}]"
        main.edit([(at, 0, note)], author="demo")
        text = text[:at] + note + text[at:]
    each_ms = (time.perf_counter() - start) / EDITS * 1000
    is_same = main.head.fingerprint == hropedb.Rope(text).fingerprint
    print(f"   Made {EDITS} edits, each a snapshot that is safe on disk: {each_ms:.2f} ms an edit.")
    print(f"   Same fingerprint as that text stored fresh: {'yes' if is_same else 'NO'}.")
    return main


def _fork(db: hropedb.Database, main: hropedb.Branch, rng: random.Random) -> None:
    forks = main.fork_many(f"agent-{number}" for number in range(FORKS))
    for fork in forks:
        fork.edit([(rng.randrange(main.head.length), 0, f"[{fork.name} was here]")])
    print(f"\n2. Forked it for {FORKS} agents, and each made an edit. The first three:\n")
    print_table(
        ["Branch", "Characters", "Common prefix with main", "Diff"],
        (
            [fork.name, fork.head.length, db.lcp(main, fork), tuple(db.diff(main, fork)[0])]
            for fork in forks[:3]
        ),
    )
    tree = db.prefix_tree([main, *forks])
    shared = 1 - tree.unique_length / tree.total_length
    print(f"\n   Served depth first, {shared:.0%} of all the branches' text is a prefix just seen.")


def _space(db: hropedb.Database) -> None:
    db.gc()
    db.compact()
    stats = db.stats()
    on_disk = stats.disk_bytes or 1
    print(f"\n3. The space that {stats.snapshots} snapshots take:\n")
    sizes = {
        "Each stored whole": stats.logical_bytes,
        "Shared content once": stats.unique_bytes,
        "On disk, every file": on_disk,
    }
    print_table(
        ["", "Bytes", "Saved"],
        ([name, size, f"{1 - size / stats.logical_bytes:.1%}"] for name, size in sizes.items()),
    )


def _passages() -> Iterator[tuple[str, str]]:
    for topic, text in topics.items():
        for number, passage in enumerate(re.findall(r"(?s).{600,}?(?:\n\n|\Z)", text)):
            yield f"passages/{topic}/{number}", passage


def _retrieve(passages: dict[str, str], questions: list[str]) -> Iterator[list[str]]:
    """The best passages for each question, by TF-IDF."""
    index = defaultdict[str, Counter[str]](Counter)
    for name, text in passages.items():
        for word in re.findall(r"[a-z]{4,}", text.lower()):
            index[word][name] += 1
    for question in questions:
        scores = defaultdict[str, float](float)
        for word in re.findall(r"[a-z]{4,}", question.lower()):
            for name, count in index[word].items():
                scores[name] += count / (count + 1) * math.log(len(passages) / len(index[word]))
        yield sorted(scores, key=scores.__getitem__, reverse=True)[:TOP]


def _plan(db: hropedb.Database, rng: random.Random) -> None:
    with db.transaction() as tx:
        for passage, name in {passage: name for name, passage in _passages()}.items():
            tx.put(name, passage)
    passages = {snapshot.doc: snapshot.read() for snapshot in tx.snapshots}
    sentences = re.findall(r"[A-Z][^.]{40,200}\.", "".join(passages.values()))
    requests = list(_retrieve(passages, rng.choices(sentences, k=QUESTIONS)))
    weights = {name: Chunk(name, text, None).weight for name, text in passages.items()}
    print(
        f"\n4. Stored it again as {len(passages)} passages, and retrieved {TOP} of them for each "
        f"of {QUESTIONS} of\n   its sentences. What an engine with a prefix cache must prefill, in "
        "estimated tokens:\n"
    )
    best = hropedb.plan(requests, weights)
    costs = {
        "In order of relevance": best.baseline_cost,
        "Planned as they arrive": hropedb.plan(requests, weights, window=1).cost,
        "Planned together": best.cost,
        "No layout can beat": best.lower_bound,
    }
    print_table(
        ["Passages", "Prefill", "Saved"],
        ([name, cost, f"{1 - cost / best.baseline_cost:.1%}"] for name, cost in costs.items()),
    )


def tour(db: hropedb.Database) -> None:
    rng = random.Random(0)
    _fork(db, _edit(db, rng), rng)
    _space(db)
    _plan(db, rng)
    explain_an_agent(rng)

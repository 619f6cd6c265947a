"""gc, stats and packing, on a store of many documents and on a large one. All are CPU times."""

import random
import statistics
import time
from pathlib import Path

import hropedb
from bench import corpus
from bench.rows import Row

DOCUMENTS, DOCUMENT_BYTES = 50_000, 1000
FILES, FILE_BYTES = 220, 10_000_000


def cpu_seconds(folder, call):
    """On a new connection, so that nothing is cached. Also gives the result."""
    with hropedb.connect(folder) as db:
        start = time.process_time()
        result = call(db)
        return time.process_time() - start, result


def many_documents(folder):
    text, name = corpus.prose(DOCUMENTS * DOCUMENT_BYTES), f"{DOCUMENTS:,} documents"
    with hropedb.connect(folder) as db:
        for start in range(0, DOCUMENTS, 1000):
            with db.transaction() as tx:
                for number in range(start, start + 1000):
                    tx.put(
                        f"doc/{number}", text[(at := number * DOCUMENT_BYTES) : at + DOCUMENT_BYTES]
                    )
    first, _ = cpu_seconds(folder, hropedb.Database.gc)

    def gc_row(what, frees):
        seconds, report = cpu_seconds(folder, hropedb.Database.gc)
        assert bool(report.freed_bytes) == frees
        return Row(f"gc of {name}, {what}", "the first gc", seconds, first)

    def stats_row(what, snapshots):
        seconds, stats = cpu_seconds(folder, hropedb.Database.stats)
        assert stats.snapshots == snapshots
        return Row(f"`stats` of {name}, {what}", "", seconds, None)

    yield stats_row("after gc", DOCUMENTS)
    yield gc_row("none changed", frees=False)
    with hropedb.connect(folder) as db:
        for number in range(100):
            db.append(f"doc/{number * 400}", "One more line.\n")
    yield stats_row("100 commits after gc", DOCUMENTS + 100)
    yield gc_row("100 changed", frees=False)
    cpu_seconds(folder, lambda db: db.delete("doc/7", purge=True))
    yield gc_row("one purged", frees=True)
    cpu_seconds(folder, lambda db: db.delete("doc/8", purge=True))
    yield stats_row("between a purge and gc", DOCUMENTS + 98)


def large_store(folder):
    """Each file is the same prose in another cipher, so it compresses alike and shares nothing."""
    text, rng = corpus.prose(FILE_BYTES).encode(), random.Random(0)
    with hropedb.connect(folder) as db:
        for number in range(FILES):
            db.put(f"file/{number}", text.translate(bytes(rng.sample(range(256), 256))))
    name = f"{FILES * FILE_BYTES / 1e9:.1f} GB"
    first, _ = cpu_seconds(folder, hropedb.Database.gc)
    yield Row(f"First gc of {name}", "", first, None)
    second, _ = cpu_seconds(folder, hropedb.Database.gc)
    yield Row(f"gc of {name}, none changed", "the first gc", second, first)
    seconds, stats = cpu_seconds(folder, hropedb.Database.stats)
    assert stats.logical_bytes == FILES * FILE_BYTES
    yield Row(f"`stats` of {name}, after gc", "", seconds, None)


def packing(folder):
    """In the committing thread. About one commit in 500 starts packing, so see the 99.9th."""
    text, times = corpus.prose(2_000_000), []
    with hropedb.connect(folder) as db:
        for start in range(0, len(text), 400):
            began = time.thread_time()
            db.append("chat", text[start : start + 400])
            times.append(time.thread_time() - began)
    slow = statistics.quantiles(times, n=1000)[-1]
    yield Row("Append, 99.9th percentile", "the median", slow, statistics.median(times))


def rows(scratch):
    for measure in (many_documents, large_store, packing):
        yield from measure(Path(scratch, measure.__name__))

"""A store of a million snapshots and 100,000 documents, against one a tenth of that size.

    python bench/scale.py [--snapshots N] [--keep FOLDER]

Opening, committing, log, listing and search should take at most twice as long in the large store.
gc should take ten times as long, in the same memory. Times are CPU times, and those of the quick
operations are medians of calls that alternate between the two stores.
"""

import argparse
import multiprocessing
import random
import re
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import hropedb

VERSIONS = 10
TEAMS = 10
PAGE = 50
ROUNDS = 101
DOCS_PER_TRANSACTION = 1000


def name(number: int) -> str:
    return f"team{number % TEAMS}/run{number:07}"


def build(folder: Path, docs: int) -> None:
    """Each document gets one more line in each round, as concurrent conversations do."""
    with hropedb.connect(folder) as db:
        for version in range(VERSIONS):
            for start in range(0, docs, DOCS_PER_TRANSACTION):
                with db.transaction() as tx:
                    for number in range(start, min(start + DOCS_PER_TRANSACTION, docs)):
                        line = f"Turn {version} of run {number}: {random.getrandbits(64):x}\n"
                        author, meta = f"agent{number % 7}", {"step": version}
                        tx.append(name(number), line, author=author, meta=meta)


def catch_up(folder: Path) -> None:
    with hropedb.connect(folder) as db:
        next(db.snapshots(limit=1))


def collect(folder: Path) -> None:
    """Frees a twentieth of the store, spread over all of its packs."""
    with hropedb.connect(folder) as db:
        db.set_retention("team9/", keep_last=VERSIONS // 2)
        assert db.gc().snapshots > 0


def heap_megabytes() -> float:
    """Leaves out the memory map, which is the system's file cache. Linux only."""
    found = re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) / 1024 if found else float("nan")


def _watched(work: Callable[..., None], *arguments: object) -> tuple[float, float]:
    peak, done = heap_megabytes(), threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.05):
            peak = max(peak, heap_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    start = time.process_time()
    work(*arguments)
    done.set()
    return time.process_time() - start, peak


def in_new_process(work: Callable[..., None], *arguments: object) -> tuple[float, float]:
    """Its seconds, and its peak heap in megabytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_watched, work, *arguments).result()


def quick_operations(db: hropedb.Database, docs: int) -> dict[str, Callable[[], object]]:
    def doc() -> str:
        return name(random.randrange(docs))

    def search(count: int = PAGE, **query: object) -> None:
        assert len(list(db.snapshots(**query, limit=count))) == count

    early = list(db.branch(name(0)).log())[-3].time
    return {
        "log": lambda: list(db.branch(doc()).log()),
        "list": lambda: db.docs(
            "team3/", after=name(random.randrange(docs // 20) * 10 + 3), limit=PAGE
        ),
        "search, newest": search,
        "search by document": lambda: search(VERSIONS, doc=doc()),
        "search by prefix": lambda: search(prefix="team3/"),
        "search by narrow prefix": lambda: search(VERSIONS, prefix=doc()[:-2]),
        "search by author": lambda: search(author="agent3"),
        "search by time": lambda: search(until=early),
        "search by meta": lambda: search(meta={"step": 1}),
        "search by all": lambda: search(prefix="team3/", author="agent3", meta={"step": 1}),
        "commit, one document": lambda: db.append(name(1), "One more line\n"),
        # The large store's heads outgrow the cache, so most of these decompress a pack.
        "commit, any document": lambda: db.append(doc(), "One more line\n"),
    }


def open_and_read(folder: Path) -> None:
    with hropedb.connect(folder) as db:
        db.checkout(name(0)).read()


def median_milliseconds(calls: list[Callable[[], object]]) -> list[float]:
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, times in zip(calls, samples, strict=True):
            start = time.process_time()
            call()
            times.append(1000 * (time.process_time() - start))
    return list(map(statistics.median, samples))


def report(what: str, small: float, large: float, most: float | None = None) -> None:
    verdict = "" if most is None else "ok" if large <= most * small else f"over {most:g}"
    print(f"{what:34}{small:10.2f}{large:10.2f}{large / small:8.2f}  {verdict}", flush=True)


def report_long(what: str, small: tuple[float, float], large: tuple[float, float]) -> None:
    report(f"{what}, s", small[0], large[0])
    report(f"{what}, peak heap, MB", small[1], large[1], 2)


def run(root: Path, snapshots: int) -> None:
    stores = {root / str(count): count // VERSIONS for count in (snapshots // 10, snapshots)}
    print(f"{'snapshots':34}{snapshots // 10:10,}{snapshots:10,}{'ratio':>8}", flush=True)
    if not all(folder.exists() for folder in stores):
        report_long("build", *(in_new_process(build, *store) for store in stores.items()))
    report_long("catalog catch-up", *(in_new_process(catch_up, folder) for folder in stores))
    sizes = ((f / "catalog.sqlite").stat().st_size / VERSIONS / docs for f, docs in stores.items())
    report("catalog, bytes a snapshot", *sizes)
    opens = [lambda folder=folder: open_and_read(folder) for folder in stores]
    report("open and read, ms", *median_milliseconds(opens), 2)
    with (
        hropedb.connect(root / str(snapshots // 10)) as a,
        hropedb.connect(root / str(snapshots)) as b,
    ):
        small, large = map(quick_operations, (a, b), stores.values())
        for what in small:
            report(f"{what}, ms", *median_milliseconds([small[what], large[what]]), 2)
    report_long("gc", *(in_new_process(collect, folder) for folder in stores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--snapshots", type=int, default=1_000_000, help="in the large store")
    parser.add_argument("--keep", type=Path, help="build the stores here, and leave them")
    options = parser.parse_args()
    if options.snapshots < 200_000:
        parser.error("the small store fills no page of results under --snapshots 200000")
    with tempfile.TemporaryDirectory() as scratch:
        run(options.keep or Path(scratch), options.snapshots)


if __name__ == "__main__":
    main()

"""One text, edited, forked, compared and read back, on every system and at three sizes."""

import hashlib
import multiprocessing
import random
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from bench import corpus
from bench.rows import Row

SIZES = {"100 KB": 100_000, "10 MB": 10_000_000, "100 MB": 100_000_000}
NAMES = {
    "lmdb": "one LMDB put",
    "pygit2": "pygit2",
    "sqlite": "SQLite",
    "doltlite": "doltlite",
    "loro": "loro",
    "hashrope": "hashrope (memory)",
}
ROUNDS = 7
CALLS = 300  # enough for a round of hropedb's edits to include its automatic packing

_system = None


def _start(name, folder):
    global _system
    _system = import_module(f"bench.systems.{name}").System(folder)


def _call(method, arguments):
    """The mean wall and CPU seconds of the calls, and the last one's result."""
    action = getattr(_system, method)
    wall, cpu = time.perf_counter(), time.process_time()
    for each in arguments:
        result = action(*each)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    answer = hashlib.sha256(result).digest() if isinstance(result, bytes) else result
    return wall / len(arguments), cpu / len(arguments), answer


class Contestant:
    """A system in its own process, beside a plain copy of what it should hold."""

    def __init__(self, name, size, scratch, stack):
        self.name, self.size, self._scratch = name, size, scratch
        spawn = multiprocessing.get_context("spawn")
        self._process = stack.enter_context(ProcessPoolExecutor(1, spawn))
        self._folder, self.times = None, defaultdict(list)
        self.restart()

    def restart(self):
        old, self._folder = self._folder, Path(tempfile.mkdtemp(dir=self._scratch))
        self._process.submit(_start, self.name, self._folder).result()
        if old:
            shutil.rmtree(old)

    def call(self, method, arguments=((),), expected=None, label=None):
        wall, cpu, answer = self._process.submit(_call, method, arguments).result()
        assert answer == expected, f"{self.name} gave a wrong answer to {method}"
        self.times[label or method].append(wall)
        self.times[f"{label or method} cpu"].append(cpu)

    def median(self, label):
        return statistics.median(self.times[label]) if self.times[label] else None

    def calls(self, method):
        """Fewer for what takes time in proportion to the size."""
        whole = {"edit": ("pygit2", "sqlite"), "lcp": ("pygit2", "sqlite", "loro", "hashrope")}
        return max(1, 3_000_000 // self.size) if self.name in whole[method] else CALLS


def digest(text):
    return hashlib.sha256(text).digest()


def run_size(size, scratch):
    first, rng = corpus.prose(size, seed=size).encode(), random.Random(size)
    with ExitStack() as stack:
        names = [n for n in ("hropedb", *NAMES) if n != "hashrope" or size <= SIZES["10 MB"]]
        everyone = [Contestant(name, size, scratch, stack) for name in names]
        holders = [each for each in everyone if each.name != "lmdb"]
        durable = [each for each in everyone if each.name != "hashrope"]
        for round_number in range(5):
            for each in holders:
                if each.name != "hashrope" or not round_number:
                    each.restart()
                    each.call("load", [(first,)])
        texts = {each.name: bytearray(first) for each in everyone}
        for _ in range(ROUNDS):
            for each in everyone:
                rows = (rng.randrange(size // 1024) for _ in range(each.calls("edit")))
                edits = [
                    (row * 1024 + rng.randrange(1000), f"{rng.getrandbits(40):010x}")
                    for row in rows
                ]
                each.call("edit", edits)
                for offset, data in edits:
                    texts[each.name][offset : offset + 10] = data.encode()
        for round_number in range(ROUNDS):
            for each in durable:
                each.call("fork", [(f"fork-{round_number}-{n}",) for n in range(CALLS)])
        for each in holders:
            each.call("read", expected=digest(texts[each.name]))
            at = next(at for at in range(size * 2 // 3, size) if texts[each.name][at] != ord("!"))
            each.call("diverge", [(at,)])
            for _ in range(5):
                each.call("lcp", [()] * each.calls("lcp"), at)
            if each.name in ("hropedb", "hashrope"):
                each.call("upload_apart")
                for _ in range(5):
                    each.call("lcp", [()] * each.calls("lcp"), at, "lcp apart")
        stores = [each for each in holders if each in durable]
        for each in stores:
            each.call("settle")
        for _ in range(5):
            for each in stores:
                each.call("read_first", expected=digest(first))
    return {each.name: each for each in everyone}


WORKS = {
    "edit": "Durable 10-character edit",
    "edit cpu": "The same, CPU time",
    "fork": "Fork",
    "lcp": "LCP, warm",
    "lcp apart": "LCP of separate uploads",
    "load": "Ingest",
    "read_first": "Open, and read an old packed version",
}


def rows(scratch):
    results = {label: run_size(size, scratch) for label, size in SIZES.items()}
    for measure, work in WORKS.items():
        for size, everyone in results.items():
            ours = everyone["hropedb"].median(measure)
            for name in ["doltlite"] if measure == "edit cpu" else NAMES:
                if name in everyone and (theirs := everyone[name].median(measure)):
                    yield Row(f"{work}, {size}", NAMES[name], ours, theirs)
    large, small = (results[size]["hropedb"].median("edit") for size in ("100 MB", "100 KB"))
    yield Row("Durable edit at 100 MB", "the same at 100 KB", large, small)

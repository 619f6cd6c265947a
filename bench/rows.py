"""What every section of the benchmark shares: its rows, its clock and its data."""

import os
import statistics
import time
from pathlib import Path
from typing import NamedTuple

from bench import corpus


class Row(NamedTuple):
    """Two costs of the same work, in seconds or bytes. Lower is better."""

    work: str
    against: str
    ours: float
    theirs: float | None
    """None for work that has no peer."""
    unit: str = "s"


def data(relative):
    if "HROPEDB_DATA" not in os.environ:
        raise SystemExit("set HROPEDB_DATA to the folder of real data: see docs/performance.md")
    return Path(os.environ["HROPEDB_DATA"], relative)


def real_messages():
    transcripts = corpus.transcripts(data("transcripts/tau-airline-gpt4o.jsonl.gz"))
    return [message for transcript in transcripts for message in transcript["messages"]]


def race(rounds, *contestants):
    """Runs each `(action, expected result)` in turn, round after round. Returns median seconds."""
    times = [[] for _ in contestants]
    for _ in range(rounds):
        for taken, (action, expected) in zip(times, contestants, strict=True):
            start = time.perf_counter()
            result = action()
            taken.append(time.perf_counter() - start)
            assert expected(result) if callable(expected) else result == expected
    return list(map(statistics.median, times))

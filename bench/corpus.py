"""Content for tests and benchmarks: seeded prose, and readers of the real data."""

import gzip
import json
import random
import tarfile
from functools import cache
from pydoc_data.topics import topics

TRACES = ["json-crdt-patch", "rustcode", "seph-blog1", "sveltecomponent"]


@cache
def _vocabulary():
    words = " ".join(topics.values()).encode("ascii", "ignore").decode().split()
    phrases = [" ".join(words[at : at + 4]) for at in range(0, len(words) - 4, 2)]
    return [phrase + ("\n" if number % 3 == 0 else " ") for number, phrase in enumerate(phrases)]


def prose(size, seed=0):
    """ASCII lines of real phrases in random order, which compress about as English does."""
    phrases = random.Random(seed).choices(_vocabulary(), k=size // 15 + 20)
    return "".join(phrases)[:size]


def editing_trace(path):
    """The first content, the edits, and the last content."""
    with gzip.open(path) as file:
        trace = json.load(file)
    edits = [tuple(patch) for step in trace["txns"] for patch in step["patches"]]
    return trace["startContent"], edits, trace["endContent"]


def versions(path):
    with tarfile.open(path, "r|xz") as archive:
        for member in archive:
            if member.isfile():
                yield archive.extractfile(member).read()


def transcripts(path):
    with gzip.open(path) as file:
        return [json.loads(line) for line in file]

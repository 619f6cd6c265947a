"""What the fault tests share."""

import multiprocessing
import random
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from importlib import import_module

import hropedb

PATIENCE_SECONDS = 120  # after which a wait is taken for a deadlock

SMALL_STEPS = {
    "storage.folder.overlay._MAX_ENTRIES": 5,
    "storage.folder.loose._MAX_PACKS": 4,
    "storage.nodes.LOOSE_BYTES": 4000,
    "storage.nodes.PACK_BYTES": 6000,
    "storage.upload.STEP_BYTES": 10_000,
    "storage.sweep._MERGED_BODY_BYTES": 16_000,
    "storage.packer.IN_BACKGROUND": False,  # so that a sweep meets the same steps each time
    "storage.paging.PAGE_SIZE": 3,
    "versioning.commit.STAGED_FROM_LENGTH": 8000,
    "versioning.streaming.CHUNK_BYTES": 5000,
}

# These copy some of those values as they are imported, and must not keep the small ones.
COPIERS = [
    "hropedb.catalog",
    "hropedb.sdk.folders.importing",
    "hropedb.sdk.remote",
    "hropedb_server.app",
]


def shrink_steps(set_attribute=setattr):
    """Makes a few kilobytes enough to fold the journal, pack, stage, page and sweep in steps."""
    for name in COPIERS:
        import_module(name)
    for path, value in SMALL_STEPS.items():
        module, _, name = path.rpartition(".")
        module = import_module(f"hropedb.{module}")
        assert hasattr(module, name), path
        set_attribute(module, name, value)


class Clock:
    """The real time, plus whole days that a test has skipped."""

    days = 0

    def time_ns(self):
        return time.time_ns() + self.days * 86_400 * 10**9

    def now(self):
        return datetime.now(UTC) + timedelta(days=self.days)


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def contents(db):
    """Every version that every branch and tag leads to."""
    return {
        (doc, ref): [(old.message, old.read()) for old in db.checkout(doc, ref).log()]
        for doc in db.docs()
        for ref in db.branches(doc) + db.tags(doc)
    }


def sound_contents(location):
    """As a new connection finds them, with nothing in its caches."""
    with hropedb.connect(location) as db:
        assert db.verify().problems == []
        return contents(db)


def write_and_vanish(folder, work):
    """Runs `work(db)` in a process that never closes the store, so its journal stays unfolded."""

    def write():
        kept.append(db := hropedb.connect(folder))
        work(db)

    kept = []
    in_child(write)


class Child:
    """A forked process that runs `work(pipe)`."""

    def __init__(self, work):
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=work, args=(theirs,))
        self._process.start()
        theirs.close()

    def receive(self):
        assert self.pipe.poll(PATIENCE_SECONDS), "the child hangs"
        return self.pipe.recv()

    def end(self):
        """Waits for its exit code."""
        self._process.join(PATIENCE_SECONDS)
        return self._process.exitcode

    def kill(self):
        """Returns its exit code, which is -9 unless it had ended."""
        self._process.kill()
        self._process.join()
        return self._process.exitcode


@contextmanager
def child(work):
    running = Child(work)
    try:
        yield running
    finally:
        running.kill()


def in_child(work):
    """The result of `work()` in a process of its own, where a crash or a hang fails one test."""
    with child(lambda pipe: pipe.send(work())) as running:
        result = running.receive()
        assert running.end() == 0
        return result

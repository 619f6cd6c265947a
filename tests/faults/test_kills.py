"""kill -9 at random moments. HROPEDB_KILLS sets how many."""

import os
import random
import time
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from itertools import count

import pytest

import hropedb
from tests.faults.support import child, noise

KILLS = int(os.environ.get("HROPEDB_KILLS", "20"))
ACTIVITIES = ["commits", "uploads", "gc", "compact"]


def payload(step, size):
    """Half of it comes round again, so that writes reuse what gc is dropping."""
    return noise(size // 2, step % 7) + noise(size // 2, step)


def work(folder, activity, size, pipe):
    db = hropedb.connect(folder)
    for step in count(db.branch("steps").measure("line")):
        with db.transaction() as tx:
            tx.append("steps", f"{step}\n")
            tx.put(f"file/{step % 3}", payload(step, size))
        pipe.send(step)
        if activity in ("gc", "compact") and step % 2:
            db.gc() if activity == "gc" else db._service.backend.compact()


@pytest.mark.parametrize("activity", ACTIVITIES)
def test_no_acknowledged_write_is_lost(folder, small_steps, activity):
    chance, size = random.Random(activity), {"commits": 600, "uploads": 60_000}.get(activity, 9000)
    with hropedb.connect(folder) as db:
        db.put("steps", "")
        db.set_retention(keep_last=2, undo_window=timedelta(0))
    for kill in range(KILLS // len(ACTIVITIES)):
        with ExitStack() as stack:
            # A survivor keeps LMDB's locks alive, so it must recover those that the victim held.
            has_survivor = activity != "compact" and kill % 2
            db = stack.enter_context(hropedb.connect(folder)) if has_survivor else None
            with child(partial(work, folder, activity, size)) as writer:
                acknowledged = writer.receive()
                for _ in range(chance.randrange(2, 8)):
                    began, acknowledged = time.monotonic(), writer.receive()
                time.sleep(chance.uniform(0, 0.01 + 2 * (time.monotonic() - began)))
                assert writer.kill() == -9
                with pytest.raises(EOFError):
                    while True:
                        acknowledged = writer.receive()
            db = db or stack.enter_context(hropedb.connect(folder))
            steps = list(map(int, db.branch("steps").read().split()))
            assert steps == list(range(len(steps)))
            assert steps[-1] in (acknowledged, acknowledged + 1)
            for step in steps[-3:]:
                assert db.branch(f"file/{step % 3}").read() == payload(step, size)
            assert db.verify().problems == []
            db.gc()
            assert db.verify().problems == []
            assert not (folder / "data.mdb.new").exists()

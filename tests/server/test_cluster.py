"""Two servers on one PostgreSQL, through gc, a killed server and a crash of the database."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import hropedb
from hropedb import ConflictError, UnavailableError
from tests.backends.postgres import own_cluster
from tests.server.balancer import balancing
from tests.server.helpers import eventually, served

CLIENTS, BRANCHES, APPENDS_A_PHASE, MOST_APPENDS = 32, ["main", "b", "c", "d"], 160, 2000


def test_every_acknowledged_append_is_there_exactly_once(tmp_path):
    acknowledged, unsure, collections, stop = [], [], [], threading.Event()

    def append(number):
        with hropedb.connect(front) as db:
            for n in range(MOST_APPENDS):
                place = (f"shared/{number % 2}", BRANCHES[(number + n) % len(BRANCHES)])
                line = f"{number}-{n}-{'x' * 200}"
                try:
                    db.append(place[0], line + "\n", branch=place[1])
                    acknowledged.append((place, line))
                except UnavailableError:
                    unsure.append((place, line))
                except ConflictError as error:  # a retry, after gc has pruned its first result
                    assert "that write has landed" in str(error)
                    acknowledged.append((place, line))
                if stop.is_set():
                    return

    def collect():
        with hropedb.connect(front) as db:
            while not stop.wait(0.2):
                with suppress(UnavailableError):
                    collections.append(db.gc())

    def go_on():
        appends, gcs = len(acknowledged) + APPENDS_A_PHASE, len(collections) + 1
        eventually(lambda: len(acknowledged) >= appends and len(collections) >= gcs, 240)

    with (
        own_cluster(tmp_path) as cluster,
        served(cluster.url) as first,
        served(cluster.url) as second,
        balancing(first.url, second.url) as front,
        hropedb.connect(second.url) as db,
    ):
        db.set_retention(keep_last=3, undo_window=timedelta(0))
        for doc in ("shared/0", "shared/1"):
            db.create(doc).fork_many(BRANCHES[1:])
        with ThreadPoolExecutor(CLIENTS + 1) as pool:
            running = [pool.submit(collect), *(pool.submit(append, n) for n in range(CLIENTS))]
            try:
                go_on()
                assert any(line.get("route") == "/v1/batch" for line in first.lines())
                first.process.kill()
                go_on()
                cluster.restart()
                go_on()
            finally:
                stop.set()
        for future in running:
            future.result()
        stored = Counter(
            ((doc, branch), line)
            for doc in db.docs()
            for branch in BRANCHES
            for line in db.checkout(doc, branch).read().split()
        )
        assert not db.verify().problems
        assert any(line.get("status") == 503 for line in second.lines())
    assert set(stored.values()) == {1}
    assert set(acknowledged) <= set(stored) <= {*acknowledged, *unsure}
    assert sum(report.snapshots for report in collections) > 0

"""A bucket that is slow, down, full or refusing, and crashes of every part."""

import io
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import hropedb
from hropedb import ConflictError, UnavailableError
from hropedb.storage.postgres.pool import POOL_SIZE
from tests.backends.bucket import attach, new_prefix, own_seaweed
from tests.backends.postgres import own_cluster
from tests.objects.conftest import MB, noise, read_afresh
from tests.server.balancer import balancing
from tests.server.helpers import eventually, served


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [
        ((403, "AccessDenied"), "AccessDenied"),
        ((507, "InsufficientStorage"), "InsufficientStorage"),
        (None, "timeout"),
    ],
)
def test_the_error_is_clear_and_small_commits_go_on(db, url, bucket, relay, refusal, cause):
    db.create("large", content := noise(2 * MB))
    relay.refusal, relay.is_silent = refusal, not refusal
    with hropedb.connect(url, timeout=60 if refusal else 3) as other:
        other.append("chat", "one\n")
        for needs_it in (other.checkout("large").read, lambda: other.create("b", noise(2 * MB, 1))):
            with pytest.raises(UnavailableError, match=f"the bucket at {bucket.url}: .*{cause}"):
                needs_it()
        other.create("part", content[:100_000])
        relay.refusal, relay.is_silent = None, False
        assert other.checkout("large").read() == content
        assert list(other.docs()) == ["chat", "large", "part"]
        assert not other.verify().problems


def test_an_upload_that_fails_halfway_commits_nothing(url, relay):
    class Source(io.BytesIO):
        def read(self, size):
            if self.tell() == 30 * MB:
                relay.refusal = 507, "InsufficientStorage"
            return super().read(size)

    with hropedb.connect(url) as db:
        with pytest.raises(UnavailableError, match="InsufficientStorage"):
            db.create("large", Source(noise(50 * MB)))
        relay.refusal = None
        assert list(db.docs()) == []
        assert db.gc().freed_bytes > 0


def test_readers_of_a_silent_bucket_leave_connections_for_commits(db, url, relay):
    db.create("large", content := noise(2 * MB))
    relay.is_silent, relay.requests = True, []
    with hropedb.connect(url) as other, ThreadPoolExecutor(POOL_SIZE + 4) as pool:
        snapshot = other.checkout("large")
        reads = [pool.submit(snapshot.read, 0, 9) for _ in range(POOL_SIZE + 4)]
        eventually(lambda: len(relay.requests) >= POOL_SIZE // 2)
        other.append("chat", "one\n")
        assert not any(read.done() for read in reads)
        relay.is_silent = False
        relay.ended.set()
        assert {read.result() for read in reads} == {content[:9]}


def test_a_wrong_endpoint_is_not_taken_for_damage(db, url, relay):
    db.create("large", noise(2 * MB))
    relay.refusal = 404, "NoSuchKey"
    with pytest.raises(UnavailableError, match="AWS_"):
        read_afresh(url, "large")


def test_two_servers_with_gc_lose_nothing_when_each_part_is_killed(tmp_path):
    acknowledged, collections, stop = {}, [], threading.Event()
    shared = noise(MB // 2)  # so that writes reuse the nodes that gc is dropping

    def write(number):
        with hropedb.connect(front) as db:
            for n in itertools.count():
                doc = f"{number}/{n}"
                content = shared + noise(1_200_000 if number < 2 else 3000, doc)
                with suppress(UnavailableError, ConflictError):
                    db.put(doc, content)
                    if n % 2:
                        db.delete(doc, purge=True)
                    else:
                        acknowledged[doc] = content
                if stop.wait(0.3):
                    return

    def collect():
        with hropedb.connect(front) as db:
            while not stop.wait(0.2):
                with suppress(UnavailableError):
                    collections.append(db.gc())

    def go_on():
        writes, gcs = len(acknowledged) + 8, len(collections) + 1
        eventually(
            lambda: (
                (len(acknowledged) >= writes and len(collections) >= gcs)
                or any(future.done() for future in running)
            ),
            240,
        )

    with (
        own_cluster(tmp_path) as cluster,
        own_seaweed(tmp_path) as seaweed,
        served(cluster.url) as first,
        served(cluster.url) as second,
        balancing(first.url, second.url) as front,
    ):
        attach(cluster.url, new_prefix())
        with ThreadPoolExecutor(5) as pool:
            running = [pool.submit(collect), *(pool.submit(write, n) for n in range(4))]
            try:
                for kill in (first.process.kill, cluster.restart, seaweed.restart):
                    go_on()
                    kill()
                go_on()
            finally:
                stop.set()
        for future in running:
            future.result()
        with hropedb.connect(cluster.url) as db:
            db.compact()
            assert not db.verify().problems
            assert all(db.checkout(doc).read() == content for doc, content in acknowledged.items())
    assert sum(report.nodes for report in collections) > 0

"""A server on PostgreSQL and a bucket, beside that bucket alone and PostgreSQL alone.

It needs the settings that `.ci/postgres` and `.ci/seaweedfs` print. The content is random, so
nothing is saved by compression or sharing. Times are wall times.
"""

import os
import random
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from io import BytesIO
from itertools import count
from pathlib import Path
from zlib import crc32

import psycopg

import hropedb
from bench.http_load import serving
from bench.rows import Row, race
from hropedb.storage import open_for_bucket
from hropedb.storage.postgres.objects.bucket import Bucket
from hropedb.storage.postgres.schema import TABLES

PIECE_BYTES, THREADS = 10_000_000, 4
FILES, FILE_BYTES = 5, 1_000_000_000
NOISE = random.Random(0).randbytes(PIECE_BYTES)


def noise(seed):
    """A file that shares nothing with any other."""
    dice, file = random.Random(seed), BytesIO()
    for _ in range(FILE_BYTES // PIECE_BYTES):
        file.write(NOISE.translate(bytes(dice.sample(range(256), 256))))
    file.seek(0)
    return file


@contextmanager
def schema():
    url, name = os.environ["HROPEDB_POSTGRES"], f"bench_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
        try:
            yield f"{url}?options=-csearch_path%3D{name}"
        finally:
            connection.execute(f"DROP SCHEMA {name} CASCADE")


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def bare_bucket(bucket):
    """The seconds to write a gigabyte, and to read it, with no hashing and no index."""
    names = [f"bare/{number}" for number in range(FILE_BYTES // PIECE_BYTES)]
    with ThreadPoolExecutor(THREADS) as pool:
        write = seconds(lambda: list(pool.map(partial(bucket.put, content=NOISE), names)))
        read = seconds(lambda: sum(pool.map(lambda name: len(bucket.get(name)), names)))
        list(pool.map(bucket.delete, names))
    return write, read


def transfer(db, doc):
    source = noise(doc)
    expected = crc32(source.getbuffer())
    write = seconds(lambda: db.put(doc, source))

    def read():
        checksum = 0
        for chunk in db.checkout(doc).stream():
            checksum = crc32(chunk, checksum)
        assert checksum == expected

    return write, seconds(read)


def small_commits(url, plain_url):
    numbers = count()

    def append(db):
        for _ in range(200):
            db.append("chat", f"Message {next(numbers)}. " + "Some words. " * 30 + "\n")

    with hropedb.connect(url) as ours, hropedb.connect(plain_url) as theirs:
        times = race(21, (partial(append, ours), None), (partial(append, theirs), None))
    return Row("A small commit", "PostgreSQL alone", *(each / 200 for each in times))


def rows(scratch):
    bucket = Bucket(f"{os.environ['HROPEDB_BUCKET']}/{uuid.uuid4().hex}", 60)
    with schema() as url, schema() as plain_url:
        with closing(open_for_bucket(url)) as backend:
            backend.use_bucket(bucket.url, None, False, print)
        with hropedb.connect(url) as db:
            pairs = [(transfer(db, f"file/{n}"), bare_bucket(bucket)) for n in range(FILES)]
        for place, work in enumerate(("Stream a gigabyte in", "Stream a gigabyte out")):
            costs = (sum(pair[side][place] for pair in pairs) / FILES for side in (0, 1))
            yield Row(work, "the bucket alone", *costs)
        with psycopg.connect(url) as connection:
            sql = f"SELECT sum(pg_total_relation_size(name))::bigint FROM ({TABLES}) tables"
            [(in_tables,)] = connection.execute(sql).fetchall()
        yield Row(
            f"In PostgreSQL, of {FILES} GB", "the content", in_tables, FILES * FILE_BYTES, "B"
        )
        yield small_commits(url, plain_url)
        with serving("hropedb", "--store", url, "serve") as front, hropedb.connect(front.url) as db:
            write, read = transfer(db, "through a server")
            status = Path(f"/proc/{front.pid}/status").read_text()
        yield Row("A gigabyte in, through a server", "", write, None)
        yield Row("A gigabyte out, through a server", "", read, None)
        peak_bytes = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10
        yield Row("That server's peak memory", "", peak_bytes, None, "B")
        with hropedb.connect(url, timeout=600) as db:
            yield Row(f"The first gc, of {FILES + 1} GB", "", seconds(db.gc), None)
            yield Row("The next gc", "", seconds(db.gc), None)
    for page in bucket.pages(""):
        for name in page:
            bucket.delete(name)

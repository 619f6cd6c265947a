import os
import random
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import psycopg
import pytest

import hropedb
from hropedb.storage.postgres.objects.bucket import Bucket
from tests.backends import bucket as buckets
from tests.backends import postgres

MB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def bytes_in_tables(url):
    return sql(url, "SELECT coalesce(sum(octet_length(blob)), 0) FROM hropedb_pack")


def objects(bucket):
    return {f"packs/{name}": size for page in bucket.pages("packs/") for name, size in page.items()}


def read_afresh(url, doc):
    with hropedb.connect(url) as db:
        return db.checkout(doc).read()


@pytest.fixture
def plain(tmp_path):
    """A store that has no bucket yet."""
    with postgres.empty_store(tmp_path) as location:
        yield location


@pytest.fixture
def bucket():
    return Bucket(buckets.new_prefix(), 60)


@pytest.fixture
def url(plain, bucket):
    buckets.attach(plain, bucket.url)
    return plain


@pytest.fixture
def db(url):
    with hropedb.connect(url) as database:
        yield database


class Relay(socketserver.ThreadingTCPServer):
    """Stands before the real bucket. It counts requests, and can answer or ignore them itself."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Link)
        self.target, self.requests = target, []
        self.refusal, self.is_silent, self.ended = None, False, threading.Event()


class _Link(socketserver.StreamRequestHandler):
    def handle(self):
        relay = self.server
        with suppress(OSError), socket.create_connection(relay.target) as upstream:
            threading.Thread(target=self._answer, args=(upstream,), daemon=True).start()
            while head := b"".join(iter(self._line, b"")):
                relay.requests.append(head.split()[0].decode())
                size = int(head.lower().partition(b"content-length:")[2].split(b"\r")[0] or 0)
                if relay.is_silent:
                    relay.ended.wait()
                    return
                if relay.refusal:
                    status, code = relay.refusal
                    body = f"<Error><Code>{code}</Code><Message>no</Message></Error>"
                    answer = f"HTTP/1.1 {status} No\r\nContent-Length: {len(body)}\r\n"
                    self.wfile.write(f"{answer}Connection: close\r\n\r\n{body}".encode())
                    return
                upstream.sendall(head + b"\r\n")
                upstream.sendall(self.rfile.read(size))

    def _line(self):
        line = self.rfile.readline()
        return b"" if line == b"\r\n" else line

    def _answer(self, upstream):
        with suppress(OSError):
            while data := upstream.recv(1 << 16):
                self.connection.sendall(data)


@pytest.fixture
def relay(url, monkeypatch):
    """Connections that are opened from now on go through it."""
    real = urlsplit(os.environ["AWS_ENDPOINT_URL"])
    with Relay((real.hostname, real.port)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_address[1]}")
        yield server
        server.ended.set()
        server.shutdown()

"""Servers in processes of their own, and callers that speak HTTP by hand."""

import http.client
import json
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import httpx

from hropedb.storage import open_backend
from hropedb_server.auth import tokens

HROPEDB = [sys.executable, "-m", "hropedb"]


def eventually(condition, seconds=90, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return result


@contextmanager
def write_lock(db, *docs):
    """As another process in a long transaction would hold it."""
    taken, freed = threading.Event(), threading.Event()

    def hold(_):
        taken.set()
        freed.wait(90)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(db._service.backend.write, hold, docs)
        taken.wait()
        try:
            yield
        finally:
            freed.set()


def make_token(store, rights="write", prefix=""):
    with closing(open_backend(str(store))) as backend:
        return tokens.create(backend, rights, prefix)[1]


def revoke_token(store, secret):
    with closing(open_backend(str(store))) as backend:
        tokens.revoke(backend, secret)


def client(url, token=None):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, verify=False, trust_env=False, timeout=120)


def problem(response):
    assert response.headers["content-type"] == "application/problem+json", response.text[:300]
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


def metric(api, name):
    lines = api.get("/metrics").text.splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))


def cli(*arguments):
    return subprocess.run([*HROPEDB, *map(str, arguments)], capture_output=True, text=True)


class Served:
    def __init__(self, process, log):
        self.process, self._log = process, log
        self.url = eventually(self._listening)[0]

    def _listening(self):
        assert self.process.poll() is None, self._log.read_text()
        return [line["url"] for line in self.lines() if line["event"] == "listening"]

    def lines(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]


@contextmanager
def served(store, *flags):
    """`hropedb serve`, on a free port of loopback."""
    command = [*HROPEDB, "--store", str(store), "serve", "--port", "0", *map(str, flags)]
    with tempfile.NamedTemporaryFile("a") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            yield Served(process, Path(log.name))
        finally:
            process.terminate()


class Caller:
    """A socket, for requests that stop halfway."""

    def __init__(self, url):
        self.socket = socket.create_connection(("127.0.0.1", httpx.URL(str(url)).port), timeout=90)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def begin(self, line, body=b"", **headers):
        fields = "".join(f"{n.replace('_', '-')}: {value}\r\n" for n, value in headers.items())
        self.socket.sendall(f"{line} HTTP/1.1\r\nhost: localhost\r\n{fields}\r\n".encode() + body)
        return self

    def answer(self):
        response = http.client.HTTPResponse(self.socket)
        response.begin()
        return httpx.Response(
            response.status, headers=response.getheaders(), content=response.read()
        )


def events(response):
    """Server-sent events, each as a dict of its fields."""
    event = {}
    for line in response.iter_lines():
        if line:
            name, _, event[name] = line.partition(": ")
        else:
            yield event
            event = {}

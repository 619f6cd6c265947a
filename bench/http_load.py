"""Servers in processes of their own, and clients light enough not to be the bottleneck."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httptools
import httpx


class Server(NamedTuple):
    port: int
    pid: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def children(self):
        pids = []
        for task in Path(f"/proc/{self.pid}/task").iterdir():
            pids += (task / "children").read_text().split()
        return pids


def heap_bytes(pid):
    """Resident memory, less the pages of mapped files, which the system takes back at will."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) << 10


@contextmanager
def serving(*arguments):
    """Runs `python -m ARGUMENTS --port PORT` on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", *map(str, arguments), "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            server = Server(port, process.pid)
            for _ in range(600):
                assert process.poll() is None, f"{command} did not start"
                try:
                    httpx.get(f"{server.url}/healthz", trust_env=False, verify=False)
                    break
                except httpx.TransportError:
                    time.sleep(0.1)
            yield server
        finally:
            process.terminate()


def request(method, path, body=b"", **headers):
    lines = [f"{method} {path} HTTP/1.1", "host: 127.0.0.1", f"content-length: {len(body)}"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + body


class Connection(asyncio.Protocol):
    """One request at a time, kept alive."""

    def __init__(self):
        self._parser = httptools.HttpResponseParser(self)
        self._answer = None

    @classmethod
    async def open(cls, server):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", server.port))[
            1
        ]

    def ask(self, message):
        """A future of (status, body)."""
        self._answer, self._body = asyncio.get_running_loop().create_future(), []
        self.transport.write(message)
        return self._answer

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        if self._answer and not self._answer.done():
            self._answer.set_exception(error or ConnectionError("the server hung up"))

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_body(self, data):
        self._body.append(data)

    def on_message_complete(self):
        self._answer.set_result((self._parser.get_status_code(), b"".join(self._body)))


async def drive(server, clients, seconds, step):
    """Each client awaits `step(connection, its number)` until the time is up. Returns the count."""
    deadline = time.monotonic() + seconds

    async def client(number):
        connection, steps = await Connection.open(server), 0
        try:
            while time.monotonic() < deadline:
                await step(connection, number)
                steps += 1
        finally:
            connection.transport.close()
        return steps

    async with asyncio.timeout(seconds + 120):
        return sum(await asyncio.gather(*map(client, range(clients))))

"""Starts real engines on loopback, and stops them again."""

import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import httpx

from tests import needs

VLLM_SETTINGS = {
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
}


class Server(NamedTuple):
    url: str
    process: subprocess.Popen


def model_folder():
    return Path(needs.setting("HROPEDB_TEST_MODEL", "the folder that .ci/llama builds"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, settings=None, health="/health", patience_seconds=600):
    """Runs a command that takes --host and --port, from the moment that it is healthy."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, env=os.environ | (settings or {}), stdout=log, stderr=subprocess.STDOUT
        )
        try:
            deadline = time.monotonic() + patience_seconds
            while not _healthy(url + health):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command} did not start:\n{log.read().decode()[-5000:]}")
                time.sleep(0.1)
            yield Server(url, process)
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _healthy(url):
    try:
        return httpx.get(url, verify=False, trust_env=False).is_success
    except httpx.TransportError:
        return False


def llama_server(*flags, slots=1, context=8192):
    """A llama-server whose only cache is its slots, each of `context` tokens."""
    program = needs.setting("HROPEDB_LLAMA_SERVER", "llama-server, which .ci/llama installs")
    return serving(
        [
            *(program, "--model", model_folder() / "model.gguf", "--offline", "--no-ui"),
            *("--threads", 1, "--flash-attn", "on", "--cache-ram", 0, "--metrics"),
            *("--parallel", slots, "--ctx-size", slots * context, *flags),
        ],
        {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
    )


def vllm_command(action, *flags):
    program = needs.setting("HROPEDB_VLLM", "the vllm program that `make test-vllm` installs")
    model = [model_folder()] if action == "serve" else ["--model", model_folder()]
    return [
        *(program, action, *model, "--served-model-name", "tiny"),
        *("--enforce-eager", "--no-async-scheduling", *flags),
    ]


def vllm_server(*flags):
    return serving(vllm_command("serve", *flags), VLLM_SETTINGS)


def counter(url, name):
    """One of an engine's own Prometheus counters: the oracle for what it computed."""
    lines = httpx.get(f"{url}/metrics", verify=False, trust_env=False).text.splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return int(sum(float(value) for label, value in samples if label.split("{")[0] == name))


@contextmanager
def answering(handle):
    """A loopback server for what can't run here: `handle(path, headers, body)` gives
    (status, headers, content)."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, answer = handle(self.path, self.headers, json.loads(content or "null"))
            answer = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
            self.send_response(status)
            for name, value in ({"Content-Length": len(answer)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    class Listener(ThreadingHTTPServer):
        request_queue_size = 128

    with Listener(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def tapped(url):
    """Stands before a real engine, and yields its own address and the (headers, body) it saw."""
    seen = []

    def forward(path, headers, body):
        seen.append((headers, body))
        answer = client.request(
            "GET" if body is None else "POST",
            url + path,
            json=body,
            headers={"Authorization": headers.get("Authorization", "none")},
        )
        return answer.status_code, {"Content-Type": answer.headers["Content-Type"]}, answer.content

    with httpx.Client(timeout=120, trust_env=False) as client, answering(forward) as tap:
        yield tap, seen

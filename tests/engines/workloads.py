"""The real data that the engine tests send, and the command line that sends it."""

import gzip
import json
import subprocess
import sys
from contextlib import contextmanager
from functools import cache

import openai

from tests import needs
from tests.engines.servers import serving

HROPEDB = [sys.executable, "-m", "hropedb"]


def common_length(one, other):
    pairs = enumerate(zip(one, other, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(one), len(other)))


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@cache
def mtrag_chunks():
    return {
        row["id"]: row["text"] for row in read_lines(needs.data("retrieval/mtrag/chunks.jsonl"))
    }


def mtrag_requests(count, k):
    rows = read_lines(needs.data("retrieval/mtrag/requests.jsonl"))[:count]
    return [row | {"chunks": row["chunks"][:k]} for row in rows]


def mtrag_arguments(count, k):
    folder = needs.data("retrieval/mtrag")
    return [
        folder / "requests.jsonl",
        "--chunks",
        folder / "chunks.jsonl",
        "-k",
        k,
        "--limit",
        count,
    ]


def transcripts():
    with gzip.open(needs.data("transcripts/tau-airline-gpt4o.jsonl.gz")) as file:
        return [json.loads(line) for line in file]


def hropedb(*arguments, status=0):
    done = subprocess.run([*HROPEDB, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def report(*arguments):
    return json.loads(hropedb(*arguments, "--json").stdout)


@contextmanager
def gateway(store, *engines, flags=(), key="unused"):
    """`hropedb serve` before the engines, and the official OpenAI client pointed at it."""
    command = [*HROPEDB, "--store", store, "serve", *flags]
    command += [word for url in engines for word in ("--engine", url)]
    with (
        serving(command, health="/healthz") as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0) as client,
    ):
        yield client


def ask(client, question, documents, options=None, **fields):
    fields = {"max_tokens": 1, "temperature": 0, "model": "tiny"} | fields
    extra = {"hropedb": {"documents": documents} | (options or {})} | fields.pop("extra_body", {})
    messages = [{"role": "user", "content": question}] if isinstance(question, str) else question
    return client.chat.completions.create(messages=messages, extra_body=extra, **fields)


def create_token(store, prefix):
    return report("--store", store, "token", "create", "--rights", "read", "--prefix", prefix)[
        "token"
    ]

"""What `--optimize marks` does to the bill for real traces, under models of providers' billing.

    python -m bench.marks [REQUESTS]

It needs HROPEDB_DATA. No hosted API is called. A trace with no text gets made-up text of the right
length for each of its ids, and one with no times gets a request every two seconds.
"""

import gzip
import json
import lzma
import os
import sys
import tarfile
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import corpus
from hropedb.cli.output import print_table
from hropedb.gateway.optimize.optimizer import Optimizer
from hropedb.gateway.settings import GatewaySettings
from hropedb.traffic.billing import CHARACTERS_PER_TOKEN, HostedCache, rules_for
from hropedb.traffic.request import Request
from hropedb.versioning.store import open_store

MODELS = ("claude-sonnet-4-5", "claude-haiku-4-5", "gpt-5.6", "gpt-5")


def user(text):
    return {"role": "user", "content": text}


def made_up(id, tokens):
    line = f"{id} ".ljust(127, "x") + "\n"
    return (line * (tokens // 32 + 1))[: tokens * CHARACTERS_PER_TOKEN]


def transcripts(data):
    """Eight conversations at a time, with a request before each of the agent's messages."""
    conversations = corpus.transcripts(data / "transcripts/tau-airline-gpt4o.jsonl.gz")
    requests = []
    for number, conversation in enumerate(conversations):
        messages = conversation["messages"]
        ends = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        requests += [(number * 25 + turn * 16, messages[:end]) for turn, end in enumerate(ends)]
    return sorted(requests, key=lambda request: request[0])


def magagent(data):
    with lzma.open(data / "traffic/magagent.jsonl.xz") as file:
        for row in map(json.loads, file):
            yield row["timestamp"] / 1e6, [user(row["input"])]


def mooncake(data):
    with gzip.open(data / "traffic/mooncake-conversation.jsonl.gz") as file:
        for row in map(json.loads, file):
            text = "".join(made_up(id, 512) for id in row["hash_ids"])
            yield row["timestamp"] / 1e3, [user(text[: row["input_length"] * CHARACTERS_PER_TOKEN])]


def ragpulse(data):
    with tarfile.open(data / "traffic/ragpulse.tar.xz") as archive:
        files = {m.name: archive.extractfile(m).read().strip() for m in archive if m.isfile()}
    files = {name: content.splitlines() for name, content in files.items()}
    trace = files.pop("data/0_trace.jsonl")
    lengths = dict(json.loads(line).values() for lines in files.values() for line in lines)
    for row in map(json.loads, trace):
        system, *rest = (
            "".join(made_up(id, lengths[id]) for id in ids) for ids in row["hash_ids"].values()
        )
        yield float(row["timestamp"]), [{"role": "system", "content": system}, user("".join(rest))]


def mtrag(data):
    def rows(name):
        with (data / f"retrieval/mtrag/{name}.jsonl").open() as file:
            return list(map(json.loads, file))

    texts = {chunk["id"]: chunk["text"] for chunk in rows("chunks")}
    for number, row in enumerate(rows("requests")):
        passages = "".join(f"<doc>\n{texts[id]}\n</doc>\n" for id in row["chunks"][:8])
        yield 2.0 * number, [user(passages + row["question"])]


TRACES = {trace.__name__: trace for trace in (transcripts, magagent, mooncake, ragpulse, mtrag)}


def bills(requests, model, folder, optimize=("marks",)):
    """What the (time, messages) cost as they came and when optimised, in tokens of plain input."""
    plain, marked = HostedCache(rules_for(model)), HostedCache(rules_for(model))
    before = after = now = 0.0
    with closing(open_store(str(folder), True)) as store:
        optimizer = Optimizer(GatewaySettings(optimize=optimize), store, clock=lambda: now)
        for now, messages in requests:
            request = Request({"model": model, "messages": messages}, "/v1/chat/completions")
            sent = optimizer.rewrite(request, {}, "").body or request.body
            before += plain.charge(request, now).cost
            after += marked.charge(Request(sent, "/v1/chat/completions"), now).cost
    return before, after


def main(most=None):
    data, rows = Path(os.environ["HROPEDB_DATA"]), []
    runs = [(name, ("marks",)) for name in TRACES] + [("mtrag", ("passages", "marks"))]
    for name, optimize in runs:
        rows.append([f"{name}, {','.join(optimize)}"])
        for model in MODELS:
            with TemporaryDirectory() as folder:
                requests = islice(TRACES[name](data), most and int(most))
                before, after = bills(requests, model, folder, optimize)
            rows[-1].append(f"{after / before - 1:+.2%}")
    print_table(["change in the bill", *MODELS], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])

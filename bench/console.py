"""Each page of the console, on a large store. Times are wall times, as the client sees them."""

import json
import random
import re
import time
from pathlib import Path

import httpx

import hropedb
from bench import corpus
from bench.http_load import serving
from bench.rows import Row, real_messages
from hropedb.gateway.recording.exchange import Facts, document_name, to_content, to_note
from hropedb.protocol.operations import Write
from hropedb.storage.records import now_us
from hropedb.traffic.usage import Usage

DOCUMENTS, LARGE_BYTES, MESSAGES, REQUESTS, TURNS = 100_000, 100_000_000, 10_000, 100_000, 10
PAGES = {
    "Documents, newest first": "",
    "Documents, by an attribute": "?prefix=docs/&where=status=open&order=name",
    "Search, for what is nowhere": "search?text=zqzqzq",
    "100 MB: content": "content?doc=large&start=400000",
    "100 MB: the editor": "edit?doc=large&at=main&start=400000",
    "100 MB: history": "history?doc=large",
    "100 MB: diff across 100 edits": "diff?doc=large&old=main~100",
    "100 MB: blame": "blame?doc=large&start=400000",
    "10,000 messages: the last": "chat?doc=chat",
    "10,000 messages: the first": "chat?doc=chat&start=0",
    "10,000 messages: history": "history?doc=chat",
    "10,000 messages: branches": "refs?doc=chat",
    "Traffic": "traffic?period=week",
    "Causes of misses": "causes",
    "One request": "request?id={id}",
    "Store": "store",
    "REST API": "api",
}


def record(db, messages):
    dice, writes, began_us = random.Random(0), [], now_us() - 86_400_000_000
    for number in range(REQUESTS):
        conversation, turn = divmod(number, TURNS)
        start = conversation * 7 % (len(messages) - TURNS) + 1
        body = {"model": "gpt-5", "messages": [messages[0], *messages[start : start + turn + 1]]}
        sent = json.dumps(body).encode()
        usage = Usage(len(sent) // 4, dice.randrange(len(sent) // 4))
        facts = Facts(
            *(began_us + number * 864_000, "/v1/chat/completions", "gpt-5", 200, "served", "", ""),
            *(conversation % 10 == 0, usage, 200, 900, len(sent), 2),
        )
        doc = document_name("traffic", None, "", str(conversation))
        content = to_content(sent, b"{}", None, None)
        writes.append(Write(doc, "main", None, to_note(facts, ""), content=content, kind="text"))
        if len(writes) == 500:
            db._service.commit(writes)
            writes = []


def fill(db):
    messages, text, dice = real_messages(), corpus.prose(LARGE_BYTES), random.Random(0)
    for start in range(0, DOCUMENTS, 1000):
        with db.transaction() as tx:
            for number in range(start, start + 1000):
                tx.put(f"docs/{number}", text[300 * number : 300 * number + 300])
                tx.set_attrs(f"docs/{number}", {"status": "open" if number % 20 else "closed"})
    large, chat = db.create("large", text), db.chat("chat")
    for _ in range(100):
        large.edit([(dice.randrange(len(text)), 0, "an edit ")])
    for number in range(MESSAGES):
        chat.append([messages[number % len(messages)]])
        if number % 500 == 499:
            chat.fork(f"retry-{number}").append([{"role": "user", "content": "Again, please."}])
    record(db, messages)
    list(db.snapshots(limit=1))  # as a server would have kept the catalog up


def visit(browser, address):
    """The slowest answer, and how long it takes until the page has no more to work out."""
    began, slowest = time.perf_counter(), 0.0
    while True:
        answer = browser.get(address).raise_for_status()
        slowest = max(slowest, answer.elapsed.total_seconds())
        if "data-refresh" not in answer.text:
            return slowest, time.perf_counter() - began
        time.sleep(0.1)


def rows(scratch):
    with hropedb.connect(folder := str(Path(scratch, "store"))) as db:
        fill(db)
    with (
        serving("hropedb", "--store", folder, "serve") as server,
        httpx.Client(base_url=f"{server.url}/console/", trust_env=False, timeout=600) as browser,
    ):
        newest = re.search(r"request\?id=([\w-]+)", browser.get("traffic?period=hour").text)[1]
        for name, address in PAGES.items():
            slowest, whole = visit(browser, address.format(id=newest))
            yield Row(name, "", slowest, None)
            if whole > slowest + 0.1:
                yield Row(f"{name}, until all of it is worked out", "", whole, None)

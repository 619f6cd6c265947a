"""What applications do all day, beside a plain table that keeps no history. All is CPU time.

    python -m bench everyday

The PostgreSQL rows need HROPEDB_POSTGRES, the URL of a server on this machine.
"""

import json
import os
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg

import hropedb
from bench import corpus, langgraph_speed, plain_table
from bench.clock import Contestant, cpu_race
from bench.http_load import serving
from bench.rows import Row, real_messages

CHATS, MESSAGES, PROMPTS, PROMPT_BYTES = 20, 100, 20, 2_000
SESSIONS, REQUEST_BYTES = 8, 200_000


def fill(db, tables, messages):
    for chat in range(CHATS):
        turns = messages[chat * MESSAGES :][:MESSAGES]
        db.chat(f"chat-{chat}").append(turns)
        for message in turns:
            tables.append(f"chat-{chat}", message)
    for prompt in range(PROMPTS):
        text = corpus.prose(PROMPT_BYTES, seed=prompt)
        main = db.create(f"prompt-{prompt}", text)
        main.tag("v1")
        main.append("A later draft.")
        tables.tag(f"prompt-{prompt}", "v1", text)


def works(db, tables, messages):
    """By name: hropedb's way, the table's way, and the calls in a round."""
    chats = [f"chat-{number}" for number in range(CHATS)]
    prompts = [f"prompt-{number}" for number in range(PROMPTS)]

    def append(n):
        db.chat(chats[n % CHATS]).append([messages[n % len(messages)]])

    def append_row(n):
        tables.append(chats[n % CHATS], messages[n % len(messages)])

    return {
        "Fetch a prompt by tag": (
            lambda n: db.checkout(prompts[n % PROMPTS], "v1").read(),
            lambda n: tables.prompt(prompts[n % PROMPTS], "v1"),
            2000,
        ),
        "Read the last 10 messages": (
            lambda n: db.chat(chats[n % CHATS]).messages(last=10),
            lambda n: tables.last(chats[n % CHATS], 10),
            400,
        ),
        f"Read a chat of {MESSAGES} messages": (
            lambda n: db.chat(chats[n % CHATS]).messages(),
            lambda n: tables.messages(chats[n % CHATS]),
            40,
        ),
        "Append a message": (append, append_row, 200),
        "Append, then read the last 10": (
            lambda n: append(n) or db.chat(chats[n % CHATS]).messages(last=10),
            lambda n: append_row(n) or tables.last(chats[n % CHATS], 10),
            100,
        ),
    }


def request_row(db, tables, messages, calls=16, rounds=15):
    """Sessions take turns. Each request is its session's last one, with two more messages."""
    histories = [
        [{"role": "system", "content": corpus.prose(REQUEST_BYTES * 9 // 10, seed=session)}]
        for session in range(SESSIONS)
    ]
    bodies = []
    for n in range(calls * (rounds + 1)):
        history = histories[n % SESSIONS]
        history += messages[2 * n : 2 * n + 2]
        bodies.append(json.dumps({"model": "a-model", "messages": history, "stream": True}))

    def store(n):
        db.put(f"requests/{n}", bodies[n])

    theirs = Contestant(lambda n: tables.store(f"requests/{n}", bodies[n]))
    times = cpu_race(Contestant(store), theirs, calls, rounds)
    assert [db.checkout(f"requests/{n}").read() for n in range(len(bodies))] == bodies
    return Row("Store a 200 KB request that extends an earlier one", "SQLite", *times)


def on_folder(scratch, messages):
    tables = plain_table.in_sqlite(Path(scratch, "plain.sqlite"))
    with hropedb.connect(Path(scratch, "store")) as db, closing(tables.connection):
        fill(db, tables, messages)
        for work, (ours, theirs, calls) in works(db, tables, messages).items():
            yield Row(work, "SQLite", *cpu_race(Contestant(ours), Contestant(theirs), calls))
        yield request_row(db, tables, messages)


def served_rows(place, peer, found, our_servers, their_servers):
    for work in ("Fetch a prompt by tag", "Read the last 10 messages", "Append a message"):
        ours, theirs, _ = found[work]
        times = cpu_race(Contestant(ours, our_servers), Contestant(theirs, their_servers), 60)
        yield Row(f"{place}: {work[0].lower()}{work[1:]}", peer, *times)


@contextmanager
def own_schema(url):
    """A URL whose tables and sessions are the benchmark's alone, and the sessions' process ids."""
    name = f"bench_{uuid.uuid4().hex}"
    sessions = "SELECT pid FROM pg_stat_activity WHERE application_name = %s"
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE SCHEMA {name}")
        try:
            yield (
                f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{name}"
                f"&application_name={name}",
                lambda: [pid for (pid,) in admin.execute(sessions, [name])],
            )
        finally:
            admin.execute(f"DROP SCHEMA {name} CASCADE")


def on_postgres(url, messages):
    with (
        own_schema(url) as (our_url, our_sessions),
        own_schema(url) as (their_url, their_sessions),
        hropedb.connect(our_url) as db,
        psycopg.connect(their_url, autocommit=True) as connection,
    ):
        tables = plain_table.in_postgres(connection)
        fill(db, tables, messages)
        connection.execute("ANALYZE messages, prompts")
        found = works(db, tables, messages)
        yield from served_rows("PostgreSQL", "its own rows", found, our_sessions, their_sessions)


def over_rest(scratch, messages):
    store, path = Path(scratch, "served"), Path(scratch, "served.sqlite")
    tables = plain_table.in_sqlite(path)
    with hropedb.connect(store) as db, closing(tables.connection):
        fill(db, tables, messages)
    os.environ["BENCH_SQLITE"] = str(path)
    with (
        serving("hropedb", "--store", store, "serve") as ours,
        serving("uvicorn", "bench.plain_table:app", "--no-access-log") as theirs,
        hropedb.connect(ours.url) as db,
    ):
        found = works(db, plain_table.OverHttp(theirs.url), messages)
        servers = (lambda: [ours.pid, *map(int, ours.children())]), (lambda: [theirs.pid])
        yield from served_rows("REST", "httpx, FastAPI and SQLite", found, *servers)


def rows(scratch):
    messages = real_messages()
    yield from on_folder(scratch, messages)
    yield from langgraph_speed.rows(scratch)
    if url := os.environ.get("HROPEDB_POSTGRES"):
        yield from on_postgres(url, messages)
    yield from over_rest(scratch, messages)

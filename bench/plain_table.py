"""The peer of the everyday rows: tables that keep no history, in SQLite or PostgreSQL.

`app` serves the SQLite one over HTTP, as a small FastAPI service would.
"""

import json
import os
import sqlite3
from functools import cache

import httpx
from fastapi import Body, FastAPI, Response

SQLITE_MESSAGES = [
    "CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY, chat text, body text)",
    "CREATE INDEX IF NOT EXISTS by_chat ON messages (chat)",
]
POSTGRES_MESSAGES = [
    "CREATE TABLE messages (id bigserial, chat text, body text, PRIMARY KEY (chat, id))"
]
OTHER_TABLES = [
    "CREATE TABLE IF NOT EXISTS prompts (name text, tag text, body text, PRIMARY KEY (name, tag))",
    "CREATE TABLE IF NOT EXISTS requests (name text PRIMARY KEY, body text)",
]


class Tables:
    """Each statement is its own durable transaction."""

    def __init__(self, connection, messages_table, mark):
        self.connection, self._execute = connection, connection.execute
        for statement in messages_table + OTHER_TABLES:
            self._execute(statement)
        self._append = f"INSERT INTO messages (chat, body) VALUES ({mark}, {mark})"
        self._all = f"SELECT body FROM messages WHERE chat = {mark} ORDER BY id"
        self._last = f"{self._all} DESC LIMIT {mark}"
        self._tag = f"INSERT INTO prompts VALUES ({mark}, {mark}, {mark})"
        self._prompt = f"SELECT body FROM prompts WHERE name = {mark} AND tag = {mark}"
        self._store = f"INSERT INTO requests VALUES ({mark}, {mark})"

    def append(self, chat, message):
        self._execute(self._append, (chat, json.dumps(message)))

    def messages(self, chat):
        return [json.loads(body) for (body,) in self._execute(self._all, (chat,)).fetchall()]

    def last(self, chat, count):
        rows = self._execute(self._last, (chat, count)).fetchall()
        return [json.loads(body) for (body,) in reversed(rows)]

    def tag(self, name, tag, text):
        self._execute(self._tag, (name, tag, text))

    def prompt(self, name, tag):
        return self._execute(self._prompt, (name, tag)).fetchone()[0]

    def store(self, name, body):
        self._execute(self._store, (name, body))


def in_sqlite(path):
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    return Tables(connection, SQLITE_MESSAGES, "?")


def in_postgres(connection):
    return Tables(connection, POSTGRES_MESSAGES, "%s")


app = FastAPI()


@cache
def served():
    return in_sqlite(os.environ["BENCH_SQLITE"])


@app.get("/chats/{chat}")
async def last(chat: str, last: int):
    return Response(json.dumps(served().last(chat, last)), media_type="application/json")


@app.post("/chats/{chat}")  # it waits for the disk, so it runs in a thread
def append(chat: str, message: dict = Body()):  # noqa: B008
    served().append(chat, message)


@app.get("/prompts/{name}")
async def prompt(name: str, tag: str):
    return Response(served().prompt(name, tag), media_type="text/plain")


class OverHttp:
    def __init__(self, url):
        self.client = httpx.Client(base_url=url, trust_env=False)

    def append(self, chat, message):
        self.client.post(f"/chats/{chat}", json=message).raise_for_status()

    def last(self, chat, count):
        return self.client.get(f"/chats/{chat}", params={"last": count}).json()

    def prompt(self, name, tag):
        return self.client.get(f"/prompts/{name}", params={"tag": tag}).text

"""Every version whole, in WAL mode. The writer keeps the text in memory."""

import sqlite3

from bench.systems import common_prefix


class System:
    def __init__(self, folder):
        self.path = folder / "versions.db"
        self.db = self.connect()
        self.db.executescript(
            "CREATE TABLE version (id INTEGER PRIMARY KEY, body BLOB);"
            "CREATE TABLE branch (name TEXT PRIMARY KEY, version INTEGER) WITHOUT ROWID"
        )

    def connect(self):
        db = sqlite3.connect(self.path)
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA mmap_size = 2000000000"
        )
        return db

    def commit(self, data, branch):
        with self.db:
            version = self.db.execute("INSERT INTO version VALUES (NULL, ?)", [data]).lastrowid
            self.db.execute("REPLACE INTO branch VALUES (?, ?)", [branch, version])
        return version

    def load(self, data):
        self.text, self.head = data, self.commit(data, "main")

    def edit(self, offset, data):
        self.load(b"".join([self.text[:offset], data.encode(), self.text[offset + len(data) :]]))

    def fork(self, name):
        with self.db:
            self.db.execute("INSERT INTO branch VALUES (?, ?)", [name, self.head])

    def diverge(self, offset):
        self.other = self.commit(self.text[:offset] + b"!" + self.text[offset + 1 :], "other")

    def body(self, version):
        return self.db.execute("SELECT body FROM version WHERE id = ?", [version]).fetchone()[0]

    def lcp(self):
        return common_prefix(self.read(), self.body(self.other))

    def read(self):
        return self.body(self.head)

    def settle(self):
        self.db.close()

    def read_first(self):
        self.db = self.connect()
        return self.body(1)

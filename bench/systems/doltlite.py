"""The text as rows of 1 KiB. No edit of the benchmark crosses a row, or changes its length."""

import doltlite  # noqa: F401 (it must be loaded before sqlite3)

# isort: split
import sqlite3

from bench.systems import common_prefix

ROW = 1024


class System:
    def __init__(self, folder):
        self.path = folder / "rows.db"
        self.db = sqlite3.connect(self.path, isolation_level=None)
        self.db.execute("CREATE TABLE part (id INTEGER PRIMARY KEY, body TEXT)")

    def commit(self):
        version = self.db.execute("SELECT dolt_commit('-A', '-m', 'edit')").fetchone()[0]
        if self.db.in_transaction:
            self.db.execute("COMMIT")
        return version

    def load(self, data):
        self.db.execute("BEGIN")
        rows = ((at // ROW, data[at : at + ROW].decode()) for at in range(0, len(data), ROW))
        self.db.executemany("INSERT INTO part VALUES (?, ?)", rows)
        self.first = self.head = self.commit()

    def edit(self, offset, data):
        self.db.execute("BEGIN")
        self.db.execute(
            "UPDATE part SET body = substr(body, 1, ?) || ? || substr(body, ?) WHERE id = ?",
            [offset % ROW, data, offset % ROW + len(data) + 1, offset // ROW],
        )
        self.head = self.commit()

    def fork(self, name):
        self.db.execute("SELECT dolt_branch(?)", [name]).fetchone()

    def diverge(self, offset):
        self.before = self.head
        self.edit(offset, "!")

    def lcp(self):
        query = "SELECT to_id, from_body, to_body FROM dolt_diff_part(?, ?) LIMIT 1"
        row, old, new = self.db.execute(query, [self.before, self.head]).fetchone()
        return row * ROW + common_prefix(old, new)

    def read(self, version=None):
        rows = self.db.execute("SELECT body FROM dolt_at_part(?)", [version or self.head])
        return "".join([body for (body,) in rows]).encode()

    def settle(self):
        self.db.execute("SELECT dolt_gc()").fetchone()
        self.db.close()

    def read_first(self):
        self.db = sqlite3.connect(self.path)
        return self.read(self.first)

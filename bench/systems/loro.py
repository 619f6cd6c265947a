"""A document in memory, with each commit's update appended to a synced log."""

import os

import loro

PIECE = 4096  # one huge insert is loro's slow case


class System:
    def __init__(self, folder):
        self.snapshot = folder / "snapshot"
        self.log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.doc = loro.LoroDoc()
        self.text, self.logged = self.doc.get_text("doc"), self.doc.oplog_vv

    def sync(self):
        self.doc.commit()
        os.write(self.log, self.doc.export(loro.ExportMode.Updates(self.logged)))
        os.fdatasync(self.log)
        self.logged = self.doc.oplog_vv

    def load(self, data):
        for at in range(0, len(data), PIECE):
            self.text.insert(at, data[at : at + PIECE].decode())
            self.doc.commit()
        self.sync()
        self.first = self.doc.oplog_frontiers

    def edit(self, offset, data):
        self.text.splice(offset, len(data), data)
        self.sync()

    def fork(self, name):
        """A branch is a name for the current frontiers, which costs far less than `doc.fork()`."""
        os.write(self.log, name.encode() + self.doc.oplog_frontiers.encode())
        os.fdatasync(self.log)

    def diverge(self, offset):
        self.before = self.doc.oplog_frontiers
        self.edit(offset, "!")

    def lcp(self):
        [(_, change)] = self.doc.diff(self.before, self.doc.oplog_frontiers).get_diff()
        return change.diff[0].retain

    def read(self):
        return self.text.to_string().encode()

    def settle(self):
        self.snapshot.write_bytes(self.doc.export(loro.ExportMode.Snapshot()))

    def read_first(self):
        doc = loro.LoroDoc()
        doc.import_(self.snapshot.read_bytes())
        doc.checkout(self.first)
        return doc.get_text("doc").to_string().encode()

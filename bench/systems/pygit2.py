"""One file in a bare repository. The writer keeps the text in memory, so an edit reads nothing."""

import subprocess

import pygit2

from bench.systems import common_prefix

AUTHOR = pygit2.Signature("bench", "bench@example.invalid")


class System:
    def __init__(self, folder):
        pygit2.option(pygit2.enums.Option.ENABLE_FSYNC_GITDIR, True)
        self.folder, self.repo = str(folder), pygit2.init_repository(str(folder), bare=True)
        self.head = None

    def commit(self, data, ref="refs/heads/main"):
        tree = self.repo.TreeBuilder()
        tree.insert("doc", self.repo.create_blob(data), pygit2.enums.FileMode.BLOB)
        parents = [self.head] if self.head else []
        return self.repo.create_commit(ref, AUTHOR, AUTHOR, "", tree.write(), parents)

    def load(self, data):
        self.text = data
        self.first = self.head = self.commit(data)

    def edit(self, offset, data):
        self.text = b"".join([self.text[:offset], data.encode(), self.text[offset + len(data) :]])
        self.head = self.commit(self.text)

    def fork(self, name):
        self.repo.references.create(f"refs/heads/{name}", self.head)

    def diverge(self, offset):
        self.other = self.commit(
            self.text[:offset] + b"!" + self.text[offset + 1 :], "refs/heads/x"
        )

    def lcp(self):
        return common_prefix(self.read(), self.repo[self.other].tree["doc"].data)

    def read(self):
        return self.repo[self.head].tree["doc"].data

    def settle(self):
        subprocess.run(["git", "-C", self.folder, "gc", "--quiet", "--prune=now"], check=True)

    def read_first(self):
        return pygit2.Repository(self.folder)[self.first].tree["doc"].data

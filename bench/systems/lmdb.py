"""The yardstick: one put in one durable commit."""

from itertools import count

import lmdb


class System:
    def __init__(self, folder):
        self.env, self.keys = lmdb.open(str(folder), map_size=1 << 30), count()

    def edit(self, *_):
        with self.env.begin(write=True) as txn:
            txn.put(next(self.keys).to_bytes(8), bytes(100))

    fork = edit

"""Whole stores as plain values, and a link between two that counts and can misbehave."""

import random
from types import SimpleNamespace

from hropedb import Database
from hropedb.sdk.sync import peer_of
from hropedb.sync import wire


def contents(db, prefix=""):
    """Every ref, with every snapshot behind it, read out."""
    return {
        (doc, name, is_tag): [
            (s.id, s.parents, s.kind, s.time, s.author, s.message, s.meta, s.read_bytes())
            for s in db.checkout(doc, name).log()
        ]
        for doc in db.docs(prefix)
        for is_tag, names in ((False, db.branches(doc)), (True, db.tags(doc)))
        for name in names
    }


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def with_insertions(data, count, seed=0):
    rng = random.Random(seed)
    cuts = [0, *sorted(rng.sample(range(len(data)), count)), len(data)]
    return b"<inserted>".join(data[cuts[i] : cuts[i + 1]] for i in range(count + 1))


class Link:
    """`db` is the same store, reached through the encoded protocol.

    `before(call, arguments)` and `after(call, result)` run on its side, and may return a change.
    """

    def __init__(self, store, before=None, after=None):
        self.bytes, self.calls = 0, []
        self._peer, self._before, self._after = peer_of(store._service), before, after
        self.peer = wire.remote_peer(self._exchange)
        self.db = Database(SimpleNamespace(sync_peer=lambda: self.peer))

    def _exchange(self, call, request):
        def run(*arguments):
            arguments = (self._before and self._before(call, arguments)) or arguments
            result = getattr(self._peer, call)(*arguments)
            return (self._after and self._after(call, result)) or result

        self.calls.append(call)
        self.bytes += len(request)
        reply = wire.answer(SimpleNamespace(**{call: run}), call, request)
        self.bytes += len(reply)
        return reply


def sync(direction, source, target, before=None, after=None, **options):
    """Pushes or pulls with the far store behind a link. Returns the report and the link."""
    if direction == "push":
        link = Link(target, before, after)
        return source.push(link.db, **options), link
    link = Link(source, before, after)
    return target.pull(link.db, **options), link

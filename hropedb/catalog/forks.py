"""Makes `fork()` wait for the catalog's transactions, whose locks a child must not inherit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

# Those transactions read the store and run migrations, so this hook must run before theirs. It does
# if theirs are registered first.
import hropedb.migrations  # noqa: F401
from hropedb.storage.folder.gate import Gate

_gate = Gate()


def _renew() -> None:
    global _gate
    _gate = Gate()


@contextmanager
def holding_off_fork() -> Iterator[None]:
    gate, ticket = _gate, object()
    try:
        gate.enter(ticket)
        yield
    finally:
        gate.leave(ticket)


os.register_at_fork(
    before=lambda: _gate.shut(), after_in_parent=lambda: _gate.open(), after_in_child=_renew
)

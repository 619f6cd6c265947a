"""Makes `fork()` wait for the catalog's transactions, whose locks a child must not inherit."""

from collections.abc import Iterator
from contextlib import contextmanager

# Those transactions read the store and run migrations, so this hook must run before theirs. It does
# if theirs are registered first.
import hropedb.storage.folder  # noqa: F401
import hropedb_migrations  # noqa: F401
from hropedb.forking import register_at_fork
from hropedb.storage.folder.shared_lock import SharedLock

_lock = SharedLock()


def _renew() -> None:
    global _lock
    _lock = SharedLock()


@contextmanager
def blocking_fork() -> Iterator[None]:
    lock, holder = _lock, object()
    try:
        lock.acquire_shared(holder)
        yield
    finally:
        lock.release_shared(holder)


register_at_fork(
    before=lambda: _lock.acquire_exclusive(),
    after_in_parent=lambda: _lock.release_exclusive(),
    after_in_child=_renew,
)

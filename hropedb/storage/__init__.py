"""Nodes, snapshots, refs and the change log, behind the one interface in `backend`.

Hazards:

- A folder store needs a local disk. LMDB's locks and memory map do not work over NFS or SMB.
- Only this package may open a store's files in a process that uses the store. Closing any other
  descriptor of `lock.mdb` drops locks that protect its reads. Copy a live store with `backup`.
- `fork()` waits for the transactions in progress, and the child reopens the store on first use.
- A commit whose process is killed inside LMDB's last write may show only after the next write.
- On macOS, LMDB's write lock is a semaphore that outlives a holder who is killed. Other processes'
  writes then wait until every process has closed the store.
- Transactions are short, and never span a caller's code, since a long reader stops LMDB from
  reusing pages. Uploads and streamed reads hold a pin between their transactions instead.
"""

import re

from hropedb.errors import InvalidInputError
from hropedb.storage.backend import Backend


def open_backend(location: str, create: bool = True) -> Backend:
    if location.startswith(("postgresql://", "postgres://")):
        from hropedb.storage.postgres import PostgresBackend

        return PostgresBackend(location, create)
    if not location or re.match(r"[\w+]+://", location):
        scheme = location.partition("://")[0]
        raise InvalidInputError(
            f"a store is a folder, or an http or postgresql URL, not {scheme!r}"
        )
    from hropedb.storage.folder import FolderBackend

    return FolderBackend(location, create)

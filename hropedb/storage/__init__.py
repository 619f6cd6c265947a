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

import os
import re
from typing import TYPE_CHECKING

from hropedb.errors import InvalidInputError
from hropedb.storage.backend import Backend
from hropedb.storage.paths import user_path

if TYPE_CHECKING:
    from hropedb.storage.postgres import PostgresBackend

_POSTGRES_URL = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)
# Such as `jdbc:postgresql://`, a URL in quotes, or one whose slashes `pathlib` has joined.
_OTHER_URL = re.compile(r"""[\s'"]*[\w+:]+://|(postgres[\w+]*|https?):/""", re.IGNORECASE)
_KEYWORD_STRING = re.compile(
    r"[\s'\"]*(host(addr)?|dbname|service|password)\s*="
    r"|[^/]*[\s;](host(addr)?|dbname|database|user|password|pwd|port)\s*=",
    re.IGNORECASE,
)


def open_backend(location: str, create: bool = True, timeout_seconds: float = 60) -> Backend:
    """Opens a folder, or a PostgreSQL URL. The timeout is the longest silence of that server."""
    if _POSTGRES_URL.match(location):
        from hropedb.storage.postgres import PostgresBackend

        return PostgresBackend(location, create, timeout_seconds)
    _check_is_folder(location)
    from hropedb.storage.folder import FolderBackend

    return FolderBackend(location, create)


def open_for_bucket(location: str) -> "PostgresBackend":
    if not _POSTGRES_URL.match(location):
        raise InvalidInputError("only a store in PostgreSQL can keep its objects in a bucket")
    from hropedb.storage.postgres import PostgresBackend

    return PostgresBackend(location, create=True, timeout_seconds=60)


def _check_is_folder(location: str) -> None:
    """A database's address must not become a folder's name, least of all with its password."""
    if (url := _OTHER_URL.match(location)) or not location:
        scheme = url[0].rstrip(":/") if url else ""
        problem = f"a store is a folder, or an http or postgresql URL, not {scheme!r}"
    elif _KEYWORD_STRING.match(location):
        problem = (
            "the store's location looks like a string of connection keywords. Write it as "
            "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, or begin a folder's name with ./"
        )
    else:
        return
    if not (location and os.path.isfile(user_path(location) / "data.mdb")):  # noqa: PTH113
        raise InvalidInputError(problem)

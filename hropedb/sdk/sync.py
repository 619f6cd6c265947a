"""Push and pull, which are one thing seen from either end."""

from collections.abc import Iterable
from contextlib import closing
from typing import TYPE_CHECKING, Any, cast

from hropedb.errors import AlreadyExistsError, InvalidInputError, SyncConflictError
from hropedb.protocol.checks import check_line, check_name
from hropedb.protocol.service import Service
from hropedb.sdk.inputs import Progress
from hropedb.storage.paths import user_path
from hropedb.sync.report import SyncReport
from hropedb.versioning.store import Store, open_store

if TYPE_CHECKING:
    from hropedb.sync.peer import Peer

_NAMED_REFUSALS = 5


def peer_of(service: Service) -> "Peer":
    """The calls behind push and pull: of a store in this process, or of one behind a server."""
    from hropedb.sync.receiver import StorePeer

    peer: Peer = (
        StorePeer(service) if isinstance(service, Store) else cast("Any", service).sync_peer()
    )
    return peer


def synchronise(
    source: Service,
    target: Service,
    prefix: str,
    docs: Iterable[str] | None,
    progress: Progress | None,
) -> SyncReport:
    from hropedb.sync.transfer import Transfer

    if isinstance(docs, str):
        raise InvalidInputError("docs takes a list of names")
    if prefix and docs is not None:
        raise InvalidInputError("give a prefix or documents, not both")
    scope = check_line(prefix, "the prefix") if docs is None else sorted(set(map(check_name, docs)))
    transfer = Transfer(peer_of(source), peer_of(target), progress or (lambda *_: None))
    report = transfer.run(scope)
    if report.refused:
        named = "; ".join(map(str, report.refused[:_NAMED_REFUSALS]))
        more = len(report.refused) - _NAMED_REFUSALS
        error = SyncConflictError(named + (f"; and {more:,} more were refused" if more > 0 else ""))
        error.report = report
        raise error
    return report


def back_up(service: Service, folder: str) -> None:
    """A folder's files are copied. A store in PostgreSQL is pushed, with its retention rules."""
    if not isinstance(service, Store) or service.backend.single_writer:
        service.backup(folder)
        return
    path = user_path(folder).resolve()
    if path.is_dir() and any(path.iterdir()):
        raise AlreadyExistsError(f"{folder} is not empty")
    with closing(open_store(str(path))) as copy:
        synchronise(service, copy, "", None, None)
        for prefix, rule in service.retention().items():
            copy.set_retention(prefix, rule)

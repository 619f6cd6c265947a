"""Push and pull, which are one thing seen from either end."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

from hropedb.errors import InvalidInputError, SyncConflictError
from hropedb.protocol.checks import check_line, check_name
from hropedb.protocol.service import Service
from hropedb.sdk.inputs import Progress
from hropedb.sync.report import SyncReport
from hropedb.versioning.store import Store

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

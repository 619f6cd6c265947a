"""Push and pull, which are one thing seen from either end."""

from collections.abc import Iterable

from hropedb.errors import InvalidInputError, SyncConflictError
from hropedb.sdk.inputs import Progress
from hropedb.versioning.checks import check_label, check_name
from hropedb.versioning.service import Service
from hropedb.versioning.sync.report import SyncReport

_NAMED_REFUSALS = 5


def synchronise(
    source: Service,
    target: Service,
    prefix: str,
    docs: Iterable[str] | None,
    progress: Progress | None,
) -> SyncReport:
    from hropedb.versioning.sync.transfer import Transfer

    if isinstance(docs, str):
        raise InvalidInputError("docs takes a list of names")
    if prefix and docs is not None:
        raise InvalidInputError("give a prefix or documents, not both")
    scope = (
        check_label(prefix, "the prefix") if docs is None else sorted(set(map(check_name, docs)))
    )
    transfer = Transfer(source.sync_peer(), target.sync_peer(), progress or (lambda *_: None))
    report = transfer.run(scope)
    if report.refused:
        named = "; ".join(map(str, report.refused[:_NAMED_REFUSALS]))
        more = len(report.refused) - _NAMED_REFUSALS
        error = SyncConflictError(named + (f"; and {more:,} more were refused" if more > 0 else ""))
        error.report = report
        raise error
    return report

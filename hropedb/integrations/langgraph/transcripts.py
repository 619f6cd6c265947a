"""Storage for `TranscriptChannel`: a document for each transcript, with a line for each entry."""

from typing import Any

from langgraph.checkpoint.base import TranscriptConflictError
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import (
    _Transcript,
    _TranscriptEntry,
    _TranscriptRef,
    _TranscriptWrite,
)

import hropedb
from hropedb.integrations.langgraph.encoding import from_lines, to_line
from hropedb.integrations.names import segment


def transcript_prefix(ledger: str) -> str:
    return ledger.rpartition("/")[0] + "/transcripts/"


def transcript_doc(ledger: str, transcript_id: str) -> str:
    return transcript_prefix(ledger) + segment(transcript_id)


def with_pointers(values: dict[str, Any]) -> dict[str, Any]:
    """Channel values as a checkpoint keeps them."""
    return {
        channel: _TranscriptRef(value.transcript_id, value.head)
        if isinstance(value, _TranscriptWrite)
        else value
        for channel, value in values.items()
    }


def transcript_ids(values: dict[str, Any]) -> tuple[str, ...]:
    kinds = _TranscriptWrite, _TranscriptRef
    return tuple(value.transcript_id for value in values.values() if isinstance(value, kinds))


def write_transcripts(
    transaction: hropedb.Transaction, serde: SerializerProtocol, ledger: str, values: dict[str, Any]
) -> None:
    for write in values.values():
        if isinstance(write, _TranscriptWrite):
            _write(transaction, serde, ledger, write)


def _write(
    transaction: hropedb.Transaction,
    serde: SerializerProtocol,
    ledger: str,
    write: _TranscriptWrite,
) -> None:
    doc = transcript_doc(ledger, write.transcript_id)
    if [entry.seq for entry in write.entries] != list(range(write.base + 1, write.head + 1)):
        raise ValueError(f"the entries of {doc!r} must run from {write.base + 1} to {write.head}")
    try:
        stored = transaction.checkout(doc).measure("line")
    except hropedb.NotFoundError:
        stored = write.fork_seq or 0
        if write.parent_transcript_id is None:
            transaction.create(doc, b"")
        else:
            parent = _stored(transaction, transcript_doc(ledger, write.parent_transcript_id))
            transaction.create(doc, parent.span(0, stored, unit="line"))
    if stored < write.base:
        raise ValueError(f"{doc!r} has {stored} entries, not {write.base}")
    if write.entries:
        if stored > write.base:
            raise TranscriptConflictError(f"{doc!r} already has entry {write.base + 1}")
        lines = (to_line((e.message_id, serde.dumps_typed(e.value))) for e in write.entries)
        transaction.append(doc, b"".join(lines))


def _stored(reader: hropedb.Database | hropedb.Transaction, doc: str) -> hropedb.Snapshot:
    try:
        return reader.checkout(doc)
    except hropedb.NotFoundError as error:
        raise ValueError(f"there is no transcript {doc!r}") from error


def read_transcript(
    db: hropedb.Database, serde: SerializerProtocol, ledger: str, ref: _TranscriptRef
) -> _Transcript:
    stored = _stored(db, transcript_doc(ledger, ref.transcript_id))
    entries = [
        _TranscriptEntry(seq, message_id, serde.loads_typed(value))
        for seq, (message_id, value) in enumerate(
            from_lines(stored.read(0, ref.head, unit="line")), 1
        )
    ]
    return _Transcript(ref.transcript_id, entries, stored.measure("line") > ref.head)

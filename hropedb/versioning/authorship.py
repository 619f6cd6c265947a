"""Which access token made each write through a server.

A snapshot's id covers only what its writer claims, such as the author, so the token's id is kept
beside it. It lasts as long as the snapshot, or for a move that made none, as long as the move.
"""

from hropedb.protocol.operations import Caller
from hropedb.storage.backend import Reader, Space, Writer
from hropedb.storage.records import Document, Move, Ref
from hropedb.versioning import document_rows
from hropedb.versioning.document_rows import Table, ref_key, snapshot_key, time_key


def record_snapshot(writer: Writer, doc: Document, snapshot: str, caller: Caller | None) -> None:
    if caller:
        Table.SNAPSHOT_TOKENS.set(writer, doc.number, snapshot_key(snapshot), caller.token.encode())


def record_move(writer: Writer, doc: Document, ref: Ref, caller: Caller | None) -> None:
    if caller:
        key = ref_key(ref.name) + time_key(ref.time_us)
        Table.MOVE_TOKENS.set(writer, doc.number, key, caller.token.encode())


def token_of_snapshot(reader: Reader, doc: Document, snapshot: str) -> str | None:
    row = Table.SNAPSHOT_TOKENS.get(reader, doc.number, snapshot_key(snapshot))
    return row.decode() if row else None


def _key_of(move: Move) -> bytes:
    if move.action == "commit":
        return Table.SNAPSHOT_TOKENS.key(move.doc_number, snapshot_key(move.snapshot or ""))
    return Table.MOVE_TOKENS.key(move.doc_number, ref_key(move.ref) + time_key(move.time_us))


def with_tokens(reader: Reader, moves: list[Move]) -> list[Move]:
    rows = reader.values_of(Space.DOCUMENT_ROWS, list(map(_key_of, moves)))
    return [
        m._replace(token=row.decode()) if row else m for m, row in zip(moves, rows, strict=True)
    ]


def forget_moves(writer: Writer, moves: list[Move]) -> None:
    document_rows.drop(writer, [_key_of(move) for move in moves if move.action != "commit"])

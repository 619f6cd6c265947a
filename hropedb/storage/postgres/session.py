"""One transaction's statements, sent in as few round trips as can be.

This drives libpq's pipeline itself: psycopg's cursors would be most of a small commit's CPU time.
"""

import select
from collections.abc import Iterator
from itertools import count
from typing import Any, TypeAlias

from psycopg import OperationalError
from psycopg.errors import error_from_result
from psycopg.pq import ConnStatus, ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult

from hropedb.storage.postgres.connection import Connection

Rows: TypeAlias = list[tuple[Any, ...]]
Statement: TypeAlias = tuple[Any, ...]
"""SQL, and then the values of $1, $2 and so on: None, bytes, str, bool, int or a list of ints."""

BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"

_serial = count()
_BINARY, _TEXT = Format.BINARY, Format.TEXT


def _encode(values: list[Any]) -> list[Format]:
    """Turns each into bytes or None, in place, and returns their formats."""
    formats = [_BINARY] * len(values)
    for index, value in enumerate(values):
        if isinstance(value, str):
            values[index] = value.encode()
        elif isinstance(value, int):
            values[index], formats[index] = b"%d" % value, _TEXT
        elif not (value is None or isinstance(value, bytes)):
            values[index] = b"{%b}" % b",".join([b"%d" % item for item in value])
            formats[index] = _TEXT
    return formats


class Session:
    """`queue` holds a statement back, and `query` sends all of them in one round trip."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._link = connection, connection.pgconn
        self._prepared, self._decoder = connection.prepared, connection.decoder
        self._waiting: list[Statement] = []
        self.may_have_committed = self.has_turn = False  # the turn is at the bucket
        self.round_trips = 0

    def queue(self, *statement: Any) -> None:
        self._waiting.append(statement)

    def query(self, *statement: Any) -> Rows:
        return self.query_all(statement)[0]

    def commit(self) -> None:
        self.query("COMMIT")

    def query_all(self, *queries: Statement) -> list[Rows]:
        statements, self._waiting = [*self._waiting, *queries], []
        if self._connection.local_settings:
            statements = list(self._with_local_settings(statements))
        return list(map(self._rows, self._exchange(statements)[-len(queries) :]))

    def _with_local_settings(self, statements: list[Statement]) -> Iterator[Statement]:
        """Puts them at the start of each transaction, whether or not it has a BEGIN."""
        is_due = self._link.transaction_status == TransactionStatus.IDLE
        for statement in statements:
            if statement[0] in (BEGIN_READ, BEGIN_WRITE):
                is_due = True
            elif is_due:
                yield (self._connection.local_settings,)
                is_due = False
            yield statement

    def _rows(self, result: PGresult) -> Rows:
        if not result.ntuples:
            return []
        self._decoder.set_pgresult(result, format=_BINARY)
        return self._decoder.load_rows(0, result.ntuples, tuple)

    def _exchange(self, statements: list[Statement]) -> list[PGresult]:
        """One round trip. After a statement that fails, the server skips the rest."""
        link, new = self._link, dict[str, bytes]()
        link.enter_pipeline_mode()
        preparing: list[str | None] = []  # for each result to come, the SQL that it prepares
        self.round_trips += 1
        for sql, *data in statements:
            formats = _encode(data)
            if self._connection.local_settings:  # the next transaction may get another backend
                link.send_query_params(sql.encode(), data, None, formats, _BINARY)
            else:
                if not (name := self._prepared.get(sql) or new.get(sql)):
                    name = new[sql] = b"hropedb_%d" % next(_serial)
                    link.send_prepare(name, sql.encode())
                    preparing.append(sql)
                link.send_query_prepared(name, data, formats, _BINARY)
            preparing.append(None)
        link.pipeline_sync()
        answers = []
        for sql, result in zip(preparing, self._results(), strict=True):
            if sql is None:
                answers.append(result)
            else:
                self._prepared[sql] = new[sql]
        return answers

    def _results(self) -> Iterator[PGresult]:
        """Yields results up to the first error, and raises that once the pipeline is drained."""
        link, failure = self._link, None
        while link.flush():
            self._connection.wait_for_socket(select.POLLIN | select.POLLOUT)
        while link.status == ConnStatus.OK:
            while link.is_busy():
                self._connection.wait_for_socket(select.POLLIN)
            if (result := link.get_result()) is None:
                continue
            if result.status == ExecStatus.PIPELINE_SYNC:
                link.exit_pipeline_mode()
                break
            if result.status == ExecStatus.FATAL_ERROR:
                failure = failure or error_from_result(result)
            elif not failure:
                yield result
        else:
            failure = failure or OperationalError("the connection is lost")
        if failure:
            raise failure

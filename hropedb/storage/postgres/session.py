"""One transaction's statements, sent in as few round trips as can be."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import psycopg

from hropedb.storage.postgres.connections import Connection

Rows: TypeAlias = list[tuple[Any, ...]]
Statement: TypeAlias = tuple[Any, ...]
"""SQL, and then the values of $1, $2 and so on."""

BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"


def integers(values: Iterable[int]) -> str:
    """A value for `$1::bigint[]`. The driver's own arrays vary in type, and are slow to make."""
    return f"{{{','.join(map(str, values))}}}"


class Session:
    """A statement whose answer is not needed waits, and travels ahead of the next whose is."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._waiting: list[Statement] = []
        self.may_have_committed = False

    def later(self, *statement: Any) -> None:
        self._waiting.append(statement)

    def ask(self, *statement: Any) -> Rows:
        return self.ask_all(statement)[0]

    def ask_all(self, *questions: Statement) -> list[Rows]:
        waiting, self._waiting = self._waiting, []
        if len(questions) == 1 and not waiting:
            return [self._send(*questions[0]).fetchall()]
        with self._connection.pipeline():
            for statement in waiting:
                self._send(*statement)
            cursors = [self._send(*question) for question in questions]
        return [cursor.fetchall() if cursor.rownumber is not None else [] for cursor in cursors]

    def _send(self, sql: str, *values: Any) -> psycopg.RawCursor[tuple[Any, ...]]:
        return psycopg.RawCursor(self._connection).execute(sql, values, prepare=True, binary=True)

    def commit(self) -> None:
        self.later("COMMIT")
        self.ask_all()

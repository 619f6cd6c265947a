"""One connection. No wait on it is endless, and it sets nothing that another client could see."""

import select
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import psycopg
from psycopg import abc, sql
from psycopg.adapt import Transformer

from hropedb import forking

T = TypeVar("T")

_NO_TIMEOUTS = """
SELECT set_config(name, '0', true) FROM pg_settings WHERE name IN (
    'statement_timeout', 'lock_timeout', 'transaction_timeout',
    'idle_in_transaction_session_timeout')"""

# A write that returns must be on disk.
_DURABILITY = (
    "CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config({}, 'on', {}) END"
)


class NoAnswerError(psycopg.OperationalError):
    """The server was silent for longer than the timeout. The connection has been closed."""


class Connection(psycopg.Connection[tuple[Any, ...]]):
    timeout_seconds: float | None = None
    """The longest silence of the server."""

    local_settings = ""
    """Behind a pooler, the statement that every transaction must begin with. Otherwise empty."""

    @forking.lazy
    def prepared(self) -> dict[str, bytes]:
        """The names of the statements that sessions have prepared, by their SQL."""
        return {}

    @forking.lazy
    def decoder(self) -> abc.Transformer:
        """With no context, since it would keep this connection alive. Text is always UTF-8."""
        return Transformer()

    def is_behind_pooler(self) -> bool:
        """A pooler makes up the process id that it announces, since the real one may change."""
        return self.execute("SELECT pg_backend_pid()").fetchall() != [(self.info.backend_pid,)]

    def configure(self, settings: Mapping[str, str], is_local: bool) -> None:
        """Applies settings to the session, or, if `is_local`, keeps them in `local_settings`."""
        calls = [
            sql.SQL("set_config({}, {}, {})").format(name, value, is_local)
            for name, value in settings.items()
        ]
        calls.append(sql.SQL(_DURABILITY).format("synchronous_commit", is_local))
        statement = "SELECT " + sql.SQL(", ").join(calls).as_string(self)
        if is_local:
            self.local_settings = statement
        else:
            self.execute(statement)

    def start_transaction(self, isolation: str = "READ COMMITTED") -> None:
        """The first statements of a transaction that psycopg or SQLAlchemy runs."""
        self.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}; {self.local_settings}")

    @contextmanager
    def configured_transaction(self) -> Iterator[None]:
        with self.transaction():
            self.start_transaction()
            yield

    @contextmanager
    def without_timeouts(self) -> Iterator[None]:
        """For long work inside a transaction. The server's timeouts stay off until that ends."""
        self.execute(_NO_TIMEOUTS)
        before, self.timeout_seconds = self.timeout_seconds, None
        try:
            yield
        finally:
            self.timeout_seconds = before

    def wait_for_socket(self, events: int) -> None:
        """For code that drives libpq itself. Reads whatever has arrived."""
        poll = select.poll()
        poll.register(self.pgconn.socket, events)
        if not poll.poll(self.timeout_seconds and 1000 * self.timeout_seconds):
            self._give_up()
        self.pgconn.consume_input()

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        """psycopg waits here for every statement of its own, and has no timeout."""
        return super().wait(self._with_timeout(gen), *args, **kwargs)

    def _with_timeout(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        heard_at, events = time.monotonic(), None
        while True:
            try:
                wanted = steps.send(events)
            except StopIteration as stop:
                result: T = stop.value
                return result
            if events := (yield wanted):
                heard_at = time.monotonic()
            elif self.timeout_seconds and time.monotonic() - heard_at > self.timeout_seconds:
                self._give_up()

    def _give_up(self) -> NoReturn:
        self.close()
        raise NoAnswerError(f"no answer in {self.timeout_seconds:g} s")

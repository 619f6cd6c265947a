"""The PostgreSQL `Backend`: runs transactions, and retries those that are safe to retry."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import psycopg
from psycopg import errors

from hropedb.errors import UnavailableError
from hropedb.storage.backend import Places, Reader, Writer
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.postgres import locks as locking
from hropedb.storage.postgres import schema
from hropedb.storage.postgres.connection import NoAnswerError
from hropedb.storage.postgres.objects import index
from hropedb.storage.postgres.objects.link import Link, NoTurnError
from hropedb.storage.postgres.origin import check_origin
from hropedb.storage.postgres.pool import Pool, Server
from hropedb.storage.postgres.reader import PostgresReader, fetch_places
from hropedb.storage.postgres.session import BEGIN_READ, Rows, Session
from hropedb.storage.postgres.swap import Swap, Swaps
from hropedb.storage.postgres.writer import PostgresWriter

if TYPE_CHECKING:
    from hropedb.storage.postgres.bucket_upkeep import BucketUpkeep

T = TypeVar("T")

_RETRIES = 3
_LOOK_UPS = 4096
_COLLECTOR_LOCK = f"{int.from_bytes(b'hro') << 32} + 'hropedb_store'::regclass::oid::bigint"


class PostgresBackend:
    single_writer = False

    def __init__(self, url: str, create: bool, timeout_seconds: float) -> None:
        self._server = Server(url, timeout_seconds)
        self.catalog_location: object = self._server
        self._pool = Pool(self._server)
        self._link = Link(self._server.timeout_seconds)
        self._swaps = Swaps(self._link)
        self._looked_up = BoundedCache[Places, tuple[list[Rows], Any]](_LOOK_UPS)
        try:
            with self._server.translating(), self._pool.connection() as connection:
                schema.open_store(self._server, connection, create)
            self._learn_bucket()
        except BaseException:
            self.close()
            raise

    @property
    def has_bucket(self) -> bool:
        return bool(self._link.url)

    def _learn_bucket(self) -> None:
        self.run(lambda session: PostgresReader(session, self._link).bucket_setting())

    def run(self, work: Callable[[Session], T], uses_log: bool = False) -> T:
        try:
            return self._run(work, uses_log, False)
        except NoTurnError:
            self._link.wait_for_turn()
        try:
            return self._run(work, uses_log, True)
        finally:
            self._link.end_turn()

    def _run(self, work: Callable[[Session], T], uses_log: bool, has_turn: bool) -> T:
        """Tries again only when it is certain that nothing was committed."""
        retries = _RETRIES
        while True:
            with self._pool.connection() as connection:
                session = Session(connection)
                session.has_turn = has_turn
                try:
                    if uses_log:
                        check_origin(connection, self._link)
                    return work(session)
                except psycopg.Error as error:
                    is_lost = connection.closed or _is_fatal(error)
                    if is_lost:
                        connection.close()
                    if is_lost and session.may_have_committed:
                        raise self._server.translate(error, "; the write may have landed") from None
                    is_clash = isinstance(
                        error, errors.DeadlockDetected | errors.SerializationFailure
                    )
                    if isinstance(error, NoAnswerError) or not (retries and (is_lost or is_clash)):
                        raise self._server.translate(error) from None
                    retries -= 1
                finally:
                    if session.has_turn and not has_turn:
                        self._link.end_turn()

    def read(self, work: Callable[[Reader], T]) -> T:
        def transact(session: Session) -> T:
            session.queue(BEGIN_READ)
            return work(PostgresReader(session, self._link))  # the pool ends the transaction

        return self.run(transact)

    def peek(self, work: Callable[[Reader], T]) -> T:
        return self.run(lambda session: work(PostgresReader(session, self._link)))

    def look_up(self, places: Places, work: Callable[[Reader, Places], T]) -> T:
        def fetch(session: Session) -> T:
            answers, known = fetch_places(session, places), self._looked_up.get(places)
            if known and known[0] == answers:
                result: T = known[1]
                return result
            reader = PostgresReader(session, self._link)
            reader.keep_places(places, answers)
            self._swaps.remember(reader)
            result = work(reader, places)
            if session.round_trips == 1:  # so it depends on those rows alone
                self._looked_up.put(places, (answers, result))
            return result

        if "".join(sum(places, ())).isprintable():
            return self.run(fetch)
        return self.read(lambda reader: work(reader, places))  # PostgreSQL might refuse the name

    def write(self, work: Callable[[Writer], T], locks: Collection[str] = ()) -> T:
        def transact(session: Session) -> T:
            writer = PostgresWriter(session, self._link, locks)
            result = work(writer)
            writer.commit()
            self._swaps.remember(writer)
            self._swaps.last_number = writer.spare_number
            self._swaps.quotas_version = writer.quotas_version
            return result

        swap = self._swaps.prepare(work, locks)
        return swap.result if swap and self._send(swap) else self.run(transact, uses_log=True)

    def _send(self, swap: Swap[T]) -> bool:
        """Whether it landed. If the link is lost, it is sent again on another."""
        is_in_doubt = False

        def send(session: Session) -> bool:
            nonlocal is_in_doubt
            try:
                return self._swaps.send(session, swap, is_repeat=is_in_doubt)
            except psycopg.Error as error:
                is_in_doubt |= _is_fatal(error)
                raise

        try:
            return self.run(send, uses_log=True)
        except UnavailableError as error:
            if is_in_doubt:
                raise UnavailableError(f"{error}; the write may have landed") from None
            raise

    def settle_log(self) -> None:
        self.run(locking.settle, uses_log=True)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """An advisory lock, in a transaction that has no snapshot and so holds up no vacuum.

        The commit fails if the lock was lost meanwhile, in which case no report can be trusted.
        """
        self.run(locking.sweep)
        with (
            self._server.translating(),
            closing(self._server.connect()) as connection,
            connection.configured_transaction(),
        ):
            with connection.without_timeouts():
                connection.execute(f"SELECT pg_advisory_xact_lock({_COLLECTOR_LOCK})")
            self._learn_bucket()
            yield

    def check_keys(self) -> None:
        """PostgreSQL checks its own pages, in a cluster that has data checksums."""

    def _upkeep(self) -> "BucketUpkeep":
        from hropedb.storage.postgres.bucket_upkeep import BucketUpkeep

        return BucketUpkeep(self, self._server, self._link)

    def use_bucket(
        self, url: str, keep: timedelta | None, take_over: bool, moved: Callable[[int], None]
    ) -> None:
        """Gives the store a bucket, and moves its sealed packs there. `moved` is told of bytes."""
        with self.collecting():
            self._upkeep().attach(url, keep, take_over)
            self._upkeep().move_all(moved)

    def tidy_bucket(self) -> None:
        if self.has_bucket:
            self._upkeep().tidy()

    def disk_bytes(self) -> int:
        sql = f"SELECT sum(pg_total_relation_size(name))::bigint FROM ({schema.TABLES}) tables"
        statements = [(sql,), (index.STORED_BYTES,)] if self.has_bucket else [(sql,)]
        return sum(size for [(size,)] in self.run(lambda session: session.query_all(*statements)))

    def compact(self) -> None:
        self.run(locking.sweep)
        self._learn_bucket()
        with self._server.translating(), closing(self._server.connect()) as connection:
            if self.has_bucket:
                with self.collecting():
                    self._upkeep().tidy(partial(schema.wait_for_older_transactions, connection))
            schema.rewrite_tables(connection)

    def close(self) -> None:
        self._pool.close()


def _is_fatal(error: psycopg.Error) -> bool:
    """Whether the server ended the session, or the failure is the link's and not the server's."""
    is_of_link = isinstance(error, psycopg.OperationalError) and error.sqlstate is None
    return is_of_link or error.diag.severity_nonlocalized in ("FATAL", "PANIC")

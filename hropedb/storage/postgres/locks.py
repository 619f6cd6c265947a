"""The row locks that order writes. A write takes them in this order: gate, names, log.

The gate is a store-wide lock. Each write shares one of its rows, and EVERYTHING takes them all.
With one row, overlapping writes would keep it shared for ever; with many, each soon falls free.

Names. A row for each, by hash, made on first use. Such a row may be deleted at any time.

The log. Positions come from a sequence, so a later one may commit first. A write shares one of the
log's rows from just before it takes positions until it commits. `settle` waits for those rows, and
then raises the mark up to which the log may be read. It holds none while it waits.
"""

from collections.abc import Collection
from hashlib import blake2b

from hropedb.storage.backend import EVERYTHING
from hropedb.storage.postgres.session import BEGIN_WRITE, Session

_SLOTS = 64  # rows of hropedb_gate for the gate, and then as many for the log
_SWEEP_ROWS = 10_000

_SHARE = f"SELECT FROM hropedb_gate WHERE slot = {{}} + pg_backend_pid() % {_SLOTS} FOR SHARE"
_ENTER_GATE, ENTER_LOG = _SHARE.format(0), _SHARE.format(_SLOTS)
_NAMES = """
INSERT INTO hropedb_lock SELECT key FROM unnest($1::bigint[]) AS key ORDER BY key
ON CONFLICT (key) DO UPDATE SET key = excluded.key WHERE false"""
_LAST_TAKEN = "(SELECT last_value * is_called::integer FROM hropedb_position)"


def _key(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest(), signed=True)


def take(session: Session, names: Collection[str]) -> None:
    if EVERYTHING in names:
        session.queue("SELECT FROM hropedb_gate WHERE slot < $1 ORDER BY slot FOR UPDATE", _SLOTS)
        # No write is under way. So no view shows nodes gone, and lacks the moves that freed them.
        session.queue(f"UPDATE hropedb_store SET settled = {_LAST_TAKEN}")
        return
    session.queue(_ENTER_GATE)
    if names:
        session.queue(_NAMES, list(set(map(_key, names))))


def enter_log(session: Session) -> None:
    session.queue(ENTER_LOG)


def settle(session: Session) -> None:
    [(settled, taken)] = session.query(f"SELECT settled, {_LAST_TAKEN} FROM hropedb_store")
    if settled >= taken:
        return
    free = "SELECT slot FROM hropedb_gate WHERE slot >= $1 FOR UPDATE SKIP LOCKED"
    session.queue(BEGIN_WRITE)
    session.queue("SET LOCAL synchronous_commit = off")
    rows, _ = session.query_all((free, _SLOTS), ("COMMIT",))
    for slot in set(range(_SLOTS, 2 * _SLOTS)).difference(slot for (slot,) in rows):
        session.queue(BEGIN_WRITE)
        session.queue("SET LOCAL synchronous_commit = off")
        session.queue("SELECT FROM hropedb_gate WHERE slot = $1 FOR UPDATE", slot)
        session.queue("COMMIT")
    session.queue(BEGIN_WRITE)
    session.queue("UPDATE hropedb_store SET settled = $1 WHERE settled < $1", taken)
    session.commit()


def sweep(session: Session) -> None:
    """Deletes the rows of names that no one holds."""
    sweeping = """
    WITH gone AS (
        DELETE FROM hropedb_lock WHERE key = ANY (ARRAY(
            SELECT key FROM hropedb_lock LIMIT $1 FOR UPDATE SKIP LOCKED)) RETURNING 1)
    SELECT count(*) FROM gone"""
    while session.query(sweeping, _SWEEP_ROWS) == [(_SWEEP_ROWS,)]:
        pass

"""The SQL that adds to the counters of `Space.USAGE`, in a full transaction or in a swap."""

from collections.abc import Sequence

from hropedb.storage.backend import Addition, Space
from hropedb.storage.postgres.session import Session

_NUMBER = "('x' || encode({}, 'hex'))::bit(64)::bigint"
_LOCK = f"""
SELECT FROM hropedb_value WHERE space = {Space.USAGE:d} AND key = ANY (ARRAY(
    SELECT decode(digits, 'hex') FROM string_to_table($1, ' ') AS digits))
ORDER BY key FOR UPDATE"""

FITS = "NOT EXISTS (SELECT FROM sums WHERE total > most)"


def sums(first: int) -> str:
    """The table `sums`, made from the three parameters that `lock` returns, from `$first` on."""
    return f"""sums AS (
    SELECT wanted, most, amount + coalesce((
        SELECT {_NUMBER.format("value")} FROM hropedb_value
        WHERE space = {Space.USAGE:d} AND key = wanted), 0) AS total
    FROM ROWS FROM (
        string_to_table(${first}, ' '), unnest(${first + 1}::bigint[]),
        unnest(${first + 2}::bigint[])) AS given(digits, amount, most),
    decode(digits, 'hex') AS wanted)"""


def store_sums(condition: str) -> str:
    return f"""added AS (
    INSERT INTO hropedb_value SELECT {Space.USAGE:d}, wanted, int8send(total) FROM sums
    WHERE {condition} ON CONFLICT (space, key) DO UPDATE SET value = excluded.value)"""


ADD = f"WITH {sums(1)}, {store_sums(FITS)} SELECT {FITS}"


def lock(session: Session, additions: Sequence[Addition]) -> tuple[str, list[int], list[int]]:
    """Locks the counters in a statement of its own, so that the next sees their latest values."""
    keys = " ".join(addition.key.hex() for addition in additions)
    session.queue(_LOCK, keys)
    return keys, [each.amount for each in additions], [each.most for each in additions]

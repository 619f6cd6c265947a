"""Notices a failover or a restore, the first time that a connection touches the log."""

from weakref import WeakSet

from hropedb.storage import failover
from hropedb.storage.backend import EVERYTHING, Space
from hropedb.storage.postgres.connection import Connection
from hropedb.storage.postgres.objects.link import Link
from hropedb.storage.postgres.session import Session
from hropedb.storage.postgres.writer import PostgresWriter

# A promoted standby has its own start time, and a restored dump its own tables. Nothing comes back
# where the log could not be made to skip: on a standby, or for a role that may only read.
_ORIGINS = f"""
SELECT convert_to(concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()),
        (SELECT oid FROM pg_database WHERE datname = current_database()),
        'hropedb_store'::regclass::oid), 'UTF8'),
    (SELECT value FROM hropedb_value WHERE space = {Space.SETTINGS:d} AND key = $1),
    greatest(settled, (SELECT max(position) FROM hropedb_move))
FROM hropedb_store
WHERE NOT current_setting('transaction_read_only')::boolean
    AND has_sequence_privilege('hropedb_position', 'UPDATE')"""

_checked: WeakSet[Connection] = WeakSet()


def check_origin(connection: Connection, link: Link) -> None:
    if connection in _checked:
        return
    session = Session(connection)
    for origin, known, last_position in session.query(_ORIGINS, failover.ORIGIN):
        if origin != known:
            writer = PostgresWriter(session, link, [EVERYTHING])
            failover.note_origin(writer, origin, last_position)
            writer.commit()
    _checked.add(connection)

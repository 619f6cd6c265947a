"""Where each pack is in the bucket, and which nodes it holds."""

from alembic import op

revision = "0001"
down_revision = None

_STATEMENTS = """
CREATE FUNCTION hropedb_keys(prefixes bytea) RETURNS bigint[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE COST 10000 AS $$ BEGIN RETURN ARRAY(
    SELECT ('x' || encode(substr(prefixes, start, 6), 'hex'))::bit(48)::bigint
    FROM generate_series(1, octet_length(prefixes), 6) AS start); END $$;

CREATE TABLE hropedb_object_pack (
    pack bigint,
    first_slot integer,
    start integer NOT NULL,
    size integer NOT NULL,
    object bytea NOT NULL,
    prefixes bytea NOT NULL,
    PRIMARY KEY (pack, first_slot)
);
CREATE INDEX hropedb_object_pack_by_object ON hropedb_object_pack (object);
CREATE INDEX hropedb_object_pack_by_node ON hropedb_object_pack
    USING gin (hropedb_keys(prefixes)) WITH (fastupdate = off);
ALTER INDEX hropedb_object_pack_by_node ALTER COLUMN 1 SET STATISTICS 0;
ALTER TABLE hropedb_object_pack ALTER prefixes SET STATISTICS 0;

CREATE TABLE hropedb_object_release (object bytea PRIMARY KEY, time_us bigint NOT NULL)
"""


def upgrade() -> None:
    op.execute(_STATEMENTS)

"""A store of format 1."""

import os

from alembic import op
from sqlalchemy import text

revision = "0001"
down_revision = None

_STATEMENTS = """
CREATE TABLE hropedb_store (format integer PRIMARY KEY, settled bigint NOT NULL);
INSERT INTO hropedb_store VALUES (1, 0);

CREATE SEQUENCE hropedb_number;
CREATE SEQUENCE hropedb_position;

CREATE TABLE hropedb_gate (slot integer PRIMARY KEY);
INSERT INTO hropedb_gate SELECT generate_series(0, 127);
CREATE TABLE hropedb_lock (key bigint PRIMARY KEY);

CREATE TABLE hropedb_document (
    number bigint PRIMARY KEY,
    name text COLLATE "C" NOT NULL UNIQUE,
    kind text
);
CREATE TABLE hropedb_ref (
    doc bigint,
    time_us bigint NOT NULL,
    is_tag boolean NOT NULL,
    name text COLLATE "C",
    snapshot bytea,
    PRIMARY KEY (doc, name)
) WITH (fillfactor = 80);
CREATE TABLE hropedb_snapshot (
    doc bigint,
    key bytea,
    first_parent bytea,
    body bytea NOT NULL,
    PRIMARY KEY (doc, key)
);
CREATE TABLE hropedb_move (
    position bigint PRIMARY KEY DEFAULT nextval('hropedb_position'),
    doc bigint NOT NULL,
    time_us bigint NOT NULL,
    is_tag boolean NOT NULL,
    ref text COLLATE "C" NOT NULL,
    action text NOT NULL,
    snapshot bytea,
    note bytea
);
CREATE INDEX hropedb_move_by_ref ON hropedb_move (doc, ref, position);
CREATE TABLE hropedb_value (
    space smallint,
    key bytea,
    value bytea NOT NULL,
    PRIMARY KEY (space, key)
);

CREATE TABLE hropedb_pack (
    number bigint PRIMARY KEY,
    loose boolean NOT NULL,
    blob bytea NOT NULL
) WITH (toast_tuple_target = 8160);
ALTER TABLE hropedb_pack ALTER blob SET STORAGE EXTERNAL;
CREATE INDEX hropedb_pack_loose ON hropedb_pack (number) WHERE loose;
CREATE TABLE hropedb_node (
    pack bigint,
    slot integer,
    prefix bytea NOT NULL,
    PRIMARY KEY (pack, slot)
);
CREATE INDEX hropedb_node_by_prefix ON hropedb_node (prefix)
"""

# The planner's samples of these would outlive a purge.
_UNSAMPLED = {
    "document": ["name"],
    "ref": ["name"],
    "snapshot": ["body"],
    "move": ["ref", "note"],
    "value": ["value"],
    "pack": ["blob"],
}


def upgrade() -> None:
    op.execute(_STATEMENTS)
    for table, columns in _UNSAMPLED.items():
        changes = ", ".join(f"ALTER {column} SET STATISTICS 0" for column in columns)
        op.execute(f"ALTER TABLE hropedb_{table} {changes}")
    identity = text("INSERT INTO hropedb_value VALUES (0, 'identity', :identity)")
    op.execute(identity.bindparams(identity=os.urandom(16)))

"""The catalog's tables and its documented views."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

_VIEWS = {
    "hropedb_snapshots": """
        SELECT d.name AS doc, {own} AS id, s.time_us, a.name AS author
        FROM hropedb_catalog_snapshot s
        JOIN hropedb_catalog_document d ON d.number = s.doc
        LEFT JOIN hropedb_catalog_author a ON a.number = s.author""",
    "hropedb_parents": " UNION ALL ".join(
        f"""
        SELECT d.name AS doc, {{own}} AS id, {position} AS position, {{parent}} AS parent
        FROM hropedb_catalog_snapshot s
        JOIN hropedb_catalog_document d ON d.number = s.doc
        JOIN hropedb_catalog_snapshot p ON p.time_us = s.time_us - s.{which}_gap_us
            AND p.doc = s.doc AND substr(p.digest, 1, 4) = s.{which}_mark"""
        for position, which in enumerate(("first", "second"))
    ),
    "hropedb_refs": """
        SELECT d.name AS doc, s.name, s.is_tag, {own} AS snapshot
        FROM hropedb_catalog_ref s
        JOIN hropedb_catalog_document d ON d.number = s.doc""",
}


def _key(name: str) -> sa.Column[int]:
    return sa.Column(name, _NUMBER, primary_key=True, autoincrement=False)


def upgrade() -> None:
    progress = op.create_table(
        "hropedb_catalog_progress",
        sa.Column("store", sa.LargeBinary),
        sa.Column("position", _NUMBER, nullable=False),
        sa.Column("mark", sa.LargeBinary),
        sa.Column("scanned_to", _NAME),
    )
    op.bulk_insert(progress, [{"position": 0}])
    for name in ("document", "author", "prefix"):
        table = f"hropedb_catalog_{name}"
        op.create_table(table, _key("number"), sa.Column("name", _NAME, nullable=False))
        op.create_index(f"{table}_by_name", table, ["name"])
    op.create_table(
        "hropedb_catalog_ref",
        _key("doc"),
        sa.Column("name", _NAME, primary_key=True),
        sa.Column("is_tag", sa.Boolean, nullable=False),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
    table, has_author = "hropedb_catalog_snapshot", sa.text("author IS NOT NULL")
    op.create_table(
        table,
        _key("time_us"),
        _key("tie"),
        sa.Column("doc", _NUMBER, nullable=False),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.Column("author", _NUMBER),
        sa.Column("terms", sa.LargeBinary),
        sa.Column("first_gap_us", _NUMBER),
        sa.Column("first_mark", sa.LargeBinary),
        sa.Column("second_gap_us", _NUMBER),
        sa.Column("second_mark", sa.LargeBinary),
        sqlite_with_rowid=False,
    )
    op.create_index(f"{table}_by_doc", table, ["doc", "time_us", "tie"])
    op.create_index(
        f"{table}_by_author",
        table,
        ["author", "time_us", "tie"],
        sqlite_where=has_author,
        postgresql_where=has_author,
    )
    op.create_table(
        "hropedb_catalog_posting",
        _key("term"),
        _key("time_us"),
        _key("tie"),
        sqlite_with_rowid=False,
    )

    is_sqlite = op.get_bind().dialect.name == "sqlite"
    digits = "lower(hex({}.digest))" if is_sqlite else "encode({}.digest, 'hex')"
    for name, query in _VIEWS.items():
        text = query.format(own=digits.format("s"), parent=digits.format("p"))
        op.execute(f"CREATE VIEW {name} AS {' '.join(text.split())}")
    if not is_sqlite:  # the planner's samples of a column would outlive a purge
        for name in ("document", "author", "prefix", "ref"):
            op.execute(f"ALTER TABLE hropedb_catalog_{name} ALTER name SET STATISTICS 0")
        op.execute("ALTER TABLE hropedb_catalog_progress ALTER scanned_to SET STATISTICS 0")

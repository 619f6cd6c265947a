"""Alembic migrations, in three series: of the catalog, of a PostgreSQL store, and of its bucket.

Alembic is slow to import, so each series' newest revision is named here, and `upgrade` is called
only when a database is at another.
"""

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from alembic.config import Config
    from sqlalchemy import Connection

# Alembic keeps the running migration in module globals.
_running = threading.Lock()
if hasattr(os, "register_at_fork"):  # Windows has no fork()
    os.register_at_fork(
        before=_running.acquire, after_in_parent=_running.release, after_in_child=_running.release
    )


class MigrationSeries(NamedTuple):
    """The migrations of one set of tables. Revisions have four digits, so they compare as text."""

    name: str
    newest: str

    @property
    def version_table(self) -> str:
        return f"hropedb_{self.name}_revision"

    def config(self) -> "Config":
        from alembic.config import Config

        config, folder = Config(), str(Path(__file__).parent).replace("%", "%%")
        config.set_main_option("script_location", folder)
        config.set_main_option("path_separator", "newline")
        config.set_main_option("version_locations", f"{folder}/{self.name}")
        return config

    def upgrade(self, connection: "Connection") -> None:
        """Runs in the caller's transaction, which must keep other migrators out."""
        from alembic import command

        config = self.config()
        config.attributes.update(connection=connection, version_table=self.version_table)
        with _running:
            command.upgrade(config, self.newest)


CATALOG = MigrationSeries("catalog", "0001")
STORE = MigrationSeries("store", "0001")
OBJECTS = MigrationSeries("objects", "0001")

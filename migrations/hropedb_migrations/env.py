"""Run by Alembic, on the connection that `MigrationSeries.upgrade` gives it."""

from alembic import context

if hasattr(context, "config"):  # absent under a plain import
    context.configure(**context.config.attributes)
    context.run_migrations()

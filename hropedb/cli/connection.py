"""From the global options to an open store."""

import typer

from hropedb.sdk.database import Database, connect


def open_store(context: typer.Context, create: bool = False) -> Database:
    """For a `with` statement. Without `create`, a mistyped folder is an error and is not made."""
    return connect(context.obj, token=context.find_root().params.get("token"), create=create)

"""From the global options to an open store."""

import click

from hropedb.sdk.database import Database, connect


def store_location() -> str:
    return str(click.get_current_context().find_root().params["store"])


def store_token() -> str | None:
    return click.get_current_context().find_root().params["token"] or None


def store_is_server() -> bool:
    return store_location().startswith(("http://", "https://"))


def open_store(create: bool = False) -> Database:
    """For a `with` statement. Without `create`, a mistyped folder is an error and is not made."""
    return connect(store_location(), token=store_token(), create=create)

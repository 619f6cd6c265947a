"""Making a store, and giving it a bucket."""

from contextlib import closing

import click

from hropedb.cli.connection import open_store, store_is_server, store_location
from hropedb.cli.output import counted, json_flag, print_json, progress
from hropedb.cli.parameters import flag
from hropedb.cli.times import parse_duration
from hropedb.errors import InvalidInputError

commands = click.Group()


@commands.command()
@click.option(
    "--objects",
    metavar="s3://BUCKET/PREFIX",
    help="Keep a PostgreSQL store's content there, and move what it has. Servers may go on.",
)
@click.option(
    "--keep-unused",
    metavar="AGE",
    help="Keep an object for this long after its last use, for older backups. At first 7d.",
)
@flag("--take-over", help="After a restore: make this copy of the database the bucket's owner.")
@json_flag
def init(objects: str | None, keep_unused: str | None, take_over: bool, json: bool) -> None:
    """Make a store if there is none, or give one a bucket. It is safe to run again."""
    if store_is_server():
        raise InvalidInputError("init needs the store's own folder or PostgreSQL URL")
    moved: list[int] = []
    if objects is not None:
        from hropedb.storage import open_for_bucket

        keep = None if keep_unused is None else parse_duration(keep_unused)
        with closing(open_for_bucket(store_location())) as backend, progress("Moving packs", None):
            backend.use_bucket(objects, keep, take_over, moved.append)
    elif keep_unused is not None or take_over:
        raise click.UsageError("--keep-unused and --take-over go with --objects")
    else:
        open_store(create=True).close()
    if json:
        print_json({"objects": objects, "moved_bytes": sum(moved)})
    elif objects:
        print(f"The store keeps its objects in {objects}. Moved {counted(sum(moved), 'byte')}")
    else:
        print("The store is ready")

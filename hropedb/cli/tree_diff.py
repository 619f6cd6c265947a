"""`hropedb tree diff`: a patch that `git apply` reads, or the list of changed files."""

from collections.abc import Iterable, Sequence

import click

from hropedb import FileChange, InvalidInputError
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import print_json, say
from hropedb.cli.parameters import WholeNumber, flag
from hropedb.cli.patches import print_patch
from hropedb.sdk.tree_patches import file_patch


def print_changes(changes: Iterable[FileChange], json: bool) -> None:
    if json:
        print_json(list(changes))
        return
    for change in changes:
        path = f"{change.old_path} -> {change.path}" if change.old_path else change.path
        say(f"{change.status + ':':<10}{path}")


@click.command()
@click.argument("doc", metavar="TREE", help="The tree's name.")
@click.argument(
    "refs",
    nargs=-1,
    metavar="[REF [REF]]",
    help="With no REF, main's parent and main. With one, it and main.",
)
@flag("--name-status", help="Only list the files.")
@click.option("--renames/--no-renames", default=True, help="Find renamed files.")
@click.option("--unified", "-U", type=WholeNumber(0), default=3, help="Lines of context.")
@click.option("--color/--no-color", default=None, help="By default, on a terminal.")
@flag("--json", help="List the files as JSON.")
def diff(
    doc: str,
    refs: Sequence[str],
    name_status: bool,
    renames: bool,
    unified: int,
    color: bool | None,
    json: bool,
) -> None:
    """Show what changed between two versions, as a patch."""
    if len(refs) > 2:
        raise InvalidInputError("give TREE and up to two REFs")
    with open_store() as db:
        pair = [*(refs or ["main~1"]), "main"][:2]
        old, new = (db.tree(doc, at=options.checkout(db, doc, ref).id) for ref in pair)
        changes = old.diff(new, renames=renames)
        if json or name_status:
            print_changes(changes, json)
            return
        for change in changes:
            print_patch(file_patch(old, new, change, unified), color)

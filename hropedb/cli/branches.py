"""Making, moving, listing and deleting branches and tags."""

from collections.abc import Sequence

import click

from hropedb import InvalidInputError
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import json_flag, print_json, say
from hropedb.cli.parameters import flag
from hropedb.cli.snapshots import print_head, print_refs
from hropedb.sdk.inputs import WriteOptions

commands = click.Group()

_names = click.argument("names", nargs=-1, metavar="[NAME]...", help="Several, or none.")
_start = click.option(
    "--at", metavar="REF", help="Where it starts, if not at the head of --branch."
)
_delete = flag("--delete", "-d", help="Delete those named.")


def _print_deleted(doc: str, names: Sequence[str], json: bool) -> None:
    if json:
        print_json({"deleted": names})
    else:
        say(f"Deleted {', '.join(names)} of {doc}")


@commands.command()
@options.doc
@click.argument("names", nargs=-1, required=True, metavar="NAME...", help="All are made, or none.")
@_start
@options.branch
@options.writing
@json_flag
def fork(
    doc: str,
    names: Sequence[str],
    at: str | None,
    branch: str,
    write_options: WriteOptions,
    json: bool,
) -> None:
    """Make branches, which share all of their content with the original."""
    with open_store() as db:
        with options.transaction(db, write_options) as transaction:
            transaction.branch(doc, branch).fork_many(names, at, **write_options)
        print_refs(db, doc, names, "branch", json)


@commands.command()
@options.doc
@_names
@_delete
@options.writing
@json_flag
def branch(
    doc: str, names: Sequence[str], delete: bool, write_options: WriteOptions, json: bool
) -> None:
    """List a document's branches, or delete some."""
    if delete != bool(names):
        raise InvalidInputError("NAME and --delete go together. To make a branch, use fork")
    with open_store() as db:
        if not names:
            print_refs(db, doc, db.branches(doc), "branch", json)
            return
        with options.transaction(db, write_options) as transaction:
            for name in names:
                transaction.branch(doc, name).delete(**write_options)
    _print_deleted(doc, names, json)


@commands.command()
@options.doc
@_names
@_start
@_delete
@options.branch
@options.writing
@json_flag
def tag(
    doc: str,
    names: Sequence[str],
    at: str | None,
    delete: bool,
    branch: str,
    write_options: WriteOptions,
    json: bool,
) -> None:
    """Name a snapshot for good, delete such names, or list them."""
    if (delete or at) and not names:
        raise InvalidInputError("give the NAME of a tag")
    with open_store() as db:
        with options.transaction(db, write_options) as transaction:
            for name in names:
                if delete:
                    transaction.delete_tag(doc, name, **write_options)
                else:
                    transaction.branch(doc, branch).tag(name, at=at, **write_options)
        if delete:
            _print_deleted(doc, names, json)
        else:
            print_refs(db, doc, names or db.tags(doc), "tag", json)


@commands.command()
@options.doc
@click.argument("ref", help="A branch, tag, id or REF~N.")
@options.branch
@options.writing
@json_flag
def reset(doc: str, ref: str, branch: str, write_options: WriteOptions, json: bool) -> None:
    """Move a branch to another snapshot. reflog says where it was."""
    with open_store() as db:
        head = db.branch(doc, branch).reset(ref, **write_options)
    print_head(head, branch, json)


@commands.command()
@options.doc
@click.argument("ref", help="The snapshot to undo: a branch, tag, id or REF~N.")
@options.branch
@options.writing
@json_flag
def revert(doc: str, ref: str, branch: str, write_options: WriteOptions, json: bool) -> None:
    """Undo what one snapshot changed, in a new snapshot. Later changes stay."""
    with open_store() as db:
        head = db.branch(doc, branch).revert(ref, **write_options)
    print_head(head, branch, json)


@commands.command()
@options.doc
@options.ref_name
@options.writing
@json_flag
def restore(doc: str, name: str, write_options: WriteOptions, json: bool) -> None:
    """Bring back a deleted branch or tag, and with it a deleted document."""
    with open_store() as db:
        print_head(db.restore(doc, name, **write_options), name, json)

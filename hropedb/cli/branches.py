"""Making, moving, listing and deleting branches and tags."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from hropedb import Database, InvalidInputError, Transaction
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import JsonFlag, print_json, print_table, printable
from hropedb.cli.snapshots import describe, local_time, print_head, short, subject
from hropedb.sdk.inputs import WriteOptions

commands = typer.Typer()

Names = Annotated[list[str] | None, typer.Argument(metavar="NAME...", help="Several, or none.")]
From = Annotated[
    str | None, typer.Option(metavar="REF", help="Where it starts, if not at the head of --branch.")
]
Delete = Annotated[bool, typer.Option("--delete", "-d", help="Delete those named.")]


@contextmanager
def _together(context: typer.Context, db: Database) -> Iterator[tuple[Transaction, WriteOptions]]:
    write_options = options.write_options(context)
    with db.transaction(idempotency_key=write_options.pop("idempotency_key")) as transaction:
        yield transaction, write_options


def _print_refs(db: Database, doc: str, names: list[str], title: str, json: bool) -> None:
    heads = {name: db.checkout(doc, name) for name in names}
    if json:
        print_json([{"name": name, "snapshot": describe(head)} for name, head in heads.items()])
        return
    print_table(
        [title, "snapshot", "time", "length", "message"],
        (
            [name, short(head.id), local_time(head.time), head.length, subject(head.message)]
            for name, head in heads.items()
        ),
    )


def _print_deleted(doc: str, names: list[str], json: bool) -> None:
    if json:
        print_json({"deleted": names})
    else:
        print(printable(f"Deleted {', '.join(names)} of {doc}"))


@commands.command()
def fork(
    context: typer.Context,
    doc: options.Doc,
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="All are made, or none.")],
    at: From = None,
    branch: options.Branch = "main",
    message: options.Message = None,
    author: options.Author = None,
    meta: options.Meta = None,
    expect: options.Expect = None,
    idempotency_key: options.Key = None,
    json: JsonFlag = False,
) -> None:
    """Make branches, which share all of their content with the original."""
    with open_store(context) as db:
        start = at and options.revision(db, doc, at)
        with _together(context, db) as (transaction, write_options):
            transaction.branch(doc, branch).fork_many(names, start, **write_options)
        _print_refs(db, doc, names, "branch", json)


@commands.command()
def branch(
    context: typer.Context,
    doc: options.Doc,
    names: Names = None,
    delete: Delete = False,
    message: options.Message = None,
    author: options.Author = None,
    meta: options.Meta = None,
    expect: options.Expect = None,
    idempotency_key: options.Key = None,
    json: JsonFlag = False,
) -> None:
    """List a document's branches, or delete some."""
    if delete != bool(names):
        raise InvalidInputError("NAME and --delete go together. To make a branch, use fork")
    with open_store(context) as db:
        if not names:
            _print_refs(db, doc, db.branches(doc), "branch", json)
            return
        with _together(context, db) as (transaction, write_options):
            for name in names:
                transaction.branch(doc, name).delete(**write_options)
    _print_deleted(doc, names, json)


@commands.command()
def tag(
    context: typer.Context,
    doc: options.Doc,
    names: Names = None,
    at: From = None,
    delete: Delete = False,
    branch: options.Branch = "main",
    message: options.Message = None,
    author: options.Author = None,
    meta: options.Meta = None,
    expect: options.Expect = None,
    idempotency_key: options.Key = None,
    json: JsonFlag = False,
) -> None:
    """Name a snapshot for good, delete such names, or list them."""
    if (delete or at) and not names:
        raise InvalidInputError("give the NAME of a tag")
    with open_store(context) as db:
        start = at and options.revision(db, doc, at)
        with _together(context, db) as (transaction, write_options):
            for name in names or ():
                if delete:
                    transaction.delete_tag(doc, name, **write_options)
                else:
                    transaction.branch(doc, branch).tag(name, at=start, **write_options)
        if delete and names:
            _print_deleted(doc, names, json)
        else:
            _print_refs(db, doc, names or db.tags(doc), "tag", json)


@commands.command()
def reset(
    context: typer.Context,
    doc: options.Doc,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A branch, tag, id or REF~N.")],
    branch: options.Branch = "main",
    message: options.Message = None,
    author: options.Author = None,
    meta: options.Meta = None,
    expect: options.Expect = None,
    idempotency_key: options.Key = None,
    json: JsonFlag = False,
) -> None:
    """Move a branch to another snapshot. reflog says where it was."""
    with open_store(context) as db:
        to = options.revision(db, doc, ref)
        head = db.branch(doc, branch).reset(to, **options.write_options(context))
    print_head(head, branch, json)


@commands.command()
def restore(
    context: typer.Context,
    doc: options.Doc,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The branch or tag.")] = "main",
    message: options.Message = None,
    author: options.Author = None,
    meta: options.Meta = None,
    expect: options.Expect = None,
    idempotency_key: options.Key = None,
    json: JsonFlag = False,
) -> None:
    """Bring back a deleted branch or tag, and with it a deleted document."""
    with open_store(context) as db:
        print_head(db.restore(doc, name, **options.write_options(context)), name, json)

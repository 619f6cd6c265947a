"""Listing documents, snapshots and the moves of branches."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated

import typer

from hropedb import Database, Move, NotFoundError
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import JsonFlag, print_json, print_table
from hropedb.cli.snapshots import describe, local_time, print_snapshots, short, subject

commands = typer.Typer()


@commands.command()
def ls(
    context: typer.Context,
    prefix: options.Prefix = "",
    limit: options.Limit = None,
    json: JsonFlag = False,
) -> None:
    """List documents, each with the head of its main branch."""
    with open_store(context) as db:
        names = db.docs(prefix, limit=limit)
        heads = {head.doc: head for head in db.heads(prefix, limit=limit)}
    listed = [(name, heads.get(name)) for name in names]
    if json:
        print_json([{"name": name, "snapshot": head and describe(head)} for name, head in listed])
        return
    print_table(
        ["document", "kind", "length", "snapshot", "time"],
        (
            [name, head.kind, head.length, short(head.id), local_time(head.time)]
            if head
            else [name, "-", "-", "no main branch", "-"]
            for name, head in listed
        ),
    )


@commands.command()
def log(
    context: typer.Context,
    doc: options.Doc,
    at: options.At = "main",
    as_of: options.AsOf = None,
    limit: options.Limit = None,
    json: JsonFlag = False,
) -> None:
    """List a snapshot and its ancestors, newest first."""
    with open_store(context) as db:
        print_snapshots(options.checkout(db, doc, at, as_of).log(limit=limit), json)


@commands.command()
def search(
    context: typer.Context,
    doc: Annotated[str | None, typer.Argument(metavar="DOC", help="Only this document.")] = None,
    prefix: options.PrefixOption = "",
    author: Annotated[str | None, typer.Option(help="Only this author's.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="From 2025-06-01T12:00, or an age: 2h.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Before this time.")] = None,
    meta: options.Meta = None,
    limit: options.Limit = None,
    json: JsonFlag = False,
) -> None:
    """Find snapshots by document, author, time and meta, newest first."""
    with open_store(context) as db:
        found = db.snapshots(
            doc,
            prefix=prefix,
            author=author,
            since=options.parse_time(since),
            until=options.parse_time(until),
            meta=options.parse_meta(meta),
            limit=limit,
        )
        print_snapshots(found, json, with_doc=True)


@commands.command()
def reflog(
    context: typer.Context,
    doc: options.Doc,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The branch or tag.")] = "main",
    every: Annotated[
        bool, typer.Option("--all", help="Of every branch and tag, deleted ones too.")
    ] = False,
    limit: options.Limit = None,
    json: JsonFlag = False,
) -> None:
    """List where a branch has been within the undo window, newest first."""
    with open_store(context) as db:
        moves = list(_moves(db, doc, None if every else name, limit))
    if json:
        print_json(moves)
        return
    print_table(
        ["name", "action", "snapshot", "time", "author", "message"],
        (
            [
                m.ref,
                m.action,
                short(m.snapshot),
                local_time(m.time),
                m.author or "",
                subject(m.message),
            ]
            for m in moves
        ),
    )


def _moves(db: Database, doc: str, name: str | None, limit: int | None) -> Iterable[Move]:
    """A live branch knows its own. For the others, the whole log is read."""
    if name is not None:
        with suppress(NotFoundError):
            return db.branch(doc, name).moves(limit=limit)
    wanted = (
        move for move in db.changes(prefix=doc) if move.doc == doc and name in (None, move.ref)
    )
    moves = deque(wanted, limit)
    if not moves and limit != 0:
        db.checkout(doc, name or "main")  # says what is not there
    return reversed(moves)

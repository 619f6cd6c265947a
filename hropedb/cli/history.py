"""Listing documents, snapshots and the moves of branches."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress

import click

from hropedb import Database, Move, NotFoundError
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import json_flag, print_json, print_table
from hropedb.cli.parameters import flag
from hropedb.cli.snapshots import describe, print_snapshots, short, subject
from hropedb.cli.times import local_time, parse_time

commands = click.Group()


@commands.command()
@options.prefix
@options.limit
@json_flag
def ls(prefix: str, limit: int | None, json: bool) -> None:
    """List documents, each with the head of its main branch."""
    with open_store() as db:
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
@click.argument("doc", required=False, help="Only this document.")
@options.prefix_option
@click.option("--author", help="Only this author's.")
@click.option("--since", metavar="TIME", help="From 2025-06-01T12:00, or an age: 2h.")
@click.option("--until", metavar="TIME", help="Before this time.")
@options.meta
@options.limit
@json_flag
def search(
    doc: str | None,
    prefix: str,
    author: str | None,
    since: str | None,
    until: str | None,
    meta: Iterable[str],
    limit: int | None,
    json: bool,
) -> None:
    """Find snapshots by document, author, time and meta, newest first."""
    with open_store() as db:
        found = db.snapshots(
            doc,
            prefix=prefix,
            author=author,
            since=parse_time(since),
            until=parse_time(until),
            meta=options.parse_meta(meta),
            limit=limit,
        )
        print_snapshots(found, json, with_doc=True)


@commands.command()
@options.doc
@options.ref_name
@flag("--all", "every", help="Of every branch and tag, deleted ones too.")
@options.limit
@json_flag
def reflog(doc: str, name: str, every: bool, limit: int | None, json: bool) -> None:
    """List where a branch has been within the undo window, newest first."""
    with open_store() as db:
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

"""Listing documents, snapshots and the moves of branches."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from json import dumps

import click

from hropedb import Database, DocEntry, Move, NotFoundError, Snapshot
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import json_flag, print_json, print_table
from hropedb.cli.parameters import flag, one_of
from hropedb.cli.snapshots import describe, print_snapshots, short, subject
from hropedb.cli.times import local_time, parse_time
from hropedb.protocol.service import Order

commands = click.Group()


@commands.command()
@options.prefix
@click.option(
    "--where", multiple=True, metavar="KEY=VALUE", help="Only with this attribute. Repeatable."
)
@click.option("--order", type=one_of(Order), default="name", help="-updated is the newest first.")
@flag("--deleted", help="Deleted documents too.")
@click.option("--after", metavar="NAME", help="Go on from this document, or from this cursor.")
@options.limit
@json_flag
def ls(
    prefix: str,
    where: Iterable[str],
    order: Order,
    deleted: bool,
    after: str | None,
    limit: int | None,
    json: bool,
) -> None:
    """List documents, each with the head of its main branch and its attributes."""
    conditions = options.parse_meta(where, "--where")
    with open_store() as db:
        asked = db.list_docs(
            prefix, where=conditions, order=order, deleted=deleted, after=after, limit=limit
        )
        entries = list(asked)
        if order == "name" and not conditions:
            heads = {head.doc: head for head in db.heads(prefix, after=after, limit=limit)}
        else:
            heads = {e.name: head for e in entries if (head := _main(db, e.name))}
    listed = [(entry, heads.get(entry.name)) for entry in entries]
    if json:
        print_json([vars(e) | {"snapshot": head and describe(head)} for e, head in listed])
        return
    header = ["document", "kind", "length", "snapshot", "time", "attributes"]
    columns = len(header) - (not any(entry.attrs for entry in entries))
    print_table(header[:columns], (_row(entry, head)[:columns] for entry, head in listed))


def _main(db: Database, doc: str) -> Snapshot | None:
    with suppress(NotFoundError):
        return db.checkout(doc)
    return None


def _row(entry: DocEntry, head: Snapshot | None) -> list[object]:
    attrs = dumps(entry.attrs, ensure_ascii=False) if entry.attrs else ""
    if head:
        return [entry.name, head.kind, head.length, short(head.id), local_time(head.time), attrs]
    return [entry.name, "-", "-", "no main branch" if entry.kind else "deleted", "-", attrs]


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
    """List where a branch has been within the undo window, or a label ever, newest first."""
    with open_store() as db:
        moves = list(_moves(db, doc, None if every else name, limit))
    if json:
        print_json(moves)
        return
    print_table(
        ["name", "action", "snapshot", "time", "author", "token", "message"],
        (
            [
                m.ref,
                m.action,
                short(m.snapshot),
                local_time(m.time),
                m.author or "",
                m.token or "",
                subject(m.message),
            ]
            for m in moves
        ),
    )


def _moves(db: Database, doc: str, name: str | None, limit: int | None) -> Iterable[Move]:
    """For every ref, the whole log is read."""
    if name is not None:
        return db.moves(doc, name, limit=limit)
    moves = deque(
        (move for move in db.changes(prefix=doc) if move.doc == doc and not move.is_purge), limit
    )
    if not moves and limit != 0:
        db.checkout(doc)  # says what is not there
    return reversed(moves)

"""`log` and `show`: snapshots, with their ancestry and what each changed."""

import heapq
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice

import click

from hropedb import Database, InvalidInputError, NotFoundError, Snapshot
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import json_flag, print_json, printable, say
from hropedb.cli.parameters import flag
from hropedb.cli.snapshots import describe, print_snapshots, short, subject
from hropedb.cli.times import local_time

commands = click.Group()


def _first_parent(db: Database, snapshot: Snapshot) -> Snapshot | None:
    """None too if retention has dropped it."""
    with suppress(NotFoundError):
        return db.checkout(snapshot.doc, snapshot.parents[0]) if snapshot.parents else None
    return None


def _patch(db: Database, snapshot: Snapshot, context: int) -> Iterator[bytes]:
    from hropedb.cli.patches import patch_lines

    return patch_lines(db, _first_parent(db, snapshot), snapshot, context)


def _described(db: Database, snapshot: Snapshot, context: int) -> dict[str, object]:
    patch = b"".join(_patch(db, snapshot, context)).decode(errors="backslashreplace")
    return describe(snapshot) | {"patch": patch}


def _headline(snapshot: Snapshot, names: Iterable[str] = ()) -> str:
    refs = ", ".join(names)
    parts = short(snapshot.id), local_time(snapshot.time), refs and f"({refs})", snapshot.author
    return printable("  ".join(filter(None, (*parts, subject(snapshot.message)))))


def _merged_logs(heads: Iterable[Snapshot]) -> Iterator[Snapshot]:
    logs = heapq.merge(*(head.log() for head in heads), key=lambda s: (s.time, s.id), reverse=True)
    return (snapshot for snapshot, _ in groupby(logs))


@commands.command()
@options.doc
@options.at
@options.as_of
@options.limit
@flag("--all", "every", help="Of every branch and tag.")
@flag("--graph", help="Draw where branches part and merge.")
@flag("--patch", "-p", help="Show what each snapshot changed.")
@options.unified
@options.color
@json_flag
def log(
    doc: str,
    at: str,
    as_of: str | None,
    limit: int | None,
    every: bool,
    graph: bool,
    patch: bool,
    unified: int,
    color: bool | None,
    json: bool,
) -> None:
    """List a snapshot and its ancestors, newest first."""
    if graph and json:
        raise InvalidInputError("--graph is a drawing: with --json, read each snapshot's parents")
    if every and (at != "main" or as_of):
        raise InvalidInputError("--all takes no --at or --as-of")
    if not patch and (unified != 3 or color is not None):
        raise InvalidInputError("--unified and --color are for --patch")
    with open_store() as db:
        names: dict[Snapshot, list[str]] = {}
        for name in db.branches(doc) + db.tags(doc) if every or graph else ():
            names.setdefault(db.checkout(doc, name), []).append(name)
        if every:
            snapshots: Iterator[Snapshot] = islice(_merged_logs(names), limit)
        else:
            snapshots = options.checkout(db, doc, at, as_of).log(limit=limit)
        if json and patch:
            print_json([_described(db, snapshot, unified) for snapshot in snapshots])
        elif graph or patch:
            from hropedb.cli.patches import print_patch
            from hropedb.sdk.graph import Graph

            drawing = Graph()
            for snapshot in snapshots:
                row = drawing.row(snapshot.id, snapshot.parents) + " " if graph else ""
                print(row + _headline(snapshot, names.get(snapshot, ())))
                if patch:
                    margin = drawing.between().ljust(1) + " " if graph else ""
                    print_patch(_patch(db, snapshot, unified), color, margin)
                    print(margin.rstrip())
        else:
            print_snapshots(snapshots, json)


@commands.command()
@options.doc
@click.argument("ref", default="main", help="A branch, tag, id or REF~N, if not main.")
@options.as_of
@options.unified
@options.color
@json_flag
def show(
    doc: str, ref: str, as_of: str | None, unified: int, color: bool | None, json: bool
) -> None:
    """Show one snapshot: who made it and why, and what it changed from its first parent."""
    from hropedb.cli.patches import print_patch

    with open_store() as db:
        snapshot = options.checkout(db, doc, ref, as_of)
        if json:
            print_json(_described(db, snapshot, unified))
            return
        facts = {
            "snapshot": snapshot.id,
            "parents": " ".join(map(short, snapshot.parents)),
            "time": local_time(snapshot.time),
            "author": snapshot.author,
            "meta": snapshot.meta,
        }
        for name, value in facts.items():
            if value:
                say(f"{name:9}{value}")
        for line in ("", *(snapshot.message or "").splitlines(), "")[not snapshot.message :]:
            say(f"    {line}".rstrip())
        print_patch(_patch(db, snapshot, unified), color)

"""Reading, writing and removing documents."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import click

from hropedb import Database, InvalidInputError, NotFoundError, Snapshot
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import json_flag, print_json, printable
from hropedb.cli.parameters import WholeNumber, encoding_option, flag
from hropedb.cli.snapshots import print_content, print_head
from hropedb.rope.content import Kind, Unit
from hropedb.sdk.inputs import WriteOptions

commands = click.Group()

_raw = flag("--raw", help="Tokens are little-endian uint32, not decimal.")


@commands.command()
@options.doc
@options.at
@options.as_of
@click.option("--start", type=WholeNumber(0), default=0, help="Where to start, counting from 0.")
@click.option("--stop", type=WholeNumber(0), help="Stop before this offset.")
@options.unit
@_raw
def cat(
    doc: str, at: str, as_of: str | None, start: int, stop: int | None, unit: Unit | None, raw: bool
) -> None:
    """Print a document, byte for byte. Tokens are printed one a line."""
    with open_store() as db:
        print_content(options.checkout(db, doc, at, as_of), start, stop, unit, raw)


def _add_writer(name: str, write: Callable[..., Snapshot], help: str) -> None:
    @commands.command(name, help=help)
    @options.doc
    @click.argument("file", help="The content, or - for standard input.")
    @options.kind
    @_raw
    @encoding_option
    @options.branch
    @options.writing
    @json_flag
    def writer(
        doc: str,
        file: str,
        kind: Kind | None,
        raw: bool,
        encoding: str | None,
        branch: str,
        write_options: WriteOptions,
        json: bool,
    ) -> None:
        from hropedb.cli.content import open_content

        with ExitStack() as stack:
            db = None
            with suppress(NotFoundError):
                db = stack.enter_context(open_store())
                kind = kind or db.checkout(doc, branch).kind
            # The file is opened first, so that a mistake in it makes no store.
            content, kind = stack.enter_context(open_content(file, kind, raw, encoding))
            db = db or stack.enter_context(open_store(create=True))
            snapshot = write(db, doc, content, kind=kind, branch=branch, **write_options)
        print_head(snapshot, branch, json)


_add_writer(
    "put",
    Database.put,
    "Make a document, or replace its content. UTF-8 becomes text, and anything else bytes.",
)
_add_writer("append", Database.append, "Add to the end of a document, or make it.")


@commands.command()
@options.doc
@click.argument("file", required=False, help="A JSON list of edits, or what diff --json prints.")
@click.option("--offset", type=WholeNumber(0), help="Where to edit, from 0.")
@click.option("--delete", type=WholeNumber(0), default=0, help="How much to remove there.")
@click.option("--insert", default="", show_default=False, help="What to put there.")
@options.unit
@click.option("--old", help="Content that occurs exactly once.")
@click.option("--new", help="What replaces it.")
@encoding_option
@options.branch
@options.writing
@json_flag
def edit(
    doc: str,
    file: str | None,
    offset: int | None,
    delete: int,
    insert: str,
    unit: Unit | None,
    old: str | None,
    new: str | None,
    encoding: str | None,
    branch: str,
    write_options: WriteOptions,
    json: bool,
) -> None:
    """Change part of a document: by --offset, by --old and --new, or by a FILE of edits."""
    from hropedb.cli.content import from_argument, read_edits

    if (
        [file, offset, old].count(None) != 2
        or (old is None) != (new is None)
        or (offset is None) == bool(delete or insert)
    ):
        raise InvalidInputError(
            "give one of: --offset with --delete or --insert; --old with --new; a FILE of edits"
        )
    if encoding and file is None:
        raise InvalidInputError("--encoding is for a FILE of edits")
    with open_store() as db:
        target = db.branch(doc, branch)
        kind = target.head.kind
        if old is not None:
            contents = from_argument(old, kind, "--old"), from_argument(new or "", kind, "--new")
            snapshot = target.replace(*contents, **write_options)
        elif file is None:
            one: Any = (offset, delete, from_argument(insert, kind, "--insert"))
            snapshot = target.edit([one], unit=unit, **write_options)
        else:
            edits, own_unit = read_edits(file, kind, encoding)
            if unit and own_unit and unit != own_unit:
                raise InvalidInputError(f"{file} counts in {own_unit!r}, and --unit says {unit!r}")
            snapshot = target.edit(edits, unit=unit or own_unit, **write_options)
    print_head(snapshot, branch, json)


@commands.command()
@click.argument("docs", nargs=-1, required=True, metavar="DOC...", help="All are deleted, or none.")
@flag("--purge", help="With no undo. gc, then compact, erase the content.")
@options.writing
@json_flag
def rm(docs: Sequence[str], purge: bool, write_options: WriteOptions, json: bool) -> None:
    """Delete documents. Within the undo window, restore brings their branches back."""
    docs = list(dict.fromkeys(docs))
    with open_store() as db, options.transaction(db, write_options) as transaction:
        for doc in docs:
            transaction.delete(doc, purge=purge, **write_options)
    if json:
        print_json({"deleted": docs})
        return
    for doc in docs:
        print(f"{'Purged' if purge else 'Deleted'} {printable(doc)}")

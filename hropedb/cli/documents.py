"""Writing and removing documents."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hropedb import Database, InvalidInputError, NotFoundError, Snapshot
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import JsonFlag, print_json, printable
from hropedb.cli.snapshots import print_head

if TYPE_CHECKING:
    from hropedb.rope.content import Kind

commands = typer.Typer()

File = Annotated[str, typer.Argument(metavar="FILE", help="The content, or - for standard input.")]
Raw = Annotated[bool, typer.Option("--raw", help="Tokens are little-endian uint32, not decimal.")]


@commands.command()
def put(
    context: typer.Context,
    doc: options.Doc,
    file: File,
    kind: options.KindOption = None,
    raw: Raw = False,
    branch: options.Branch = "main",
    message: options.Message = None,
    author: options.Author = None,
    meta: options.Meta = None,
    expect: options.Expect = None,
    idempotency_key: options.Key = None,
    json: JsonFlag = False,
) -> None:
    """Make a document, or replace its content. UTF-8 becomes text, and anything else bytes."""
    print_head(_write(context, Database.put, doc, file, kind, raw, branch), branch, json)


@commands.command()
def append(
    context: typer.Context,
    doc: options.Doc,
    file: File,
    kind: options.KindOption = None,
    raw: Raw = False,
    branch: options.Branch = "main",
    message: options.Message = None,
    author: options.Author = None,
    meta: options.Meta = None,
    expect: options.Expect = None,
    idempotency_key: options.Key = None,
    json: JsonFlag = False,
) -> None:
    """Add to the end of a document, or make it."""
    print_head(_write(context, Database.append, doc, file, kind, raw, branch), branch, json)


def _write(
    context: typer.Context,
    write: Callable[..., Snapshot],
    doc: str,
    path: str,
    kind: "Kind | None",
    raw: bool,
    branch: str,
) -> Snapshot:
    """The file is opened first, so that a mistake in it makes no store."""
    from hropedb.cli.content import open_content

    write_options = options.write_options(context)
    with ExitStack() as stack:
        db = None
        with suppress(NotFoundError):
            db = stack.enter_context(open_store(context))
            kind = kind or db.checkout(doc, branch).kind
        content, kind = stack.enter_context(open_content(path, kind, raw))
        db = db or stack.enter_context(open_store(context, create=True))
        return write(db, doc, content, kind=kind, branch=branch, **write_options)


@commands.command()
def edit(
    context: typer.Context,
    doc: options.Doc,
    file: Annotated[
        str | None,
        typer.Argument(metavar="FILE", help="A JSON list of edits, or what diff --json prints."),
    ] = None,
    offset: Annotated[int | None, typer.Option(min=0, help="Where to edit, from 0.")] = None,
    delete: Annotated[int, typer.Option(min=0, help="How much to remove there.")] = 0,
    insert: Annotated[str, typer.Option(help="What to put there.")] = "",
    unit: options.UnitOption = None,
    old: Annotated[str | None, typer.Option(help="Content that occurs exactly once.")] = None,
    new: Annotated[str | None, typer.Option(help="What replaces it.")] = None,
    branch: options.Branch = "main",
    message: options.Message = None,
    author: options.Author = None,
    meta: options.Meta = None,
    expect: options.Expect = None,
    idempotency_key: options.Key = None,
    json: JsonFlag = False,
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
    write_options = options.write_options(context)
    with open_store(context) as db:
        target = db.branch(doc, branch)
        kind = target.head.kind
        if old is not None:
            contents = from_argument(old, kind, "--old"), from_argument(new or "", kind, "--new")
            snapshot = target.replace(*contents, **write_options)
        elif file is None:
            one: Any = (offset, delete, from_argument(insert, kind, "--insert"))
            snapshot = target.edit([one], unit=unit, **write_options)
        else:
            edits, own_unit = read_edits(file, kind)
            if unit and own_unit and unit != own_unit:
                raise InvalidInputError(f"{file} counts in {own_unit!r}, and --unit says {unit!r}")
            snapshot = target.edit(edits, unit=unit or own_unit, **write_options)
    print_head(snapshot, branch, json)


@commands.command()
def rm(
    context: typer.Context,
    docs: Annotated[list[str], typer.Argument(metavar="DOC...", help="All are deleted, or none.")],
    purge: Annotated[
        bool, typer.Option("--purge", help="With no undo. gc, then compact, erase the content.")
    ] = False,
    message: options.Message = None,
    author: options.Author = None,
    meta: options.Meta = None,
    expect: options.Expect = None,
    idempotency_key: options.Key = None,
    json: JsonFlag = False,
) -> None:
    """Delete documents. Within the undo window, restore brings their branches back."""
    write_options = options.write_options(context)
    key = write_options.pop("idempotency_key")
    docs = list(dict.fromkeys(docs))
    with open_store(context) as db, db.transaction(idempotency_key=key) as transaction:
        for doc in docs:
            transaction.delete(doc, purge=purge, **write_options)
    if json:
        print_json({"deleted": docs})
        return
    for doc in docs:
        print(f"{'Purged' if purge else 'Deleted'} {printable(doc)}")

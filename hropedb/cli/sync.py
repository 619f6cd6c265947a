"""Commands that copy between a store and another store, or a folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import JsonFlag, print_json, print_table, progress, warn
from hropedb.errors import InvalidInputError, SyncConflictError
from hropedb.sdk.database import Database, connect
from hropedb.sdk.folders import FolderReport
from hropedb.sdk.inputs import Progress
from hropedb.versioning.sync.report import SyncReport

commands = typer.Typer()

Other = Annotated[
    str, typer.Argument(metavar="STORE", help="A folder, or an http or postgresql URL.")
]
Docs = Annotated[list[str] | None, typer.Argument(help="Only these documents.")]
OtherToken = Annotated[
    str | None,
    typer.Option(
        envvar="HROPEDB_REMOTE_TOKEN",
        help="For STORE. Where --store is not a server, the default is --token.",
    ),
]
Folder = Annotated[Path, typer.Argument(metavar="DIR")]
FolderPrefix = Annotated[str, typer.Option(help="The folder stands for the names under this.")]

_BAR_STEPS = 1000


@contextmanager
def _bar(label: str) -> Iterator[Progress]:
    with progress(label, _BAR_STEPS) as advance:
        shown = 0

        def show(done: int, total: int) -> None:
            nonlocal shown
            steps = _BAR_STEPS * done // max(total, 1) - shown
            shown += steps
            advance(steps)

        yield show


def _open_other(context: typer.Context, other: str, token: str | None, create: bool) -> Database:
    """One server's token is never sent to another."""
    if token is None and not context.obj.startswith(("http://", "https://")):
        token = context.find_root().params.get("token")
    return connect(other, token=token, create=create)


def _run_sync(label: str, sync: Callable[[Progress], SyncReport], as_json: bool) -> None:
    try:
        with _bar(label) as show:
            report = sync(show)
    except SyncConflictError as error:
        report = error.report
    if as_json:
        print_json(asdict(report) | {"refused": [each._asdict() for each in report.refused]})
    else:
        counts = asdict(report) | {"refused": len(report.refused)}
        print_table([name.replace("_", " ") for name in counts], [list(counts.values())])
    for refusal in report.refused:
        warn(str(refusal))
    if report.refused:
        raise SyncConflictError(
            "the target keeps its own version of each of those. To bring a diverged branch across, "
            f"fork it under a new name, {label} that, and merge"
        )


@commands.command()
def push(
    context: typer.Context,
    other: Other,
    docs: Docs = None,
    prefix: options.PrefixOption = "",
    remote_token: OtherToken = None,
    as_json: JsonFlag = False,
) -> None:
    """Give another store the branches, tags and history that it lacks."""
    with open_store(context) as db, _open_other(context, other, remote_token, True) as target:
        _run_sync(
            "push",
            lambda show: db.push(target, prefix=prefix, docs=docs or None, progress=show),
            as_json,
        )


@commands.command()
def pull(
    context: typer.Context,
    other: Other,
    docs: Docs = None,
    prefix: options.PrefixOption = "",
    remote_token: OtherToken = None,
    as_json: JsonFlag = False,
) -> None:
    """Take from another store the branches, tags and history that this one lacks."""
    with (
        _open_other(context, other, remote_token, False) as source,
        open_store(context, True) as db,
    ):
        _run_sync(
            "pull",
            lambda show: db.pull(source, prefix=prefix, docs=docs or None, progress=show),
            as_json,
        )


def _print_folder_report(report: FolderReport, verb: str, as_json: bool) -> None:
    if as_json:
        print_json(asdict(report))
    else:
        counts = asdict(report) | {"skipped": len(report.skipped), "failed": len(report.failed)}
        print_table([name.replace("_", " ") for name in counts], [list(counts.values())])
    for path, reason in (report.skipped | report.failed).items():
        warn(f"{path!r} was not {verb}: {reason}")
    if report.failed:
        raise InvalidInputError(f"{len(report.failed):,} of the files could not be {verb}")


@commands.command("import")
def import_folder(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", exists=True, file_okay=False)],
    prefix: FolderPrefix = "",
    author: options.Author = None,
    message: options.Message = None,
    as_json: JsonFlag = False,
) -> None:
    """Store each new or changed file of a folder as a document."""
    with open_store(context, create=True) as db, _bar("import") as show:
        report = db.import_folder(
            folder, prefix=prefix, author=author, message=message, progress=show
        )
    _print_folder_report(report, "imported", as_json)


@commands.command()
def extract(
    context: typer.Context,
    folder: Folder,
    prefix: FolderPrefix = "",
    at: Annotated[
        str, typer.Option(help="A branch or tag. Documents without it are left out.")
    ] = "main",
    as_of: options.AsOf = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that differ.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write documents out as the files of a folder."""
    with open_store(context) as db, _bar("extract") as show:
        report = db.extract(
            folder,
            prefix=prefix,
            at=at,
            as_of=options.parse_time(as_of),
            overwrite=overwrite,
            progress=show,
        )
    _print_folder_report(report, "extracted", as_json)

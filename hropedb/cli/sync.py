"""Commands that copy between a store and another store, or a folder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict

import click

from hropedb.cli import options
from hropedb.cli.connection import open_store, store_is_server, store_token
from hropedb.cli.output import json_flag, print_figures, print_json, progress, warn
from hropedb.cli.parameters import flag, stacked
from hropedb.cli.times import parse_time
from hropedb.errors import InvalidInputError, SyncConflictError
from hropedb.sdk.database import Database, connect
from hropedb.sdk.folders import FolderReport
from hropedb.sdk.inputs import Progress
from hropedb.sync.report import SyncReport

commands = click.Group()

_other_options = stacked(
    click.argument("other", metavar="STORE", help="A folder, or an http or postgresql URL."),
    click.argument("docs", nargs=-1, metavar="[DOC]...", help="Only these documents."),
    options.prefix_option,
    click.option(
        "--remote-token",
        envvar="HROPEDB_REMOTE_TOKEN",
        show_envvar=True,
        help="For STORE. Where --store is not a server, the default is --token.",
    ),
)
_folder_prefix = click.option(
    "--prefix", default="", show_default=False, help="The folder stands for the names under this."
)
exclude_option = click.option(
    "--exclude",
    multiple=True,
    metavar="PATTERN",
    help="Leave out what this matches, as in a .gitignore. Repeatable.",
)

_BAR_STEPS = 1000


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    with progress(label, _BAR_STEPS) as advance:
        shown = 0

        def show(done: int, total: int) -> None:
            nonlocal shown
            steps = _BAR_STEPS * done // max(total, 1) - shown
            shown += steps
            advance(steps)

        yield show


def _open_other(other: str, token: str | None, create: bool) -> Database:
    """One server's token is never sent to another."""
    if token is None and not store_is_server():
        token = store_token()
    return connect(other, token=token, create=create)


def _run_sync(label: str, sync: Callable[[Progress], SyncReport], json: bool) -> None:
    try:
        with progress_bar(label) as show:
            report = sync(show)
    except SyncConflictError as error:
        report = error.report
    if json:
        print_json(asdict(report) | {"refused": [each._asdict() for each in report.refused]})
    else:
        print_figures(asdict(report) | {"refused": len(report.refused)})
    for refusal in report.refused:
        warn(str(refusal))
    if report.refused:
        raise SyncConflictError(
            "the target keeps its own version of each of those. To bring a diverged branch across, "
            f"fork it under a new name, {label} that, and merge"
        )


@commands.command()
@_other_options
@json_flag
def push(
    other: str, docs: Sequence[str], prefix: str, remote_token: str | None, json: bool
) -> None:
    """Give another store the branches, tags and history that it lacks."""
    with open_store() as db, _open_other(other, remote_token, True) as target:
        _run_sync(
            "push",
            lambda show: db.push(target, prefix=prefix, docs=docs or None, progress=show),
            json,
        )


@commands.command()
@_other_options
@json_flag
def pull(
    other: str, docs: Sequence[str], prefix: str, remote_token: str | None, json: bool
) -> None:
    """Take from another store the branches, tags and history that this one lacks."""
    with (
        _open_other(other, remote_token, False) as source,
        open_store(create=True) as db,
    ):
        _run_sync(
            "pull",
            lambda show: db.pull(source, prefix=prefix, docs=docs or None, progress=show),
            json,
        )


def _print_folder_report(report: FolderReport, verb: str, json: bool) -> None:
    if json:
        print_json(asdict(report))
    else:
        print_figures(
            asdict(report) | {"skipped": len(report.skipped), "failed": len(report.failed)}
        )
    for path, reason in (report.skipped | report.failed).items():
        warn(f"{path!r} was not {verb}: {reason}")
    if report.failed:
        raise InvalidInputError(f"{len(report.failed):,} of the files could not be {verb}")


@commands.command("import")
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False))
@_folder_prefix
@exclude_option
@options.author
@options.message
@json_flag
def import_folder(
    folder: str,
    prefix: str,
    exclude: Sequence[str],
    author: str | None,
    message: str | None,
    json: bool,
) -> None:
    """Store each new or changed file of a folder as a document."""
    with open_store(create=True) as db, progress_bar("import") as show:
        report = db.import_folder(
            folder, prefix=prefix, exclude=exclude, author=author, message=message, progress=show
        )
    _print_folder_report(report, "imported", json)


@commands.command()
@click.argument("folder", metavar="DIR")
@_folder_prefix
@exclude_option
@click.option("--at", default="main", help="A branch or tag. Documents without it are left out.")
@options.as_of
@flag("--overwrite", help="Replace files that differ.")
@json_flag
def extract(
    folder: str,
    prefix: str,
    exclude: Sequence[str],
    at: str,
    as_of: str | None,
    overwrite: bool,
    json: bool,
) -> None:
    """Write documents out as the files of a folder."""
    with open_store() as db, progress_bar("extract") as show:
        report = db.extract(
            folder,
            prefix=prefix,
            exclude=exclude,
            at=at,
            as_of=parse_time(as_of),
            overwrite=overwrite,
            progress=show,
        )
    _print_folder_report(report, "extracted", json)

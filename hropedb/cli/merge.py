"""`merge`, and the round trip of a conflict through a file."""

import shlex
import sys
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import click

from hropedb import Conflict, InvalidInputError, MergeConflictError, Snapshot
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import json_flag, print_json
from hropedb.cli.parameters import file_path
from hropedb.cli.snapshots import as_bytes, as_json, print_head, short
from hropedb.sdk.inputs import WriteOptions

commands = click.Group()


@commands.command()
@options.doc
@click.argument("source", metavar="REF", help="What to merge into --branch.")
@options.branch
@click.option(
    "--output",
    "-o",
    type=file_path,
    metavar="FILE",
    help="On a conflict, write it all here, with markers.",
)
@click.option("--resolved", metavar="FILE", help="Commit this as the result of the merge.")
@options.writing
@json_flag
def merge(
    doc: str,
    source: str,
    branch: str,
    output: Path | None,
    resolved: str | None,
    write_options: WriteOptions,
    json: bool,
) -> None:
    """Merge another version into a branch, by line. A conflict changes nothing."""
    from hropedb.cli.content import open_content

    with open_store() as db:
        target = db.branch(doc, branch)
        if resolved is not None:
            with open_content(resolved, (ours := target.head).kind) as (content, kind):
                if kind != "tokens":
                    refuse_markers(content, resolved, ours)
                print_head(target.merge(source, resolved=content, **write_options), branch, json)
            return
        try:
            print_head(target.merge(source, **write_options), branch, json)
        except MergeConflictError as error:
            _show(error, output, json)
            words = ["merge", doc, short(error.theirs), "--branch", branch, "--expect"]
            words += [short(error.ours), "--resolved", str(output or "FILE")]
            first = f"Edit {output}" if output else "Write it out with -o FILE, edit that"
            raise MergeConflictError(f"{error}. {first}, then: {shlex.join(words)}") from None


def _opening_marker(ours: str) -> bytes:
    return f"<<<<<<< ours {short(ours)}".encode()


def refuse_markers(file: Any, name: str, ours: Snapshot) -> None:
    start, marker = file.tell(), _opening_marker(ours.id)
    for number, line in enumerate(iter(file.readline, b""), 1):
        if marker in line:
            raise InvalidInputError(f"{name}:{number}: this conflict is not resolved yet")
    file.seek(start)


def with_markers(conflict: Conflict, error: MergeConflictError) -> Iterator[bytes]:
    markers = _opening_marker(error.ours), b"||||||| base", b"======="
    for marker, side in zip(markers, (conflict.ours, conflict.base, conflict.theirs), strict=True):
        yield marker + b"\n"
        yield from (line.removesuffix(b"\n") + b"\n" for line in BytesIO(as_bytes(side)))
    yield f">>>>>>> theirs {short(error.theirs)}\n".encode()


def _show(error: MergeConflictError, output: Path | None, json: bool) -> None:
    from hropedb.cli.patches import for_terminal

    if output:
        with output.open("wb") as file:
            for region in error.regions:
                file.writelines(
                    with_markers(region, error)
                    if isinstance(region, Conflict)
                    else [as_bytes(region)]
                )
    if json:
        conflicts = [
            dict(zip(Conflict._fields, (line, *map(as_json, sides)), strict=True))
            for line, *sides in error.conflicts
        ]
        print_json({"ours": error.ours, "theirs": error.theirs, "conflicts": conflicts})
        return
    for conflict in error.conflicts:
        lines = [b"@@ line %d @@\n" % (conflict.line + 1), *with_markers(conflict, error)]
        sys.stdout.buffer.writelines(map(for_terminal, lines) if sys.stdout.isatty() else lines)

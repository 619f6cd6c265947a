"""`hropedb tree merge`, and the round trip of its conflicts through a folder."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from hropedb import Conflict, InvalidInputError, Tree, TreeConflictError
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.merge import refuse_markers, with_markers
from hropedb.cli.output import json_flag, print_json, say
from hropedb.cli.parameters import Decorator
from hropedb.cli.snapshots import describe, short
from hropedb.protocol.trees import check_path
from hropedb.sdk.inputs import WriteOptions


def _paths(name: str, about: str) -> Decorator:
    return click.option(name, multiple=True, metavar="PATH", help=f"{about} Repeatable.")


@click.command()
@click.argument("doc", metavar="TREE", help="The tree's name.")
@click.argument("source", metavar="REF", help="What to merge into --branch.")
@options.branch
@click.option(
    "--output",
    "-o",
    type=Path,
    metavar="DIR",
    help="On a conflict, write the files whose lines conflict here, with markers.",
)
@click.option(
    "--resolved",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Each file here is the result for its path.",
)
@_paths("--ours", "Take this path as --branch has it.")
@_paths("--theirs", "Take this path as REF has it.")
@_paths("--delete", "Leave no file at this path.")
@options.writing
@json_flag
def merge(
    doc: str,
    source: str,
    branch: str,
    output: Path | None,
    resolved: Path | None,
    ours: Sequence[str],
    theirs: Sequence[str],
    delete: Sequence[str],
    write_options: WriteOptions,
    json: bool,
) -> None:
    """Merge another version into a branch, file by file. A conflict changes nothing."""
    with open_store() as db, ExitStack() as opened:
        target = db.tree(doc, branch)
        head, other = target.head, options.checkout(db, doc, source)
        files: dict[str, Any] = {}
        modes: dict[str, Any] = {}
        for file in filter(Path.is_file, resolved.rglob("*") if resolved else ()):
            content = opened.enter_context(file.open("rb"))
            refuse_markers(content, str(file), head)
            files[file.relative_to(resolved or "").as_posix()] = content
        if len(chosen := [*ours, *theirs, *delete]) != len(set(chosen)):
            raise InvalidInputError("a PATH is given more than once")
        for snapshot, paths in ((head, ours), (other, theirs)):
            for path in paths:
                _take(db.tree(doc, at=snapshot.id), path, files, modes)
        files |= dict.fromkeys(delete)
        try:
            merged = target.merge(other, resolved=files or None, modes=modes, **write_options)
        except TreeConflictError as error:
            _show(error, output, json)
            words = ["tree", "merge", doc, short(error.theirs), "--branch", branch, "--expect"]
            words += [short(error.ours), *(["--resolved", str(output)] if output else [])]
            raise TreeConflictError(
                f"{error}. Decide each with --ours, --theirs, --delete or --resolved, after: "
                + shlex.join(words)
            ) from None
    if json:
        print_json(describe(merged))
    else:
        say(f"{doc} ({branch}) is at {short(merged.id)}")


def _take(side: Tree, path: str, files: dict[str, Any], modes: dict[str, Any]) -> None:
    files[path] = None
    for file in side.entries(path, recursive=False):
        if file.path == path and file.mode != "folder":
            files[path], modes[path] = side.read(path), file.mode


def _show(error: TreeConflictError, output: Path | None, json: bool) -> None:
    from hropedb.sdk.folders.files import appearing, opened_below, opened_folder, status

    if output:
        output.mkdir(parents=True, exist_ok=True)
    for conflict in error.conflicts:
        if not json:
            say(f"CONFLICT ({conflict.kind}): {conflict.path}")
        if output and conflict.regions:
            parent, _, name = check_path(conflict.path).rpartition("/")
            with opened_folder(output) as root, opened_below(root, parent, make=True) as folder:
                if status(name, folder):
                    raise InvalidInputError(f"{output / conflict.path} exists: choose another -o")
                with appearing(name, folder) as file:
                    for region in conflict.regions:
                        file.writelines(
                            with_markers(region, error)
                            if isinstance(region, Conflict)
                            else [region]
                        )
    if json:
        conflicts = [
            {"path": c.path, "kind": c.kind, "other_path": c.other_path} for c in error.conflicts
        ]
        print_json({"ours": error.ours, "theirs": error.theirs, "conflicts": conflicts})

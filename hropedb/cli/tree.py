"""`hropedb tree`: a folder's history, in git's words."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import closing, nullcontext
from copy import copy
from pathlib import Path

import click

from hropedb import Database, FileChange, Snapshot, Tree
from hropedb.cli import branches, history, options
from hropedb.cli.connection import open_store
from hropedb.cli.output import json_flag, print_json, print_table, say
from hropedb.cli.parameters import flag
from hropedb.cli.snapshots import describe, print_snapshots, short
from hropedb.cli.sync import exclude_option, progress_bar
from hropedb.cli.tree_diff import diff, print_changes
from hropedb.cli.tree_merge import merge
from hropedb.sdk.inputs import WriteOptions

commands = click.Group()

_name = click.argument("doc", metavar="TREE", help="The tree's name.")
_folder = click.argument("folder", metavar="DIR", help="The folder.")


@commands.group("tree")
def group() -> None:
    """Save, restore, compare and merge whole folders."""


def _at(db: Database, doc: str, at: str, as_of: str | None) -> Tree:
    return db.tree(doc, at=options.checkout(db, doc, at, as_of).id)


def _print_head(snapshot: Snapshot, branch: str, json: bool) -> None:
    if json:
        print_json(describe(snapshot))
    else:
        say(f"{snapshot.doc} ({branch}) is at {short(snapshot.id)}")


def _print_status(changes: Iterable[FileChange], json: bool, if_none: str) -> None:
    if changes or json:
        print_changes(changes, json)
    else:
        say(if_none)


@group.command()
@_name
@_folder
@exclude_option
@options.branch
@options.writing
@json_flag
def save(
    doc: str,
    folder: str,
    exclude: Sequence[str],
    branch: str,
    write_options: WriteOptions,
    json: bool,
) -> None:
    """Commit a folder as it stands, but for what .gitignore names."""
    with open_store(create=True) as db, progress_bar("save") as show:
        saved = db.tree(doc, branch).save(folder, exclude=exclude, progress=show, **write_options)
    _print_head(saved, branch, json)


@group.command()
@_name
@_folder
@exclude_option
@options.branch
@json_flag
def status(doc: str, folder: str, exclude: Sequence[str], branch: str, json: bool) -> None:
    """List what save would commit."""
    with open_store() as db:
        changes = db.tree(doc, branch).status(folder, exclude=exclude)
    _print_status(changes, json, "Nothing to save")


@group.command()
@_name
@_folder
@options.at
@options.as_of
@flag("--force", "-f", help="Even if that destroys unsaved changes.")
@exclude_option
@json_flag
def restore(
    doc: str,
    folder: str,
    at: str,
    as_of: str | None,
    force: bool,
    exclude: Sequence[str],
    json: bool,
) -> None:
    """Make a folder equal a version of a tree. Ignored files stay."""
    with open_store() as db, progress_bar("restore") as show:
        tree = _at(db, doc, at, as_of)
        changes = tree.restore(folder, force=force, exclude=exclude, progress=show)
    _print_status(changes, json, "Nothing to restore")


@group.command()
@_name
@click.argument("prefix", default="", help="Only paths that begin with this.")
@options.at
@options.as_of
@flag("--long", "-l", help="With each file's mode and size.")
@json_flag
def ls(doc: str, prefix: str, at: str, as_of: str | None, long: bool, json: bool) -> None:
    """List a tree's files."""
    with open_store() as db:
        files = _at(db, doc, at, as_of).entries(prefix)
    if json:
        print_json([file._asdict() for file in files])
    elif long:
        print_table(["mode", "bytes", "path"], ([f.mode, f.size_bytes, f.path] for f in files))
    else:
        for file in files:
            say(file.path)


@group.command()
@_name
@click.argument("path", help="The file's path in the tree.")
@options.at
@options.as_of
def cat(doc: str, path: str, at: str, as_of: str | None) -> None:
    """Print one file."""
    with open_store() as db, closing(_at(db, doc, at, as_of).stream(path)) as pieces:
        sys.stdout.buffer.writelines(pieces)


@group.command()
@_name
@click.argument("path", required=False, help="Only the snapshots that changed this file or folder.")
@options.at
@options.as_of
@options.limit
@json_flag
def log(
    doc: str, path: str | None, at: str, as_of: str | None, limit: int | None, json: bool
) -> None:
    """List snapshots, newest first."""
    with open_store() as db:
        print_snapshots(_at(db, doc, at, as_of).log(path, limit=limit), json)


@group.command()
@_name
@click.argument("path", help="The file's path in the tree.")
@click.argument("file", help="Its content, or - for standard input.")
@click.option("--executable/--no-executable", default=None, help="By default, as it was.")
@options.branch
@options.writing
@json_flag
def add(
    doc: str,
    path: str,
    file: str,
    executable: bool | None,
    branch: str,
    write_options: WriteOptions,
    json: bool,
) -> None:
    """Commit one file."""
    opening = nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb")  # noqa: SIM115
    with opening as content, open_store(create=True) as db:
        made = db.tree(doc, branch).commit(
            {path: content},
            modes=None if executable is None else {path: "executable" if executable else "file"},
            **write_options,
        )
    _print_head(made, branch, json)


def _files_at(tree: Tree, path: str) -> list[str]:
    """The files of a folder, or else the path itself."""
    return tree.files(path.removesuffix("/") + "/") or [path]


@group.command()
@_name
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", help="Paths in the tree.")
@flag("--recursive", "-r", help="A PATH may be a folder.")
@options.branch
@options.writing
@json_flag
def rm(
    doc: str,
    paths: Sequence[str],
    recursive: bool,
    branch: str,
    write_options: WriteOptions,
    json: bool,
) -> None:
    """Commit the deletion of files. No folder on disk changes."""
    with open_store() as db:
        tree = db.tree(doc, branch)
        files = [file for path in paths for file in _files_at(tree, path)] if recursive else paths
        _print_head(tree.commit(dict.fromkeys(files), **write_options), branch, json)


@group.command()
@_name
@click.argument("old", help="A file or folder in the tree.")
@click.argument("new", help="Its new path.")
@options.branch
@options.writing
@json_flag
def mv(doc: str, old: str, new: str, branch: str, write_options: WriteOptions, json: bool) -> None:
    """Commit a rename. No folder on disk changes."""
    old, new = old.removesuffix("/"), new.removesuffix("/")
    with open_store() as db:
        tree = db.tree(doc, branch)
        renames = {path: new + path.removeprefix(old) for path in _files_at(tree, old)}
        _print_head(tree.commit(renames=renames, **write_options), branch, json)


for _command in (diff, merge, branches.fork, branches.branch, branches.tag, branches.reset):
    group.add_command(_command)
group.add_command(history.reflog)
for _word, _command in {"commit": save, "checkout": restore, "ls-files": ls, "show": cat}.items():
    (_alias := copy(_command)).short_help = f"The same as {_command.name}."
    group.add_command(_alias, _word)

"""`hropedb tree diff`: a patch that `git apply` reads, or the list of changed files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

import click

from hropedb import FileChange, InvalidInputError, Tree, limits
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import print_json, say
from hropedb.cli.parameters import WholeNumber, flag
from hropedb.cli.patches import print_patch
from hropedb.rope.tree import RopeTree

_GIT_MODES = {"file": "100644", "executable": "100755", "link": "120000"}
_NEEDS_QUOTING = re.compile(r'[\x00-\x1f\x7f"\\]')
_BINARY_PROBE_BYTES = 8000


def print_changes(changes: Iterable[FileChange], json: bool) -> None:
    if json:
        print_json(list(changes))
        return
    for change in changes:
        path = f"{change.old_path} -> {change.path}" if change.old_path else change.path
        say(f"{change.status + ':':<10}{path}")


def _quoted(path: str) -> str:
    escaped = _NEEDS_QUOTING.sub(lambda found: f"\\{ord(found[0]):03o}", path)
    return path if escaped == path else f'"{escaped}"'


def _text(tree: Tree, path: str) -> bytes | None:
    """None for a file that is binary, or too large to show."""
    content = bytearray()
    with closing(tree.stream(path)) as pieces:
        for piece in pieces:
            content += piece
            if b"\0" in content[:_BINARY_PROBE_BYTES] or len(content) > limits.ANSWER_BYTES.most:
                return None
    return bytes(content)


def _patch(old: Tree, new: Tree, change: FileChange, context: int) -> Iterator[bytes]:
    from hropedb.versioning.unified import hunk_lines

    was, path, old_mode, mode = (
        change.old_path or change.path,
        change.path,
        change.old_mode,
        change.mode,
    )
    if old_mode and mode and (old_mode == "link") != (mode == "link"):  # git wants two patches
        yield from _patch(old, new, FileChange(was, "deleted", None, old_mode, None), context)
        yield from _patch(old, new, FileChange(path, "added", None, None, mode), context)
        return
    a, b = _quoted("a/" + was), _quoted("b/" + path)
    header, body = [f"diff --git {a} {b}"], list[bytes]()
    if not (old_mode and mode):
        header += [f"{'new' if mode else 'deleted'} file mode {_GIT_MODES[mode or old_mode or '']}"]
    elif old_mode != mode:
        header += [f"old mode {_GIT_MODES[old_mode]}", f"new mode {_GIT_MODES[mode]}"]
    if change.old_path:
        header += [f"rename from {_quoted(was)}", f"rename to {_quoted(path)}"]
    a, b = a if old_mode else "/dev/null", b if mode else "/dev/null"
    before, after = _text(old, was) if old_mode else b"", _text(new, path) if mode else b""
    if before is None or after is None:
        if not (old_mode and mode) or old.entries(was)[0].sha256 != new.entries(path)[0].sha256:
            header += [f"Binary files {a} and {b} differ"]
    elif before != after:
        header += [
            f"{mark} {name}" + "\t" * (" " in name) for mark, name in (("---", a), ("+++", b))
        ]
        body += hunk_lines(
            RopeTree.build("bytes", before),
            RopeTree.build("bytes", after),
            context,
            limits.DIFF_BYTES,
        )
    yield from (f"{line}\n".encode() for line in header)
    yield from body


@click.command()
@click.argument("doc", metavar="TREE", help="The tree's name.")
@click.argument(
    "refs",
    nargs=-1,
    metavar="[REF [REF]]",
    help="With no REF, main's parent and main. With one, it and main.",
)
@flag("--name-status", help="Only list the files.")
@click.option("--renames/--no-renames", default=True, help="Find renamed files.")
@click.option("--unified", "-U", type=WholeNumber(0), default=3, help="Lines of context.")
@click.option("--color/--no-color", default=None, help="By default, on a terminal.")
@flag("--json", help="List the files as JSON.")
def diff(
    doc: str,
    refs: Sequence[str],
    name_status: bool,
    renames: bool,
    unified: int,
    color: bool | None,
    json: bool,
) -> None:
    """Show what changed between two versions, as a patch."""
    if len(refs) > 2:
        raise InvalidInputError("give TREE and up to two REFs")
    with open_store() as db:
        pair = [*(refs or ["main~1"]), "main"][:2]
        old, new = (db.tree(doc, at=options.checkout(db, doc, ref).id) for ref in pair)
        changes = old.diff(new, renames=renames)
        if json or name_status:
            print_changes(changes, json)
            return
        for change in changes:
            print_patch(_patch(old, new, change, unified), color)

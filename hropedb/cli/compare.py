"""Comparing content: differences, and shared prefixes."""

from collections.abc import Sequence

import click

from hropedb import Database, InvalidInputError, NotFoundError, PrefixTree, Rope, Snapshot
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import json_flag, print_json, print_table
from hropedb.cli.parameters import flag
from hropedb.cli.snapshots import as_json, short
from hropedb.rope.content import Kind, Unit

commands = click.Group()

_versions = click.argument(
    "versions",
    nargs=-1,
    required=True,
    metavar="DOC [REF [REF]]",
    help="With no REF, main's parent and main. With one, it and main. "
    "For two documents: DOC DOC, or DOC REF DOC REF.",
)


def _pair(db: Database, words: Sequence[str]) -> tuple[Snapshot, Snapshot]:
    match words:
        case [doc]:
            return options.checkout(db, doc, "main~1"), db.checkout(doc)
        case [doc, ref]:
            try:
                return options.checkout(db, doc, ref), db.checkout(doc)
            except NotFoundError:
                if db.docs(ref, limit=1) != [ref]:
                    raise
                return db.checkout(doc), db.checkout(ref)
        case [doc, old, new]:
            return options.checkout(db, doc, old), options.checkout(db, doc, new)
        case [doc, old, other, new]:
            return options.checkout(db, doc, old), options.checkout(db, other, new)
    raise InvalidInputError("give DOC and up to two REFs, or DOC REF DOC REF")


@commands.command()
@_versions
@options.unified
@options.color
@options.unit
@flag("--json", help="Print edits, which edit can apply.")
def diff(
    versions: Sequence[str], unified: int, color: bool | None, unit: Unit | None, json: bool
) -> None:
    """Show what changed between two versions, as a unified diff."""
    from hropedb.cli.patches import patch_lines, print_patch

    if unit and not json:
        raise InvalidInputError("--unit is for --json: a unified diff goes by line")
    with open_store() as db:
        old, new = _pair(db, versions)
        if json:
            edits = [e._replace(insert=as_json(e.insert)) for e in db.diff(old, new, unit=unit)]
            print_json({"edits": [edit._asdict() for edit in edits], "unit": unit})
        else:
            print_patch(patch_lines(db, old, new, unified), color)


@commands.command()
@_versions
@options.unit
@options.block_size
@json_flag
def lcp(versions: Sequence[str], unit: Unit | None, block_size: int, json: bool) -> None:
    """Print the length of the longest common prefix of two versions."""
    with open_store() as db:
        length = db.lcp(*_pair(db, versions), unit=unit, block_size=block_size)
    print_json({"length": length} if json else length)


@commands.command()
@click.argument("file", help="Content, or - for standard input.")
@options.prefix_option
@options.kind
@options.block_size
@json_flag
def match(file: str, prefix: str, kind: Kind | None, block_size: int, json: bool) -> None:
    """Find the branch whose head shares the longest prefix with a file."""
    from hropedb.cli.content import open_content

    with open_store() as db, open_content(file, kind) as (content, kind):
        wanted = Rope(content if kind == "tokens" else content.read(), kind=kind)
        found = db.match(wanted, prefix=prefix, block_size=block_size)
    if found is None:
        raise NotFoundError(f"no branch{f' under {prefix!r}' if prefix else ''} holds {kind}")
    if json:
        print_json(found._asdict())
    else:
        row = [found.doc, found.branch, short(found.snapshot), found.length]
        print_table(["document", "branch", "snapshot", "shared"], [row])


@commands.command()
@options.prefix
@options.kind
@options.block_size
@json_flag
def prefixes(prefix: str, kind: Kind | None, block_size: int, json: bool) -> None:
    """List branches in the order that computes each shared prefix once."""
    with open_store() as db:
        every = (
            (db.checkout(doc, name), name) for doc in db.docs(prefix) for name in db.branches(doc)
        )
        heads = [(head, name) for head, name in every if kind in (None, head.kind)]
        if len(kinds := sorted({head.kind for head, _ in heads})) > 1:
            raise InvalidInputError(f"there are {' and '.join(kinds)}: choose one with --kind")
        tree = db.prefix_tree([head for head, _ in heads], block_size=block_size)
    rows = [
        (heads[index][0].doc, heads[index][1], heads[index][0].length, shared)
        for index, shared in zip(tree.order, tree.shared, strict=True)
    ]
    if json:
        print_json(_trie(tree, rows))
        return
    print_table(["document", "branch", "length", "shared with the one above"], rows)
    print(f"\n{tree.unique_length:,} of {tree.total_length:,} are left once prefixes are shared")


def _trie(tree: PrefixTree, rows: list[tuple[str, str, int, int]]) -> dict[str, object]:
    """Each prefix is that of a run of the heads, from `start` up to `stop`."""
    places = {index: place for place, index in enumerate(tree.order)}
    return {
        "heads": [
            dict(zip(("doc", "branch", "length", "shared"), row, strict=True)) for row in rows
        ],
        "prefixes": [
            {
                "length": node.length,
                "fingerprint": node.fingerprint,
                "start": places[(members := node.members)[0]],
                "stop": places[members[-1]] + 1,
            }
            for node in tree.prefixes
        ],
        "total_length": tree.total_length,
        "unique_length": tree.unique_length,
    }

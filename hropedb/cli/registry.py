"""Labels and attributes."""

from collections.abc import Sequence
from json import dumps

import click

from hropedb import InvalidInputError
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import json_flag, print_json, print_table, say
from hropedb.cli.parameters import flag
from hropedb.cli.snapshots import print_head, print_refs
from hropedb.sdk.inputs import WriteOptions

commands = click.Group()


def _refuse_write_options(write_options: WriteOptions, given: str) -> None:
    """The author may come from the environment, and so says nothing of what was meant."""
    if any(value for option, value in write_options.items() if option != "author"):
        raise InvalidInputError(f"those options are for a write: give {given}")


@commands.command()
@options.doc
@click.argument("name", required=False, help="The label to make or move. With none, list them.")
@click.option("--at", metavar="REF", help="Where it goes, if not to the head of main.")
@options.writing
@json_flag
def label(
    doc: str, name: str | None, at: str | None, write_options: WriteOptions, json: bool
) -> None:
    """Make or move a label, such as production, or list them. reflog gives one's history."""
    with open_store() as db:
        if name is not None:
            print_head(db.label(doc, name, at or "main", **write_options), name, json)
            return
        if at:
            raise InvalidInputError("give the NAME of a label")
        _refuse_write_options(write_options, "the NAME of a label")
        print_refs(db, doc, db.labels(doc), "label", json)


@commands.command()
@click.argument("name", required=False, help="The label to protect. With none, list them.")
@options.prefix_option
@flag("--remove", help="End the protection under that very prefix.")
@json_flag
def protect(name: str | None, prefix: str, remove: bool, json: bool) -> None:
    """Let only admins, and tokens made with --label NAME, move a label."""
    if name is None and (prefix or remove):
        raise InvalidInputError("give the NAME of a label")
    with open_store() as db:
        if name is not None:
            db.protect_label(name, prefix=prefix, protected=not remove)
        protected = db.protected_labels()
    if json:
        print_json(protected)
        return
    rows = (
        [label, under or "(all)"] for label, prefixes in protected.items() for under in prefixes
    )
    print_table(["label", "prefix"], rows)


@commands.command()
@options.doc
@click.argument("values", nargs=-1, metavar="[KEY=VALUE]...", help="A VALUE may be JSON.")
@click.option("--unset", multiple=True, metavar="KEY", help="Remove this one. Repeatable.")
@options.writing
@json_flag
def attrs(
    doc: str, values: Sequence[str], unset: Sequence[str], write_options: WriteOptions, json: bool
) -> None:
    """Show a document's attributes, such as a title or a status, or set some."""
    changes = (options.parse_meta(values, "attrs") or {}) | dict.fromkeys(unset)
    with open_store() as db:
        if changes:
            db.set_attrs(doc, changes, **write_options)
        else:
            _refuse_write_options(write_options, "KEY=VALUE or --unset")
        current = db.attrs(doc)
    if json:
        print_json(current)
    elif current:
        rows = ([key, dumps(value, ensure_ascii=False)] for key, value in current.items())
        print_table(["attribute", "value"], rows)
    else:
        say(f"{doc} has no attributes")

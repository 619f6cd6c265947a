"""The arguments and options that the store's commands share, and what their values mean."""

import json
from collections.abc import Iterable
from typing import Any

import click

from hropedb import Database, InvalidInputError, Snapshot, Transaction
from hropedb.cli.parameters import WholeNumber, gathered, one_of
from hropedb.cli.times import parse_time
from hropedb.rope.content import Kind, Unit
from hropedb.sdk.inputs import WriteOptions

_UNDER_PREFIX = "Only documents whose names begin with this."

doc = click.argument("doc", help="The document's name.")
ref_name = click.argument("name", default="main", help="The branch or tag, if not main.")
prefix = click.argument("prefix", default="", help=_UNDER_PREFIX)
prefix_option = click.option("--prefix", default="", show_default=False, help=_UNDER_PREFIX)
branch = click.option("--branch", "-b", default="main", help="The branch to work on.")
at = click.option(
    "--at",
    "--branch",
    "-b",
    default="main",
    metavar="REF",
    help="A branch, tag, label or id. REF~2 is two snapshots before it.",
)
as_of = click.option(
    "--as-of", metavar="TIME", help="As it was then: 2025-06-01T12:00, or an age such as 2h."
)
kind = click.option("--kind", type=one_of(Kind), help="What the content is, if not the default.")
unit = click.option(
    "--unit", type=one_of(Unit), help="What is counted, if not characters, bytes or tokens by kind."
)
block_size = click.option(
    "--block-size",
    type=WholeNumber(1),
    default=1,
    help="Round down to whole blocks of this length.",
)
limit = click.option("--limit", "-n", type=WholeNumber(0), help="At most this many.")
unified = click.option("--unified", "-U", type=WholeNumber(0), default=3, help="Lines of context.")
color = click.option("--color/--no-color", default=None, help="By default, on a terminal.")
message = click.option("--message", "-m", help="Why.")
author = click.option("--author", envvar="HROPEDB_AUTHOR", show_envvar=True, help="Who.")
meta = click.option(
    "--meta",
    multiple=True,
    metavar="KEY=VALUE",
    help="Repeatable; or a JSON object. A VALUE may be JSON.",
)


def _write_options(
    message: str | None,
    author: str | None,
    meta: Iterable[str],
    expect: str | None,
    idempotency_key: str | None,
) -> WriteOptions:
    return WriteOptions(
        message=message,
        author=author,
        meta=parse_meta(meta),
        expect=expect,
        idempotency_key=idempotency_key,
    )


writing = gathered(
    "write_options",
    _write_options,
    message,
    author,
    meta,
    click.option(
        "--expect", metavar="ID", help="Fail unless the branch is still at this snapshot."
    ),
    click.option(
        "--idempotency-key",
        metavar="KEY",
        help="A repeat with the same key, within 24 hours, does nothing.",
    ),
)


def transaction(db: Database, write_options: WriteOptions) -> Transaction:
    """Takes the idempotency key out of the options, since it is the transaction's."""
    return db.transaction(idempotency_key=write_options.pop("idempotency_key"))


def parse_meta(items: Iterable[str], what: str = "--meta") -> dict[str, Any] | None:
    meta: dict[str, Any] = {}
    for item in items:
        key, equals, value = item.partition("=")
        if isinstance(whole := _json_or_text(item), dict):
            meta |= whole
        elif key and equals and not key.startswith("{"):
            meta[key] = _json_or_text(value)
        else:
            raise InvalidInputError(f"{what} takes KEY=VALUE or a JSON object, not {item!r}")
    return meta or None


def _json_or_text(text: str) -> Any:
    try:
        value = json.loads(text)
        exact = not isinstance(value, float) or json.dumps(value, allow_nan=False) == text
    except (ValueError, RecursionError):
        return text
    return value if exact else text  # 1.10 is a version, and 12e4 part of an id


def checkout(db: Database, doc: str, ref: str, as_of: str | None = None) -> Snapshot:
    return db.checkout(doc, ref, as_of=parse_time(as_of))

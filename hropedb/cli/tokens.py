"""`hropedb token`: who may use a server."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, Literal

import click

from hropedb.cli.connection import store_is_server, store_location
from hropedb.cli.output import json_flag, print_json, print_table
from hropedb.cli.parameters import flag, one_of
from hropedb.errors import InvalidInputError
from hropedb.protocol.times import to_datetime

if TYPE_CHECKING:
    from hropedb.storage.backend import Backend
    from hropedb_server.auth.tokens import Token

commands = click.Group()

_Rights = Literal["read", "write", "admin"]
_max_rate = click.option(
    "--max-rate",
    type=float,
    metavar="N",
    help="The most requests a second that each server takes from it, such as 50 or 0.5.",
)
_which = click.argument("which", metavar="ID", help="The token's id, or the token itself.")


@commands.group()
def token() -> None:
    """Create, list and revoke a server's tokens."""


@contextmanager
def _backend(create: bool = False) -> Iterator["Backend"]:
    from hropedb.storage import open_backend

    if store_is_server():
        raise InvalidInputError("tokens are managed on the server's folder or postgresql URL")
    with closing(open_backend(store_location(), create)) as backend:
        yield backend


def _described(token: "Token") -> dict[str, Any]:
    created = to_datetime(token.created_us).isoformat(timespec="seconds")
    return {f: getattr(token, f) for f in ("id", "name", "rights", "prefix")} | {
        "created": created,
        "labels": list(token.labels),
        "max_rate": token.max_rate,
    }


@token.command()
@click.option(
    "--rights", type=one_of(_Rights), default="read", help="Each includes the one before."
)
@click.option(
    "--prefix",
    default="",
    show_default=False,
    help="Only this document, and those below it. The default is all.",
)
@click.option("--name", default="", show_default=False, help="What it is for.")
@click.option(
    "--label",
    "labels",
    multiple=True,
    help="A label that it may move, even if protected, whatever its rights. Repeatable.",
)
@_max_rate
@json_flag
def create(
    rights: _Rights,
    prefix: str,
    name: str,
    labels: tuple[str, ...],
    max_rate: float | None,
    json: bool,
) -> None:
    """Print a new token, which can't be shown again. From now on the server asks for one."""
    from hropedb_server.auth import tokens

    with _backend(create=True) as backend:
        made, secret = tokens.create(backend, rights, prefix, name, labels, max_rate)
    if json:
        print_json(_described(made) | {"token": secret})
    else:
        print(secret)


@token.command("list")
@json_flag
def list_tokens(json: bool) -> None:
    """List the tokens that work."""
    from hropedb_server.auth import tokens

    with _backend() as backend:
        rows = list(map(_described, backend.read(tokens.live)))
    if json:
        print_json(rows)
    else:
        for row in rows:
            row |= {"labels": " ".join(row["labels"]), "max_rate": f"{row['max_rate'] or '-'}"}
        header = "id", "name", "rights", "prefix", "created", "labels", "max rate"
        print_table(header, [list(row.values()) for row in rows])


@token.command()
@_which
@_max_rate
@flag("--clear", help="Remove the cap.")
@json_flag
def limit(which: str, max_rate: float | None, clear: bool, json: bool) -> None:
    """Cap a token's request rate, on running servers too."""
    from hropedb_server.auth import tokens

    if clear == (max_rate is not None):
        raise click.UsageError("give either --max-rate or --clear")
    with _backend() as backend:
        changed = tokens.set_rate(backend, which, max_rate)
    if json:
        print_json(_described(changed))
    else:
        print(
            f"{changed.id} "
            + ("has no cap" if clear else f"may make {max_rate:g} requests a second")
        )


@token.command()
@_which
@json_flag
def revoke(which: str, json: bool) -> None:
    """Make a token useless, on running servers too."""
    from hropedb_server.auth import tokens

    with _backend() as backend:
        revoked = tokens.revoke(backend, which).id
    if json:
        print_json({"revoked": revoked})
        return
    print(f"revoked {revoked}")

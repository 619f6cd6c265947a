"""`hropedb token`: who may use a server."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, Literal

import click

from hropedb.cli.connection import store_is_server, store_location
from hropedb.cli.output import json_flag, print_json, print_table
from hropedb.cli.parameters import one_of
from hropedb.errors import InvalidInputError
from hropedb.protocol.times import to_datetime

if TYPE_CHECKING:
    from hropedb.storage.backend import Backend
    from hropedb_server.auth.tokens import Token

commands = click.Group()

_Rights = Literal["read", "write", "admin"]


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
@json_flag
def create(rights: _Rights, prefix: str, name: str, labels: tuple[str, ...], json: bool) -> None:
    """Print a new token, which can't be shown again. From now on the server asks for one."""
    from hropedb_server.auth import tokens

    with _backend(create=True) as backend:
        made, secret = tokens.create(backend, rights, prefix, name, labels)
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
        header = "id", "name", "rights", "prefix", "created", "labels"
        print_table(header, [[*(r | {"labels": " ".join(r["labels"])}).values()] for r in rows])


@token.command()
@click.argument("which", metavar="ID", help="Its id, or the token itself.")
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

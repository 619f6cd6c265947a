"""`hropedb token`: who may use a server."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from hropedb.cli.output import JsonFlag, print_json, print_table
from hropedb.errors import InvalidInputError
from hropedb.sdk.inputs import to_datetime

if TYPE_CHECKING:
    from hropedb.server.tokens import Token
    from hropedb.storage.backend import Backend

commands = typer.Typer()
token = typer.Typer(no_args_is_help=True, help="Create, list and revoke a server's tokens.")
commands.add_typer(token, name="token")


@contextmanager
def _backend(context: typer.Context, create: bool = False) -> Iterator["Backend"]:
    from hropedb.storage import open_backend

    if context.obj.startswith(("http://", "https://")):
        raise InvalidInputError("tokens are managed on the server's folder or postgresql URL")
    with closing(open_backend(context.obj, create)) as backend:
        yield backend


def _described(token: "Token") -> dict[str, str]:
    created = to_datetime(token.created_us).isoformat(timespec="seconds")
    return {f: getattr(token, f) for f in ("id", "name", "rights", "prefix")} | {"created": created}


@token.command()
def create(
    context: typer.Context,
    rights: Annotated[
        Literal["read", "write", "admin"], typer.Option(help="Each includes the one before.")
    ] = "read",
    prefix: Annotated[
        str, typer.Option(help="Only this document, and those below it. The default is all.")
    ] = "",
    name: Annotated[str, typer.Option(help="What it is for.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Print a new token, which can't be shown again. From now on the server asks for one."""
    from hropedb.server import tokens

    with _backend(context, create=True) as backend:
        made, secret = tokens.create(backend, rights, prefix, name)
    if as_json:
        print_json(_described(made) | {"token": secret})
    else:
        print(secret)


@token.command("list")
def list_tokens(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the tokens that work."""
    from hropedb.server import tokens

    with _backend(context) as backend:
        rows = list(map(_described, backend.read(tokens.live)))
    if as_json:
        print_json(rows)
    else:
        print_table(("id", "name", "rights", "prefix", "created"), [[*r.values()] for r in rows])


@token.command()
def revoke(
    context: typer.Context,
    which: Annotated[str, typer.Argument(metavar="ID", help="Its id, or the token itself.")],
    json: JsonFlag = False,
) -> None:
    """Make a token useless, on running servers too."""
    from hropedb.server import tokens

    with _backend(context) as backend:
        revoked = tokens.revoke(backend, which).id
    if json:
        print_json({"revoked": revoked})
        return
    print(f"revoked {revoked}")

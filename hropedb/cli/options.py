"""The arguments and options that the store's commands share, and what their values mean."""

import json
import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer

from hropedb import Database, InvalidInputError, NotFoundError, Snapshot
from hropedb.rope.content import Kind, Unit
from hropedb.sdk.inputs import WriteOptions

Doc = Annotated[str, typer.Argument(metavar="DOC", help="The document's name.")]
Prefix = Annotated[
    str, typer.Argument(metavar="PREFIX", help="Only documents whose names begin with this.")
]
PrefixOption = Annotated[str, typer.Option(help="Only documents whose names begin with this.")]
Branch = Annotated[str, typer.Option("--branch", "-b", help="The branch to work on.")]
At = Annotated[
    str, typer.Option(metavar="REF", help="A branch, tag or id. REF~2 is two snapshots before it.")
]
AsOf = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="As it was then: 2025-06-01T12:00, or an age such as 2h."),
]
KindOption = Annotated[Kind | None, typer.Option(help="What the content is, if not the default.")]
UnitOption = Annotated[
    Unit | None, typer.Option(help="What is counted, if not characters, bytes or tokens by kind.")
]
BlockSize = Annotated[int, typer.Option(min=1, help="Round down to whole blocks of this length.")]
Limit = Annotated[int | None, typer.Option("--limit", "-n", min=0, help="At most this many.")]
Message = Annotated[str | None, typer.Option("--message", "-m", help="Why.")]
Author = Annotated[str | None, typer.Option(envvar="HROPEDB_AUTHOR", help="Who.")]
Meta = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Repeatable; or a JSON object. A VALUE may be JSON."),
]
Expect = Annotated[
    str | None, typer.Option(metavar="ID", help="Fail unless the branch is still at this snapshot.")
]
Key = Annotated[
    str | None,
    typer.Option(metavar="KEY", help="A repeat with the same key, within 24 hours, does nothing."),
]

SECONDS_IN = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_DURATION = re.compile(r"([0-9]{1,6}(?:\.[0-9]+)?)([wdhms])")


def write_options(context: typer.Context) -> WriteOptions:
    """From the command's `Message`, `Author`, `Meta`, `Expect` and `Key` options."""
    given = context.params
    return WriteOptions(
        message=given["message"],
        author=given["author"],
        meta=parse_meta(given["meta"]),
        expect=given["expect"],
        idempotency_key=given["idempotency_key"],
    )


def parse_meta(items: list[str] | None) -> dict[str, Any] | None:
    meta: dict[str, Any] = {}
    for item in items or ():
        key, equals, value = item.partition("=")
        if isinstance(whole := _json_or_text(item), dict):
            meta |= whole
        elif key and equals and not key.startswith("{"):
            meta[key] = _json_or_text(value)
        else:
            raise InvalidInputError(f"--meta takes KEY=VALUE or a JSON object, not {item!r}")
    return meta or None


def _json_or_text(text: str) -> Any:
    try:
        value = json.loads(text)
        exact = not isinstance(value, float) or json.dumps(value, allow_nan=False) == text
    except (ValueError, RecursionError):
        return text
    return value if exact else text  # 1.10 is a version, and 12e4 part of an id


def parse_duration(text: str) -> timedelta:
    if text == "0":
        return timedelta(0)
    if not (found := _DURATION.fullmatch(text)):
        raise InvalidInputError(f"{text!r} is not a duration such as 90s, 15m, 12h, 30d or 2w")
    return timedelta(seconds=float(found[1]) * SECONDS_IN[found[2]])


def parse_time(text: str | None) -> datetime | None:
    """A time with no zone is local."""
    if text is None:
        return None
    try:
        if _DURATION.fullmatch(text):
            return datetime.now(UTC) - parse_duration(text)
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InvalidInputError(
            f"{text!r} is not a time such as 2025-06-01 or 2025-06-01T12:00Z, or an age such as 2h"
        ) from None


def checkout(db: Database, doc: str, ref: str, as_of: str | None = None) -> Snapshot:
    """`Database.checkout`, with git's `REF~N`."""
    time = parse_time(as_of)
    try:
        return db.checkout(doc, ref, as_of=time)
    except NotFoundError:
        if not (found := re.fullmatch(r"(.+)~([0-9]{0,9})", ref)):
            raise
    snapshot = db.checkout(doc, found[1], as_of=time)
    for steps in range(int(found[2] or 1)):
        if not snapshot.parents:
            raise NotFoundError(f"there is no {ref!r}: the first snapshot is {found[1]}~{steps}")
        snapshot = db.checkout(doc, snapshot.parents[0])
    return snapshot


def revision(db: Database, doc: str, ref: str) -> str:
    """For a write, which itself looks up all but `REF~N`, inside its transaction."""
    return checkout(db, doc, ref).id if "~" in ref else ref

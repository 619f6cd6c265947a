"""`hropedb chat`: a conversation, a message at a time."""

from json import dumps
from typing import Any

import click

from hropedb import TurnTree
from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import json_flag, print_json, print_table, say
from hropedb.cli.parameters import WholeNumber
from hropedb.cli.snapshots import print_head, short
from hropedb.cli.times import local_time, parse_time
from hropedb.sdk.inputs import WriteOptions

commands = click.Group()

_SHOWN_CHARACTERS = 80


@commands.group()
def chat() -> None:
    """Read a conversation's turns and branches, or take messages off it."""


def _gist(message: dict[str, Any]) -> str:
    said = message.get("content") or {k: v for k, v in message.items() if v and k != "role"}
    text = " ".join((said if isinstance(said, str) else dumps(said, ensure_ascii=False)).split())
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 1] + "…"


@chat.command()
@options.doc
@options.at
@options.as_of
@click.option("--last", "-n", type=WholeNumber(0), help="Only the last so many.")
@json_flag
def turns(doc: str, at: str, as_of: str | None, last: int | None, json: bool) -> None:
    """List the messages, each with the snapshot that wrote it."""
    with open_store() as db:
        found = db.chat(doc, at=at, as_of=parse_time(as_of)).turns(last=last)
    if json:
        print_json(found)
        return
    rows = (
        [
            t.index,
            short(t.snapshot),
            local_time(t.time),
            t.author or "",
            t.message.get("role", ""),
            _gist(t.message),
        ]
        for t in found
    )
    print_table(["turn", "snapshot", "time", "author", "role", "message"], rows)


@chat.command()
@options.doc
@json_flag
def tree(doc: str, json: bool) -> None:
    """Show the turns of every branch, and where the branches part."""
    with open_store() as db:
        db.branches(doc)  # a mistyped name is an error
        root = db.chat(doc).tree()
    listed: list[dict[str, object]] = []
    stack: list[tuple[TurnTree, int | None, str, str]] = [(root, None, "", "")]
    while stack:
        node, parent, mark, margin = stack.pop()
        if turn := node.turn:
            listed.append(vars(turn) | {"parent": parent, "branches": node.branches})
            parent = len(listed) - 1
            ending = set(node.branches).difference(*(child.branches for child in node.children))
            ends = f"  ({', '.join(sorted(ending))})" if ending else ""
            if not json:
                say(f"{mark}{turn.message.get('role', '')}: {_gist(turn.message)}{ends}")
        for child in reversed(node.children):
            marks = ("└─ ", "   ") if child is node.children[-1] else ("├─ ", "│  ")
            first, rest = marks if len(node.children) > 1 else ("", "")
            stack.append((child, parent, margin + first, margin + rest))
    if json:
        print_json(listed)


@chat.command()
@options.doc
@options.branch
@options.writing
@json_flag
def pop(doc: str, branch: str, write_options: WriteOptions, json: bool) -> None:
    """Remove the last message, and print it."""
    with open_store() as db:
        db.branch(doc, branch)
        message = db.chat(doc, branch).pop(**write_options)
    if json:
        print_json(message)
    else:
        say("the chat is empty" if message is None else dumps(message, ensure_ascii=False))


@chat.command()
@options.doc
@options.branch
@options.writing
@json_flag
def clear(doc: str, branch: str, write_options: WriteOptions, json: bool) -> None:
    """Remove every message. The history keeps them."""
    with open_store() as db:
        db.branch(doc, branch)
        head = db.chat(doc, branch).clear(**write_options)
    print_head(head, branch, json)

"""Listing and searching documents."""

import json
import time
from contextlib import suppress
from itertools import accumulate
from typing import Any

from starlette.responses import Response

from hropedb.errors import InvalidInputError
from hropedb.protocol.lines import Grep, Hit
from hropedb.protocol.service import Order, Page
from hropedb_server.console import pending
from hropedb_server.console.page import Pages
from hropedb_server.console.rendering import render
from hropedb_server.http.call import Call

pages = Pages()

_PAGE_ITEMS, _MOST_FOLDERS, _SEARCH_SECONDS = 50, 24, 5


def crumbs(name: str) -> list[tuple[str, str]]:
    """Each segment that a slash follows, with the prefix that it ends."""
    segments = name.split("/")[:-1]
    return list(zip(segments, accumulate(f"{each}/" for each in segments), strict=True))


def _conditions(where: str) -> dict[str, Any] | None:
    """From `status=open, turns=3`. A value is JSON if it can be, and else text."""
    found: dict[str, Any] = {}
    for pair in where.split(",") if where.strip() else ():
        key, is_pair, text = (part.strip() for part in pair.partition("="))
        if not is_pair:
            raise InvalidInputError(f"{pair.strip()!r} is not an attribute such as status=open")
        found[key] = text
        with suppress(ValueError, RecursionError):
            found[key] = json.loads(text)
    return found or None


def _folders(call: Call, prefix: str) -> list[str]:
    """The next segments of the first names under a prefix. It skips all that is below each."""
    found, after = list[str](), None
    for _ in range(_MOST_FOLDERS):
        names = call.db.docs(prefix, after=after, limit=_PAGE_ITEMS)
        below = [name[: at + 1] for name in names if (at := name.find("/", len(prefix))) >= 0]
        found += dict.fromkeys(below)
        if len(names) < _PAGE_ITEMS or len(found) >= _MOST_FOLDERS:
            break
        after = below[-1] + "\U0010ffff" if below and names[-1].startswith(below[-1]) else names[-1]
    return found[:_MOST_FOLDERS]


@pages.get("")
def documents(
    call: Call, prefix: str = "", where: str = "", order: Order = "-updated", after: str = ""
) -> Response:
    asked: dict[str, Any] = {"where": _conditions(where), "order": order, "after": after or None}
    found = list(call.db.list_docs(prefix, limit=_PAGE_ITEMS + 1, **asked))
    return render(
        call,
        "documents",
        entries=found[:_PAGE_ITEMS],
        following=found[_PAGE_ITEMS - 1].cursor if len(found) > _PAGE_ITEMS else None,
        folders=_folders(call, prefix),
        crumbs=crumbs(prefix),
        prefix=prefix,
        where=where,
        order=order,
    )


@pages.get("search")
def search(
    call: Call,
    text: str = "",
    prefix: str = "",
    regex: bool = False,
    exact: bool = False,
    after: str = "",
) -> Response:
    wanted = Grep(text, regex, not exact)

    def find() -> Page[Hit]:
        hits, cursor, deadline = list[Hit](), after or None, time.monotonic() + _SEARCH_SECONDS
        while True:
            items, cursor = call.service.grep(wanted, prefix, cursor, _PAGE_ITEMS - len(hits))
            hits += items
            if cursor is None or len(hits) == _PAGE_ITEMS or time.monotonic() > deadline:
                return Page(hits, cursor)

    found = pending.result_of(call, (wanted, prefix, after), find, 0) if text else Page([], None)
    asked = {"text": text, "prefix": prefix, "regex": regex or None, "exact": exact or None}
    return render(call, "search", found=found, asked=asked)

"""Templates, and how they show addresses, times and amounts."""

import json
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.responses import RedirectResponse, Response

from hropedb.protocol.times import to_datetime
from hropedb_server.auth.tokens import Token
from hropedb_server.http.call import Call

ROOT = "/console/"
SHOWN_CHARACTERS = 20_000
"""Of one line, message or part of a prompt."""


def link(page: str = "", /, **query: object) -> str:
    """Names go in the query, where a browser leaves their dots and slashes alone."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return ROOT + page + (f"?{urlencode(given, safe='/')}" if given else "")


def go_to(page: str = "", /, **query: object) -> Response:
    return RedirectResponse(link(page, **query), 303)


def _time(time: datetime | int) -> Markup:
    """The script puts it in the reader's zone."""
    time = time if isinstance(time, datetime) else to_datetime(time)
    return Markup('<time datetime="{}">{} UTC</time>').format(
        time.isoformat(), f"{time:%Y-%m-%d %H:%M}"
    )


def _size(size_bytes: int) -> str:
    power = min((len(str(size_bytes)) - 1) // 3, 4)
    number = f"{size_bytes / 1000**power:.1f}" if power else size_bytes
    return f"{number} {('B', 'KB', 'MB', 'GB', 'TB')[power]}"


def cut(text: str, most: int = SHOWN_CHARACTERS) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"


def _plain(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("hropedb_server.console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals["link"] = link
    templates.filters |= {
        "time": _time,
        "size": _size,
        "cut": cut,
        "plain": _plain,
        "number": "{:,.0f}".format,
        "percent": "{:.1%}".format,
        "short": lambda snapshot_id: snapshot_id[:12],
        "counted": lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}",
    }
    return templates


def render(call: Call | None, template: str, status: int = 200, /, **values: Any) -> Response:
    token: Token | None = getattr(call, "token", None)
    known = {"token": token, "may_write": bool(token and token.rights != "read")}
    text = _templates().get_template(f"{template}.html").render(known | values)
    headers = {"cache-control": "private, no-cache"}
    return Response(text.encode(errors="replace"), status, headers, "text/html")

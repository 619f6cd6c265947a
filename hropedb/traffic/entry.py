"""One request of a log or a recording, with what is known about it."""

from typing import Any, NamedTuple

from hropedb.traffic.usage import Usage


class Entry(NamedTuple):
    """Times are seconds since 1970. `answered` is when the answer began, or else when it ended.

    `origin` names the request for a person, such as `log.jsonl:17`.
    """

    body: Any
    url: str | None = None
    time: float | None = None
    usage: Usage | None = None
    session: str | None = None
    origin: str = ""
    answered: float | None = None

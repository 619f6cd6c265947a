"""One request of a log or a recording, with what is known about it."""

from typing import Any, NamedTuple

from hropedb.traffic.usage import Usage


class TracedPrompt(NamedTuple):
    """The body of a request in a trace with no text: each block's id and tokens."""

    blocks: list[tuple[int | str, int]]


class Entry(NamedTuple):
    """Times are seconds since 1970. `answered` is when the answer began.

    `origin` names the request for a person, such as `log.jsonl:17`. `verbatim` is false where
    a tracing library rebuilt the body, and so may have left out its cache marks.
    """

    body: Any
    url: str | None = None
    time: float | None = None
    usage: Usage | None = None
    session: str | None = None
    origin: str = ""
    answered: float | None = None
    verbatim: bool = True

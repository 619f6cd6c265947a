"""Which conversation a request belongs to, with no help from the client.

A conversation is known by a session header where the client sends one. Otherwise it is known by
its opening: what the user said before the first answer, without the system message and without
retrieved passages, since some frameworks change both on every turn. So conversations of one end
user that open with the same words count as branches of one.
"""

from collections.abc import Callable, Mapping
from hashlib import sha256
from itertools import groupby
from operator import attrgetter

from hropedb.traffic.passages import PassageFinder, Passages, question_of
from hropedb.traffic.request import Request, value_at

SESSION_HEADERS = (
    "x-hropedb-session",
    "x-session-id",
    "x-claude-code-session-id",
    "session-id",
    "session_id",
)
CONVERSATION_HEADER = "x-hropedb-conversation"
"""Holds a name that `conversation_of` gave to an earlier request, which this one continues."""

_NO_CORPUS = PassageFinder()
_HEX_DIGITS = frozenset("0123456789abcdef")


def digest(*values: str) -> str:
    """32 hex digits that stand for a sequence of strings, the same in every process."""
    hasher = sha256()
    for value in values:
        hasher.update(b"%d:" % len(value))
        hasher.update(value.encode(errors="surrogatepass"))
    return hasher.hexdigest()[:32]


def session_of(request: Request, headers: Mapping[str, str]) -> str | None:
    """The client's own name for its conversation: a header, or Responses' `conversation`."""
    given = [headers.get(name) for name in SESSION_HEADERS]
    given += [value_at(request.body, path) for path in (("conversation",), ("conversation", "id"))]
    return next((each for each in given if isinstance(each, str) and each), None)


def conversation_of(
    request: Request,
    headers: Mapping[str, str],
    find: Callable[[str], Passages | None] = _NO_CORPUS.find,
) -> str:
    """A name of 32 hex digits, the same on every turn. It says nothing of the tenant.

    `headers` have lower-case names, and `find` is a `PassageFinder`'s. It reads the opening alone.
    """
    earlier = headers.get(CONVERSATION_HEADER, "")
    if len(earlier) == 32 and _HEX_DIGITS.issuperset(earlier):
        return earlier
    if session := session_of(request, headers):
        return digest("session", session)
    opening = [request.user or "", str(request.body.get("previous_response_id") or "")]
    has_begun = False
    spoken = (part for part in request.parts if part.section == "messages")
    for _, message in groupby(spoken, attrgetter("turn")):
        parts = list(message)
        if parts[0].role in ("user", ""):
            has_begun = True
            text = "\n".join(part.text for part in parts if part.kind == "text")
            opening.append(question_of(text, find(text)))
            opening += [part.text for part in parts if part.kind != "text"]
        elif has_begun and parts[0].role not in ("system", "developer"):
            break
    return digest("opening", *opening)

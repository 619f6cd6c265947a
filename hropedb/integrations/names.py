"""From a framework's ids, which are any strings, to the names of documents."""

import re
from functools import lru_cache
from hashlib import sha256
from urllib.parse import quote

from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import check_name

_UNFIT = re.compile(r"[\x00-\x1f\x7f-\x9f%/\ud800-\udfff]|^\.")
_LONGEST_SEGMENT_BYTES = 240

KEPT_CHARACTERS = 32
"""Of a long string, so much begins its segment. `HASH_MARK` and the hash follow."""
HASH_MARK = "%%"


@lru_cache(1024)
def segment(text: str) -> str:
    """Readable, and different for different strings. A long one ends in its hash."""
    escaped = _UNFIT.sub(
        lambda found: quote(found[0], safe="", errors="surrogatepass").replace(".", "%2E"), text
    )
    if len(data := escaped.encode()) > _LONGEST_SEGMENT_BYTES:
        return f"{escaped[:KEPT_CHARACTERS]}{HASH_MARK}{sha256(data).hexdigest()}"
    return escaped or "%"


def folder(prefix: str) -> str:
    """The start of every name under `prefix`: with one slash at its end, or empty."""
    return check_name(name, "the prefix") + "/" if (name := prefix.strip("/")) else ""


def session_doc(prefix: str, session_id: str) -> str:
    """The id's slashes stay, so that a prefix of ids is a prefix of documents."""
    if not isinstance(session_id, str):
        raise InvalidInputError(f"the session id must be a str, not {type(session_id).__name__}")
    return folder(prefix) + "/".join(map(segment, session_id.split("/")))

"""One recorded request and its answer, and the snapshot that holds them."""

import hashlib
import json
import re
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import quote

from pydantic import TypeAdapter, ValidationError

from hropedb.gateway.outgoing import with_salt
from hropedb.protocol.times import to_datetime
from hropedb.storage.records import Note, Record
from hropedb.traffic.request import Json
from hropedb.traffic.usage import Usage
from hropedb.versioning.retention import RECORDING_AUTHOR

ID = re.compile(r"([0-9a-f]{1,15})-([0-9a-f]{6})")
"""An exchange's id: its snapshot's time, by which the catalog finds it, and its id's start."""

_ESCAPED = re.compile(r"[/%\x00-\x1f\x7f-\x9f\ud800-\udfff]|\A[.@]")
_SEGMENT_BYTES = 200
_CLAUDE_CODE_USER = re.compile(r'\{"device_id":"(\w+)",')  # the rest changes with each session


class Facts(NamedTuple):
    """What is known of an exchange without reading it. Stored in order: add only at the end."""

    time_us: int
    url: str
    model: str
    status: int
    ending: str
    replica: str
    result: str
    is_held_out: bool | None
    """None if there was no holdout."""
    usage: Usage | None
    first_token_ms: int | None
    total_ms: int
    body_bytes: int
    response_bytes: int


_FACTS = TypeAdapter(Facts)


class Summary(NamedTuple):
    """A line of a listing. `doc` is the document of its conversation."""

    id: str
    doc: str
    snapshot: str
    tenant: str
    facts: Facts

    @property
    def time(self) -> datetime:
        return to_datetime(self.facts.time_us)

    @property
    def recorded_us(self) -> int:
        """Its snapshot's time, by which listings go."""
        return int(self.id.partition("-")[0], 16)

    def as_json(self) -> Json:
        facts = self.facts._asdict()
        facts["usage"] = self.facts.usage and self.facts.usage._asdict()
        names = {"id": self.id, "doc": self.doc, "snapshot": self.snapshot, "tenant": self.tenant}
        return {"time": self.time.isoformat(), **names, **facts}

    @classmethod
    def from_json(cls, given: Json) -> "Summary":
        facts = _FACTS.validate_python([given[name] for name in Facts._fields])
        return cls(given["id"], given["doc"], given["snapshot"], given["tenant"], facts)


class Contents(NamedTuple):
    """The request's own bytes, those that went to the engine, and the answer, if one came."""

    body: bytes
    sent: bytes
    response: bytes


def user_prefix(prefix: str, user: str | None) -> str:
    """`PREFIX/USER`, under which all that is kept of one end user lies, or else `PREFIX`."""
    if user and (found := _CLAUDE_CODE_USER.match(user)):
        user = found[1]
    return prefix.removesuffix("/") + (f"/{_segment(user)}" if user else "")


def document_name(prefix: str, user: str | None, tenant: str, conversation: str) -> str:
    """`PREFIX/USER/@TENANT/CONVERSATION`, without the parts that the request lacks."""
    of_tenant = tenant and f"/@{_segment(tenant)}"
    return f"{user_prefix(prefix, user)}{of_tenant}/{_segment(conversation)}"


def _segment(name: str) -> str:
    """Percent-encodes what a segment can't hold. A name that is too long ends in its hash."""
    escaped = _ESCAPED.sub(
        lambda found: quote(found[0], safe="", errors="surrogatepass").replace(".", "%2E"), name
    )
    if len(spelled := escaped.encode()) <= _SEGMENT_BYTES:
        return escaped
    start = spelled[: _SEGMENT_BYTES // 2].decode(errors="ignore")
    return f"{start}%%{hashlib.sha256(spelled).hexdigest()[:32]}"


def to_note(facts: Facts, tenant: str) -> Note:
    meta: Json = {"exchange": facts} | ({"tenant": tenant} if tenant else {})
    return Note(RECORDING_AUTHOR, None, json.dumps(meta, separators=(",", ":")))


def to_summary(record: Record) -> Summary | None:
    """None for a snapshot that the recorder did not write."""
    try:
        meta = json.loads(record.note.meta or "{}")
        facts = _FACTS.validate_python(meta["exchange"][: len(Facts._fields)])
        to_datetime(facts.time_us)
    except (ValidationError, LookupError, TypeError, ValueError, OverflowError):
        return None
    id = f"{record.time_us:x}-{record.id[:6]}"
    return Summary(id, record.doc, record.id, str(meta.get("tenant", "")), facts)


def to_content(body: bytes, response: bytes, salt: str | None, rewritten: bytes | None) -> bytes:
    """Four parts with LF between. `rewritten` is what was sent, less its salt, if not `body`."""
    return b"\n".join((body, response, (salt or "").encode(), rewritten or b""))


def to_contents(content: bytes, facts: Facts) -> Contents:
    body, rest = content[: facts.body_bytes], content[facts.body_bytes + 1 :]
    salt, _, rewritten = rest[facts.response_bytes + 1 :].partition(b"\n")
    sent = with_salt(rewritten or body, salt.decode()) if salt else rewritten or body
    return Contents(body, sent, rest[: facts.response_bytes])


def json_value(text: bytes) -> Any:
    """What `text` spells: None if it is empty, and itself if it is no JSON, as an error page is."""
    try:
        return json.loads(text or b"null")
    except (ValueError, RecursionError):
        return text.decode(errors="replace")


def log_line(summary: Summary, contents: Contents) -> Json:
    """The exchange as a line of a log, which `explain` reads. `sent` is there if it differs."""
    line = summary.as_json() | {"body": json_value(contents.body)}
    if contents.sent != contents.body:
        line["sent"] = json_value(contents.sent)
    return line | {"response": json_value(contents.response)}

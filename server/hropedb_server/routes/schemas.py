"""The shapes that several routes take or give. What their values may be, the store checks."""

from typing import Annotated, Any, Literal, NotRequired, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    WithJsonSchema,
    WrapValidator,
    with_config,
)
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypeAliasType, TypedDict

from hropedb import limits
from hropedb.protocol.validation import check_in_steps
from hropedb.rope.content import Kind
from hropedb.storage.records import Action
from hropedb_server.http.bodies import parse_json

T = TypeVar("T")

Items = Annotated[list[T], Field(fail_fast=True), WrapValidator(check_in_steps)]
"""A list whose check stops at the first fault, since a million faults would fill memory."""
ByName = Annotated[dict[str, T], WrapValidator(check_in_steps)]

_UNITS = ["char", "byte", "token", "utf16", "line"]
Count = Annotated[int, Field(ge=0, lt=2**63)]
BlockSize = Annotated[int, Field(ge=1, lt=2**63, description="Round down to a multiple of this.")]
Unit = Annotated[str, WithJsonSchema({"type": "string", "enum": _UNITS})]
ReadUnit = Annotated[str, WithJsonSchema({"type": "string", "enum": [*_UNITS, "raw"]})]
Time = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]
Revision = Annotated[str, Field(description="A branch, a tag, an id, or 8 or more of its digits.")]
PageSize = Annotated[
    int, Field(json_schema_extra={"minimum": 1, "maximum": limits.PAGE_ITEMS.most})
]


def at_most(limit: limits.Limit) -> BeforeValidator:
    """Refuses a long list by the limit's name, before any of it is looked at."""

    def check(items: Any) -> Any:
        if isinstance(items, list):
            limit.check(len(items))
        return items

    return BeforeValidator(check)


def _from_text(meta: object) -> object:
    return parse_json(meta, "meta") if isinstance(meta, str) else meta


Meta = Annotated[
    dict[str, Any],
    BeforeValidator(_from_text),
    WithJsonSchema(
        {"type": ["object", "string"], "description": "An object, or one as JSON text."}
    ),
]
MetaText = Annotated[Meta, WithJsonSchema({"type": "string", "description": "A JSON object."})]


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Paged(Query):
    cursor: str | None = Field(None, description="From the page before.")
    limit: PageSize = 100


class Prefixed(Query):
    prefix: str = Field("", description="Only documents whose names begin with this.")


@with_config(ConfigDict(extra="forbid", strict=True))
class Body(TypedDict):
    pass


class Place(Body):
    doc: str
    at: NotRequired[Revision]
    as_of: NotRequired[Time | None]


class Range(Body):
    doc: str
    at: NotRequired[Revision]
    start: NotRequired[Count]
    stop: NotRequired[Count | None]
    unit: NotRequired[Unit | None]


class Span(Body):
    """Stored content, by reference."""

    span: Range


class Base64(Body):
    """Bytes. With `kind`, they are content of just that kind. msgpack may use its own bin."""

    base64: str
    kind: NotRequired[Kind]


class Attached(Body):
    """In a batch sent in pieces: the next content after the JSON, and its kind."""

    attached: Kind
    kind: NotRequired[Kind]


def _form(content: object) -> str:
    if isinstance(content, dict):
        return next((key for key in ("span", "attached") if key in content), "bytes")
    return "text" if isinstance(content, str) else "bin" if isinstance(content, bytes) else "tokens"


_BY_FORM = Discriminator(
    _form, custom_error_type="content", custom_error_message="That can't be content here"
)
_Flat = (
    Annotated[str, Tag("text")]
    | Annotated[Items[Annotated[int, Field(ge=0, lt=2**32)]], Tag("tokens")]
    | Annotated[Base64, Tag("bytes")]
    | Annotated[SkipJsonSchema[bytes], Tag("bin")]
)
_Stored = Annotated[Span, Tag("span")]
_Following = Annotated[SkipJsonSchema[Attached], Tag("attached")]
Value = TypeAliasType("Value", Annotated[_Flat, _BY_FORM])
Insert = TypeAliasType("Insert", Annotated[_Flat | _Stored, _BY_FORM])
Content = TypeAliasType("Content", Annotated[_Flat | _Stored | _Following, _BY_FORM])


class Edit(Body):
    offset: Count
    delete: NotRequired[Count]
    insert: NotRequired[Insert]


class Noted(Body, total=False):
    author: str | None
    message: str | None
    meta: Meta | None


class Note(TypedDict):
    time: Time
    author: str | None
    message: str | None
    meta: dict[str, Any]


class Snapshot(Note):
    id: str
    doc: str
    kind: Kind
    fingerprint: str
    length: int
    size_bytes: int
    parents: list[str]


class Move(Note):
    position: int
    doc: str
    ref: str
    is_tag: bool
    action: Action
    snapshot: str | None


class Length(TypedDict):
    length: int


class Conflict(TypedDict):
    line: int
    base: Value
    ours: Value
    theirs: Value


class Problem(TypedDict):
    type: str
    title: str
    status: int
    detail: str
    code: Literal[
        "not_found",
        "already_exists",
        "conflict",
        "merge_conflict",
        "invalid_input",
        "limit_exceeded",
        "corruption",
        "access_denied",
        "unavailable",
        "error",
    ]
    regions: NotRequired[list[Value | Conflict]]
    ours: NotRequired[str]
    theirs: NotRequired[str]

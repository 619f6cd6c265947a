"""The pydantic types that check requests and describe answers. The store checks their values.

`schema_of` derives most of them from the declarations in `hropedb.protocol`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal, NotRequired, TypeVar, Union, cast, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    GetPydanticSchema,
    Strict,
    Tag,
    WithJsonSchema,
    create_model,
    with_config,
)
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypeAliasType, TypedDict

from hropedb import limits
from hropedb.protocol import declarations
from hropedb.protocol.codec import LOCAL_FIELDS
from hropedb.protocol.declarations import REQUIRED, describe, fields_of, is_record
from hropedb.protocol.validation import parse_json
from hropedb.protocol.wire import ERRORS
from hropedb.rope.content import Kind, Unit
from hropedb.storage.records import Record

T = TypeVar("T")

Items = Annotated[list[T], Field(fail_fast=True)]
"""A list whose check stops at the first fault, since a million faults would fill memory."""
# Pydantic 2.12 has the same for a dict in its core, but not yet in `Field`.
_FAIL_FAST = GetPydanticSchema(
    lambda source, handler: cast("Any", handler(source)) | {"fail_fast": True}
)
ByName = Annotated[dict[str, T], _FAIL_FAST]

_CODES = [code for code in ERRORS if code != "sync_conflict"]  # which only a client raises

Count = Annotated[int, Field(ge=0, lt=2**63)]
Time = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]


def one_of(*words: str) -> Any:
    """Described as an enumeration, and left to the store to check, whose message says more."""
    return Annotated[str, WithJsonSchema({"type": "string", "enum": list(words)})]


def at_most(limit: limits.Limit) -> BeforeValidator:
    """Refuses a long list by the limit's name, before any of it is looked at."""

    def check(items: Any) -> Any:
        if isinstance(items, list | dict):
            limit.check(len(items))
        return items

    return BeforeValidator(check)


def _from_text(meta: object) -> object:
    return parse_json(meta, "meta") if isinstance(meta, str) else meta


Meta = Annotated[
    dict[str, Any],
    BeforeValidator(_from_text),
    WithJsonSchema(
        {
            "type": ["object", "string"],
            "additionalProperties": True,  # without it, a generated client takes only {}
            "description": "An object, or one as JSON text.",
        }
    ),
]
MetaText = Annotated[Meta, WithJsonSchema({"type": "string", "description": "A JSON object."})]


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


_STRICT = ConfigDict(extra="forbid", strict=True)


@with_config(_STRICT)
class Body(TypedDict):
    pass


class Range(Body):
    doc: str
    at: NotRequired[str]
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
_Bytes = Annotated[Base64, Tag("bytes")] | Annotated[SkipJsonSchema[bytes], Tag("bin")]
_Flat = (
    Annotated[str, Tag("text")]
    | Annotated[Items[Annotated[int, Field(ge=0, lt=2**32)]], Tag("tokens")]
    | _Bytes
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


_EitherEdit = Annotated[
    Annotated[Edit, Tag("object")]
    | Annotated[tuple[Count, Count, Insert], Strict(False), Tag("triple")],
    Discriminator(lambda edit: "triple" if isinstance(edit, list) else "object"),
]


class Noted(Body, total=False):
    author: str | None
    message: str | None
    meta: Meta | None


class NotedQuery(Query):
    author: str | None = None
    message: str | None = None
    meta: MetaText | None = None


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
    code: Annotated[str, WithJsonSchema({"type": "string", "enum": _CODES})]
    regions: NotRequired[list[Value | Conflict]]
    ours: NotRequired[str]
    theirs: NotRequired[str]


Use = Literal["query", "body", "answer"]

_FORMS: dict[str, Any] = {
    "time": Time,
    "value": Value,
    "insert": Insert,
    "content": Content,
    "messages": Items[dict[str, Any]] | SkipJsonSchema[str],
    "edits": Items[_EitherEdit],
}
_TITLES = {"Record": "Snapshot", "Problem": "Damage"}
_METAS: dict[Use, Any] = {"query": MetaText, "body": Meta, "answer": dict[str, Any]}


def schema_of(field: declarations.Field, use: Use) -> Any:
    wire, schema = field.wire, _plain_schema(field, use)
    if wire.limit and field.type is int:
        schema = Annotated[schema, Field(json_schema_extra={"maximum": wire.limit.most})]
    elif wire.limit and field.type is not str:
        schema = Annotated[schema, at_most(wire.limit)]
    if field.is_optional:
        schema = Union[schema, None]  # noqa: UP007
    return Annotated[schema, Field(description=wire.help)] if wire.help else schema


def _plain_schema(field: declarations.Field, use: Use) -> Any:
    kind: Any = field.type
    container, arguments = get_origin(kind), get_args(kind)
    if field.wire.form in _FORMS:
        return _FORMS[field.wire.form]
    if field.wire.form == "meta":
        return _METAS[use]
    if is_record(kind):
        return record_schema(kind, use)
    if container in (list, tuple, Sequence, dict, Mapping):
        wrap: Any = ByName if container in (dict, Mapping) else Items
        return wrap[schema_of(describe(arguments[wrap is ByName]), use)]
    if container is Literal and len(arguments) > 1:
        return one_of(*arguments)
    if kind is bytes:
        return Annotated[_Bytes, _BY_FORM]
    return Count if kind is int and use != "answer" else kind


def flattened(owner: Any, use: Use) -> Iterator[declarations.Field]:
    """The fields that travel, with those of its flat fields in their place."""
    for field in fields_of(owner):
        if field.wire.form == "flat":
            yield from flattened(field.type, use)
        elif field.wire.form == "note":
            yield from (describe(str | None, name, None) for name in ("author", "message"))
            meta: Any = Annotated[str, declarations.Wire("meta")]
            yield describe(meta, "meta", None)._replace(is_optional=use != "answer")
        elif field.attribute not in LOCAL_FIELDS:
            yield field


def object_schema(
    name: str, fields: Iterable[declarations.Field], use: Use, about: str | None = None
) -> Any:
    if use == "query":
        parameters: Any = {}
        for field in fields:
            default = ... if field.default is REQUIRED else field.default
            parameters[field.wire.name] = schema_of(field, use), default
            if synonym := field.wire.synonym:
                other = Field(None, description=f"Another name for `{field.wire.name}`.")
                parameters[synonym] = str | None, other
        return create_model(name, __base__=Query, **parameters)
    members = {}
    for field in fields:
        schema, is_required = schema_of(field, use), use == "answer" or field.default is REQUIRED
        members[field.wire.name] = schema if is_required else NotRequired[schema]
    made = cast("Any", TypedDict)(name, members)
    made.__doc__ = about
    return made if use == "answer" else with_config(_STRICT)(made)


@cache
def record_schema(kind: Any, use: Use = "answer") -> Any:
    """That of a named tuple or a dataclass."""
    plain = get_origin(kind) or kind
    names = (_TITLES.get(k.__name__, k.__name__.strip("_")) for k in (*get_args(kind), plain))
    about = None if plain.__doc__.startswith(plain.__name__ + "(") else plain.__doc__
    return object_schema("".join(names), flattened(kind, use), use, about)


Snapshot = record_schema(Record)

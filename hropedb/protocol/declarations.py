"""How a call of the `Service`, and each value in it, is declared for HTTP.

A method of the `Service` that has a `@route` needs no other code on either side of the wire: the
client's request, the server's route, its OpenAPI entry and its access check all follow from the
signature. A parameter, or a field of a named tuple or dataclass, travels under its own name, with
these exceptions:

- `time_us`, and any other name that ends in `_us`, is an RFC 3339 time called `time`;
- the fields of a `Note` stand among those of its owner;
- `Annotated[..., Wire(...)]` says anything else.
"""

import inspect
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from hropedb.limits import Limit
from hropedb.storage.records import Note

F = TypeVar("F", bound=Callable[..., Any])

Right: TypeAlias = Literal["read", "write", "admin"]

Form: TypeAlias = Literal[
    "",  # that of the type
    "doc",  # a document's name, to which the caller must have the route's right
    "prefix",  # the start of documents' names, which a token's own prefix must narrow
    "flat",  # a named tuple whose fields stand among those of its owner
    "time",
    "note",
    "meta",  # a JSON object, kept as text
    "value",  # text, bytes or token ids
    "insert",  # a value, or a span
    "content",  # an insert, or an attachment that follows the JSON
    "edits",
    "messages",  # a list of a chat's messages, kept as their lines
]

REQUIRED = inspect.Parameter.empty


class Wire(NamedTuple):
    """What a type alone does not say about how a value travels."""

    form: Form = ""
    name: str = ""
    help: str = ""
    limit: Limit | None = None
    """On a number, or on the length of a list."""
    synonym: str = ""
    """A second name, in a URL's query."""
    type: Any = None
    """The type to send the value as, if that has names which the value's own lacks."""


class Field(NamedTuple):
    """A parameter of a call, or a field of a named tuple or dataclass."""

    attribute: str
    type: Any
    """With no `Annotated`, and no `| None`."""
    is_optional: bool
    default: Any
    wire: Wire


class Route(NamedTuple):
    """With `{doc}` in the path, the parameter `doc` or the document of the parameter `at` ends it.

    The other arguments go in the query of a GET, and else in a JSON body.
    """

    call: Callable[..., Any]
    method: str
    path: str
    right: Right = "read"
    answer: str = ""
    """The key under which to send a result that is no object."""
    etag: Callable[[Any], str | None] | None = None
    """Gives the ETag of a result."""
    in_query: bool = False
    """Puts the arguments of a POST in the query."""
    is_slow: bool = False
    """It may take seconds, and must not hold up quick reads."""
    is_upkeep: bool = False
    """It may take hours, and the client does not try it again."""

    @property
    def has_body(self) -> bool:
        return self.method != "GET" and not self.in_query


ROUTES: dict[str, list[Route]] = {}
"""By the name of the call. The client uses the first route of each."""


def route(method: str, path: str, right: Right = "read", **more: Any) -> Callable[[F], F]:
    """`more` are the other fields of a `Route`."""

    def declare(call: F) -> F:
        ROUTES.setdefault(call.__name__, []).insert(0, Route(call, method, path, right, **more))
        return call

    return declare


def describe(annotation: Any, attribute: str = "", default: Any = REQUIRED) -> Field:
    """Takes `Annotated` and `| None` off a type, in either order."""
    wire, is_optional = Wire(), False
    while True:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            annotation, wire = arguments[0], arguments[-1]
        elif origin in (Union, UnionType) and NoneType in arguments:
            others = tuple(each for each in arguments if each is not NoneType)
            annotation, is_optional = Union[others], True  # noqa: UP007
        else:
            break
    if attribute.endswith("_us"):
        wire = wire._replace(form="time", name=attribute.removesuffix("_us"))
    elif annotation is Note:
        wire = wire._replace(form="note")
    named = wire._replace(name=wire.name or attribute)
    return Field(attribute, wire.type or annotation, is_optional, default, named)


@cache
def fields_of(owner: Any) -> tuple[Field, ...]:
    """Those of a call, a named tuple or a dataclass. `Page[Ref]` has a list of `Ref`."""
    plain = get_origin(owner) or owner
    hints = get_type_hints(plain, include_extras=True)
    if arguments := get_args(owner):
        hints = {n: h[arguments] if get_args(h) and _is_generic(h) else h for n, h in hints.items()}
    parameters = inspect.signature(plain).parameters
    return tuple(describe(hints[n], n, p.default) for n, p in parameters.items() if n != "self")


def _is_generic(annotation: Any) -> bool:
    return bool(getattr(annotation, "__parameters__", ()))


def result_of(call: Callable[..., Any]) -> Field:
    return describe(get_type_hints(call, include_extras=True)["return"])


def is_record(annotation: Any) -> bool:
    """Whether it is a named tuple or a dataclass."""
    plain = get_origin(annotation) or annotation
    return hasattr(plain, "_fields") or hasattr(plain, "__dataclass_fields__")

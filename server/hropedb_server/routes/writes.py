"""Every write is an operation, or a batch of them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal, Union

from pydantic import Field, TypeAdapter
from starlette.responses import Response
from typing_extensions import TypedDict

from hropedb import limits
from hropedb.errors import AlreadyExistsError, ConflictError, InvalidInputError, NotFoundError
from hropedb.protocol import codec, wire
from hropedb.protocol import operations as ops
from hropedb.protocol.checks import looks_like_id
from hropedb.protocol.codec import decode_operation
from hropedb.protocol.declarations import Right, describe
from hropedb.protocol.validation import parse_json, validate
from hropedb.protocol.wire import Attachment
from hropedb.rope.content import Kind, mixed_kinds
from hropedb.storage.records import Record
from hropedb.versioning.commit import check_operations, kind_of_whole, note_kind
from hropedb_server.http import schemas
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Routes
from hropedb_server.http.uploads import MEDIA_TYPES, Pieces, Uploads, raw_body
from hropedb_server.problems import with_status

routes = Routes("Writes")

_KEY = {"Idempotency-Key": "A repeat within 24 hours gets the first result. Percent-decoded."}
CONDITIONS = _KEY | {"If-Match": "The head that the writer last saw. 412 if the branch has moved."}
_RAW: dict[str, Any] = {
    "takes": list(MEDIA_TYPES.values()),
    "answers": schemas.Snapshot,
    "statuses": (200, 201),
    "headers": CONDITIONS | {"If-None-Match": "With *, the document must be new."},
}
_write = partial(routes.add, right="write", answers=schemas.Snapshot, headers=CONDITIONS)
_remove = partial(routes.add, "DELETE", right="write", statuses=(204,), headers=CONDITIONS)


def _in_batch(kind: type[ops.Operation]) -> Any:
    tag: Any = Literal[kind.wire_name]
    fields = [*schemas.flattened(kind, "body"), describe(tag, "op")]
    return schemas.object_schema(f"{kind.__name__}Operation", fields, "body", kind.__doc__)


_AnyOperation: Any = Annotated[
    Union[*map(_in_batch, ops.OPERATIONS.values())], Field(discriminator="op")
]


class Batch(schemas.Body):
    operations: Annotated[
        schemas.Items[_AnyOperation], schemas.at_most(limits.OPERATIONS_PER_COMMIT)
    ]


_BATCH = TypeAdapter(Batch)


class OnBranch(schemas.Query):
    branch: str = "main"


class PutQuery(OnBranch, schemas.NotedQuery):
    kind: Kind | None = Field(None, description="Of a new document, whatever the Content-Type.")


class RefQuery(schemas.NotedQuery):
    name: str


class DeleteQuery(schemas.NotedQuery):
    purge: bool = Field(False, description="With no undo, and for gc to erase. Needs admin rights.")


class Results(TypedDict):
    snapshots: list[schemas.Snapshot | None]


def expected_head(call: Call) -> str | None:
    etag = call.headers.get("if-match", "*")
    if etag == "*":
        return None
    if not looks_like_id(head := etag.removeprefix("W/").strip('"')):
        raise with_status(ConflictError("If-Match is not one snapshot's id"), 412)
    return head


def operation(call: Call, name: str, fields: Mapping[str, Any]) -> ops.Operation:
    return decode_operation({"op": name, "doc": call.doc, "expect": expected_head(call), **fields})


async def commit_conditionally(
    call: Call, operations: Sequence[ops.Operation]
) -> list[Record | None]:
    """A failed If-Match is 412, not just a conflict."""
    try:
        return await call.commit(operations)
    except ConflictError as error:
        is_stale = operations[0].expect is not None and operations[0].expect in str(error)
        raise (with_status(error, 412) if is_stale else error) from None


async def commit(call: Call, operations: Sequence[ops.Operation], status: int = 200) -> Response:
    """Answers with the last operation's snapshot."""
    record = (await commit_conditionally(call, operations))[-1]
    if record is None:
        return call.reply(None)
    is_new = not record.parents and isinstance(operations[-1], ops.Write | ops.Append)
    return call.reply(codec.encode(record), 201 if is_new else status, record.id)


async def perform(call: Call, name: str, fields: Mapping[str, Any], status: int = 200) -> Response:
    op = await call.compute(lambda: operation(call, name, fields))
    if _attachment_field(op):
        raise _not_attached()
    return await commit(call, [op], status)


async def _receive(call: Call, name: str, query: PutQuery) -> Response:
    must_exist, must_be_new = (call.headers.get(h) == "*" for h in ("if-match", "if-none-match"))
    fields = vars(query) | {"content": "", "create": not must_exist, "fresh": must_be_new}
    op: Any = operation(call, "write" if must_be_new else name, fields)
    check_operations([op])
    async with Uploads(call) as uploads:
        given, chunks = raw_body(call)
        op.content = await uploads.receive(chunks, op.doc, given, op.kind)
        try:
            return await commit(call, [op])
        except (AlreadyExistsError, NotFoundError) as error:
            is_condition = must_exist or isinstance(error, AlreadyExistsError)
            raise (with_status(error, 412) if is_condition else error) from None


@routes.add("PUT", "/v1/docs/{doc}", "write", **_RAW)
async def put(call: Call, query: PutQuery) -> Response:
    """Create a document or replace a branch's content, from the raw body, streamed.

    text/* and JSON are text, application/x-token-ids is tokens, and anything else is bytes.
    """
    return await _receive(call, "write", query)


def _add_route(name: str, path: str, kind: type[ops.Operation], about: str, **fixed: Any) -> None:
    """Gives an operation a route, whose body has its own fields but the `fixed` ones."""
    status = 201 if kind is ops.Fork else 204 if kind is ops.SetAttrs else 200
    elsewhere = {"doc", "branch", "expect", *fixed}
    fields = [f for f in schemas.flattened(kind, "body") if f.attribute not in elsewhere]

    async def write(call: Call, query: OnBranch, body: Any) -> Response:
        return await perform(call, kind.wire_name, {**vars(query), **body, **fixed}, status)

    write.__name__, write.__doc__ = name, about
    write.__annotations__["body"] = schemas.object_schema(
        f"{name}_body".title().replace("_", ""), fields, "body"
    )
    answers = None if status == 204 else schemas.Snapshot
    right: Right = "read" if kind is ops.MoveLabel else "write"  # a token may have that right alone
    _write("POST", path, right=right, statuses=(status,), answers=answers)(write)


_add_route("edit", "/v1/edits/{doc}", ops.Patch, "Apply edits, as one snapshot.")
_add_route("replace", "/v1/replacements/{doc}", ops.Replace, "Replace the one occurrence of `old`.")
_add_route(
    "merge", "/v1/merges/{doc}", ops.Merge, "Merge by line. A conflict's problem has `regions`."
)
_add_route("revert", "/v1/reverts/{doc}", ops.Revert, "Undo one snapshot, and keep later ones.")
_add_route("commit_tree", "/v1/trees/{doc}", ops.CommitTree, "Commit files to a tree, or make it.")
_add_route("merge_tree", "/v1/tree-merges/{doc}", ops.MergeTree, "Merge a tree, file by file.")
_add_route("reset", "/v1/resets/{doc}", ops.Reset, "Move a branch.")
_add_route(
    "fork", "/v1/branches/{doc}", ops.Fork, "Make a branch, at `at` or the head.", is_tag=False
)
_add_route("tag", "/v1/tags/{doc}", ops.Fork, "Make a tag, at `at` or the head.", is_tag=True)
_add_route(
    "label", "/v1/labels/{doc}", ops.MoveLabel, "Make or move a label. If-Match is its snapshot."
)
_add_route("set_attrs", "/v1/attrs/{doc}", ops.SetAttrs, "Set some attributes. A null removes one.")


@routes.add("POST", "/v1/batch", "read", takes=Batch, answers=Results, headers=_KEY)
async def batch(call: Call) -> Response:
    """Apply operations in order, all or nothing.

    Each needs write rights to its document, but a check only read rights.
    """
    if "if-match" in call.headers:
        raise InvalidInputError("a batch takes no If-Match: give its operations `expect`")
    if call.media_type != wire.PIECES:
        operations = await call.data(_decode_batch)
        if await call.compute(lambda: any(map(_attachment_field, operations))):
            raise _not_attached()
        records = await call.commit(operations)
    else:
        pieces = Pieces(call)
        head = await pieces.head()
        operations = await call.compute(lambda: _decode_batch(parse_json(head)))
        await call.compute(lambda: call.service.admit(operations, None))
        async with Uploads(call) as uploads:
            await _receive_attachments(operations, pieces, uploads)
            records = await call.commit(operations)
    return await call.compute(
        lambda: call.reply({"snapshots": [r and codec.encode(r) for r in records]})
    )


def _decode_batch(data: object) -> list[ops.Operation]:
    given: Any = validate(_BATCH, data, "the body")
    return list(map(decode_operation, given["operations"]))


def _attachment_field(op: ops.Operation) -> str | None:
    return next((n for n in op.content_fields if isinstance(getattr(op, n), Attachment)), None)


def _not_attached() -> InvalidInputError:
    return InvalidInputError(f"only a batch of the type {wire.PIECES} has attachments")


async def _receive_attachments(
    operations: Sequence[ops.Operation], pieces: Pieces, uploads: Uploads
) -> None:
    made: dict[str, Kind] = {}
    for op in operations:
        if field := _attachment_field(op):
            given, asked = getattr(op, field), getattr(op, "kind", None)
            kinds = given.given, asked, made.get(op.doc)
            received = await uploads.receive(pieces.content(), op.doc, *kinds)
            if given.kind not in (None, kind := kind_of_whole(received)):
                raise mixed_kinds(given.kind, kind)
            setattr(op, field, received)
        note_kind(op, made)


@routes.add("POST", "/v1/appends/{doc}", "write", **_RAW)
async def append(call: Call, query: PutQuery) -> Response:
    """Create a document or add to a branch's end, from the raw body, streamed."""
    return await _receive(call, "append", query)


class BranchRemoval(schemas.NotedQuery):
    name: str | None = None
    branch: str | None = Field(None, description="Another name for `name`.")


@_remove("/v1/branches/{doc}")
async def delete_branch(call: Call, query: BranchRemoval) -> Response:
    """Delete a branch. A document goes with its last branch or tag."""
    if (query.name is None) == (query.branch is None):
        raise InvalidInputError("give the branch's `name`")
    return await perform(call, "remove", vars(query) | {"branch": query.name or query.branch or ""})


@_remove("/v1/tags/{doc}")
async def delete_tag(call: Call, query: RefQuery) -> Response:
    """Delete a tag."""
    return await perform(call, "remove", vars(query) | {"branch": query.name, "is_tag": True})


class RestoreQuery(OnBranch, schemas.NotedQuery):
    pass


@_write("POST", "/v1/restores/{doc}")
async def restore(call: Call, query: RestoreQuery) -> Response:
    """Bring back a deleted branch or tag, and with it a deleted document."""
    return await perform(call, "restore", vars(query))


@_remove("/v1/docs/{doc}")
async def delete_document(call: Call, query: DeleteQuery) -> Response:
    """Delete every branch and tag of a document."""
    return await perform(call, "delete", vars(query))

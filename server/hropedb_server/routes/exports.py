"""The exporter. Its tokenizer is the operator's: a caller names no file, model hub or engine."""

import json
from collections.abc import Iterable, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Annotated, Any, NotRequired

from starlette.responses import Response
from typing_extensions import TypedDict

from hropedb import export, limits
from hropedb.export.branches import select_branches
from hropedb.export.formats import Export, Format
from hropedb.export.prompt import PromptSet
from hropedb_server.http import schemas
from hropedb_server.http.call import Call
from hropedb_server.http.routing import Routes
from hropedb_server.routes.plans import PlanOptions

routes = Routes("Exports")


class FileOptions(schemas.Body):
    format: NotRequired[Format]
    model: NotRequired[str | None]
    params: NotRequired[dict[str, Any]]
    min_cache_tokens: NotRequired[schemas.Count]
    breakpoints: NotRequired[bool]
    cache_ttl: NotRequired[str]


class RetrievalRequest(schemas.Body):
    id: NotRequired[str | int]
    chunks: Annotated[schemas.Items[str | int], schemas.at_most(limits.CHUNKS_PER_REQUEST)]
    question: NotRequired[str]


class ExportRequest(FileOptions, PlanOptions):
    """`chunks` maps each id to its text. Without it, an id is the name of a stored document."""

    requests: Annotated[
        schemas.Items[RetrievalRequest], schemas.at_most(limits.REQUESTS_PER_HTTP_PLAN)
    ]
    chunks: NotRequired[schemas.ByName[str] | None]
    snapshots: NotRequired[schemas.ByName[str]]
    system: NotRequired[str | None]
    template: NotRequired[str]
    chunk_template: NotRequired[str | None]
    ranking: NotRequired[bool | str]


class BranchExportRequest(FileOptions):
    """The branches of `docs`, or else of all under `prefix`; only those named in `branches`."""

    docs: NotRequired[Annotated[schemas.Items[str], schemas.at_most(limits.REQUESTS_PER_HTTP_PLAN)]]
    prefix: NotRequired[str]
    branches: NotRequired[schemas.Items[str]]


class Exported(TypedDict):
    """Each file is the list of its lines."""

    files: list[list[dict[str, Any]]]
    manifest: dict[str, Any]


@routes.add("POST", "/v1/exports", "read", answers=Exported, is_slow=True)
def export_requests(call: Call, body: ExportRequest) -> Response:
    """Lay retrieval requests out as prompts, in serving order."""
    format = _file_format(body)
    template = export.Template(
        body.get("template", export.Template.message),
        body.get("chunk_template"),
        body.get("ranking", False),
    )
    requests: list[Mapping[str, Any]]
    requests = [each | {"chunks": list(map(str, each["chunks"]))} for each in body["requests"]]
    ids = dict.fromkeys(id for request in requests for id in request["chunks"])
    chunks, snapshots = body.get("chunks"), body.get("snapshots", {})
    if chunks is None:
        stored = {id: call.db.checkout(id, snapshots.get(id, "main")) for id in ids}
        snapshots = {id: snapshot.id for id, snapshot in stored.items()}
        lengths = {id: snapshot.length for id, snapshot in stored.items()}
    else:
        lengths = {id: len(chunks.get(id, "")) for id in ids}

    around_chunk = len(template.chunk or "")
    around_chunks = len(f"{body.get('system')}{template.message}{template.ranking}")
    _check_size(
        format,
        (
            around_chunks
            + len(request.get("question", ""))
            + sum(around_chunk + lengths[id] for id in request["chunks"])
            for request in requests
        ),
    )
    given: Mapping[str, Any] = body
    prompts = export.prompts(
        requests,
        call.db if chunks is None else chunks,
        tokenizer=call.worker.tokenizer,
        system=body.get("system"),
        template=template,
        snapshots=snapshots,
        **{name: given[name] for name in PlanOptions.__annotations__ if name in given},
    )
    return _reply(call, prompts, format)


@routes.add("POST", "/v1/branch-exports", "read", answers=Exported, is_slow=True)
def export_branches(call: Call, body: BranchExportRequest) -> Response:
    """Stored branches as prompts, depth first, with a manifest of their shared prefixes."""
    format = _file_format(body)
    selection = body.get("docs", []), body.get("prefix", ""), body.get("branches", [])
    branches = select_branches(call.db, *selection)
    limits.REQUESTS_PER_HTTP_PLAN.check(len(branches))
    _check_size(format, (branch.head.length for branch in branches))
    return _reply(call, export.branch_prompts(branches, tokenizer=call.worker.tokenizer), format)


def _file_format(body: FileOptions) -> export.FileFormat:
    given: Mapping[str, Any] = body
    options = {name: given[name] for name in FileOptions.__annotations__ if name in given}
    return export.FileFormat(options.pop("format", "tokens"), **options)


def _check_size(format: export.FileFormat, lengths: Iterable[int]) -> None:
    """Before anything is read or built: a small body can ask for one chunk a great many times."""
    on_every_line = len(repr(format))
    limits.HTTP_EXPORT_CHARACTERS.check(sum(on_every_line + length for length in lengths))


def _reply(call: Call, prompts: PromptSet, format: export.FileFormat) -> Response:
    """The lines are JSON already, and far smaller so than as objects."""
    made = Export(prompts, format)
    parts = groupby(made.lines(), key=itemgetter(0))
    files = b",".join(b"[%b]" % b",".join(line for _, line in lines) for _, lines in parts)
    content = b'{"files":[%b],"manifest":%b}' % (files, json.dumps(made.manifest()).encode())
    if "msgpack" in call.headers.get("accept", ""):
        return call.reply(json.loads(content))
    return Response(content, media_type="application/json")

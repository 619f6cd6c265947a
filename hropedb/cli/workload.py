"""The options that `plan`, `export` and `run` share, and the loading of their files."""

import warnings
from typing import TYPE_CHECKING, Annotated

import typer

from hropedb.cli.output import warn
from hropedb.errors import InvalidInputError

if TYPE_CHECKING:
    from hropedb.workload import Chunk, Request

RequestsArgument = Annotated[
    str,
    typer.Argument(
        metavar="REQUESTS",
        help="JSON Lines, JSON, a TREC run, CSV or TSV; gzip too. - is standard input.",
    ),
]
ChunksOption = Annotated[
    str | None,
    typer.Option("--chunks", metavar="FILE", help="Each chunk's id, and its text or tokens."),
]
FromStoreOption = Annotated[
    bool, typer.Option("--from-store", help="Chunk ids name documents in the store.")
]
TopOption = Annotated[
    int | None, typer.Option("-k", min=1, help="Keep each request's k most relevant chunks.")
]
LimitOption = Annotated[
    int | None, typer.Option("--limit", min=1, help="Take only this many requests, the first.")
]
MethodOption = Annotated[
    str,
    typer.Option(
        "--method", help="auto, input, frequency, hitting-set, greedy, interval, anneal or exact."
    ),
]
PinOption = Annotated[
    int, typer.Option("--pin", min=0, help="Keep this many top chunks in relevance order.")
]
PinAtOption = Annotated[str, typer.Option("--pin-at", help="Where pinned chunks go: end or start.")]
WindowOption = Annotated[
    int | None, typer.Option("--window", min=1, help="Plan online, this many arrivals at a time.")
]
SeedOption = Annotated[int, typer.Option("--seed", min=0, help="Seeds the annealing.")]


def load(
    requests_path: str, chunks_path: str | None, k: int | None, limit: int | None = None
) -> tuple[list["Request"], dict[str, "Chunk"] | None]:
    """Reads the requests and, if there is a file of them, the chunks that they name."""
    from hropedb.workload import read_chunks, read_requests, require_chunks

    if requests_path == chunks_path == "-":
        raise InvalidInputError("the requests and the chunks can't both come from standard input")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: warn(str(message))
        requests = read_requests(requests_path, k)[:limit]
        if not requests:
            warn("the log has no requests")
        if chunks_path is None:
            return requests, None
        chunks = read_chunks(chunks_path, {c for request in requests for c in request.chunks})
    require_chunks(requests, chunks, "standard input" if chunks_path == "-" else chunks_path)
    return requests, chunks

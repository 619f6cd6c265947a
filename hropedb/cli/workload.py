"""The options that `plan`, `export` and `run` share, and the loading of their files."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from hropedb.cli.output import warn
from hropedb.cli.parameters import WholeNumber, gathered
from hropedb.errors import InvalidInputError

if TYPE_CHECKING:
    from hropedb.workload import Chunk, Request


class Workload(NamedTuple):
    requests: str
    chunks: str | None
    k: int | None
    limit: int | None

    def load(self) -> tuple[list["Request"], dict[str, "Chunk"] | None]:
        """Reads the requests and, if there is a file of them, the chunks that they name."""
        from hropedb.workload import read_chunks, read_requests, require_chunks

        if self.requests == self.chunks == "-":
            raise InvalidInputError(
                "the requests and the chunks can't both come from standard input"
            )
        requests = read_requests(self.requests, self.k)[: self.limit]
        if not requests:
            warn("the log has no requests")
        if self.chunks is None:
            return requests, None
        chunks = read_chunks(self.chunks, {c for request in requests for c in request.chunks})
        require_chunks(requests, chunks, "standard input" if self.chunks == "-" else self.chunks)
        return requests, chunks


class Planning(NamedTuple):
    """The options of `hropedb.plan`."""

    method: str
    pin: int
    pin_at: str
    window: int | None
    seed: int


workload_options = gathered(
    "workload",
    Workload,
    click.argument(
        "requests", help="JSON Lines, JSON, a TREC run, CSV or TSV; gzip too. - is standard input."
    ),
    click.option("--chunks", metavar="FILE", help="Each chunk's id, and its text or tokens."),
    click.option("-k", type=WholeNumber(1), help="Keep each request's k most relevant chunks."),
    click.option("--limit", type=WholeNumber(1), help="Take only this many requests, the first."),
)
planning_options = gathered(
    "planning",
    Planning,
    click.option(
        "--method",
        default="auto",
        help="auto, input, frequency, hitting-set, greedy, interval, anneal or exact.",
    ),
    click.option(
        "--pin",
        type=WholeNumber(0),
        default=0,
        help="Keep this many top chunks in relevance order.",
    ),
    click.option(
        "--pin-at",
        type=click.Choice(["end", "start"]),
        default="end",
        help="Where pinned chunks go.",
    ),
    click.option(
        "--window", type=WholeNumber(1), help="Plan online, this many arrivals at a time."
    ),
    click.option("--seed", type=WholeNumber(0), default=0, help="Seeds the annealing."),
)


def check_targets(targets: Iterable[Path | None], sources: Iterable[str | None]) -> None:
    """Before any work is done, refuses to write over an input, or into no folder."""
    taken = {Path(source): "is an input" for source in sources if source and source != "-"}
    for target in filter(None, targets):
        for other, why in taken.items():
            if _same_file(target, other):
                raise InvalidInputError(f"{target} {why}, and would be overwritten")
        if not target.parent.is_dir():
            raise InvalidInputError(f"{target}: there is no folder {target.parent}")
        taken[target] = "is named twice"


def _same_file(a: Path, b: Path) -> bool:
    if a.exists() and b.exists():
        return a.is_file() and a.samefile(b)
    return a.resolve() == b.resolve()

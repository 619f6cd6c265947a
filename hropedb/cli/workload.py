"""The options that `plan`, `export` and `run` share, and the loading of their files."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from hropedb.cli.connection import open_store
from hropedb.cli.output import counted, printable, warn
from hropedb.cli.parameters import WholeNumber, encoding_name, encoding_option, gathered
from hropedb.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from hropedb.workload import Chunk, ReadOptions, Request
    from hropedb.workload.options import Quoting

_REQUEST_ROLES = ("request", "question", "chunk", "rank", "score")
_CHUNK_ROLES = ("id", "text", "tokens")


class Loaded(NamedTuple):
    """`chunks` are those of the chunks' file, and those whose text came with a request."""

    requests: list["Request"]
    chunks: dict[str, "Chunk"]

    @property
    def missing(self) -> list[str]:
        """The ids that the requests name and `chunks` lacks."""
        named = dict.fromkeys(id for request in self.requests for id in request.chunks)
        return [id for id in named if id not in self.chunks]

    def with_stored(self) -> "Loaded":
        """Takes the missing chunks from the documents of those names in the store."""
        from hropedb.export.chunks import ChunkReader
        from hropedb.workload import Chunk, require_chunks

        chunks = dict(self.chunks)
        with open_store() as db:
            reader = ChunkReader(db)
            for id in self.missing:
                with suppress(NotFoundError):
                    chunks[id] = Chunk(id, reader[id].text, None)
        require_chunks(self.requests, chunks, "the store")
        return Loaded(self.requests, chunks)


class Workload(NamedTuple):
    requests: str
    chunks: str | None
    k: int | None
    limit: int | None
    column: Sequence[tuple[str, str]]
    where: Sequence[tuple[str, str]]
    quoting: "Quoting | None"
    encoding: str | None
    chunks_encoding: str | None

    def load(self) -> tuple[list["Request"], dict[str, "Chunk"] | None]:
        """The requests, and every chunk that they name, or None if all are in the store."""
        loaded = self.read()
        if loaded.chunks and (missing := loaded.missing):
            try:
                return loaded.with_stored()
            except NotFoundError as error:
                cause = f"chunk {missing[0]!r:.200} came with no text, and {error}"
                raise NotFoundError(f"{cause}; to read chunks from a file, give --chunks") from None
        return loaded.requests, loaded.chunks if loaded.chunks or self.chunks else None

    def read(self, from_store: bool = False) -> Loaded:
        """Reads the files. The chunks' file, or the store, outranks text given with a request."""
        from hropedb.workload import read_corpus, read_log, require_chunks

        for_requests, for_chunks = self._options()
        log = read_log(self.requests, self.k, for_requests, bool(self.chunks) or from_store)
        requests, descriptions = log.requests[: self.limit], [log.description]
        if not requests:
            warn("the log has no requests")
        wanted = {id for request in requests for id in request.chunks}
        chunks = {id: chunk for id, chunk in log.chunks.items() if id in wanted}
        counts = f"{counted(len(requests), 'request')} of {counted(len(wanted), 'distinct chunk')}"
        summary = f"{_name(self.requests)} ({log.description}): {counts}"
        if self.chunks is not None:
            filed, description = read_corpus(self.chunks, wanted, for_chunks, log.chunk_column)
            descriptions.append(description)
            summary += f"; {_name(self.chunks)} ({description}): {counted(len(filed), 'chunk')}"
            chunks = _merged(chunks, filed)
            require_chunks(requests, chunks, _name(self.chunks))
        if self.quoting and all(each.startswith(("JSON", "Parquet")) for each in descriptions):
            raise InvalidInputError("--quoting is for CSV and TSV files, and none was given")
        if sys.stderr.isatty():
            print(printable(f"Read {summary}"), file=sys.stderr)
        return Loaded(requests, {}).with_stored() if from_store else Loaded(requests, chunks)

    def _options(self) -> tuple["ReadOptions", "ReadOptions"]:
        """Those for the requests' file, and those for the chunks'."""
        from hropedb.workload import ReadOptions

        if self.requests == self.chunks == "-":
            raise InvalidInputError(
                "the requests and the chunks can't both come from standard input"
            )
        columns = {role: tuple(filter(None, names.split("+"))) for role, names in self.column}
        if len(columns) < len(self.column) or len(dict(self.where)) < len(self.where):
            raise InvalidInputError("give each role of --column, and each name of --where, once")
        for role, names in columns.items():
            if role not in (*_REQUEST_ROLES, *_CHUNK_ROLES):
                roles = ", ".join((*_REQUEST_ROLES, *_CHUNK_ROLES))
                raise InvalidInputError(f"--column has no role {role!r}, only {roles}")
            if not names if role in ("request", "chunk", "id") else len(names) > 1:
                raise InvalidInputError(f"--column {role} can't have {counted(len(names), 'name')}")
        if not self.chunks and (self.chunks_encoding or columns.keys() & {"id", "tokens"}):
            raise InvalidInputError("--chunks-encoding, --column id and tokens are for --chunks")
        own = {r: columns.pop(r) for r in _CHUNK_ROLES if r in columns and self.chunks}
        return (
            ReadOptions(self.encoding, columns, dict(self.where), self.quoting),
            ReadOptions(self.chunks_encoding or self.encoding, own, {}, self.quoting),
        )


def _name(path: str) -> str:
    return "standard input" if path == "-" else path


def _merged(inline: dict[str, "Chunk"], filed: dict[str, "Chunk"]) -> dict[str, "Chunk"]:
    """The file's chunks, with the inline text of any that it lacks or only counts."""
    both = [id for id in filed if id in inline]
    if differing := [id for id in both if filed[id].text not in (None, inline[id].text)]:
        others = f"{counted(len(differing), 'chunk')}, such as {differing[0]!r:.60}"
        warn(f"the requests have another text for {others}; that of --chunks is used")
    counted_only = (id for id in both if filed[id].text is None)
    return inline | filed | {id: filed[id]._replace(text=inline[id].text) for id in counted_only}


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f"{text!r} has no name and = before its value")
    return name, value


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
        "requests", help="JSON Lines, JSON, a TREC run, CSV, TSV or Parquet. - is standard input."
    ),
    click.option("--chunks", metavar="FILE", help="Each chunk's id, and its text or tokens."),
    click.option("-k", type=WholeNumber(1), help="Keep each request's k most relevant chunks."),
    click.option("--limit", type=WholeNumber(1), help="Take only this many requests, the first."),
    click.option(
        "--column",
        type=_assignment,
        multiple=True,
        metavar="ROLE=NAME",
        help=f"Choose the column for {', '.join(_REQUEST_ROLES)}, text, or a chunk file's id or "
        "tokens. A+B joins two into an id. Repeatable.",
    ),
    click.option(
        "--where",
        type=_assignment,
        multiple=True,
        metavar="NAME=VALUE",
        help="Read only the records with this value, such as tag=bm25. Repeatable.",
    ),
    click.option(
        "--quoting",
        type=click.Choice(["none", "csv"]),
        help="Whether a table's quotation marks are text, or enclose cells.",
    ),
    encoding_option,
    click.option(
        "--chunks-encoding", type=encoding_name, metavar="NAME", help="That of --chunks alone."
    ),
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


def write_output(path: Path, pieces: Iterable[str]) -> None:
    """Writes UTF-8 to a file, whole or not at all, or to standard output for `-`."""
    from hropedb.export.files import replacing

    encoded = (piece.encode(errors="replace") for piece in pieces)
    if str(path) == "-":
        sys.stdout.buffer.writelines(encoded)
        return
    with replacing(path) as file:
        file.writelines(encoded)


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

"""What `export`, `run` and `warm` share: their options, and reading their inputs."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from hropedb.cli import options
from hropedb.cli.connection import open_store
from hropedb.cli.output import warn
from hropedb.cli.parameters import WholeNumber, flag, gathered
from hropedb.cli.workload import Planning, Workload
from hropedb.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from hropedb.export import BranchPrompts, Engine, Prompts, Tokenizer


class Wording(NamedTuple):
    system: str | None
    system_file: str | None
    template: str
    chunk_template: str | None
    ranking: bool

    def system_text(self, encoding: str | None = None) -> str | None:
        if self.system_file is None:
            return self.system
        if self.system is not None:
            raise InvalidInputError("give --system or --system-file, not both")
        from hropedb.workload.source import Source

        lines = Source(self.system_file, encoding)
        return "\n".join(line.rstrip("\r\n") for line in lines).rstrip()


class Selection(NamedTuple):
    docs: Sequence[str]
    prefix: str
    branch: Sequence[str]


wording = gathered(
    "wording",
    Wording,
    click.option("--system", help="The system message."),
    click.option("--system-file", metavar="FILE", help="A file that holds the system message."),
    click.option(
        "--template",
        default="{chunks}{question}",
        help="The user message, with {chunks} and {question}.",
    ),
    click.option("--chunk-template", help="One chunk: {text}, and perhaps {number}."),
    flag("--ranking", help="Restate the relevance order after the chunks."),
)
selection = gathered(
    "selection",
    Selection,
    click.argument(
        "docs",
        nargs=-1,
        metavar="[DOC]...",
        help="Documents; without any, all that --prefix selects.",
    ),
    options.prefix_option,
    click.option("--branch", multiple=True, help="Only the branches of this name. Repeatable."),
)
tokenizer = click.option("--tokenizer", metavar="NAME", help="A model on the hub, or a folder.")
model = click.option("--model", metavar="NAME", help="The model to ask for.")
snapshots = click.option(
    "--snapshots",
    type=Path,
    metavar="MANIFEST",
    help="Read the versions of documents that a manifest lists.",
)
max_tokens = click.option("--max-tokens", type=WholeNumber(1), help="The longest answer.")
params = click.option(
    "--params", default="{}", metavar="JSON", help="More fields for every request, as an object."
)
engine_key = click.option(
    "--engine-key", envvar="HROPEDB_ENGINE_KEY", show_envvar=True, help="The engine's API key."
)
engine_timeout = click.option(
    "--engine-timeout",
    type=click.FloatRange(0, min_open=True),
    default=600.0,
    metavar="SECONDS",
    help="How long an engine may send nothing. The request is then not repeated.",
)


def request_params(params: str, max_tokens: int | None, name: str = "max_tokens") -> dict[str, Any]:
    try:
        fields = json.loads(params)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"--params is not JSON: {error}") from error
    if not isinstance(fields, dict):
        raise InvalidInputError('--params must be an object, such as {"temperature": 0}')
    return fields if max_tokens is None else fields | {name: max_tokens}


@contextmanager
def open_engines(
    urls: Sequence[str], key: str | None, model: str | None, timeout: float = 600.0
) -> Iterator[list["Engine"]]:
    from hropedb.export import Engine

    with ExitStack() as stack:
        yield [
            stack.enter_context(Engine(url, key=key, model=model, timeout=timeout)) for url in urls
        ]


def choose_tokenizer(name: str | None, engines: list["Engine"]) -> "Tokenizer | None":
    from hropedb.export import load_tokenizer

    return load_tokenizer(name) if name else engines[0].tokenizer if engines else None


def read_prompts(
    workload: Workload,
    planning: Planning,
    wording: Wording,
    tokenizer: "Tokenizer | None",
    manifest: Path | None,
) -> "Prompts":
    """Lays out the requests of `export` or `run`."""
    from hropedb.export import Template, prompts
    from hropedb.export.files import read_snapshots

    template = Template(wording.template, wording.chunk_template, wording.ranking)
    requests, chunks = workload.load()
    try:
        source = open_store() if chunks is None else nullcontext(chunks)
    except NotFoundError as error:
        raise NotFoundError(f"{error}; to read chunks from a file, give --chunks") from error
    with source as texts:
        laid_out = prompts(
            requests,
            texts,
            tokenizer=tokenizer,
            system=wording.system_text(workload.encoding),
            template=template,
            snapshots=read_snapshots(manifest) if manifest else None,
            **planning._asdict(),
        )
    if (saving := laid_out.plan.saving) < 0:
        advice = "; try --pin-at start" if planning.pin and planning.pin_at == "end" else ""
        warn(f"this layout costs {-saving:.1%} more than the input order{advice}")
    return laid_out


def read_branches(selection: Selection, tokenizer: "Tokenizer | None") -> "BranchPrompts":
    from hropedb.export import branch_prompts
    from hropedb.export.branches import select_branches

    with open_store() as db:
        return branch_prompts(select_branches(db, *selection), tokenizer=tokenizer)

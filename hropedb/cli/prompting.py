"""What `export`, `run` and `warm` share: their options, and reading their inputs."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hropedb.cli.connection import open_store
from hropedb.cli.output import printable, warn
from hropedb.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from hropedb.export import BranchPrompts, Engine, Prompts, Tokenizer


def _wording(help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Wording", **more)


SystemOption = Annotated[str | None, _wording("The system message.")]
SystemFileOption = Annotated[Path | None, _wording("A file that holds the system message.")]
TemplateOption = Annotated[str, _wording("The user message, with {chunks} and {question}.")]
ChunkTemplateOption = Annotated[str | None, _wording("One chunk: {text}, and perhaps {number}.")]
RankingFlag = Annotated[
    bool, _wording("Restate the relevance order after the chunks.", "--ranking")
]
TokenizerOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="A model on the hub, or a folder.")
]
ModelOption = Annotated[str | None, typer.Option(metavar="NAME", help="The model to ask for.")]
SnapshotsOption = Annotated[
    Path | None,
    typer.Option(metavar="MANIFEST", help="Read the versions of documents that a manifest lists."),
]
MaxTokensOption = Annotated[int | None, typer.Option(min=1, help="The longest answer.")]
ParamsOption = Annotated[
    str, typer.Option(metavar="JSON", help="More fields for every request, as an object.")
]
EnginesOption = Annotated[
    list[str], typer.Option("--engine", metavar="URL", help="Repeat it for each replica.")
]
TokenizingEngineOption = Annotated[
    str | None, typer.Option("--engine", metavar="URL", help="Use this engine's tokenizer.")
]
EngineKeyOption = Annotated[
    str | None, typer.Option(envvar="HROPEDB_ENGINE_KEY", help="The engine's API key.")
]
DocsArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[DOC]...", help="Documents; without any, all that --prefix selects."),
]
PrefixOption = Annotated[str, typer.Option(help="Take the documents whose names start so.")]
BranchOption = Annotated[
    list[str] | None, typer.Option(help="Take only the branches of this name. May be repeated.")
]


def request_params(params: str, max_tokens: int | None, name: str = "max_tokens") -> dict[str, Any]:
    try:
        fields = json.loads(params)
    except ValueError as error:
        raise InvalidInputError(f"--params is not JSON: {error}") from error
    if not isinstance(fields, dict):
        raise InvalidInputError('--params must be an object, such as {"temperature": 0}')
    return fields if max_tokens is None else fields | {name: max_tokens}


@contextmanager
def open_engines(urls: list[str], key: str | None, model: str | None) -> Iterator[list["Engine"]]:
    from hropedb.export import Engine

    with ExitStack() as stack:
        yield [stack.enter_context(Engine(url, key=key, model=model)) for url in urls]


def choose_tokenizer(name: str | None, engines: list["Engine"]) -> "Tokenizer | None":
    from hropedb.export import load_tokenizer

    return load_tokenizer(name) if name else engines[0].tokenizer if engines else None


def read_prompts(
    context: typer.Context, tokenizer: "Tokenizer | None", manifest: Path | None
) -> "Prompts":
    """Lays out the requests of `export` or `run`, by the options that both have."""
    from hropedb.cli.workload import load
    from hropedb.export import Template, prompts
    from hropedb.export.files import read_snapshots

    given = context.params
    template = Template(given["template"], given["chunk_template"], given["ranking"])
    requests, chunks = load(given["requests"], given["chunks"], given["k"], given["limit"])
    try:
        source = open_store(context) if chunks is None else nullcontext(chunks)
    except NotFoundError as error:
        raise NotFoundError(f"{error}; to read chunks from a file, give --chunks") from error
    with source as texts:
        return prompts(
            requests,
            texts,
            tokenizer=tokenizer,
            system=_system(given["system"], given["system_file"]),
            template=template,
            snapshots=read_snapshots(manifest) if manifest else None,
            **{name: given[name] for name in ("method", "pin", "pin_at", "window", "seed")},
        )


def _system(text: str | None, file: str | None) -> str | None:
    if file is None:
        return text
    if text is not None:
        raise InvalidInputError("give --system or --system-file, not both")
    from hropedb.workload.source import Source

    return "\n".join(line.rstrip("\r\n") for line in Source(file)).rstrip()


def read_branches(context: typer.Context, tokenizer: "Tokenizer | None") -> "BranchPrompts":
    from hropedb.export import branch_prompts
    from hropedb.export.branches import select_branches

    given = context.params
    with open_store(context) as db:
        branches = select_branches(db, given["docs"] or (), given["prefix"], given["branch"] or ())
        return branch_prompts(branches, tokenizer=tokenizer)


def warn_of_costly_plan(prompts: "Prompts") -> None:
    if (plan := prompts.plan).cost > plan.baseline_cost:
        warn(f"this layout costs {-plan.saving:.1%} more than the input order; try --pin-at start")


def say(message: str) -> None:
    print(printable(message))

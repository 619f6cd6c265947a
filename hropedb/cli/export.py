"""`export` and `export-branches`: prompts in serving order, as files."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hropedb.cli import prompting as shared
from hropedb.cli import workload
from hropedb.cli.output import JsonFlag, print_json, print_table, progress, warn
from hropedb.errors import InvalidInputError

if TYPE_CHECKING:
    from hropedb.export import FileFormat
    from hropedb.export.prompt import PromptSet

commands = typer.Typer()

FormatOption = Annotated[
    str, typer.Option(help="tokens, openai, openai-tokens (for vllm run-batch) or anthropic.")
]
OutputOption = Annotated[
    str, typer.Option("--output", "-o", metavar="FILE", help="The file to write, or - for stdout.")
]
MinCacheOption = Annotated[
    int, typer.Option(min=0, help="The shortest prefix that the hosted model caches.")
]
BreakpointsFlag = Annotated[
    bool, typer.Option("--breakpoints", help="Mark shared prefixes for OpenAI's GPT-5.6 and later.")
]


@commands.command()
def export(
    context: typer.Context,
    requests: workload.RequestsArgument,
    output: OutputOption,
    chunks: workload.ChunksOption = None,
    k: workload.TopOption = None,
    format: FormatOption = "tokens",
    tokenizer: shared.TokenizerOption = None,
    engine: shared.TokenizingEngineOption = None,
    engine_key: shared.EngineKeyOption = None,
    model: shared.ModelOption = None,
    max_tokens: shared.MaxTokensOption = None,
    params: shared.ParamsOption = "{}",
    min_cache_tokens: MinCacheOption = 1024,
    breakpoints: BreakpointsFlag = False,
    limit: workload.LimitOption = None,
    snapshots: shared.SnapshotsOption = None,
    method: workload.MethodOption = "auto",
    pin: workload.PinOption = 0,
    pin_at: workload.PinAtOption = "end",
    window: workload.WindowOption = None,
    seed: workload.SeedOption = 0,
    system: shared.SystemOption = None,
    system_file: shared.SystemFileOption = None,
    template: shared.TemplateOption = "{chunks}{question}",
    chunk_template: shared.ChunkTemplateOption = None,
    ranking: shared.RankingFlag = False,
    json: JsonFlag = False,
) -> None:
    """Write planned prompts to a file. Without --chunks, chunks are documents in the store."""
    file_format = _file_format(context)
    with shared.open_engines([engine] if engine else [], engine_key, None) as engines:
        prompts = shared.read_prompts(
            context, shared.choose_tokenizer(tokenizer, engines), snapshots
        )
        shared.warn_of_costly_plan(prompts)
        figures = {"cost": prompts.plan.cost, "baseline_cost": prompts.plan.baseline_cost}
        _write(prompts, file_format, output, figures, json)


@commands.command()
def export_branches(
    context: typer.Context,
    output: OutputOption,
    docs: shared.DocsArgument = None,
    prefix: shared.PrefixOption = "",
    branch: shared.BranchOption = None,
    format: FormatOption = "tokens",
    tokenizer: shared.TokenizerOption = None,
    engine: shared.TokenizingEngineOption = None,
    engine_key: shared.EngineKeyOption = None,
    model: shared.ModelOption = None,
    max_tokens: shared.MaxTokensOption = None,
    params: shared.ParamsOption = "{}",
    min_cache_tokens: MinCacheOption = 1024,
    breakpoints: BreakpointsFlag = False,
    json: JsonFlag = False,
) -> None:
    """Write stored branches to a file, depth first, with a manifest of their shared prefixes."""
    file_format = _file_format(context)
    with shared.open_engines([engine] if engine else [], engine_key, None) as engines:
        prompts = shared.read_branches(context, shared.choose_tokenizer(tokenizer, engines))
    figures = {
        "length": prompts.length,
        "shared_length": prompts.shared_length,
        "unit": prompts.unit,
    }
    _write(prompts, file_format, output, figures, json)


def _file_format(context: typer.Context) -> "FileFormat":
    from hropedb.export import FileFormat

    given = context.params
    length_field = "max_completion_tokens" if given["format"] == "openai" else "max_tokens"
    params = shared.request_params(given["params"], given["max_tokens"], length_field)
    if given["json"] and given["output"] == "-":
        raise InvalidInputError("--json and `-o -` both write to standard output")
    output = Path(given["output"])
    for source in filter(None, map(given.get, ("requests", "chunks", "system_file"))):
        if output.is_file() and Path(source).exists() and output.samefile(source):
            raise InvalidInputError(f"{output} is an input of this export; name another file")
    return FileFormat(
        given["format"], given["model"], params, given["min_cache_tokens"], given["breakpoints"]
    )


def _write(
    prompts: "PromptSet", format: "FileFormat", output: str, figures: dict[str, Any], json: bool
) -> None:
    from hropedb.export.files import manifest_path, part_path
    from hropedb.export.formats import Export

    with progress("Writing", len(prompts)) as advance:
        export = Export(prompts, format, advance)
        if output == "-":
            sys.stdout.buffer.writelines(line for _, line in export.lines())
            return
        paths = export.write(Path(output))
    if (stale := part_path(Path(output), len(paths))).exists():
        warn(f"{stale} is not part of this export")
    manifest = manifest_path(Path(output))
    summary = {"requests": len(prompts), **figures}
    if json:
        print_json(summary | {"files": paths, "manifest": manifest if manifest.exists() else None})
        return
    rows = [(name.replace("_", " "), value) for name, value in summary.items()]
    print_table([name for name, _ in rows], [[value for _, value in rows]])
    shared.say(f"Wrote {', '.join(str(path) for path in [*paths, manifest] if path.exists())}")

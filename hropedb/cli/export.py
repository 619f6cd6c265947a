"""`export` and `export-branches`: prompts in serving order, as files."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from hropedb.cli import prompting as shared
from hropedb.cli.output import json_flag, print_figures, print_json, progress, say, warn
from hropedb.cli.parameters import WholeNumber, flag, gathered, output_path
from hropedb.cli.workload import (
    Planning,
    Workload,
    check_targets,
    planning_options,
    workload_options,
)
from hropedb.errors import InvalidInputError

if TYPE_CHECKING:
    from hropedb.export import FileFormat, Tokenizer
    from hropedb.export.prompt import PromptSet

commands = click.Group()


class _Target(NamedTuple):
    output: Path
    format: "FileFormat"
    json: bool


def _target(
    output: Path,
    format: Any,
    model: str | None,
    max_tokens: int | None,
    params: str,
    min_cache_tokens: int,
    breakpoints: bool,
    cache_ttl: str | None,
    json: bool,
) -> _Target:
    from hropedb.export import FileFormat

    if json and str(output) == "-":
        raise InvalidInputError("--json and `-o -` both write to standard output")
    length_field = "max_completion_tokens" if format == "openai" else "max_tokens"
    fields = shared.request_params(params, max_tokens, length_field)
    chosen = FileFormat(format, model, fields, min_cache_tokens, breakpoints, cache_ttl)
    return _Target(output, chosen, json)


class _TokenizerSource(NamedTuple):
    tokenizer: str | None
    engine: str | None
    engine_key: str | None

    @contextmanager
    def open(self) -> Iterator["Tokenizer | None"]:
        urls = [self.engine] if self.engine else []
        with shared.open_engines(urls, self.engine_key, None) as engines:
            yield shared.choose_tokenizer(self.tokenizer, engines)


_target_options = gathered(
    "target",
    _target,
    click.option(
        "--output",
        "-o",
        type=output_path,
        required=True,
        metavar="FILE",
        help="The file to write, or - for standard output.",
    ),
    click.option(
        "--format",
        default="tokens",
        help="tokens, openai, openai-tokens (for vllm run-batch) or anthropic.",
    ),
    shared.model,
    shared.max_tokens,
    shared.params,
    click.option(
        "--min-cache-tokens",
        type=WholeNumber(0),
        default=1024,
        help="The shortest prefix that the hosted model caches.",
    ),
    flag("--breakpoints", help="Mark shared prefixes for OpenAI's GPT-5.6 and later."),
    click.option(
        "--cache-ttl",
        metavar="TIME",
        help="How long marked prefixes are kept: 5m or 1h (anthropic), 30m or 12h (openai).",
    ),
    json_flag,
)
_tokenizer_options = gathered(
    "source",
    _TokenizerSource,
    shared.tokenizer,
    click.option("--engine", metavar="URL", help="Use this engine's tokenizer."),
    shared.engine_key,
)


@commands.command()
@workload_options
@_target_options
@_tokenizer_options
@shared.snapshots
@planning_options
@shared.wording
def export(
    workload: Workload,
    target: _Target,
    source: _TokenizerSource,
    snapshots: Path | None,
    planning: Planning,
    wording: shared.Wording,
) -> None:
    """Write planned prompts to a file. Without --chunks, chunks are documents in the store."""
    check_targets([target.output], [workload.requests, workload.chunks, wording.system_file])
    with source.open() as tokenizer:
        prompts = shared.read_prompts(workload, planning, wording, tokenizer, snapshots)
        _write(prompts, target, cost=prompts.plan.cost, baseline_cost=prompts.plan.baseline_cost)


@commands.command()
@shared.selection
@_target_options
@_tokenizer_options
def export_branches(selection: shared.Selection, target: _Target, source: _TokenizerSource) -> None:
    """Write stored branches to a file, depth first, with a manifest of their shared prefixes."""
    with source.open() as tokenizer:
        prompts = shared.read_branches(selection, tokenizer)
    _write(
        prompts,
        target,
        length=prompts.length,
        shared_length=prompts.shared_length,
        unit=prompts.unit,
    )


def _write(prompts: "PromptSet", target: _Target, **figures: object) -> None:
    from hropedb.export.files import manifest_path, part_path
    from hropedb.export.formats import Export

    output, format, json = target
    with progress("Writing", len(prompts)) as advance:
        export = Export(prompts, format, advance)
        if str(output) == "-":
            sys.stdout.buffer.writelines(line for _, line in export.lines())
            return
        paths = export.write(output)
    if (stale := part_path(output, len(paths))).exists():
        warn(f"{stale} is not part of this export")
    manifest = manifest_path(output)
    summary = {"requests": len(prompts), **figures}
    if json:
        print_json(summary | {"files": paths, "manifest": manifest if manifest.exists() else None})
        return
    print_figures(summary)
    say(f"Wrote {', '.join(str(path) for path in [*paths, manifest] if path.exists())}")

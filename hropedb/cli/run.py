"""`run` and `warm`: live traffic to an engine, with its own counts beside the prediction."""

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hropedb.cli import prompting as shared
from hropedb.cli.output import json_flag, print_json, print_table, progress, say, warn
from hropedb.cli.parameters import WholeNumber, file_path, flag
from hropedb.cli.workload import Planning, Workload, planning_options, workload_options
from hropedb.errors import InvalidInputError

if TYPE_CHECKING:
    from hropedb.export import Engine, Prompt, Result

commands = click.Group()

_engines = click.option(
    "--engine",
    "urls",
    multiple=True,
    required=True,
    metavar="URL",
    help="Repeat it for each replica.",
)

_COLUMNS = {
    "requests": "requests",
    "prompt_tokens": "prompt tokens",
    "predicted_cached_tokens": "cached: predicted",
    "cached_tokens": "cached: reported",
    "computed_tokens": "computed",
}


@commands.command()
@workload_options
@_engines
@click.option(
    "--output",
    "-o",
    type=file_path,
    metavar="FILE",
    help="Keep the answers here, and resume from it.",
)
@flag("--compare", help="Also run the input order. Both runs start cold.")
@click.option(
    "--gold", metavar="FILE", help="Right answers, by request id, for --compare to score against."
)
@flag("--cold", help="Reuse nothing cached before this run.")
@click.option(
    "--concurrency",
    type=WholeNumber(1, 1024),
    default=32,
    help="Requests in flight to each vLLM or SGLang replica.",
)
@shared.engine_key
@shared.engine_timeout
@shared.tokenizer
@shared.model
@shared.max_tokens
@shared.params
@shared.snapshots
@planning_options
@shared.wording
@json_flag
def run(
    workload: Workload,
    urls: Sequence[str],
    output: Path | None,
    compare: bool,
    gold: str | None,
    cold: bool,
    concurrency: int,
    engine_key: str | None,
    engine_timeout: float,
    tokenizer: str | None,
    model: str | None,
    max_tokens: int | None,
    params: str,
    snapshots: Path | None,
    planning: Planning,
    wording: shared.Wording,
    json: bool,
) -> None:
    """Send planned prompts to an engine, and show predicted beside reported cached tokens.

    Answers take up to 128 tokens, or one where they are neither kept nor compared.
    """
    from hropedb import export
    from hropedb.export.files import manifest_path, write_manifest
    from hropedb.export.results import agreement, read_answers
    from hropedb.export.scoring import compare_answers
    from hropedb.workload.gold import read_gold

    if gold is not None and not compare:
        raise InvalidInputError("--gold needs --compare")
    if gold == "-" and "-" in (workload.requests, workload.chunks):
        raise InvalidInputError("only one file can come from standard input")
    right = None if gold is None else read_gold(gold, workload.encoding)
    fields = shared.request_params(params, max_tokens)
    if not output and not compare:
        fields.setdefault("max_tokens", 1)
    options: dict[str, Any] = {
        "params": fields,
        "concurrency": concurrency,
        "cold": cold or compare,
    }
    resumed = {result.id for result in read_answers(output)} if output else set()
    if output and resumed and not snapshots and manifest_path(output).exists():
        snapshots = manifest_path(output)

    with shared.open_engines(urls, engine_key, model, engine_timeout) as engines:
        chosen = shared.choose_tokenizer(tokenizer, engines)
        prompts = shared.read_prompts(workload, planning, wording, chosen, snapshots)
        if right is not None:
            _check_gold(prompts._ids, right, gold)
        for each in engines:
            _introduce(each, quiet=json)
        if output and not resumed:
            write_manifest(output, prompts.manifest())
        results = _send(
            "Planned order", prompts, len(prompts), engines=engines, output=output, **options
        )
        report = export.summarize(results) | {"resumed": len(resumed)}
        if compare:
            answered = {result.id for result in results if result.error is None}
            given = (prompt for prompt in prompts.as_given() if prompt.id in answered)
            baseline = _send("Input order", given, len(answered), engines=engines, **options)
            same, compared = agreement(results, baseline)
            report["input_order"] = export.summarize(baseline)
            report["answer_agreement"] = same / compared if compared else None
            if right is not None:
                texts = ({each.id: each.text for each in run} for run in (results, baseline))
                report["answer_quality"] = compare_answers(next(texts), next(texts), right)
    _caution(results, engines, kept=output is not None)
    if json:
        print_json(report | {"engines": list(map(_facts, engines)), "snapshots": prompts.snapshots})
    else:
        _print_report(report)
    if report["failed"] and not report["requests"]:
        click.get_current_context().exit(1)


def _check_gold(ids: list[str], right: Container[str], path: str | None) -> None:
    missing = [id for id in ids if id not in right]
    if ids and len(missing) == len(ids):
        raise InvalidInputError(f"{path} has no request's id, such as {missing[0]!r:.200}")
    if missing:
        warn(f"requests with no gold answer, which are not scored: {len(missing):,}")


def _print_quality(quality: dict[str, Any]) -> None:
    rows = []
    for name, label in (("exact_match", "exact match"), ("f1", "F1")):
        score = quality[name]
        interval = " to ".join(f"{100 * end:+.1f}" for end in score["interval"])
        both = (f"{score[order]:.1%}" for order in ("planned", "input_order"))
        rows.append([label, *both, f"{100 * score['difference']:+.1f}", interval])
    questions = f"{quality['questions']:,} questions"
    print_table([questions, "planned", "input", "difference", "95% interval"], rows)


def _facts(engine: "Engine") -> dict[str, Any]:
    names = ("url", "kind", "model", "block_tokens", "caches", "context_tokens", "cache_tokens")
    return {name: getattr(engine, name) for name in names}


def _introduce(engine: "Engine", quiet: bool) -> None:
    from hropedb.engines.client import usable_caches

    caches = "slots" if engine.kind == "llama.cpp" else "ranks"
    sizes = {
        "block size": engine.block_tokens,
        caches: engine.caches,
        "context": engine.context_tokens,
    }
    if not quiet:
        known = [f"{name} {size:,}" if size else f"{name} unknown" for name, size in sizes.items()]
        say(f"{engine.url}: {engine.kind} engine, {engine.model}, {', '.join(known)}")
    if not engine.caching:
        warn(f"prefix caching is switched off at {engine.url}")
    if usable_caches(engine) < engine.caches:
        warn(
            f"{engine.url} empties its idle slots, so only one is used; "
            f"start it with `--parallel {engine.caches}` to use them all"
        )


def _send(label: str, prompts: Iterable["Prompt"], total: int, **options: Any) -> list["Result"]:
    from hropedb.export import run

    def tokenized() -> Iterator["Prompt"]:
        with progress("Tokenizing", total) as advance:
            for prompt in prompts:
                yield prompt
                advance(1)

    arriving = run(tokenized(), **options)
    first = list(islice(arriving, 1))  # by now the first bar is done
    results = []
    with progress(label, total) as advance:
        for result in chain(first, arriving):
            if result.error:
                warn(f"request {result.id}: {result.error}")
            results.append(result)
            advance(1)
    return results


def _caution(results: list["Result"], engines: list["Engine"], kept: bool) -> None:
    from hropedb.engines.client import REPORT_FLAGS

    silent = {r.engine for r in results if r.error is None and r.cached_tokens is None}
    for engine in engines:
        if engine.url in silent:
            advice = (
                f"; start it with {REPORT_FLAGS[engine.kind]}"
                if engine.kind in REPORT_FLAGS
                else ""
            )
            warn(f"{engine.url} reports no cached tokens{advice}")
    if kept and (cut := sum(result.finish_reason == "length" for result in results)):
        warn(f"answers cut short by --max-tokens or the context: {cut:,}")


def _print_report(report: dict[str, Any]) -> None:
    def row(label: str, summary: dict[str, Any]) -> list[object]:
        counts = ["unknown" if summary[name] is None else summary[name] for name in _COLUMNS]
        seconds = summary["mean_first_token_seconds"]
        return [label, *counts, "-" if seconds is None else f"{seconds * 1000:,.0f} ms"]

    baseline = report.get("input_order")
    rows = [row("planned", report), *([row("input", baseline)] if baseline else [])]
    print_table(["order", *_COLUMNS.values(), "mean first token"], rows)
    if baseline and baseline["computed_tokens"] and report["computed_tokens"]:
        saving = 1 - report["computed_tokens"] / baseline["computed_tokens"]
        print(f"The plan computed {abs(saving):.1%} {'fewer' if saving >= 0 else 'more'} tokens.")
    if report.get("answer_agreement") is not None:
        print(
            f"The two orders gave the same answer to {report['answer_agreement']:.1%} of requests."
        )
    if report.get("answer_quality"):
        _print_quality(report["answer_quality"])
    if report["resumed"]:
        print(f"Answered before this run: {report['resumed']:,}.")
    if report["failed"]:
        print(f"Failed: {len(report['failed']):,}.")


@commands.command()
@shared.selection
@_engines
@click.option(
    "--budget",
    type=WholeNumber(1),
    required=True,
    help="The most tokens to load into each replica.",
)
@shared.engine_key
@shared.engine_timeout
@shared.tokenizer
@shared.model
@json_flag
def warm(
    selection: shared.Selection,
    urls: Sequence[str],
    budget: int,
    engine_key: str | None,
    engine_timeout: float,
    tokenizer: str | None,
    model: str | None,
    json: bool,
) -> None:
    """Load the prefixes that most stored branches share into an engine's cache."""
    from hropedb import export

    with shared.open_engines(urls, engine_key, model, engine_timeout) as engines:
        prompts = shared.read_branches(selection, shared.choose_tokenizer(tokenizer, engines))
        loaded = [(each.url, p) for each in engines for p in export.warm(prompts, each, budget)]
    if json:
        print_json({"prefixes": [{"engine": url, **held._asdict()} for url, held in loaded]})
    elif loaded:
        rows = [(url, held.length, len(held.users), held.fingerprint[:12]) for url, held in loaded]
        print_table(["engine", "tokens", "users", "fingerprint"], rows)
    else:
        print("Nothing to load: these branches share no whole block that fits the budget.")

"""What came of each prompt, the sums, and the file from which a run resumes."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean, median
from typing import Any

from hropedb.errors import InvalidInputError
from hropedb.export.files import is_stream, replacing
from hropedb.export.prompt import ChunkSpan


@dataclass(frozen=True)
class Result:
    """One prompt's answer, or its `error`. A count is None where the engine does not give it."""

    id: str
    prompt_tokens: int
    predicted_cached_tokens: int | None = None
    cached_tokens: int | None = None
    text: str | None = None
    finish_reason: str | None = None
    first_token_seconds: float | None = None
    engine: str | None = None
    error: str | None = None
    chunk_spans: Sequence[ChunkSpan] = field(default=())
    digest: str = ""
    """Names the prompt, the model and the parameters, so that only the same run resumes."""


def summarize(results: Iterable[Result]) -> dict[str, Any]:
    """Sums over the answered prompts. A sum is None if any of its counts is."""
    results = list(results)
    answered = [result for result in results if result.error is None]
    prompt_tokens = sum(result.prompt_tokens for result in answered)
    cached = _total([result.cached_tokens for result in answered])
    waits = [result.first_token_seconds or 0.0 for result in answered]
    return {
        "requests": len(answered),
        "prompt_tokens": prompt_tokens,
        "predicted_cached_tokens": _total([result.predicted_cached_tokens for result in answered]),
        "cached_tokens": cached,
        "computed_tokens": None if cached is None else prompt_tokens - cached,
        "mean_first_token_seconds": fmean(waits) if waits else None,
        "median_first_token_seconds": median(waits) if waits else None,
        "failed": [{"id": r.id, "error": r.error} for r in results if r.error is not None],
    }


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts or not counts else sum(count or 0 for count in counts)


def agreement(first: Iterable[Result], second: Iterable[Result]) -> tuple[int, int]:
    """How many prompts got the same text in both runs, and how many both answered."""
    texts = {result.id: result.text.strip() for result in first if result.text is not None}
    same = [texts[r.id] == r.text.strip() for r in second if r.text is not None and r.id in texts]
    return sum(same), len(same)


def read_answers(path: Path) -> list[Result]:
    """The answered prompts in a results file. A last line that a kill cut short is left out."""
    if is_stream(path) or not path.exists():
        return []
    answers = []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    answers.append(_parse(line))
            except (ValueError, TypeError, KeyError) as error:
                torn = isinstance(error, json.JSONDecodeError) and not line.endswith(b"\n")
                if not (torn and b'{"id": "'.startswith(line[:8])):
                    raise InvalidInputError(
                        f"{path}, line {number}: this is no result of `hropedb run`, "
                        "so the file is left alone; name another"
                    ) from error
    return [result for result in answers if result.error is None]


def _parse(line: bytes) -> Result:
    record = json.loads(line)
    return Result(**record | {"chunk_spans": [ChunkSpan(**s) for s in record["chunk_spans"]]})


def _line(result: Result) -> bytes:
    record = asdict(result) | {"chunk_spans": [span._asdict() for span in result.chunk_spans]}
    return json.dumps(record, default=str).encode() + b"\n"


@contextmanager
def recording(path: Path, kept: Sequence[Result]) -> Iterator[Callable[[Result], None]]:
    """Starts the file over with `kept`, and yields a function that appends a result at once."""
    with replacing(path) as file:
        file.writelines(map(_line, kept))
    with path.open("ab") as file:

        def append(result: Result) -> None:
            file.write(_line(result))
            file.flush()

        try:
            yield append
        finally:
            if not is_stream(path):
                os.fsync(file.fileno())

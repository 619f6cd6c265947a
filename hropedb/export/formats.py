"""Prompts as the lines of a file: token ids, an OpenAI batch, or an Anthropic batch."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from hropedb.errors import InvalidInputError
from hropedb.export import hosted
from hropedb.export.files import write_manifest, write_parts
from hropedb.export.prompt import Prompt, PromptSet, ids_of
from hropedb.limits import Limit

Format = Literal["tokens", "openai", "openai-tokens", "anthropic"]


class _FileLimits(NamedTuple):
    requests: int
    size: Limit


_OPENAI_FILE = _FileLimits(50_000, Limit("openai_batch_bytes", 200_000_000))
_ANTHROPIC_FILE = _FileLimits(100_000, Limit("anthropic_batch_bytes", 255_000_000))
_FILE_LIMITS = {"openai": _OPENAI_FILE, "openai-tokens": _OPENAI_FILE, "anthropic": _ANTHROPIC_FILE}
_RESERVED_PARAMS = ("model", "messages", "system", "prompt")


@dataclass(frozen=True)
class FileFormat:
    """How prompts are written.

    `params` go into every request. `min_cache_tokens` is the shortest prefix that the hosted model
    caches. `breakpoints` marks shared prefixes in an OpenAI batch, as Anthropic's always are.
    `cache_ttl` is how long the API keeps them: `5m` or `1h` at Anthropic, `30m` or `12h` at OpenAI.
    """

    name: Format = "tokens"
    model: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    min_cache_tokens: int = 1024
    breakpoints: bool = False
    cache_ttl: str | None = None

    def __post_init__(self) -> None:
        if self.name not in get_args(Format):
            known = ", ".join(get_args(Format))
            raise InvalidInputError(f"there is no format {self.name!r}; choose from {known}")
        if self.name != "tokens" and not self.model:
            raise InvalidInputError(f"the format {self.name} needs the model's name: give --model")
        if self.name == "tokens" and self.params:
            raise InvalidInputError("the format tokens has no place for request parameters")
        if self.breakpoints and self.name not in ("openai", "anthropic"):
            raise InvalidInputError(f"the format {self.name} has no breakpoints")
        if self.cache_ttl is not None:
            if self.name != "anthropic" and not self.breakpoints:
                raise InvalidInputError(
                    "a cache lifetime needs the format anthropic, or breakpoints"
                )
            if self.cache_ttl not in (known_ttls := hosted.LIFETIMES[self.name]):
                choices = " or ".join(known_ttls)
                raise InvalidInputError(f"{self.name} caches for {choices}, not {self.cache_ttl!r}")
        if reserved := [name for name in _RESERVED_PARAMS if name in self.params]:
            raise InvalidInputError(f"the parameter {reserved[0]} is set by the export itself")


class Export:
    """One pass over the lines of an export. Its manifest is complete once they have been read."""

    def __init__(
        self,
        prompts: PromptSet,
        format: FileFormat,
        advance: Callable[[int], None] = lambda _: None,
    ) -> None:
        self._prompts, self._format, self._advance = prompts, format, advance
        self._entries: list[dict[str, Any]] = []

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Each line, with the number of the file that it belongs in under the API's limits."""
        limits = _FILE_LIMITS.get(self._format.name)
        part = requests = size = 0
        for prompt, record in self._records():
            line = _line(prompt, record)
            if limits:
                limits.size.check(len(line))
                if requests == limits.requests or size + len(line) > limits.size.most:
                    part, requests, size = part + 1, 0, 0
            requests, size = requests + 1, size + len(line)
            self._entries.append(_entry(prompt, record, part))
            self._advance(1)
            yield part, line

    def write(self, path: Path) -> list[Path]:
        paths = write_parts(path, self.lines())
        write_manifest(path, self.manifest() | {"files": [file.name for file in paths]})
        return paths

    def manifest(self) -> dict[str, Any]:
        return {"format": self._format.name, **self._prompts.manifest(), "prompts": self._entries}

    def _records(self) -> Iterator[tuple[Prompt, dict[str, Any]]]:
        format, prompts = self._format, self._prompts
        common = {"model": format.model, **format.params}
        min_tokens, ttl = format.min_cache_tokens, format.cache_ttl
        if format.name == "tokens":
            for prompt in prompts:
                yield prompt, {"id": prompt.id, "prompt_token_ids": ids_of(prompt)}
        elif format.name == "openai-tokens":
            for prompt in prompts:
                body = {"max_tokens": hosted.MAX_TOKENS, **common, "prompt": ids_of(prompt)}
                yield prompt, _batch_line(prompt, "/v1/completions", body)
        elif format.name == "openai":
            tools = format.params.get("tools")
            bodies = hosted.openai_bodies(prompts, min_tokens, tools, format.breakpoints, ttl)
            for prompt, body in bodies:
                yield prompt, _batch_line(prompt, "/v1/chat/completions", body | common)
        else:
            for prompt, body in hosted.anthropic_bodies(prompts, min_tokens, ttl):
                yield prompt, {"custom_id": _anthropic_id(prompt.id), "params": body | common}


def _line(prompt: Prompt, record: dict[str, Any]) -> bytes:
    try:
        return json.dumps(record, separators=(",", ":"), allow_nan=False).encode() + b"\n"
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"the request {prompt.id!r} is not JSON: {error}") from error


def _batch_line(prompt: Prompt, url: str, body: dict[str, Any]) -> dict[str, Any]:
    return {"custom_id": prompt.id, "method": "POST", "url": url, "body": body}


def _anthropic_id(id: str) -> str:
    """Anthropic allows 64 letters, digits, `_` and `-`. The manifest maps the others back."""
    allowed = re.sub(r"[^A-Za-z0-9_-]", "_", id)
    if allowed == id and 0 < len(id) <= 64:
        return id
    return f"{allowed[:47]}-{hashlib.sha256(id.encode(errors='surrogatepass')).hexdigest()[:16]}"


def _entry(prompt: Prompt, record: dict[str, Any], part: int) -> dict[str, Any]:
    return {
        "id": prompt.id,
        "custom_id": record.get("custom_id"),
        "file": part,
        "prompt_tokens": None if prompt.token_ids is None else len(prompt.token_ids),
        "chunk_spans": [span._asdict() for span in prompt.chunk_spans],
        "text_spans": [span._asdict() for span in prompt.text_spans],
    }


def write(
    prompts: PromptSet, path: str | PathLike[str], format: FileFormat | Format = "tokens"
) -> list[Path]:
    """Writes `path`, more numbered files if it would pass the API's limits, and a manifest.

    Returns the files of requests. The manifest is `path` with `.manifest.json` added. It builds one
    prompt at a time. Raises `InvalidInputError` if the format needs a model or token ids that were
    not given.
    """
    format = FileFormat(format) if isinstance(format, str) else format
    return Export(prompts, format).write(Path(path))

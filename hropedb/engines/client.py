"""A client for one serving engine, which finds out what it faces and speaks its dialect."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

from prometheus_client.parser import text_string_to_metric_families

from hropedb.engines.connection import Connection, RefusedError, retried
from hropedb.engines.engine_tokenizers import LlamaTokenizer, VllmTokenizer
from hropedb.engines.local_tokenizer import load_tokenizer
from hropedb.engines.tokenizer import Tokenizer
from hropedb.errors import AccessError, InvalidInputError, NotFoundError, UnavailableError

Kind = Literal["llama.cpp", "vLLM", "SGLang", "unknown"]

_KINDS: dict[str, Kind] = {"llamacpp": "llama.cpp", "vllm": "vLLM", "sglang": "SGLang"}
REPORT_FLAGS = {"vLLM": "--enable-prompt-tokens-details", "SGLang": "--enable-cache-report"}
"""The flag without which each kind of engine reports no cached tokens."""


@dataclass(frozen=True)
class Completion:
    text: str
    finish_reason: str | None
    cached_tokens: int | None
    first_token_seconds: float


class Engine:
    """A running llama.cpp, vLLM or SGLang server, or another with OpenAI's completions route.

    What the engine doesn't reveal is None. `caches` counts the prefix caches behind the address,
    which share nothing: llama.cpp's slots, or data-parallel ranks. Safe across threads.
    """

    url: str
    kind: Kind
    model: str
    block_tokens: int | None
    context_tokens: int | None
    cache_tokens: int | None
    caches: int
    caching: bool

    def __init__(self, url: str, *, key: str | None = None, model: str | None = None) -> None:
        self._connection = Connection(url, key)
        self.url = self._connection.url
        self.block_tokens = self.cache_tokens = None
        self.caches, self.caching = 1, True
        self._counts_hits = False  # known to, so that no count means none
        self._tokenizer_source: str | None = None
        try:
            card = self._model_card(model)
            self.model = card["id"]
            self.kind = _KINDS.get(str(card.get("owned_by")), "unknown")
            self.context_tokens = card.get("max_model_len")
            if self.kind == "llama.cpp":
                self._inspect_llama()
            elif self.kind == "vLLM":
                self._inspect_vllm()
            elif self.kind == "SGLang":
                self._inspect_sglang()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def tokenizer(self) -> Tokenizer:
        if self.kind == "llama.cpp":
            return LlamaTokenizer(self.model, self._connection.call)
        if self.kind == "vLLM":
            return VllmTokenizer(self.model, self._connection.call)
        if self._tokenizer_source:  # SGLang's routes don't give a token's text; it names its files
            try:
                return load_tokenizer(self._tokenizer_source)
            except NotFoundError as error:
                raise NotFoundError(f"{error}; name the model's with --tokenizer") from error
        raise InvalidInputError(
            f"{self.url} offers no tokenizer: name the model's with --tokenizer"
        )

    def _model_card(self, model: str | None) -> dict[str, Any]:
        try:
            cards = {card["id"]: card for card in self._connection.call("/v1/models")["data"]}
            first: dict[str, Any] = next(iter(cards.values()))
        except (RefusedError, KeyError, TypeError, StopIteration) as error:
            raise InvalidInputError(
                f"{self.url} is no engine: /v1/models lists no model"
            ) from error
        if model is None or (len(cards) == 1 and first.get("owned_by") == "llamacpp"):
            return first  # llama.cpp serves its one model under any name
        if model not in cards:
            raise NotFoundError(f"{self.url} serves {', '.join(cards)}, and not {model!r}")
        return dict(cards[model])

    def _inspect_llama(self) -> None:
        props = self._connection.call("/props")
        self.block_tokens = 1
        self.caches = props.get("total_slots", 1)
        self.context_tokens = props.get("default_generation_settings", {}).get("n_ctx") or None
        self.cache_tokens = self.context_tokens

    def _inspect_vllm(self) -> None:
        try:
            with self._connection.exchange("/metrics") as response:
                lines = [line for line in response.iter_lines() if "cache_config_info{" in line]
        except (RefusedError, AccessError):
            return
        families = text_string_to_metric_families("\n".join(lines))
        ranks = [sample.labels for family in families for sample in family.samples]
        if not ranks:
            return

        def number(*names: str) -> int | None:
            values = (ranks[0].get(name, "") for name in names)
            return next((int(value) for value in values if value.isdecimal()), None)

        self.caches = len(ranks)
        self.caching = ranks[0].get("enable_prefix_caching") != "False"
        self.block_tokens = number("cache_hit_alignment_tokens", "prefix_match_unit", "block_size")
        in_blocks = (number("num_gpu_blocks") or 0) * (number("block_size") or 0)
        self.cache_tokens = number("kv_cache_size_tokens") or in_blocks or None

    def _inspect_sglang(self) -> None:
        for route in ("/server_info", "/get_server_info"):
            try:
                info = self._connection.call(route)
            except (RefusedError, AccessError):
                continue
            self.block_tokens = info.get("page_size") or 1
            self.cache_tokens = info.get("max_total_num_tokens")
            self.caches = info.get("dp_size") or 1
            self.caching = not info.get("disable_radix_cache")
            self._counts_hits = bool(info.get("enable_cache_report"))  # it leaves out a 0
            self._tokenizer_source = info.get("tokenizer_path")
            return

    @cached_property
    def _clears_idle_slots(self) -> bool:
        """Whether llama.cpp empties a slot when another starts work, as it does without `-np`.

        No route says so. Three tiny requests show it, and overwrite the first two slots.
        """
        if self.kind != "llama.cpp" or self.caches == 1:
            return False
        turns = [complete(self, [7] * 4, {"max_tokens": 1}, cache=slot) for slot in (0, 1, 0)]
        return not turns[-1].cached_tokens


def usable_caches(engine: Engine) -> int:
    """Slots that are emptied whenever they pause would lose their runs' hits: one does better."""
    return 1 if engine._clears_idle_slots else engine.caches


@retried
def complete(
    engine: Engine,
    token_ids: Sequence[int],
    params: Mapping[str, Any],
    *,
    cache: int | None = None,
    on_first_token: Callable[[], object] = lambda: None,
) -> Completion:
    """Sends one prompt to one of the `caches`. A list of prompts would spoil the counts."""
    body = {
        **params,
        "model": engine.model,
        "prompt": list(token_ids),
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    headers = {}
    if cache is not None and engine.kind == "llama.cpp":
        body["id_slot"] = cache
    elif cache is not None and engine.caches > 1:
        headers["X-Data-Parallel-Rank"] = str(cache)

    texts: list[str] = []
    finish_reason = first_token_seconds = None
    cached_tokens = 0 if engine._counts_hits else None
    started = time.perf_counter()
    with engine._connection.exchange("/v1/completions", body, headers) as response:
        for event in engine._connection.events(response):
            for choice in event.get("choices") or ():
                if first_token_seconds is None:
                    first_token_seconds = time.perf_counter() - started
                    on_first_token()
                texts.append(choice.get("text") or "")
                finish_reason = choice.get("finish_reason") or finish_reason
            if (count := _cached_tokens(event)) is not None:
                cached_tokens = count
    if finish_reason == "error":
        raise RefusedError(f"{engine.url} failed in mid-answer")
    if first_token_seconds is None or finish_reason in (None, "abort"):
        raise UnavailableError(f"{engine.url} ended its answer early")
    return Completion("".join(texts), finish_reason, cached_tokens, first_token_seconds)


def _cached_tokens(event: dict[str, Any]) -> int | None:
    details = (event.get("usage") or {}).get("prompt_tokens_details") or {}
    count: int | None = details.get("cached_tokens", (event.get("timings") or {}).get("cache_n"))
    return count

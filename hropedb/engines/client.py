"""A client for one serving engine, which finds out what it faces and speaks its dialect."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from hropedb.engines.connection import (
    BUSY_PATIENCE_SECONDS,
    TIMEOUT_SECONDS,
    Connection,
    EngineFailedError,
    RefusedError,
    retried,
)
from hropedb.engines.engine_tokenizers import LlamaTokenizer, VllmTokenizer
from hropedb.engines.local_tokenizer import load_tokenizer
from hropedb.engines.tokenizer import Tokenizer
from hropedb.errors import AccessError, InvalidInputError, NotFoundError
from hropedb.protocol.retries import TransientError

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

    `key` is its API key, and `model` picks one of several that it serves. A request for which it
    sends nothing for `timeout` seconds fails, and is not repeated. Making one asks the engine a few
    questions, and raises `UnavailableError` if it can't be reached.
    """

    url: str
    kind: Kind
    model: str
    block_tokens: int | None
    context_tokens: int | None
    cache_tokens: int | None
    caches: int
    caching: bool

    def __init__(
        self,
        url: str,
        *,
        key: str | None = None,
        model: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        self._connection = Connection(url, key, timeout)
        self.url = self._connection.url
        self.block_tokens = self.cache_tokens = None
        self.caches, self.caching = 1, True
        self._counts_hits = False  # known to, so that no count means none
        self._tokenizer_source: str | None = None
        self._longest_prompt_tokens: int | None = None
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
        """Closes its connections. The end of a `with` block calls it."""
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

    def _model_cards(self) -> dict[str, dict[str, Any]]:
        """The first base path that lists a model is the API's."""
        address = self._connection.address
        for base in address.bases:
            with suppress(RefusedError, KeyError, TypeError):
                listed = self._connection.fetch(base + "/models")["data"]
                if cards := {card["id"]: card for card in listed}:
                    address.settle(base)
                    return cards
        raise InvalidInputError(
            f"{self.url} is no engine: {address.bases[0]}/models lists no model"
        )

    def _model_card(self, model: str | None) -> dict[str, Any]:
        cards = self._model_cards()
        if model is None:  # asking llama.cpp's router about a model would load it
            return max(cards.values(), key=_is_loaded)
        for name, card in cards.items():
            is_llama = card.get("owned_by") == "llamacpp"
            takes_any_name = is_llama and len(cards) == 1 and "status" not in card
            if model == name or takes_any_name or (is_llama and model in card.get("aliases", ())):
                return card
        raise NotFoundError(f"{self.url} serves {', '.join(cards)}, and not {model!r}")

    def _inspect_llama(self) -> None:
        props = self._connection.call("/props?" + urlencode({"model": self.model}))
        self.block_tokens = 1
        self.caches = props.get("total_slots", 1)
        self.context_tokens = props.get("default_generation_settings", {}).get("n_ctx") or None
        self.cache_tokens = self.context_tokens

    def _inspect_vllm(self) -> None:
        try:
            with self._connection.exchange(self._connection.address.root + "/metrics") as response:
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
            self.caches = (info.get("dp_size") or 1) * (info.get("attn_dp_size") or 1)
            if longest := info.get("max_req_input_len"):  # a small cache cuts the context short
                self._longest_prompt_tokens = longest
                self.context_tokens = info.get("max_req_len") or longest + 1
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


def _is_loaded(card: dict[str, Any]) -> bool:
    return isinstance(status := card.get("status"), dict) and status.get("value") == "loaded"


def longest_prompt(engine: Engine) -> float:
    """The tokens of the longest prompt that the engine takes. Infinite if it doesn't say."""
    return engine._longest_prompt_tokens or (engine.context_tokens or float("inf")) - 1


def usable_caches(engine: Engine) -> int:
    """Slots that are emptied whenever they pause would lose their runs' hits: one does better."""
    return 1 if engine._clears_idle_slots else engine.caches


def complete(
    engine: Engine,
    token_ids: Sequence[int],
    params: Mapping[str, Any],
    *,
    cache: int | None = None,
    on_first_token: Callable[[], object] = lambda: None,
    busy_seconds: float = BUSY_PATIENCE_SECONDS,
) -> Completion:
    """Sends one prompt to one of the `caches`. A list of prompts would spoil the counts.

    A busy engine is asked again for `busy_seconds`.
    """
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
    return retried(lambda: _stream(engine, body, headers, on_first_token), busy_seconds)


def _stream(
    engine: Engine,
    body: dict[str, Any],
    headers: dict[str, str],
    on_first_token: Callable[[], object],
) -> Completion:
    url = engine._connection.address.bases[0] + "/completions"
    texts: list[str] = []
    finish_reason = first_token_seconds = None
    cached_tokens = 0 if engine._counts_hits else None
    started = time.perf_counter()
    with engine._connection.exchange(url, body, headers) as response:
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
        raise EngineFailedError(f"{engine.url} failed in mid-answer")
    if first_token_seconds is None or finish_reason in (None, "abort"):
        raise TransientError(f"{engine.url} ended its answer early")
    return Completion("".join(texts), finish_reason, cached_tokens, first_token_seconds)


def _cached_tokens(event: dict[str, Any]) -> int | None:
    details = (event.get("usage") or {}).get("prompt_tokens_details") or {}
    count: int | None = details.get("cached_tokens", (event.get("timings") or {}).get("cache_n"))
    return count

"""A client for one serving engine, which finds out what it faces and speaks its dialect."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import httpx
import tenacity
from prometheus_client.parser import text_string_to_metric_families

from hropedb.errors import AccessError, InvalidInputError, NotFoundError, UnavailableError
from hropedb.export.engine_tokenizers import LlamaTokenizer, VllmTokenizer
from hropedb.export.local_tokenizer import load_tokenizer
from hropedb.export.tokenizer import Tokenizer

Kind = Literal["llama.cpp", "vLLM", "SGLang", "unknown"]

TIMEOUT = httpx.Timeout(600, connect=5, pool=None)
BUSY_STATUSES = (429, 503)

_KINDS: dict[str, Kind] = {"llamacpp": "llama.cpp", "vllm": "vLLM", "sglang": "SGLang"}
_REPORT_FLAGS = {"vLLM": "--enable-prompt-tokens-details", "SGLang": "--enable-cache-report"}
_SHARED_CONTEXT_FULL = "Context size has been exceeded"  # llama.cpp, when slots share a buffer
_BUSY_PATIENCE_SECONDS = 600
_CONNECTION_ATTEMPTS = 4
_LONGEST_PAUSE_SECONDS = 30
_backoff = tenacity.wait_random_exponential(multiplier=0.25, min=0.05, max=8)


class _BusyError(UnavailableError):
    def __init__(self, message: str, retry_after: str) -> None:
        super().__init__(message)
        self.pause_seconds = float(retry_after) if retry_after.isdecimal() else 0.0


class RefusedError(InvalidInputError):
    """The engine is up, and will not serve this one request."""


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.pause_seconds if isinstance(error, _BusyError) else 0.0
    return max(_backoff(state), min(asked, _LONGEST_PAUSE_SECONDS))


def _out_of_patience(state: tenacity.RetryCallState) -> bool:
    if state.outcome and isinstance(state.outcome.exception(), _BusyError):
        return (state.seconds_since_start or 0) > _BUSY_PATIENCE_SECONDS
    return state.attempt_number >= _CONNECTION_ATTEMPTS


_retried = tenacity.retry(
    retry=tenacity.retry_if_exception_type(UnavailableError),
    wait=_pause,
    stop=_out_of_patience,
    reraise=True,
)


def engine_address(url: str) -> str:
    """The root of an engine, from its address with or without `/v1`."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise InvalidInputError(f"the engine's address is no URL: {error}") from error
    if parsed.userinfo:
        raise InvalidInputError("give the engine's key with --engine-key, not in its address")
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.query:
        raise InvalidInputError(f"an engine's address looks like http://host:port, not {url!r}")
    return url.rstrip("/").removesuffix("/v1")


def key_headers(key: str | None) -> dict[str, str]:
    if key and not (key.isascii() and key.isprintable()):
        raise InvalidInputError("the engine's key must be printable ASCII")
    return {"Authorization": f"Bearer {key.strip()}"} if key else {}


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

    def __init__(self, url: str, *, key: str | None = None, model: str | None = None) -> None:
        self.url = engine_address(url)
        self._client = httpx.Client(
            base_url=self.url,
            headers=key_headers(key),
            timeout=TIMEOUT,
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
        )
        self.block_tokens: int | None = None
        self.cache_tokens: int | None = None
        self.caches = 1
        self.caching = True
        self._tokenizer_source: str | None = None
        try:
            card = self._model_card(model)
            self.model: str = card["id"]
            self.kind = _KINDS.get(str(card.get("owned_by")), "unknown")
            self.context_tokens: int | None = card.get("max_model_len")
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
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def report_flag(self) -> str | None:
        """The flag without which this kind of engine reports no cached tokens."""
        return _REPORT_FLAGS.get(self.kind)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        if self.kind == "llama.cpp":
            return LlamaTokenizer(self.model, self._call)
        if self.kind == "vLLM":
            return VllmTokenizer(self.model, self._call)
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
            cards = {card["id"]: card for card in self._call("/v1/models")["data"]}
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
        props = self._call("/props")
        self.block_tokens = 1
        self.caches = props.get("total_slots", 1)
        self.context_tokens = props.get("default_generation_settings", {}).get("n_ctx") or None
        self.cache_tokens = self.context_tokens

    def _inspect_vllm(self) -> None:
        try:
            with self._exchange("/metrics") as response:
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
                info = self._call(route)
            except (RefusedError, AccessError):
                continue
            self.block_tokens = info.get("page_size") or 1
            self.cache_tokens = info.get("max_total_num_tokens")
            self.caches = info.get("dp_size") or 1
            self.caching = not info.get("disable_radix_cache")
            self._tokenizer_source = info.get("tokenizer_path")
            return

    @cached_property
    def clears_idle_slots(self) -> bool:
        """Whether llama.cpp empties a slot when another starts work, as it does without `-np`.

        No route says so. Three tiny requests show it, and overwrite the first two slots.
        """
        if self.kind != "llama.cpp" or self.caches == 1:
            return False
        turns = [self.complete([7] * 4, {"max_tokens": 1}, cache=slot) for slot in (0, 1, 0)]
        return not turns[-1].cached_tokens

    @_retried
    def complete(
        self,
        token_ids: Sequence[int],
        params: Mapping[str, Any],
        *,
        cache: int | None = None,
        on_first_token: Callable[[], object] = lambda: None,
    ) -> Completion:
        """Sends one prompt to one of the `caches`. A list of prompts would spoil the counts."""
        body = {
            **params,
            "model": self.model,
            "prompt": list(token_ids),
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        headers = {}
        if cache is not None and self.kind == "llama.cpp":
            body["id_slot"] = cache
        elif cache is not None and self.caches > 1:
            headers["X-Data-Parallel-Rank"] = str(cache)

        texts: list[str] = []
        finish_reason = cached_tokens = first_token_seconds = None
        started = time.perf_counter()
        with self._exchange("/v1/completions", body, headers) as response:
            for event in self._events(response):
                for choice in event.get("choices") or ():
                    if first_token_seconds is None:
                        first_token_seconds = time.perf_counter() - started
                        on_first_token()
                    texts.append(choice.get("text") or "")
                    finish_reason = choice.get("finish_reason") or finish_reason
                if (count := _cached_tokens(event)) is not None:
                    cached_tokens = count
        if finish_reason == "error":
            raise RefusedError(f"{self.url} failed in mid-answer")
        if first_token_seconds is None or finish_reason in (None, "abort"):
            raise UnavailableError(f"{self.url} ended its answer early")
        return Completion("".join(texts), finish_reason, cached_tokens, first_token_seconds)

    def _events(self, response: httpx.Response) -> Iterator[dict[str, Any]]:
        # Not `iter_lines`, which also ends a line at U+2028 and the like inside a JSON string.
        unfinished = b""
        for received in response.iter_bytes():
            *lines, unfinished = (unfinished + received).split(b"\n")
            for line in lines:
                field, _, data = line.partition(b":")
                if field not in (b"data", b"error") or data.strip() == b"[DONE]":
                    continue
                event = self._json(data)
                if field == b"error" or "error" in event or event.get("object") == "error":
                    raise self._error(_problem(event).get("code"), data)
                yield event

    @_retried
    def _call(self, route: str, body: dict[str, Any] | None = None) -> Any:
        with self._exchange(route, body) as response:
            return self._json(response.read())

    @contextmanager
    def _exchange(
        self, route: str, body: dict[str, Any] | None = None, headers: dict[str, str] | None = None
    ) -> Iterator[httpx.Response]:
        method = "GET" if body is None else "POST"
        try:
            with self._client.stream(method, route, json=body, headers=headers) as response:
                if not response.is_success:
                    retry_after = response.headers.get("Retry-After", "")
                    raise self._error(response.status_code, response.read(), retry_after)
                yield response
        except httpx.RequestError as error:
            cause = str(error) or type(error).__name__
            raise UnavailableError(f"the engine at {self.url} does not answer: {cause}") from error

    def _json(self, data: bytes) -> dict[str, Any]:
        try:
            return dict(json.loads(data.decode(errors="replace")))
        except (ValueError, TypeError) as error:
            raise RefusedError(f"{self.url} did not answer with a JSON object") from error

    def _error(self, status: object, content: bytes, retry_after: str = "") -> Exception:
        if status in (401, 403):
            return AccessError(f"{self.url} wants another key: set HROPEDB_ENGINE_KEY")
        try:
            reason = _problem(self._json(content)).get("message")
        except RefusedError:
            reason = None
        message = (
            f"{self.url} answered {status}: {reason or content[:200].decode(errors='replace')}"
        )
        if status in BUSY_STATUSES or _SHARED_CONTEXT_FULL in message:
            return _BusyError(" ".join(message.split()), retry_after)
        return (UnavailableError if status in (502, 504) else RefusedError)(
            " ".join(message.split())
        )


def _problem(answer: dict[str, Any]) -> dict[str, Any]:
    """llama.cpp and vLLM nest an error under `error`; SGLang's is flat."""
    return nested if isinstance(nested := answer.get("error"), dict) else answer


def _cached_tokens(event: dict[str, Any]) -> int | None:
    details = (event.get("usage") or {}).get("prompt_tokens_details") or {}
    count: int | None = details.get("cached_tokens", (event.get("timings") or {}).get("cache_n"))
    return count

"""Whether a prompt that `history` has lengthened still leaves the model room to answer."""

import json
import string
import threading
import time
from contextlib import suppress

from hropedb.engines.client import Engine
from hropedb.engines.tokenizer import Tokenizer
from hropedb.errors import HropeError
from hropedb.gateway.settings import GatewaySettings
from hropedb.traffic.billing import rules_for
from hropedb.traffic.request import Request

_HOSTED_TOKENS = 128_000  # the least of the hosted models that `rules_for` knows
_UNKNOWN_TOKENS = 8192
_ANSWER_TOKENS = 1024  # where a request sets no figure; at most a quarter of the context
_ANSWER_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_TEMPLATE_TOKENS = 256  # what a chat template adds once,
_PART_TOKENS = 8  # and for each message or block
_MEDIA_TOKENS = 2048
_ASK_AGAIN_SECONDS = 300
_PROSE = (string.ascii_letters + " ").encode()


class ContextLimit:
    """The limit is the operator's figure, or else the least that an engine reports."""

    def __init__(self, settings: GatewaySettings, tokenizer: Tokenizer | None) -> None:
        self._settings, self._tokenizer = settings, tokenizer
        self._engine: Engine | None = None  # kept open for its tokenizer
        self._limits: dict[str, int | None] = {}
        self._asked = -float(_ASK_AGAIN_SECONDS)
        self._asking = threading.Lock()

    def close(self) -> None:
        if self._engine:
            self._engine.close()

    def fits(self, request: Request, texts: dict[object, str]) -> bool:
        """`texts` replace those at their paths. Only a prompt near the limit is tokenized."""
        is_hosted = rules_for(request.model) is not None
        limit = self._settings.context_tokens or (_HOSTED_TOKENS if is_hosted else self._reported())
        asked = [n for n in map(request.body.get, _ANSWER_FIELDS) if isinstance(n, int) and n > 0]
        room = limit - max(asked, default=min(_ANSWER_TOKENS, limit // 4)) - _TEMPLATE_TOKENS
        pieces = []
        for part in request.parts:
            room -= _MEDIA_TOKENS if part.kind == "media" else _PART_TOKENS
            if part.kind != "media":
                is_text = isinstance(part.value, str)
                pieces.append(
                    texts.get(part.path, part.value) if is_text else json.dumps(part.value)
                )
        data = "\n".join(pieces).encode(errors="replace")
        # Few tokenizers take more than a token for two letters, or for any other byte.
        if len(data) + len(data.translate(None, _PROSE)) <= 2 * room:
            return True
        if len(data) <= 8 * room:
            with suppress(HropeError):
                if tokenizer := self._tokenizer or (
                    None if is_hosted else self._engines_tokenizer()
                ):
                    return len(tokenizer.encode_plain(data.decode())) <= room
        return False

    def _engines_tokenizer(self) -> Tokenizer | None:
        self._reported()
        return self._engine.tokenizer if self._engine else None

    def _reported(self) -> int:
        with self._asking:
            if time.monotonic() - self._asked >= _ASK_AGAIN_SECONDS:
                for url in self._settings.engines:
                    with suppress(HropeError):
                        engine = Engine(url, key=self._settings.engine_key)
                        self._limits[url] = engine.context_tokens
                        if self._engine:
                            engine.close()
                        else:
                            self._engine = engine
                self._asked = time.monotonic()
            return min(filter(None, self._limits.values()), default=_UNKNOWN_TOKENS)

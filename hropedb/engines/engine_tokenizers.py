"""The tokenizer and chat template that a running engine holds, reached over its own routes."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from hropedb.engines.local_tokenizer import piece_bytes
from hropedb.engines.messages import Message
from hropedb.engines.tokenizer import Tokenizer

Post = Callable[[str, dict[str, Any]], Any]


class LlamaTokenizer(Tokenizer):
    def __init__(self, model: str, post: Post) -> None:
        super().__init__(model)
        self._post = post
        self._pieces: dict[int, bytes] = {}

    def _tokenize(self, text: str, *, add: bool = False, parse: bool = True) -> list[int]:
        body = {"content": text, "add_special": add, "parse_special": parse, "with_pieces": True}
        tokens = self._post("/tokenize", {"model": self.name, **body})["tokens"]
        for token in tokens:
            if token["id"] not in self._pieces:
                piece = token["piece"]  # a list of bytes where it is not whole UTF-8
                self._pieces[token["id"]] = (
                    piece.encode() if isinstance(piece, str) else bytes(piece)
                )
        return [token["id"] for token in tokens]

    def encode(self, text: str) -> list[int]:
        return self._tokenize(text, add=True)

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        body = {"model": self.name, "messages": messages}  # router mode needs the model
        return self.encode(self._post("/apply-template", body)["prompt"])

    def encode_plain(self, text: str) -> list[int]:
        return self._tokenize(text, parse=False)

    def _encode_bare(self, text: str) -> list[int]:
        return self._tokenize(text)

    def _piece(self, token: int) -> bytes:
        return self._pieces[token]

    def _is_control(self, token: int) -> bool:
        text = self._text([token])
        if len(text) < 3 or text.strip().isalnum() or "\ufffd" in text:
            return False  # spares a call for nearly every token
        return self._encode_bare(text) == [token] and token not in self.encode_plain(text)


class VllmTokenizer(Tokenizer):
    """vLLM doesn't say which tokens are special, so each that is a word in brackets counts."""

    _BRACKETED = re.compile(r"<\S*\w\S*>|\[/?[A-Za-z_]{3,}\]")

    def __init__(self, model: str, post: Post) -> None:
        super().__init__(model)
        self._post = post
        self._spellings: dict[int, str] = {}

    def _tokenize(self, **body: Any) -> list[int]:
        answer = self._post("/tokenize", {"model": self.name, "return_token_strs": True, **body})
        self._spellings.update(zip(answer["tokens"], answer["token_strs"], strict=True))
        return list(answer["tokens"])

    def encode(self, text: str) -> list[int]:
        return self._tokenize(prompt=text)

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        opens_turn = messages[-1]["role"] != "assistant"
        return self._tokenize(messages=messages, add_generation_prompt=opens_turn)

    def encode_plain(self, text: str) -> list[int]:
        """vLLM always reads special tokens, so each such string is sent cut in two."""
        ids = self._encode_bare(text)
        controls = self._controls_among(ids)
        spelled = {
            token: self._encode_inside(string[0]) + self._encode_inside(string[1:])
            for token in controls
            if (string := self._spellings[token])
        }
        return [part for token in ids for part in spelled.get(token, [token])] if spelled else ids

    def _encode_bare(self, text: str) -> list[int]:
        return self._tokenize(prompt=text, add_special_tokens=False) if text else []

    @cached_property
    def _byte_level(self) -> bool:
        return any("\u0120" in self._spellings[token] for token in self._encode_bare("a b"))

    def _piece(self, token: int) -> bytes:
        spelling = self._spellings[token]
        return (
            spelling.encode()
            if self._is_control(token)
            else piece_bytes(spelling, self._byte_level)
        )

    def _is_control(self, token: int) -> bool:
        return bool(self._BRACKETED.fullmatch(self._spellings[token]))

"""A tokenizer in Hugging Face's format, from the model hub or a folder."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hropedb.engines.chat_template import chat_renderer
from hropedb.engines.messages import Message, for_template
from hropedb.engines.tokenizer import Tokenizer
from hropedb.errors import InvalidInputError, NotFoundError
from hropedb.extras import needs_extra

_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "chat_template.json")
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")

# Byte-level vocabularies spell each visible Latin-1 byte as itself, and the others from U+0100 up.
_VISIBLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != 0x20]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {chr(256 + i): b for i, b in enumerate(_HIDDEN)}


def piece_bytes(spelling: str, byte_level: bool) -> bytes:
    """The bytes that an entry of a vocabulary stands for."""
    if byte_level:
        if all(character in _BYTE_OF for character in spelling):
            return bytes(_BYTE_OF[character] for character in spelling)
        return spelling.encode()
    if found := _BYTE_TOKEN.fullmatch(spelling):
        return bytes.fromhex(found[1])
    return spelling.replace("\N{LOWER ONE EIGHTH BLOCK}", " ").encode()


def load_tokenizer(source: str | os.PathLike[str]) -> Tokenizer:
    """Loads a model's `Tokenizer` from a folder, a tokenizer.json, or a name on the model hub.

    A name is downloaded the first time. Raises `UnavailableError` without the `tokenizers` extra,
    and a `HropeError` that says why if it can't be loaded.
    """
    with needs_extra("tokenizers"):
        import jinja2  # noqa: F401
        import tokenizers  # noqa: F401
    name, path = os.fspath(source), Path(source)
    if not path.exists():
        path = _download(name)
    return _LocalTokenizer(name, path if path.is_file() else path / "tokenizer.json")


def as_tokenizer(given: Tokenizer | str | os.PathLike[str] | None) -> Tokenizer | None:
    if isinstance(given, str | os.PathLike):
        return load_tokenizer(given)
    if given is None or isinstance(given, Tokenizer):
        return given
    if isinstance(source := getattr(given, "name_or_path", None), str):  # one of Transformers'
        return load_tokenizer(source)
    raise InvalidInputError(
        f"a tokenizer is a model's name or folder, not a {type(given).__name__}"
    )


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if name.startswith(("/", ".", "~")):
        raise NotFoundError(f"there is no tokenizer at {name}")
    try:
        with disable_progress_bars():
            return Path(snapshot_download(name, allow_patterns=list(_FILES)))
    except Exception as error:  # the hub's client raises its own, OSError and its HTTP library's
        cause = str(error).partition("\n")[0]
        raise NotFoundError(
            f"the tokenizer {name!r} is no folder, and the model hub did not give it: {cause}"
        ) from error


def _compile(spec_json: str) -> Any:
    """A tokenizer that neither pads nor truncates, with the interface of tokenizers 1.x."""
    from tokenizers import Tokenizer as Spec

    if not hasattr(Spec, "compile"):
        return _Version0(Spec, spec_json)
    spec = Spec.from_str(spec_json)
    spec.padding = spec.truncation = None
    return spec.compile()


class _Version0:
    """Adapts tokenizers 0.2x, which vLLM and Transformers require."""

    def __init__(self, spec: Any, spec_json: str) -> None:
        # There, encode_special_tokens is state and no argument, so threads need one for each.
        try:
            self._usual, self._plain = spec.from_str(spec_json), spec.from_str(spec_json)
        except Exception as error:  # it raises nothing narrower
            raise ValueError(error) from error
        for each in (self._usual, self._plain):
            each.no_padding()
            each.no_truncation()
        self._plain.encode_special_tokens = True
        self.added_tokens = self._usual.get_added_tokens_decoder()
        self.id_to_token = self._usual.id_to_token

    def encode(
        self, text: str, add_special_tokens: bool = True, encode_special_tokens: bool = False
    ) -> Any:
        chosen = self._plain if encode_special_tokens else self._usual
        return chosen.encode(text, add_special_tokens=add_special_tokens)

    def decode_tokens(self, ids: Sequence[int]) -> list[str]:
        return [self.id_to_token(id) for id in ids]


class _LocalTokenizer(Tokenizer):
    def __init__(self, name: str, file: Path) -> None:
        super().__init__(name)
        if not file.is_file():
            raise NotFoundError(f"the tokenizer {name!r} has no tokenizer.json")
        try:
            self._compiled = _compile(file.read_text(encoding="utf-8-sig"))
            self._render = chat_renderer(name, file.parent)
        except ValueError as error:
            raise InvalidInputError(f"the tokenizer {name!r} can't be read: {error}") from error
        self._added = self._compiled.added_tokens
        self._byte_level = "\u0120" in "".join(
            self._compiled.decode_tokens(self._encode_bare("a b"))
        )

    def encode(self, text: str) -> list[int]:
        return list(self._compiled.encode(text).ids)

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        messages = [for_template(message) for message in messages]
        if self._render is None:  # a base model reads the messages as paragraphs
            return self.encode("\n\n".join(message["content"] for message in messages))
        return self._encode_bare(self._render(messages))

    def encode_plain(self, text: str) -> list[int]:
        plain = self._compiled.encode(text, add_special_tokens=False, encode_special_tokens=True)
        return list(plain.ids)

    def _encode_bare(self, text: str) -> list[int]:
        return list(self._compiled.encode(text, add_special_tokens=False).ids)

    def _piece(self, token: int) -> bytes:
        if token in self._added:
            return str(self._added[token].content).encode()
        return piece_bytes(self._compiled.id_to_token(token) or "", self._byte_level)

    def _is_control(self, token: int) -> bool:
        return token in self._added and bool(self._added[token].special)

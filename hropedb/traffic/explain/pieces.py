"""Prompts as tuples of shared pieces, so that a log takes the memory of its distinct text.

A *piece* is one message, tool or setting. Its text is a tuple of *chunks*: lines, or the sentences
of a line. Each distinct piece and chunk exists once, so comparing two prompts mostly compares
pointers, and Python's own order of tuples is the order of their text. Where a chunk ends depends
only on the text up to there, so texts with a common prefix are cut alike within it.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, chain, compress, count, pairwise, repeat
from operator import contains, itemgetter, ne
from typing import Any, Generic, NamedTuple, TypeVar
from zlib import crc32

from hropedb.engines.tokenizer import Tokenizer
from hropedb.errors import InvalidInputError
from hropedb.limits import DISTINCT_LOG_CHARACTERS

Chunks = tuple[str, ...]
Key = TypeVar("Key")
Value = TypeVar("Value")

EDITABLE = frozenset({"tools", "system", "user", "prompt"})
"""The heads of what an application writes. Only these pieces are cut into chunks."""
LEADING = frozenset({"start", "setting", "tools", "system"})
"""The heads of what comes before a conversation's turns."""

_BYTES_PER_TOKEN = 4
_TOKENS_BETWEEN_MESSAGES = 3
_LINE = re.compile(r"[^\n]*\n\s*|[^\n]+")
_LONG_SENTENCE = 256
_WORDS_PER_CHUNK = 16
_LONGEST_TOKEN = 32  # characters


class Piece(NamedTuple):
    """`head` is a role, or "tools", "setting", "start", "prompt" (raw text) or "tokens" (ids).

    `name` is a tool's or a setting's. `tokens` includes those that a chat template puts between
    this message and the next.
    """

    head: str
    chunks: Chunks
    tokens: float
    name: str = ""

    @property
    def text(self) -> str:
        return "".join(self.chunks)


Piece.__hash__ = object.__hash__  # type: ignore[method-assign]  # equal pieces are one object
Prompt = tuple[Piece, ...]


class Opaque(str):
    """A chunk for what has no text, such as an image. It matches whole or not at all."""

    __slots__ = ()


class Memo(dict[Key, Value], Generic[Key, Value]):
    """A function's results. Unlike a call, looking one up can be mapped without Python code."""

    def __init__(self, function: Callable[[Key], Value]) -> None:
        self._function = function

    def __missing__(self, key: Key) -> Value:
        value = self[key] = self._function(key)
        return value


def common_length(a: Sequence[Any], b: Sequence[Any]) -> int:
    """The length of the common prefix of two sequences."""
    return next(compress(count(), map(ne, a, b)), min(len(a), len(b)))


def tokens_of(pieces: Iterable[Piece]) -> float:
    return sum(map(itemgetter(2), pieces))  # type: ignore[no-any-return]


def first_turn(prompt: Prompt) -> int:
    """The index of the first piece after the settings, tools and system prompt."""
    return next((at for at, piece in enumerate(prompt) if piece.head not in LEADING), len(prompt))


class Pieces:
    """Makes each piece once, and counts tokens: with a tokenizer, or one for each four bytes."""

    def __init__(self, tokenizer: Tokenizer | None) -> None:
        self.tokenizer = tokenizer
        self._weights = Memo(self._tokenize if tokenizer else _estimate)
        self._chunks: dict[str, str] = {}
        self._lines: dict[int, Chunks] = {}
        self._by_text: dict[int, Piece] = {}
        self._by_chunks: dict[int, Piece] = {}
        self._characters = 0
        self.between, self._starts = _template_tokens(tokenizer)

    def of_texts(self, head: str, texts: Sequence[str], name: str = "") -> Piece:
        """The piece made of these texts. One that was seen before costs their hash."""
        key = hash((head, *texts))
        if (piece := self._by_text.get(key)) is None:
            cut = self.cut if head in EDITABLE else self._whole
            chunks = tuple(chain.from_iterable(map(cut, texts)))
            piece = self._by_text[key] = self.of_chunks(head, chunks, name)
        return piece

    def of_chunks(self, head: str, chunks: Chunks, name: str = "") -> Piece:
        key = hash((head, chunks))
        if (piece := self._by_chunks.get(key)) is None:
            is_message = head not in ("start", "setting", "tools", "prompt", "tokens")
            tokens = self.weigh(chunks) + is_message * self.between
            piece = self._by_chunks[key] = Piece(head, chunks, tokens, name)
        return piece

    def start(self, has_system: bool) -> Prompt:
        """What a chat template puts first, which may be a system prompt of its own."""
        if not (tokens := self._starts[has_system]):
            return ()
        return (self.of_chunks("start", (self.opaque(f"start {has_system}", tokens),)),)

    def opaque(self, label: str, tokens: float) -> str:
        chunk = Opaque(f"‹{label}›")
        self._weights[chunk] = tokens
        return self._chunks.setdefault(chunk, chunk)

    def cut(self, text: str) -> Iterable[str]:
        if type(text) is Opaque:
            return (text,)
        lines = _LINE.findall(text)
        known = list(map(self._lines.get, map(hash, lines)))
        if None in known:
            known = [
                chunks or self._cut_line(line) for chunks, line in zip(known, lines, strict=True)
            ]
        return chain.from_iterable(known)  # type: ignore[arg-type]

    def holding(self, marks: Iterable[str]) -> set[Piece]:
        """The pieces in which any of these short strings occurs."""
        found = (compress(self._chunks, map(contains, self._chunks, repeat(m))) for m in marks)
        chunks = set(chain.from_iterable(found))
        pieces = self._by_chunks.values() if chunks else ()
        return {piece for piece in pieces if not chunks.isdisjoint(piece.chunks)}

    def weigh(self, chunks: Iterable[str]) -> float:
        return sum(map(self._weights.__getitem__, chunks))

    def shared_tokens(self, a: Prompt, b: Prompt) -> float:
        """The tokens in the common prefix of two prompts."""
        same = common_length(a, b)
        tokens = tokens_of(a[:same])
        if same == len(a) or same == len(b) or a[same].head != b[same].head:
            return tokens
        ours, theirs = a[same].chunks, b[same].chunks
        same = common_length(ours, theirs)
        tokens += self.weigh(ours[:same])
        if same == len(ours) or same == len(theirs) or type(ours[same]) is Opaque:
            return tokens
        pair = ours[same], theirs[same]
        most = min(map(self._weights.__getitem__, pair))
        return tokens + min(self._shared_within(*pair), most)

    def _shared_within(self, ours: str, theirs: str) -> float:
        same = common_length(ours, theirs)
        if self.tokenizer is None or not same:
            return _estimate(ours[:same])
        starts = (text[: same + _LONGEST_TOKEN].encode(errors="replace") for text in (ours, theirs))
        return common_length(*(self.tokenizer.encode_plain(start.decode()) for start in starts))

    def _whole(self, text: str) -> Chunks:
        return (self._kept(text),) if text else ()

    def _kept(self, chunk: str) -> str:
        if (kept := self._chunks.get(chunk)) is None:
            kept = self._chunks[chunk] = chunk
            self._characters += len(chunk)
            if self._characters > DISTINCT_LOG_CHARACTERS.most:
                raise DISTINCT_LOG_CHARACTERS.error()
        return kept

    def _cut_line(self, line: str) -> Chunks:
        body = line.rstrip()
        marked = body.replace(". ", ".\0 ").replace("? ", "?\0 ").replace("。", "。\0")
        sentences = [body] if "\0" in body else marked.split("\0")
        sentences[-1] += line[len(body) :]
        chunks: list[str] = []
        for sentence in filter(None, sentences):
            if len(sentence) <= _LONG_SENTENCE:
                chunks.append(self._kept(sentence))
            else:
                chunks += map(self._kept, _cut_words(sentence))
        self._lines[hash(line)] = cut = tuple(chunks)
        return cut

    def _tokenize(self, chunk: str) -> float:
        """Counts a chunk as it stands between words, since white space joins what follows it."""
        assert self.tokenizer
        before, after = "a" * chunk[:1].isspace(), "a" * chunk[-1:].isspace()
        text = (before + chunk + after).encode(errors="replace").decode()
        return max(len(self.tokenizer.encode_plain(text)) - len(before) - len(after), 0)


def _estimate(chunk: str) -> float:
    size = len(chunk) if chunk.isascii() else len(chunk.encode(errors="replace"))
    return size / _BYTES_PER_TOKEN


def _cut_words(sentence: str) -> list[str]:
    """Cuts a long run of words after those whose checksums pick them."""
    words = sentence[_LONG_SENTENCE:].split(" ")
    sums = map(crc32, sentence[_LONG_SENTENCE:].encode(errors="replace").split(b" "))
    ends = zip(accumulate(map(len, words)), count(_LONG_SENTENCE), sums, strict=False)
    cuts = [end + spaces for end, spaces, total in ends if total % _WORDS_PER_CHUNK == 1]
    stops = [0, *(cut for cut in cuts if cut < len(sentence)), len(sentence)]
    return [sentence[start:stop] for start, stop in pairwise(stops)]


def _template_tokens(tokenizer: Tokenizer | None) -> tuple[float, tuple[float, float]]:
    """The tokens after each message, and before the first, without a system prompt and with one."""
    if tokenizer is None:
        return _TOKENS_BETWEEN_MESSAGES, (0, 0)

    def added(*roles: str) -> int:
        messages = [{"role": role, "content": "a"} for role in roles]
        return len(tokenizer.encode_chat(messages)) - len(roles)

    between = (added("user", "assistant", "user") - added("user")) / 2
    bare = max(added("user") - between, 0)
    try:
        return between, (bare, max(added("system", "user") - 2 * between, 0))
    except InvalidInputError:  # a template with no system role
        return between, (bare, bare)

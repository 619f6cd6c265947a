"""From messages to the ids that the model would get, and back from ids to places in the text.

A prompt is always tokenized whole, since chunks tokenized apart often give other ids than their
joined text. No source of tokenizers reports offsets, so places are found from each token's bytes.
Only a token's "ink", its bytes less white space, is counted: chat templates trim white space and
some tokenizers add it, but neither touches the rest.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

from hropedb.engines.messages import Message, Segment
from hropedb.errors import InvalidInputError

Range = tuple[int, int]

_WHITE_SPACE = b" \t\n\r\v\f"
_MARKER = "hropedbmarker"


class Tokenizer(ABC):
    """A model's tokenizer and chat template, from `load_tokenizer` or `Engine.tokenizer`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._inks: dict[int, bytes] = {}
        self._controls: dict[int, bool] = {}
        self._last_ending: tuple[Sequence[Message], int] | None = None

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The ids that an engine makes of a raw prompt: special tokens are read as such."""

    @abstractmethod
    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        """The ids of a chat. Unless the assistant spoke last, they end by opening its turn."""

    @abstractmethod
    def encode_plain(self, text: str) -> list[int]:
        """The ids of text alone: no token is added, and special-token strings stay text."""

    @abstractmethod
    def _encode_bare(self, text: str) -> list[int]:
        """No token is added, but special tokens are read as such."""

    @abstractmethod
    def _piece(self, token: int) -> bytes:
        """The text of a token that this tokenizer has returned."""

    @abstractmethod
    def _is_control(self, token: int) -> bool:
        """Whether a token that this tokenizer has returned is a special one."""

    def _text(self, ids: Iterable[int]) -> str:
        return b"".join(map(self._piece, ids)).decode(errors="replace")

    def _controls_among(self, ids: Iterable[int]) -> set[int]:
        distinct = set(ids)
        for token in distinct.difference(self._controls):
            self._controls[token] = self._is_control(token)
        return set(filter(self._controls.__getitem__, distinct))

    def _inks_of(self, ids: Sequence[int]) -> list[bytes]:
        for token in set(ids).difference(self._inks):
            self._inks[token] = _ink(self._piece(token))
        return list(map(self._inks.__getitem__, ids))

    def _ink_after_message(self, earlier: Sequence[Message]) -> int:
        """How much the chat template puts after a user message that follows `earlier`."""
        known = self._last_ending
        if known is None or known[0] != earlier:
            ids = self.encode_chat([*earlier, {"role": "user", "content": _MARKER}])
            ending = b"".join(self._inks_of(ids)).rpartition(_MARKER.encode())[2]
            known = self._last_ending = earlier, len(ending)
        return known[1]

    @cached_property
    def _adds_space(self) -> bool:
        return self._text(self._encode_bare("a")) == " a"

    def _encode_inside(self, text: str) -> list[int]:
        """`encode_plain` for text in mid-prompt, where SentencePiece adds no leading space."""
        if not self._adds_space:
            return self.encode_plain(text)
        return self.encode_plain("\n" + text)[len(self._encode_bare("\n")) :]


def _ink(text: bytes) -> bytes:
    return text.translate(None, _WHITE_SPACE)


def special_strings(tokenizer: Tokenizer, text: str) -> set[str]:
    """The strings in `text` that the model would read as special tokens."""
    controls = tokenizer._controls_among(tokenizer._encode_bare(text))
    return {string for token in controls if (string := tokenizer._text([token])) in text}


def encode_message(
    tokenizer: Tokenizer, messages: Sequence[Message], parts: Sequence[Segment]
) -> tuple[list[int], list[Range], set[str]]:
    """The ids of a chat whose last message is `parts`, and the tokens that cover each part.

    Special-token strings in chunks and in the question stay text, and are returned as well.
    """
    ids = tokenizer.encode_chat(messages)
    ending = tokenizer._ink_after_message(messages[:-1])
    ranges = _locate(tokenizer, ids, parts, ending)
    controls = tokenizer._controls_among(ids)
    smuggled = {
        position
        for part, (start, stop) in zip(parts, ranges, strict=True)
        if part.role != "template" and not controls.isdisjoint(ids[start:stop])
        for position in range(start, stop)
        if ids[position] in controls
    }
    if not smuggled:
        return ids, ranges, set()
    strings = {tokenizer._text([ids[position]]) for position in smuggled}

    # Tokens never span a special one, so each stretch between the true ones is encoded alone.
    true_controls = [i for i, token in enumerate(ids) if token in controls and i not in smuggled]
    for before, after in reversed(list(pairwise([-1, *true_controls, len(ids)]))):
        stretch = ids[before + 1 : after]
        if not controls.isdisjoint(stretch):
            ids[before + 1 : after] = tokenizer._encode_inside(tokenizer._text(stretch))
    return ids, _locate(tokenizer, ids, parts, ending), strings


def _locate(
    tokenizer: Tokenizer, ids: list[int], parts: Sequence[Segment], ending: int
) -> list[Range]:
    inks = tokenizer._inks_of(ids)
    prompt = b"".join(inks)
    for wanted in _spellings(tokenizer, [part.text for part in parts]):
        start = prompt.rfind(b"".join(wanted), 0, len(prompt) - ending)
        if start >= 0:
            break
    else:
        raise InvalidInputError(
            f"the chat template of {tokenizer.name} rewrites the user's message"
        )
    offsets = [0, *accumulate(map(len, inks))]
    ranges = []
    for begin, end in pairwise(accumulate(map(len, wanted), initial=start)):
        first = bisect_right(offsets, begin) - 1
        ranges.append((first, bisect_left(offsets, end) if end > begin else first))
    return ranges


def _spellings(tokenizer: Tokenizer, texts: list[str]) -> Iterator[list[bytes]]:
    """The ink that each text may have left in the prompt, likeliest first."""
    yield [_ink(text.encode()) for text in texts]
    # The template may trim white space beyond ASCII's, and the tokenizer may normalise Unicode.
    whole = "".join(texts)
    start, stop = len(whole) - len(whole.lstrip()), len(whole.rstrip())
    bounds = pairwise(accumulate(map(len, texts), initial=0))
    trimmed = [whole[max(begin, start) : min(end, stop)] for begin, end in bounds]
    for variant in (texts, trimmed):
        yield [b"".join(tokenizer._inks_of(tokenizer._encode_bare(text))) for text in variant]

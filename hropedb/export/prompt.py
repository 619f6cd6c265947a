"""A finished prompt, whether laid out from chunks or read from a stored branch."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

from hropedb.errors import InvalidInputError
from hropedb.workload import Chunk


class ChunkSpan(NamedTuple):
    """The half-open range that holds a chunk's text."""

    id: Hashable
    start: int
    stop: int


@dataclass(frozen=True)
class Prompt:
    """`token_ids` is None without a tokenizer, and `messages` is empty for a document of tokens."""

    id: str
    messages: list[dict[str, Any]]
    token_ids: list[int] | None = None
    chunk_spans: Sequence[ChunkSpan] = ()
    """Each chunk's place in `token_ids`, in prompt order. Ids of equal text have the same place."""
    text_spans: Sequence[ChunkSpan] = ()
    """The same, in characters of the last message."""
    defused_messages: list[dict[str, Any]] | None = None
    """Where a chunk or the question holds a special-token string: `messages` as they can be sent
    to an engine that tokenizes them itself, with a lookalike for the string's first character."""


class PromptSet(Sequence[Prompt]):
    """Prompts in serving order, each built when it is read."""

    snapshots: dict[str, str]
    """The id of each stored snapshot that was read."""

    @abstractmethod
    def _build(self, position: int) -> Prompt: ...

    @abstractmethod
    def manifest(self) -> dict[str, Any]:
        """What it takes to repeat this export, as JSON values."""

    @overload
    def __getitem__(self, position: int) -> Prompt: ...
    @overload
    def __getitem__(self, position: slice) -> list[Prompt]: ...
    def __getitem__(self, position: int | slice) -> Prompt | list[Prompt]:
        chosen = range(len(self))[position]
        return self._build(chosen) if isinstance(chosen, int) else list(map(self._build, chosen))

    def __iter__(self) -> Iterator[Prompt]:
        return map(self._build, range(len(self)))


def ids_of(prompt: Prompt) -> list[int]:
    if prompt.token_ids is None:
        raise InvalidInputError("token ids need the model's tokenizer: name it with --tokenizer")
    return prompt.token_ids


def estimate_tokens(text: str) -> int:
    """What `hropedb plan` takes a chunk with this text to weigh."""
    return Chunk("", text, None).weight


def defuse(text: str, special_strings: Iterable[str]) -> str:
    """Swaps the first character of each such string for its full-width form. No offset moves."""
    for string in special_strings:
        first = chr(ord(string[0]) + 0xFEE0) if "!" <= string[0] <= "~" else "\ufffd"
        text = text.replace(string, first + string[1:])
    return text

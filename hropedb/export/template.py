"""How chunks and a question become the text of one user message."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hropedb.engines.messages import Segment
from hropedb.errors import InvalidInputError
from hropedb.limits import TEMPLATE_CHARACTERS

_RANKING_LINE = "Documents by relevance, most relevant first: {numbers}\n"

_FIELD = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Template:
    """The wording around the chunks. Braces that hold anything but one word are plain text.

    `message` has `{chunks}` and, after it, `{question}`. `chunk` has `{text}`, and may have
    `{number}`: its place in the prompt, which is the same in all prompts that share it. `ranking`
    adds a line after the chunks that lists their numbers, most relevant first: True for the usual
    wording, or a line with `{numbers}`.

    No field can put something that varies by request before a shared chunk.
    """

    message: str = "{chunks}{question}"
    chunk: str | None = None
    ranking: str | bool = False

    def __post_init__(self) -> None:
        for text in (self.message, self._chunk, self._ranking):
            TEMPLATE_CHARACTERS.check(len(check_unicode(text, "a template")))
        if _FIELD.findall(self.message) != ["chunks", "question"]:
            raise InvalidInputError(
                "the template must have {chunks} and then {question}, once each, and no other "
                "field: whatever varies before the chunks ends the shared prefix"
            )
        fields = _FIELD.findall(self._chunk)
        if [field for field in fields if field != "number"] != ["text"]:
            raise InvalidInputError(
                "the chunk template must have {text} once, and no other field but {number}: "
                "a rank or an id would make equal chunks differ"
            )
        if self.ranking and _FIELD.findall(self._ranking) != ["numbers"]:
            raise InvalidInputError("the ranking line must have {numbers}, and no other field")

    @property
    def _ranking(self) -> str:
        return self.ranking if isinstance(self.ranking, str) else _RANKING_LINE

    @property
    def _chunk(self) -> str:
        if self.chunk is not None:
            return self.chunk
        return "<doc {number}>\n{text}\n</doc>\n" if self.ranking else "<doc>\n{text}\n</doc>\n"


def wrap(template: Template, text: str, number: int) -> list[Segment]:
    """One chunk with the wording around it."""
    before, after = template._chunk.replace("{number}", str(number)).split("{text}")
    return [Segment(before), Segment(text, "chunk"), Segment(after)]


def compose(
    template: Template, texts: Sequence[str], ranked: Sequence[int], question: str
) -> list[Segment]:
    """`texts` are in prompt order, and `ranked` holds their indices, most relevant first."""
    opening, _, middle, _, closing = _FIELD.split(template.message)
    if template.ranking and texts:
        numbers = ", ".join(str(index + 1) for index in ranked)
        middle = template._ranking.replace("{numbers}", numbers) + middle
    chunks = [part for n, text in enumerate(texts, 1) for part in wrap(template, text, n)]
    return [
        Segment(opening),
        *chunks,
        Segment(middle),
        Segment(question, "question"),
        Segment(closing),
    ]


def joined(parts: Sequence[Segment]) -> str:
    return "".join(part.text for part in parts)


def chunk_ranges(parts: Sequence[Segment]) -> list[tuple[int, int]]:
    """Where each chunk's text lies in the joined parts, in characters."""
    ranges, offset = [], 0
    for part in parts:
        if part.role == "chunk":
            ranges.append((offset, offset + len(part.text)))
        offset += len(part.text)
    return ranges


def check_unicode(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise InvalidInputError(f"{what} must be text")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidInputError(f"{what} has a lone surrogate") from error
    return text

"""From requests and chunks to prompts that share their prefixes."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

from hropedb.engines.local_tokenizer import as_tokenizer
from hropedb.engines.messages import Segment
from hropedb.engines.tokenizer import Range, Tokenizer, encode_message
from hropedb.errors import InvalidInputError, NotFoundError
from hropedb.export.chunks import ChunkReader
from hropedb.export.prompt import ChunkSpan, Prompt, PromptSet, defuse, estimate_tokens
from hropedb.export.template import (
    Template,
    check_unicode,
    chunk_ranges,
    compose,
    joined,
    wrap,
)
from hropedb.limits import CHUNKS_PER_REQUEST
from hropedb.planner import Plan, plan
from hropedb.workload import Request

if TYPE_CHECKING:
    from hropedb.sdk.database import Database


class _Question(NamedTuple):
    id: str
    text: str
    chunks: dict[str, list[Hashable]]
    """Each distinct text's fingerprint, most relevant first, with the ids that it was asked by."""


class _Wording(NamedTuple):
    system: str | None
    template: Template
    tokenizer: Tokenizer | None

    def messages(self, parts: Sequence[Segment]) -> list[dict[str, Any]]:
        system = [{"role": "system", "content": self.system}] if self.system else []
        return [*system, {"role": "user", "content": joined(parts)}]

    def weight(self, text: str) -> int:
        block = joined(wrap(self.template, text, 1))
        return len(self.tokenizer.encode_plain(block)) if self.tokenizer else estimate_tokens(block)

    def prompt(self, question: _Question, order: Sequence[str], texts: Mapping[str, str]) -> Prompt:
        places = {fingerprint: place for place, fingerprint in enumerate(order)}
        ranked = [places[fingerprint] for fingerprint in question.chunks]
        parts = compose(self.template, [texts[each] for each in order], ranked, question.text)
        messages = self.messages(parts)

        def spans(ranges: Iterable[Range]) -> list[ChunkSpan]:
            pairs = zip(order, ranges, strict=True)
            return [ChunkSpan(id, *place) for each, place in pairs for id in question.chunks[each]]

        text_spans = spans(chunk_ranges(parts))
        if self.tokenizer is None:
            return Prompt(question.id, messages, text_spans=text_spans)
        ids, ranges, special = encode_message(self.tokenizer, messages, parts)
        chunk_spans = spans(
            r for part, r in zip(parts, ranges, strict=True) if part.role == "chunk"
        )
        defused = None
        if special:
            defused = self.messages(
                [p if p.role == "template" else Segment(defuse(p.text, special)) for p in parts]
            )
        return Prompt(question.id, messages, ids, chunk_spans, text_spans, defused)


class Prompts(PromptSet):
    """What `prompts` returns. The chunks of its `plan` are fingerprints."""

    plan: Plan

    def __init__(
        self,
        questions: list[_Question],
        texts: dict[str, str],
        snapshots: dict[str, str],
        wording: _Wording,
        options: dict[str, Any],
    ) -> None:
        self._questions, self._texts = questions, texts
        self._wording, self._options = wording, options
        self.snapshots = snapshots
        weights = {fingerprint: wording.weight(text) for fingerprint, text in texts.items()}
        self.plan = plan([list(question.chunks) for question in questions], weights, **options)

    def __len__(self) -> int:
        return len(self._questions)

    @property
    def _ids(self) -> list[str]:
        return [question.id for question in self._questions]

    def _build(self, position: int) -> Prompt:
        index = self.plan.schedule[position]
        order: Sequence[Any] = self.plan.orders[index]
        return self._wording.prompt(self._questions[index], order, self._texts)

    def as_given(self) -> Iterable[Prompt]:
        """The baseline: the requests in input order, each with its most relevant chunk first."""
        return (self._wording.prompt(q, list(q.chunks), self._texts) for q in self._questions)

    def manifest(self) -> dict[str, Any]:
        """The wording, the plan's options and costs, and the snapshots, as a manifest has them."""
        system, template, tokenizer = self._wording
        return {
            "tokenizer": tokenizer and tokenizer.name,
            "system": system,
            "template": asdict(template),
            "plan": self._options
            | {"cost": self.plan.cost, "baseline_cost": self.plan.baseline_cost},
            "snapshots": self.snapshots,
        }


def prompts(
    requests: Iterable[Request | Mapping[str, Any] | Sequence[Hashable]],
    chunks: "Mapping[Any, Any] | Database",
    *,
    tokenizer: Tokenizer | str | PathLike[str] | None = None,
    system: str | None = None,
    template: Template | str | None = None,
    snapshots: Mapping[str, str] | None = None,
    method: str = "auto",
    pin: int = 0,
    pin_at: str = "end",
    window: int | None = None,
    seed: int = 0,
) -> Prompts:
    """Lays each request's chunks out, and returns the prompts in serving order.

    A request is a mapping of `id`, `chunks` (ids, most relevant first) and `question`, or just the
    ids. `chunks` maps an id to its text, or is a store in which the id names a document; pass an
    earlier result's `snapshots` to read the same versions again. A `template` that is a string is
    `Template.message`. The remaining options are those of `hropedb.plan`. It tokenizes each chunk
    once and plans, and builds a prompt only when it is read. Raises `NotFoundError` or
    `InvalidInputError` for a chunk that it can't find.
    """
    if not isinstance(template, Template):
        template = Template() if template is None else Template(template)
    wording = _Wording(
        system and check_unicode(system, "the system text"), template, as_tokenizer(tokenizer)
    )
    reader = ChunkReader(chunks, snapshots)
    questions: dict[str, _Question] = {}
    texts: dict[str, str] = {}
    for position, given in enumerate(requests):
        request = _as_request(given, position)
        where = request.origin or f"the request {request.id!r}"
        if request.id in questions:
            raise InvalidInputError(f"{where}: an earlier request has the id {request.id!r} too")
        CHUNKS_PER_REQUEST.check(len(request.chunks))
        question = _Question(
            request.id, check_unicode(request.question, f"{where}: the question"), {}
        )
        for id in dict.fromkeys(request.chunks):
            try:
                fingerprint, text, _ = reader[id]
            except (NotFoundError, InvalidInputError) as error:
                raise type(error)(f"{where}: {error}") from error
            texts[fingerprint] = text
            question.chunks.setdefault(fingerprint, []).append(id)
        questions[request.id] = question
    options = {"method": method, "pin": pin, "pin_at": pin_at, "window": window, "seed": seed}
    return Prompts(list(questions.values()), texts, reader.snapshots, wording, options)


def _as_request(given: object, position: int) -> Request:
    if isinstance(given, Request):
        return given
    fields: Mapping[str, Any] = given if isinstance(given, Mapping) else {"chunks": given}
    listed = fields.get("chunks")
    if isinstance(listed, Iterable) and not isinstance(listed, str | bytes):
        ids = tuple(listed)
        if all(isinstance(id, Hashable) for id in ids):
            return Request(str(fields.get("id", position)), ids, fields.get("question") or "")
    raise InvalidInputError(f"the request at {position} needs a list of chunk ids")

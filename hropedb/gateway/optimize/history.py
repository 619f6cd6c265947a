"""`--optimize history`: earlier turns keep their passages, and none is sent a second time.

An application that retrieves on every turn forgets the last turn's passages, so its prompt parts
from the cached one where they stood. Here each turn's prompt extends the one before instead.

A turn is known by its questions and answers so far. That may be true of two conversations that
were given different passages, and then neither gets any back: they may not be its user's to see.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple

from hropedb.errors import NotFoundError
from hropedb.gateway.conversation import digest
from hropedb.gateway.optimize.context_limit import ContextLimit
from hropedb.gateway.optimize.corpus import Corpus
from hropedb.gateway.optimize.draft import Draft, Message
from hropedb.gateway.outgoing import serialise
from hropedb.gateway.recording.exchange import document_name
from hropedb.limits import HISTORY_IDLE_DAYS
from hropedb.protocol import operations as ops
from hropedb.protocol.service import At, Retention
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.records import Note
from hropedb.traffic.passages import Passages, question_of
from hropedb.versioning.retention import RECORDING_AUTHOR

if TYPE_CHECKING:
    from hropedb.versioning.store import Store

UNRECORDED_PREFIX = ".gateway/history/"
"""Where the text lies without `--record`. With it, it lies among its end user's recordings."""

_AMBIGUOUS = "*"
_OPENING = re.compile(r"(?:^|\n)((?:[-=]{3,}|<[\w:.-]+>)\s*)\Z")
_CLOSING = re.compile(r"\s*(?:[-=]{3,}|</[\w:.-]+>)")


@dataclass
class _Kept:
    """A conversation as it was last sent."""

    texts: dict[str, list[str]] = field(default_factory=dict)
    """For each message that had passages, by its place: the hash of what came, and what went."""
    held: list[str] = field(default_factory=list)
    """The hashes of the passages in those."""


class _Turn(NamedTuple):
    """`key` stands for the questions and answers up to `message`."""

    key: str
    message: Message


class HistoryOptimizer:
    def __init__(
        self, store: "Store", corpus: Corpus, limit: ContextLimit, record: str | None
    ) -> None:
        self._store, self._corpus, self._limit = store, corpus, limit
        self._prefix = record or UNRECORDED_PREFIX
        self._bare = BoundedCache[str, str](50_000)
        if record is None and UNRECORDED_PREFIX not in store.retention():
            idle, none = timedelta(days=HISTORY_IDLE_DAYS.most), timedelta(0)
            store.set_retention(UNRECORDED_PREFIX, Retention(max_idle=idle, undo_window=none))

    def restore(self, draft: Draft, is_dry: bool) -> Callable[[], None]:
        """Gives earlier turns their passages. Call the result to keep the turn, once it's final."""
        turns = self._turns(draft)
        if not turns or draft.original.body.get("previous_response_id"):
            return lambda: None
        prompts = [message for message in draft.messages if message.is_system_prompt]
        places = {f"system {n}": message for n, message in enumerate(prompts)}
        places |= {f"user {n}": turn.message for n, turn in enumerate(turns)}
        key, question = turns[-1]
        sources = {
            place: found
            for place, message in places.items()
            if (message is question or message.is_system_prompt)
            and (found := self._movable(message, draft))
        }
        variant = self._variant(prompts, question)
        if (known := draft.decisions.get(key, is_final=False)) not in (variant, _AMBIGUOUS):
            draft.decisions.put(key, _AMBIGUOUS if known else variant)
        is_unsure = self._corpus.find(question) and not self._movable(question, draft)
        if is_unsure or (draft.is_frozen and not (draft.is_signed or is_dry)):
            return lambda: None

        doc = self._document(draft, key, variant)
        if known and (kept := self._read(doc)):  # a retry, or a step of this turn's tool calls
            self._send(draft, places, kept)
            return lambda: None
        kept = self._earlier(draft, turns, prompts) if question.is_new else None
        if kept is None or not self._send(draft, places, _extended(kept, places, sources)):
            kept = _Kept()
        return lambda: self._keep(doc, kept, places, {} if draft.is_frozen else sources)

    def _turns(self, draft: Draft) -> list[_Turn]:
        """Each user message. Only the last two have their whole key, which passages are not in."""
        prompts, turns, chain = [draft.conversation, draft.original.user or ""], [], ""
        for message in draft.messages:
            if message.is_system_prompt or message.role in ("user", "assistant"):
                if (bare := self._bare.get(message.key)) is None:
                    bare = digest(chain, message.role, self._without_passages(message))
                    self._bare.put(message.key, bare)
                if message.is_system_prompt:
                    prompts.append(bare)
                elif (chain := bare) and message.role == "user":
                    turns.append(_Turn(chain, message))
        latest = [_Turn(digest(*prompts, key), message) for key, message in turns[-2:]]
        return turns[:-2] + latest

    def _without_passages(self, message: Message) -> str:
        text = message.text
        found = None if message.role == "assistant" else self._corpus.find(message)
        if not message.is_system_prompt:
            return question_of(text, found)
        if found and found.is_movable:
            text = text[: found.start] + text[found.stop :]
        return "".join(text.split())

    def _movable(self, message: Message, draft: Draft) -> Passages | None:
        found = self._corpus.find(message)
        is_plain = len(message.parts) == 1
        return (
            found if found and is_plain and self._corpus.may_move(message, found, draft) else None
        )

    def _variant(self, prompts: list[Message], question: Message) -> str:
        """Tells apart the requests of one turn that were given different passages."""
        return digest(*(message.key for message in prompts), question.text_digest)

    def _earlier(self, draft: Draft, turns: list[_Turn], prompts: list[Message]) -> _Kept | None:
        if len(turns) < 2:
            return None
        key, question = turns[-2]
        variant = draft.decisions.get(key, is_final=False)
        if variant == _AMBIGUOUS and self._corpus.find(question):  # it came again, with passages
            variant = self._variant(prompts, question)
        if variant in (None, _AMBIGUOUS):
            return None
        return self._read(self._document(draft, key, variant))

    def _send(self, draft: Draft, places: dict[str, Message], kept: _Kept) -> bool:
        """Settles the messages that `kept` has, unless one was edited or they are too long."""
        texts: dict[object, str] = {}
        growth = 0
        for place, (came, went) in kept.texts.items():
            message = places[place]
            has_passages = not message.is_system_prompt and self._corpus.find(message)
            if len(message.parts) > 1 or (has_passages and came != message.text_digest):
                return False
            texts[message.parts[0].path] = went
            growth += len(went) - len(message.text)
        if growth > 0 and not self._limit.fits(draft.original, texts):
            return False
        for place, (_, went) in kept.texts.items():
            draft.send("history", places[place], [went])
        return True

    def _keep(
        self, doc: str, kept: _Kept, places: dict[str, Message], sources: dict[str, Passages]
    ) -> None:
        for place, found in sources.items():
            if place not in kept.texts:
                message = places[place]
                kept.texts[place] = [message.text_digest, message.sent or message.text]
                kept.held += map(_name, _items(message, found))
        if kept.texts:
            content, note = serialise(vars(kept)), Note(RECORDING_AUTHOR, None, None)
            write = ops.Write(doc, "main", note=note, content=content, kind="text")
            self._store.traffic_committer.commit([write], None)

    def _read(self, doc: str) -> _Kept | None:
        """Never cached, so that what is erased is gone."""
        try:
            return _Kept(**json.loads(self._store.read(At(doc), 0, None, None)[1]))
        except NotFoundError:
            return None

    def _document(self, draft: Draft, key: str, variant: str) -> str:
        name = f"history-{digest(key, variant)}"
        return document_name(self._prefix, draft.original.user, draft.tenant, name)


def _extended(kept: _Kept, places: dict[str, Message], sources: dict[str, Passages]) -> _Kept:
    """Adds the newest question to `kept`, with those of its passages that are not yet held."""
    *_, (last, question) = places.items()
    held = set(kept.held)

    def new_passages(place: str) -> str:
        message, found = places[place], sources[place]
        fresh = {_name(item): item for item in _items(message, found) if _name(item) not in held}
        held.update(fresh)
        kept.held += fresh
        gap = message.text[found.spans[0][1] : found.spans[1][0]] if found.spans[1:] else "\n\n"
        return gap.join(fresh.values())

    text = question.text
    if found := sources.get(last):
        text = text[: found.start] + new_passages(last) + text[found.stop :]
    for place, found in sources.items():
        if place in kept.texts and (moved := new_passages(place)):
            text = f"{_framed(moved, places[place].text, found)}\n\n{text}"
    if last in sources or text != question.text:
        kept.texts[last] = [question.text_digest, text]
    return kept


def _framed(passages: str, text: str, found: Passages) -> str:
    """Passages between the lines or tags that stood around those `found`, if there were both."""
    opening = _OPENING.search(text[max(found.start - 200, 0) : found.start])
    closing = _CLOSING.match(text, found.stop)
    return opening[1] + passages + closing[0] if opening and closing else passages


def _items(message: Message, found: Passages) -> list[str]:
    return [message.text[start:stop] for start, stop in found.spans]


def _name(passage: str) -> str:
    return digest(passage.strip())[:16]

"""A whole log in memory: each request's prompt as pieces, and what else is known of it."""

import hashlib
import json
import marshal
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from itertools import accumulate, groupby, repeat
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from hropedb.limits import REQUESTS_PER_LOG
from hropedb.traffic.billing import Rules, lifetimes_asked
from hropedb.traffic.entry import Entry, TracedPrompt
from hropedb.traffic.explain.pieces import Memo, Piece, Pieces, Prompt, first_turn
from hropedb.traffic.request import JsonPath, Part, Request, place_of, value_at
from hropedb.traffic.usage import Usage

MEDIA_TOKENS = 1000
"""What an image or a file is taken to weigh. Providers count by its pixels or pages."""

_IDS_PER_PIECE = 64
_PLAIN_MARSHAL = 2  # the last version that writes equal values alike
_SECTIONS = ("tools", "system", "messages")


class Place(NamedTuple):
    """Where a part of a request starts: in which piece, and at which of its characters."""

    path: JsonPath
    piece: int
    offset: int


class Sent(NamedTuple):
    """A request. For a hosted model, `blocks` has the tokens up to each block's end, and `marks`
    has the lifetime of each block that is marked."""

    prompt: Prompt
    places: tuple[Place, ...]
    origin: str
    time: float | None
    answered: float | None
    session: str | None
    usage: Usage | None
    model: str = ""
    blocks: "array[float] | None" = None
    marks: dict[int, str] | None = None

    def locate(self, piece: int, offset: int) -> tuple[str, str, int]:
        """The place of a piece's character, the text of the part there, and the offset in that."""
        if piece >= len(self.prompt):
            return "the end", "", 0
        text = self.prompt[piece].text
        places = [place for place in self.places if place.piece == piece]
        if not places:
            return self.prompt[piece].name or "prompt", text, offset
        at = max(at for at, place in enumerate(places) if place.offset <= offset)
        start, stop = places[at].offset, places[at + 1].offset if places[at + 1 :] else None
        return place_of(places[at].path), text[start:stop], offset - start


class Log:
    """Takes entries one by one. `oddities` counts the requests of which a reader should be told."""

    def __init__(self, pieces: Pieces, rules: Mapping[str, Rules | None]) -> None:
        self.pieces, self.rules = pieces, rules
        self.requests: list[Sent] = []
        self.oddities: Counter[str] = Counter()
        self._places: Memo[tuple[JsonPath, int, int], Place] = Memo(Place._make)
        self._histories: dict[int, Sent] = {}
        self._ids = Memo[int, str](lambda token: pieces.opaque(str(token), 1))
        self._break = pieces.opaque("next message", pieces.between)

    def add(self, entry: Entry) -> None:
        """Raises `InvalidInputError` if the entry's body is no request."""
        REQUESTS_PER_LOG.check(len(self.requests) + 1)
        facts = entry.origin, entry.time, entry.answered, entry.session, entry.usage
        if isinstance(entry.body, TracedPrompt):
            blocks = (
                self.pieces.opaque(f"block {name} of {n}", n) for name, n in entry.body.blocks
            )
            prompt = tuple(self.pieces.of_chunks("tokens", (block,)) for block in blocks)
            self.requests.append(Sent(prompt, (), *facts))
            self.oddities["no text"] += 1
            return
        known, history, key = self._known_history(entry.body)
        request = Request(entry.body, entry.url, known)
        if request.body.get("previous_response_id") or request.body.get("conversation"):
            self.oddities["stored"] += 1
        if request.api == "completions":
            for part in request.parts:  # an engine reports on only one prompt of a batch
                facts = *facts[:-1], entry.usage if len(request.parts) == 1 else None
                prompt, places = self._completion(request, part)
                self.requests.append(Sent(prompt, places, *facts, request.model))
            return
        prompt, places, texts = self._conversation(request, history)
        sent = Sent(prompt, places, *facts, request.model)
        if key is not None:
            self._histories[key] = sent
        if rules := self.rules[request.model]:
            asked = lifetimes_asked(request, rules)
            if not asked and not entry.verbatim:
                self.oddities["marks unknown"] += 1
                asked = dict.fromkeys(range(len(places)), next(iter(rules.lifetimes)))
            if rules.marking == "steps" or not asked:
                sent = sent._replace(marks=asked)
            else:
                sent = self._with_blocks(sent, request.parts, texts, asked)
        self.requests.append(sent)

    def sort(self) -> None:
        """Puts the requests in order of time, if each has one."""
        timed = sum(sent.time is not None for sent in self.requests)
        if timed == len(self.requests):
            self.requests.sort(key=attrgetter("time"))
        elif timed:
            self.oddities["untimed"] = len(self.requests) - timed
            self.requests = [sent._replace(time=None, answered=None) for sent in self.requests]

    def _known_history(self, body: Any) -> tuple[range, Sent | None, int | None]:
        """Which messages an earlier request had as all its turns, that request, and this one's key.

        So an agent's request costs a hash of its history, and is read only from its last answer on.
        A request whose marks matter is read whole.
        """
        messages = value_at(body, ("messages",))
        try:
            if (rules := self.rules[str(body.get("model"))]) and rules.marking != "steps":
                return range(0), None, None
            roles = list(map(itemgetter("role"), messages))
            start = next(at for at, role in enumerate(roles) if role not in ("system", "developer"))
            keys = tuple(map(hash, map(marshal.dumps, messages[start:], repeat(_PLAIN_MARSHAL))))
        except (AttributeError, KeyError, StopIteration, TypeError, ValueError):
            return range(0), None, None
        stop = len(roles) - 1 - roles[::-1].index("assistant") if "assistant" in roles else start
        earlier = self._histories.get(hash((start, keys[: stop - start])))
        return range(start, stop if earlier else 0), earlier, hash((start, keys))

    def _settings(self, request: Request) -> dict[str, list[Piece]]:
        found: dict[str, list[Piece]] = {section: [] for section in _SECTIONS}
        for name, value, section in request.settings:
            spelled = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
            if name in ("cache_salt", "prompt_cache_key"):  # which may be secret
                spelled = _digest(spelled)
            chunk = self.pieces.opaque(f"{name}: {spelled}", 0)
            found[section].append(self.pieces.of_chunks("setting", (chunk,), name))
        return found

    def _completion(self, request: Request, part: Part) -> tuple[Prompt, tuple[Place, ...]]:
        prompt = self._settings(request)["tools"]
        place = self._places[part.path, len(prompt), 0]
        if part.kind == "text":
            return (*prompt, self.pieces.of_texts("prompt", [part.value])), (place,)
        self.oddities["no text"] += 1
        ids = tuple(map(self._ids.__getitem__, part.value))
        for start in range(0, len(ids), _IDS_PER_PIECE):
            prompt.append(self.pieces.of_chunks("tokens", ids[start : start + _IDS_PER_PIECE]))
        return tuple(prompt), (place,)

    def _conversation(
        self, request: Request, history: Sent | None
    ) -> tuple[Prompt, tuple[Place, ...], list[str]]:
        """The prompt, and each part's place and text. A message is one piece, as is a run of
        system or user messages."""
        make, known_places = self.pieces.of_texts, self._places
        settings, parts = self._settings(request), request.parts
        has_system = any(part.section == "system" for part in parts)
        prompt = [*settings.pop("tools"), *self.pieces.start(has_system)]
        places: list[Place] = []
        texts: list[str] = []
        for (section, head, _), run in groupby(parts, _message_of):
            if settings and section != "tools":
                prompt += settings.pop("system", ())
                prompt += settings.pop("messages") if section == "messages" else ()
            if history and section == "messages":
                start = first_turn(history.prompt)
                old = history.places[bisect_left(history.places, start, key=itemgetter(1)) :]
                shift = len(prompt) - start
                places += [known_places[p, at + shift, o] for p, at, o in old] if shift else old
                prompt += history.prompt[start:]
                history = None
            own: list[str] = []
            offset, turn = 0, None
            for part in run:
                if own and part.turn != turn:
                    own.append(self._break)
                    offset += len(self._break)
                text = part.value if part.kind == "tool_result" else self._text(part)
                places.append(known_places[part.path, len(prompt), offset])
                own.append(text)
                texts.append(text)
                offset, turn = offset + len(text), part.turn
            prompt.append(make(head, own, _tool_name(part.value) if head == "tools" else ""))
        return tuple(prompt), tuple(places), texts

    def _text(self, part: Part) -> str:
        if part.kind == "media" or (
            part.kind == "other" and value_at(part.value, ("source", "type")) == "base64"
        ):
            self.oddities["media"] += 1
            return self.pieces.opaque(f"{part.value['type']} {_digest(part.text)}", MEDIA_TOKENS)
        if part.kind == "thinking" and isinstance(text := value_at(part.value, ("thinking",)), str):
            return text
        return part.text

    def _with_blocks(
        self, sent: Sent, parts: list[Part], texts: list[str], asked: dict[int, str]
    ) -> Sent:
        ends = [0, *accumulate(piece.tokens for piece in sent.prompt)]
        blocks, marks, tokens = array("d"), {}, 0.0
        for at, (_, piece, offset) in enumerate(sent.places):
            if at + 1 == len(parts) or sent.places[at + 1].piece != piece:
                tokens = ends[piece + 1]
            else:
                alone = self.pieces.of_texts(sent.prompt[piece].head, [texts[at]])
                tokens = (tokens if offset else ends[piece]) + alone.tokens - self.pieces.between
                if at not in asked and parts[at].block == parts[at + 1].block:
                    continue
            if at in asked:
                marks[len(blocks)] = asked[at]
            blocks.append(tokens)
        return sent._replace(blocks=blocks, marks=marks)


def _message_of(part: Part) -> tuple[str, str, object]:
    """A part's section and head, and what tells its piece from the next with that head."""
    if part.section != "messages":
        return part.section, part.section, part.path if part.section == "tools" else None
    if part.kind == "tool_result":
        return "messages", "tool", part.turn
    if part.role == "user":
        return "messages", "user", None
    role = "system" if part.role == "developer" else part.role
    return "messages", role if role in ("system", "assistant") else "tool", part.turn


def _tool_name(tool: object) -> str:
    names = (value_at(tool, path) for path in (("function", "name"), ("name",), ("type",)))
    return str(next(filter(None, names), ""))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]

"""One recorded request: what of it was cached, and where it parts from the nearest earlier one."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from starlette.responses import Response

from hropedb.errors import InvalidInputError
from hropedb.gateway.recording.exchange import Contents, Summary, json_value
from hropedb.gateway.recording.reading import Recordings, is_computed
from hropedb.traffic.explain.pieces import common_length
from hropedb.traffic.request import Request
from hropedb.traffic.usage import Usage
from hropedb_server.console.page import Pages
from hropedb_server.console.rendering import render
from hropedb_server.http.call import Call
from hropedb_server.routes.traffic import find_exchange, recordings_for

pages = Pages()

OWN_CANDIDATES, OTHER_CANDIDATES, _CANDIDATE_BYTES = 5, 100, 8 << 20
_AROUND_CHARACTERS, _PART_CHARACTERS, _AROUND_PARTS = 240, 3000, 40
_SECTIONS = ("tools", "system", "messages")
_BLOCK_TOKENS = 256  # an engine counts whole blocks, so its count may fall this far short


class Stretch(NamedTuple):
    """A setting that parts caches, or a part of the prompt. Only parts count as characters."""

    place: str
    role: str
    text: str

    @property
    def length(self) -> int:
        return 0 if self.role == "setting" else len(self.text)


class Break(NamedTuple):
    """Two prompts differ from `offset` in their stretches of that `index`, after `shared`."""

    shared: int
    index: int  # type: ignore[assignment]
    offset: int


def _stretches(summary: Summary, contents: Contents) -> list[Stretch]:
    """Empty for a request that has no prompt."""
    try:
        request = Request(json_value(contents.sent), summary.facts.url)
    except InvalidInputError:
        return []
    ranked = [
        (s.section, Stretch(s.name, "setting", json.dumps(s.value))) for s in request.settings
    ]
    ranked += [(p.section, Stretch(p.place, p.role or p.kind, p.text)) for p in request.parts]
    return [stretch for _, stretch in sorted(ranked, key=lambda pair: _SECTIONS.index(pair[0]))]


def _break(ours: list[Stretch], theirs: list[Stretch]) -> Break:
    index, offset = common_length([s[1:] for s in ours], [s[1:] for s in theirs]), 0
    if index < min(len(ours), len(theirs)) and ours[index].role == theirs[index].role:
        offset = common_length(ours[index].text, theirs[index].text)
    shared = sum(stretch.length for stretch in ours[:index])
    return Break(shared + (offset if offset and ours[index].length else 0), index, offset)


def _earlier(call: Call, summary: Summary) -> Iterator[tuple[Summary, Contents]]:
    """Of its own conversation, and then of any, the latest first."""
    seen, left_bytes = {summary.id}, _CANDIDATE_BYTES
    for prefix, count in ((summary.doc, OWN_CANDIDATES), ("", OTHER_CANDIDATES)):
        recordings: Recordings = recordings_for(call, prefix)
        for each in recordings.page(prefix, None, summary.recorded_us + 1, None, count + 1).items:
            is_earlier = each.facts.time_us <= summary.facts.time_us and each.id not in seen
            if is_earlier and is_computed(each) and left_bytes > 0:
                seen.add(each.id)
                left_bytes -= each.facts.body_bytes
                yield from recordings.read([each])


def _cached_characters(total: int, shared: int, usage: Usage | None) -> int:
    """The engine counts tokens, so its share of them is taken for a share of the characters."""
    if not usage or usage.cached_tokens is None or not usage.prompt_tokens:
        return shared
    each = total / usage.prompt_tokens
    counted = round(usage.cached_tokens * each)
    is_near = counted > 0 and abs(counted - shared) <= _BLOCK_TOKENS * each + 0.05 * total
    return shared if is_near else counted


def _shortened(text: str) -> str:
    if (left_out := len(text) - _PART_CHARACTERS) <= 200:
        return text
    half = _PART_CHARACTERS // 2
    return f"{text[:half]}\n… {left_out:,} characters …\n{text[-half:]}"


def _coloured(stretch: Stretch, start: int, cached: int, shared: int) -> list[tuple[str, str]]:
    first, second = (max(end - start, 0) for end in (cached, max(cached, shared)))
    text = stretch.text
    runs = ("cached", text[:first]), ("missed", text[first:second]), ("computed", text[second:])
    return [(kind, _shortened(run)) for kind, run in runs if run]


def _around(stretches: list[Stretch], at: Break) -> tuple[str, str, str]:
    """The place of the break, and the text before and after it."""
    if at.index == len(stretches):
        return "the end", stretches[-1].text[-_AROUND_CHARACTERS:] if stretches else "", ""
    place, _, text = stretches[at.index]
    before = text[max(at.offset - _AROUND_CHARACTERS, 0) : at.offset]
    return place, "…" * (len(before) < at.offset) + before, text[at.offset :][:_AROUND_CHARACTERS]


@pages.get("request", slow=True)
def request(call: Call, id: str) -> Response:
    summary, contents = find_exchange(call, id)
    ours, at, nearest, theirs = _stretches(summary, contents), Break(0, -1, 0), None, []
    for other, its_contents in _earlier(call, summary) if ours else ():
        if (found := _break(ours, its := _stretches(other, its_contents))) > at:
            at, nearest, theirs = found, other, its
    parts = [stretch for stretch in ours if stretch.role != "setting"]
    starts = list(accumulate((part.length for part in parts), initial=0))
    cached = _cached_characters(starts[-1], at.shared, summary.facts.usage)
    middle = max(sum(start <= at.shared for start in starts) - 1, 0)
    shown = range(max(middle - _AROUND_PARTS, 0), min(middle + _AROUND_PARTS, len(parts)))
    answer = contents.response.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        answer = json.dumps(json.loads(answer), indent=2, ensure_ascii=False)
    return render(
        call,
        "request",
        summary=summary,
        nearest=nearest,
        offset=at.offset,
        sides=nearest and (_around(theirs, at), _around(ours, at)),
        parts=[(parts[i], _coloured(parts[i], starts[i], cached, at.shared)) for i in shown],
        left_out=(shown.start, len(parts) - shown.stop),
        was_changed=contents.sent != contents.body,
        answer=answer,
        candidates=OTHER_CANDIDATES,
    )

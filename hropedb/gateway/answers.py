"""Reads an engine's answer as it passes: its usage, its id, and whether it came whole."""

import json
import re
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import jiter

from hropedb.gateway.assembly import Assembly
from hropedb.limits import RECORDED_ANSWER_BYTES
from hropedb.traffic.request import Json, value_at
from hropedb.traffic.usage import Usage, usage_of

_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_FAILED_EVENTS = ("error", "response.failed")
_FAILED_FINISHES = ("error", "abort")
_PARSED_BYTES = 1 << 18  # a longer JSON answer would hold the event loop up
_PIECE_BYTES = 64  # of the object that holds an event's text
_USAGE = re.compile(rb'"usage"\s*:\s*(?=\{)')
_ID = re.compile(rb'\s*\{\s*"id"\s*:\s*"([^"\\]+)"')

_FIRST_EVENT = re.compile(rb'^data: ?\{(?=\s*")', re.MULTILINE)
_FIRST_MEMBER = re.compile(rb'\A\s*\{(?=\s*")')
_SEARCHED_BYTES = 4096


class AnswerReader:
    """Is fed an answer's bytes, in pieces that may end anywhere, and never raises.

    It holds at most `recorded_answer_bytes`. With `assembles`, it puts a stream's events together.
    """

    def __init__(self, is_stream: bool, assembles: bool) -> None:
        self.is_stream = is_stream
        self.is_whole = self.has_error = self.is_too_long = False
        self.id: str | None = None
        self.usage: Usage | None = None
        self.first_token_at: float | None = None
        """By `time.monotonic`. Only a stream shows it."""
        self.size_bytes = 0
        self._held = bytearray()  # all of a JSON answer, or a stream's unfinished line
        self._data: list[bytes] = []
        self._counts: Json = {}
        self._envelope_bytes = 512
        self._assembly = Assembly() if assembles else None

    def feed(self, piece: bytes) -> None:
        self._held += piece
        if len(self._held) > RECORDED_ANSWER_BYTES.most:
            self.is_too_long = True
            del self._held[:-_PARSED_BYTES]
        if not self.is_stream:
            self.size_bytes = len(self._held)
        elif b"\n" in piece:
            *lines, self._held = self._held.split(b"\n")
            for line in lines:
                self._read_line(line.removesuffix(b"\r"))

    def end(self) -> None:
        """The engine has sent all that it will."""
        if self.is_stream:
            self.feed(b"\n\n")
        elif self.is_too_long or len(self._held) > _PARSED_BYTES:
            self._skim()
        elif (answer := _object(self._held)) is not None:
            self.is_whole = True
            self._note(answer)

    def content(self, api: str | None) -> bytes | None:
        """The answer as JSON text, or as it came if it was no stream. None if it was too long."""
        if self.is_too_long:
            return None
        if not self.is_stream or self._assembly is None:
            return bytes(self._held)
        text = json.dumps(self._assembly.answer(api), ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="backslashreplace")

    def _skim(self) -> None:
        """Finds the usage and the id of a long answer without parsing it."""
        self.is_whole = self._held[-64:].rstrip().endswith(b"}")
        if found := _ID.match(self._held):
            self.id = found[1].decode(errors="replace")
        if found := _USAGE.match(self._held, max(self._held.rfind(b'"usage"'), 0)):
            text = self._held[found.end() : found.end() + _SEARCHED_BYTES].decode(errors="replace")
            with suppress(ValueError, RecursionError):
                self.usage = usage_of(json.JSONDecoder().raw_decode(text)[0])

    def _read_line(self, line: bytearray) -> None:
        if line.startswith(b"data:"):
            self._data.append(bytes(line[5:]))
        elif line.startswith(b"error:"):  # older llama.cpp
            self.has_error = True
        elif not line and self._data:
            data, self._data = b"\n".join(self._data), []
            if (event := _object(data)) is not None:
                self._note(event)
                self._assemble(event, len(data))
            elif data.strip() == b"[DONE]":
                self.is_whole = True

    def _assemble(self, event: Json, size_bytes: int) -> None:
        if self._assembly is None or self.is_too_long:
            return
        self._envelope_bytes = min(self._envelope_bytes, size_bytes)  # which every event repeats
        self.size_bytes += size_bytes - self._envelope_bytes + _PIECE_BYTES
        self.is_too_long = self.size_bytes > RECORDED_ANSWER_BYTES.most
        with suppress(LookupError, TypeError, AttributeError, RecursionError):
            self._assembly.add(event)

    def _note(self, event: Json) -> None:
        kind, choices = str(event.get("type")), event.get("choices")
        choice = choices[0] if choices and isinstance(choices, list) else None
        finish = choice.get("finish_reason") if isinstance(choice, dict) else None
        is_error = event.get("error") or event.get("object") == "error"
        if is_error or kind in _FAILED_EVENTS or finish in _FAILED_FINISHES:
            self.has_error = True
        elif finish or kind in _LAST_EVENTS:
            self.is_whole = True
        if self.first_token_at is None and self.is_stream and _has_output(kind, choice):
            self.first_token_at = time.monotonic()
        holder = event.get("response") or event.get("message") or event
        if isinstance(holder, dict):
            if self.id is None and isinstance(holder.get("id"), str):
                self.id = holder["id"]
            if holder.get("usage") or holder.get("timings"):
                self._count(holder)

    def _count(self, holder: Json) -> None:
        """Anthropic's counts come in two events. llama.cpp's `timings` come even if none do."""
        if isinstance(counts := holder.get("usage"), dict):
            self._counts |= {name: n for name, n in counts.items() if n is not None}
        self.usage = usage_of({"usage": self._counts, "timings": holder.get("timings")})
        timed = [value_at(holder, ("timings", n)) for n in ("cache_n", "prompt_n", "predicted_n")]
        if self.usage is None and all(type(n) is int and 0 <= n < 1 << 48 for n in timed):
            self.usage = Usage(timed[0] + timed[1], timed[0], None, timed[2])


def _object(text: bytes | bytearray) -> Json | None:
    try:
        value = jiter.from_json(bytes(text), cache_mode="keys")
    except ValueError:
        try:  # slower, but it takes an event that ends inside a character or a surrogate pair
            value = json.loads(text.decode(errors="replace"))
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, dict) else None


def _has_output(kind: str, choice: Any) -> bool:
    if not isinstance(choice, dict):
        return kind.endswith("delta")
    delta = choice.get("delta")
    if isinstance(delta, dict) and any(value for name, value in delta.items() if name != "role"):
        return True
    return bool(choice.get("text") or choice.get("finish_reason"))


async def with_member(
    body: AsyncIterator[bytes], is_stream: bool, name: str, value: Json
) -> AsyncIterator[bytes]:
    """Adds a member to a JSON answer, or to a stream's first event, and touches nothing else.

    What comes before it, such as the keep-alives of a long prefill, passes at once.
    """
    held = b""
    async for piece in body:
        held += piece
        if found := (_FIRST_EVENT if is_stream else _FIRST_MEMBER).search(held):
            member = f'"{name}":{json.dumps(value)},'.encode()
            held = held[: found.end()] + member + held[found.end() :]
            break
        passed = held.rfind(b"\n") + 1 if is_stream else len(held) - len(held.lstrip())
        if passed:
            yield held[:passed]
        if len(held := held[passed:]) > _SEARCHED_BYTES:
            break
    yield held
    async for piece in body:
        yield piece

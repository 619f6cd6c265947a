"""What the operator has said about passages: a file of chunks, a store prefix, a pattern."""

import re
import threading
from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate

from hropedb.errors import NotFoundError
from hropedb.gateway.optimize.draft import Draft, Message
from hropedb.gateway.optimize.layouts import tolerating_store_errors
from hropedb.gateway.settings import GatewaySettings
from hropedb.limits import PAGE_ITEMS, PASSAGE_BYTES
from hropedb.protocol.service import At, Service
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.traffic.known_texts import KnownTexts
from hropedb.traffic.passages import PassageFinder, Passages, refers_by_position


class Corpus:
    """Finds the passages of messages. Making one reads every chunk, and keeps only its hash."""

    def __init__(self, settings: GatewaySettings, store: Service) -> None:
        pattern = re.compile(settings.passage_pattern) if settings.passage_pattern else None
        self.finder = PassageFinder(KnownTexts(settings.chunk_texts()), pattern)
        self._store, self._prefix = store, settings.chunks_prefix
        self._found = BoundedCache[int, Passages | None](20_000)
        self._by_position = BoundedCache[int, bool](20_000)
        self._following = threading.Lock()
        if self._prefix is not None:
            self._position = store.changes(self._prefix, None, 1)[1]
            cursor = None
            while True:
                page = store.heads(self._prefix, "main", None, cursor, PAGE_ITEMS.most)
                for head in page.items:
                    self._add(At(head.doc, head.id))
                if (cursor := page.cursor) is None:
                    break

    def follow_store(self) -> None:
        """Learns the documents of the next page of changes. Other threads don't wait for that."""
        if self._prefix is None or not self._following.acquire(blocking=False):
            return
        try:
            with tolerating_store_errors():
                changes = self._store.changes(self._prefix, self._position, PAGE_ITEMS.most)
                moves, self._position = changes[:2]
                for move in moves:
                    if move.doc and move.ref == "main" and move.snapshot:
                        self._add(At(move.doc, move.snapshot))
                        self._found.clear()
        finally:
            self._following.release()

    def _add(self, at: At) -> None:
        with suppress(NotFoundError):
            record = self._store.resolve(at)
            if record.kind == "text" and record.size_bytes <= PASSAGE_BYTES.most:
                self.finder.known.add(self._store.read(at, 0, None, None)[1].decode())

    def find_in(self, text: str) -> Passages | None:
        try:
            return self._found[hash(text)]
        except KeyError:
            return self._found.put(hash(text), self.finder.find(text))

    def find(self, message: Message) -> Passages | None:
        """Its passages. They are movable only if each lies within one block of its content."""
        found = self.find_in(message.text)
        if found and len(message.parts) > 1:
            starts = list(accumulate(len(part.text) + 1 for part in message.parts))
            if any(bisect_right(starts, a) != bisect_right(starts, b) for a, b in found.spans):
                found = found._replace(is_movable=False)
        return found

    def may_move(self, message: Message, found: Passages, draft: Draft) -> bool:
        """False if the instructions or the question name passages by their place."""
        if not found.is_movable or self._refers_by_position(message, found):
            return False
        others = (each for each in draft.messages if each.is_system_prompt or each.is_new)
        return not any(self._refers_by_position(each, self.find(each)) for each in others)

    def _refers_by_position(self, message: Message, found: Passages | None) -> bool:
        text = message.text
        for wording in (text[: found.start], text[found.stop :]) if found else (text,):
            if (refers := self._by_position.get(hash(wording))) is None:
                refers = self._by_position.put(hash(wording), refers_by_position(wording))
            if refers:
                return True
        return False

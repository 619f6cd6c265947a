"""Finds recorded exchanges, in a store of this process or through a server."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from hropedb.errors import InvalidInputError, NotFoundError
from hropedb.gateway.recording.exchange import (
    ID,
    Contents,
    Summary,
    json_value,
    to_contents,
    to_summary,
)
from hropedb.protocol.service import At, Page, Query, Service
from hropedb.protocol.times import encode_time
from hropedb.sdk.inputs import paged
from hropedb.traffic.entry import Entry
from hropedb.versioning.retention import RECORDING_AUTHOR

if TYPE_CHECKING:
    from hropedb.sdk.database import Database
    from hropedb.sdk.remote.transport import Transport

_PROMPT_URLS = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages")
_LONGEST_EXCHANGE_US = 3600 * 1_000_000


class Recordings(ABC):
    """A `prefix` is whole segments of a name: a recorder's, a user's, or one conversation's."""

    @abstractmethod
    def page(
        self,
        prefix: str,
        since_us: int | None,
        until_us: int | None,
        cursor: str | None,
        limit: int,
    ) -> Page[Summary]:
        """Up to `limit` exchanges, the last to end first. It reads no content.

        They arrived from `since_us` on, and were recorded before `until_us`.
        """

    @abstractmethod
    def exchange(self, id: str) -> tuple[Summary, Contents]:
        """Raises `NotFoundError` if there is none with that id."""

    def contents(self, summary: Summary) -> Contents:
        return self.exchange(summary.id)[1]

    def latest(
        self, prefix: str, since_us: int | None, until_us: int | None, limit: int | None
    ) -> list[Summary]:
        """The last `limit` exchanges that arrived in that time, or all of them, oldest first."""
        recorded_by = until_us and until_us + _LONGEST_EXCHANGE_US
        found = paged(lambda cursor, size: self.page(prefix, since_us, recorded_by, cursor, size))
        in_time = (each for each in found if until_us is None or each.facts.time_us < until_us)
        return sorted(islice(in_time, limit), key=lambda summary: summary.facts.time_us)

    def read(self, summaries: Iterable[Summary]) -> Iterator[tuple[Summary, Contents]]:
        """Leaves out those that have been erased or have expired since they were listed."""
        for summary in summaries:
            with suppress(NotFoundError):
                yield summary, self.contents(summary)

    def entries(self, summaries: Iterable[Summary]) -> Iterator[Entry]:
        """For `explain`: the requests in the form in which the engine got them."""
        for summary, contents in self.read(summaries):
            facts = summary.facts
            time = facts.time_us / 1e6
            answered = time + (facts.first_token_ms or facts.total_ms) / 1000
            body = json_value(contents.sent)
            yield Entry(body, facts.url, time, facts.usage, summary.doc, summary.id, answered)


def is_computed(summary: Summary) -> bool:
    return summary.facts.status == 200 and summary.facts.url in _PROMPT_URLS


def computed(summaries: Iterable[Summary]) -> list[Summary]:
    """Those whose prompt an engine computed. Raises `NotFoundError` if there is none."""
    if found := list(filter(is_computed, summaries)):
        return found
    raise NotFoundError("no answered prompt was recorded there in that time")


class StoredRecordings(Recordings):
    """With `tenant`, only the exchanges of that tenant under the recorder's prefix `within`."""

    def __init__(self, store: Service, tenant: str = "", within: str = "") -> None:
        self._store, self._within = store, within and within.removesuffix("/") + "/"
        self._meta = json.dumps({"tenant": tenant}) if tenant else None

    def page(
        self,
        prefix: str,
        since_us: int | None,
        until_us: int | None,
        cursor: str | None,
        limit: int,
    ) -> Page[Summary]:
        name = prefix.removesuffix("/")
        below = f"{name}/" if name else self._within
        query = Query(None, below, RECORDING_AUTHOR, since_us, until_us, self._meta)
        if name and self._store.search(one := query._replace(doc=name, prefix=""), None, 1).items:
            query = one
        found = self._store.search(query, cursor, limit)
        listed = filter(None, map(to_summary, found.items))
        summaries = [each for each in listed if each.facts.time_us >= (since_us or 0)]
        return Page(summaries, found.cursor)

    def exchange(self, id: str) -> tuple[Summary, Contents]:
        if not (parts := ID.fullmatch(id)):
            raise InvalidInputError(f"{id!r:.80} is not the id of an exchange")
        time_us = int(parts[1], 16)
        query = Query(None, self._within, RECORDING_AUTHOR, time_us, time_us + 1, self._meta)
        for summary in map(to_summary, self._store.search(query, None, 1000).items):
            if summary and summary.id == id:
                return summary, self.contents(summary)
        raise NotFoundError(f"there is no recorded exchange {id}")

    def contents(self, summary: Summary) -> Contents:
        _, content = self._store.read(At(summary.doc, summary.snapshot), 0, None, "raw")
        return to_contents(content, summary.facts)


class RemoteRecordings(Recordings):
    """Through a server's traffic routes, which show a tenant its own exchanges."""

    def __init__(self, transport: "Transport") -> None:
        self._transport = transport

    def page(
        self,
        prefix: str,
        since_us: int | None,
        until_us: int | None,
        cursor: str | None,
        limit: int,
    ) -> Page[Summary]:
        since, until = encode_time(since_us), encode_time(until_us)
        query = {"prefix": prefix, "since": since, "until": until, "cursor": cursor, "limit": limit}
        answer = self._transport.call("GET", "/v1/traffic", query)
        return Page(list(map(Summary.from_json, answer["items"])), answer["cursor"])

    def exchange(self, id: str) -> tuple[Summary, Contents]:
        answer = self._transport.call("GET", "/v1/traffic/exchange", {"id": id})
        return Summary.from_json(answer), Contents(*(answer[n].encode() for n in Contents._fields))


def recordings_of(db: "Database") -> Recordings:
    transport = getattr(db._service, "transport", None)
    return RemoteRecordings(transport) if transport else StoredRecordings(db._service)

"""LangGraph's interface for long-term memory, over documents."""

import asyncio
import logging
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from operator import itemgetter

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    ensure_embeddings,
    get_text_at_path,
)

from hropedb import EraseReport, HropeError, InvalidInputError
from hropedb.integrations.connection import Adapter, Location
from hropedb.integrations.langgraph.matching import fields_test, meets
from hropedb.integrations.langgraph.memories import Memories, Memory, Namespace
from hropedb.protocol.checks import check_count, to_json

_Embedded = Mapping[str, Sequence[float]]
"""The vector of each text."""

_log = logging.getLogger(__name__)


class HropeStore(Adapter, BaseStore):
    """One store for blocking and async graphs, which threads and processes may share.

    `db` is a folder, a URL, or a database of either interface, and `token` is for a server. Each
    memory is a document under `prefix`. `index` and `ttl` are LangGraph's settings for semantic
    search and for expiry. A get is one read, and a batch's puts are one commit. A search looks at
    every memory under its namespace.
    """

    supports_ttl = True

    def __init__(
        self,
        db: Location,
        *,
        prefix: str = "memories",
        token: str | None = None,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
    ) -> None:
        self._connect(db, token)
        self._memories = Memories(self._db, prefix)
        self.index_config, self.ttl_config = index, ttl
        self.embeddings = ensure_embeddings(index.get("embed")) if index else None
        self._dims = index.get("dims") if index else None
        self._fields = (index.get("fields") if index else None) or ["$"]
        self._omit_expired = ttl.get("omit_expired", True) if ttl else True
        self._closing = threading.Event()
        if ttl and (minutes := ttl.get("sweep_interval_minutes")):
            weakref.finalize(self, self._closing.set)
            sweeping = self._memories, minutes * 60, self._closing
            threading.Thread(target=_sweep, args=sweeping, daemon=True).start()

    def close(self) -> None:
        """Stops sweeping, and closes a store that this object opened."""
        self._closing.set()
        super().close()

    def history(
        self, namespace: tuple[str, ...], key: str, *, limit: int | None = None
    ) -> list[Item]:
        """What each put made of a memory, newest first, at a read for each. Empty if deleted."""
        versions = self._memories.history(_labels(namespace), str(key), limit)
        return [Item(**version.item_fields()) for version in versions]

    def sweep_ttl(self) -> int:
        """Deletes the memories that have expired, and returns how many. It looks at all."""
        return self._memories.delete_expired()

    def erase(self, namespace: tuple[str, ...], *, dry_run: bool = False) -> EraseReport:
        """Purges the memories in a namespace and below it, with their history, as `Database.erase`.

        Deleted ones go too. Raises `InvalidNamespaceError` for an empty namespace.
        """
        if not namespace:
            raise InvalidNamespaceError("the namespace is empty, and so would take in every memory")
        return self._memories.erase(_labels(namespace), dry_run)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Reads see what was there before the batch. Of two puts of one key, the last counts."""
        ops = list(ops)
        texts, queries = self._to_embed(ops)
        if not (embeddings := self.embeddings):
            return self._run(ops, {}, {})
        documents = _paired(texts, embeddings.embed_documents(texts) if texts else [])
        return self._run(ops, documents, {text: embeddings.embed_query(text) for text in queries})

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """`batch`, which awaits the embedding function and leaves the rest to a thread."""
        ops = list(ops)
        texts, queries = self._to_embed(ops)
        documents: _Embedded = {}
        asked: _Embedded = {}
        if embeddings := self.embeddings:
            documents = _paired(texts, await embeddings.aembed_documents(texts) if texts else [])
            asked = _paired(queries, await asyncio.gather(*map(embeddings.aembed_query, queries)))
        writes = any(isinstance(op, PutOp) for op in ops)
        return await self._worker.run(partial(self._run, ops, documents, asked), writes=writes)

    def _to_embed(self, ops: list[Op]) -> tuple[list[str], list[str]]:
        """The texts of the puts, and the queries, each once."""
        texts = (text for put in _last_puts(ops) for text in self._indexed_texts(put))
        queries = (op.query for op in ops if isinstance(op, SearchOp) and op.query)
        return list(dict.fromkeys(texts)), list(dict.fromkeys(queries))

    def _indexed_texts(self, put: PutOp) -> list[str]:
        if not self.embeddings or put.value is None or put.index is False:
            return []
        to_json(dict(put.value), "the value")  # so that no bad value is paid for
        paths = self._fields if put.index is None else put.index
        return [text for path in paths for text in get_text_at_path(put.value, path)]

    def _run(self, ops: list[Op], documents: _Embedded, queries: _Embedded) -> list[Result]:
        puts = [(put, self._encoded_vectors(put, documents)) for put in _last_puts(ops)]
        results: list[Result] = []
        used: list[Memory] = []
        for op in ops:
            if isinstance(op, GetOp):
                memory = self._memories.get(_labels(op.namespace), op.key, self._omit_expired)
                results.append(Item(**memory.item_fields()) if memory else None)
                used += [memory] if memory and op.refresh_ttl else []
            elif isinstance(op, SearchOp):
                found = self._search(op, queries.get(op.query or ""))
                results.append([SearchItem(**m.item_fields(), score=score) for m, score in found])
                used += [memory for memory, _ in found if op.refresh_ttl]
            elif isinstance(op, ListNamespacesOp):
                results.append(self._list_namespaces(op))
            elif isinstance(op, PutOp):
                results.append(None)
            else:
                raise InvalidInputError(f"unknown operation {type(op).__name__}")
        if used:
            self._memories.renew(used)
        if puts:
            self._memories.write(puts)
        return results

    def _encoded_vectors(self, put: PutOp, documents: _Embedded) -> list[str]:
        if not (texts := self._indexed_texts(put)):
            return []
        from hropedb.integrations.langgraph.vectors import encode

        return encode([documents[text] for text in texts], self._dims)

    def _search(
        self, op: SearchOp, vector: Sequence[float] | None
    ) -> list[tuple[Memory, float | None]]:
        page, passes = _page(op), fields_test(op.filter or {})
        held = self._memories.under(_labels(op.namespace_prefix), self._omit_expired)
        found = [memory for memory in held if passes(memory.value)] if op.filter else held
        if vector is None:
            return [(memory, None) for memory in found[page]]
        from hropedb.integrations.langgraph.vectors import Query

        query = Query(vector, self._dims)
        scored = [(each, query.score(each.vectors, each.doc)) for each in found if each.vectors]
        scored.sort(key=itemgetter(1), reverse=True)
        return [*scored, *((each, None) for each in found if not each.vectors)][page]

    def _list_namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        page, conditions = _page(op), op.match_conditions or ()
        start = next((each.path for each in conditions if each.match_type == "prefix"), ())
        within = tuple(takewhile(lambda label: label != "*", _labels(start)))
        held = self._memories.namespaces(within, self._omit_expired)
        found = (each for each in held if all(meets(each, c) for c in conditions))
        return sorted({each[: op.max_depth] for each in found})[page]


def _labels(namespace: Iterable[str]) -> Namespace:
    if isinstance(namespace, str):
        raise InvalidNamespaceError(f"a namespace is a tuple, not the string {namespace!r}")
    return tuple(namespace)


def _last_puts(ops: list[Op]) -> list[PutOp]:
    puts = [op for op in ops if isinstance(op, PutOp)]
    for put in puts:
        if not isinstance(put.value, Mapping | None):
            raise InvalidInputError(f"a value must be a mapping, not {type(put.value).__name__}")
        if not isinstance(put.ttl, int | float | None):
            raise InvalidInputError(f"ttl must be a number of minutes, not {put.ttl!r}")
    return list({(_labels(put.namespace), put.key): put for put in puts}.values())


def _page(op: SearchOp | ListNamespacesOp) -> slice:
    return slice(check_count(op.offset, "offset"), op.offset + check_count(op.limit, "limit"))


def _paired(texts: list[str], vectors: Sequence[Sequence[float]]) -> _Embedded:
    if len(vectors) != len(texts):
        raise InvalidInputError(f"`embed` gave {len(vectors)} vectors for {len(texts)} texts")
    return dict(zip(texts, vectors, strict=True))


def _sweep(memories: Memories, seconds: float, closing: threading.Event) -> None:
    while not closing.wait(seconds):
        try:
            memories.delete_expired()
        except HropeError as error:
            if not closing.is_set():
                _log.warning("expired memories were not deleted: %s", error)

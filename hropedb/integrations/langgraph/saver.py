"""LangGraph's checkpointer interface, over ledgers."""

import heapq
import warnings
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from functools import partial, wraps
from itertools import islice
from operator import itemgetter
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    PendingWrite,
    get_checkpoint_id,
    get_checkpoint_metadata,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef

import hropedb
from hropedb.integrations.connection import Adapter, Location, is_open
from hropedb.integrations.langgraph import transcripts
from hropedb.integrations.langgraph.ledger import Header, Ledger, LedgerCheckpoint, Owner, Typed
from hropedb.integrations.langgraph.threads import Threads, despite_races

P = ParamSpec("P")
T = TypeVar("T")

_Entries = list[LedgerCheckpoint]
_Match = tuple[str, Ledger, LedgerCheckpoint]  # the checkpoint's id comes first
_Writes = list[PendingWrite]


def _owner(config: RunnableConfig) -> Owner:
    configurable = config["configurable"]
    return Owner(str(configurable["thread_id"]), configurable.get("checkpoint_ns") or "")


def _is_one_ledger(place: dict[str, Any]) -> bool:
    return "thread_id" in place and place.get("checkpoint_ns") is not None


def _config(thread_id: Any, namespace: str, checkpoint_id: str) -> RunnableConfig:
    place = {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    return {"configurable": place}


def _in_thread(
    method: Callable[Concatenate[Any, P], T], *, writes: bool
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def awaited(self: "HropeSaver", /, *args: P.args, **options: P.kwargs) -> T:
        call: Callable[[], T] = partial(getattr(self, method.__name__), *args, **options)
        return await self._worker.run(call, writes=writes)

    return awaited


class HropeSaver(Adapter, BaseCheckpointSaver[Any]):
    """One saver for blocking and async graphs, which threads and processes may share.

    `store` is a folder, a URL, or a database of either interface. All that it writes is under
    `prefix`. `token` is for a server.
    """

    def __init__(
        self,
        store: Location,
        *,
        prefix: str = "langgraph",
        token: str | None = None,
        serde: SerializerProtocol | None = None,
    ) -> None:
        super().__init__(serde=serde)
        if token and is_open(store):  # release 1 took the two together
            warnings.warn("`token` is not used: the database is connected already", stacklevel=2)
            token = None
        self._connect(store, token)
        self._threads = Threads(self._db, prefix)

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Integers, except in a thread brought over from a saver that uses padded strings."""
        if isinstance(current, str):
            return f"{int(current.split('.')[0]) + 1:032}.0"
        return (current or 0) + 1

    # Reading

    def _metadata(self, entry: LedgerCheckpoint) -> dict[str, Any]:
        metadata: dict[str, Any] = self.serde.loads_typed(cast(Typed, entry.header.metadata))
        return metadata

    def _pending(self, tasks: Sequence[Any]) -> _Writes:
        """A task's first write at an index stands, except that errors and the like replace."""
        stored: dict[tuple[str, int], tuple[Any, str, Typed]] = {}
        for task_id, task_path, writes in tasks:
            for index, channel, value in writes:
                if index < 0 or (task_id, index) not in stored:
                    order = writes_sort_key(task_path, task_id, index)
                    stored[task_id, index] = order, channel, value
        return [
            (task_id, channel, self.serde.loads_typed(value))
            for (task_id, _), (_, channel, value) in sorted(stored.items(), key=lambda i: i[1][0])
        ]

    def _load(
        self, ledger: Ledger, entry: LedgerCheckpoint, thread_id: Any, ns: str
    ) -> CheckpointTuple:
        checkpoint, *tasks = ledger.bodies(entry.records)
        parent_id = entry.header.parent_id
        return CheckpointTuple(
            _config(thread_id, ns, entry.header.checkpoint_id),
            self.serde.loads_typed(checkpoint),
            cast(CheckpointMetadata, self._metadata(entry)),
            _config(thread_id, ns, parent_id) if parent_id else None,
            self._pending(tasks),
        )

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """The checkpoint that `config` names, or the thread's latest, or None if there is none."""
        place = config["configurable"] | {"checkpoint_ns": _owner(config).namespace}
        return next(self.list({"configurable": place}, limit=1), None)

    def _matches(
        self,
        ledger: Ledger | None,
        place: dict[str, Any],
        filter: Mapping[str, Any],
        before: str | None,
    ) -> Iterator[_Match]:
        """Those of one ledger, newest first. If its version is dropped, it goes on in the next."""
        namespace, only = place.get("checkpoint_ns"), place.get("checkpoint_id")
        must_check = namespace is not None and "thread_id" not in place
        while ledger:
            try:
                if must_check and ledger.owner().namespace != namespace:
                    return
                for entry in ledger.entries(before, only):
                    if not filter or self._passes(ledger, entry, filter):
                        yield entry.header.checkpoint_id, ledger, entry
                    before = entry.header.checkpoint_id
                return
            except hropedb.NotFoundError:
                ledger = self._threads.ledger(ledger.snapshot.doc)

    def _passes(self, ledger: Ledger, entry: LedgerCheckpoint, filter: Mapping[str, Any]) -> bool:
        record = entry.records.start
        if (metadata := ledger.metadata.get(record)) is None:
            metadata = ledger.metadata[record] = self._metadata(entry)
        return list(map(metadata.get, filter)) == list(filter.values())

    def _load_match(self, match: _Match | None, place: dict[str, Any]) -> CheckpointTuple | None:
        """None if the checkpoint has been dropped since it was found."""
        while match:
            checkpoint_id, ledger, entry = match
            try:
                owner = _owner({"configurable": place}) if _is_one_ledger(place) else ledger.owner()
                thread_id = place.get("thread_id", owner.thread_id)
                return self._load(ledger, entry, thread_id, owner.namespace)
            except hropedb.NotFoundError:
                newer = self._threads.ledger(ledger.snapshot.doc)
                match = next(self._matches(newer, {"checkpoint_id": checkpoint_id}, {}, None), None)
        return None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Newest first, across all the threads and namespaces that `config` leaves open.

        It looks at each one's head, and at the headers of checkpoints until it has found `limit`.
        Only what it yields is loaded.
        """
        place = (config or {}).get("configurable", {})
        ledgers: Sequence[Ledger | None]
        if _is_one_ledger(place):
            ledgers = [self._threads.ledger(self._threads.name(_owner({"configurable": place})))]
        else:
            ledgers = self._threads.ledgers(
                str(place["thread_id"]) if "thread_id" in place else None
            )
        before_id = get_checkpoint_id(before) if before else None
        matches = heapq.merge(
            *(self._matches(ledger, place, filter or {}, before_id) for ledger in ledgers),
            key=itemgetter(0),
            reverse=True,
        )
        loaded = (found for match in matches if (found := self._load_match(match, place)))
        yield from islice(loaded, None if limit is None else max(limit, 0))

    def get_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        doc = self._threads.name(_owner(config))
        return despite_races(partial(transcripts.read_transcript, self._db, self.serde, doc, ref))

    # Writing

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Stores a checkpoint in one durable commit, and returns the config that names it."""
        owner, values = _owner(config), checkpoint["channel_values"]
        header = Header(
            checkpoint["id"],
            self.serde.dumps_typed(get_checkpoint_metadata(config, metadata)),
            get_checkpoint_id(config),
            transcripts.transcript_ids(values),
        )
        # What differs at every step goes first, beside the header, so it disturbs one leaf.
        stored = {key: value for key, value in checkpoint.items() if key != "channel_values"}
        stored["channel_values"] = transcripts.with_pointers(values)
        doc = self._threads.name(owner)
        self._threads.add(
            owner,
            header,
            self.serde.dumps_typed(stored),
            lambda commit: transcripts.write_transcripts(commit, self.serde, doc, values),
        )
        return _config(config["configurable"]["thread_id"], owner.namespace, checkpoint["id"])

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Stores a task's writes beside their checkpoint, in one durable commit."""
        numbered = [
            (WRITES_IDX_MAP.get(channel, index), channel, self.serde.dumps_typed(value))
            for index, (channel, value) in enumerate(writes)
        ]
        if numbered:
            header = Header(config["configurable"]["checkpoint_id"])
            self._threads.add(_owner(config), header, (task_id, task_path, numbered))

    def delete_thread(self, thread_id: str) -> None:
        """Deletes all of a thread's checkpoints and writes, in one commit."""
        self._threads.delete(str(thread_id))

    def erase_threads(self, prefix: str, *, dry_run: bool = False) -> hropedb.EraseReport:
        """Purges each thread whose id is `prefix`, or begins with it and a slash.

        So `users/17` takes in `users/17/trip`, and never `users/170`. Deleted threads go too. Each
        thread is one `Database.erase`, with its rights and costs: if interrupted, call it again.
        """
        return self._threads.erase(prefix, dry_run)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """By reference, however long the thread. The target must have no checkpoints."""
        self._threads.copy(str(source_thread_id), str(target_thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Reads the metadata of every checkpoint under the prefix."""
        doomed = _strings(run_ids)

        def others(ledger: Ledger) -> _Entries | None:
            entries = [*ledger.entries()]
            kept = [e for e in entries if str(self._metadata(e).get("run_id")) not in doomed]
            return kept if len(kept) < len(entries) else None

        for doc in self._threads.names(None) if doomed else ():
            self._threads.thin(doc, others)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """`keep_latest` also keeps the ancestors that a `DeltaChannel` is rebuilt from."""
        if strategy not in ("keep_latest", "delete"):
            raise hropedb.InvalidInputError(
                f"unknown strategy {strategy!r}: use keep_latest or delete"
            )
        for thread_id in _strings(thread_ids):
            if strategy == "delete":
                self.delete_thread(thread_id)
            else:
                for doc in self._threads.names(thread_id):
                    self._threads.thin(doc, self._latest)

    def _latest(self, ledger: Ledger) -> _Entries | None:
        entry, kept = next(ledger.entries(), None), dict[str, LedgerCheckpoint]()
        unseeded = (
            set(self._metadata(entry).get("counters_since_delta_snapshot", ())) if entry else set()
        )
        while entry and entry.header.checkpoint_id not in kept:
            kept[entry.header.checkpoint_id] = entry
            if unseeded:
                (checkpoint,) = ledger.bodies(entry.records[:1])
                unseeded -= self.serde.loads_typed(checkpoint)["channel_values"].keys()
            parent_id = entry.header.parent_id
            entry = next(ledger.entries(only=parent_id), None) if unseeded and parent_id else None
        if sum(len(entry.records) for entry in kept.values()) == ledger.count:
            return None
        return [kept[checkpoint_id] for checkpoint_id in sorted(kept, reverse=True)]

    # The same, from a loop

    aget_tuple = _in_thread(get_tuple, writes=False)
    aget_transcript = _in_thread(get_transcript, writes=False)
    aget_delta_channel_history = _in_thread(
        BaseCheckpointSaver.get_delta_channel_history, writes=False
    )
    aput = _in_thread(put, writes=True)
    aput_writes = _in_thread(put_writes, writes=True)
    adelete_thread = _in_thread(delete_thread, writes=True)
    aerase_threads = _in_thread(erase_threads, writes=True)
    acopy_thread = _in_thread(copy_thread, writes=True)
    adelete_for_runs = _in_thread(delete_for_runs, writes=True)
    aprune = _in_thread(prune, writes=True)

    def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """`list`, for asyncio."""
        listing = partial(self.list, config, filter=filter, before=before, limit=limit)
        return self._worker.iterate(listing, batch=1)


def _strings(ids: Sequence[Any]) -> set[str]:
    if isinstance(ids, str):
        raise hropedb.InvalidInputError(f"expected a list of ids, not the string {ids!r}")
    return set(map(str, ids))

"""Writes exchanges to the store from a thread of its own, so that no answer waits for that."""

import logging
import threading
import time
from dataclasses import dataclass, field
from queue import SimpleQueue

from hropedb.errors import UnavailableError
from hropedb.gateway import metrics
from hropedb.gateway.outgoing import Incoming
from hropedb.gateway.preparation import Prepared
from hropedb.gateway.recording.exchange import Facts, document_name, to_content, to_note
from hropedb.gateway.upstream import Reply
from hropedb.limits import RECORDING_QUEUE_BYTES
from hropedb.protocol.operations import Write
from hropedb.traffic.request import api_of_url, user_of
from hropedb.versioning.store import Store

_log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.05  # between commits, so that a busy gateway's exchanges share one
_BATCH_BYTES = 1 << 20  # a commit holds up a folder's other writers
_OVERHEAD_BYTES = 4096  # of the objects around an exchange
_FLUSH_SECONDS = 60


@dataclass
class Recording:
    """An exchange in progress. No header is part of it, and so no credential."""

    doc: str
    tenant: str
    url: str
    model: str
    body: bytes
    rewritten: bytes | None
    salt: str | None
    is_held_out: bool | None
    time_us: int
    began: float
    """By `time.monotonic`, like `ended`."""
    ended: float = 0.0
    result: str = ""
    reply: Reply | None = None
    status: int = 499
    """Stands if no replica replied: the gateway's own, or 499 if the caller left."""
    held_bytes: int = field(default=0, init=False)

    def as_write(self) -> Write:
        reply, response = self.reply, b""
        reader = reply and reply.reader
        if reader and (content := reader.content(api_of_url(self.url))):
            response = content.decode(errors="replace").encode()
        first_token_at = reader and reader.first_token_at
        facts = Facts(
            self.time_us,
            self.url,
            self.model[:200],
            reply.status if reply else self.status,
            reply.ending if reply else "abandoned" if self.status == 499 else "failed",
            reply.replica.url if reply else "",
            self.result,
            self.is_held_out,
            reader.usage if reader else None,
            round(1000 * (first_token_at - self.began)) if first_token_at else None,
            round(1000 * (self.ended - self.began)),
            len(self.body),
            len(response),
        )
        salt = self.salt if reply and reply.is_salted else None
        content = to_content(self.body, response, salt, self.rewritten)
        note = to_note(facts, self.tenant)
        return Write(self.doc, "main", None, note, content=content, kind="text")


class Recorder:
    """Holds at most `recording_queue_bytes` of exchanges, open or waiting, and drops more."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._committer = store.traffic_committer
        self._prefix = prefix
        self._queue: SimpleQueue[Recording | None] = SimpleQueue()
        self._held_bytes = 0
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="recorder", daemon=True)
        self._thread.start()

    def begin(self, incoming: Incoming, prepared: Prepared) -> Recording | None:
        """None if the request has no body, or there is no room. Otherwise `end` must follow."""
        if incoming.body is None or incoming.content is None:
            return None
        outgoing, tenant = prepared.outgoing, incoming.tenant
        conversation = prepared.conversation or incoming.route.rpartition("/")[2]
        recording = Recording(
            doc=document_name(self._prefix, user_of(incoming.body), tenant, conversation),
            tenant=tenant,
            url="/v1" + incoming.route,
            model=model if isinstance(model := incoming.body.get("model"), str) else "",
            body=incoming.content,
            rewritten=None if outgoing.content is incoming.content else outgoing.content,
            salt=outgoing.salt,
            is_held_out=prepared.is_held_out,
            time_us=incoming.time_us,
            began=incoming.began,
        )
        size_bytes = _OVERHEAD_BYTES + len(recording.body) + len(recording.rewritten or b"")
        return recording if self._hold(recording, size_bytes) else None

    def end(self, recording: Recording) -> None:
        recording.ended = time.monotonic()
        if self._hold(recording, recording.reply.reader.size_bytes if recording.reply else 0):
            self._queue.put(recording)

    def close(self) -> None:
        """Writes all that has ended. Gives up on a store that does not answer."""
        self._queue.put(None)
        self._thread.join(_FLUSH_SECONDS)

    def _hold(self, recording: Recording, size_bytes: int) -> bool:
        with self._lock:
            if self._held_bytes + size_bytes <= RECORDING_QUEUE_BYTES.most:
                self._held_bytes += size_bytes
                recording.held_bytes += size_bytes
                return True
            self._held_bytes -= recording.held_bytes
        metrics.DROPPED.inc()
        return False

    def _serve(self) -> None:
        while self._write_next_batch():
            if self._queue.empty():
                time.sleep(_GATHER_SECONDS)

    def _write_next_batch(self) -> bool:
        """False once the recorder is closed."""
        batch, size_bytes = [], 0
        while recording := self._queue.get():
            batch.append(recording)
            size_bytes += recording.held_bytes
            if self._queue.empty() or size_bytes >= _BATCH_BYTES:
                break
        if batch:
            self._write(batch)
        with self._lock:
            self._held_bytes -= size_bytes
        return recording is not None

    def _write(self, batch: list[Recording]) -> None:
        try:
            self._committer.commit([recording.as_write() for recording in batch], None)
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, UnavailableError):
                for recording in batch:  # only the one that is at fault should be lost
                    self._write([recording])
                return
            metrics.FAILURES.labels("recorder").inc()
            metrics.DROPPED.inc(len(batch))
            _log.exception("recorder_failed")
        else:
            metrics.RECORDED.inc(len(batch))

"""Caps on the bytes stored under name prefixes.

A snapshot is charged for its record, and for the leaves that none of its parents has. So a charge
depends on one document alone, and tells a tenant nothing of what others store. Each quota has a
counter of all its charges, and one for each document, which a purge takes off the first.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from hashlib import sha256
from itertools import accumulate, chain, islice
from typing import NamedTuple

from hropedb import limits
from hropedb.errors import CorruptionError, LimitError
from hropedb.protocol.checks import check_count, check_line, check_name
from hropedb.protocol.service import Quota
from hropedb.rope.content import Kind
from hropedb.rope.tree import Child, RopeTree
from hropedb.storage import paging
from hropedb.storage.backend import (
    EVERYTHING,
    QUOTAS_VERSION,
    Addition,
    Backend,
    Reader,
    Space,
    Writer,
)
from hropedb.storage.bounded_cache import BoundedCache
from hropedb.storage.nodes import Nodes
from hropedb.storage.records import Document, Record, pack, unpack
from hropedb.storage.upload import Upload
from hropedb.versioning import summaries
from hropedb.versioning.view import View

FORMAT = 2
"""Release 1 would write without counting, so a store with a quota shuts it out."""

_CUT_BYTES = 32 << 10
"""A write that shortens its document may be charged this much even when there is no room."""

_MAX_NODES_OPENED = 4096
_DOCUMENTS_PER_COUNT = 100
_RULE, _PRUNED = b"r", b"s"


class _Rule(NamedTuple):
    prefix: str
    max_bytes: int
    counter: bytes
    """The key of its total, and the start of those of its documents."""
    is_counted: bool = False
    """Whether the documents that were there before it have all been counted."""

    def counter_of(self, doc: Document) -> bytes:
        return self.counter + doc.number.to_bytes(5)

    def error(self, what: str) -> LimitError:
        return LimitError(
            f"the quota of {repr(self.prefix) if self.prefix else 'the whole store'} is "
            f"{self.max_bytes:,} bytes, and has no room for {what}: erase documents, let gc drop "
            "old snapshots, or raise the quota"
        )


_rules_by_version = BoundedCache[bytes, dict[str, _Rule]](8)


def _rules(reader: Reader) -> dict[str, _Rule]:
    """By prefix. A version is random, so it stands for the same rules in every store."""
    if (version := reader.value(Space.SETTINGS, QUOTAS_VERSION)) is None:
        return {}
    if (known := _rules_by_version.get(version)) is not None:
        return known
    rows = (row for page in paging.values(paging.within(reader), Space.QUOTAS) for row in page)
    found = (_Rule(*unpack(value, "a quota")) for key, value in rows if key.startswith(_RULE))
    return _rules_by_version.put(version, {rule.prefix: rule for rule in found})


def _covering(reader: Reader, name: str) -> list[_Rule]:
    if not (rules := _rules(reader)):
        return []
    prefixes = "", *accumulate(name.split("/"), "{}/{}".format)
    return [rules[prefix] for prefix in prefixes if prefix in rules]


def _counters(reader: Reader, keys: list[bytes]) -> list[int]:
    return [int.from_bytes(row or b"", signed=True) for row in reader.values_of(Space.USAGE, keys)]


def _new_leaf_bytes(tree: RopeTree, parents: Iterable[RopeTree]) -> int:
    """Opens both sides a level at a time, where they differ. A vast change is rounded up."""
    new, old = [tree], list(parents)
    while True:
        level = max(node.level for node in new + old)
        known = {node.fingerprint for node in old}
        distinct = {node.fingerprint: node for node in new}
        new = [node for fingerprint, node in distinct.items() if fingerprint not in known]
        old = list({n.fingerprint: n for n in old if n.fingerprint not in distinct}.values())
        if not (new and level) or max(len(new), len(old)) > _MAX_NODES_OPENED:
            return sum(node.size_bytes for node in new)
        if level == 1:  # the leaves need not be read
            return sum(size for _, size in _leaves(new) - _leaves(old))
        new, old = _opened(new, level), _opened(old, level)


def _leaves(nodes: list[RopeTree]) -> set[Child]:
    return {leaf for n in nodes for leaf in n.children() or [Child(n.fingerprint, n.size_bytes)]}


def _opened(nodes: list[RopeTree], level: int) -> list[RopeTree]:
    """With each node of that level replaced by its children."""
    children = (n.child(i) for n in nodes if n.level == level for i in range(len(n.children())))
    return [*children, *(node for node in nodes if node.level < level)]


def _charge(record: Record, parents: list[Record], load: Callable[[Record], RopeTree]) -> int:
    try:
        content_bytes = _new_leaf_bytes(load(record), map(load, parents))
    except CorruptionError:  # which must stop neither gc nor a write that mends it
        content_bytes = record.size_bytes
    return len(record.body()) + content_bytes


class Meter:
    """The charges of one commit. `settle` must follow the last of them."""

    __slots__ = ("_charges", "_growing", "_writer")

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._charges: dict[Document, int] = {}
        self._growing: set[_Rule] = set()

    def charge(
        self, doc: Document, record: Record, tree: RopeTree, load: Callable[[Record], RopeTree]
    ) -> None:
        if not (rules := _covering(self._writer, doc.name)):
            return
        parents = _parents(self._writer, doc, record)
        size_bytes = _charge(record, parents, lambda each: tree if each is record else load(each))
        self._charges[doc] = self._charges.get(doc, 0) + size_bytes
        if not (parents and tree.size_bytes < parents[0].size_bytes and size_bytes <= _CUT_BYTES):
            self._growing.update(rules)

    def settle(self) -> None:
        """Raises `LimitError` if a quota has no room, and the transaction must then be undone."""
        if not self._charges:
            return
        writer, totals, additions = self._writer, Counter[_Rule](), Counter[bytes]()
        for doc, size_bytes in self._charges.items():
            if _still_exists(writer, doc):
                for rule in _covering(writer, doc.name):
                    totals[rule] += size_bytes
                    additions[rule.counter_of(doc)] += size_bytes
        capped = [rule for rule in totals if rule in self._growing]
        additions.update({rule.counter: size_bytes for rule, size_bytes in totals.items()})
        mosts = {rule.counter: (rule.max_bytes,) for rule in capped}
        if not writer.add_within([Addition(*a, *mosts.get(a[0], ())) for a in additions.items()]):
            used = dict(zip(capped, _counters(writer, list(mosts)), strict=True))
            full = max(capped, key=lambda rule: used[rule] + totals[rule] - rule.max_bytes)
            raise full.error(f"{totals[full]:,} more")


def _parents(reader: Reader, doc: Document, record: Record) -> list[Record]:
    return list(filter(None, (reader.snapshot(doc, parent) for parent in record.parents)))


def _still_exists(reader: Reader, doc: Document) -> bool:
    found = reader.document(doc.name)
    return found is not None and found.number == doc.number


def check_size(reader: Reader, name: str, size_bytes: int) -> None:
    """For content that is stored before its commit, and so before it is charged."""
    _check_size(_covering(reader, name), size_bytes)


def _check_size(rules: list[_Rule], size_bytes: int) -> None:
    for rule in rules:
        if size_bytes > rule.max_bytes:
            raise rule.error("content that is larger than that")


class CappedUpload(Upload):
    """Stops once it alone is larger than a quota, so that it can't fill the disk meanwhile."""

    def __init__(self, backend: Backend, nodes: Nodes, kind: Kind, name: str) -> None:
        self._rules, self._size_bytes = backend.read(partial(_covering, name=name)), 0
        super().__init__(backend, nodes, kind)

    def write(self, data: bytes) -> None:
        self._size_bytes += len(data)
        _check_size(self._rules, self._size_bytes)
        super().write(data)


def release(writer: Writer, docs: Sequence[Document]) -> None:
    """Gives back all that those documents were charged. Call it as they are dropped."""
    owed = [(rule, rule.counter_of(doc)) for doc in docs for rule in _covering(writer, doc.name)]
    totals, keys = Counter[bytes](), [key for _, key in owed]
    for (rule, key), size_bytes in zip(owed, _counters(writer, keys), strict=True):
        if size_bytes:
            totals[rule.counter] -= size_bytes
            writer.set_value(Space.USAGE, key, None)
    if totals:
        writer.add_within([Addition(*total) for total in totals.items()])


def note_pruned(writer: Writer, doc: Document) -> None:
    """For `recount_pruned`: the children of dropped snapshots now bear more of the charge."""
    if _covering(writer, doc.name):
        writer.set_value(Space.QUOTAS, _PRUNED + doc.number.to_bytes(5), doc.name.encode())


def forget(writer: Writer, doc: Document) -> None:
    release(writer, [doc])
    if _rules(writer):
        writer.set_value(Space.QUOTAS, _PRUNED + doc.number.to_bytes(5), None)


def recount_pruned(backend: Backend, nodes: Nodes) -> None:
    """The caller holds the lock of gc."""

    def fetch(reader: Reader) -> list[tuple[bytes, bytes]]:
        return reader.values(Space.QUOTAS, _PRUNED, _DOCUMENTS_PER_COUNT)

    def unmark(writer: Writer, keys: list[bytes]) -> None:
        for key in keys:
            writer.set_value(Space.QUOTAS, key, None)

    while marks := dict(backend.read(fetch)):
        _recount(backend, nodes, [name.decode() for name in marks.values()])
        backend.write(partial(unmark, keys=list(marks)))


def _recount(backend: Backend, nodes: Nodes, names: list[str]) -> None:
    """Adds what the counters were short of at one moment, so that writes may go on meanwhile."""

    def count(reader: Reader) -> list[tuple[Document, _Rule, int]]:
        tree, errors = View(reader, nodes).tree, []
        for doc in reader.documents_named(names):
            rules = _covering(reader, doc.name)
            size_bytes = sum(
                _charge(record, _parents(reader, doc, record), tree)
                for record in summaries.records_of(reader, doc)
            )
            counted = _counters(reader, [rule.counter_of(doc) for rule in rules])
            errors += [(doc, r, size_bytes - old) for r, old in zip(rules, counted, strict=True)]
        return errors

    def correct(writer: Writer) -> None:
        additions = Counter[bytes]()
        for doc, rule, error in errors:
            current = _rules(writer).get(rule.prefix)
            if error and current and current.counter == rule.counter and _still_exists(writer, doc):
                additions.update({rule.counter: error, rule.counter_of(doc): error})
        writer.add_within([Addition(*addition) for addition in additions.items()])

    errors = backend.read(count)
    backend.write(correct, names)


def report(reader: Reader) -> dict[str, Quota]:
    rules = sorted(_rules(reader).values())
    used = _counters(reader, [rule.counter for rule in rules])
    return {r.prefix: Quota(r.max_bytes, each) for r, each in zip(rules, used, strict=True)}


def _save(writer: Writer, prefix: str, rule: _Rule | None) -> None:
    """It needs the lock `EVERYTHING`, so that no write goes by rules that have been replaced."""
    count = len(_rules(writer).keys() - {prefix}) + bool(rule)
    limits.QUOTAS_PER_STORE.check(count)
    writer.set_value(Space.QUOTAS, _RULE + sha256(prefix.encode()).digest(), rule and pack(rule))
    writer.set_value(Space.SETTINGS, QUOTAS_VERSION, os.urandom(16) if count else None)
    if not count:
        writer.drop_values(Space.QUOTAS, _PRUNED)


def set_quota(backend: Backend, nodes: Nodes, prefix: str, max_bytes: int | None) -> None:
    if check_line(prefix, "the prefix"):
        prefix = check_name(prefix.removesuffix("/"), "the prefix")
    if max_bytes is not None:
        check_count(max_bytes, "max_bytes")

    def change(writer: Writer) -> _Rule | None:
        old, new = _rules(writer).get(prefix), None
        if max_bytes is not None:
            writer.require_format(FORMAT)
            new = (old or _Rule(prefix, 0, os.urandom(8)))._replace(max_bytes=max_bytes)
            writer.add_within([Addition(new.counter, 0)])
        elif old:
            writer.drop_values(Space.USAGE, old.counter)
        _save(writer, prefix, new)
        return new

    def finish(writer: Writer) -> None:
        if rule and (current := _rules(writer).get(prefix)) and current.counter == rule.counter:
            _save(writer, prefix, current._replace(is_counted=True))

    if (rule := backend.write(change, [EVERYTHING])) and not rule.is_counted:
        below = (doc.name for doc in paging.documents(backend.read, prefix and prefix + "/"))
        names = chain(filter(None, [prefix]), below)
        with backend.collecting():
            while page := list(islice(names, _DOCUMENTS_PER_COUNT)):
                _recount(backend, nodes, page)
        backend.write(finish, [EVERYTHING])

"""gc's last phase: replaces packs, a group at a time, with new ones that hold their live nodes."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import gt

from hropedb.errors import UnavailableError
from hropedb.rope.graph import KEPT, REACHED, REPEATED
from hropedb.rope.packing import Batch
from hropedb.storage import blobs
from hropedb.storage.backend import EVERYTHING, Backend, NewPack, Reader, Writer
from hropedb.storage.blobs import ZstdLevel
from hropedb.storage.nodes import is_full_size, quick_packs
from hropedb.storage.reachability import PackInfo, Reachability, find_indexed, read_pack

# One read decompresses a whole pack, so a merge stops at whichever of these it reaches first.
_MERGED_BODY_BYTES = 4 << 20
_MERGED_STORED_BYTES = 384 << 10
_MIXED_STORED_BYTES = 2 << 20  # with uploads, whose fast level overstates what they will take
_MERGED_NODES = 60_000
_SMALL_STORED_BYTES = 96 << 10

# With more than so many bytes to compress, gc takes a faster level, to end in about a minute.
_LEVELS = ((128 << 20, ZstdLevel.HIGHEST), (512 << 20, ZstdLevel.HIGH))


def repack(batch: Batch, level: ZstdLevel, final: bool = True) -> list[NewPack]:
    """Puts versions of the same regions into one compression window, sorted by tree level."""
    batch.group_by_level()
    return [
        NewPack(blobs.encode(body, level, final), fingerprints, loose=False)
        for body, fingerprints in batch.bodies(blobs.MAX_BODY_BYTES - (1 << 20))
    ]


def _is_upload(pack: PackInfo) -> bool:
    return pack.is_final and is_full_size(pack.body_bytes)


def _is_compressed_upload(pack: PackInfo) -> bool:
    return _is_upload(pack) and pack.stored_bytes < 0.8 * pack.body_bytes


def _has_uploads_among_history(packs: list[PackInfo]) -> bool:
    """Uploads that the new history outweighs are part of it, such as a folder's larger commits."""
    uploads = sum(pack.body_bytes for pack in packs if _is_compressed_upload(pack))
    return 0 < uploads <= sum(pack.body_bytes for pack in packs if not pack.is_final)


def _is_small(stored_bytes: int, body_bytes: int) -> bool:
    is_small = stored_bytes < _SMALL_STORED_BYTES and body_bytes < _MERGED_BODY_BYTES // 2
    return is_small and not is_full_size(body_bytes)


def _groups(packs: list[PackInfo], max_stored_bytes: int) -> Iterator[list[PackInfo]]:
    group: list[PackInfo] = []
    for pack in packs:
        group.append(pack)
        if (
            sum(pack.body_bytes for pack in group) >= _MERGED_BODY_BYTES
            or sum(pack.stored_bytes for pack in group) >= max_stored_bytes
            or sum(pack.node_count for pack in group) >= _MERGED_NODES
        ):
            yield group
            group = []
    if group:
        yield group


class Sweep:
    """`before_swap` runs first in each transaction that drops packs, and may mark more nodes.

    `catch_up` runs before that transaction, to do what it can while no writer is held off.
    """

    def __init__(
        self,
        backend: Backend,
        marks: Reachability,
        before_swap: Callable[[Writer], None],
        catch_up: Callable[[], None] = lambda: None,
    ) -> None:
        self._catch_up = catch_up
        self._backend, self._marks, self._before_swap = backend, marks, before_swap
        self.written: set[int] = set()
        self.small: list[tuple[int, int]] = []
        """The stored size and the number of each small pack that it leaves."""

    def run(self, packs: list[PackInfo]) -> None:
        dead, uploads, history = list[PackInfo](), list[PackInfo](), list[PackInfo]()
        is_mixed = _has_uploads_among_history(packs)
        for pack in packs:
            if not any(self._wanted(pack)):
                dead.append(pack)
            elif is_mixed and _is_compressed_upload(pack):
                history.append(pack)
            elif _is_small(pack.stored_bytes, pack.body_bytes) or not self._keep_whole(pack):
                (uploads if _is_upload(pack) else history).append(pack)
        for group in _groups(dead, _MERGED_BODY_BYTES):  # first, since that needs no room
            self._replace(group, quick_packs)
        for group in _groups(uploads, _MERGED_STORED_BYTES):
            self._replace(group, quick_packs)
        # History gains much from a wide window and a high level. Uploads would only get slower.
        size_bytes = sum(pack.body_bytes for pack in history)
        level = next((level for most, level in _LEVELS if size_bytes <= most), ZstdLevel.MEDIUM)
        for group in _groups(history, _MIXED_STORED_BYTES if is_mixed else _MERGED_STORED_BYTES):
            if len(group) > 1 or not self._keep_whole(group[0]):
                self._replace(group, partial(repack, level=level))

    def _wanted(self, pack: PackInfo) -> bytes:
        """For each node, whether it is live and no other pack has kept it."""
        return self._marks.graph.test(self._marks.ids(pack), REACHED, lacking=KEPT)

    def _keep_whole(self, pack: PackInfo) -> bool:
        """Leaves the pack as it is, if it can. Returns whether it did."""
        graph, ids = self._marks.graph, self._marks.ids(pack)
        if not (pack.is_final and all(self._wanted(pack))):
            return False
        if any(graph.test(ids, REPEATED)):  # other copies will go, so the index must lead to these
            find = partial(find_indexed, number=pack.number, fingerprints=graph.fingerprints(ids))
            if not all(self._backend.read(find)):
                return False
        graph.sweep(ids)
        self._note(pack.number, pack.stored_bytes, pack.body_bytes)
        return True

    def _note(self, number: int, stored_bytes: int, body_bytes: int) -> None:
        if _is_small(stored_bytes, body_bytes):
            self.small.append((stored_bytes, number))

    def _replace(
        self, group: list[PackInfo], rewrite: Callable[[Batch], Iterable[NewPack]]
    ) -> None:
        self._catch_up()
        marks, wanted = self._marks, list(map(self._wanted, group))
        fresh = list(rewrite(self._backend.peek(partial(_select, group=group, chosen=wanted))))

        def swap(writer: Writer) -> tuple[list[NewPack], list[int]]:
            self._before_swap(writer)
            now = map(self._wanted, group)
            revived = [bytes(map(gt, *pair)) for pair in zip(now, wanted, strict=True)]
            added = fresh + repack(_select(writer, group, revived), ZstdLevel.MEDIUM, final=False)
            for pack in group:
                names = marks.graph.fingerprints(marks.ids(pack)) if pack.is_intact else None
                writer.drop_pack(pack.number, names)
            return added, writer.add_packs(added)

        for new, number in zip(*self._backend.write(swap, [EVERYTHING]), strict=True):
            self.written.add(number)
            self._note(number, len(new.blob), blobs.body_size(new.blob))
        for pack in group:
            marks.graph.sweep(marks.ids(pack))


def _select(reader: Reader, group: list[PackInfo], chosen: list[bytes]) -> Batch:
    """Reads again the packs in which any node is chosen."""
    nodes = Batch()
    for pack, flags in zip(group, chosen, strict=True):
        if any(flags):
            found = read_pack(reader, pack.number)
            if not found or found[0] != pack:
                raise UnavailableError(f"pack {pack.number} changed while gc was at work on it")
            nodes.extend(found[1].select(flags))
    return nodes

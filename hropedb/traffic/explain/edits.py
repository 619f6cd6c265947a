"""A fix made of changes to the text of pieces."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hropedb.traffic.explain.fixes import Fix, Moved
from hropedb.traffic.explain.pieces import Chunks, Memo, Piece, Pieces, Prompt


@dataclass(eq=False, slots=True)
class Edit:
    """Puts `new` for `old` in the first piece of that head and name that holds it.

    It names text and no position, so it applies whichever other edits have been made.
    """

    head: str
    name: str
    old: Chunks
    new: Chunks


class Edits:
    """What an edit takes out goes behind the shared text. There it is computed once, or, if the
    history grows in front of it, `every_time`."""

    def __init__(self, cause: str, pieces: Pieces, every_time: bool = False) -> None:
        self._cause, self._pieces, self._every_time = cause, pieces, every_time
        self._by_request: dict[int, list[Edit]] = defaultdict(list)
        self._edited = Memo(self._edit)

    def add(self, edit: Edit, requests: Iterable[int]) -> None:
        if edit.old and edit.old != edit.new:
            for request in requests:
                self._by_request[request].append(edit)

    def fix(self) -> Fix | None:
        return Fix(self._cause, self._apply) if self._by_request else None

    def _apply(self, prompts: Sequence[Prompt]) -> tuple[list[Prompt], Moved]:
        mended, moved, edited = list(prompts), {}, self._edited
        computed: set[Edit] = set()
        for request in sorted(self._by_request):
            prompt, tokens = list(prompts[request]), 0.0
            for edit in self._by_request[request]:
                for at, piece in enumerate(prompt):
                    if piece.head == edit.head and (new := edited[piece, edit]):
                        prompt[at] = new
                        if self._every_time or edit not in computed:
                            tokens += piece.tokens - new.tokens
                        computed.add(edit)
                        break
            mended[request], moved[request] = tuple(prompt), tokens
        return mended, moved

    def _edit(self, pair: tuple[Piece, Edit]) -> Piece | None:
        (head, chunks, _, name), edit = pair
        at, size = -1, len(edit.old)
        for _ in range(chunks.count(edit.old[0]) if name == edit.name else 0):
            at = chunks.index(edit.old[0], at + 1)
            if chunks[at : at + size] == edit.old:
                chunks = chunks[:at] + edit.new + chunks[at + size :]
                return self._pieces.of_chunks(head, chunks, name)
        return None

"""Stored branches as prompts, in the order that computes each shared prefix once."""

from array import array
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any, NamedTuple

from hropedb.engines.local_tokenizer import as_tokenizer
from hropedb.engines.messages import as_chat
from hropedb.engines.tokenizer import Tokenizer
from hropedb.errors import InvalidInputError, NotFoundError
from hropedb.export.hits import shared_with_previous
from hropedb.export.prefixes import forks
from hropedb.export.prompt import Prompt, PromptSet
from hropedb.limits import PROMPT_CHARACTERS
from hropedb.rope.value import Rope
from hropedb.sdk.branch import Branch
from hropedb.sdk.chat import Chat
from hropedb.sdk.database import Database
from hropedb.sdk.snapshot import Snapshot


class SharedPrefix(NamedTuple):
    """`fingerprint` is that of a document which holds just this prefix. `users` are prompt ids."""

    length: int
    fingerprint: str
    users: list[str]


class _BranchPrompt(NamedTuple):
    content: "str | array[int]"
    id: str
    messages: list[dict[str, Any]]


class BranchPrompts(PromptSet):
    """What `branch_prompts` returns."""

    unit: str
    length: int
    shared_length: int

    def __init__(
        self, entries: list[_BranchPrompt], snapshots: dict[str, str], tokenizer: Tokenizer | None
    ) -> None:
        self._entries = sorted(entries, key=lambda entry: (entry.content, entry.id))
        self._shared = shared_with_previous([entry.content for entry in self._entries])
        self._tokenizer = tokenizer
        self.snapshots = snapshots
        self.unit = "characters" if entries and isinstance(entries[0].content, str) else "tokens"
        self.length = sum(len(entry.content) for entry in entries)
        self.shared_length = sum(self._shared)
        """How much of `length` an engine need not compute, before it rounds to whole blocks."""

    def __len__(self) -> int:
        return len(self._entries)

    def _build(self, position: int) -> Prompt:
        content, id, messages = self._entries[position]
        return Prompt(id, messages, None if isinstance(content, str) else content.tolist())

    @property
    def prefixes(self) -> list[SharedPrefix]:
        """Each prefix at which prompts part, before those that extend it. Lengths are in `unit`."""
        return [
            SharedPrefix(
                fork.length,
                Rope(self._entries[fork.users.start].content[: fork.length]).fingerprint,
                [self._entries[user].id for user in fork.users],
            )
            for fork in forks(self._shared)
        ]

    def manifest(self) -> dict[str, Any]:
        """The snapshots that were read, and the prefixes that they share, as plain values."""
        return {
            "tokenizer": self._tokenizer and self._tokenizer.name,
            "snapshots": self.snapshots,
            "unit": self.unit,
            "length": self.length,
            "shared_length": self.shared_length,
            "prefixes": [prefix._asdict() for prefix in self.prefixes],
        }


def branch_prompts(
    branches: Iterable[Branch | Chat | Snapshot],
    *,
    tokenizer: Tokenizer | str | PathLike[str] | None = None,
) -> BranchPrompts:
    """Branches or snapshots of text, chats or tokens, depth first. Ids read `document@branch`.

    With a tokenizer, a chat goes through the model's chat template and other text is a raw prompt:
    the same ids that an engine makes of them, so that later traffic finds them cached. It reads
    them all into memory.
    """
    tokenizer = as_tokenizer(tokenizer)
    entries, snapshots = [], {}
    for given in branches:
        branch = given.branch if isinstance(given, Chat) else given
        if not isinstance(branch, Branch | Snapshot):
            raise InvalidInputError(f"expected a branch or a snapshot, not {type(branch).__name__}")
        snapshot = branch if isinstance(branch, Snapshot) else branch.head
        id = f"{snapshot.doc}@{snapshot.id if isinstance(branch, Snapshot) else branch.name}"
        if id not in snapshots:
            snapshots[id] = snapshot.id
            entries.append(_branch_prompt(id, snapshot, tokenizer))
    if len({type(entry.content) for entry in entries}) > 1:
        raise InvalidInputError("text and tokens can be exported together only with a tokenizer")
    return BranchPrompts(entries, snapshots, tokenizer)


def select_branches(
    db: Database, docs: Sequence[str], prefix: str, names: Sequence[str]
) -> list[Branch]:
    """The branches of `docs`, or else of the text and tokens under `prefix`; of any of `names`."""
    if docs and prefix:
        raise InvalidInputError("name documents or give a prefix, not both")
    found = [
        db.branch(doc, name)
        for doc in docs or db.docs(prefix)
        for name in db.branches(doc)
        if not names or name in names
    ]
    if not docs:
        found = [branch for branch in found if branch.head.kind != "bytes"]
    if not found:
        raise NotFoundError("no branch of text or tokens is selected")
    return found


def _branch_prompt(id: str, snapshot: Snapshot, tokenizer: Tokenizer | None) -> _BranchPrompt:
    if snapshot.kind == "bytes":
        raise InvalidInputError(f"{id} holds bytes, and a prompt is text or tokens")
    PROMPT_CHARACTERS.check(snapshot.length)
    content = snapshot.read()
    if not isinstance(content, str):
        return _BranchPrompt(array("I", content), id, [])
    chat = as_chat(content)
    messages = chat or [{"role": "user", "content": content}]
    if tokenizer is None:
        return _BranchPrompt(content, id, messages)
    try:
        ids = tokenizer.encode_chat(chat) if chat else tokenizer.encode(content)
    except InvalidInputError as error:
        raise InvalidInputError(f"{id}: {error}") from error
    return _BranchPrompt(array("I", ids), id, messages)

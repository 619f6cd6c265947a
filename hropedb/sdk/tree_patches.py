"""The changes between two trees, as a patch that `git apply` reads."""

import re
from collections.abc import Iterator
from contextlib import closing

from hropedb import limits
from hropedb.protocol.trees import FileChange
from hropedb.rope.tree import RopeTree
from hropedb.sdk.tree import Tree

_GIT_MODES = {"file": "100644", "executable": "100755", "link": "120000"}
_NEEDS_QUOTING = re.compile(r'[\x00-\x1f\x7f"\\]')
_BINARY_PROBE_BYTES = 8000


def _quoted(path: str) -> str:
    escaped = _NEEDS_QUOTING.sub(lambda found: f"\\{ord(found[0]):03o}", path)
    return path if escaped == path else f'"{escaped}"'


def _text(tree: Tree, path: str) -> bytes | None:
    """None for a file that is binary, or too large to show."""
    content = bytearray()
    with closing(tree.stream(path)) as pieces:
        for piece in pieces:
            content += piece
            if b"\0" in content[:_BINARY_PROBE_BYTES] or len(content) > limits.ANSWER_BYTES.most:
                return None
    return bytes(content)


def file_patch(old: Tree, new: Tree, change: FileChange, context: int) -> Iterator[bytes]:
    """The lines for one of `old.diff(new)`, with `context` lines. It reads both files."""
    from hropedb.versioning.unified import hunk_lines

    was, path, old_mode, mode = (
        change.old_path or change.path,
        change.path,
        change.old_mode,
        change.mode,
    )
    if old_mode and mode and (old_mode == "link") != (mode == "link"):  # git wants two patches
        yield from file_patch(old, new, FileChange(was, "deleted", None, old_mode, None), context)
        yield from file_patch(old, new, FileChange(path, "added", None, None, mode), context)
        return
    a, b = _quoted("a/" + was), _quoted("b/" + path)
    header, body = [f"diff --git {a} {b}"], list[bytes]()
    if not (old_mode and mode):
        header += [f"{'new' if mode else 'deleted'} file mode {_GIT_MODES[mode or old_mode or '']}"]
    elif old_mode != mode:
        header += [f"old mode {_GIT_MODES[old_mode]}", f"new mode {_GIT_MODES[mode]}"]
    if change.old_path:
        header += [f"rename from {_quoted(was)}", f"rename to {_quoted(path)}"]
    a, b = a if old_mode else "/dev/null", b if mode else "/dev/null"
    before, after = _text(old, was) if old_mode else b"", _text(new, path) if mode else b""
    if before is None or after is None:
        if not (old_mode and mode) or old.entries(was)[0].sha256 != new.entries(path)[0].sha256:
            header += [f"Binary files {a} and {b} differ"]
    elif before != after:
        header += [
            f"{mark} {name}" + "\t" * (" " in name) for mark, name in (("---", a), ("+++", b))
        ]
        body += hunk_lines(
            RopeTree.build("bytes", before),
            RopeTree.build("bytes", after),
            context,
            limits.DIFF_BYTES,
        )
    yield from (f"{line}\n".encode() for line in header)
    yield from body

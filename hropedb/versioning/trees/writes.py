"""What a tree's two operations do, inside a write transaction."""

from dataclasses import replace

from hropedb.errors import ConflictError, InvalidInputError, NotFoundError
from hropedb.protocol import operations as ops
from hropedb.protocol.trees import require_tree, tree_note
from hropedb.rope.tree import RopeTree
from hropedb.storage.records import Document, Record, Ref
from hropedb.versioning.ancestry import merge_bases
from hropedb.versioning.apply import Applier, handles
from hropedb.versioning.trees.building import empty_tree, updated
from hropedb.versioning.trees.changes import Draft
from hropedb.versioning.trees.layout import StoredTree
from hropedb.versioning.trees.reads import open_tree


def _archive(applier: Applier, op: ops.CommitTree | ops.MergeTree) -> RopeTree | None:
    return None if op.archive is None else applier._content(op.archive, "bytes", None)


def _commit(
    applier: Applier,
    doc: Document,
    ref: Ref,
    op: ops.Operation,
    draft: Draft,
    *parents: Record,
) -> Record:
    rope = updated(draft.tree, draft.changes)
    marked = replace(op, note=tree_note(op.note, rope.fingerprint))
    return applier._commit(doc, ref, marked, rope, *parents)


@handles(ops.CommitTree)
def commit_tree(applier: Applier, op: ops.CommitTree) -> Record:
    view, parents = applier.view, []
    if op.clear and op.base is not None:
        raise InvalidInputError("give either `base` or `clear`")
    if applier._exists(op.doc):
        doc, ref = applier._refs.branch(op)
        parents.append(require_tree(view.head(doc, ref)))
    elif op.expect is not None:
        raise ConflictError(f"there is no tree {op.doc!r}, and {op.expect} was expected")
    else:
        doc, ref = applier._refs.new_document(op, "bytes")
    base = view.find(doc, op.base) if op.base is not None else parents[0] if parents else None
    draft = Draft(open_tree(view, base) if base and not op.clear else empty_tree())
    draft.rename(op.renames or {})
    draft.write(op.files or {}, _archive(applier, op), op.modes or {})
    if clashes := draft.clashes():
        raise InvalidInputError(f"{clashes[0]!r} can't be both a file and a folder")
    return _commit(applier, doc, ref, op, draft, *parents)


@handles(ops.MergeTree)
def merge_tree(applier: Applier, op: ops.MergeTree) -> Record | None:
    from hropedb.versioning.trees.merge import TreeMerge, base_tree

    view = applier.view
    doc, ref = applier._refs.branch(op)
    ours, theirs = require_tree(view.head(doc, ref)), require_tree(view.find(doc, op.source))
    bases = merge_bases(applier.writer, doc, ours, theirs)
    if op.resolved is None and op.archive is None and not op.modes:
        if not bases:
            raise NotFoundError(
                f"{op.branch!r} and {op.source!r} have no merge base: they never had one, or "
                "retention dropped it. Give `resolved`, even an empty one, to merge them as if "
                "each had added all its files"
            )
        if bases[0].id == theirs.id:
            return ours
        if bases[0].id == ours.id:
            return applier._refs.move(doc, ref, theirs, "forward", op)
    base = base_tree(view, doc, bases, ours, theirs)
    merge = TreeMerge(base, open_tree(view, ours), open_tree(view, theirs))
    archive, resolved = _archive(applier, op), op.resolved or {}
    merge.write(resolved, archive, op.modes or {}, must_exist=False)
    archived = [file.path for file in StoredTree(archive).walk()] if archive else []
    merge.check({*resolved, *archived}, ours, theirs, applier.admit_report)
    return _commit(applier, doc, ref, op, merge, *{ours.id: ours, theirs.id: theirs}.values())

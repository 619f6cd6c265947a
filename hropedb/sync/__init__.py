"""Copies snapshots between stores. The protocol is private, and `wire` has its version.

No node ever travels. A snapshot's content is sent as a *recipe*: ranges of snapshots that the
receiver has, and literal bytes. The receiver builds the tree itself and compares the fingerprint.
So every stored tree is canonical, and all that a caller can see or reuse is named by a document.

    peer             the calls that one store answers, and their arguments
    sender           the calls that read
    receiver         the calls that write, which check all that they are given
    history          which snapshots the target lacks, and whether a branch has diverged
    metadata         a store's side of syncing attributes and labels
    compare          makes a recipe from a new tree and old ones
    unstored         the same for content that is in no store
    target_contents  finds content that the target has under another name
    batching         groups recipes into requests of bounded size
    copying          copies a set of snapshots, parents first
    labels           copies a label's history
    bookmarks        finds the refs that have moved since the last sync
    transfer         a whole push or pull: which refs move, and which are refused
"""

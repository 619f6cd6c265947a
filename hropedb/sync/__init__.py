"""Moving snapshots between stores. The protocol is private, and `wire` has its version.

No node ever travels. A version goes as a recipe: ranges of snapshots that the receiver has, and
literal bytes. The receiver builds the tree itself and compares the fingerprint. So every stored
tree is canonical, and all that a caller can see or reuse is named by a document.

    peer        the calls that one store answers, and their arguments
    compare     from two trees to a recipe
    sender      the calls that read
    receiver    the calls that write, which trust nothing
    outbox      recipes into requests of bounded size
    shipping    one store's snapshots to another
    transfer    a whole push or pull: which branches move, and which are refused
"""

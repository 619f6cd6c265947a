"""One module for each system that is measured, each with a class `System(folder)`.

    load(data)            stores ASCII text as the first version
    edit(offset, data)    overwrites that many bytes, as a new version
    fork(name)
    diverge(offset)       makes a version from the head, with "!" at that offset
    lcp()                 of the head and that version
    read()                the head
    settle()              packs, as a user would from time to time, and closes
    read_first()          opens the store again, and reads the first version

Every write is on disk when it returns, except hashrope's. Each runs in a process of its own, since
doltlite replaces the process's SQLite.
"""


def common_prefix(a, b):
    """For systems that must read both texts: blocks by memcmp, and then bytes."""
    at, size = 0, min(len(a), len(b))
    for step in (1 << 16, 1 << 8, 1):
        while at + step <= size and a[at : at + step] == b[at : at + step]:
            at += step
    return at

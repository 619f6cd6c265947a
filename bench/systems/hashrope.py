"""In memory only."""

import hashrope

HASH = hashrope.PolynomialHash()
LEAF = 4096


def build(data):
    if len(data) <= LEAF:
        return hashrope.rope_from_bytes(data, HASH)
    return hashrope.rope_concat(build(data[: len(data) // 2]), build(data[len(data) // 2 :]), HASH)


def splice(rope, offset, delete, data):
    left, right = hashrope.rope_split(rope, offset, HASH)
    if delete:
        right = hashrope.rope_split(right, delete, HASH)[1]
    return hashrope.rope_concat(hashrope.rope_concat(left, build(data), HASH), right, HASH)


class System:
    def __init__(self, folder):
        self.rope = None

    def load(self, data):
        self.rope = build(data)

    def edit(self, offset, data):
        self.rope = splice(self.rope, offset, len(data), data.encode())

    def diverge(self, offset):
        self.other = splice(self.rope, offset, 1, b"!")

    def upload_apart(self):
        self.other = build(hashrope.rope_to_bytes(self.other))

    def lcp(self):
        return hashrope.rope_lcp(self.rope, self.other)

    def read(self):
        return hashrope.rope_to_bytes(self.rope)

"""A second implementation, in plain Python, written from docs/format.md. It imports no hropedb."""

import struct
import zlib
from hashlib import sha256

import lmdb
import msgpack
import zstandard

KINDS = ["text", "bytes", "tokens"]
MASK = 2**64 - 1
SIZES = {"leaf": (512, 4096, 9), "inner": (8, 96, 15)}
TINY_SIZES = {"leaf": (4, 16, 2), "inner": (2, 5, 1)}


def gear(index):
    z = (index + 1) * 0x9E3779B97F4A7C15 & MASK
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK
    z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
    return z ^ z >> 31


GEAR = [gear(index) for index in range(256)]


def varint(value):
    out = bytearray()
    while value >= 128:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def leaf(kind, data):
    """A node is (fingerprint, counts)."""
    if kind == "text":
        text = data.decode()
        counts = (len(data), len(text), len(text.encode("utf-16-le")) // 2, data.count(b"\n"))
    elif kind == "bytes":
        counts = (len(data), len(data), 0, data.count(b"\n"))
    else:
        counts = (len(data), len(data) // 4, 0, 0)
    return sha256(bytes([1, KINDS.index(kind), 0]) + data).digest(), counts


def inner(kind, level, children):
    body = b"".join(name + b"".join(map(varint, counts)) for name, counts in children)
    totals = tuple(map(sum, zip(*(counts for _, counts in children), strict=True)))
    return sha256(bytes([1, KINDS.index(kind), level]) + body).digest(), totals


def cut_leaves(kind, data, smallest, largest, bits):
    start = 0
    while start < len(data):
        end, rolling = start, 0
        while end < len(data):
            rolling = (2 * rolling + GEAR[data[end]]) & MASK
            end += 1
            if end - start == largest or (end - start >= smallest and rolling >> 64 - bits == 0):
                break
        while end < len(data) and (
            data[end] & 0xC0 == 0x80 if kind == "text" else kind == "tokens" and end % 4
        ):
            end += 1
        yield data[start:end]
        start = end


def fingerprint(kind, data, sizes=SIZES):
    nodes = [leaf(kind, piece) for piece in list(cut_leaves(kind, data, *sizes["leaf"])) or [b""]]
    fewest, most, mask = sizes["inner"]
    level = 0
    while len(nodes) > 1:
        groups, level = [[]], level + 1
        for node in nodes:
            groups[-1].append(node)
            count = len(groups[-1])
            if count == most or (count >= fewest and node[0][0] & mask == 0):
                groups.append([])
        nodes = [inner(kind, level, group) for group in groups if group]
    return nodes[0][0].hex()


class Bytes:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, size):
        self.at += size
        return self.data[self.at - size : self.at]

    def varint(self):
        value = shift = 0
        while (byte := self.take(1)[0]) >= 128:
            value, shift = value | (byte & 127) << shift, shift + 7
        return value | byte << shift


def pack_nodes(blob):
    """By slot: (fingerprint, counts, the leaf's bytes or the children's fingerprints)."""
    assert zlib.crc32(blob[:1] + blob[5:]) == int.from_bytes(blob[1:5], "little")
    body = Bytes(zstandard.decompress(blob[5:]) if blob[0] & 1 else blob[5:])
    slots = []
    for _ in range(body.varint()):
        tag = body.take(1)[0]
        kind, level, payload = KINDS[tag >> 6], tag & 63, body.take(body.varint())
        if level == 0:
            slots.append((*leaf(kind, payload), payload))
            continue
        entries, children = Bytes(payload), []
        while entries.at < len(payload):
            if slot := entries.varint():
                children.append(slots[slot - 1][:2])
            else:
                children.append((entries.take(32), tuple(entries.varint() for _ in range(4))))
        slots.append((*inner(kind, level, children), [name for name, _ in children]))
    return slots


def checked(row):
    assert zlib.crc32(row[:-4]) == int.from_bytes(row[-4:], "big")
    return msgpack.unpackb(row[:-4])


def journal_entries(file, round_name):
    assert zlib.crc32(file[:24]) == int.from_bytes(file[24:28], "big")
    at = 32
    while file.startswith(round_name):
        salt, offset, size, crc = struct.unpack_from(">8sIII", file, at)
        entry = file[at + 20 :][:size]
        if (salt, offset) != (file[16:24], at) or not size or zlib.crc32(entry) != crc:
            return
        yield entry
        at += -(-(20 + size) // 32) * 32


class Store:
    """Reads a whole folder store, which no other code in this process may have open."""

    def __init__(self, folder):
        with lmdb.open(str(folder), readonly=True, max_dbs=3) as env:
            dbs = [env.open_db(name, create=False) for name in (b"table", b"packs", b"index")]
            with env.begin() as txn:
                assert txn.get(b"hropedb") in (b"1", b"2")
                table, packs = (dict(txn.cursor(db)) for db in dbs[:2])
                index = [entry for _, entry in txn.cursor(dbs[2])]
                round_name = txn.get(b"round")[:16]
        journal = journal_entries((folder / "data.journal").read_bytes(), round_name)
        for checksum, changes in map(msgpack.unpackb, journal):
            assert checksum == zlib.crc32(b"".join(changes))
            table.update(changes)
        self.rows = {key: value for key, value in sorted(table.items()) if value is not None}
        packed = {int.from_bytes(key, "big"): pack_nodes(blob) for key, blob in packs.items()}
        self.nodes = {}
        for prefix, number, slot in (struct.unpack(">6sIH", entry) for entry in index):
            name, _, content = packed[number][slot]
            assert name.startswith(prefix)
            self.nodes[name] = content
        self.packed_nodes, self.loose_nodes = len(index), 0
        for row in self.under(b"l").values():
            end = 2 + 32 * int.from_bytes(row[:2], "big")
            slots = pack_nodes(row[end:])
            assert row[2:end] == b"".join(name for name, _, _ in slots)
            self.nodes.update((name, content) for name, _, content in slots)
            self.loose_nodes += len(slots)
        documents = map(checked, self.under(b"d").values())
        self.documents = {name: number for name, number, kind in documents if kind is not None}

    def under(self, prefix):
        return {k[len(prefix) :]: v for k, v in self.rows.items() if k.startswith(prefix)}

    def refs(self, doc):
        rows = map(checked, self.under(b"r" + self.documents[doc].to_bytes(5, "big")).values())
        return {name: (to.hex(), is_tag) for name, to, is_tag, _, _ in rows if to}

    def snapshots(self, doc):
        fields = ["kind", "root", "length", "size", "parents", "time", "author", "message", "meta"]
        found = {}
        for key, body in self.under(b"s" + self.documents[doc].to_bytes(5, "big")).items():
            name = sha256(doc.encode() + b"\0" + body).digest()
            assert name[:16] == key
            found[name.hex()] = dict(zip(fields, msgpack.unpackb(body), strict=True))
        return found

    def log(self):
        return [(int.from_bytes(k, "big"), *checked(row)) for k, row in self.under(b"m").items()]

    def content(self, name):
        node = self.nodes[name]
        return node if isinstance(node, bytes) else b"".join(map(self.content, node))

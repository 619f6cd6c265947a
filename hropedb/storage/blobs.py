"""A pack as it is stored: a flag byte, a checksum, and the body, compressed if that pays."""

import threading
import zlib
from enum import Enum
from typing import TYPE_CHECKING

from hropedb.errors import CorruptionError
from hropedb.rope.packing import PackBody

if TYPE_CHECKING:
    from zstandard import ZstdCompressor, ZstdDecompressor

MAX_BODY_BYTES = 16 << 20

_ZSTD, _FINAL = 1, 2
_HEADER_SIZE = 5


class ZstdLevel(Enum):
    """FAST for uploads, MEDIUM for merging loose packs, and MEDIUM or above for gc."""

    FAST = 1
    MEDIUM = 2
    HIGH = 9
    HIGHEST = 16


class _Codecs(threading.local):
    """zstd's contexts are slow to make and not safe to share, so each thread keeps its own."""

    def __init__(self) -> None:
        self._compressors: dict[ZstdLevel, ZstdCompressor] = {}
        self._decompressor: ZstdDecompressor | None = None

    def compress(self, body: bytes, level: ZstdLevel) -> bytes:
        import zstandard

        compressor = self._compressors.get(level) or zstandard.ZstdCompressor(level.value)
        if level.value < ZstdLevel.HIGH.value:  # whose tables take tens of megabytes
            self._compressors[level] = compressor
        return compressor.compress(body)

    def decompress(self, frame: memoryview) -> bytes:
        import zstandard

        self._decompressor = self._decompressor or zstandard.ZstdDecompressor()
        try:
            if 0 <= zstandard.frame_content_size(frame) <= MAX_BODY_BYTES:
                return self._decompressor.decompress(frame)
        except zstandard.ZstdError as error:
            if "not enough memory" in str(error):
                raise MemoryError from None
        raise CorruptionError("a pack does not decompress")


_codecs = _Codecs()


def encode(body: bytes, level: ZstdLevel, final: bool = False) -> bytes:
    """Compresses a body, if that pays. `final` tells gc not to compress this pack again."""
    flags, payload = _FINAL * final, body
    # A cheaper pass goes first, so that no time is spent on what will not compress.
    for attempt in (ZstdLevel.MEDIUM, level) if level.value >= ZstdLevel.HIGH.value else (level,):
        frame = _codecs.compress(body, attempt)
        if len(frame) > 0.97 * len(body):
            break
        if len(frame) < len(payload):
            flags, payload = flags | _ZSTD, frame
    return _framed(flags, payload)


def encode_uncompressed(body: bytes) -> bytes:
    return _framed(0, body)


def _framed(flags: int, payload: bytes) -> bytes:
    head = flags.to_bytes()
    return head + zlib.crc32(payload, zlib.crc32(head)).to_bytes(4, "little") + payload


def decode(blob: bytes) -> PackBody:
    """The body of a stored pack. It skips the CRC, since each node is checked by its hash."""
    if len(blob) <= _HEADER_SIZE:
        raise CorruptionError("a pack is cut short")
    if blob[0] & _ZSTD:
        return PackBody(_codecs.decompress(memoryview(blob)[_HEADER_SIZE:]))
    return PackBody(blob[_HEADER_SIZE:])


def body_size(blob: bytes) -> int:
    """Of an intact pack, without decompressing it."""
    import zstandard

    payload = memoryview(blob)[_HEADER_SIZE:]
    return zstandard.frame_content_size(payload) if blob[0] & _ZSTD else len(payload)


def is_intact(blob: bytes) -> bool:
    checksum = zlib.crc32(memoryview(blob)[_HEADER_SIZE:], zlib.crc32(blob[:1]))
    return checksum.to_bytes(4, "little") == blob[1:_HEADER_SIZE]


def is_final(blob: bytes) -> bool:
    return bool(blob[0] & _FINAL)

"""Reads users' files of requests and chunks, however they were saved."""

from hropedb.workload.chunks import Chunk, read_chunks, read_corpus
from hropedb.workload.options import ReadOptions
from hropedb.workload.requests import Request, read_log, read_requests, require_chunks

__all__ = [
    "Chunk",
    "ReadOptions",
    "Request",
    "read_chunks",
    "read_corpus",
    "read_log",
    "read_requests",
    "require_chunks",
]

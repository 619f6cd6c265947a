"""Reads users' files of requests and chunks, however they were saved."""

from hropedb.workload.chunks import Chunk, read_chunks
from hropedb.workload.requests import Request, read_requests, require_chunks

__all__ = ["Chunk", "Request", "read_chunks", "read_requests", "require_chunks"]

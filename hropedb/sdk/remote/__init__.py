"""The client of a server, and the encoding that the two share."""

from hropedb.sdk.remote.service import RemoteService

__all__ = ["RemoteService"]

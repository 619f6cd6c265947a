"""The Model Context Protocol server behind `hropedb mcp`."""

from hropedb.extras import needs_extra

with needs_extra("mcp"):
    from hropedb.integrations.mcp.server import make_server

__all__ = ["make_server"]

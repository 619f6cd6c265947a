"""The tools as a server of the official SDK."""

import inspect
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from importlib.metadata import version
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from hropedb import Database, HropeError
from hropedb.integrations.mcp.pages import clipped
from hropedb.integrations.mcp.reading import Reading
from hropedb.integrations.mcp.writing import Writing

Tool = Callable[..., str]


class _Server(MCPServer[Any]):
    def __init__(self, instructions: str) -> None:
        super().__init__(
            "hropedb", instructions=instructions, version=version("hropedb"), log_level="WARNING"
        )
        self._parameters: dict[str, list[str]] = {}

    def offer(self, tool: Tool, turn: AbstractContextManager[Any], is_read_only: bool) -> None:
        """Each call holds `turn`. The model is told why one failed."""

        @wraps(tool)
        def call(**arguments: Any) -> str:
            try:
                with turn:
                    return tool(**arguments)
            except HropeError as error:
                raise ToolError(clipped(str(error))) from None

        self._parameters[tool.__name__] = list(inspect.signature(tool).parameters)
        hints = ToolAnnotations(
            read_only_hint=is_read_only, destructive_hint=False, open_world_hint=False
        )
        self.add_tool(
            call, description=inspect.getdoc(tool), annotations=hints, structured_output=False
        )

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        """The SDK would drop a misspelt argument, and a write would go to the wrong branch."""
        if (known := self._parameters.get(name)) is None:
            raise ToolError(clipped(f"the tools are {', '.join(self._parameters)}, not {name!r}"))
        if unknown := arguments.keys() - known:
            raise ToolError(clipped(f"{name} takes {', '.join(known)}, not {min(unknown)!r}"))
        return await super().call_tool(name, arguments, context)


def make_server(db: Database, prefix: str, is_read_only: bool, author: str) -> MCPServer[Any]:
    """Tools for the documents under the whole segments of `prefix`, or for all if it is empty."""
    reading = Reading(db, prefix)
    notes = ["A store of versioned documents and trees of files."]
    if prefix:
        notes.append(f"Give names in full: they begin with {reading.scope.prefix!r}.")
    notes.append(
        "It is read-only." if is_read_only else "Every change is a snapshot, and can be undone."
    )
    server = _Server(" ".join(notes))
    for tool in reading.list_documents, reading.read, reading.search, reading.history, reading.diff:
        server.offer(tool, nullcontext(), is_read_only=True)
    if not is_read_only:
        # A model's parallel edits of one tree would only fail each other, so they take turns.
        writing, turn = Writing(db, prefix, author), threading.Lock()
        for name in "write", "edit", "delete_file", "fork", "merge", "undo":
            server.offer(getattr(writing, name), turn, is_read_only=False)
    return server

"""The console: the store and its traffic as pages for a browser.

A page is a function of a `Call`, as a route is, so it reaches only what the caller's token may.
Pages are made whole on the server, and `static/console.js` adds only conveniences.
"""

from importlib import import_module

from hropedb_server.console.page import Page, no_such_page
from hropedb_server.console.rendering import ROOT

__all__ = ["ROOT", "list_pages", "no_such_page"]

_MODULES = (
    *("entrance", "browsing", "documents", "history", "trees", "chats"),
    *("editing", "merging", "refs", "traffic", "exchanges", "store", "reference"),
)


def list_pages() -> list[Page]:
    return [page for name in _MODULES for page in import_module(f"{__name__}.{name}").pages]

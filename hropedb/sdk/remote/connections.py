"""The pool of connections to one server, direct or through the environment's proxy.

It is urllib3's, since a small request through httpx takes more CPU than the server's whole answer.
"""

from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.util import Url

from hropedb.errors import InvalidInputError
from hropedb.protocol.retries import is_this_machine

_KEPT_CONNECTIONS = 64


def parse_url(url: str) -> Url:
    try:
        parsed = urllib3.util.parse_url(url)
    except urllib3.exceptions.LocationParseError:
        parsed = Url()  # the error would quote a password
    if parsed.auth is not None:
        raise InvalidInputError("a server's URL holds no user or password: give a token")
    if not parsed.host or parsed.query or parsed.fragment:
        raise InvalidInputError("a server's URL is http(s)://HOST[:PORT][/PATH]")
    return parsed


def _proxy_for(address: Url) -> str | None:
    if is_this_machine((address.host or "").strip("[]")):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = {} if proxy_bypass(address.netloc or "") else getproxies()
    proxy = proxies.get(address.scheme or "") or proxies.get("all")
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


def _through(proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
    if proxy.startswith("socks"):
        try:
            from urllib3.contrib.socks import SOCKSProxyManager
        except ImportError:
            raise InvalidInputError("a SOCKS proxy needs `pip install PySocks`") from None
        return SOCKSProxyManager(proxy, **options)
    try:
        user = urllib3.util.parse_url(proxy).auth
        headers = urllib3.make_headers(proxy_basic_auth=user and unquote(user))
        return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)
    except ValueError:
        raise InvalidInputError("the proxy in the environment is no http(s) or SOCKS URL") from None


class Connections:
    """Thread-safe. It connects on demand, follows no redirect, and tries nothing again."""

    def __init__(self, address: Url) -> None:
        options: dict[str, Any] = {"maxsize": _KEPT_CONNECTIONS}
        if address.scheme == "https":
            import httpx

            options["ssl_context"] = httpx.create_ssl_context()  # the authorities that engines get
        if proxy := _proxy_for(address):
            manager = _through(proxy, options)
            self._urlopen: Any = manager.urlopen
            self._base, self.close = address.url.rstrip("/"), manager.clear
        else:
            pool = urllib3.connection_from_url(address.url, **options)
            self._urlopen = pool.urlopen
            self._base, self.close = (address.path or "").rstrip("/"), pool.close

    def request(self, method: str, path: str, **options: Any) -> urllib3.BaseHTTPResponse:
        """The answer's body is still to be read."""
        response: urllib3.BaseHTTPResponse = self._urlopen(
            method,
            self._base + path,
            retries=False,
            redirect=False,
            preload_content=False,
            **options,
        )
        return response

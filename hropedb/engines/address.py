"""Where an engine's routes are, given the address that a user wrote."""

import re

import httpx

from hropedb.errors import InvalidInputError

_VERSION = re.compile(r"/v\d+\w*(?=/|$)")


class EngineAddress:
    """An engine's address, with or without the base path of its API.

    A path such as `/api` may be that base, or a mount point with `/v1` below it. Then `bases` holds
    both, the likelier first, until an answer lets the caller `settle` on one.

        EngineAddress("http://host/api/v3").bases      # [".../api/v3", ".../api/v3/v1"]
    """

    url: str
    """The address without a last `/v1`."""
    bases: list[str]

    def __init__(self, url: str) -> None:
        try:
            parsed = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise InvalidInputError(f"the engine's address is no URL: {error}") from error
        if parsed.userinfo:
            raise InvalidInputError("give the engine's key with --engine-key, not in its address")
        is_http = parsed.scheme in ("http", "https")
        if not is_http or not parsed.host or parsed.query or parsed.fragment:
            raise InvalidInputError(f"an engine's address looks like http://host:port, not {url!r}")
        path = parsed.path.rstrip("/")
        self.url = url.rstrip("/").removesuffix("/v1") if path else url.rstrip("/")
        self.bases = [self.url + "/v1"]
        if path and not path.endswith("/v1"):
            self.bases.insert(0 if _VERSION.search(path) else 1, self.url)

    @property
    def root(self) -> str:
        """Where the routes outside the API lie, such as `/tokenize`."""
        return re.sub(r"(?<!/)/v\d+\w*$", "", self.bases[0])

    def settle(self, base: str) -> None:
        self.bases = [base]

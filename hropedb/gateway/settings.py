"""What the operator chose for the gateway. `hropedb serve` has a flag for each."""

from dataclasses import dataclass, field

from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import check_name

OPTIMIZERS = ("tools", "passages", "marks", "history")


@dataclass(frozen=True, kw_only=True)
class GatewaySettings:
    engines: tuple[str, ...] = ()
    engine_key: str | None = field(default=None, repr=False)
    engine_cache_tokens: int = 1_000_000
    engine_timeout: float = 600.0
    """The seconds for which an engine may send nothing."""
    forward_auth: bool = False
    record: str | None = None
    """The prefix of the documents that hold the recordings."""
    optimize: tuple[str, ...] = ()
    """Some of `OPTIMIZERS`."""
    chunks: str | None = None
    pin: int | None = None
    holdout: float = 0.0

    def check_gateway(self) -> None:
        """Raises `InvalidInputError` for a choice that is wrong, or that would have no effect."""
        if not self.engines:
            for name, usual in vars(GatewaySettings()).items():
                # Those two may be set for every server, with an engine or not.
                if getattr(self, name) != usual and name not in (
                    "engine_key",
                    "engine_cache_tokens",
                ):
                    raise InvalidInputError(f"--{name.replace('_', '-')} needs --engine")
            return
        from hropedb.engines.address import EngineAddress
        from hropedb.engines.connection import key_headers, timeout_of

        for url in self.engines:
            EngineAddress(url)
        key_headers(self.engine_key)
        timeout_of(self.engine_timeout)
        if self.record is not None:
            check_name(self.record.removesuffix("/"), "--record")
        if unknown := [name for name in self.optimize if name not in OPTIMIZERS]:
            known = ", ".join(OPTIMIZERS)
            raise InvalidInputError(f"--optimize takes some of {known}, not {unknown[0]!r}")
        if not 0 <= self.holdout <= 1:
            raise InvalidInputError(f"--holdout is a share from 0 to 1, not {self.holdout}")
        if self.holdout and not self.optimize:
            raise InvalidInputError("--holdout needs --optimize")

"""What the operator chose for the gateway. `hropedb serve` has a flag for each."""

from dataclasses import dataclass, field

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
